//! What the gateway, explanations and traces cost, on a real control plane. Run it with `just bench gateway`.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use muster_e2e::gateway::{role, submission};
use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, Process, Watch, collector, free_port, median, muster, until};
use muster_proto::v1::workloads_client::WorkloadsClient as Api;
use muster_proto::v1::{ExplainRequest, SurveyRequest, Verdict};
use serde_json::{Value, json};

const NODES: usize = 5000;
const GANGS: usize = 100;
const BETWEEN_OTHER_PODS: Duration = Duration::from_millis(4);

fn add_racks(cluster: &Cluster, size: usize) {
    cluster.add((0..NODES / size).flat_map(|index| rack(&format!("r{index}n"), size)));
}

/// The pods with this label, as they are bound from now on.
fn binds(cluster: &Cluster, label: &str) -> Watch {
    let version = cluster.get(&format!("{PODS}?limit=1"))["metadata"]["resourceVersion"].take();
    cluster.watch(
        &format!(
            "{PODS}?watch=1&labelSelector={label}&fieldSelector=spec.nodeName!%3D&resourceVersion={}",
            version.text()
        ),
        &[],
    )
}

fn await_binds(events: &mut Watch, count: usize) {
    assert_eq!(events.filter(|event| event["type"] == "ADDED").take(count).count(), count);
}

