//! Kubernetes objects: those that kubectl dumps, and manifests of new work.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_api::meta::Lenient;
use muster_api::names::LAST_APPLIED;
use muster_api::pod::group_of;
use muster_client::Key;
use muster_dispatcher::simulation::key_of;
use muster_sandbox::RUN_FOR;
use serde::Deserialize;
use serde_json::{Map, Value};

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
        drop_from("/metadata/annotations", &[LAST_APPLIED]);
        for list in ["/spec/containers", "/spec/initContainers", "/status/containerStatuses"] {
            drop_from(list, &["args", "command", "env", "volumeMounts", "state", "lastState", "securityContext"]);
        }
        drop_nulls(&mut object);
        Self(object)
    }
}

/// To Kubernetes, a field with nothing after it is absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| (drop_nulls(field), !field.is_null()).1),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Whether a pod needs a node.
pub(crate) fn is_pending(pod: &Value) -> bool {
    let has_ended = matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
        || !pod["metadata"]["deletionTimestamp"].is_null();
    pod["kind"] == "Pod" && pod["spec"]["nodeName"].text().is_empty() && !has_ended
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
        // kubectl leaves a commit such as 5e47891 unquoted.
        non_finite_float_policy: serde_saphyr::options::NonFiniteFloatPolicy::AsString,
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
        // Kinds that play no part are passed over, and so a mistyped one would be.
        let is_kind = kind.starts_with(char::is_uppercase) && kind.chars().all(|it| it.is_ascii_alphanumeric());
        ensure!(is_kind, "{kind:?} is not a kind, such as Pod or Node");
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

    /// What makes it differ from the cluster that its files come from.
    pub fn caveats(&self) -> Vec<String> {
        let objects = || self.arrivals.iter().map(|arrival| &arrival.object);
        let others = objects().filter(|it| it["kind"] != "Pod" && it["kind"] != "Node");
        let (present, mut absent) =
            (BTreeSet::from_iter(others.map(|it| (it["kind"].text(), key_of(it)))), BTreeSet::new());
        for pod in objects().filter(|it| is_pending(it)) {
            let claims = pod["spec"]["volumes"]
                .items()
                .iter()
                .map(|it| ("PersistentVolumeClaim", it["persistentVolumeClaim"]["claimName"].as_str()));
            let owners =
                pod["metadata"]["ownerReferences"].items().iter().filter(|it| it["kind"].text().ends_with("Job"));
            let needs = claims
                .chain(owners.map(|it| (it["kind"].text(), it["name"].as_str())))
                .chain([("PodGroup", group_of(pod))]);
            let needs = needs.filter_map(|(kind, name)| Some((kind, Key { name: name?.into(), ..key_of(pod) })));
            absent.extend(needs.filter(|need| !present.contains(need)).map(|(kind, _)| kind));
        }
        let absent = absent
            .into_iter()
            .map(|kind| format!("pending pods refer to a {kind} that is in none of the files; dump those too"));
        let unexpanded = self.unexpanded.iter().map(|kind| format!("a new {kind} makes no pods in a simulation"));
        let idle = (!objects().any(is_pending))
            .then(|| "no pod needs a node; an object that has a uid counts as made already".into());
        absent.chain(unexpanded).chain(idle).collect()
    }

    /// Those that it would run at first.
    fn pods_of(&mut self, owner: &Value) -> Result<Vec<Value>> {
        let (spec, metadata, kind) = (&owner["spec"], &owner["metadata"], owner["kind"].text());
        for field in ["parallelism", "completions", "replicas"] {
            ensure!(spec[field].is_null() || spec[field].is_u64(), "spec.{field} must be a whole number");
        }
        let count = match kind {
            "Job" if spec["suspend"] != true => muster_frameworks::wave(spec, &Value::Null).into(),
            "Deployment" | "ReplicaSet" | "ReplicationController" | "StatefulSet" => {
                spec["replicas"].as_u64().unwrap_or(1)
            }
            _ => {
                let runs_pods =
                    ["job", "set", "cluster", "deployment"].iter().any(|end| kind.to_lowercase().ends_with(end));
                self.unexpanded.extend(runs_pods.then(|| if kind == "Job" { "suspended Job" } else { kind }.into()));
                return Ok(Vec::new());
            }
        };
        ensure!(count <= MOST_REPLICAS, "it has more than {MOST_REPLICAS} pods");
        let template = &spec["template"];
        ensure!(template["spec"].is_object(), "it has no spec.template.spec");
        let is_mapping = |value: &Value| value.is_null() || value.is_object();
        ensure!(
            is_mapping(&template["metadata"]) && is_mapping(&template["metadata"]["labels"]),
            "its template's metadata must be a mapping"
        );
        let pod = |index| {
            let mut pod = muster_api::pod::from_template(owner, index);
            (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
            pod["metadata"]["name"] = format!("{}-{index}", metadata["name"].text()).into();
            pod["metadata"]["namespace"] = metadata["namespace"].clone();
            pod
        };
        Ok((0..count).map(pod).collect())
    }
}
