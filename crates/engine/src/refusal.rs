//! Why a group was not placed. Data only: the dispatcher puts it into words.

use crate::Text;

/// Why a group was not placed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Too few of its pods fit.
    NoRoom(Shortfall),
    /// Its placed members do not lie in one domain of this topology key.
    Scattered(Text),
}

/// How near a group came to fitting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shortfall {
    /// How many pods had to fit.
    pub needed: u32,
    /// How many did, in the best domain.
    pub fits: u32,
    /// The topology key that confined them.
    pub topology: Option<Text>,
    /// The value of that key where most fit. Unset if no node has the key.
    pub best_domain: Option<Text>,
    /// The number of nodes in that domain or, without topology, in the cluster.
    pub nodes: u32,
    /// What kept the next pod off those nodes, the widest cause first.
    pub exclusions: Vec<Exclusion>,
    /// Whether the search stopped short of ruling out every arrangement.
    pub gave_up: bool,
}

/// A rule, and the number of nodes that it ruled out. A node that lacks two resources counts for both.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "said above")]
pub struct Exclusion {
    pub rule: Rule,
    pub nodes: u32,
}

/// A reason that a pod cannot go on a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// The node has too little of this resource left.
    Resource(Text),
    /// The node is marked unschedulable.
    Cordon,
    /// The node lacks a label in the pod's node selector.
    NodeSelector,
    /// The node has a taint that the pod does not tolerate.
    Taint,
}
