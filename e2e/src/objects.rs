//! Short constructors for the objects that tests are made of. All are in the namespace `default`.

#![allow(missing_docs, reason = "the names say it")]

use serde_json::{Value, json};

use crate::Lenient;

pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const GROUPS: &str = "/apis/scheduling.k8s.io/v1beta1/namespaces/default/podgroups";
pub const PLACEMENTS: &str = "/apis/muster.sh/v1alpha1/placements";
pub const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
pub const GPU: &str = "nvidia.com/gpu";
pub const HOST: &str = "kubernetes.io/hostname";
pub const RACK: &str = "topology.kubernetes.io/rack";

/// Lays `patch` over an object.
pub trait With {
    fn with(self, patch: Value) -> Value;
}

impl With for Value {
    fn with(mut self, patch: Value) -> Value {
        let Value::Object(fields) = patch else { return patch };
        for (name, value) in fields {
            let merged = self.remove(&name).unwrap_or(json!({})).with(value);
            self.set(&name, merged);
        }
        self
    }
}

/// A namespaced object.
pub fn object(api_version: &str, kind: &str, name: &str, content: Value) -> Value {
    global(api_version, kind, name, content).with(json!({ "metadata": { "namespace": "default" } }))
}

/// A cluster-scoped object.
pub fn global(api_version: &str, kind: &str, name: &str, content: Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } }).with(content)
}

pub fn collection(object: &Value) -> String {
    let (api_version, kind) = (object["apiVersion"].text(), object["kind"].text().to_lowercase());
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None => format!("{kind}{}", if kind.ends_with('s') { "es" } else { "s" }),
    };
    let scope = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    format!("/{}/{api_version}{scope}/{plural}", if api_version == "v1" { "api" } else { "apis" })
}

pub fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].text())
}

pub fn namespace(name: &str) -> Value {
    global("v1", "Namespace", name, json!({}))
}

pub fn priority_class(name: &str, value: i32) -> Value {
    global("scheduling.k8s.io/v1", "PriorityClass", name, json!({ "value": value }))
}

/// A node with no address.
pub fn node(name: &str, gpus: u32) -> Value {
    let room = json!({ "cpu": "64", "memory": "512Gi", "pods": "110", GPU: gpus.to_string() });
    global(
        "v1",
        "Node",
        name,
        json!({ "metadata": { "labels": { HOST: name } }, "status": { "capacity": room, "allocatable": room } }),
    )
}

/// 8-GPU nodes: `rack("a", 2)` makes a0 and a1.
pub fn rack(name: &str, size: usize) -> Vec<Value> {
    (0..size)
        .map(|index| node(&format!("{name}{index}"), 8).with(json!({ "metadata": { "labels": { RACK: name } } })))
        .collect()
}

pub fn container(name: &str, cpu: &str, gpus: u32) -> Value {
    let gpus = gpus.to_string();
    json!({ "name": name, "image": "none", "resources": { "requests": { "cpu": cpu, GPU: gpus }, "limits": { GPU: gpus } } })
}

pub fn pod(name: &str, gpus: u32) -> Value {
    let spec = json!({ "schedulerName": "muster", "terminationGracePeriodSeconds": 0, "containers": [container("main", "100m", gpus)] });
    object("v1", "Pod", name, json!({ "spec": spec }))
}

pub fn member(group: &str, index: usize, gpus: u32) -> Value {
    pod(&format!("{group}-{index}"), gpus).with(json!({ "metadata": { "labels": { "muster.sh/pod-group": group } } }))
}

pub fn pod_group(name: &str, min_count: usize) -> Value {
    let spec = json!({ "schedulingPolicy": { "gang": { "minCount": min_count } } });
    object("scheduling.k8s.io/v1beta1", "PodGroup", name, json!({ "spec": spec }))
}

pub fn in_one(key: &str) -> Value {
    json!({ "spec": { "schedulingConstraints": { "topology": [{ "key": key }] } } })
}

/// A PodGroup that needs one rack, and its 8-GPU pods.
pub fn gang(name: &str, size: usize) -> Vec<Value> {
    [pod_group(name, size).with(in_one(RACK))]
        .into_iter()
        .chain((0..size).map(|index| member(name, index, 8)))
        .collect()
}

pub fn owned_by(owner: &Value, block: bool) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"], "blockOwnerDeletion": block,
    });
    json!({ "metadata": { "ownerReferences": [reference] } })
}

pub fn composite(name: &str, min_groups: usize) -> Value {
    let spec = json!({ "workloadRef": { "workloadName": "w", "templateName": "t" }, "schedulingPolicy": { "gang": { "minGroupCount": min_groups } } });
    object("scheduling.k8s.io/v1alpha3", "CompositePodGroup", name, json!({ "spec": spec }))
}

pub fn child_of(parent: &str) -> Value {
    json!({ "spec": { "parentCompositePodGroupName": parent, "workloadRef": { "workloadName": "w", "templateName": "t" } } })
}

/// [`gang`], as a child of a CompositePodGroup.
pub fn child_gang(name: &str, size: usize, parent: &str) -> Vec<Value> {
    let mut objects = gang(name, size);
    objects[0] = objects[0].take().with(child_of(parent));
    objects
}

