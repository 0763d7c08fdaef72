//! The state machine in a simulated world. See [`world::World`].

mod accounting;
mod commits;
mod preemption;
mod scheduling;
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

fn on(node: &str) -> Value {
    json!({ "spec": { "nodeName": node } })
}
