//! The shapes and rules of Kubernetes 1.36, in which no part of a spec can be changed.

mod convert;

use std::collections::HashSet;

pub(super) use convert::{POD_GROUP, WORKLOAD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::policy::Settings;
use super::workload::{MOST_TEMPLATES, validate_controller};
use super::{ControllerReference, PodGroupStatus, ResourceClaim, SchedulingConstraints, SchedulingPolicy};
use crate::meta::ObjectMeta;
use crate::validation::{Checks, Format, Validate};

/// A set of pods that are scheduled as one. A pod joins it through spec.schedulingGroup.podGroupName, or
/// through the label or annotation muster.sh/pod-group.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct PodGroup {
    /// The object's identity.
    #[schemars(extend("x-tag" = 1))]
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// How the pods are to be placed. Cannot be changed in this version.
    #[schemars(extend("x-tag" = 2))]
    pub spec: PodGroupSpec,
    /// What the scheduler has made of it.
    #[schemars(extend("x-tag" = 3, "x-default" = {}))]
    #[serde(default)]
    pub status: PodGroupStatus,
}

/// How the pods of a group are to be placed.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodGroupSpec {
    /// The template that the group was made from. It is a record: the scheduler does not read the Workload.
    #[schemars(extend("x-tag" = 1))]
    pub pod_group_template_ref: Option<PodGroupTemplateReference>,
    /// Whether the pods are placed together or one by one.
    #[schemars(extend("x-tag" = 2))]
    pub scheduling_policy: SchedulingPolicy,
    /// Where the pods may go, taken together.
    #[schemars(extend("x-tag" = 3))]
    pub scheduling_constraints: Option<SchedulingConstraints>,
    /// Device claims that the pods share. At most 4.
    #[schemars(extend("x-tag" = 4, "x-keys" = ["name"], "x-patch" = "merge,retainKeys"))]
    #[serde(default)]
    pub resource_claims: Vec<ResourceClaim>,
    /// Pod, the default, to stop pods one by one, or PodGroup to stop them all together.
    #[schemars(extend("x-tag" = 5, "x-default" = "Pod"))]
    pub disruption_mode: Option<String>,
    /// The group's PriorityClass. Defaults to the cluster's default class, if there is one.
    #[schemars(extend("x-tag" = 6))]
    #[serde(default)]
    pub priority_class_name: String,
    /// The value of the PriorityClass. Set by the server.
    #[schemars(extend("x-tag" = 7))]
    pub priority: Option<i32>,
}

/// Where a group's template is kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodGroupTemplateReference {
    /// In a Workload. Must be set.
    #[schemars(extend("x-tag" = 1))]
    pub workload: Option<WorkloadTemplateReference>,
}

/// A template of a Workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadTemplateReference {
    /// A Workload in this namespace.
    #[schemars(extend("x-tag" = 1))]
    pub workload_name: String,
    /// One of its templates.
    #[schemars(extend("x-tag" = 2))]
    pub pod_group_template_name: String,
}

/// The scheduling needs of a job, as templates from which its controller makes groups.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Workload {
    /// The object's identity.
    #[schemars(extend("x-tag" = 1))]
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// The templates. Cannot be changed in this version.
    #[schemars(extend("x-tag" = 2))]
    pub spec: WorkloadSpec,
}

/// The templates of a Workload.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadSpec {
    /// The object that this Workload describes, such as a Job.
    #[schemars(extend("x-tag" = 1))]
    pub controller_ref: Option<ControllerReference>,
    /// Templates for PodGroups, 1 to 8. Empty if a later version gave the Workload composite templates.
    #[schemars(extend("x-tag" = 2, "x-keys" = ["name"]))]
    pub pod_group_templates: Vec<PodGroupTemplate>,
}

/// What to put in the spec of a PodGroup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodGroupTemplate {
    /// A DNS label that no other template of the Workload has.
    #[schemars(extend("x-tag" = 1))]
    pub name: String,
    /// Whether the pods are placed together or one by one.
    #[schemars(extend("x-tag" = 2))]
    pub scheduling_policy: SchedulingPolicy,
    /// Where the pods may go, taken together.
    #[schemars(extend("x-tag" = 3))]
    pub scheduling_constraints: Option<SchedulingConstraints>,
    /// Device claims that the pods share. At most 4.
    #[schemars(extend("x-tag" = 4, "x-keys" = ["name"], "x-patch" = "merge,retainKeys"))]
    #[serde(default)]
    pub resource_claims: Vec<ResourceClaim>,
    /// Pod to stop pods one by one, or PodGroup to stop them all together.
    #[schemars(extend("x-tag" = 5))]
    pub disruption_mode: Option<String>,
    /// The group's PriorityClass.
    #[schemars(extend("x-tag" = 6))]
    #[serde(default)]
    pub priority_class_name: String,
    /// The value of the PriorityClass.
    #[schemars(extend("x-tag" = 7))]
    pub priority: Option<i32>,
}

/// Borrows the [`Settings`] that this version has from a spec or template.
macro_rules! settings {
    ($spec:expr) => {
        Settings {
            constraints: &$spec.scheduling_constraints,
            claims: &$spec.resource_claims,
            disruption_mode: None,
            priority_class_name: &$spec.priority_class_name,
            priority: $spec.priority,
            preemption_policy: None,
        }
    };
}

impl Validate for PodGroup {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        checks.at("spec", |checks| self.spec.validate(old.map(|old| &old.spec), checks));
        self.status.validate(&self.spec.resource_claims, checks);
    }
}

impl Validate for PodGroupSpec {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        checks.optional("podGroupTemplateRef", &self.pod_group_template_ref, |checks, reference| {
            checks.at("workload", |checks| {
                let Some(workload) = &reference.workload else { return checks.required("") };
                checks.text_at("workloadName", &workload.workload_name, Format::DnsSubdomain);
                checks.text_at("podGroupTemplateName", &workload.pod_group_template_name, Format::DnsLabel);
            });
        });
        self.scheduling_policy.validate(None, checks);
        settings!(self).validate(old.map(|old| settings!(old)), checks);
        validate_disruption_mode(&self.disruption_mode, checks);
        if let Some(old) = old {
            checks.immutable("podGroupTemplateRef", &self.pod_group_template_ref, &old.pod_group_template_ref);
            checks.immutable("schedulingPolicy", &self.scheduling_policy, &old.scheduling_policy);
            checks.immutable("disruptionMode", &self.disruption_mode, &old.disruption_mode);
        }
    }
}

impl Validate for Workload {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        let (templates, old) = (&self.spec.pod_group_templates, old.map(|old| &old.spec));
        checks.at("spec", |checks| {
            validate_controller(&self.spec.controller_ref, old.map(|old| &old.controller_ref), checks);
            if let Some(old) = old {
                return checks.immutable("podGroupTemplates", templates, &old.pod_group_templates);
            }
            if templates.is_empty() {
                checks.at("podGroupTemplates", |checks| checks.required("must have at least one item"));
            }
            let mut names = HashSet::new();
            checks.list("podGroupTemplates", templates, MOST_TEMPLATES, |checks, template| {
                checks.unique(&template.name, &mut names);
                checks.text_at("name", &template.name, Format::DnsLabel);
                template.scheduling_policy.validate(None, checks);
                settings!(template).validate(None, checks);
                validate_disruption_mode(&template.disruption_mode, checks);
            });
        });
    }
}

fn validate_disruption_mode(mode: &Option<String>, checks: &mut Checks) {
    checks.optional("disruptionMode", mode, |checks, mode| checks.one_of(mode, &["Pod", "PodGroup"]));
}
