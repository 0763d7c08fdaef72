//! Nodes and pods, reduced to what placement reads. Plain data, the same on both sides of the wire.

use std::collections::BTreeMap;

use crate::Text;

/// Resources by name: thousandths of a core for `cpu`, whole units for the rest.
pub type Quantities = BTreeMap<Text, i64>;

/// Labels by key.
pub type Labels = BTreeMap<Text, Text>;

/// A node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// Its name.
    pub name: Text,
    /// Its labels.
    pub labels: Labels,
    /// Its taints.
    pub taints: Vec<Taint>,
    /// Whether it is marked unschedulable.
    pub cordoned: bool,
    /// What pods may use, including the number of `pods`.
    pub allocatable: Quantities,
}

/// Keeps pods off a node unless they tolerate it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: Effect,
}

/// What a taint does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// Lets a pod ignore some taints. A part that is unset matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub struct Toleration {
    pub key: Option<Text>,
    pub value: Option<Text>,
    pub effect: Option<Effect>,
}

/// All that a pod asks of its node. The pods of one job share a shape, and with it the work of finding nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// What the pod uses, including one of `pods`. Nothing in it is zero.
    pub requests: Quantities,
    /// Which nodes it may use.
    pub selection: Selection,
}

/// The part of a shape that depends on the nodes alone, not on what runs there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selection {
    /// Labels that the node must have.
    pub node_selector: Labels,
    /// The taints that it may have.
    pub tolerations: Vec<Toleration>,
}
