//! The parts that groups and their templates share, and the rules that hold for them everywhere.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validation::{Checks, Format};

/// Higher values are kept for the system's own classes.
const HIGHEST_PRIORITY: i32 = 1_000_000_000;
pub(super) const MOST_CLAIMS: usize = 4;

/// An option that has no settings. Write it as {}.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Marker {}

/// How the pods of a group are placed. Set exactly one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SchedulingPolicy {
    /// Each pod is placed as soon as it fits.
    #[schemars(extend("x-tag" = 1))]
    pub basic: Option<Marker>,
    /// No pod is placed until enough of them fit at once.
    #[schemars(extend("x-tag" = 2))]
    pub gang: Option<GangSchedulingPolicy>,
}

/// All-or-nothing placement of pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GangSchedulingPolicy {
    /// How many pods must fit at once, 1 or more. Further pods follow as room allows.
    #[schemars(extend("x-tag" = 1))]
    pub min_count: i32,
}

impl SchedulingPolicy {
    /// `minCount` may change; the choice of policy may not.
    pub(super) fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        checks.at("schedulingPolicy", |checks| {
            checks.union([("basic", self.basic.is_some()), ("gang", self.gang.is_some())]);
            checks.optional("gang", &self.gang, |checks, gang| {
                checks.at("minCount", |checks| checks.at_least(gang.min_count.into(), 1));
            });
            if let Some(old) = old {
                checks.immutable("basic", &self.basic, &old.basic);
            }
        });
    }
}

/// How the children of a composite group are placed. Set exactly one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CompositeSchedulingPolicy {
    /// Each child is placed as soon as its own policy is met.
    #[schemars(extend("x-tag" = 1))]
    pub basic: Option<Marker>,
    /// No child is placed until enough of them can be.
    #[schemars(extend("x-tag" = 2))]
    pub gang: Option<CompositeGangSchedulingPolicy>,
}

/// All-or-nothing placement of groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompositeGangSchedulingPolicy {
    /// How many direct children must meet their own policies at once, 1 or more.
    #[schemars(extend("x-tag" = 1))]
    pub min_group_count: i32,
}

impl CompositeSchedulingPolicy {
    pub(super) fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        checks.at("schedulingPolicy", |checks| {
            checks.union([("basic", self.basic.is_some()), ("gang", self.gang.is_some())]);
            checks.optional("gang", &self.gang, |checks, gang| {
                checks.at("minGroupCount", |checks| checks.at_least(gang.min_group_count.into(), 1));
            });
        });
        if let Some(old) = old {
            checks.immutable("schedulingPolicy", self, old);
        }
    }
}

/// Where the members of a group may go, taken together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SchedulingConstraints {
    /// Keeps all members in one domain, such as a rack. At most one entry.
    #[schemars(extend("x-tag" = 1))]
    #[serde(default)]
    pub topology: Vec<TopologyConstraint>,
}

/// A level of the cluster's topology.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TopologyConstraint {
    /// A node label. All members go on nodes that have the same value for it.
    #[schemars(extend("x-tag" = 1))]
    pub key: String,
}

/// A device claim that the pods of a group share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceClaim {
    /// What the group's pods call the claim.
    #[schemars(extend("x-tag" = 1))]
    pub name: String,
    /// An existing ResourceClaim in this namespace. Set this or resourceClaimTemplateName.
    #[schemars(extend("x-tag" = 2))]
    pub resource_claim_name: Option<String>,
    /// A ResourceClaimTemplate in this namespace, from which the group gets a claim of its own.
    #[schemars(extend("x-tag" = 3))]
    pub resource_claim_template_name: Option<String>,
}

/// What is stopped when a member has to make room. Set exactly one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DisruptionMode {
    /// Only that member.
    #[schemars(extend("x-tag" = 1))]
    pub single: Option<Marker>,
    /// The whole group.
    #[schemars(extend("x-tag" = 2))]
    pub all: Option<Marker>,
}

