//! Nodes, pods and volumes, reduced to what placement reads. Plain data, the same on both sides of the wire.

use std::cmp::Ordering;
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
    /// The most volumes that each CSI driver can attach to it. Other drivers have no limit.
    pub attach_limits: Quantities,
    /// The volumes that are attached to it, whether or not a pod still uses them.
    pub attached: Vec<Attachment>,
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

/// A test of one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub struct Requirement {
    pub key: Text,
    pub operator: Operator,
    pub values: Vec<Text>,
}

/// How a label is tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Requirement {
    /// Whether a label with this value, or without one, passes.
    pub fn accepts(&self, value: Option<&Text>) -> bool {
        let number = |text: Option<&Text>| text?.parse::<i64>().ok();
        let order = || Some(number(value)?.cmp(&number(self.values.first())?));
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => value.is_none_or(|value| !self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order() == Some(Ordering::Greater),
            Operator::Lt => order() == Some(Ordering::Less),
        }
    }
}

/// Tests that must all pass. With none, it selects everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "said above")]
pub struct Selector {
    pub requirements: Vec<Requirement>,
}

impl Selector {
    /// The selector that nothing passes.
    pub fn nothing() -> Self {
        Self { requirements: vec![Requirement { key: Text::default(), operator: Operator::In, values: Vec::new() }] }
    }

    /// Whether these labels pass.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.requirements.iter().all(|requirement| requirement.accepts(labels.get(&requirement.key)))
    }
}

/// The nodes that pass all of these tests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    /// Tests of their labels.
    pub labels: Vec<Requirement>,
    /// Tests of their names, whose keys are not read.
    pub names: Vec<Requirement>,
}

/// The nodes that any of these terms selects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "said above")]
pub struct NodeTerms {
    pub any_of: Vec<NodeTerm>,
}

/// What other pods' rules can see of a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    /// Its namespace.
    pub namespace: Text,
    /// That namespace's labels.
    pub namespace_labels: Labels,
    /// Its own labels.
    pub labels: Labels,
    /// Whether it is being deleted.
    pub terminating: bool,
}

/// Some pods, by their namespaces and labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSelector {
    /// They are in one of these namespaces,
    pub namespaces: Vec<Text>,
    /// or in one that this selects,
    pub namespace_selector: Option<Selector>,
    /// and this selects them.
    pub selector: Selector,
}

impl PodSelector {
    pub(crate) fn selects(&self, pod: &Identity) -> bool {
        let by_labels = || self.namespace_selector.as_ref().is_some_and(|it| it.selects(&pod.namespace_labels));
        (self.namespaces.contains(&pod.namespace) || by_labels()) && self.selector.selects(&pod.labels)
    }
}

/// All that a pod asks of its node. The pods of one job share a shape, and with it the work of finding nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// What the pod uses, including one of `pods`. Nothing in it is zero.
    pub requests: Quantities,
    /// Which nodes it may use.
    pub selection: Selection,
    /// Which of those it would rather use.
    pub preferred_nodes: Vec<PreferredNodes>,
    /// Its host ports.
    pub ports: Vec<Lock>,
    /// The pods that it must be near. Only a pod that every term selects counts.
    pub affinity: Vec<PodTerm>,
    /// The pods that it must not be near, and that must not come near it.
    pub anti_affinity: Vec<PodTerm>,
    /// The pods that it would rather be near or, with a negative weight, not.
    pub preferred_pods: Vec<PreferredPods>,
    /// How evenly it and its like are to be spread.
    pub spread: Vec<Spread>,
    /// Its volumes.
    pub storage: Storage,
    /// How its nodes are scored.
    pub scoring: crate::Scoring,
}

/// The part of a shape that depends on the nodes alone, not on what runs there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selection {
    /// Labels that the node must have.
    pub node_selector: Labels,
    /// Its required node affinity.
    pub affinity: Option<NodeTerms>,
    /// The taints that the node may have.
    pub tolerations: Vec<Toleration>,
    /// Where each of its volumes can be reached.
    pub volumes: Vec<NodeTerms>,
}

/// A preferred node affinity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub struct PreferredNodes {
    pub weight: i32,
    pub term: NodeTerm,
}

/// A use of something that a node has only one of. Two uses of one name clash unless both are shared.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "said above")]
pub struct Lock {
    pub name: Text,
    pub shared: bool,
}

/// Some pods, and the node label whose value says what is near them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "said above")]
pub struct PodTerm {
    pub pods: PodSelector,
    pub key: Text,
}

/// A preferred pod affinity or anti-affinity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub struct PreferredPods {
    pub weight: i32,
    pub term: PodTerm,
}

/// A topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    /// The pods to count, and the domains to count them in.
    pub term: PodTerm,
    /// How many more one domain may have than the emptiest.
    pub max_skew: i32,
    /// With fewer domains than this, the emptiest counts as having none.
    pub min_domains: i32,
    /// Whether it is a rule, and not only a wish.
    pub required: bool,
    /// Whether to leave out the nodes that the pod's node selector and affinity rule out.
    pub honor_affinity: bool,
    /// Whether to leave out the nodes whose taints it does not tolerate.
    pub honor_taints: bool,
}

/// What a pod's volumes ask, besides where they can be reached.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Storage {
    /// Disks that a node can mount only once, or only for reading.
    pub disks: Vec<Lock>,
    /// Claims that only one pod in the cluster may use.
    pub sole_claims: Vec<Text>,
    /// The volumes that count toward the node's limits, each once.
    pub attachments: Vec<Attachment>,
    /// Claims that get their volumes once the node is chosen, the smallest first. A placed pod has none.
    pub open_claims: Vec<OpenClaim>,
}

/// A volume, as its CSI driver names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "said above")]
pub struct Attachment {
    pub driver: Text,
    pub volume: Text,
}

/// What a claim asks of a volume, or what a volume has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub struct VolumeTraits {
    pub access_modes: Vec<Text>,
    pub block: bool,
    pub attributes_class: Text,
}

/// A claim that waits for its first consumer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OpenClaim {
    /// `namespace/name`
    pub name: Text,
    /// Its storage class.
    pub class: Text,
    /// Its size.
    pub bytes: i64,
    /// What an existing volume must be like.
    pub traits: VolumeTraits,
    /// The labels that an existing volume must have.
    pub selector: Selector,
    /// Where its class can make a new volume, if it can.
    pub provision: Option<NodeTerms>,
    /// Whether that takes a [`Supply`] of capacity.
    pub needs_capacity: bool,
}

/// Storage that open claims can draw on: a free volume, or a driver's capacity for making new ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Supply {
    /// Its storage class.
    pub class: Text,
    /// The largest claim that it can serve.
    pub bytes: i64,
    /// Where it can be reached.
    pub nodes: NodeTerms,
    /// Set for a volume, which serves one claim. Capacity serves any number, as it does in kube-scheduler.
    pub traits: Option<VolumeTraits>,
    /// A volume's labels.
    pub labels: Labels,
}

impl NodeTerms {
    /// The terms that every node passes.
    pub fn everywhere() -> Self {
        Self { any_of: vec![NodeTerm::default()] }
    }
}
