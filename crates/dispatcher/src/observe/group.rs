//! PodGroups, in any of the three versions.

use std::sync::Arc;

use muster_api::names::{GROUP_SCHEDULED, GROUP_SCHEDULED_V1ALPHA2, PROTECTION_FINALIZER, SUCCEEDED};
use muster_api::scheduling::{SchedulingConstraints, SchedulingPolicy};
use muster_client::Object;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{ApiCondition, created, find_condition};
use crate::reason::Reason;
use crate::view::GroupView;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    parent_composite_pod_group_name: Option<String>,
    scheduling_policy: Option<SchedulingPolicy>,
    scheduling_constraints: Option<SchedulingConstraints>,
    resource_claims: Vec<IgnoredAny>,
    priority_class_name: String,
    priority: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    conditions: Vec<ApiCondition>,
}

/// What a version calls the condition that says whether a group has been scheduled.
pub(crate) fn scheduled_condition(api_version: &str) -> &'static str {
    if api_version == "v1alpha2" { GROUP_SCHEDULED_V1ALPHA2 } else { GROUP_SCHEDULED }
}

pub(super) fn read(api_version: &'static str, Object { metadata, spec, status }: Object<Spec, Status>) -> GroupView {
    let unsupported = [
        (!spec.resource_claims.is_empty(), "device claims (resourceClaims)"),
        (spec.parent_composite_pod_group_name.is_some(), "a parent group"),
    ];
    GroupView {
        api_version,
        created: created(&metadata),
        min_count: spec.scheduling_policy.and_then(|policy| policy.gang).map(|gang| gang.min_count.max(1) as u32),
        topology: spec.scheduling_constraints.and_then(|it| Some(it.topology.first()?.key.as_str().into())),
        priority: spec.priority.filter(|_| !spec.priority_class_name.is_empty()),
        obstacle: unsupported.into_iter().find(|(used, _)| *used).map(|(_, what)| Arc::new(Reason::Unsupported(what))),
        condition: find_condition(status.conditions, scheduled_condition(api_version)),
        succeeded: metadata
            .annotations
            .get(SUCCEEDED)
            .and_then(|count| count.parse::<u16>().ok())
            .unwrap_or_default()
            .into(),
        awaits_release: metadata.deletion_timestamp.is_some()
            && metadata.finalizers.iter().any(|it| it == PROTECTION_FINALIZER),
        uid: metadata.uid,
        version: metadata.resource_version,
        generation: metadata.generation,
    }
}
