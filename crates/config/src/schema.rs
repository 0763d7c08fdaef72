//! The file's fields, with every default filled in.

#![allow(missing_docs, reason = "docs/configuration.md describes each field")]

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct File {
    pub api_version: String,
    pub kind: Kind,
    pub godel_scheduler_name: String,
    pub scheduler_name: String,
    pub sub_cluster_key: String,
    pub scheduler_renew_interval_seconds: u32,
    pub reservation_time_out_seconds: i32,
    pub policies_on_templates: bool,
    pub planner_namespaces: Vec<String>,
    pub leader_election: LeaderElection,
    pub client_connection: ClientConnection,
    pub healthz_bind_address: Option<SocketAddr>,
    pub metrics_bind_address: Option<SocketAddr>,
    #[serde(default, skip_serializing)]
    pub enable_profiling: bool,
    #[serde(default, skip_serializing)]
    pub enable_contention_profiling: bool,
    #[serde(rename = "Tracer")]
    pub tracer: Tracer,
    pub default_profile: Profile,
    pub sub_cluster_profiles: Vec<Profile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    #[serde(rename = "MusterConfiguration")]
    Muster,
    #[serde(rename = "GodelSchedulerConfiguration")]
    Godel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LeaderElection {
    pub leader_elect: bool,
    pub lease_duration: Period,
    pub renew_deadline: Period,
    pub retry_period: Period,
    pub resource_lock: Lock,
    pub resource_namespace: String,
    pub resource_name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lock {
    Leases,
}

/// A duration as Go writes it, such as `1m30s`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let duration = text.parse::<jiff::SignedDuration>().ok().and_then(|it| Duration::try_from(it).ok());
        let duration = duration.filter(|duration| duration.as_secs() <= 24 * 3600);
        duration.map(Self).ok_or_else(|| format!("{text:?} is not a duration of up to 24h, such as 15s or 1m30s"))
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        format!("{:?}", period.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClientConnection {
    pub kubeconfig: String,
    pub qps: f64,
    pub burst: u32,
    #[serde(default, skip_serializing)]
    pub content_type: String,
    #[serde(default, skip_serializing)]
    pub accept_content_types: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub struct Tracer {
    pub tracer: Exporter,
    pub cluster_name: String,
    #[serde(rename = "IDCName")]
    pub idc_name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Exporter {
    /// None but what the `OTEL_*` variables ask for.
    Noop,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Profile {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sub_cluster_name: String,
    pub percentage_of_nodes_to_score: u32,
    pub increased_percentage_of_nodes_to_score: u32,
    pub expected_throughput: u32,
    pub unit_initial_backoff_seconds: u32,
    pub unit_max_backoff_seconds: u32,
    pub back_off_when_idle: bool,
    pub block_queue: bool,
    pub unit_queue_sort_plugin: QueueSortPlugin,
    pub attempt_impact_factor_on_priority: f64,
    pub disable_preemption: bool,
    pub candidates_select_policy: Candidates,
    pub better_select_policies: Vec<LevelSearch>,
    pub max_waiting_deletion_duration: u32,
    pub base_kubelet_plugins: PluginSet,
    #[serde(rename = "baseNMPlugins")]
    pub base_nm_plugins: PluginSet,
    pub plugin_config: Vec<PluginConfig>,
    pub preemption_plugin_configs: Vec<PluginConfig>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueueSortPlugin {
    pub name: QueueSort,
    #[serde(default, skip_serializing)]
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum QueueSort {
    #[serde(rename = "DefaultUnitQueueSort")]
    LargestFirst,
    #[serde(rename = "FCFS")]
    OldestFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Candidates {
    Random,
    Best,
    Better,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LevelSearch {
    Ascending,
    Dichotomy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PluginSet {
    pub filter: Plugins,
    pub score: Plugins,
    pub sorting: Plugins,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub victim_searching: Option<VictimSearching>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Plugins {
    pub plugins: Vec<Plugin>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plugin {
    pub name: String,
    #[serde(default)]
    pub weight: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct VictimSearching {
    pub plugin_collections: Vec<PluginCollection>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PluginCollection {
    pub plugins: Vec<Plugin>,
    pub enable_quick_pass: bool,
    pub force_quick_pass: bool,
    pub reject_not_sure: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PluginConfig {
    pub name: String,
    #[serde(default)]
    pub args: Value,
}
