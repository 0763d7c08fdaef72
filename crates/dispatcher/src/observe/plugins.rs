//! What a pod's profile and annotations add to its shape.

use muster_client::Meta;
use muster_config::{Config, Kind, Policy, PolicyId, Scorer, is_always_on, named};
use muster_engine::{
    Fill, NodeTerm, NodeTerms, Operator, PreferredNodes, Requirement, Sample, Scoring, Selection, Taste, Text,
};

use crate::reason::Reason;

const LAUNCHER: &str = "muster.sh/launcher";
const NODE_MANAGER: &str = "node-manager";
/// A node gets labels with these prefixes for the scorers to find it by. No real label has a space.
pub(super) const HAS_IMAGE: &str = "image ";
pub(super) const AVOIDS: &str = "avoid ";

/// An annotation, under Muster's prefix or Gödel's.
pub(super) fn annotation<'a>(object: &'a Meta, name: &str) -> Option<&'a str> {
    let bare = |key: &'a Text| key.strip_prefix("muster.sh/").or_else(|| key.strip_prefix("godel.bytedance.com/"));
    object.annotations.iter().rev().find(|(key, _)| bare(key) == Some(name)).map(|(_, value)| value.trim())
}

pub(super) fn is_node_managers(pod: &Meta) -> bool {
    annotation(pod, "pod-launcher") == Some(NODE_MANAGER)
}

/// Whether nodes' images are worth their memory.
pub(super) fn scores_images(config: &Config) -> bool {
    config.policies().any(|(_, policy)| policy.scorers.iter().any(|(scorer, _)| *scorer == Scorer::ImageLocality))
}

fn list<'a>(pod: &'a Meta, name: &str) -> impl Iterator<Item = &'a str> {
    annotation(pod, name).into_iter().flat_map(|names| names.split(',')).map(str::trim).filter(|name| !name.is_empty())
}

fn has(key: impl Into<Text>, present: bool) -> Requirement {
    Requirement {
        key: key.into(),
        operator: if present { Operator::Exists } else { Operator::DoesNotExist },
        values: Vec::new(),
    }
}

fn presence(present: &[String], absent: &[String]) -> Vec<Requirement> {
    let keys = present.iter().map(|key| (key, true)).chain(absent.iter().map(|key| (key, false)));
    keys.map(|(key, present)| has(key.as_str(), present)).collect()
}

/// Returns what stops the pod if it asks for a filter that Muster lacks.
pub(super) fn filter(policy: &Policy, pod: &Meta, selection: &mut Selection) -> Option<Reason> {
    if is_node_managers(pod) {
        selection.node_selector.insert(LAUNCHER.into(), NODE_MANAGER.into());
    }
    let asked = || list(pod, "hard-constraints");
    if policy.filters_by_label || asked().any(|name| name == "NodeLabel") {
        let labels = presence(&policy.labels.present_labels, &policy.labels.absent_labels);
        let terms = selection.affinity.get_or_insert_with(|| NodeTerms { any_of: vec![NodeTerm::default()] });
        terms.any_of.iter_mut().for_each(|term| term.labels.extend(labels.iter().cloned()));
    }
    let unknown = asked().find(|name| *name != "NodeLabel" && !is_always_on(name))?;
    Some(Reason::Malformed(format!("the hard constraint {unknown:?}, which Muster cannot evaluate")))
}

pub(super) fn scoring(config: &Config, id: PolicyId, pod: &Meta, images: &[&str]) -> Scoring {
    let policy = config.policy(id);
    let own = list(pod, "soft-constraints").filter_map(|entry| {
        let (name, weight) = entry.split_once(':').unwrap_or((entry, "1"));
        Some((named::<Scorer>(name.trim())?, weight.trim().parse::<u16>().ok()?.max(1)))
    });
    let mut scorers = Vec::<(Scorer, u16)>::new();
    for (scorer, weight) in policy.scorers.iter().copied().chain(own) {
        scorers.retain(|(other, _)| *other != scorer);
        scorers.push((scorer, weight));
    }
    let mut scoring = Scoring { taints: 0, node_affinity: 0, pod_affinity: 0, spread: 0, ..Scoring::default() };
    for (scorer, weight) in scorers.iter().map(|(scorer, weight)| (*scorer, i64::from(*weight))) {
        let mut fill = |taste| {
            let resources = policy.resources(scorer).into_iter().map(|(name, weight)| (name.into(), weight.into()));
            scoring.fills.push(Fill { taste, weight, resources: resources.collect() });
        };
        let mut favour = |wishes: Vec<Requirement>| {
            let each = (100 * weight as usize).div_ceil(wishes.len().max(1)) as i32;
            let terms = wishes.into_iter().map(|wish| NodeTerm { labels: vec![wish], names: Vec::new() });
            scoring.favours.extend(terms.map(|term| PreferredNodes { weight: each, term }));
        };
        match scorer {
            Scorer::TaintToleration => scoring.taints = weight,
            Scorer::NodeAffinity => scoring.node_affinity = weight,
            Scorer::InterPodAffinity => scoring.pod_affinity = weight,
            Scorer::PodTopologySpread => scoring.spread = weight,
            Scorer::NodeResourcesLeastAllocated => fill(Taste::Least),
            Scorer::NodeResourcesMostAllocated => fill(Taste::Most),
            Scorer::NodeResourcesBalancedAllocation => fill(Taste::Balanced),
            Scorer::NodeResourcesAffinity => fill(Taste::Affinity),
            Scorer::AdaptiveCpuToMemRatio => fill(Taste::Proportion),
            Scorer::NodeLabel => {
                favour(presence(&policy.labels.present_labels_preference, &policy.labels.absent_labels_preference))
            }
            Scorer::ImageLocality => favour(images.iter().map(|image| has(image_label(image), true)).collect()),
            Scorer::NodePreferAvoidPods => {
                let owners = pod.owner_references.iter();
                let replicators =
                    owners.filter(|it| it.controller && matches!(&*it.kind, "ReplicaSet" | "ReplicationController"));
                favour(replicators.map(|owner| has(format!("{AVOIDS}{}", owner.uid), false)).collect())
            }
        }
    }
    Scoring { sample: sample(config, id, pod).filter(|_| !scorers.is_empty()), ..scoring }
}

/// The same for `python`, as pods write it, and `docker.io/library/python:latest`, as nodes do.
pub(super) fn image_label(image: &str) -> String {
    let image = image.trim_start_matches("docker.io/").trim_start_matches("library/");
    format!("{HAS_IMAGE}{}", image.trim_end_matches(":latest"))
}

fn sample(config: &Config, id: PolicyId, pod: &Meta) -> Option<Sample> {
    let profile = config.profile(id);
    let increased = Some(profile.increased_percentage_of_nodes_to_score)
        .filter(|percent| *percent > 0 && annotation(pod, "increase-percentage-of-nodes-to-score") == Some("true"));
    let percent = increased.unwrap_or(profile.percentage_of_nodes_to_score);
    let percent = if percent == 0 && config.kind == Kind::Muster { 100 } else { percent };
    let count = match percent {
        0 => 51 + 10 * u32::from(is_node_managers(pod)),
        _ => 1,
    };
    let patience = 600_000u32.checked_div(profile.expected_throughput).map_or(0, |nodes| nodes.max(1));
    (percent < 100 || patience > 0).then_some(Sample { percent, count, patience })
}
