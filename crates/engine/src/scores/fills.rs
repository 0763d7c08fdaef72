//! Scoring by what is free on a node. These depend on both the pod and the node, so they need a scan.

use super::{Fill, Sample, Taste, packing, scored_tiers};
use crate::cluster::Subject;
use crate::index::scramble;
use crate::{NodeId, NodeSet, rules};

/// The best of `allowed` that admits the pod. A sample starts at a node that `seed` picks.
pub(crate) fn scan(pod: Subject<'_>, allowed: &NodeSet, seed: u32) -> Option<NodeId> {
    let (scoring, tiers) = (&pod.needs.shape.scoring, scored_tiers(pod, allowed).unwrap_or_default());
    let start = allowed.select(scramble(seed).checked_rem(allowed.len() as u32)?)?;
    let mut found = Vec::new();
    for (node, seen) in allowed.range(start..).chain(allowed.range(..start)).zip(1..) {
        found.extend(Some(node).filter(|node| pod.fits(*node) && rules::allow(pod, *node)));
        if scoring.sample.is_some_and(|sample| found.len() >= sought(sample, allowed.len(), seen)) {
            break;
        }
    }
    found.into_iter().min_by_key(|node| {
        let preference = tiers.iter().find(|(_, nodes)| nodes.contains(*node)).map_or(0, |(points, _)| *points);
        let fills: f64 = scoring.fills.iter().map(|fill| 100.0 * fill.weight as f64 * merit(pod, fill, *node)).sum();
        (-(100 * preference + (100.0 * fills) as i64), packing::rank(pod.cluster, *node), *node)
    })
}

fn sought(Sample { percent, count, patience }: Sample, nodes: u64, seen: u32) -> usize {
    let full = (nodes * u64::from(percent) / 100).max(count.into()) as f64;
    let spent = if patience == 0 { 0.0 } else { f64::from(seen) / f64::from(patience) };
    (full * (1.0 - spent * spent)).max(1.0) as usize
}

/// From 0 to 1.
fn merit(pod: Subject<'_>, fill: &Fill, node: NodeId) -> f64 {
    let usage = pod.cluster.usage(node);
    // Each resource's weight, and how much of it the node has, has free, and is asked for.
    let resources = fill.resources.iter().map(|(name, weight)| {
        let id = pod.cluster.catalog.id(name);
        let [all, free, asked] =
            [&usage.allocatable, &usage.free, &pod.needs.requests].map(|it| id.map_or(0, |id| it.get(id)) as f64);
        (*weight as f64, all, free, asked)
    });
    let present = resources.clone().filter(|(_, all, ..)| *all > 0.0);
    let used = present.clone().map(|(weight, all, free, asked)| (weight, ((all - free + asked) / all).min(1.0)));
    match fill.taste {
        Taste::Least => mean(used.map(|(weight, share)| (weight, 1.0 - share))),
        Taste::Most => mean(used),
        Taste::Balanced => {
            let (low, high) = extremes(used.map(|(_, share)| share));
            1.0 - (high - low).max(0.0)
        }
        Taste::Affinity => {
            mean(resources.map(|(weight, all, _, asked)| (weight, f64::from((all > 0.0) == (asked > 0.0)))))
        }
        Taste::Proportion => {
            let (low, high) = extremes(present.map(|(_, _, free, asked)| asked / free.max(1.0)));
            if high > 0.0 { low / high } else { 0.0 }
        }
    }
}

fn mean(weighted: impl Iterator<Item = (f64, f64)>) -> f64 {
    let (weights, sum) =
        weighted.fold((0.0, 0.0), |(weights, sum), (weight, value)| (weights + weight, sum + weight * value));
    sum / f64::max(weights, 1.0)
}

fn extremes(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::MAX, 0.0), |(low, high), value| (low.min(value), high.max(value)))
}
