//! A real etcd and kube-apiserver on loopback, and what tests and benchmarks need to drive them.
//!
//! Everything here panics on failure. Every process that it starts ends with the value that started it.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod api;
pub mod chart;
pub mod checker;
mod cluster;
pub mod collector;
pub mod crd;
mod etcd;
pub mod gateway;
pub mod loads;
pub mod objects;
mod process;
mod relay;

use std::time::{Duration, Instant};

pub use muster_api::meta::Lenient;

pub use crate::api::{Api, RUNTIME, Reply, Watch};
pub use crate::cluster::Cluster;
pub use crate::etcd::Etcd;
pub use crate::process::{Process, free_port, kubectl, muster, output, probe, probe_at};
pub use crate::relay::Relay;

/// Generous, because the control plane shares a small machine with everything else.
const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `check` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, check)
}

/// The same, for what takes longer.
#[track_caller]
pub fn wait_within<T>(patience: Duration, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + patience;
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "not within {patience:?}: {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Waits until `check` holds.
#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

/// The middle one of some measurements.
pub fn median(mut runs: Vec<f64>) -> f64 {
    runs.sort_by(f64::total_cmp);
    runs[runs.len() / 2]
}

/// Runs the part of a benchmark that the command line names, or else all.
pub fn run_parts<const N: usize>(parts: [(&str, &dyn Fn()); N]) {
    let only = std::env::args().nth(1).filter(|argument| !argument.starts_with('-'));
    parts.iter().filter(|(name, _)| only.as_ref().is_none_or(|only| only == name)).for_each(|(_, part)| part());
}
