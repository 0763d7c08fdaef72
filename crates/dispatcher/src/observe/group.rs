//! PodGroups and CompositePodGroups, in any version.

use std::sync::Arc;

use muster_api::names::{DISRUPTION_TARGET, PREFERRED_TOPOLOGY, PROTECTION_FINALIZER, SUCCEEDED};
use muster_api::scheduling::{SchedulingConstraints, WorkloadReference};
use muster_api::validation::Format;
use muster_client::Object;
use muster_engine::Text;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{ApiCondition, created, find_condition, owner};
use crate::reason::Reason;
use crate::view::{GroupApi, GroupView};

/// Each level multiplies the places to try.
const MOST_PREFERRED_LEVELS: usize = 8;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    parent_composite_pod_group_name: Option<Text>,
    workload_ref: Option<WorkloadReference>,
    scheduling_policy: Policy,
    scheduling_constraints: Option<SchedulingConstraints>,
    resource_claims: Vec<IgnoredAny>,
    priority_class_name: String,
    priority: Option<i32>,
    preemption_policy: String,
    /// A string in v1alpha2, and a union since.
    disruption_mode: Value,
}

#[derive(Default, Deserialize)]
struct Policy {
    gang: Option<Gang>,
}

#[derive(Deserialize)]
struct Gang {
    #[serde(rename = "minCount", alias = "minGroupCount")]
    minimum: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    conditions: Vec<ApiCondition>,
}

pub(super) fn preferred_levels(annotation: &str) -> Result<Vec<Text>, Reason> {
    let levels: Vec<Text> =
        annotation.split(',').map(str::trim).filter(|key| !key.is_empty()).map(Into::into).collect();
    if levels.len() > MOST_PREFERRED_LEVELS || !levels.iter().all(|key| Format::QualifiedName.accepts(key)) {
        let rule = format!("at most {MOST_PREFERRED_LEVELS} node label keys, separated by commas");
        return Err(Reason::Malformed(format!("an annotation {PREFERRED_TOPOLOGY} that is not {rule}")));
    }
    Ok(levels)
}

pub(super) fn read(api: GroupApi, Object { metadata, spec, status }: Object<Spec, Status>) -> GroupView {
    let annotation = |name: &str| metadata.annotations.get(name).map_or("", |text| text);
    let (preferred, obstacle) = match preferred_levels(annotation(PREFERRED_TOPOLOGY)) {
        _ if !spec.resource_claims.is_empty() => {
            (Vec::new(), Some(Reason::Unsupported("device claims (resourceClaims)")))
        }
        Ok(levels) => (levels, None),
        Err(reason) => (Vec::new(), Some(reason)),
    };
    GroupView {
        api,
        created: created(&metadata),
        minimum: spec.scheduling_policy.gang.map_or(1, |gang| gang.minimum.max(1)),
        topology: spec.scheduling_constraints.and_then(|it| Some(it.topology.first()?.key.as_str().into())),
        preferred,
        parent: spec.parent_composite_pod_group_name,
        workload: spec.workload_ref.map(|reference| reference.workload_name.into()),
        priority: spec.priority.filter(|_| !spec.priority_class_name.is_empty()),
        preempts: spec.preemption_policy != "Never",
        goes_whole: spec.disruption_mode == "PodGroup" || !spec.disruption_mode["all"].is_null(),
        disrupted: status.conditions.iter().any(|it| it.kind == DISRUPTION_TARGET && it.status == "True"),
        obstacle: obstacle.map(Arc::new),
        condition: find_condition(status.conditions, api.condition()),
        succeeded: annotation(SUCCEEDED).parse::<u16>().unwrap_or_default().into(),
        awaits_release: metadata.deletion_timestamp.is_some()
            && metadata.finalizers.iter().any(|it| it == PROTECTION_FINALIZER),
        terminating: metadata.deletion_timestamp.is_some(),
        trace: super::trace(&metadata),
        made_for: owner::made_for(&metadata),
        uid: metadata.uid,
        version: metadata.resource_version,
        generation: metadata.generation,
    }
}
