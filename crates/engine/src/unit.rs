//! What is asked of the search, and what it answers.

use foldhash::HashMap;

use crate::{Clearance, Cluster, IdentityId, Mandate, NodeId, PodId, Refusal, ShapeId, Text};

/// A pod to place, or one that has been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pod {
    /// Which pod.
    pub id: PodId,
    /// What it asks for.
    pub shape: ShapeId,
    /// What other pods see of it.
    pub identity: IdentityId,
}

/// Pods that are placed in one decision: a lone pod, a group, or a tree of groups.
///
/// A group has pods or children, not both. Nothing below it is placed unless it *stands*: its minimum is met, and
/// so is that of every group above it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// What to call it in a refusal.
    pub name: Text,
    /// The pods that wait.
    pub pods: Vec<Pod>,
    /// The groups below it.
    pub children: Vec<Group>,
    /// How many more of its pods must fit, or how many more of its children must stand. Zero if it is met already.
    pub minimum: u32,
    /// A node label whose value everything below it must share.
    pub topology: Option<Text>,
    /// Node labels whose values it had better share, the tightest first.
    pub preferred: Vec<Text>,
    /// The nodes of the pods below it that are already placed, which fix those values.
    pub anchors: Vec<NodeId>,
    /// On a root, what it may count on if it does not fit.
    pub mandate: Option<Mandate>,
    /// On a root, the stand-ins that hold room for it.
    pub held: Vec<PodId>,
}

impl Group {
    /// The group of one pod.
    pub fn lone(pod: Pod) -> Self {
        Self { pods: vec![pod], minimum: 1, ..Self::default() }
    }

    /// Every pod that waits in it or below it.
    pub fn all_pods(&self) -> Vec<Pod> {
        self.pods.iter().copied().chain(self.children.iter().flat_map(Self::all_pods)).collect()
    }

    /// Whether these placements leave no group short of its minimum, or split between domains.
    pub fn is_respected_by(&self, placements: &HashMap<PodId, NodeId>, cluster: &Cluster) -> bool {
        self.new_nodes(placements, cluster).is_some_and(|nodes| !nodes.is_empty())
    }

    /// The nodes of the pods placed below this group, unless they break its rules.
    fn new_nodes(&self, placements: &HashMap<PodId, NodeId>, cluster: &Cluster) -> Option<Vec<NodeId>> {
        let mut nodes: Vec<_> = self.pods.iter().filter_map(|pod| placements.get(&pod.id).copied()).collect();
        let mut gained = nodes.len();
        for child in &self.children {
            let below = child.new_nodes(placements, cluster)?;
            gained += usize::from(child.minimum > 0 && !below.is_empty());
            nodes.extend(below);
        }
        let together = |key| cluster.is_one_domain(key, nodes.iter().chain(&self.anchors).copied());
        (nodes.is_empty() || (gained >= self.minimum as usize && self.topology.as_ref().is_none_or(together)))
            .then_some(nodes)
    }
}

/// The answer for one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// These pods fit on these nodes, taken in this order.
    Placed(Vec<(PodId, NodeId)>),
    /// Too few fit.
    Refused(Refusal),
    /// Too few fit now, but enough will.
    Blocked(Refusal, Clearance),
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