/// The median and the 99th percentile.
fn percentiles(mut times: Vec<f64>) -> [f64; 2] {
    times.sort_by(f64::total_cmp);
    [50, 99].map(|percent| times[(times.len() - 1) * percent / 100])
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

fn latency() {
    let mut cluster = Cluster::with_muster();
    cluster.start_controllers("job");
    add_racks(&cluster, 40);
    let (gateway, mut events) = (cluster.gateway(), binds(&cluster, "muster.sh/workload"));
    let submit = |name: &str| _ = gateway.call(Api::submit, submission(name, vec![role("main", 8)])).unwrap();
    submit("model");
    await_binds(&mut events, 8);
    // The direct way makes copies of what the gateway made.
    let [workload, job, group] = [
        "scheduling.k8s.io/v1alpha3/namespaces/default/workloads/model",
        "batch/v1/namespaces/default/jobs/model-main",
        "scheduling.k8s.io/v1alpha3/namespaces/default/podgroups/model-main",
    ]
    .map(|path| {
        let generated = json!({ "controller-uid": null, "batch.kubernetes.io/controller-uid": null });
        let metadata = json!({ "uid": null, "resourceVersion": null, "managedFields": null });
        let object = cluster.get(&format!("/apis/{path}")).with(json!({ "metadata": metadata, "status": null }));
        let spec = json!({ "spec": { "selector": null, "template": { "metadata": { "labels": generated } } } });
        if object["kind"] == "Job" { object.with(spec) } else { object }.to_string()
    });
    let create = |name: &str| {
        [&workload, &job, &group]
            .map(|text| cluster.create(&serde_json::from_str(&text.replace("model", name)).unwrap()))
    };
    for (load, is_loaded) in [("at rest", false), ("beside other pods", true)] {
        let (going, mut times) = (AtomicBool::new(is_loaded), [Vec::new(), Vec::new()]);
        let began = Instant::now();
        let others = std::thread::scope(|scope| {
            let others = scope.spawn(|| {
                let arrive = |index: usize| {
                    cluster.create(&pod(&format!("other-{index}"), 0));
                    std::thread::sleep((BETWEEN_OTHER_PODS * index as u32).saturating_sub(began.elapsed()));
                };
                (0..).take_while(|_| going.load(Ordering::Relaxed)).map(arrive).count()
            });
            for index in 0..2 * GANGS {
                let name = format!("w{}-{index}", u8::from(is_loaded));
                times[index % 2].push(milliseconds(|| {
                    if index % 2 == 0 {
                        submit(&name)
                    } else {
                        drop(create(&name))
                    }
                    await_binds(&mut events, 8);
                }));
                std::thread::sleep(Duration::from_millis(50));
            }
            going.store(false, Ordering::Relaxed);
            others.join().unwrap()
        });
        let ([[ours, our_tail], [direct, direct_tail]], rate) =
            (times.map(percentiles), others as f64 / began.elapsed().as_secs_f64());
        println!(
            "{load} ({rate:.0}/s): submit to last bind p50 {ours:.1} ms, p99 {our_tail:.1}; directly {direct:.1} and {direct_tail:.1} ({:.2}x)",
            ours / direct
        );
    }
}

fn explanations() {
    let cluster = Cluster::with_muster();
    add_racks(&cluster, 40);
    let on = |index: usize| json!({ "spec": { "nodeName": format!("r{}n{}", index / 8 / 40, index / 8 % 40) } });
    cluster.add(
        (0..NODES * 8).filter(|index| index / 8 % 10 != 0).map(|index| pod(&format!("old-{index}"), 1).with(on(index))),
    );
    cluster.add([gang("racked", 32), gang("huge", 512), vec![pod("lone", 9)]].concat());
    cluster.waits("huge-0", "the best rack fits 4");
    let gateway = cluster.gateway();
    for name in ["lone", "racked", "huge"] {
        let explain = || {
            assert_eq!(
                gateway
                    .call(Api::explain, ExplainRequest { name: name.into(), ..Default::default() })
                    .unwrap()
                    .verdict(),
                Verdict::NoRoom
            )
        };
        let [usual, tail] = percentiles((0..100).map(|_| milliseconds(explain)).collect());
        println!("explain {name}: p50 {usual:.1} ms, p99 {tail:.1}");
    }
    let survey = |index: usize| {
        drop(gateway.call(Api::survey, SurveyRequest { topology_key: [RACK, HOST][index % 2].into() }).unwrap())
    };
    println!(
        "a survey that is not cached: {:.0} ms",
        median((0..9).map(|index| milliseconds(|| survey(index))).collect())
    );
}

/// The three settings take turns on one control plane. It fills up, so each round begins with another.
fn tracing() {
    let (cluster, (live, _exports)) = (Cluster::bare(), collector::collect());
    let endpoints = [String::new(), live, format!("http://127.0.0.1:{}", free_port())];
    let mut runs = [(); 3].map(|()| (Vec::new(), Vec::new()));
    for run in 0..27 {
        let setting = (run + run / 3) % 3;
        let mut command = muster(&["up", "--kubeconfig=kubeconfig", &format!("--data-dir=run{run}")]);
        let mut muster = Process::start(
            cluster.folder(),
            &format!("run{run}"),
            command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoints[setting]),
        );
        until("Muster schedules", || muster.log().contains("the cluster is listed"));
        let (node_name, mut events) = (format!("n{run}"), binds(&cluster, "muster.sh/pod-group"));
        cluster.add([
            node(&node_name, 4000).with(json!({ "status": { "allocatable": { "pods": "4000", "cpu": "4000" } } }))
        ]);
        let here = json!({ "spec": { "nodeSelector": { HOST: node_name } } });
        let gang = |index| {
            let name = format!("g{run}-{index}");
            (0..16)
                .map(|index| member(&name, index, 1).with(here.clone()))
                .chain([pod_group(&name, 16)])
                .collect::<Vec<Value>>()
        };
        let (before, (times, shares)) = (muster.cpu(), &mut runs[setting]);
        let took = milliseconds(|| {
            std::thread::scope(|scope| {
                scope.spawn(|| cluster.add((0..250).flat_map(gang)));
                await_binds(&mut events, 4000);
            })
        });
        times.push(took);
        // The control plane keeps the cores busy, so a slow spell of the machine cancels out.
        shares.push(1e5 * (muster.cpu() - before) / took);
        muster.terminate();
    }
    for (name, (times, shares)) in ["no traces", "traces", "a dead collector"].into_iter().zip(runs) {
        println!(
            "{name}: 250 gangs of 16 are made and bound in {:.0} ms, while Muster takes {:.1}% of a core",
            median(times),
            median(shares)
        );
    }
}

fn main() {
    muster_e2e::run_parts([("latency", &latency), ("explain", &explanations), ("tracing", &tracing)]);
}
