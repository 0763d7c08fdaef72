//! The kinds that a real cluster would bring. Their shapes are k8s-openapi's; their rules are the few that
//! scheduling depends on.

mod job;
mod pod;

use k8s_openapi::api::core::v1 as core;
use muster_api::kind::{Column, Status};
use muster_api::meta::{Lenient, ObjectMeta};
use muster_api::names::SCHEDULING_GROUP;
use muster_api::names::{GPU, RACK};
use muster_api::schema::Type;
use muster_api::validation::{Checks, Format, Validate};
use muster_api::{Kind, Version};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::fleet::ZONE;

pub(crate) const NAMESPACE_FINALIZER: &str = "sandbox.muster.sh/empty-namespace";

/// The lists that merge by key, which k8s-openapi's schemas do not say.
const LIST_KEYS: [(&str, &str); 13] = [
    ("conditions", "type"),
    ("containers", "name"),
    ("initContainers", "name"),
    ("ephemeralContainers", "name"),
    ("env", "name"),
    ("ports", "containerPort"),
    ("volumes", "name"),
    ("volumeMounts", "mountPath"),
    ("volumeDevices", "devicePath"),
    ("imagePullSecrets", "name"),
    ("schedulingGates", "name"),
    ("resourceClaims", "name"),
    ("addresses", "type"),
];

/// Every kind that the sandbox serves: Muster's, and the cluster's own.
pub fn kinds() -> Vec<Kind> {
    [job::kind(), pod::kind(), node(), namespace(), event(), priority_class()]
        .into_iter()
        .chain(muster_api::kinds())
        .collect()
}

fn v1<T: JsonSchema + serde::de::DeserializeOwned + Validate>() -> Vec<Version> {
    let mut version = Version::of::<T>("v1");
    for field in version.schema.structs.iter_mut().flat_map(|it| &mut it.fields) {
        if let (Type::List(list), Some((_, key))) =
            (&mut field.ty, LIST_KEYS.iter().find(|(name, _)| *name == field.name))
        {
            (list.keys, list.patch_strategy) = (Some(vec![key.to_string()]), Some("merge".into()));
        }
    }
    vec![version]
}

