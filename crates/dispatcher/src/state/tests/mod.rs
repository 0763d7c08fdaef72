//! The state machine in a simulated world. See [`world::World`].

mod accounting;
mod commits;
mod scheduling;
mod world;

use std::time::Duration;

use muster_e2e::objects::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use self::world::World;
use super::{Call, Written};

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn failure() -> Written {
    Written::Failed { error: "try later".into(), retry_after: Duration::ZERO }
}

fn on(node: &str) -> Value {
    json!({ "spec": { "nodeName": node } })
}
