//! Workload, as stored and as v1beta1 and v1alpha3 show it.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::policy::{Settings, settings};
use super::{CompositeSchedulingPolicy, DisruptionMode, ResourceClaim, SchedulingConstraints, SchedulingPolicy};
use crate::meta::ObjectMeta;
use crate::validation::{Checks, Format, Validate};

/// The most templates in one list.
pub const MOST_TEMPLATES: usize = 8;
/// The most levels in a tree of groups, counting its leaves.
pub const DEEPEST_TREE: usize = 4;

/// The scheduling needs of a job, as templates from which its controller makes groups.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Workload {
    /// The object's identity.
    #[schemars(extend("x-tag" = 1))]
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// The templates.
    #[schemars(extend("x-tag" = 2))]
    pub spec: WorkloadSpec,
}

/// The templates of a Workload. Set exactly one of the two lists. Only a template's minCount can be changed,
/// and that does not reach groups that already exist.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadSpec {
    /// The object that this Workload describes, such as a Job.
    #[schemars(extend("x-tag" = 1))]
    pub controller_ref: Option<ControllerReference>,
    /// Templates for PodGroups. At most 8.
    #[schemars(extend("x-tag" = 2, "x-keys" = ["name"]))]
    #[serde(default)]
    pub pod_group_templates: Vec<PodGroupTemplate>,
    /// Templates for trees of groups, at most 4 levels deep with their leaves. At most 8.
    #[schemars(extend("x-tag" = 3, "x-keys" = ["name"]))]
    #[serde(default)]
    pub composite_pod_group_templates: Vec<CompositePodGroupTemplate>,
}

/// An object in the same namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ControllerReference {
    /// Its API group. Leave it out for the core group.
    #[schemars(extend("x-tag" = 1))]
    #[serde(default)]
    pub api_group: String,
    /// Its kind.
    #[schemars(extend("x-tag" = 2))]
    pub kind: String,
    /// Its name.
    #[schemars(extend("x-tag" = 3))]
    pub name: String,
}

/// What to put in the spec of a PodGroup.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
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
    /// Whether pods are stopped one by one or all together.
    #[schemars(extend("x-tag" = 5))]
    pub disruption_mode: Option<DisruptionMode>,
    /// The group's PriorityClass, which is the same in all templates of the Workload.
    #[schemars(extend("x-tag" = 6))]
    #[serde(default)]
    pub priority_class_name: String,
    /// The value of the PriorityClass, which is the same in all templates of the Workload.
    #[schemars(extend("x-tag" = 7))]
    pub priority: Option<i32>,
    /// Never or PreemptLowerPriority.
    #[schemars(extend("x-tag" = 8))]
    pub preemption_policy: Option<String>,
}

/// What to put in the spec of a CompositePodGroup, and the templates of its children: one or more.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompositePodGroupTemplate {
    /// A DNS label that no other template of the Workload has.
    #[schemars(extend("x-tag" = 1))]
    pub name: String,
    /// Whether the children are placed together or one by one.
    #[schemars(extend("x-tag" = 2))]
    pub scheduling_policy: CompositeSchedulingPolicy,
    /// Where all the pods below the group may go, taken together.
    #[schemars(extend("x-tag" = 3))]
    pub scheduling_constraints: Option<SchedulingConstraints>,
    /// Whether children are stopped one by one or all together.
    #[schemars(extend("x-tag" = 4))]
    pub disruption_mode: Option<DisruptionMode>,
    /// The group's PriorityClass, which is the same in all templates of the Workload.
    #[schemars(extend("x-tag" = 5))]
    #[serde(default)]
    pub priority_class_name: String,
    /// The value of the PriorityClass, which is the same in all templates of the Workload.
    #[schemars(extend("x-tag" = 6))]
    pub priority: Option<i32>,
    /// Never or PreemptLowerPriority.
    #[schemars(extend("x-tag" = 7))]
    pub preemption_policy: Option<String>,
    /// The children that hold pods. At most 8.
    #[schemars(extend("x-tag" = 8, "x-keys" = ["name"]))]
    #[serde(default)]
    pub pod_group_templates: Vec<PodGroupTemplate>,
    /// The children that hold groups. At most 8.
    #[schemars(extend("x-tag" = 9, "x-keys" = ["name"]))]
    #[serde(default)]
    pub composite_pod_group_templates: Vec<CompositePodGroupTemplate>,
}

