//! How a pod's nodes are scored.

use crate::{PreferredNodes, Quantities};

/// The scorers of one shape, and their weights. Each gives a node up to 100 points times its weight.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scoring {
    /// The weight of `PreferNoSchedule` taints.
    pub taints: i64,
    /// Of preferred node affinity.
    pub node_affinity: i64,
    /// Of preferred pod affinity and anti-affinity.
    pub pod_affinity: i64,
    /// Of soft spread constraints.
    pub spread: i64,
    /// Nodes that get so many points outright.
    pub favours: Vec<PreferredNodes>,
    /// The scorers that look at what is free on a node.
    pub fills: Vec<Fill>,
    /// How few nodes to compare. Unset, it is all of them.
    pub sample: Option<Sample>,
}

impl Default for Scoring {
    /// kube-scheduler's weights.
    fn default() -> Self {
        Self {
            taints: 3,
            node_affinity: 2,
            pod_affinity: 2,
            spread: 2,
            favours: Vec::new(),
            fills: Vec::new(),
            sample: None,
        }
    }
}

impl Scoring {
    /// Whether nodes have to be looked at one by one, without the index.
    pub(crate) fn scans(&self) -> bool {
        !self.fills.is_empty() || self.sample.is_some()
    }
}

/// A scorer of what is free on a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fill {
    /// What it likes.
    pub taste: Taste,
    /// Its weight.
    pub weight: i64,
    /// The resources that it looks at, each with a weight.
    pub resources: Quantities,
}

/// What a node should be like once the pod is on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Taste {
    /// Empty.
    Least,
    /// Full.
    Most,
    /// Equally full in every resource.
    Balanced,
    /// It has each resource if, and only if, the pod asks for it.
    Affinity,
    /// What was free on it had the proportions of the pod.
    Proportion,
}

/// When to stop looking for nodes that fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sample {
    /// At this percentage of the pod's nodes,
    pub percent: u32,
    /// or at this many if that is more.
    pub count: u32,
    /// Unless zero, the number sought falls to one as the number looked at nears this.
    pub patience: u32,
}
