//! What goes into the state machine, and what comes out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use muster_api::placement::PlacementSpec;
use muster_client::Key;
use muster_engine::{Group, Labels, Lane, Node, Outcome, PodId, Quantities, Supply, Text};
use muster_proto::planner::SchedulePlanRequest;
use muster_proto::v1;

use super::GroupId;
use crate::view::{
    BudgetView, ClaimView, ClassView, Condition, Entries, GroupApi, GroupView, Made, OwnerKey, OwnerView, PlanView,
    PlannerView, PodView, TriggerView, VolumeView,
};

/// Names one stream from one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ShardId(pub u64);

/// An object as it is now. `None` if it is gone.
#[derive(Debug)]
pub(crate) enum Seen {
    Node(Option<Node>),
    /// Those of the node with this name.
    AttachLimits(Quantities),
    Namespace(Option<Labels>),
    Pod(Option<PodView>),
    Group(GroupApi, Option<GroupView>),
    Storage(StorageSeen),
    Budget(Option<BudgetView>),
    /// Whether it says that its pods can be preempted.
    PriorityClass(bool),
    /// With the index of its framework.
    Owner(usize, Option<OwnerView>),
    Policy(Option<muster_admission::Policy>),
    Planning(PlanningSeen),
    /// Only from the first list.
    Placement(Option<PlacementSpec>),
    /// Whether this policy or webhook could refuse a binding.
    Admission(&'static str, bool),
}

#[derive(Debug)]
pub(crate) enum StorageSeen {
    Claim(Option<ClaimView>),
    Volume(Option<VolumeView>),
    Class(Option<ClassView>),
    /// Whether this CSI driver publishes its capacity.
    Driver(bool),
    Capacity(Option<Supply>),
}

#[derive(Debug)]
pub(crate) enum PlanningSeen {
    Trigger(Option<TriggerView>),
    Plan(Option<PlanView>),
    Planner(Option<PlannerView>),
}

#[derive(Debug)]
pub(crate) enum Event {
    /// The paths of all the collections that are followed, and those of groups. It comes before anything from them.
    Following(BTreeSet<String>, Vec<GroupApi>),
    /// All of the collection at this path has been seen.
    Listed(String),
    Seen(Key, Box<Seen>),
    Shard(ShardId, ShardEvent),
    /// Every [`Action::Write`] is answered by exactly one of these.
    Written(Job, Written),
    /// Every [`Action::Consult`] is answered by exactly one of these.
    Advised(Key, Result<Entries, String>),
    /// It is answered by exactly one [`Action::Reply`] with this ticket.
    Asked(usize, Box<Query>),
}

#[derive(Debug)]
pub(crate) enum ShardEvent {
    /// With its name, and the sub-clusters that it serves unless that is all.
    Joined(Text, Vec<Text>),
    Heartbeat,
    Decided {
        sequence: u64,
        outcomes: Vec<Outcome>,
    },
    Left,
}

#[derive(Debug)]
pub(crate) enum Action {
    Send(ShardId, ToShard),
    Disconnect(ShardId),
    /// With the trace that it is part of.
    Write(Job, Call, Option<Text>),
    /// A step of a traced unit has just ended.
    Span {
        name: &'static str,
        trace: Text,
        lasted: Duration,
    },
    /// A pod was bound so long after it was first seen.
    Waited(Duration),
    Reply(usize, Answer),
    /// Ask the external planners at these addresses, on behalf of this plan.
    Consult(Key, Vec<String>, SchedulePlanRequest),
}

#[derive(Debug)]
pub(crate) enum ToShard {
    Delta { epoch: i64, sequence: u64, changes: Vec<muster_engine::Change> },
    Batch { units: Vec<Group>, lane: Option<Lane>, traces: Vec<Text>, apart: bool },
}

/// What the gateway asks.
#[derive(Debug)]
pub(crate) enum Query {
    Explain(v1::Reference),
    Forecast(Draft),
    /// With the node label that tells racks apart.
    Survey(String),
}

/// A group that does not exist.
#[derive(Debug)]
pub(crate) struct Draft {
    pub name: Text,
    pub minimum: u32,
    pub topology: Option<Text>,
    pub preferred: Vec<Text>,
    /// What its pods are like, and their number.
    pub pods: Option<(Box<PodView>, u32)>,
    pub children: Vec<Draft>,
}

#[derive(Debug)]
pub(crate) enum Answer {
    Explanation(Box<v1::Explanation>),
    Overview(v1::Overview),
    NotReady,
    Busy,
}

/// How the dispatcher is doing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Overview {
    pub ready: bool,
    pub shards: Vec<ShardOverview>,
    /// The units in the queue, and those of them that are in line.
    pub waiting: usize,
    pub in_line: usize,
    pub holds: usize,
    pub totals: Totals,
}