impl Validate for Workload {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        let (spec, old) = (&self.spec, old.map(|old| &old.spec));
        checks.at("spec", |checks| {
            validate_controller(&spec.controller_ref, old.map(|old| &old.controller_ref), checks);
            checks.union([
                ("podGroupTemplates", !spec.pod_group_templates.is_empty()),
                ("compositePodGroupTemplates", !spec.composite_pod_group_templates.is_empty()),
            ]);
            let mut tree = Tree::default();
            tree.leaves(&spec.pod_group_templates, old.map(|old| &*old.pod_group_templates), checks);
            let old_composites = old.map(|old| &*old.composite_pod_group_templates);
            tree.composites(&spec.composite_pod_group_templates, old_composites, 1, checks);
        });
    }
}

pub(super) fn validate_controller(
    reference: &Option<ControllerReference>,
    old: Option<&Option<ControllerReference>>,
    checks: &mut Checks,
) {
    checks.optional("controllerRef", reference, |checks, reference| {
        if !reference.api_group.is_empty() {
            checks.text_at("apiGroup", &reference.api_group, Format::DnsSubdomain);
        }
        checks.text_at("kind", &reference.kind, Format::PathSegment);
        checks.text_at("name", &reference.name, Format::PathSegment);
    });
    if let Some(old) = old {
        checks.immutable("controllerRef", reference, old);
    }
}

/// What must agree across all the templates of one Workload.
#[derive(Default)]
struct Tree<'a> {
    names: HashSet<&'a str>,
    first: Option<Settings<'a>>,
}

impl<'a> Tree<'a> {
    fn leaves(&mut self, templates: &'a [PodGroupTemplate], old: Option<&'a [PodGroupTemplate]>, checks: &mut Checks) {
        let name = |template: &'a PodGroupTemplate| &*template.name;
        each_template("podGroupTemplates", templates, old, name, checks, |checks, new, old| {
            new.scheduling_policy.validate(old.map(|old| &old.scheduling_policy), checks);
            let old = old.map(|old| settings!(old, &old.resource_claims));
            self.template(&new.name, settings!(new, &new.resource_claims), old, checks);
        });
    }

    fn composites(
        &mut self,
        templates: &'a [CompositePodGroupTemplate],
        old: Option<&'a [CompositePodGroupTemplate]>,
        depth: usize,
        checks: &mut Checks,
    ) {
        let name = |template: &'a CompositePodGroupTemplate| &*template.name;
        each_template("compositePodGroupTemplates", templates, old, name, checks, |checks, new, old| {
            if depth == DEEPEST_TREE {
                return checks
                    .invalid(&new.name, &format!("a tree may have at most {DEEPEST_TREE} levels of templates"));
            }
            new.scheduling_policy.validate(old.map(|old| &old.scheduling_policy), checks);
            self.template(&new.name, settings!(new, &[]), old.map(|old| settings!(old, &[])), checks);
            if new.pod_group_templates.is_empty() && new.composite_pod_group_templates.is_empty() {
                checks.required("must have podGroupTemplates or compositePodGroupTemplates");
            }
            self.leaves(&new.pod_group_templates, old.map(|old| &*old.pod_group_templates), checks);
            let old = old.map(|old| &*old.composite_pod_group_templates);
            self.composites(&new.composite_pod_group_templates, old, depth + 1, checks);
        });
    }

    fn template(&mut self, name: &'a str, settings: Settings<'a>, old: Option<Settings<'a>>, checks: &mut Checks) {
        checks.at("name", |checks| {
            checks.text(name, Format::DnsLabel);
            checks.unique(name, &mut self.names);
        });
        settings.validate(old, checks);
        // v1alpha2 lets templates differ in priority, and what it has stored must stay editable.
        let first = *self.first.get_or_insert(settings);
        let rule = "must be the same in all templates of a Workload";
        if old.is_none() && settings.priority_class_name != first.priority_class_name {
            checks.at("priorityClassName", |checks| checks.invalid(settings.priority_class_name, rule));
        }
        if old.is_none() && settings.priority != first.priority {
            checks.at("priority", |checks| checks.invalid(settings.priority, rule));
        }
    }
}

/// Pairs each template of a list with its old self.
fn each_template<'a, T>(
    field: &str,
    templates: &'a [T],
    old: Option<&'a [T]>,
    name: impl Fn(&'a T) -> &'a str,
    checks: &mut Checks,
    mut check: impl FnMut(&mut Checks, &'a T, Option<&'a T>),
) {
    let old_self = |template: &'a T| old?.iter().find(|old| name(old) == name(template));
    if old.is_some_and(|old| old.len() != templates.len() || templates.iter().any(|new| old_self(new).is_none())) {
        checks.at(field, |checks| checks.forbidden("templates cannot be added or removed"));
    }
    checks.list(field, templates, MOST_TEMPLATES, |checks, template| check(checks, template, old_self(template)));
}
