//! Pods and groups, reduced to what the dispatcher reads.

use std::sync::Arc;

use muster_engine::{Shape, Text};

use crate::reason::Reason;

#[derive(Clone, Debug, Default)]
pub(crate) struct PodView {
    pub uid: Text,
    pub version: String,
    /// In seconds since 1970.
    pub created: i64,
    pub priority: i32,
    /// Whether it names Muster as its scheduler.
    pub ours: bool,
    pub group: Option<Text>,
    /// Whether something would make it again if it were deleted.
    pub owned: bool,
    pub terminating: bool,
    pub phase: Phase,
    pub shape: Arc<Shape>,
    /// What stops it from being scheduled, however much room there is.
    pub obstacle: Option<Arc<Reason>>,
    /// Its PodScheduled condition.
    pub condition: Option<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Phase {
    #[default]
    Pending,
    /// Another scheduler is making room for it on this node.
    Nominated(Text),
    Bound(Text),
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GroupView {
    /// The API version that it was read in, and is written in.
    pub api_version: &'static str,
    pub uid: Text,
    pub version: String,
    pub generation: i64,
    pub created: i64,
    /// Unset for the basic policy.
    pub min_count: Option<u32>,
    pub topology: Option<Text>,
    /// Unset unless it names a priority class.
    pub priority: Option<i32>,
    pub obstacle: Option<Arc<Reason>>,
    /// Its scheduled condition.
    pub condition: Option<Condition>,
    /// The number of succeeded members, as last written down.
    pub succeeded: u32,
    /// Whether its deletion waits for its pods to end.
    pub awaits_release: bool,
}

impl GroupView {
    pub(crate) fn has_started(&self) -> bool {
        self.condition.as_ref().is_some_and(|condition| condition.holds)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Condition {
    pub holds: bool,
    pub reason: String,
    pub message: String,
    /// The generation that it speaks of. Zero on a pod.
    pub generation: i64,
}