fn or_none(value: &Value) -> String {
    match value {
        Value::Null => "<none>".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A simulated machine.
#[derive(Deserialize, JsonSchema)]
#[allow(dead_code, reason = "only its schema is used")]
struct Node {
    /// The object's identity.
    #[serde(default)]
    metadata: ObjectMeta,
    /// Its taints, and whether it is cordoned.
    #[schemars(extend("x-default" = {}))]
    spec: Option<core::NodeSpec>,
    /// What it has. Pods may use status.allocatable.
    #[schemars(extend("x-default" = {}))]
    status: Option<core::NodeStatus>,
}

impl Validate for Node {
    fn validate(&self, _: Option<&Self>, checks: &mut Checks) {
        let taints = self.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default();
        checks.list("spec.taints", taints, usize::MAX, |checks, taint| {
            checks.text_at("key", &taint.key, Format::QualifiedName);
            checks
                .at("effect", |checks| checks.one_of(&taint.effect, &["NoExecute", "NoSchedule", "PreferNoSchedule"]));
        });
    }
}

fn node() -> Kind {
    Kind {
        namespaced: false,
        short_names: &["no"],
        status: Status::SubresourceAndCreate,
        on_create: |node| {
            let status = &mut node["status"];
            if status["allocatable"].is_null() {
                status.set("allocatable", status["capacity"].clone());
            }
        },
        columns: &[
            Column {
                name: "Status",
                description: "Whether the node takes pods.",
                wide: false,
                cell: |node| {
                    let ready = if node.condition("Ready")["status"] == "False" { "NotReady" } else { "Ready" };
                    [ready, if node["spec"]["unschedulable"] == true { ",SchedulingDisabled" } else { "" }].concat()
                },
            },
            Column {
                name: "GPUs",
                description: "Its GPUs.",
                wide: false,
                cell: |it| or_none(&it["status"]["allocatable"][GPU]),
            },
            Column {
                name: "Rack",
                description: "Its rack.",
                wide: false,
                cell: |it| or_none(&it["metadata"]["labels"][RACK]),
            },
            Column {
                name: "Zone",
                description: "Its zone.",
                wide: true,
                cell: |it| or_none(&it["metadata"]["labels"][ZONE]),
            },
        ],
        ..Kind::new("", "Node", "nodes", v1::<Node>())
    }
}

/// A scope for names.
#[derive(Deserialize, JsonSchema)]
struct Namespace {
    /// The object's identity.
    #[schemars(extend("x-tag" = 1))]
    #[serde(default)]
    metadata: ObjectMeta,
    /// Nothing in the sandbox reads it.
    #[schemars(extend("x-tag" = 2))]
    #[allow(dead_code, reason = "only its schema is used")]
    spec: Option<NamespaceSpec>,
    /// Whether it is being deleted.
    #[schemars(extend("x-tag" = 3))]
    #[allow(dead_code, reason = "only its schema is used")]
    status: Option<NamespaceStatus>,
}

/// Nothing in the sandbox reads it.
#[derive(Deserialize, JsonSchema)]
#[allow(dead_code, reason = "only its schema is used")]
struct NamespaceSpec {
    /// What a real cluster would wait for before removing the namespace.
    #[schemars(extend("x-tag" = 1))]
    #[serde(default)]
    finalizers: Vec<String>,
}

/// The state of a namespace.
#[derive(Deserialize, JsonSchema)]
#[allow(dead_code, reason = "only its schema is used")]
struct NamespaceStatus {
    /// Active or Terminating.
    #[schemars(extend("x-tag" = 1))]
    #[serde(default)]
    phase: String,
}

impl Validate for Namespace {
    fn validate(&self, _: Option<&Self>, checks: &mut Checks) {
        checks.text_at("metadata.name", &self.metadata.name, Format::DnsLabel);
    }
}

fn namespace() -> Kind {
    Kind {
        namespaced: false,
        short_names: &["ns"],
        status: Status::Subresource,
        finalizer: Some(NAMESPACE_FINALIZER),
        on_create: |namespace| {
            namespace["status"]["phase"] = "Active".into();
            namespace["metadata"]["labels"][muster_api::names::NAMESPACE_NAME] = namespace["metadata"]["name"].clone();
        },
        columns: &[Column {
            name: "Status",
            description: "Its phase.",
            wide: false,
            cell: |it| or_none(&it["status"]["phase"]),
        }],
        ..Kind::new("", "Namespace", "namespaces", v1::<Namespace>())
    }
}

/// Something that happened to an object.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
struct Event(#[allow(dead_code, reason = "only its schema is used")] core::Event);

impl Validate for Event {
    fn validate(&self, _: Option<&Self>, _: &mut Checks) {}
}

fn event() -> Kind {
    Kind {
        short_names: &["ev"],
        selectable_fields: &[
            "involvedObject.kind",
            "involvedObject.name",
            "involvedObject.namespace",
            "involvedObject.uid",
            "reason",
            "type",
        ],
        columns: &[
            Column { name: "Reason", description: "What happened.", wide: false, cell: |it| or_none(&it["reason"]) },
            Column { name: "Message", description: "The details.", wide: false, cell: |it| or_none(&it["message"]) },
        ],
        ..Kind::new("", "Event", "events", v1::<Event>())
    }
}

/// A name for a priority.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[allow(dead_code, reason = "the API server reads the rest")]
struct PriorityClass {
    /// The object's identity.
    #[schemars(extend("x-tag" = 1))]
    #[serde(default)]
    metadata: ObjectMeta,
    /// Higher goes first.
    #[schemars(extend("x-tag" = 2))]
    value: i32,
    /// Whether pods and groups that name no class get this one.
    #[schemars(extend("x-tag" = 3))]
    #[serde(default)]
    global_default: bool,
    /// When to use it.
    #[schemars(extend("x-tag" = 4))]
    #[serde(default)]
    description: String,
    /// Never or PreemptLowerPriority.
    #[schemars(extend("x-tag" = 5, "x-default" = "PreemptLowerPriority"))]
    preemption_policy: Option<String>,
}

impl Validate for PriorityClass {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        checks.optional("preemptionPolicy", &self.preemption_policy, |checks, policy| {
            checks.one_of(policy, &["Never", "PreemptLowerPriority"]);
        });
        old.into_iter().for_each(|old| checks.immutable("value", &self.value, &old.value));
    }
}

fn priority_class() -> Kind {
    Kind {
        namespaced: false,
        short_names: &["pc"],
        columns: &[Column {
            name: "Value",
            description: "The priority.",
            wide: false,
            cell: |it| or_none(&it["value"]),
        }],
        ..Kind::new(SCHEDULING_GROUP, "PriorityClass", "priorityclasses", v1::<PriorityClass>())
    }
}
