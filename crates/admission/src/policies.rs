//! All policies of a cluster, and which of them a pod gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use muster_api::meta::Lenient;
use muster_api::names::{NAMESPACE, NAMESPACE_NAME};
use muster_api::policy::ClusterPodSchedulingPolicy;
use muster_api::validation::{Checks, Validate};
use muster_client::Key;
use serde::Deserialize;
use serde_json::Value;

use crate::merge::{self, TooLarge};

/// A webhook that is down must never stand between these and their restart.
pub(crate) const EXEMPT: [&str; 2] = ["kube-system", NAMESPACE];

/// Labels by key.
pub type Labels = BTreeMap<Arc<str>, Arc<str>>;

/// A valid policy that can select some pod.
#[derive(Debug)]
pub struct Policy {
    /// When it was created, in seconds since 1970.
    pub created: i64,
    /// Whether its spec has changed since.
    pub is_edited: bool,
    pub(crate) pods: Vec<Test>,
    pub(crate) namespaces: Vec<Test>,
    spec: Value,
    bytes: usize,
}

/// Whether a label has one of some values, or any at all.
#[derive(Debug)]
pub(crate) struct Test {
    pub key: String,
    pub values: Option<Vec<String>>,
    pub wanted: bool,
}

fn tests(selector: LabelSelector) -> Vec<Test> {
    let exact = selector.match_labels.into_iter().flatten();
    let exact = exact.map(|(key, value)| Test { key, values: Some(vec![value]), wanted: true });
    let others = selector.match_expressions.into_iter().flatten().map(|it| Test {
        wanted: matches!(&*it.operator, "In" | "Exists"),
        values: it.values.filter(|values| !values.is_empty()),
        key: it.key,
    });
    exact.chain(others).collect()
}

fn passes(tests: &[Test], labels: &Labels) -> bool {
    tests.iter().all(|Test { key, values, wanted }| {
        let is_listed = |value: &Arc<str>| values.as_ref().is_none_or(|values| values.iter().any(|it| **it == **value));
        labels.get(key.as_str()).is_some_and(is_listed) == *wanted
    })
}

impl Policy {
    /// Reads either kind. A CRD does not validate, and an invalid policy would get every pod that it selects refused.
    pub fn read(mut object: Value) -> Option<Self> {
        let (mut checks, metadata) = (Checks::default(), &object["metadata"]);
        let typed = ClusterPodSchedulingPolicy::deserialize(&object).inspect(|it| it.validate(None, &mut checks));
        let faults = checks.into_errors().into_iter().map(|fault| fault.to_string());
        if let Some(fault) = typed.as_ref().err().map(ToString::to_string).into_iter().chain(faults).next() {
            tracing::warn!(policy = metadata["name"].text(), fault, "skipping an invalid policy");
            return None;
        }
        let spec = typed.ok()?.spec;
        let namespaces = match metadata["namespace"].text() {
            "" => tests(spec.namespace_selector?),
            own => vec![Test { key: NAMESPACE_NAME.into(), values: Some(vec![own.into()]), wanted: true }],
        };
        Some(Self {
            created: metadata["creationTimestamp"].text().parse().map_or(0, jiff::Timestamp::as_second),
            is_edited: metadata["generation"].as_i64() > Some(1),
            pods: tests(spec.common.pod_selector?),
            namespaces,
            bytes: object["spec"].to_string().len(),
            spec: merge::as_a_pod_has_it(object["spec"].take()),
        })
    }
}

/// Adds policies to a pod's spec. A second time adds nothing.
pub fn apply(policies: &[(&Key, &Policy)], spec: &mut Value) -> Result<(), TooLarge> {
    if policies.iter().map(|(_, policy)| policy.bytes).sum::<usize>() > merge::MOST_BYTES {
        return Err(TooLarge);
    }
    policies.iter().try_for_each(|(_, policy)| merge::merge(spec, &policy.spec))
}

/// Policies by namespace, where a cluster policy's is empty, and by name.
#[derive(Default)]
pub struct Policies(BTreeMap<Arc<str>, BTreeMap<Key, Policy>>);

impl Policies {
    /// Adds, replaces or removes one.
    pub fn set(&mut self, key: Key, policy: Option<Policy>) {
        let inside = self.0.entry(Arc::clone(&key.namespace)).or_default();
        match policy {
            Some(policy) => drop(inside.insert(key, policy)),
            None if inside.remove(&key).is_none() && !inside.is_empty() => {}
            None => self.0.retain(|_, inside| !inside.is_empty()),
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Policy> {
        self.0.values().flat_map(BTreeMap::values)
    }

    /// Those that select a pod, in the order in which they apply: by name, and a cluster policy first.
    pub fn selecting(&self, namespace: &str, namespace_labels: &Labels, labels: &Labels) -> Vec<(&Key, &Policy)> {
        let scopes = ["", namespace].into_iter().filter(|_| !EXEMPT.contains(&namespace));
        let mut found: Vec<_> = scopes
            .filter_map(|scope| self.0.get(scope))
            .flatten()
            .filter(|(key, it)| {
                passes(&it.pods, labels) && (!key.namespace.is_empty() || passes(&it.namespaces, namespace_labels))
            })
            .collect();
        found.sort_by_key(|(key, _)| &key.name);
        found
    }
}
