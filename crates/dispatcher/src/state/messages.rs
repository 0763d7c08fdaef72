//! What goes into the state machine, and what comes out.

use std::collections::BTreeSet;
use std::time::Duration;

use muster_api::placement::PlacementSpec;
use muster_client::{Change, Key};
use muster_engine::{Group, Lane, Node, Outcome, PodId, Text};

use super::GroupId;
use crate::view::{Condition, GroupView, PodView};

/// Names one stream from one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ShardId(pub u64);

/// A collection that the dispatcher follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Nodes,
    Pods,
    /// The PodGroups of this API version.
    Groups(&'static str),
    Placements,
    /// The policies or webhooks of this resource.
    Admission(&'static str),
}

#[derive(Debug)]
pub(crate) enum Event {
    /// Comes before any change from these sources.
    Sources(BTreeSet<Source>),
    Node(Change<Node>),
    Pod(Change<PodView>),
    Group(&'static str, Change<GroupView>),
    /// Only the first list.
    Placement(Change<PlacementSpec>),
    /// Whether the object could refuse a binding.
    Admission(&'static str, Change<bool>),
    Shard(ShardId, ShardEvent),
    /// Every [`Action::Write`] is answered by exactly one of these.
    Written(Job, Written),
}

#[derive(Debug)]
pub(crate) enum ShardEvent {
    Joined,
    Heartbeat,
    Decided { sequence: u64, outcomes: Vec<Outcome> },
    Left,
}

#[derive(Debug)]
pub(crate) enum Action {
    Send(ShardId, ToShard),
    Disconnect(ShardId),
    Write(Job, Call),
}

#[derive(Debug)]
pub(crate) enum ToShard {
    Delta { epoch: i64, sequence: u64, changes: Vec<muster_engine::Change> },
    Batch { units: Vec<Group>, lane: Option<Lane> },
}

/// A write that may be due. There is at most one of each, waiting or under way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Job {
    Bind(PodId),
    DryRun(PodId),
    Evict(PodId),
    Store(GroupId),
    Forget(Text),
    ReportPod(PodId),
    ReportGroup(GroupId),
    Remember(GroupId),
    Release(GroupId),
}

/// One object, as it was last seen.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Subject {
    pub key: Key,
    pub uid: Text,
    pub version: String,
}

/// A write, with nothing left to choose. Making one twice is harmless.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Call {
    Bind {
        pod: Subject,
        node: Text,
        dry_run: bool,
    },
    /// Mark the pod as a DisruptionTarget, then delete it.
    Evict {
        pod: Subject,
        message: String,
    },
    Store(Text, PlacementSpec),
    Forget(Text),
    ReportPod {
        pod: Subject,
        report: Report,
    },
    Group {
        api_version: &'static str,
        group: Subject,
        edit: GroupEdit,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Report {
    pub condition: Condition,
    /// Whether the status changes, and with it `lastTransitionTime`.
    pub transition: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum GroupEdit {
    Report(Report),
    /// Write down this many succeeded members.
    Remember(u32),
    /// Remove the protection finalizer.
    Release,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Written {
    Done,
    /// The object is gone or has changed, and a watch is about to say how.
    Stale,
    /// It did not happen, and would not if it were tried again.
    Refused(String),
    /// It did not happen this time.
    Failed {
        error: String,
        retry_after: Duration,
    },
    /// The API could not be reached to find out.
    Unknown,
}
