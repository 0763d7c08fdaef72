//! The scheduler's configuration: a MusterConfiguration or a GodelSchedulerConfiguration. They have one schema, and
//! differ in their defaults.

mod defaults;
mod plugins;
mod schema;
mod victims;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_api::validation::Format;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use crate::plugins::{LabelArgs, Policy, Scorer, Sorter, is_always_on, named};
pub use crate::schema::{Candidates, ClientConnection, File, Kind, LeaderElection, LevelSearch, Profile, QueueSort};
pub use crate::victims::{Objections, Verdict};

/// With the default one and two launchers each, their policies can be the bits of a `u64`.
const MOST_SUB_CLUSTER_PROFILES: usize = 31;
const MOST_BYTES: usize = 1 << 20;

/// A configuration that has been checked.
#[derive(Clone, Debug)]
pub struct Config {
    file: File,
    /// For each profile in turn, the default first: its kubelet's, and then its node manager's.
    policies: Vec<Policy>,
    warnings: Vec<String>,
}

/// Names one profile's policy for one launcher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PolicyId(u8);

/// What is wrong, and where.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{path}{}{message}", if path.is_empty() { "" } else { ": " })]
pub struct Problem {
    path: String,
    message: String,
}

/// A file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}", .0.display(), .1)]
pub struct Error(PathBuf, Problem);

impl PolicyId {
    /// A different bit for each.
    pub fn bit(self) -> u64 {
        1 << self.0
    }
}

impl Problem {
    fn whole(message: impl ToString) -> Self {
        Self { path: String::new(), message: message.to_string() }
    }

    fn under(self, parent: &str) -> Self {
        Self { path: format!("{parent}{}{}", if self.path.is_empty() { "" } else { "." }, self.path), ..self }
    }
}

fn require(holds: bool, path: &str, message: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem { path: path.into(), message: message.into() }) }
}

fn require_format(value: &str, path: &str, format: Format) -> Result<(), Problem> {
    require(format.accepts(value), path, format.rule())
}

fn parse<T: DeserializeOwned>(value: Value) -> Result<T, Problem> {
    let plain_words = [
        ("expected u16", "expected a whole number from 0 to 65535"),
        ("expected u32", "expected a whole number, 0 or more"),
        ("invalid socket address syntax", "must be IP:port, :port or an IP"),
    ];
    serde_path_to_error::deserialize(value).map_err(|error| Problem {
        path: error.path().to_string().trim_start_matches('.').into(),
        message: plain_words.iter().fold(error.inner().to_string(), |text, (term, words)| text.replace(term, words)),
    })
}

impl Default for Config {
    fn default() -> Self {
        let file = json!({ "apiVersion": Kind::Muster.api_version(), "kind": Kind::Muster });
        Self::from_value(file).expect("the defaults are valid")
    }
}

impl std::ops::Deref for Config {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Config {
    /// Reads a YAML or JSON file.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path).map_err(Problem::whole);
        text.and_then(|text| Self::from_text(&text)).map_err(|problem| Error(path.into(), problem))
    }

    /// Reads YAML or JSON.
    pub fn from_text(text: &str) -> Result<Self, Problem> {
        require(text.len() <= MOST_BYTES, "", "is larger than 1 MiB")?;
        let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
        let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options).map_err(Problem::whole)?;
        let [document] = documents.try_into().map_err(|_| Problem::whole("must have exactly one YAML document"))?;
        Self::from_value(document)
    }

    fn from_value(given: Value) -> Result<Self, Problem> {
        require(given["kind"].is_string(), "kind", "must be MusterConfiguration or GodelSchedulerConfiguration")?;
        let kind: Kind = parse(given["kind"].clone()).map_err(|problem| problem.under("kind"))?;
        require(given["apiVersion"] == kind.api_version(), "apiVersion", &format!("must be {}", kind.api_version()))?;
        let file: File = parse(defaults::fill(kind, given))?;
        check(&file)?;

        let (mut policies, mut unknown) = (Vec::new(), BTreeSet::new());
        for (index, profile) in [&file.default_profile].into_iter().chain(&file.sub_cluster_profiles).enumerate() {
            let path =
                index.checked_sub(1).map_or("defaultProfile".into(), |index| format!("subClusterProfiles[{index}]"));
            check_profile(kind, profile, index > 0).map_err(|problem| problem.under(&path))?;
            for node_manager in [false, true] {
                policies.push(Policy::of(kind, profile, node_manager, &mut unknown).map_err(|it| it.under(&path))?);
            }
        }
        let connection = &file.client_connection;
        let idle = [
            ("subClusterProfiles without subClusterKey", file.sub_cluster_key.is_empty() && policies.len() > 2),
            (
                "a victim checker after PriorityValueChecker in one collection",
                policies.iter().any(Policy::has_unasked_checker),
            ),
            ("enableProfiling", file.enable_profiling),
            ("enableContentionProfiling", file.enable_contention_profiling),
            ("clientConnection.contentType", !matches!(&*connection.content_type, "" | "application/json")),
            (
                "clientConnection.acceptContentTypes",
                !matches!(&*connection.accept_content_types, "" | "application/json"),
            ),
        ];
        let idle =
            idle.into_iter().filter(|(_, is_set)| *is_set).map(|(field, _)| format!("{field} has no effect in Muster"));
        let unknown = unknown.into_iter().map(|name| format!("the plugin {name} or its args have no effect in Muster"));
        Ok(Self { warnings: idle.chain(unknown).collect(), file, policies })
    }

    /// The file, with its defaults filled in. It loads to the same configuration.
    pub fn to_yaml(&self) -> String {
        serde_saphyr::to_string(&self.file).expect("plain data can be written")
    }

    /// One line for each setting that has no effect.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The policy for a pod in this sub-cluster.
    pub fn policy_id(&self, sub_cluster: &str, node_manager: bool) -> PolicyId {
        let named = self.sub_cluster_profiles.iter().position(|profile| profile.sub_cluster_name == sub_cluster);
        PolicyId(2 * named.map_or(0, |index| index as u8 + 1) + u8::from(node_manager))
    }

    /// A policy's plugins.
    pub fn policy(&self, id: PolicyId) -> &Policy {
        &self.policies[usize::from(id.0)]
    }

    /// Every policy.
    pub fn policies(&self) -> impl Iterator<Item = (PolicyId, &Policy)> {
        (0..).map(PolicyId).zip(&self.policies)
    }

    /// The profile that a policy is part of.
    pub fn profile(&self, id: PolicyId) -> &Profile {
        usize::from(id.0 / 2).checked_sub(1).map_or(&self.default_profile, |index| &self.sub_cluster_profiles[index])
    }

    /// How often a refused unit is tried even if nothing could have helped it.
    pub fn refresh(&self) -> Duration {
        Duration::from_secs(self.kind.pick(300, 60))
    }
}

