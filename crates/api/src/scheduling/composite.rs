//! CompositePodGroup.

use schemars::JsonSchema;
use serde::Deserialize;

use super::policy::settings;
use super::{CompositeSchedulingPolicy, DisruptionMode, SchedulingConstraints, WorkloadReference};
use crate::meta::{Condition, ObjectMeta, validate_conditions};
use crate::validation::{Checks, Format, Validate};

/// A group of groups. PodGroups and other CompositePodGroups join it by naming it as their parent.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct CompositePodGroup {
    /// The object's identity.
    #[schemars(extend("x-tag" = 1))]
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// How the children are to be placed.
    #[schemars(extend("x-tag" = 2))]
    pub spec: CompositePodGroupSpec,
    /// What the scheduler has made of it.
    #[schemars(extend("x-tag" = 3, "x-default" = {}))]
    #[serde(default)]
    pub status: CompositePodGroupStatus,
}

/// How the children of a composite group are to be placed. Cannot be changed.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompositePodGroupSpec {
    /// The CompositePodGroup in this namespace that this one is a child of. Absent on the root of a tree.
    #[schemars(extend("x-tag" = 1))]
    pub parent_composite_pod_group_name: Option<String>,
    /// The template that the group was made from. All groups of a tree name the same Workload.
    #[schemars(extend("x-tag" = 2))]
    pub workload_ref: WorkloadReference,
    /// Whether the children are placed together or one by one.
    #[schemars(extend("x-tag" = 3))]
    pub scheduling_policy: CompositeSchedulingPolicy,
    /// Where all the pods below this group may go, taken together.
    #[schemars(extend("x-tag" = 4))]
    pub scheduling_constraints: Option<SchedulingConstraints>,
    /// Whether children are stopped one by one, which is the default, or all together.
    #[schemars(extend("x-tag" = 5, "x-default" = {"single": {}}))]
    pub disruption_mode: Option<DisruptionMode>,
    /// The PriorityClass of the tree. Defaults to the cluster's default class, if there is one.
    #[schemars(extend("x-tag" = 6))]
    #[serde(default)]
    pub priority_class_name: String,
    /// The value of the PriorityClass. Set by the server.
    #[schemars(extend("x-tag" = 7))]
    pub priority: Option<i32>,
    /// Never or PreemptLowerPriority, as the PriorityClass says. Set by the server.
    #[schemars(extend("x-tag" = 8))]
    pub preemption_policy: Option<String>,
}

/// What has happened to a group of groups.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CompositePodGroupStatus {
    /// Whether the group has been scheduled and, if not, why. Once that condition is True it stays so.
    #[schemars(extend("x-tag" = 1, "x-keys" = ["type"], "x-patch" = "merge"))]
    pub conditions: Vec<Condition>,
}

impl Validate for CompositePodGroup {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        checks.at("spec", |checks| self.spec.validate(old.map(|old| &old.spec), checks));
        checks.at("status", |checks| validate_conditions(&self.status.conditions, checks));
    }
}

impl Validate for CompositePodGroupSpec {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        let parent = &self.parent_composite_pod_group_name;
        checks.optional_text("parentCompositePodGroupName", parent, Format::DnsSubdomain);
        checks.at("workloadRef", |checks| self.workload_ref.validate(checks));
        self.scheduling_policy.validate(old.map(|old| &old.scheduling_policy), checks);
        settings!(self, &[]).validate(old.map(|old| settings!(old, &[])), checks);
        if let Some(old) = old {
            checks.immutable("parentCompositePodGroupName", parent, &old.parent_composite_pod_group_name);
            checks.immutable("workloadRef", &self.workload_ref, &old.workload_ref);
        }
    }
}
