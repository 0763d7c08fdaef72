//! A profile's plugins for one launcher: the built-ins, those that it names, and their args.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::schema::{Plugin, PluginCollection, PluginSet};
use crate::victims::{Checker, Collection};
use crate::{Kind, Problem, Profile, parse, require};

/// Filters that stand for hard rules, which always apply.
const ALWAYS_ON: [&str; 15] = [
    "InterPodAffinity",
    "PodTopologySpread",
    "PodLauncher",
    "Coscheduling",
    "NodeUnschedulable",
    "NodeResourcesFit",
    "NodePorts",
    "VolumeBinding",
    "NodeAffinity",
    "TaintToleration",
    "NodeVolumeLimits",
    "EBSLimits",
    "GCEPDLimits",
    "AzureDiskLimits",
    "CinderLimits",
];

/// Whether naming this filter changes nothing, since Muster applies it to every pod.
pub fn is_always_on(filter: &str) -> bool {
    ALWAYS_ON.contains(&filter)
}

/// A plugin that gives nodes points.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[allow(missing_docs, reason = "docs/configuration.md describes each")]
pub enum Scorer {
    NodeResourcesLeastAllocated,
    NodeResourcesMostAllocated,
    #[serde(alias = "NodeResourcesBalancedAllocated")]
    NodeResourcesBalancedAllocation,
    NodeResourcesAffinity,
    AdaptiveCpuToMemRatio,
    NodeAffinity,
    TaintToleration,
    NodeLabel,
    ImageLocality,
    NodePreferAvoidPods,
    InterPodAffinity,
    PodTopologySpread,
}

/// A plugin that compares the victims on two nodes.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[allow(missing_docs, reason = "docs/configuration.md describes each")]
pub enum Sorter {
    MinHighestPriority,
    MinPrioritySum,
    LeastVictims,
    LatestEarliestStartTime,
}

/// The plugin of this name.
pub fn named<T: DeserializeOwned>(name: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<Error>::new(name)).ok()
}

/// One resource's weight in a scorer.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[allow(missing_docs, reason = "said above")]
pub struct Resource {
    pub name: String,
    pub weight: u32,
    #[serde(default)]
    resource_type: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResourceArgs {
    #[serde(default)]
    resources: Vec<Resource>,
}

/// The args of NodeResourcesFit.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct FitArgs {
    ignored_resources: Vec<String>,
    ignored_resource_groups: Vec<String>,
}

impl FitArgs {
    /// Whether this is an extended resource that nodes need not have.
    pub fn ignores(&self, resource: &str) -> bool {
        resource.split_once('/').is_some_and(|(group, _)| {
            self.ignored_resources.iter().any(|it| it == resource)
                || self.ignored_resource_groups.iter().any(|it| it == group)
        })
    }
}

/// The args of NodeLabel.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[allow(missing_docs, reason = "the names say it")]
pub struct LabelArgs {
    pub present_labels: Vec<String>,
    pub absent_labels: Vec<String>,
    pub present_labels_preference: Vec<String>,
    pub absent_labels_preference: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ProtectionArgs {
    #[serde(default)]
    preempt_min_interval_seconds: u32,
}

/// The plugins that apply to one launcher's pods in one sub-cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// Each with its weight. A later entry for one scorer replaces an earlier.
    pub scorers: Vec<(Scorer, u16)>,
    /// Whether the filter NodeLabel is on.
    pub filters_by_label: bool,
    /// Its args, and the scorer's.
    pub labels: LabelArgs,
    /// The args of NodeResourcesFit.
    pub fit: FitArgs,
    /// The first decides, and the next breaks its ties.
    pub sorters: Vec<Sorter>,
    /// How long NewlyStartedProtectionChecker protects a pod that does not say.
    pub protection_seconds: u32,
    pub(crate) collections: Vec<Collection>,
    resources: Vec<(Scorer, Vec<Resource>)>,
}

impl Policy {
    /// The resources that a scorer weighs.
    pub fn resources(&self, scorer: Scorer) -> Vec<(&str, u32)> {
        match self.resources.iter().find(|(other, resources)| *other == scorer && !resources.is_empty()) {
            Some((_, resources)) => resources.iter().map(|it| (it.name.as_str(), it.weight)).collect(),
            None if scorer == Scorer::NodeResourcesAffinity => vec![("bytedance.com/sriov.nic", 1)],
            None => vec![("cpu", 1), ("memory", 1)],
        }
    }

    fn built_in(kind: Kind, node_manager: bool) -> Self {
        use {Checker::*, Scorer::*, Sorter::*};
        let godel = [PodLauncher, Preemptibility, NewlyStartedProtection, PriorityValue, Budget];
        let alone = |checker| Collection {
            checkers: vec![checker],
            reject_unsure: checker == PriorityValue,
            ..Collection::default()
        };
        let mut policy = Self::default();
        if kind == Kind::Muster || !node_manager {
            policy.collections = kind.pick(&[PriorityValue][..], &godel).iter().copied().map(alone).collect();
            policy.sorters = vec![MinHighestPriority, MinPrioritySum, LeastVictims, LatestEarliestStartTime];
        }
        if kind == Kind::Muster {
            policy.scorers =
                vec![(TaintToleration, 3), (NodeAffinity, 2), (InterPodAffinity, 2), (PodTopologySpread, 2)];
        }
        policy
    }

