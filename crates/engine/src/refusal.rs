//! Why a group was not placed. Data only: the dispatcher puts it into words.

use crate::Text;

/// Why a group was not placed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Too few of its pods, or of its children, fit.
    NoRoom(Shortfall),
    /// Its placed members do not lie in one domain of this topology key.
    Scattered(Text),
}

/// How near a group came to fitting.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shortfall {
    /// How many pods or children had to fit.
    pub needed: u32,
    /// How many did, in the best domain.
    pub fits: u32,
    /// The topology key that confined them.
    pub topology: Option<Text>,
    /// The value of that key where most fit. Unset if no node has the key.
    pub best_domain: Option<Text>,
    /// The number of nodes in that domain or, without topology, in all that were open to the group.
    pub nodes: u32,
    /// What kept the next pod off those nodes, the widest cause first.
    pub exclusions: Vec<Exclusion>,
    /// For a group of groups, the next child.
    pub obstacle: Option<Box<Obstacle>>,
    /// Whether the search stopped short of ruling out every arrangement.
    pub gave_up: bool,
}

/// A child that did not fit beside its siblings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "said above")]
pub struct Obstacle {
    pub name: Text,
    pub refusal: Refusal,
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
    /// The node fails the pod's required node affinity.
    NodeAffinity,
    /// Another pod there has one of its host ports.
    HostPort,
    /// No pod that it must be near is.
    PodAffinity,
    /// A pod that it must not be near is.
    PodAntiAffinity,
    /// A pod nearby forbids it.
    OthersAntiAffinity,
    /// The node's domain has too many of its like, or the node is in none.
    Spread,
    /// One of its volumes cannot be reached from the node.
    VolumeAffinity,
    /// One of its claims can neither find a volume there nor have one made.
    VolumeBinding,
    /// Another pod has one of its volumes to itself.
    VolumeInUse,
    /// The node cannot attach so many volumes.
    AttachLimit,
}
