//! The dispatcher and its shards, with no cluster behind them. Run it with `just bench dispatcher`.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::sync::Arc;
use std::time::Duration;

use muster_api::pod::REQUIRED;
use muster_config::Config;
use muster_dispatcher::simulation::{Simulation, Totals, drain_over_grpc};
use muster_e2e::loads::{self, Load};
use muster_e2e::objects::*;
use muster_e2e::{RUNTIME, median};
use muster_pki::{Authority, DISPATCHER_NAME};
use serde_json::{Value, json};
use tokio::task::JoinSet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The default would stop at 10,000 writes a second.
fn unlimited() -> Arc<Config> {
    let text = "{ apiVersion: muster.sh/v1alpha1, kind: MusterConfiguration, clientConnection: { qps: 1e9, burst: 10000000 } }";
    Config::from_text(text).unwrap().into()
}

/// The median rate of three runs, and the last one's totals.
fn drain(shards: usize, objects: &[Vec<Value>; 2]) -> (f64, Totals) {
    let run = async || {
        let (authority, listener) =
            (Authority::generate().unwrap(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
        let shard = |index: usize| {
            let (dispatchers, credentials) =
                (vec![listener.local_addr().unwrap().to_string()], authority.client("shard").unwrap().into());
            muster_shard::run(muster_shard::Config {
                name: index.to_string(),
                dispatchers,
                credentials,
                sub_clusters: Vec::new(),
            })
        };
        let _shards = JoinSet::from_iter((0..shards).map(shard));
        drain_over_grpc(
            (listener, authority.server(&[DISPATCHER_NAME]).unwrap().into()),
            unlimited(),
            shards,
            objects.clone(),
        )
        .await
        .unwrap()
    };
    let runs = [(); 3].map(|()| RUNTIME.block_on(run()));
    let pods = objects[1].iter().filter(|object| object["kind"] == "Pod").count();
    runs.iter().for_each(|(_, totals)| assert_eq!(totals.bound, pods as u64));
    (median(runs.iter().map(|(time, totals)| totals.bound as f64 / time.as_secs_f64()).collect()), runs[2].1)
}

fn conflicts(totals: Totals) -> String {
    format!("{:.1}% conflicts", 100.0 * totals.conflicts as f64 / totals.proposals as f64)
}

fn rates() {
    for load in [Load::Plain, Load::Gangs, Load::Spread] {
        for (nodes, pods) in [(5000, 20_000), (25_000, 100_000)] {
            let (rate, totals) = drain(2, &load.objects(nodes, pods));
            println!("{load:?}, {pods} pods on {nodes} nodes: {rate:.0} pods/s, {}", conflicts(totals));
        }
    }
}

/// Gangs that need a GPU on each of 19 nodes of a rack. Most racks have that many GPUs, but not on enough nodes.
fn search_heavy(sizes: usize) -> [Vec<Value>; 2] {
    let ([mut cluster, _], mut random) = (Load::Plain.objects(20_000, 0), loads::random());
    let resident = |index| pod(&format!("old{index}"), 8).with(json!({ "spec": { "nodeName": format!("n{index}") } }));
    cluster.extend((0..20_000).filter(|_| random.f64() < 0.15).map(resident));
    let gang = |index| {
        let name = format!("g{index}");
        let term = json!({ "topologyKey": HOST, "labelSelector": { "matchLabels": { "muster.sh/pod-group": name } } });
        let apart = json!({ "spec": { "affinity": { "podAntiAffinity": { REQUIRED: [term] } } } });
        let size = |index: usize| json!({ "spec": { "containers": [container("main", &(1 + index % sizes).to_string(), 1)] } });
        let members =
            Vec::from_iter((0..19).map(|index| member(&name, index, 1).with(apart.clone()).with(size(index))));
        [pod_group(&name, 19).with(in_one(RACK))].into_iter().chain(members)
    };
    [cluster, (0..500).flat_map(gang).collect()]
}

fn shards() {
    for sizes in [1, 4] {
        let objects = search_heavy(sizes);
        for shards in [1, 2, 8] {
            let (rate, totals) = drain(shards, &objects);
            println!("gangs with pods of {sizes} sizes, {shards} shards: {rate:.0} pods/s, {}", conflicts(totals));
        }
    }
}

/// On a virtual clock shards and writes take no time, so this is the most that one dispatcher's core could do.
fn ceiling() {
    for (load, nodes) in [(Load::Plain, 5000), (Load::Plain, 50_000), (Load::Gangs, 5000), (Load::Gangs, 50_000)] {
        let ([cluster, backlog], mut simulation) =
            (load.objects(nodes, 4 * nodes), Simulation::new(unlimited(), 8, Default::default()));
        for objects in [cluster, backlog] {
            simulation.dispatcher_time = Duration::ZERO;
            objects.into_iter().for_each(|object| assert!(simulation.create(object).unwrap()));
            simulation.settle_at(Duration::ZERO, drop);
        }
        let (totals, seconds) = (simulation.totals(), simulation.dispatcher_time.as_secs_f64());
        println!(
            "{load:?} on {nodes} nodes, the state machine alone: {:.0} pods/s, {}",
            totals.bound as f64 / seconds,
            conflicts(totals)
        );
    }
}

fn main() {
    muster_e2e::run_parts([("rates", &rates), ("shards", &shards), ("ceiling", &ceiling)]);
}
