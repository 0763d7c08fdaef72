//! The state machine in a simulated world. See [`world::World`].

mod accounting;
mod adoption;
mod commits;
mod plans;
mod preemption;
mod profiles;
mod questions;
mod scheduling;
mod steering;
mod sub_clusters;
mod trees;
mod volumes;
mod world;

use std::time::Duration;

use muster_e2e::objects::*;

use serde_json::{Value, json};

use self::world::World;
use super::{Call, Written};

fn binding(name: &'static str, result: Written) -> impl FnMut(&Call) -> Option<Written> {
    move |call| matches!(call, Call::Bind { pod, .. } if &*pod.key.name == name).then(|| result.clone())
}

fn failure() -> Written {
    Written::Failed { error: "try later".into(), retry_after: Duration::ZERO }
}

fn ranked(priority: i32) -> Value {
    json!({ "spec": { "priority": priority } })
}

fn never(priority: i32) -> Value {
    json!({ "spec": { "priority": priority, "preemptionPolicy": "Never" } })
}

/// A pod that fills its node.
fn tenant(node: &str, priority: i32) -> Value {
    pod(&format!("old-{node}"), 8).with(on(node)).with(ranked(priority))
}

fn evicted(world: &World) -> Vec<&str> {
    let names = world
        .log
        .iter()
        .filter_map(|call| if let Call::Evict { pod, .. } = call { Some(&*pod.key.name) } else { None });
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names
}

fn on(node: &str) -> Value {
    json!({ "spec": { "nodeName": node } })
}
