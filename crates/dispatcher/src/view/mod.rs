//! Pods, groups and storage, reduced to what the dispatcher reads.

mod adoption;
mod plans;

use std::sync::Arc;

use muster_client::Key;
use muster_engine::{Attachment, Identity, NodeTerms, OpenClaim, Shape, Supply, Text};

pub(crate) use self::adoption::{Gangs, Lead, Made, OwnerKey, OwnerView, Role, Terms};
pub(crate) use self::plans::{Entries, PlanView, PlannerView, TriggerView};
use crate::reason::Reason;

#[derive(Clone, Debug, Default)]
pub(crate) struct PodView {
    pub uid: Text,
    pub version: String,
    /// In seconds since 1970.
    pub created: i64,
    pub priority: i32,
    /// Whether its policy lets it evict others.
    pub preempts: bool,
    /// Empty for the default one.
    pub sub_cluster: Text,
    pub policy: muster_config::PolicyId,
    pub standing: Standing,
    pub reservation: Option<Reservation>,
    /// The node that Muster has said it is making room on.
    pub nominated: Option<Text>,
    /// Whether it names Muster as its scheduler.
    pub ours: bool,
    pub group: Option<Text>,
    /// If it names no group, the objects that could give it one, in order.
    pub leads: Vec<Lead>,
    /// What keeps those from saying which.
    pub unadopted: Option<Arc<Reason>>,
    /// If it does not exist, the role of the pod that it keeps room for.
    pub placeholder: Option<Text>,
    pub trace: Option<Text>,
    /// Its pod set.
    pub set: Option<Text>,
    /// The policies that the webhook applied to it, separated by commas. Unset if none can apply.
    pub policies: Option<Text>,
    /// Whether something would make it again if it were deleted.
    pub owned: bool,
    pub phase: Phase,
    /// Whether it failed because its kubelet would not admit it.
    pub rejected: bool,
    /// When it succeeded, if it has and says when.
    pub ended: Option<i64>,
    /// Without what its claims add.
    pub shape: Arc<Shape>,
    /// Without its namespace's labels.
    pub identity: Arc<Identity>,
    pub claims: Vec<ClaimUse>,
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

/// A PersistentVolumeClaim that a pod mounts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClaimUse {
    pub claim: Key,
    /// Whether it is to be made for this pod, and must belong to it.
    pub ephemeral: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum GroupKind {
    #[default]
    Pods,
    Composite,
}

impl GroupKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Pods => "PodGroup",
            Self::Composite => "CompositePodGroup",
        }
    }
}

/// A collection of groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupApi {
    pub kind: GroupKind,
    pub version: &'static str,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct GroupView {
    /// Where it was read, and is written.
    pub api: GroupApi,
    pub uid: Text,
    pub version: String,
    pub generation: i64,
    pub created: i64,
    /// `minCount` or `minGroupCount`. It is 1 for the basic policy.
    pub minimum: u32,
    pub topology: Option<Text>,
    pub preferred: Vec<Text>,
    pub parent: Option<Text>,
    pub workload: Option<Text>,
    /// Unset unless it names a priority class.
    pub priority: Option<i32>,
    pub preempts: bool,
    /// Whether all the pods below it are one victim.
    pub goes_whole: bool,
    /// Whether it is marked as a DisruptionTarget.
    pub disrupted: bool,
    pub obstacle: Option<Arc<Reason>>,
    /// Its scheduled condition.
    pub condition: Option<Condition>,
    /// The number of succeeded members, as last written down.
    pub succeeded: u32,
    /// Whether its deletion waits for its pods to end.
    pub awaits_release: bool,
    pub terminating: bool,
    pub trace: Option<Text>,
    /// What Muster made it for, if it did.
    pub made_for: Option<OwnerKey>,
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

/// What victim checkers ask about a pod.
#[derive(Clone, Debug, Default)]
pub(crate) struct Standing {
    pub class: Option<Text>,
    /// Whether it can be preempted, if it says so itself.
    pub willing: Option<bool>,
    /// For how many seconds after it starts it cannot, if it says.
    pub protection: Option<u32>,
    pub started: i64,
    pub node_manager: bool,
}

/// A lone pod's part in keeping room for a successor.
#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    /// What it has in common with its predecessors and successors.
    pub index: Key,
    /// How long its room is kept once it is deleted, if at all.
    pub lasts: Option<std::time::Duration>,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BudgetView {
    pub selector: muster_engine::Selector,
    pub allowed: u32,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default)]
pub(crate) struct ClaimView {
    pub uid: Text,
    pub version: String,
    pub controller: Option<Text>,
    /// What it asks for. Its class says whether it can be provisioned.
    pub asks: OpenClaim,
    /// The volume that it names, which it may not have yet.
    pub volume: Option<Text>,
    pub bound: bool,
    /// What is wrong with it for good.
    pub trouble: Option<&'static str>,
    /// The node that a provisioner has been told to make its volume for.
    pub selected_node: Option<Text>,
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default)]
pub(crate) struct VolumeView {
    pub uid: Text,
    pub version: String,
    /// The claim that has it or that it is kept for, with its UID if that is given.
    pub claim: Option<(Key, Text)>,
    /// Whether a claim could have it, if none does.
    pub available: bool,
    pub supply: Supply,
    /// What its zone and region labels allow.
    pub zones: Vec<NodeTerms>,
    pub attachment: Option<Attachment>,
}

/// A StorageClass.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ClassView {
    pub waits_for_consumer: bool,
    pub driver: Text,
    /// Where it can make volumes, if it can.
    pub provision: Option<NodeTerms>,
}
