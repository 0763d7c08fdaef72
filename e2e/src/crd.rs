//! CustomResourceDefinitions: PodGroup once more, so that kube-apiserver can be set beside Muster, and others' kinds.

use serde_json::{Value, json};

use crate::objects::{collection, global};
use crate::{Api, Lenient, until};

/// The API group of the look-alike.
pub const GROUP: &str = "lookalike.example.com";

/// Installs it, as v1beta1, and waits until it is served.
pub fn install(api: &Api) {
    let object = |required: &[&str], properties: Value| json!({ "type": "object", "required": required, "properties": properties });
    let text = json!({ "type": "string" });
    let gang = object(&["minCount"], json!({ "minCount": { "type": "integer", "minimum": 1 } }));
    let topology = json!({ "type": "array", "items": object(&["key"], json!({ "key": text })) });
    let mut priority = json!({ "type": "integer", "default": 0 });
    priority["x-kubernetes-validations"] = json!([{ "rule": "self == oldSelf" }]);
    let spec = json!({
        "schedulingPolicy": object(&[], json!({ "basic": { "type": "object" }, "gang": gang })),
        "schedulingConstraints": object(&[], json!({ "topology": topology })),
        "disruptionMode": { "type": "object", "default": { "single": {} }, "properties": { "single": { "type": "object" } } },
        "preemptionPolicy": { "type": "string", "default": "PreemptLowerPriority" },
        "priority": priority,
    });
    let condition =
        json!({ "type": text, "status": text, "reason": text, "message": text, "lastTransitionTime": text });
    let conditions = json!({
        "type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"],
        "items": object(&["type", "status", "reason"], condition),
    });
    let schema = object(
        &["spec"],
        json!({ "spec": object(&["schedulingPolicy"], spec), "status": object(&[], json!({ "conditions": conditions })) }),
    );
    let version = json!({ "name": "v1beta1", "served": true, "storage": true, "subresources": { "status": {} }, "schema": { "openAPIV3Schema": schema } });
    let spec = json!({ "group": GROUP, "scope": "Namespaced", "names": { "kind": "PodGroup", "plural": "podgroups" }, "versions": [version] });
    api.create(&global(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("podgroups.{GROUP}"),
        json!({ "spec": spec }),
    ));
    until("the CRD is served", || api.code(&format!("/apis/{GROUP}/v1beta1/podgroups?resourceVersion=0")) == 200);
}

/// Installs a kind that takes any content, and waits until it is served. `sample` is an object of it.
pub fn install_for(api: &Api, sample: &Value) {
    let (group, version) = sample["apiVersion"].text().split_once('/').unwrap();
    let path = collection(sample);
    let plural = path.rsplit('/').next().unwrap();
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let spec = json!({
        "group": group, "names": { "kind": sample["kind"], "plural": plural },
        "scope": if sample["metadata"]["namespace"].is_null() { "Cluster" } else { "Namespaced" },
        "versions": [{ "name": version, "served": true, "storage": true, "schema": schema }],
    });
    let (name, content) = (format!("{plural}.{group}"), json!({ "spec": spec }));
    api.create(&global("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, content));
    until("the CRD is served", || api.code(&format!("{path}?resourceVersion=0")) == 200);
}
