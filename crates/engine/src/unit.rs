//! What is asked of the search, and what it answers.

use crate::{NodeId, PodId, Refusal, ShapeId, Text};

/// A pod to place, or one that has been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pod {
    /// Which pod.
    pub id: PodId,
    /// What it asks for.
    pub shape: ShapeId,
}

impl Pod {
    /// What this pod has in common with all that could stand in for it.
    pub fn kind(self) -> Self {
        Self { id: PodId(0), ..self }
    }
}

/// Pods that are placed in one decision. A lone pod is a group of one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// The pods that wait.
    pub pods: Vec<Pod>,
    /// How many of them must fit for any to be placed.
    pub minimum: u32,
    /// A node label whose value all members must share.
    pub topology: Option<Text>,
    /// The nodes of the members that are already placed, which fix that value.
    pub anchors: Vec<NodeId>,
}

impl Group {
    /// The group of one pod.
    pub fn lone(pod: Pod) -> Self {
        Self { pods: vec![pod], minimum: 1, ..Self::default() }
    }
}

/// The answer for one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// These pods fit on these nodes, taken in this order.
    Placed(Vec<(PodId, NodeId)>),
    /// Too few fit.
    Refused(Refusal),
}

/// One of several disjoint shares of the cluster.
///
/// Planners that work at the same time would all choose the same best nodes, and all but one would lose. Given a
/// lane, a planner looks there first for each group of several pods, and everywhere only if that fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lane {
    /// Which share, from zero.
    pub index: u32,
    /// How many there are.
    pub count: u32,
}

impl Lane {
    pub(crate) fn has(self, id: u32) -> bool {
        crate::index::scramble(id).checked_rem(self.count) == Some(self.index)
    }
}