/// What a dispatcher has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// Pods bound.
    pub bound: u64,
    /// Pods preempted.
    pub preempted: u64,
    /// Placements that shards have proposed.
    pub proposals: u64,
    /// Those of them that no longer fitted.
    pub conflicts: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct ShardOverview {
    pub id: ShardId,
    pub name: Text,
    pub sub_clusters: Vec<Text>,
    pub deciding: usize,
    pub decided: u64,
    /// In seconds since 1970.
    pub heard: i64,
}

/// A write that may be due. There is at most one of each, waiting or under way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Job {
    Bind(PodId),
    DryRun(PodId),
    Evict(PodId),
    Nominate(PodId),
    /// Store the Placement of this name, which lists victims.
    Record(Text),
    Preempt(PodId),
    MarkDisrupted(GroupId),
    /// Get this PersistentVolumeClaim its volume.
    Provide(Key),
    Store(GroupId),
    Forget(Text),
    ReportPod(PodId),
    ReportGroup(GroupId),
    Remember(GroupId),
    Release(GroupId),
    /// Find out whether this pod's owner exists.
    LookUp(PodId, OwnerKey),
    /// Make, resize or delete the group of this name for an owner.
    Make(OwnerKey, Text),
    Notify(Arc<Notice>),
    /// Write the SchedulePlan of this name.
    Plan(Key),
    /// Release the set whose plan has this name.
    Trigger(Key),
}

/// An Event about an object.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Notice {
    pub api_version: String,
    pub kind: &'static str,
    pub key: Key,
    pub uid: Text,
    pub reason: &'static str,
    pub message: String,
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
        reason: &'static str,
        message: String,
    },
    /// Set or clear the pod's `nominatedNodeName`.
    Nominate {
        pod: Subject,
        node: Option<Text>,
    },
    /// Reserve an existing volume for a claim.
    ClaimVolume {
        claim: Subject,
        volume: Subject,
    },
    /// Have a claim's volume made for a node.
    SelectNode {
        claim: Subject,
        node: Text,
    },
    Store(Text, PlacementSpec),
    Forget(Text),
    ReportPod {
        pod: Subject,
        report: Report,
    },
    Group {
        api: GroupApi,
        group: Subject,
        edit: GroupEdit,
    },
    /// Done if the owner exists, with this UID if one is given, and stale if not.
    LookUp(OwnerKey, Option<Text>),
    Make {
        api: GroupApi,
        name: Text,
        group: Made,
        /// Whether the Workload is to be written first.
        with_workload: bool,
    },
    /// Delete a group that Muster made, and its Workload if that is named.
    Unmake {
        api: GroupApi,
        group: Subject,
        workload: Option<Text>,
    },
    Notify(Arc<Notice>),
    /// Create a plan, given no UID, or else replace its entries, or delete it given none.
    Plan {
        plan: Subject,
        set: Text,
        entries: Entries,
    },
    /// Set a trigger's state to Schedule.
    Trigger(Subject),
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
    /// Set its DisruptionTarget condition.
    Disrupt(Report),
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