/// A class that waits for the first consumer.
pub fn storage_class(name: &str, provisioner: &str) -> Value {
    global(
        "storage.k8s.io/v1",
        "StorageClass",
        name,
        json!({ "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer" }),
    )
}

/// A free volume of 10 GiB that only `node` can reach.
pub fn local_volume(name: &str, class: &str, node: &str) -> Value {
    let term = json!({ "matchExpressions": [{ "key": HOST, "operator": "In", "values": [node] }] });
    let spec = json!({
        "storageClassName": class, "accessModes": ["ReadWriteOnce"], "capacity": { "storage": "10Gi" },
        "csi": { "driver": "csi.example.com", "volumeHandle": name }, "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } },
    });
    global("v1", "PersistentVolume", name, json!({ "spec": spec, "status": { "phase": "Available" } }))
}

pub fn claim(name: &str, class: &str) -> Value {
    let spec = json!({ "storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "5Gi" } } });
    object("v1", "PersistentVolumeClaim", name, json!({ "spec": spec }))
}

/// What the volume controller writes on a claim.
pub fn bound_to(volume: &str) -> Value {
    json!({ "metadata": { "annotations": { "pv.kubernetes.io/bind-completed": "yes" } }, "spec": { "volumeName": volume } })
}

pub fn mounting(claim: &str) -> Value {
    json!({ "spec": { "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claim } }] } })
}

/// An admission policy, and what puts it in force.
pub fn forbid_binding_to(node: &str) -> [Value; 2] {
    let rule =
        json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"] });
    let validation = json!({ "expression": format!("object.target.name != '{node}'"), "message": "not that node" });
    [
        (
            "ValidatingAdmissionPolicy",
            json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [validation] }),
        ),
        ("ValidatingAdmissionPolicyBinding", json!({ "policyName": "forbid", "validationActions": ["Deny"] })),
    ]
    .map(|(kind, spec)| global("admissionregistration.k8s.io/v1", kind, "forbid", json!({ "spec": spec })))
}

pub fn labelled(key: &str, value: &str) -> Value {
    json!({ "metadata": { "labels": { key: value } } })
}

pub fn annotated(key: &str, value: &str) -> Value {
    json!({ "metadata": { "annotations": { key: value } } })
}

/// A policy for the pods labelled `team=ml`.
pub fn policy(name: &str, spec: Value) -> Value {
    let spec = json!({ "podSelector": { "matchLabels": { "team": "ml" } } }).with(spec);
    object("kupid.gardener.cloud/v1alpha1", "PodSchedulingPolicy", name, json!({ "spec": spec }))
}

pub fn in_set(set: &str) -> Value {
    labelled("planner.ciena.io/pod-set", set)
}

pub fn trigger(set: &str, state: &str) -> Value {
    object("planner.ciena.io/v1alpha1", "ScheduleTrigger", set, json!({ "spec": { "state": state } })).with(in_set(set))
}

pub fn plan<'a>(name: &str, entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
    let entries: Vec<_> = entries.into_iter().map(|(pod, node)| json!({ "pod": pod, "node": node })).collect();
    object("planner.ciena.io/v1alpha1", "SchedulePlan", name, json!({ "spec": { "plan": entries } }))
}

/// The Service of an external planner on this machine.
pub fn planner(name: &str, set: &str, port: u16) -> Value {
    let spec = json!({ "type": "ExternalName", "externalName": "localhost", "ports": [{ "port": port }] });
    let content = json!({ "metadata": { "namespace": "muster-system" }, "spec": spec });
    global("v1", "Service", name, content).with(labelled(&format!("planner.ciena.io/{set}"), "enabled"))
}

/// A pod template as people write them, with no scheduler and only a limit.
pub fn template(gpus: u32) -> Value {
    let container = json!({ "name": "main", "image": "none", "resources": { "limits": { GPU: gpus.to_string() } } });
    json!({ "spec": { "restartPolicy": "Never", "terminationGracePeriodSeconds": 0, "containers": [container] } })
}

/// An object that asks for its pods to be a gang.
pub fn ganged(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    object(api_version, kind, name, json!({ "spec": spec })).with(annotated("muster.sh/gang", "true"))
}

pub fn job(name: &str, parallelism: usize, completions: usize, gpus: u32) -> Value {
    let spec = json!({ "parallelism": parallelism, "completions": completions, "template": template(gpus) });
    ganged("batch/v1", "Job", name, spec)
}

/// Its workers are made only once their leader is ready.
pub fn leader_worker_set(name: &str, replicas: usize, size: usize) -> Value {
    let spec = json!({ "replicas": replicas, "startupPolicy": "LeaderReady", "leaderWorkerTemplate": { "size": size, "workerTemplate": template(8) } });
    ganged("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec)
}

/// An 8-GPU pod with these labels under one prefix.
pub fn marked(name: &str, prefix: &str, labels: &[(&str, &str)]) -> Value {
    labels.iter().fold(pod(name, 8), |pod, (key, value)| pod.with(labelled(&format!("{prefix}/{key}"), value)))
}

pub fn replica_pod(set: &str, replica: usize, worker: usize) -> Value {
    let labels = [("name", set), ("group-index", &replica.to_string()), ("worker-index", &worker.to_string())];
    marked(&format!("{set}-{replica}-{worker}"), "leaderworkerset.sigs.k8s.io", &labels)
}