    /// Adds to `unknown` the plugins that are passed over.
    pub(crate) fn of(
        kind: Kind,
        profile: &Profile,
        node_manager: bool,
        unknown: &mut BTreeSet<String>,
    ) -> Result<Self, Problem> {
        let (field, set) = if node_manager {
            ("baseNMPlugins", &profile.base_nm_plugins)
        } else {
            ("baseKubeletPlugins", &profile.base_kubelet_plugins)
        };
        let mut policy = Self::built_in(kind, node_manager);
        policy.add(kind, set, unknown).map_err(|problem| problem.under(field))?;
        require(
            distinct(profile.plugin_config.iter().map(|it| &it.name)),
            "pluginConfig",
            "must name each plugin once",
        )?;
        for (field, configs) in
            [("pluginConfig", &profile.plugin_config), ("preemptionPluginConfigs", &profile.preemption_plugin_configs)]
        {
            for (index, config) in configs.iter().enumerate() {
                let (path, mut args) = (format!("{field}[{index}].args"), config.args.clone());
                require(!args.is_null() || field != "pluginConfig", &path, "is required")?;
                args.as_object_mut()
                    .into_iter()
                    .for_each(|args| args.retain(|name, _| name != "apiVersion" && name != "kind"));
                let args = if args.is_null() { serde_json::json!({}) } else { args };
                policy.take_args(&config.name, args, unknown).map_err(|problem| problem.under(&path))?;
            }
        }
        Ok(policy)
    }

    fn add(&mut self, kind: Kind, set: &PluginSet, unknown: &mut BTreeSet<String>) -> Result<(), Problem> {
        for (field, list) in [("filter.plugins", &set.filter), ("score.plugins", &set.score)] {
            require(distinct(list.plugins.iter().map(|it| &it.name)), field, "must name each plugin once")?;
        }
        let filters = set.filter.plugins.iter().map(|plugin| &plugin.name);
        self.filters_by_label = filters.clone().any(|name| name == "NodeLabel");
        unknown.extend(filters.filter(|name| *name != "NodeLabel" && !is_always_on(name)).cloned());
        self.scorers.extend(known(&set.score.plugins, unknown));
        // After the built-ins, which are all that there are, a sorter would never decide anything.
        let place = kind.pick(0, self.sorters.len());
        self.sorters.splice(place..place, known(&set.sorting.plugins, unknown).into_iter().map(|(sorter, _)| sorter));
        if let Some(searching) = &set.victim_searching {
            let read = |it: &PluginCollection| Collection {
                checkers: known(&it.plugins, unknown).into_iter().map(|(checker, _)| checker).collect(),
                quick_pass: it.enable_quick_pass,
                final_pass: it.force_quick_pass,
                reject_unsure: it.reject_not_sure,
            };
            self.collections = searching.plugin_collections.iter().map(read).collect();
        }
        Ok(())
    }

    fn take_args(
        &mut self,
        plugin: &str,
        args: serde_json::Value,
        unknown: &mut BTreeSet<String>,
    ) -> Result<(), Problem> {
        match (plugin, named(plugin)) {
            ("NodeResourcesFit", _) => {
                self.fit = parse(args)?;
                let FitArgs { ignored_resources: names, ignored_resource_groups: groups } = &self.fit;
                require(names.iter().all(|it| it.contains('/')), "ignoredResources", "must be like example.com/nic")?;
                require(
                    !groups.iter().any(|it| it.contains('/')),
                    "ignoredResourceGroups",
                    "must be like example.com",
                )?;
            }
            ("NodeLabel", _) => {
                self.labels = parse(args)?;
                let labels = self.labels.present_labels.iter().chain(&self.labels.absent_labels);
                require(distinct(labels), "absentLabels", "must not repeat a label of its own or of presentLabels")?;
            }
            ("NewlyStartedProtectionChecker" | "StartRecently", _) => {
                self.protection_seconds = parse::<ProtectionArgs>(args)?.preempt_min_interval_seconds
            }
            (_, Some(scorer)) if plugin.starts_with("NodeResources") => {
                let ResourceArgs { resources } = parse(args)?;
                for (index, resource) in resources.iter().enumerate() {
                    require(
                        (1..=100).contains(&resource.weight),
                        &format!("resources[{index}].weight"),
                        "must be from 1 to 100",
                    )?;
                }
                self.resources.push((scorer, resources));
            }
            _ => {
                parse::<std::collections::BTreeMap<String, IgnoredAny>>(args)?;
                unknown.insert(plugin.into());
            }
        }
        Ok(())
    }
}

fn known<T: DeserializeOwned>(plugins: &[Plugin], unknown: &mut BTreeSet<String>) -> Vec<(T, u16)> {
    unknown
        .extend(plugins.iter().filter(|plugin| named::<T>(&plugin.name).is_none()).map(|plugin| plugin.name.clone()));
    plugins.iter().filter_map(|plugin| Some((named(&plugin.name)?, plugin.weight.max(1)))).collect()
}

pub(crate) fn distinct<'a>(mut names: impl Iterator<Item = &'a String>) -> bool {
    let mut seen = BTreeSet::new();
    names.all(|name| seen.insert(name))
}
