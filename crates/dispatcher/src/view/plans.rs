//! Ciena's triggers, plans and planners.

use std::collections::BTreeMap;
use std::time::Duration;

use muster_engine::Text;

/// Nodes, by the names of pods.
pub(crate) type Entries = BTreeMap<Text, Text>;

#[derive(Clone, Debug)]
pub(crate) struct TriggerView {
    pub uid: Text,
    pub version: String,
    pub set: Text,
    pub released: bool,
    pub quiet_time: Option<Duration>,
}

#[derive(Debug)]
pub(crate) struct PlanView {
    pub uid: Text,
    pub version: String,
    pub entries: Entries,
    /// Whether Muster created it.
    pub ours: bool,
}

/// A Service that says it is a planner.
#[derive(Debug, PartialEq)]
pub(crate) struct PlannerView {
    /// The sets that it plans, where `default` stands for those that have no planner of their own.
    pub sets: Vec<Text>,
    pub address: String,
}
