//! What a pod would rather have, among the nodes that it may use.
//!
//! A scorer gives points to whole sets of nodes, never node by node. The sets split the nodes into tiers, and the
//! planner's index then finds the best node of the best tier that has one. So preferences come first, and
//! `packing` decides among the nodes that they leave equal. Only `fills` have to go node by node.

mod fills;
mod node_affinity;
pub(crate) mod packing;
mod pod_affinity;
mod spec;
mod spread;
mod taints;

use std::collections::BTreeMap;

use roaring::MultiOps;

pub(crate) use self::fills::scan;
pub use self::spec::{Fill, Sample, Scoring, Taste};
use crate::cluster::{Counts, Handle, Subject};
use crate::{NodeSet, rules};

/// Sets of nodes, each with the points that its nodes get. They may overlap.
type Points = Vec<(NodeSet, i64)>;

type Scorer = fn(Subject<'_>) -> Points;

/// Each scorer's points are scaled to 0–100 and multiplied by its weight.
fn scorers(weights: &Scoring) -> [(i64, Scorer); 4] {
    [
        (weights.taints, taints::points),
        (weights.node_affinity, node_affinity::points),
        (weights.pod_affinity, pod_affinity::points),
        (weights.spread, spread::points),
    ]
}

/// Disjoint sets of nodes by their score.
type Tiers = BTreeMap<i64, NodeSet>;

/// `nodes` in tiers, the most wanted first. `None` if the pod does not mind.
pub(crate) fn tiers(pod: Subject<'_>, nodes: &NodeSet) -> Option<Vec<NodeSet>> {
    scored_tiers(pod, nodes).map(|tiers| tiers.into_values().rev().collect())
}

fn scored_tiers(pod: Subject<'_>, nodes: &NodeSet) -> Option<Tiers> {
    let (mut total, scoring, whole) = (None, &pod.needs.shape.scoring, || Tiers::from([(0, nodes.clone())]));
    for favour in &scoring.favours {
        let favoured = rules::matching_term(&pod.cluster.fleet, &favour.term, nodes);
        total = Some(award(total.unwrap_or_else(whole), &favoured, favour.weight.into()));
    }
    let scorers = scorers(scoring).into_iter().filter(|(weight, _)| *weight > 0);
    for (weight, points) in
        scorers.map(|(weight, scorer)| (weight, scorer(pod))).filter(|(_, points)| !points.is_empty())
    {
        let raw = points.iter().fold(whole(), |tiers, (set, points)| award(tiers, set, *points));
        let Some((lowest, highest)) = raw.keys().next().zip(raw.keys().next_back()).filter(|(low, high)| low < high)
        else {
            continue;
        };
        for (points, set) in raw.iter().skip(1) {
            // Rounding up keeps every tier above the lowest.
            let scaled = (100 * (points - lowest) + (highest - lowest - 1)) / (highest - lowest);
            total = Some(award(total.unwrap_or_else(whole), set, weight * scaled));
        }
    }
    total
}

/// Whether placing such a pod can change the tiers of the next.
pub(crate) fn shift(pod: Subject<'_>) -> bool {
    let is_sought = pod.cluster.census.watchers(pod.member).any(|(_, counts)| matches!(counts, Counts::Seekers(_)));
    is_sought || pod.needs.shape.scoring.scans() || !pod.needs.preferred_pods.is_empty() || !pod.needs.spread.is_empty()
}

fn award(tiers: Tiers, set: &NodeSet, points: i64) -> Tiers {
    let mut next = Tiers::new();
    for (score, nodes) in tiers {
        let inside = &nodes & set;
        for (score, part) in
            [(score, nodes - &inside), (score + points, inside)].into_iter().filter(|(_, part)| !part.is_empty())
        {
            *next.entry(score).or_default() |= part;
        }
    }
    next
}

/// `each` points for every pod that a tally counts in a node's domain.
fn per_pod(pod: Subject<'_>, tally: Handle, each: i64) -> Points {
    let tallies = &pod.cluster.census.tallies;
    let mut by_count = BTreeMap::<i64, Vec<&NodeSet>>::new();
    for (domain, count) in &tallies[tally].by_domain {
        let nodes = pod.cluster.fleet.nodes_in(&tallies.key(tally).key, *domain);
        by_count.entry((*count).into()).or_default().push(nodes);
    }
    by_count.into_iter().map(|(count, domains)| (domains.union(), count * each)).collect()
}