/// The template of a Workload that a group was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReference {
    /// A Workload in this namespace.
    #[schemars(extend("x-tag" = 1))]
    pub workload_name: String,
    /// One of its templates.
    #[schemars(extend("x-tag" = 2))]
    pub template_name: String,
}

impl WorkloadReference {
    pub(super) fn validate(&self, checks: &mut Checks) {
        checks.text_at("workloadName", &self.workload_name, Format::DnsSubdomain);
        checks.text_at("templateName", &self.template_name, Format::DnsLabel);
    }
}

/// The fields that every group and template has, none of which can change.
#[derive(Clone, Copy)]
pub(super) struct Settings<'a> {
    pub constraints: &'a Option<SchedulingConstraints>,
    pub claims: &'a [ResourceClaim],
    pub disruption_mode: Option<&'a DisruptionMode>,
    pub priority_class_name: &'a str,
    pub priority: Option<i32>,
    pub preemption_policy: Option<&'a str>,
}

/// Borrows the [`Settings`] of a spec or template, whose structs differ in their protobuf numbers.
macro_rules! settings {
    ($spec:expr, $claims:expr) => {
        $crate::scheduling::policy::Settings {
            constraints: &$spec.scheduling_constraints,
            claims: $claims,
            disruption_mode: $spec.disruption_mode.as_ref(),
            priority_class_name: &$spec.priority_class_name,
            priority: $spec.priority,
            preemption_policy: $spec.preemption_policy.as_deref(),
        }
    };
}
pub(super) use settings;

impl Settings<'_> {
    pub(super) fn validate(self, old: Option<Self>, checks: &mut Checks) {
        checks.optional("schedulingConstraints", self.constraints, |checks, constraints| {
            checks.list("topology", &constraints.topology, 1, |checks, level| {
                checks.text_at("key", &level.key, Format::QualifiedName);
            });
        });
        self.validate_claims(checks);
        checks.optional("disruptionMode", &self.disruption_mode, |checks, mode| {
            checks.union([("single", mode.single.is_some()), ("all", mode.all.is_some())]);
        });
        if !self.priority_class_name.is_empty() {
            checks.text_at("priorityClassName", self.priority_class_name, Format::DnsSubdomain);
        }
        checks.optional("priority", &self.priority.filter(|value| *value > HIGHEST_PRIORITY), |checks, value| {
            checks.invalid(value, &format!("must be less than or equal to {HIGHEST_PRIORITY}"));
        });
        checks.optional("preemptionPolicy", &self.preemption_policy, |checks, policy| {
            checks.one_of(policy, &["Never", "PreemptLowerPriority"]);
        });
        if let Some(old) = old {
            checks.immutable("schedulingConstraints", self.constraints, old.constraints);
            checks.immutable("resourceClaims", &self.claims, &old.claims);
            checks.immutable("disruptionMode", &self.disruption_mode, &old.disruption_mode);
            checks.immutable("priorityClassName", &self.priority_class_name, &old.priority_class_name);
            checks.immutable("priority", &self.priority, &old.priority);
            checks.immutable("preemptionPolicy", &self.preemption_policy, &old.preemption_policy);
        }
    }

    fn validate_claims(self, checks: &mut Checks) {
        let mut names = HashSet::new();
        checks.list("resourceClaims", self.claims, MOST_CLAIMS, |checks, claim| {
            checks.unique(&claim.name, &mut names);
            checks.text_at("name", &claim.name, Format::DnsLabel);
            let sources = [
                ("resourceClaimName", &claim.resource_claim_name),
                ("resourceClaimTemplateName", &claim.resource_claim_template_name),
            ];
            checks.union(sources.map(|(field, name)| (field, name.is_some())));
            sources.into_iter().for_each(|(field, name)| checks.optional_text(field, name, Format::DnsSubdomain));
        });
    }
}
