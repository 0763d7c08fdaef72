//! Kupid's PodSchedulingPolicy and ClusterPodSchedulingPolicy.

mod pod_rules;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Affinity, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::meta::ObjectMeta;
use crate::validation::{Checks, Format, Validate};
use crate::{Kind, Version};

/// The API group of both kinds.
pub const GROUP: &str = "kupid.gardener.cloud";
/// The collections of both kinds, across all namespaces.
pub const COLLECTIONS: [&str; 2] = [
    "/apis/kupid.gardener.cloud/v1alpha1/clusterpodschedulingpolicies",
    "/apis/kupid.gardener.cloud/v1alpha1/podschedulingpolicies",
];

/// Adds scheduling constraints to the new pods of its namespace.
#[derive(Deserialize, JsonSchema)]
pub struct PodSchedulingPolicy {
    /// The object's identity.
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// Which pods, and what to add.
    #[serde(default)]
    pub spec: PodSchedulingPolicySpec,
}

/// Adds scheduling constraints to the new pods of many namespaces.
#[derive(Deserialize, JsonSchema)]
pub struct ClusterPodSchedulingPolicy {
    /// The object's identity.
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// Which pods, and what to add.
    #[serde(default)]
    pub spec: ClusterPodSchedulingPolicySpec,
}

/// Which pods a policy is for, and what it adds. What a pod or an earlier policy has set stays.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSchedulingPolicySpec {
    /// Tests the labels of a pod or a pod template. Absent selects none, and empty selects all.
    pub pod_selector: Option<LabelSelector>,
    /// Its keys are added where the pod lacks them.
    pub node_selector: BTreeMap<String, String>,
    /// Set on a pod that has none. Such a pod is never scheduled, in a gang or otherwise.
    pub node_name: String,
    /// Set on a pod that has none, or has default-scheduler.
    pub scheduler_name: String,
    /// Required node affinity must hold as well as the pod's own. All other terms are appended.
    pub affinity: Option<Affinity>,
    /// Appended, unless the pod has them.
    pub tolerations: Vec<Toleration>,
}

/// Which pods a cluster policy is for, and what it adds.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterPodSchedulingPolicySpec {
    /// Tests the labels of the pod's namespace. Absent selects none, and empty selects all.
    pub namespace_selector: Option<LabelSelector>,
    /// The rest is as in a namespace.
    #[serde(flatten)]
    pub common: PodSchedulingPolicySpec,
}

impl Validate for PodSchedulingPolicy {
    fn validate(&self, _: Option<&Self>, checks: &mut Checks) {
        checks.at("spec", |checks| self.spec.validate(None, checks));
    }
}

impl Validate for ClusterPodSchedulingPolicy {
    fn validate(&self, _: Option<&Self>, checks: &mut Checks) {
        checks.at("spec", |checks| {
            checks.optional("namespaceSelector", &self.spec.namespace_selector, pod_rules::selector);
            self.spec.common.validate(None, checks);
        });
    }
}

impl Validate for PodSchedulingPolicySpec {
    fn validate(&self, _: Option<&Self>, checks: &mut Checks) {
        checks.optional("podSelector", &self.pod_selector, pod_rules::selector);
        checks.at("nodeSelector", |checks| pod_rules::labels(checks, &self.node_selector));
        for (field, name) in [("nodeName", &self.node_name), ("schedulerName", &self.scheduler_name)] {
            if !name.is_empty() {
                checks.text_at(field, name, Format::DnsSubdomain);
            }
        }
        checks.optional("affinity", &self.affinity, pod_rules::affinity);
        checks.list("tolerations", &self.tolerations, pod_rules::MOST_ITEMS, pod_rules::toleration);
    }
}

/// The declarations of both kinds.
pub fn kinds() -> [Kind; 2] {
    let namespaced = vec![Version::of::<PodSchedulingPolicy>("v1alpha1")];
    let global = vec![Version::of::<ClusterPodSchedulingPolicy>("v1alpha1")];
    [
        Kind::new(GROUP, "PodSchedulingPolicy", "podschedulingpolicies", namespaced),
        Kind {
            namespaced: false,
            ..Kind::new(GROUP, "ClusterPodSchedulingPolicy", "clusterpodschedulingpolicies", global)
        },
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn faults(spec: Value) -> Vec<String> {
        let [_, kind] = super::kinds();
        let errors = kind.versions[0].validate(&json!({ "spec": spec }), None).unwrap();
        errors.into_iter().map(|error| error.field).collect()
    }

    #[test]
    fn what_would_make_a_pod_invalid_is_refused_with_its_path() {
        let required = "requiredDuringSchedulingIgnoredDuringExecution";
        let preferred = "preferredDuringSchedulingIgnoredDuringExecution";
        let nodes =
            |term: Value| json!({ "affinity": { "nodeAffinity": { required: { "nodeSelectorTerms": [term] } } } });
        let test = |operator: &str, values: &[&str]| json!([{ "key": "k", "operator": operator, "values": values }]);
        for (spec, path) in [
            (json!({ "namespaceSelector": { "matchExpressions": test("In", &[]) } }), "matchExpressions[0].values"),
            (json!({ "podSelector": { "matchExpressions": test("Gt", &["1"]) } }), "matchExpressions[0].operator"),
            (json!({ "nodeSelector": { "a b": "c" } }), "spec.nodeSelector"),
            (json!({ "nodeName": "Node_1" }), "spec.nodeName"),
            (json!({ "tolerations": [{ "value": "x" }] }), "spec.tolerations[0].operator"),
            (json!({ "tolerations": [{ "key": "k", "operator": "Exists", "value": "x" }] }), "[0].value"),
            (json!({ "tolerations": [{ "key": "k", "tolerationSeconds": 1 }] }), "spec.tolerations[0].effect"),
            (json!({ "affinity": { "nodeAffinity": { required: {} } } }), "nodeSelectorTerms"),
            (nodes(json!({ "matchExpressions": test("Lt", &["1", "2"]) })), "matchExpressions[0].values"),
            (nodes(json!({ "matchFields": test("In", &["n"]) })), "matchFields[0].key"),
            (json!({ "affinity": { "podAffinity": { required: [{}] } } }), "[0].topologyKey"),
            (json!({ "affinity": { "nodeAffinity": { preferred: [{ "weight": 101 }] } } }), "[0].weight"),
        ] {
            let faults = faults(spec);
            assert!(faults.len() == 1 && faults[0].ends_with(path), "{faults:?} for {path}");
        }
        let apart = json!({ "topologyKey": "k", "mismatchLabelKeys": ["k"], "labelSelector": { "matchExpressions": test("Exists", &[]) } });
        assert_eq!(faults(json!({ "affinity": { "podAntiAffinity": { required: [apart] } } })), [""; 0]);
        assert_eq!(faults(nodes(json!({ "matchExpressions": test("Gt", &["1"]) }))), [""; 0]);
    }
}
