//! Muster beside kube-scheduler and bare bindings, each on a fresh control plane. Run it with `just bench drain`.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use muster_e2e::loads::{self, Load};
use muster_e2e::objects::*;
use muster_e2e::{Api, Cluster, Lenient, Process, RUNTIME, muster, until};
use serde_json::{Value, json};

const ENTRANTS: [Entrant; 3] = [Entrant::Floor, Entrant::Muster, Entrant::KubeScheduler];
const UNBOUND: &str = "/api/v1/pods?fieldSelector=spec.nodeName%3D";
/// A kubelet reports its node's status every five minutes, and more often while pods come and go.
const BETWEEN_NODE_REPORTS: Duration = Duration::from_secs(100);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Entrant {
    /// Posts ready-made bindings, 64 at a time.
    Floor,
    Muster,
    KubeScheduler,
}

impl Entrant {
    fn start(self, cluster: &Cluster) -> Process {
        match self {
            Self::KubeScheduler => cluster.kube_scheduler("muster"),
            _ => Process::start(
                cluster.folder(),
                "muster",
                &mut muster(&["up", "--kubeconfig=kubeconfig", "--data-dir=muster"]),
            ),
        }
    }
}

/// The name of each pod that gets a node from now on, and when it did.
fn bindings(api: &Api) -> impl Iterator<Item = (String, Instant)> + use<> {
    let (api, mut version) =
        (api.clone(), api.get(&format!("{UNBOUND}&limit=1"))["metadata"]["resourceVersion"].text().to_owned());
    let metadata_only = [("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")];
    let open = move |version: &str| api.watch(&format!("{UNBOUND}&watch=1&resourceVersion={version}"), &metadata_only);
    let mut events = open(&version);
    std::iter::from_fn(move || {
        loop {
            // kube-apiserver ends a watch that lags.
            let Some(event) = events.next() else {
                events = open(&version);
                continue;
            };
            assert_ne!(event["type"], "ERROR", "{event}");
            version = event["object"]["metadata"]["resourceVersion"].text().into();
            if event["type"] == "DELETED" {
                return Some((event["object"]["metadata"]["name"].text().into(), Instant::now()));
            }
        }
    })
}

fn report_nodes(api: &Api, nodes: usize, done: &AtomicBool) {
    let start = Instant::now();
    for turn in (0..).take_while(|_| !done.load(Relaxed)) {
        let conditions = json!([{ "type": "Ready", "status": "True", "message": format!("report {turn}") }]);
        api.patch(
            &format!("/api/v1/nodes/n{}/status", turn as usize % nodes),
            &json!({ "status": { "conditions": conditions } }),
        );
        std::thread::sleep(
            (start + BETWEEN_NODE_REPORTS * turn / nodes as u32).saturating_duration_since(Instant::now()),
        );
    }
}

fn bind_all(api: &Api, pods: &[Value], nodes: usize) {
    RUNTIME.block_on(stream::iter(pods.iter().enumerate()).for_each_concurrent(64, async |(index, pod)| {
        let binding = json!({ "metadata": { "name": pod["metadata"]["name"] }, "target": { "name": format!("n{}", index % nodes) } });
        api.fetch("POST", &format!("{}/binding", path(pod)), &[], binding.to_string().into()).await.ok();
    }));
}

/// Returns the pods per second, from the first binding to the last.
fn drain(entrant: Entrant, load: Load, nodes: usize, count: usize) -> f64 {
    let (mut cluster, [present, backlog]) = (Cluster::bare(), load.objects(nodes, count));
    // Bare bindings overfill nodes, and kube-scheduler knows no gangs.
    cluster.is_checked = entrant == Entrant::Muster;
    let (pods, groups): (Vec<_>, Vec<_>) = backlog.into_iter().partition(|object| object["kind"] == "Pod");
    if entrant == Entrant::Muster {
        let mut muster = cluster.up("muster");
        cluster.add(groups);
        muster.terminate();
    }
    cluster.add(present);
    cluster.add(pods.clone());
    let (times, done, began) = (bindings(&cluster), AtomicBool::new(false), Instant::now());
    let process = (entrant != Entrant::Floor).then(|| entrant.start(&cluster));
    let times: Vec<_> = std::thread::scope(|scope| {
        let api: &Api = &cluster;
        scope.spawn(|| report_nodes(api, nodes, &done));
        scope.spawn(|| process.is_none().then(|| bind_all(api, &pods, nodes)));
        let times = scope.spawn(|| times.take(count).map(|(_, time)| (time - began).as_secs_f64()).collect()).join();
        done.store(true, Relaxed);
        times.unwrap()
    });
    let rate = count as f64 / (times[count - 1] - times[0]);
    let cost = |it: &Process| {
        format!(
            ", {:.3} ms of CPU each, {:.0} MiB, the first after {:.1} s",
            1e3 * it.cpu() / count as f64,
            it.memory("VmHWM"),
            times[0]
        )
    };
    println!(
        "{load:?}, {count} pods on {nodes} nodes, {entrant:?}: {rate:.0} pods/s{}",
        process.as_ref().map(cost).unwrap_or_default()
    );
    cluster.processes.extend(process);
    rate
}

