//! What kube-apiserver does to a new pod, for pods that do not pass through one.

use serde_json::Value;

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
