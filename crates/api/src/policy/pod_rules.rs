//! The rules that Kubernetes has for the scheduling fields of a pod. A policy that broke one would make every pod
//! that it selects invalid.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, NodeSelectorTerm, PodAffinityTerm, Toleration, WeightedPodAffinityTerm};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::pod::{PREFERRED, REQUIRED};
use crate::validation::{Checks, Format};

pub(super) const MOST_ITEMS: usize = 1024;
/// Labels take the first four, and a node's name the first two.
const OPERATORS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];

fn each<T>(checks: &mut Checks, field: &str, items: &Option<Vec<T>>, check: impl FnMut(&mut Checks, &T)) {
    checks.list(field, items.as_deref().unwrap_or_default(), MOST_ITEMS, check);
}

pub(super) fn labels(checks: &mut Checks, labels: &BTreeMap<String, String>) {
    for (key, value) in labels {
        checks.text(key, Format::QualifiedName);
        checks.text(value, Format::LabelValue);
    }
}

pub(super) fn selector(checks: &mut Checks, selector: &LabelSelector) {
    checks.optional("matchLabels", &selector.match_labels, labels);
    each(checks, "matchExpressions", &selector.match_expressions, |checks, it| {
        requirement(checks, &it.key, &it.operator, &it.values, &OPERATORS[..4]);
    });
}

fn requirement(checks: &mut Checks, key: &str, operator: &str, values: &Option<Vec<String>>, allowed: &[&str]) {
    checks.text_at("key", key, Format::QualifiedName);
    checks.at("operator", |checks| checks.one_of(operator, allowed));
    checks.at("values", |checks| match (operator, values.as_ref().map_or(0, Vec::len)) {
        ("In" | "NotIn", 0) => checks.required("must be set when the operator is In or NotIn"),
        ("Exists" | "DoesNotExist", 1..) => {
            checks.forbidden("must be empty when the operator is Exists or DoesNotExist")
        }
        ("Gt" | "Lt", 0 | 2..) => checks.required("must be one value when the operator is Gt or Lt"),
        _ => {}
    });
    each(checks, "values", values, |checks, value| checks.text(value, Format::LabelValue));
}

pub(super) fn toleration(checks: &mut Checks, toleration: &Toleration) {
    let Toleration { key, operator, value, effect, toleration_seconds } = toleration;
    let [key, operator, value, effect] = [key, operator, value, effect].map(|it| it.as_deref().unwrap_or_default());
    if !key.is_empty() {
        checks.text_at("key", key, Format::QualifiedName);
    }
    checks.at("operator", |checks| match operator {
        "" | "Equal" if key.is_empty() => checks.invalid(operator, "must be Exists when key is empty"),
        "" => {}
        _ => checks.one_of(operator, &["Equal", "Exists"]),
    });
    checks.at("value", |checks| match operator {
        "Exists" if !value.is_empty() => checks.invalid(value, "must be empty when the operator is Exists"),
        _ => checks.text(value, Format::LabelValue),
    });
    checks.at("effect", |checks| match effect {
        "NoExecute" => {}
        _ if toleration_seconds.is_some() => checks.invalid(effect, "must be NoExecute when tolerationSeconds is set"),
        "" => {}
        _ => checks.one_of(effect, &["NoSchedule", "PreferNoSchedule", "NoExecute"]),
    });
}

pub(super) fn affinity(checks: &mut Checks, affinity: &Affinity) {
    checks.optional("nodeAffinity", &affinity.node_affinity, |checks, it| {
        checks.optional(REQUIRED, &it.required_during_scheduling_ignored_during_execution, |checks, required| {
            if required.node_selector_terms.is_empty() {
                checks.at("nodeSelectorTerms", |checks| checks.required("must have at least one term"));
            }
            checks.list("nodeSelectorTerms", &required.node_selector_terms, MOST_ITEMS, node_term);
        });
        each(checks, PREFERRED, &it.preferred_during_scheduling_ignored_during_execution, |checks, it| {
            weight(checks, it.weight);
            checks.at("preference", |checks| node_term(checks, &it.preference));
        });
    });
    checks.optional("podAffinity", &affinity.pod_affinity, |checks, it| {
        each(checks, REQUIRED, &it.required_during_scheduling_ignored_during_execution, pod_term);
        each(checks, PREFERRED, &it.preferred_during_scheduling_ignored_during_execution, weighted_pod_term);
    });
    checks.optional("podAntiAffinity", &affinity.pod_anti_affinity, |checks, it| {
        each(checks, REQUIRED, &it.required_during_scheduling_ignored_during_execution, pod_term);
        each(checks, PREFERRED, &it.preferred_during_scheduling_ignored_during_execution, weighted_pod_term);
    });
}

fn weight(checks: &mut Checks, weight: i32) {
    if !(1..=100).contains(&weight) {
        checks.at("weight", |checks| checks.invalid(weight, "must be from 1 to 100"));
    }
}

fn node_term(checks: &mut Checks, term: &NodeSelectorTerm) {
    each(checks, "matchExpressions", &term.match_expressions, |checks, it| {
        requirement(checks, &it.key, &it.operator, &it.values, &OPERATORS);
    });
    each(checks, "matchFields", &term.match_fields, |checks, it| {
        checks.at("key", |checks| checks.one_of(&it.key, &["metadata.name"]));
        checks.at("operator", |checks| checks.one_of(&it.operator, &OPERATORS[..2]));
        checks.at("values", |checks| match it.values.as_deref() {
            Some([name]) => checks.text(name, Format::DnsSubdomain),
            _ => checks.required("must be one node's name"),
        });
    });
}

fn weighted_pod_term(checks: &mut Checks, term: &WeightedPodAffinityTerm) {
    weight(checks, term.weight);
    checks.at("podAffinityTerm", |checks| pod_term(checks, &term.pod_affinity_term));
}

fn pod_term(checks: &mut Checks, term: &PodAffinityTerm) {
    checks.optional("labelSelector", &term.label_selector, selector);
    checks.optional("namespaceSelector", &term.namespace_selector, selector);
    each(checks, "namespaces", &term.namespaces, |checks, name| checks.text(name, Format::DnsLabel));
    checks.text_at("topologyKey", &term.topology_key, Format::QualifiedName);
    let mut used: Vec<_> = term.label_selector.iter().flat_map(keys).collect();
    for (field, keys) in [("matchLabelKeys", &term.match_label_keys), ("mismatchLabelKeys", &term.mismatch_label_keys)]
    {
        each(checks, field, keys, |checks, key| match term.label_selector {
            None => checks.forbidden("needs a labelSelector"),
            Some(_) if used.contains(&key) => checks.invalid(key, "is used elsewhere in this term"),
            Some(_) => checks.text(key, Format::QualifiedName),
        });
        // A key that must differ may well have to exist.
        used = keys.iter().flatten().collect();
    }
}

fn keys(selector: &LabelSelector) -> impl Iterator<Item = &String> {
    let tested = selector.match_expressions.iter().flatten().map(|it| &it.key);
    selector.match_labels.iter().flat_map(BTreeMap::keys).chain(tested)
}
