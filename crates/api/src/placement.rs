//! `muster.sh/v1alpha1` Placement.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kind::Column;
use crate::meta::{Lenient, ObjectMeta};
use crate::names::{MUSTER_GROUP, SCHEDULER};
use crate::validation::{Checks, Format, Validate};
use crate::{Kind, Version};

/// A decision to bind a gang or to evict one, stored before the first step and deleted after the last, so that a
/// dispatcher that stops in between can finish it. Only the dispatcher writes Placements.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Placement {
    /// The object's identity.
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// The decision. Cannot be changed.
    pub spec: PlacementSpec,
}

/// Which pods go on which nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlacementSpec {
    /// The namespace of the group and its pods.
    pub namespace: String,
    /// The name of the group.
    pub group: String,
    /// The `schedulerName` of the dispatcher that decided.
    #[serde(default = "default_scheduler")]
    pub scheduler: String,
    /// Its term. Once a Placement of a later one has been stored, this one's are refused.
    pub epoch: i64,
    /// The pods to bind.
    #[serde(default)]
    pub members: Vec<Member>,
    /// The pods to delete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub victims: Vec<Victim>,
}

fn default_scheduler() -> String {
    SCHEDULER.into()
}

/// A pod that is preempted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Victim {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// The pod's UID.
    pub uid: String,
}

/// One pod and its node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    /// The pod's name.
    pub name: String,
    /// The pod's UID.
    pub uid: String,
    /// The node's name.
    pub node: String,
}

impl Validate for Placement {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        checks.at("spec", |checks| {
            checks.text_at("namespace", &self.spec.namespace, Format::DnsLabel);
            checks.text_at("group", &self.spec.group, Format::DnsSubdomain);
            checks.text_at("scheduler", &self.spec.scheduler, Format::DnsSubdomain);
            checks.at("epoch", |checks| checks.at_least(self.spec.epoch, 0));
            checks.list("victims", &self.spec.victims, usize::MAX, |checks, victim| {
                checks.text_at("namespace", &victim.namespace, Format::DnsLabel);
                checks.text_at("name", &victim.name, Format::DnsSubdomain);
                checks.text_at("uid", &victim.uid, Format::NonEmpty);
            });
            checks.list("members", &self.spec.members, usize::MAX, |checks, member| {
                checks.text_at("name", &member.name, Format::DnsSubdomain);
                checks.text_at("uid", &member.uid, Format::NonEmpty);
                checks.text_at("node", &member.node, Format::DnsSubdomain);
            });
        });
        if let Some(old) = old {
            checks.immutable("spec", &self.spec, &old.spec);
        }
    }
}

/// The declaration of Placement.
pub fn kind() -> Kind {
    Kind {
        namespaced: false,
        fence: Some(|it| {
            (it["spec"]["scheduler"].as_str().unwrap_or(SCHEDULER), it["spec"]["epoch"].as_i64().unwrap_or(0))
        }),
        columns: &[
            Column {
                name: "Group",
                description: "The gang being bound.",
                wide: false,
                cell: |it| format!("{}/{}", it["spec"]["namespace"].text(), it["spec"]["group"].text()),
            },
            Column {
                name: "Members",
                description: "The number of pods to bind.",
                wide: false,
                cell: |it| it["spec"]["members"].items().len().to_string(),
            },
        ],
        ..Kind::new(MUSTER_GROUP, "Placement", "placements", vec![Version::of::<Placement>("v1alpha1")])
    }
}
