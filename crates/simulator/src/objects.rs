//! Kubernetes objects: those that kubectl dumps, and manifests of new work.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_api::meta::Lenient;
use muster_api::names::GANG;
use muster_dispatcher::simulation::key_of;
use muster_sandbox::RUN_FOR;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Arrival, Lifetime, Scenario};

const MOST_REPLICAS: u64 = 100_000;
const CLUSTER_SCOPED: [&str; 8] = [
    "Node",
    "Namespace",
    "PriorityClass",
    "PersistentVolume",
    "StorageClass",
    "CSINode",
    "CSIDriver",
    "ClusterPodSchedulingPolicy",
];

/// An object without what takes up most of a dump and has no bearing on scheduling.
#[derive(Deserialize)]
#[serde(from = "Map<String, Value>")]
struct Lean(Value);

impl From<Map<String, Value>> for Lean {
    fn from(object: Map<String, Value>) -> Self {
        let mut object = Value::from(object);
        let mut drop_from = |pointer: &str, fields: &[&str]| {
            let found = object.pointer_mut(pointer).map(|it| match it {
                Value::Array(items) => items,
                one => std::slice::from_mut(one),
            });
            found.into_iter().flatten().for_each(|part| fields.iter().for_each(|field| drop(part.remove(field))));
        };
        drop_from("/metadata", &["managedFields"]);
        drop_from("/metadata/annotations", &["kubectl.kubernetes.io/last-applied-configuration"]);
        for list in ["/spec/containers", "/spec/initContainers", "/status/containerStatuses"] {
            drop_from(list, &["args", "command", "env", "volumeMounts", "state", "lastState", "securityContext"]);
        }
        Self(object)
    }
}

/// A list, or one object.
#[derive(Deserialize)]
struct Document {
    items: Option<Vec<Lean>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// The objects in YAML or JSON, with lists unpacked.
pub fn documents(text: &str) -> Result<Vec<Value>> {
    // A dump has no aliases, and is far larger than the usual budget.
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_events: usize::MAX, max_nodes: usize::MAX, max_total_scalar_bytes: usize::MAX, max_documents: usize::MAX, max_depth: 64,
        },
        with_snippet: false,
        strict_booleans: true,
    };
    // JSON is YAML too, but far quicker to read as itself.
    let documents: Vec<Document> = serde_json::from_str(text)
        .map(|one| vec![one])
        .or_else(|_| serde_saphyr::from_multiple_with_options(text, options))?;
    let unpack = |Document { items, rest }| {
        // The API's own lists say only once what their items are.
        let kind =
            rest.get("kind").and_then(Value::as_str).and_then(|kind| kind.strip_suffix("List")).map(String::from);
        items.unwrap_or_else(|| vec![rest.into()]).into_iter().map(move |Lean(mut object)| {
            if object["kind"].is_null() {
                object.set("kind", kind.clone().into());
            }
            object
        })
    };
    Ok(documents.into_iter().flat_map(unpack).collect())
}

impl Scenario {
    /// Adds an object that is there from the start. One that has no UID is new, and comes with the pods that it would
    /// make.
    pub fn add_object(&mut self, mut object: Value) -> Result<()> {
        let (kind, name) = (object["kind"].text().to_owned(), object["metadata"]["name"].text().to_owned());
        ensure!(!kind.is_empty(), "an object has no kind");
        ensure!(!name.is_empty(), "a {kind} has no metadata.name");
        if object["metadata"]["namespace"].text().is_empty() && !CLUSTER_SCOPED.contains(&&*kind) {
            object["metadata"]["namespace"] = "default".into();
        }
        let subject = || format!("{kind} {name}");
        if object["metadata"]["uid"].is_null() {
            object["metadata"]["uid"] = format!("{kind}/{}", key_of(&object)).into();
            let pods = self.pods_of(&object).with_context(subject)?;
            pods.into_iter().try_for_each(|pod| self.add_object(pod)).with_context(subject)?;
        }
        let lifetime = match object["metadata"]["annotations"][RUN_FOR].as_str().filter(|_| kind == "Pod") {
            Some(text) => {
                let length = text.parse::<jiff::SignedDuration>().and_then(Duration::try_from);
                Lifetime::Runs(length.with_context(|| format!("{}: {RUN_FOR}", subject()))?)
            }
            None => Lifetime::Endless,
        };
        muster_api::pod::request_limits(&mut object);
        self.arrivals.push(Arrival { at: Duration::ZERO, object, lifetime });
        Ok(())
    }

    /// Those that it would run at first.
    fn pods_of(&mut self, owner: &Value) -> Result<Vec<Value>> {
        let (spec, metadata, kind) = (&owner["spec"], &owner["metadata"], owner["kind"].text());
        for field in ["parallelism", "completions", "replicas"] {
            ensure!(spec[field].is_null() || spec[field].is_u64(), "spec.{field} must be a whole number");
        }
        let count = match kind {
            "Job" if spec["suspend"] == true => 0,
            "Job" => muster_frameworks::wave(spec, &Value::Null).into(),
            "Deployment" | "ReplicaSet" | "StatefulSet" => spec["replicas"].as_u64().unwrap_or(1),
            _ => {
                let is_a_job = muster_frameworks::ALL.iter().filter_map(|it| it.api).any(|api| api.kind == kind);
                if matches!(kind, "DaemonSet" | "CronJob")
                    || (is_a_job && kind != "PodGroup")
                    || !metadata["annotations"][GANG].is_null()
                {
                    *self.unexpanded.entry(kind.into()).or_default() += 1;
                }
                return Ok(Vec::new());
            }
        };
        ensure!(count <= MOST_REPLICAS, "it has more than {MOST_REPLICAS} pods");
        let template = &spec["template"];
        ensure!(template["spec"].is_object(), "it has no spec.template.spec");
        let reference = json!({ "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true });
        let pod = |index| {
            let mut own = json!({ "name": format!("{}-{index}", metadata["name"].text()), "namespace": metadata["namespace"], "ownerReferences": [reference] });
            ["labels", "annotations"].into_iter().for_each(|field| own.set(field, template["metadata"][field].clone()));
            json!({ "apiVersion": "v1", "kind": "Pod", "metadata": own, "spec": template["spec"] })
        };
        Ok((0..count).map(pod).collect())
    }
}
