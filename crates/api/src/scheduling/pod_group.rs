//! PodGroup, as stored and as v1beta1 and v1alpha3 show it.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::Deserialize;

use super::policy::{MOST_CLAIMS, settings};
use super::{DisruptionMode, ResourceClaim, SchedulingConstraints, SchedulingPolicy, WorkloadReference};
use crate::meta::{Condition, ObjectMeta, validate_conditions};
use crate::validation::{Checks, Format, Validate};

/// A set of pods that are scheduled as one. A pod joins it through spec.schedulingGroup.podGroupName, or
/// through the label or annotation muster.sh/pod-group.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct PodGroup {
    /// The object's identity.
    #[schemars(extend("x-tag" = 1))]
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// How the pods are to be placed.
    #[schemars(extend("x-tag" = 2))]
    pub spec: PodGroupSpec,
    /// What the scheduler has made of it.
    #[schemars(extend("x-tag" = 3, "x-default" = {}))]
    #[serde(default)]
    pub status: PodGroupStatus,
}

/// How the pods of a group are to be placed. Only schedulingPolicy.gang.minCount can be changed.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodGroupSpec {
    /// The CompositePodGroup in this namespace that this group is a child of. Needs workloadRef.
    #[schemars(extend("x-tag" = 1))]
    pub parent_composite_pod_group_name: Option<String>,
    /// The template that the group was made from. It is a record: the scheduler does not read the Workload.
    #[schemars(extend("x-tag" = 2))]
    pub workload_ref: Option<WorkloadReference>,
    /// Whether the pods are placed together or one by one.
    #[schemars(extend("x-tag" = 3))]
    pub scheduling_policy: SchedulingPolicy,
    /// Where the pods may go, taken together.
    #[schemars(extend("x-tag" = 4))]
    pub scheduling_constraints: Option<SchedulingConstraints>,
    /// Device claims that the pods share. At most 4.
    #[schemars(extend("x-tag" = 5, "x-keys" = ["name"], "x-patch" = "merge,retainKeys"))]
    #[serde(default)]
    pub resource_claims: Vec<ResourceClaim>,
    /// Whether pods are stopped one by one, which is the default, or all together.
    #[schemars(extend("x-tag" = 6, "x-default" = {"single": {}}))]
    pub disruption_mode: Option<DisruptionMode>,
    /// The group's PriorityClass. Defaults to the cluster's default class, if there is one.
    #[schemars(extend("x-tag" = 7))]
    #[serde(default)]
    pub priority_class_name: String,
    /// The value of the PriorityClass. Set by the server.
    #[schemars(extend("x-tag" = 8))]
    pub priority: Option<i32>,
    /// Never or PreemptLowerPriority, as the PriorityClass says. Set by the server.
    #[schemars(extend("x-tag" = 9))]
    pub preemption_policy: Option<String>,
}

/// What has happened to a group of pods.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodGroupStatus {
    /// Whether the group has been scheduled and, if not, why. Once that condition is True it stays so.
    #[schemars(extend("x-tag" = 1, "x-keys" = ["type"], "x-patch" = "merge"))]
    pub conditions: Vec<Condition>,
    /// The claims made from the templates in spec.resourceClaims.
    #[schemars(extend("x-tag" = 2, "x-keys" = ["name"], "x-patch" = "merge,retainKeys"))]
    pub resource_claim_statuses: Vec<ResourceClaimStatus>,
}

/// The ResourceClaim made for one entry of spec.resourceClaims.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceClaimStatus {
    /// The entry's name.
    #[schemars(extend("x-tag" = 1))]
    pub name: String,
    /// The ResourceClaim's name. Absent if none was needed.
    #[schemars(extend("x-tag" = 2))]
    pub resource_claim_name: Option<String>,
}

impl Validate for PodGroup {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        checks.at("spec", |checks| self.spec.validate(old.map(|old| &old.spec), checks));
        self.status.validate(&self.spec.resource_claims, checks);
    }
}

impl Validate for PodGroupSpec {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        let parent = &self.parent_composite_pod_group_name;
        checks.optional_text("parentCompositePodGroupName", parent, Format::DnsSubdomain);
        checks.at("workloadRef", |checks| match &self.workload_ref {
            Some(reference) => reference.validate(checks),
            None if parent.is_some() => checks.required("must be set when parentCompositePodGroupName is"),
            None => {}
        });
        self.scheduling_policy.validate(old.map(|old| &old.scheduling_policy), checks);
        settings!(self, &self.resource_claims).validate(old.map(|old| settings!(old, &old.resource_claims)), checks);
        if let Some(old) = old {
            checks.immutable("parentCompositePodGroupName", parent, &old.parent_composite_pod_group_name);
            checks.immutable("workloadRef", &self.workload_ref, &old.workload_ref);
        }
    }
}

impl PodGroupStatus {
    pub(super) fn validate(&self, claims: &[ResourceClaim], checks: &mut Checks) {
        checks.at("status", |checks| {
            validate_conditions(&self.conditions, checks);
            let mut names = HashSet::new();
            checks.list("resourceClaimStatuses", &self.resource_claim_statuses, MOST_CLAIMS, |checks, status| {
                checks.unique(&status.name, &mut names);
                if !claims.iter().any(|claim| claim.name == status.name) {
                    checks.at("name", |checks| checks.invalid(&status.name, "must name one of spec.resourceClaims"));
                }
                checks.optional_text("resourceClaimName", &status.resource_claim_name, Format::DnsSubdomain);
            });
        });
    }
}
