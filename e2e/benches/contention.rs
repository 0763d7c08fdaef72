//! A cluster with more work than room, on a real control plane. Run it with `just bench contention`.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, Process, until};
use serde_json::{Value, json};

const NODES: usize = 5000;
const RUNNING: usize = 100_000;
const PREEMPTORS: usize = 64;
const HOPELESS: usize = 20_000;
const ORDINARY: usize = 5000;

/// Waits until the process does next to nothing.
fn settle(process: &Process) {
    let mut before = f64::MIN;
    while process.cpu() - std::mem::replace(&mut before, process.cpu()) > 0.05 {
        std::thread::sleep(Duration::from_secs(3));
    }
}

fn worker(name: &str, index: usize, cpu: &str, spec: Value) -> Value {
    let content =
        json!({ "metadata": { "labels": { "job": name } }, "spec": { "containers": [container("main", cpu, 0)] } });
    pod(&format!("{name}-{index}"), 0).with(content).with(json!({ "spec": spec }))
}

/// The seconds from `start` until so many of a job's pods are bound.
fn time_to_bind(cluster: &Cluster, name: &str, count: usize, start: impl FnOnce()) -> f64 {
    let path = format!("{PODS}?labelSelector=job%3D{name}");
    let version = cluster.get(&format!("{path}&resourceVersion=0"))["metadata"]["resourceVersion"].take();
    let (mut events, mut bound) =
        (cluster.watch(&format!("{path}&watch=1&resourceVersion={}", version.text()), &[]), BTreeSet::new());
    let began = Instant::now();
    start();
    while bound.len() < count {
        let pod = events.next().unwrap()["object"].take();
        bound.extend(pod["spec"]["nodeName"].as_str().map(|_| pod["metadata"]["name"].text().to_owned()));
    }
    began.elapsed().as_secs_f64()
}

fn start_muster(cluster: &Cluster, log: &str, name: &str) -> Process {
    let config = json!({ "apiVersion": "muster.sh/v1alpha1", "kind": "MusterConfiguration", "schedulerName": name });
    std::fs::write(cluster.path("muster.json"), config.to_string()).unwrap();
    let muster = cluster.run(log, &["up", "--kubeconfig=kubeconfig", "--data-dir=muster", "--config=muster.json"]);
    until("Muster schedules", || muster.log().contains("the cluster is listed"));
    muster
}

fn preemption(mut cluster: Cluster) {
    cluster.add([priority_class("high", 100)]);
    cluster.add((0..NODES).map(|index| node(&format!("n{index}"), 0)));
    cluster.add(
        (0..RUNNING).map(|index| worker("low", index, "3200m", json!({ "nodeName": format!("n{}", index % NODES) }))),
    );
    let measure = |cluster: &Cluster, scheduler: &str, extra: Value| {
        let process = cluster.processes.last().unwrap();
        settle(process);
        let (spec, before) = (json!({ "priorityClassName": "high", "schedulerName": scheduler }), process.cpu());
        let pods = (0..PREEMPTORS).map(|index| worker(scheduler, index, "16", spec.clone()).with(extra.clone()));
        let seconds = time_to_bind(cluster, scheduler, PREEMPTORS, || cluster.add(pods));
        let spent = process.cpu() - before;
        println!("{scheduler:<20}{spent:>7.2} s of CPU{seconds:>7.1} s in all");
        spent
    };
    println!("{PREEMPTORS} pods preempt among {RUNNING} on {NODES} nodes");
    let muster = start_muster(&cluster, "muster", "muster");
    cluster.processes.push(muster);
    cluster.add([pod_group("gang", PREEMPTORS)]);
    let ours = measure(&cluster, "muster", json!({ "metadata": { "labels": { "muster.sh/pod-group": "gang" } } }));
    cluster.processes.pop().unwrap().terminate();

    cluster.processes.push(cluster.kube_scheduler("default-scheduler"));
    println!("kube-scheduler spends {:.1}x as much", measure(&cluster, "default-scheduler", json!({})) / ours);
}

/// Muster takes turns under two names, of which one has the hopeless pods. The control plane holds them throughout.
fn crowding(cluster: Cluster) {
    cluster.add((0..NODES).map(|index| node(&format!("n{index}"), 0)));
    cluster.add((0..HOPELESS).map(|index| worker("huge", index, &(65 + index % 100).to_string(), json!({}))));
    let (mut rates, mut idle) = ([Vec::new(), Vec::new()], 0.0);
    // The first two runs warm up: in one, every hopeless pod is told why it waits.
    for run in 0..16 {
        let (scheduler, name) = (["muster", "other"][run % 2], format!("run{run}"));
        // The pods are made first, and timed from when their one node appears.
        let spec = json!({ "schedulerName": scheduler, "nodeSelector": { HOST: name } });
        cluster.add((0..ORDINARY).map(|index| worker(&name, index, "1m", spec.clone())));
        let mut muster = start_muster(&cluster, &name, scheduler);
        settle(&muster);
        if run == 0 {
            let before = muster.cpu();
            std::thread::sleep(Duration::from_secs(10));
            idle = (muster.cpu() - before) * 10.0;
        }
        let roomy = node(&name, 0).with(json!({ "status": { "allocatable": { "pods": ORDINARY.to_string() } } }));
        let before = muster.cpu();
        let rate = ORDINARY as f64 / time_to_bind(&cluster, &name, ORDINARY, || cluster.add([roomy]));
        println!("{scheduler:<8}{rate:>6.0} pods/s{:>6.2} s of CPU", muster.cpu() - before);
        rates[run % 2].extend((run > 1).then_some(rate));
        muster.terminate();
        // Their messages count the nodes, and rewriting them all is no part of the next run.
        cluster.delete(&format!("/api/v1/nodes/{name}"));
    }
    let [crowded, alone] = rates.map(muster_e2e::median);
    println!(
        "{alone:.0} pods/s alone, and {crowded:.0} beside {HOPELESS} that cannot fit; {idle:.1}% of a core at rest"
    );
}

fn main() {
    muster_e2e::run_parts([
        ("crowding", &|| crowding(Cluster::bare())),
        ("preemption", &|| preemption(Cluster::bare())),
    ]);
}
