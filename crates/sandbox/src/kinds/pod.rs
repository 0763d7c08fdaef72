//! Pods, and their `binding`.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use muster_api::Kind;
use muster_api::kind::{Action, Column, Status};
use muster_api::meta::{Lenient, ObjectMeta, Time};
use muster_api::validation::{Checks, Format, Validate};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{or_none, v1};

const SCHEDULED: &str = "PodScheduled";

/// Containers that go on one node. In the sandbox they only pretend to run.
#[derive(Deserialize, JsonSchema)]
#[allow(dead_code, reason = "the rest is there for the schema")]
struct Pod {
    /// The object's identity.
    #[serde(default)]
    metadata: ObjectMeta,
    /// What it runs, and where it may.
    spec: core::PodSpec,
    /// How it is getting on.
    status: Option<core::PodStatus>,
}

impl Validate for Pod {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        let spec = &self.spec;
        checks.at("spec", |checks| {
            if spec.containers.is_empty() {
                checks.at("containers", |checks| checks.required(""));
            }
            checks.list("containers", &spec.containers, usize::MAX, |checks, container| {
                checks.text_at("name", &container.name, Format::DnsLabel);
            });
            if let Some(Self { spec: old, .. }) = old {
                checks.immutable("nodeName", &spec.node_name, &old.node_name);
                checks.immutable("schedulerName", &spec.scheduler_name, &old.scheduler_name);
                checks.immutable("schedulingGroup", &spec.scheduling_group, &old.scheduling_group);
            }
        });
    }
}

pub(super) fn kind() -> Kind {
    let mut versions = v1::<Pod>();
    let specs = versions[0].schema.structs.iter_mut().filter(|it| it.name == "PodSpec");
    for field in specs.flat_map(|spec| &mut spec.fields) {
        field.default = match field.name.as_str() {
            "schedulerName" => Some("default-scheduler".into()),
            "restartPolicy" => Some("Always".into()),
            "terminationGracePeriodSeconds" => Some(30.into()),
            _ => None,
        };
    }
    Kind {
        short_names: &["po"],
        status: Status::Subresource,
        resolves_priority: true,
        selectable_fields: &["spec.nodeName", "spec.schedulerName", "status.phase"],
        actions: &[Action { name: "binding", kind: "Binding", apply: bind }],
        on_create,
        grace_period,
        columns: &[
            Column { name: "Status", description: "Its phase, or why it has no node.", wide: false, cell: status_cell },
            Column {
                name: "Group",
                description: "Its PodGroup.",
                wide: false,
                cell: |pod| or_none(&muster_api::pod::group_of(pod).into()),
            },
            Column {
                name: "Node",
                description: "Its node.",
                wide: true,
                cell: |pod| or_none(&pod["spec"]["nodeName"]),
            },
        ],
        ..Kind::new("", "Pod", "pods", versions)
    }
}

fn on_create(pod: &mut Value) {
    pod["status"] = json!({ "phase": "Pending" });
    if !pod["spec"]["schedulingGates"].is_null() {
        pod["status"]["conditions"] = json!([{ "type": SCHEDULED, "status": "False", "reason": "SchedulingGated" }]);
    }
    muster_api::pod::request_limits(pod);
}

/// Only a pod that is running has anything to wind up.
fn grace_period(pod: &Value, requested: Option<i64>) -> i64 {
    let running =
        !pod["spec"]["nodeName"].text().is_empty() && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed");
    requested.or(pod["spec"]["terminationGracePeriodSeconds"].as_i64()).filter(|_| running).unwrap_or(0).max(0)
}

fn bind(pod: &mut Value, binding: &Value) -> Result<(), String> {
    let (uid, node) = (&binding["metadata"]["uid"], binding["target"]["name"].text());
    let objections = [
        (!uid.is_null() && *uid != pod["metadata"]["uid"], "the pod has another UID"),
        (!pod["metadata"]["deletionTimestamp"].is_null(), "the pod is being deleted"),
        (!pod["spec"]["nodeName"].text().is_empty(), "the pod is already assigned to a node"),
        (!pod["spec"]["schedulingGates"].is_null(), "the pod has scheduling gates"),
        (node.is_empty(), "the binding has no target"),
    ];
    if let Some((_, why)) = objections.into_iter().find(|(applies, _)| *applies) {
        return Err(why.into());
    }
    pod["spec"]["nodeName"] = node.into();
    let others = pod["status"]["conditions"].items().iter().filter(|it| it["type"] != SCHEDULED).cloned();
    let scheduled = json!({ "type": SCHEDULED, "status": "True", "lastTransitionTime": Time::from(Timestamp::now()) });
    pod["status"]["conditions"] = others.chain([scheduled]).collect();
    Ok(())
}

fn status_cell(pod: &Value) -> String {
    match pod["status"]["phase"].text() {
        _ if !pod["metadata"]["deletionTimestamp"].is_null() => "Terminating",
        "Pending" if pod.condition(SCHEDULED)["reason"] == "SchedulingGated" => "SchedulingGated",
        "Succeeded" => "Completed",
        phase => phase,
    }
    .into()
}
