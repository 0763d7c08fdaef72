//! Pods.

use std::sync::Arc;

use muster_api::names::{POD_GROUP, SCHEDULER};
use muster_client::Object;
use muster_engine::{Labels, Selection, Shape, Text, Toleration};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::requests::{Container, ContainerStatus, Resources, Usage};
use super::resource_list::ResourceList;
use super::{ApiCondition, created, find_condition, node};
use crate::reason::Reason;
use crate::view::{Condition, Phase, PodView};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    scheduler_name: String,
    node_name: Text,
    priority: i32,
    scheduling_group: Option<GroupReference>,
    scheduling_gates: Vec<IgnoredAny>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: ResourceList,
    node_selector: Labels,
    tolerations: Vec<ApiToleration>,
    affinity: Value,
    topology_spread_constraints: Vec<Value>,
    volumes: Vec<Value>,
    resource_claims: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupReference {
    pod_group_name: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Port {
    host_port: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiToleration {
    key: Text,
    operator: String,
    value: Text,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Status {
    phase: String,
    nominated_node_name: Text,
    conditions: Vec<ApiCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
}

pub(super) fn read(Object { metadata, mut spec, status }: Object<Spec, Status>) -> PodView {
    let ours = spec.scheduler_name == SCHEDULER;
    let terminating = metadata.deletion_timestamp.is_some();
    let phase = match status.phase.as_str() {
        "Succeeded" => Phase::Succeeded,
        "Failed" => Phase::Failed,
        _ if !spec.node_name.is_empty() => Phase::Bound(spec.node_name.clone()),
        _ if !ours && !terminating && !status.nominated_node_name.is_empty() => {
            Phase::Nominated(status.nominated_node_name.clone())
        }
        _ => Phase::Pending,
    };
    let mut requests = Usage {
        containers: &spec.containers,
        init_containers: &spec.init_containers,
        statuses: [&status.container_statuses, &status.init_container_statuses],
        pod_level: &spec.resources,
        overhead: &spec.overhead,
        resize_infeasible: status
            .conditions
            .iter()
            .any(|it| it.kind == "PodResizePending" && it.reason == "Infeasible"),
    }
    .total();
    let problem = requests.problem.take().map(Reason::Malformed);
    let mut shape = Shape { requests: requests.whole_units(), ..Shape::default() };
    shape.requests.insert("pods".into(), 1);

    // Of any other pod only its weight matters, and leaving out the rest lets many more share a shape.
    let mut obstacle = None;
    if ours && phase == Phase::Pending {
        obstacle = obstacle_in(&spec).or(problem);
        let tolerations = spec.tolerations.drain(..).filter_map(toleration).collect();
        shape.selection = Selection { node_selector: spec.node_selector, tolerations };
    }
    let marked = metadata.labels.get(POD_GROUP).or_else(|| metadata.annotations.get(POD_GROUP)).cloned();
    PodView {
        created: created(&metadata),
        priority: spec.priority,
        ours,
        group: spec.scheduling_group.and_then(|group| group.pod_group_name).or(marked).filter(|name| !name.is_empty()),
        owned: !metadata.owner_references.is_empty(),
        terminating,
        phase,
        shape: Arc::new(shape),
        obstacle: obstacle.map(Arc::new),
        condition: find_condition(status.conditions, "PodScheduled").map(|it| Condition { generation: 0, ..it }),
        uid: metadata.uid,
        version: metadata.resource_version,
    }
}

/// A toleration with an operator that is not known here tolerates nothing.
fn toleration(ApiToleration { key, operator, value, effect }: ApiToleration) -> Option<Toleration> {
    let value = match operator.as_str() {
        "" | "Equal" => Some(value),
        "Exists" => None,
        _ => return None,
    };
    let effect = (!effect.is_empty()).then(|| node::effect(&effect));
    Some(Toleration { key: Some(key).filter(|key| !key.is_empty()), value, effect })
}

fn obstacle_in(spec: &Spec) -> Option<Reason> {
    const LOCAL_VOLUMES: [&str; 9] =
        ["name", "configMap", "secret", "projected", "downwardAPI", "emptyDir", "hostPath", "nfs", "image"];
    if !spec.scheduling_gates.is_empty() {
        return Some(Reason::Gated);
    }
    let required = |kind: &str| !spec.affinity[kind]["requiredDuringSchedulingIgnoredDuringExecution"].is_null();
    let mut sources = spec.volumes.iter().filter_map(Value::as_object).flat_map(|volume| volume.keys());
    let mut ports = spec.containers.iter().chain(&spec.init_containers).flat_map(|container| &container.ports);
    let unsupported = [
        (!spec.resource_claims.is_empty(), "device claims (resourceClaims)"),
        (required("nodeAffinity"), "required node affinity"),
        (required("podAffinity") || required("podAntiAffinity"), "required pod affinity or anti-affinity"),
        (
            spec.topology_spread_constraints.iter().any(|it| it["whenUnsatisfiable"] == "DoNotSchedule"),
            "topology spread",
        ),
        (ports.any(|port| port.host_port > 0), "host ports"),
        (sources.any(|source| !LOCAL_VOLUMES.contains(&source.as_str())), "persistent volumes"),
    ];
    unsupported.into_iter().find(|(used, _)| *used).map(|(_, what)| Reason::Unsupported(what))
}
