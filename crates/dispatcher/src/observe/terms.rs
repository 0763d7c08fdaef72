//! Selectors, affinities and spread constraints.

use muster_client::Meta;
use muster_engine::{
    Labels, NodeTerm, NodeTerms, Operator, PodSelector, PodTerm, PreferredNodes, PreferredPods, Requirement, Selector,
    Spread, Text,
};
use serde::Deserialize;

#[derive(Deserialize)]
pub(super) struct ApiRequirement {
    key: Text,
    /// A storage class's topology has none, and means `In`.
    operator: Option<String>,
    #[serde(default)]
    values: Vec<Text>,
}

impl ApiRequirement {
    /// Nothing passes an operator that is not known here.
    pub(super) fn read(self) -> Requirement {
        let operator = match self.operator.as_deref().unwrap_or("In") {
            "In" => Operator::In,
            "NotIn" => Operator::NotIn,
            "Exists" => Operator::Exists,
            "DoesNotExist" => Operator::DoesNotExist,
            "Gt" => Operator::Gt,
            "Lt" => Operator::Lt,
            _ => return one_of(self.key, []),
        };
        Requirement { key: self.key, operator, values: self.values }
    }
}

pub(super) fn one_of(key: impl Into<Text>, values: impl Into<Vec<Text>>) -> Requirement {
    Requirement { key: key.into(), operator: Operator::In, values: values.into() }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<ApiRequirement>,
}

impl LabelSelector {
    pub(super) fn read(self) -> Selector {
        let exact = self.match_labels.into_iter().map(|(key, value)| one_of(key, [value]));
        Selector { requirements: exact.chain(self.match_expressions.into_iter().map(ApiRequirement::read)).collect() }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ApiNodeTerm {
    #[serde(alias = "matchLabelExpressions")]
    match_expressions: Vec<ApiRequirement>,
    match_fields: Vec<ApiRequirement>,
}

impl ApiNodeTerm {
    /// `None` for an empty term, which in Kubernetes selects no node.
    fn read(self) -> Option<NodeTerm> {
        let [labels, names] = [self.match_expressions, self.match_fields]
            .map(|list| list.into_iter().map(ApiRequirement::read).collect());
        Some(NodeTerm { labels, names }).filter(|term| *term != NodeTerm::default())
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct NodeSelector {
    pub node_selector_terms: Vec<ApiNodeTerm>,
}

impl NodeSelector {
    pub(super) fn read(self) -> NodeTerms {
        NodeTerms { any_of: self.node_selector_terms.into_iter().filter_map(ApiNodeTerm::read).collect() }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Affinity {
    pub node_affinity: Wishes<Option<NodeSelector>, ApiNodeTerm>,
    pub pod_affinity: Wishes<Vec<ApiPodTerm>, ApiPodTerm>,
    pub pod_anti_affinity: Wishes<Vec<ApiPodTerm>, ApiPodTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Wishes<Required: Default, Term: Default> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Required,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    pub preferred: Vec<Weighted<Term>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Weighted<Term: Default> {
    weight: i32,
    #[serde(rename = "preference", alias = "podAffinityTerm")]
    term: Term,
}

impl Weighted<ApiNodeTerm> {
    pub(super) fn read(self) -> Option<PreferredNodes> {
        Some(PreferredNodes { weight: self.weight, term: self.term.read()? })
    }
}

impl Weighted<ApiPodTerm> {
    pub(super) fn read(self, pod: &Meta, sign: i32) -> PreferredPods {
        PreferredPods { weight: self.weight.saturating_mul(sign), term: self.term.read(pod) }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ApiPodTerm {
    label_selector: Option<LabelSelector>,
    namespaces: Vec<Text>,
    namespace_selector: Option<LabelSelector>,
    topology_key: Text,
    match_label_keys: Vec<Text>,
    mismatch_label_keys: Vec<Text>,
}

impl ApiPodTerm {
    pub(super) fn read(mut self, pod: &Meta) -> PodTerm {
        let mut selector = self.label_selector.map_or_else(Selector::nothing, LabelSelector::read);
        // kube-apiserver adds these when it creates the pod, and what it added stands if the labels change later.
        for (keys, operator) in [(self.match_label_keys, Operator::In), (self.mismatch_label_keys, Operator::NotIn)] {
            let missing =
                keys.into_iter().filter(|key| selector.requirements.iter().all(|it| it.key != *key)).collect();
            add_own_labels(&mut selector, missing, operator, pod);
        }
        if self.namespaces.is_empty() && self.namespace_selector.is_none() {
            self.namespaces.push(pod.namespace.clone());
        }
        let namespace_selector = self.namespace_selector.map(LabelSelector::read);
        PodTerm {
            pods: PodSelector { namespaces: self.namespaces, namespace_selector, selector },
            key: self.topology_key,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ApiSpread {
    max_skew: i32,
    min_domains: i32,
    topology_key: Text,
    when_unsatisfiable: String,
    label_selector: Option<LabelSelector>,
    match_label_keys: Vec<Text>,
    node_affinity_policy: String,
    node_taints_policy: String,
}

impl ApiSpread {
    pub(super) fn read(self, pod: &Meta) -> Spread {
        let mut selector = self.label_selector.map_or_else(Selector::nothing, LabelSelector::read);
        add_own_labels(&mut selector, self.match_label_keys, Operator::In, pod);
        // Here, unlike anywhere else, kube-scheduler counts no pod for an empty selector.
        if selector.requirements.is_empty() {
            selector = Selector::nothing();
        }
        let pods = PodSelector { namespaces: vec![pod.namespace.clone()], namespace_selector: None, selector };
        Spread {
            term: PodTerm { pods, key: self.topology_key },
            max_skew: self.max_skew,
            min_domains: self.min_domains,
            required: self.when_unsatisfiable != "ScheduleAnyway",
            honor_affinity: self.node_affinity_policy != "Ignore",
            honor_taints: self.node_taints_policy == "Honor",
        }
    }
}

fn add_own_labels(selector: &mut Selector, keys: Vec<Text>, operator: Operator, pod: &Meta) {
    let own = keys
        .into_iter()
        .filter_map(|key| Some(Requirement { values: vec![pod.labels.get(&key)?.clone()], key, operator }));
    selector.requirements.extend(own);
}
