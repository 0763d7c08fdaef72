//! Pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_api::names::{POD_GROUP, POLICIES};
use muster_api::plan::POD_SET;
use muster_client::{Meta, Object};
use muster_config::Config;
use muster_engine::{Identity, Labels, Lock, Selection, Shape, Text, Toleration};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::plugins::{self, annotation};
use super::requests::{Container, ContainerStatus, Resources, Usage};
use super::resource_list::ResourceList;
use super::terms::{Affinity, ApiSpread, NodeSelector};
use super::{ApiCondition, created, find_condition, node, owner, seconds, storage};
use crate::reason::Reason;
use crate::view::{Condition, Phase, PodView, Reservation, Standing};

/// What a kubelet says of a pod that it will not admit, besides `OutOf` and a resource's name.
const REJECTIONS: [&str; 6] = [
    "UnexpectedAdmissionError",
    "TopologyAffinityError",
    "SMTAlignmentError",
    "NodeAffinity",
    "NodePorts",
    "TaintToleration",
];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    scheduler_name: String,
    node_name: Text,
    priority: i32,
    priority_class_name: Option<Text>,
    preemption_policy: String,
    scheduling_group: Option<GroupReference>,
    scheduling_gates: Vec<IgnoredAny>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Resources,
    overhead: ResourceList,
    node_selector: Labels,
    tolerations: Vec<ApiToleration>,
    affinity: Affinity,
    topology_spread_constraints: Vec<ApiSpread>,
    volumes: Vec<BTreeMap<String, Value>>,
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
    #[serde(rename = "hostIP")]
    host_ip: String,
    protocol: Option<String>,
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
    reason: String,
    start_time: Option<String>,
    nominated_node_name: Text,
    conditions: Vec<ApiCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    resources: Option<Resources>,
    allocated_resources: ResourceList,
}

pub(super) fn read(Object { metadata, mut spec, status }: Object<Spec, Status>, config: &Config) -> PodView {
    let ours = spec.scheduler_name == config.scheduler_name;
    let sub_cluster = spec.node_selector.get(config.sub_cluster_key.as_str()).cloned().unwrap_or_default();
    let policy = config.policy_id(&sub_cluster, plugins::is_node_managers(&metadata));
    let standing = Standing {
        class: spec.priority_class_name.take().filter(|name| !name.is_empty()),
        willing: annotation(&metadata, "can-be-preempted").map(|text| text == "true"),
        protection: annotation(&metadata, "protection-duration-from-preemption").and_then(|text| text.parse().ok()),
        started: seconds(status.start_time.as_ref()).unwrap_or_else(|| created(&metadata)),
        node_manager: plugins::is_node_managers(&metadata),
    };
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
    let mut requests = requests(&spec, &status);
    let mut obstacle = match (&spec.scheduling_gates[..], &spec.resource_claims[..]) {
        ([_, ..], _) => Some(Reason::Gated),
        (_, [_, ..]) => Some(Reason::Unsupported("device claims (resourceClaims)")),
        _ => requests.problem.take().map(Reason::Malformed),
    };
    let (claims, storage) = storage::mounts(&metadata, &spec.volumes);
    let mut shape = Shape { requests: requests.whole_units(), ports: host_ports(&spec), storage, ..Shape::default() };
    shape.requests.insert("pods".into(), 1);
    add_what_others_feel(&mut shape, &mut spec.affinity, &metadata);
    let marked = metadata.labels.get(POD_GROUP).or_else(|| metadata.annotations.get(POD_GROUP)).cloned();
    let group =
        spec.scheduling_group.take().and_then(|group| group.pod_group_name).or(marked).filter(|name| !name.is_empty());
    let leads = if ours && group.is_none() { owner::leads(&metadata) } else { Ok(Vec::new()) };
    let leads = leads.map_err(|reason| obstacle = Some(reason)).unwrap_or_default();
    let is_daemon = metadata.owner_references.iter().any(|owner| owner.controller && &*owner.kind == "DaemonSet");
    let (priority, is_ours_to_place) = (spec.priority, ours && phase == Phase::Pending);
    let preempts = spec.preemption_policy != "Never";
    // Of any other pod only what others feel matters, and leaving out the rest lets many more share a shape.
    if is_ours_to_place {
        let images: Vec<_> = spec.containers.iter().map(|container| container.image.as_str()).collect();
        shape.scoring = plugins::scoring(config, policy, &metadata, &images);
        add_what_it_wants(&mut shape, spec, &metadata);
        obstacle = obstacle.or(plugins::filter(config.policy(policy), &metadata, &mut shape.selection));
    }
    let readiness = status.conditions.iter().find(|it| it.kind == "Ready");
    PodView {
        created: created(&metadata),
        priority,
        preempts,
        sub_cluster,
        policy,
        standing,
        reservation: reservation(&metadata, config).filter(|_| ours && group.is_none()),
        nominated: Some(status.nominated_node_name).filter(|node| is_ours_to_place && !node.is_empty()),
        ours,
        group,
        leads,
        unadopted: None,
        placeholder: None,
        trace: super::trace(&metadata),
        set: metadata.labels.get(POD_SET).filter(|set| ours && !set.is_empty()).cloned(),
        policies: (is_ours_to_place && !is_daemon)
            .then(|| metadata.annotations.get(POLICIES).cloned().unwrap_or_default()),
        rejected: phase == Phase::Failed
            && (status.reason.starts_with("OutOf") || REJECTIONS.contains(&&*status.reason)),
        ended: readiness.filter(|_| phase == Phase::Succeeded).and_then(|it| seconds(it.last_transition_time.as_ref())),
        owned: !metadata.owner_references.is_empty(),
        phase,
        shape: Arc::new(shape),
        identity: Arc::new(Identity {
            namespace: metadata.namespace,
            labels: metadata.labels,
            terminating,
            ..Identity::default()
        }),
        claims,
        obstacle: obstacle.filter(|_| is_ours_to_place).map(Arc::new),
        condition: find_condition(status.conditions, "PodScheduled").map(|it| Condition { generation: 0, ..it }),
        uid: metadata.uid,
        version: metadata.resource_version,
    }
}