/// Pods come at a steady rate, and each ends two seconds after it is bound.
fn latency(entrant: Entrant, nodes: usize, rate: f64) {
    let (count, cluster) = (20 * rate as usize, Cluster::bare());
    let [present, pods] = Load::Plain.objects(nodes, count);
    cluster.add([present, vec![pod("warm", 0)]].concat());
    let _process = entrant.start(&cluster);
    until("it schedules", || !cluster.placed("warm").is_empty());
    let (api, bound, start): (&Api, _, _) = (&cluster, bindings(&cluster), Instant::now());
    let due = |index: usize| start + Duration::from_secs_f64(index as f64 / rate);
    let create = async |(index, pod): (usize, &Value)| {
        tokio::time::sleep_until(due(index).into()).await;
        api.fetch("POST", PODS, &[], pod.to_string().into()).await.ok();
    };
    let bound: HashMap<_, _> = std::thread::scope(|scope| {
        scope.spawn(|| RUNTIME.block_on(stream::iter(pods.iter().enumerate()).for_each_concurrent(256, create)));
        let finish = |(name, _): &(String, Instant)| {
            let (api, path) = (api.clone(), format!("{PODS}/{name}/status"));
            RUNTIME.spawn(async move {
                tokio::time::sleep(Duration::from_secs(2)).await;
                api.fetch("PATCH", &path, &[], json!({ "status": { "phase": "Succeeded" } }).to_string().into()).await
            });
        };
        bound.take(count).inspect(finish).collect()
    });
    let mut waits: Vec<_> =
        pods.iter().enumerate().map(|(index, pod)| bound[pod["metadata"]["name"].text()] - due(index)).collect();
    waits.sort();
    println!(
        "{rate:.0} pods/s on {nodes} nodes, {entrant:?}: p50 {:.1?}, p99 {:.1?}",
        waits[count / 2],
        waits[count * 99 / 100]
    );
}

/// A bar for each entrant in each load.
fn plot(rates: &[(Load, [f64; 3])]) -> String {
    let (most, height) = (rates.iter().flat_map(|(_, rates)| *rates).fold(0.0, f64::max), 64 * rates.len() + 16);
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" font-family="sans-serif" font-size="13">"#
    );
    svg += r#"<rect width="100%" height="100%" fill="white"/>"#;
    for (row, (load, rates)) in rates.iter().enumerate() {
        svg += &format!("\n<text x=\"8\" y=\"{}\">{load:?}</text>", 64 * row + 42);
        let bars = [("#9aa3b5", "bare bindings"), ("#1f5bd8", "Muster"), ("#c25400", "kube-scheduler")];
        for (bar, (rate, (colour, name))) in rates.iter().zip(bars).enumerate() {
            let (y, width) = (64 * row + 17 * bar + 12, 480.0 * rate / most);
            svg += &format!(r#"<rect x="100" y="{y}" width="{width:.0}" height="15" fill="{colour}"/>"#);
            svg += &format!(r#"<text x="{:.0}" y="{}">{rate:.0}/s, {name}</text>"#, width + 106.0, y + 12);
        }
    }
    svg + "\n</svg>\n"
}

fn main() {
    loads::random();
    let race = |nodes, pods| Load::ALL.map(|load| (load, ENTRANTS.map(|entrant| drain(entrant, load, nodes, pods))));
    let steady = || {
        let rate = drain(Entrant::KubeScheduler, Load::Plain, 5000, 10_000) / 2.0;
        (0..3).for_each(|_| ENTRANTS[1..].iter().for_each(|entrant| latency(*entrant, 5000, rate)));
    };
    let large = || {
        let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/drain.svg");
        std::fs::write(file, plot(&race(5000, 10_000))).unwrap();
        println!("the plot is in {file}");
    };
    muster_e2e::run_parts([("small", &|| _ = race(200, 1000)), ("large", &large), ("latency", &steady)]);
}
