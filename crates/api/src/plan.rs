//! Ciena's ScheduleTrigger and SchedulePlan.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kind::{Column, Status};
use crate::meta::{Lenient, ObjectMeta};
use crate::validation::{Checks, Format, Validate};
use crate::{Kind, Version};

/// The API group of both kinds, and the prefix of their labels.
pub const GROUP: &str = "planner.ciena.io";
/// The label that names a pod set, on its pods, its trigger and its plan.
pub const POD_SET: &str = "planner.ciena.io/pod-set";
/// The label on a trigger that says after how long without a new pod the set is released.
pub const QUIET_TIME: &str = "planner.ciena.io/quiet-time";
/// The state of a trigger that releases its set.
pub const SCHEDULE: &str = "Schedule";
const MOST_ENTRIES: usize = 20_000;

/// Holds back the pods that share its label planner.ciena.io/pod-set, or releases them.
#[derive(Deserialize, JsonSchema)]
pub struct ScheduleTrigger {
    /// The object's identity.
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// What is to happen to the pods.
    pub spec: ScheduleTriggerSpec,
    /// Always empty.
    pub status: Option<NoStatus>,
}

/// What is to happen to a pod set.
#[derive(Deserialize, JsonSchema)]
pub struct ScheduleTriggerSpec {
    /// Planning keeps its pods pending. Schedule releases them.
    pub state: String,
}

/// Where the pods of a pod set should go. An entry is followed only if its pod fits there.
#[derive(Deserialize, JsonSchema)]
pub struct SchedulePlan {
    /// The object's identity. Its name says which set it is for.
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// The plan.
    pub spec: SchedulePlanSpec,
    /// Always empty.
    pub status: Option<NoStatus>,
}

/// The entries of a plan.
#[derive(Default, Deserialize, JsonSchema)]
pub struct SchedulePlanSpec {
    /// At most one for each pod.
    pub plan: Vec<PlanEntry>,
}

/// One pod's place.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PlanEntry {
    /// The pod's name.
    pub pod: String,
    /// The node's name.
    pub node: String,
}

/// A status with no fields.
#[derive(Deserialize, JsonSchema)]
pub struct NoStatus {}

impl Validate for ScheduleTrigger {
    fn validate(&self, _: Option<&Self>, checks: &mut Checks) {
        checks.at("spec.state", |checks| checks.one_of(&self.spec.state, &["Planning", SCHEDULE]));
    }
}

impl Validate for SchedulePlan {
    fn validate(&self, _: Option<&Self>, checks: &mut Checks) {
        let mut pods = HashSet::new();
        checks.list("spec.plan", &self.spec.plan, MOST_ENTRIES, |checks, entry| {
            checks.text_at("pod", &entry.pod, Format::DnsSubdomain);
            checks.at("pod", |checks| checks.unique(&entry.pod, &mut pods));
            checks.text_at("node", &entry.node, Format::DnsSubdomain);
        });
    }
}

/// The name of a pod set's plan. It ends in an FNV-1a hash, written in letters and digits that spell no word.
pub fn plan_name(namespace: &str, set: &str) -> String {
    let hash = crate::names::hash([namespace, set]).to_string();
    let suffix: String = hash.bytes().map(|digit| char::from(b"456789bcdf"[usize::from(digit - b'0')])).collect();
    // A label's value may have what a name may not.
    let stem = if Format::DnsSubdomain.accepts(set) { set.into() } else { set.to_lowercase().replace(['_', '.'], "-") };
    format!("{stem}-{suffix}")
}

fn label(object: &Value, name: &str) -> String {
    object["metadata"]["labels"][name].text().into()
}

fn entries(plan: &Value) -> String {
    let entries = plan["spec"]["plan"].items().iter().map(|it| format!("{}={}", it["pod"].text(), it["node"].text()));
    entries.collect::<Vec<_>>().join(",")
}

/// The declarations of both kinds.
pub fn kinds() -> [Kind; 2] {
    const SET: Column = Column { name: "PodSet", description: "Its set.", wide: false, cell: |it| label(it, POD_SET) };
    [
        Kind {
            short_names: &["st"],
            status: Status::Subresource,
            columns: &[
                Column {
                    name: "State",
                    description: "Whether the set is released.",
                    wide: false,
                    cell: |it| it["spec"]["state"].text().into(),
                },
                SET,
                Column {
                    name: "QuietTime",
                    description: "How long it waits for more pods.",
                    wide: true,
                    cell: |it| label(it, QUIET_TIME),
                },
            ],
            ..Kind::new(GROUP, "ScheduleTrigger", "scheduletriggers", vec![Version::of::<ScheduleTrigger>("v1alpha1")])
        },
        Kind {
            short_names: &["sp"],
            status: Status::Subresource,
            columns: &[SET, Column { name: "Plan", description: "Each pod's node.", wide: true, cell: entries }],
            ..Kind::new(GROUP, "SchedulePlan", "scheduleplans", vec![Version::of::<SchedulePlan>("v1alpha1")])
        },
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_plan_is_named_as_cienas_planners_name_it() {
        assert_eq!(super::plan_name("default", "planner-podset"), "planner-podset-d4cd7dc68");
        assert!(super::plan_name("default", "My_Set").starts_with("my-set-"));
    }
}