/// What a spec that has only scheduling fields asks of a pod's node.
pub(crate) fn constraints(spec: &Value, pod: &Identity) -> Shape {
    let metadata = Meta { namespace: pod.namespace.clone(), labels: pod.labels.clone(), ..Meta::default() };
    let (mut spec, mut shape) = (Spec::deserialize(spec).unwrap_or_default(), Shape::default());
    add_what_others_feel(&mut shape, &mut spec.affinity, &metadata);
    add_what_it_wants(&mut shape, spec, &metadata);
    shape
}

fn reservation(pod: &Meta, config: &Config) -> Option<Reservation> {
    let index = annotation(pod, "reservation-index").map(Text::from).or_else(|| pod.labels.get("name").cloned())?;
    let (limit, own) = (config.reservation_time_out_seconds as u64, annotation(pod, "reservation-ttl"));
    let seconds = own.and_then(|text| text.parse().ok()).map_or(limit, |seconds: u64| seconds.min(limit));
    Some(Reservation {
        index: muster_client::Key { namespace: pod.namespace.clone(), name: index },
        lasts: (annotation(pod, "reservation") == Some("true")).then(|| std::time::Duration::from_secs(seconds)),
    })
}

fn requests(spec: &Spec, status: &Status) -> ResourceList {
    let usage = Usage {
        containers: &spec.containers,
        init_containers: &spec.init_containers,
        statuses: [&status.container_statuses, &status.init_container_statuses],
        pod_level: &spec.resources,
        pod_level_status: (status.resources.as_ref(), &status.allocated_resources),
        overhead: &spec.overhead,
        resize_infeasible: status
            .conditions
            .iter()
            .any(|it| it.kind == "PodResizePending" && it.reason == "Infeasible"),
    };
    usage.total()
}

/// A port on every address is one lock. A port on one address shares that lock, and has one of its own.
fn host_ports(spec: &Spec) -> Vec<Lock> {
    let lasting = spec.containers.iter().chain(spec.init_containers.iter().filter(|container| container.is_sidecar()));
    let mut locks = Vec::new();
    for port in lasting.flat_map(|container| &container.ports).filter(|port| port.host_port > 0) {
        let name = format!("{}/{}", port.protocol.as_deref().unwrap_or("TCP"), port.host_port);
        let one_address = !matches!(port.host_ip.as_str(), "" | "0.0.0.0");
        locks.extend(one_address.then(|| Lock { name: format!("{name}/{}", port.host_ip).into(), shared: false }));
        locks.push(Lock { name: name.into(), shared: one_address });
    }
    locks
}

fn add_what_others_feel(shape: &mut Shape, affinity: &mut Affinity, pod: &Meta) {
    shape.anti_affinity = affinity.pod_anti_affinity.required.drain(..).map(|term| term.read(pod)).collect();
    for (sign, terms) in [(1, &mut affinity.pod_affinity.preferred), (-1, &mut affinity.pod_anti_affinity.preferred)] {
        shape.preferred_pods.extend(terms.drain(..).map(|term| term.read(pod, sign)));
    }
}

fn add_what_it_wants(shape: &mut Shape, spec: Spec, pod: &Meta) {
    let Affinity { node_affinity, pod_affinity, .. } = spec.affinity;
    shape.selection = Selection {
        node_selector: spec.node_selector,
        affinity: node_affinity.required.map(NodeSelector::read),
        tolerations: spec.tolerations.into_iter().filter_map(toleration).collect(),
        volumes: Vec::new(),
    };
    shape.preferred_nodes = node_affinity.preferred.into_iter().filter_map(|term| term.read()).collect();
    shape.affinity = pod_affinity.required.into_iter().map(|term| term.read(pod)).collect();
    shape.spread = spec.topology_spread_constraints.into_iter().map(|spread| spread.read(pod)).collect();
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
