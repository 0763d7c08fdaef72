//! How long scheduling stops when the leading dispatcher goes. Run it with `just bench failover`.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::time::{Duration, Instant};

use muster_e2e::chart::Release;
use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, median};
use serde_json::json;

fn main() {
    let mut release = Release::install(Cluster::bare(), &json!({}));
    let mut nodes = 0;
    for size in [50, 5000] {
        let running = |index: usize| {
            let on = json!({ "spec": { "nodeName": format!("n{}", index / 2) } });
            pod(&format!("old{index}"), 1).with(on)
        };
        release.cluster.add((nodes..size).map(|index| node(&format!("n{index}"), 8)));
        release.cluster.add((2 * nodes..2 * size).map(running));
        nodes = size;
        for signal in ["TERM", "KILL"] {
            let gaps = Vec::from_iter((0..5).map(|run| gap(&mut release, signal, &format!("{size}-{run}"))));
            let worst = gaps.iter().copied().fold(0.0, f64::max);
            println!(
                "{size} nodes, SIG{signal}: the next pod is bound after {:.2} s, and {worst:.2} at worst",
                median(gaps)
            );
        }
    }
}

fn gap(release: &mut Release, signal: &str, run: &str) -> f64 {
    let (leader, name) = (release.leader(), format!("{}-{run}", signal.to_lowercase()));
    let mut events = release.cluster.watch(&format!("{PODS}?watch=1&fieldSelector=metadata.name%3D{name}"), &[]);
    // It goes at any point between two renewals of its Lease.
    std::thread::sleep(Duration::from_millis(fastrand::u64(1500..3500)));
    release.process(&leader).signal(signal);
    while !release.process(&leader).has_ended() {
        std::thread::sleep(Duration::from_millis(1));
    }
    let gone = Instant::now();
    release.cluster.create(&pod(&name, 0));
    events.find(|event| !event["object"]["spec"]["nodeName"].text().is_empty()).unwrap();
    let gap = gone.elapsed().as_secs_f64();
    release.start(&leader);
    gap
}
