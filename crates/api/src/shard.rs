//! `muster.sh/v1alpha1` Shard.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::kind::Column;
use crate::meta::{Lenient, ObjectMeta, Time};
use crate::names::MUSTER_GROUP;
use crate::validation::{Checks, Validate};
use crate::{Kind, Version};

/// The path of all Shards.
pub const SHARDS: &str = "/apis/muster.sh/v1alpha1/shards";

/// A shard that is connected to the dispatcher. The dispatcher writes these for people to read, and nothing acts on
/// them.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shard {
    /// The object's identity.
    #[serde(default)]
    pub metadata: ObjectMeta,
    /// The sub-clusters that it serves, where the default one is the empty name. None means all.
    #[serde(default)]
    pub sub_clusters: Vec<String>,
    /// The number of units that it was deciding.
    #[serde(default)]
    pub deciding: i64,
    /// The number that it had been given since it joined.
    #[serde(default)]
    pub decided: i64,
    /// When it was last heard from.
    pub last_heartbeat_time: Option<Time>,
}

impl Validate for Shard {
    fn validate(&self, _: Option<&Self>, checks: &mut Checks) {
        checks.at("deciding", |checks| checks.at_least(self.deciding, 0));
        checks.at("decided", |checks| checks.at_least(self.decided, 0));
    }
}

fn sub_clusters(shard: &serde_json::Value) -> String {
    let names = shard["subClusters"].items().iter().map(|name| if name == "" { "<default>" } else { name.text() });
    Some(names.collect::<Vec<_>>().join(",")).filter(|names| !names.is_empty()).unwrap_or("<all>".into())
}

/// The declaration of Shard.
pub fn kind() -> Kind {
    Kind {
        namespaced: false,
        columns: &[
            Column { name: "Sub-clusters", description: "Those that it serves.", wide: false, cell: sub_clusters },
            Column {
                name: "Deciding",
                description: "The units that it was deciding.",
                wide: false,
                cell: |it| it["deciding"].as_i64().unwrap_or(0).to_string(),
            },
            Column {
                name: "Decided",
                description: "The units that it had been given.",
                wide: false,
                cell: |it| it["decided"].as_i64().unwrap_or(0).to_string(),
            },
            Column {
                name: "Heartbeat",
                description: "When it was last heard from.",
                wide: false,
                cell: |it| it["lastHeartbeatTime"].text().into(),
            },
        ],
        ..Kind::new(MUSTER_GROUP, "Shard", "shards", vec![Version::of::<Shard>("v1alpha1")])
    }
}
