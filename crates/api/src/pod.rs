//! What Kubernetes does to make a pod, for pods that do not pass through it.

use serde_json::{Value, json};

use crate::meta::Lenient;
use crate::names::{JOB_INDEX, JOB_NAME, POD_GROUP};

/// The field of an affinity that has its hard terms.
pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
/// The one that has its preferences.
pub const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// A pod that a controller would make from its template, without a name.
pub fn from_template(owner: &Value, index: u64) -> Value {
    let (mut pod, name) = (owner["spec"]["template"].clone(), &owner["metadata"]["name"]);
    let metadata = &mut pod["metadata"];
    metadata.remove("name");
    metadata["ownerReferences"] = json!([{
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": owner["metadata"]["uid"], "controller": true,
    }]);
    if owner["kind"] == "Job" {
        let labels = &mut metadata["labels"];
        (labels[JOB_NAME], labels["job-name"], labels[JOB_INDEX]) =
            (name.clone(), name.clone(), index.to_string().into());
    }
    pod
}

/// The name of a pod's group, if it has one.
pub fn group_of(pod: &Value) -> Option<&str> {
    let marks = [
        &pod["spec"]["schedulingGroup"]["podGroupName"],
        &pod["metadata"]["labels"][POD_GROUP],
        &pod["metadata"]["annotations"][POD_GROUP],
    ];
    marks.into_iter().find_map(Value::as_str).filter(|name| !name.is_empty())
}

/// A limit is also the request, unless there is one. People write GPUs this way.
pub fn request_limits(pod: &mut Value) {
    for list in ["/spec/containers", "/spec/initContainers"] {
        let containers = pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for resources in containers.filter_map(|container| container.get_mut("resources")?.as_object_mut()) {
            if let Some(mut requests) = resources.get("limits").and_then(Value::as_object).cloned() {
                requests.extend(resources.get("requests").and_then(Value::as_object).cloned().unwrap_or_default());
                resources.insert("requests".into(), requests.into());
            }
        }
    }
}