impl Profile {
    /// How long a unit waits after this many refusals.
    pub fn backoff(&self, refusals: u32) -> Duration {
        let seconds = u64::from(self.unit_initial_backoff_seconds) << refusals.saturating_sub(1).min(31);
        Duration::from_secs(seconds.min(self.unit_max_backoff_seconds.into()))
    }
}

fn check(file: &File) -> Result<(), Problem> {
    require_format(&file.scheduler_name, "schedulerName", Format::DnsSubdomain)?;
    require(file.scheduler_name.len() <= 63, "schedulerName", "must have at most 63 characters")?;
    let election = &file.leader_election;
    if election.leader_elect {
        let [lease, renew, retry] =
            [election.lease_duration, election.renew_deadline, election.retry_period].map(|it| it.0);
        require(retry.as_millis() >= 10, "leaderElection.retryPeriod", "must be at least 10ms")?;
        require(renew > retry.mul_f64(1.2), "leaderElection.renewDeadline", "must be more than 1.2 times retryPeriod")?;
        require(lease >= renew, "leaderElection.leaseDuration", "must be at least renewDeadline")?;
        require_format(&election.resource_name, "leaderElection.resourceName", Format::DnsSubdomain)?;
        require_format(&election.resource_namespace, "leaderElection.resourceNamespace", Format::DnsLabel)?;
    }
    for (index, namespace) in file.planner_namespaces.iter().enumerate() {
        require_format(namespace, &format!("plannerNamespaces[{index}]"), Format::DnsLabel)?;
    }
    if !file.sub_cluster_key.is_empty() {
        require_format(&file.sub_cluster_key, "subClusterKey", Format::QualifiedName)?;
    }
    if let Some((health, metrics)) = file.healthz_bind_address.zip(file.metrics_bind_address) {
        let overlap = health.port() == metrics.port() && health.ip().is_unspecified() != metrics.ip().is_unspecified();
        require(!overlap, "metricsBindAddress", "must be the same as healthzBindAddress, or have another port")?;
    }
    let qps = file.client_connection.qps;
    require(!(0.0..0.01).contains(&qps), "clientConnection.qps", "must be at least 0.01, or negative for no limit")?;
    let (profiles, path) = (&file.sub_cluster_profiles, "subClusterProfiles");
    require(profiles.len() <= MOST_SUB_CLUSTER_PROFILES, path, "must have at most 31 entries")?;
    require(
        plugins::distinct(profiles.iter().map(|it| &it.sub_cluster_name)),
        path,
        "must each have their own subClusterName",
    )
}

fn check_profile(kind: Kind, profile: &Profile, is_named: bool) -> Result<(), Problem> {
    let (initial, impact) = (profile.unit_initial_backoff_seconds, profile.attempt_impact_factor_on_priority);
    require(!is_named || !profile.sub_cluster_name.is_empty(), "subClusterName", "is required")?;
    require(profile.percentage_of_nodes_to_score <= 100, "percentageOfNodesToScore", "must be from 0 to 100")?;
    require(
        profile.increased_percentage_of_nodes_to_score <= 100,
        "increasedPercentageOfNodesToScore",
        "must be from 0 to 100",
    )?;
    require(initial > 0, "unitInitialBackoffSeconds", "must be more than 0")?;
    require(
        profile.unit_max_backoff_seconds >= initial,
        "unitMaxBackoffSeconds",
        "must be at least unitInitialBackoffSeconds",
    )?;
    let (is_valid, rule) = kind.pick((impact >= 0.0, "must be 0 or more"), (impact > 0.0, "must be more than 0"));
    require(is_valid, "attemptImpactFactorOnPriority", rule)?;
    require(
        !profile.better_select_policies.is_empty(),
        "betterSelectPolicies",
        "must list Ascending, Dichotomy or both",
    )
}
