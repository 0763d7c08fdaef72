//! How firmly pods hold their room, and what a group may do to get it.

use crate::{NodeId, PodId};

/// What it would take to have a pod's room. A pod without one cannot be moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tenure {
    /// Whether it runs.
    pub stay: Stay,
    /// Its own, or its group's.
    pub priority: i32,
    /// Pods that share this number go together or not at all.
    pub fate: Option<u64>,
    /// The tightest disruption budget that covers it.
    pub budget: Option<Budget>,
    /// When it started, in seconds since 1970.
    pub started: i64,
    /// The policies that must not evict it, one bit each.
    pub spared_by: u64,
    /// Those that may only as a last resort.
    pub last_resort_of: u64,
    /// Of a stand-in, whether work of lower priority may use its room meanwhile.
    pub lends: bool,
}

/// Why a pod takes up room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stay {
    /// It is bound, and will stay until it ends.
    #[default]
    Running,
    /// It is being deleted, or is about to be.
    Leaving,
    /// It stands in for a waiting pod, in room that others may still be using.
    Held,
}

/// A PodDisruptionBudget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Which.
    pub id: u64,
    /// How many more of its pods may go.
    pub allowed: u32,
}

/// What a group that does not fit may count on. It may always count on pods that are leaving, and on holds of lower
/// priority.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mandate {
    /// The group's.
    pub priority: i32,
    /// Whether it may evict pods of lower priority.
    pub evicts: bool,
    /// Whether, failing that, it may wait for any pods to end.
    pub waits: bool,
    /// Whether, before all that, it may use the room that holds lend.
    pub borrows: bool,
    /// Its policy's bit.
    pub policy: u64,
    /// Whether it must never break a disruption budget.
    pub keeps_budgets: bool,
    /// How it looks for victims.
    pub survey: Survey,
    /// How it compares one node's with another's.
    pub sorters: Vec<Sorter>,
}

/// How to find the lowest priority up to which evicting makes room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Survey {
    /// In ever longer steps from the lowest, and then by halves.
    #[default]
    Galloping,
    /// One by one.
    Ascending,
    /// By halves.
    Halving,
    /// Not at all: every lower priority is as good as another, and the sorters decide.
    Everywhere,
    /// Not at all, and the first nodes that will do are taken.
    Random,
}

/// What makes one set of victims better than another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Sorter {
    MinHighestPriority,
    MinPrioritySum,
    LeastVictims,
    LatestEarliestStartTime,
}

/// Where a group will fit once some pods have gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clearance {
    /// The pods that will fit, in this order.
    pub pods: Vec<PodId>,
    /// The node of each.
    pub nodes: Vec<NodeId>,
    /// The pods that have to go. None of them can be spared.
    pub blockers: Vec<PodId>,
    /// Whether they are to be waited for, not evicted.
    pub patient: bool,
}
