//! Keeping GPU nodes whole, which decides among the nodes that a pod's scorers leave equal.
//!
//! Nodes without accelerators come first, then those with some in use, then whole ones from the smallest, and within
//! each the fullest.

use crate::NodeId;
use crate::cluster::{Cluster, Needs};
use crate::index::Rank;
use crate::resources::{PODS, Room};

/// Whether a pod strands accelerators depends on the pod, so the index cannot be ordered by it. This many nodes that
/// it would strand them on are passed over in the hope of a better.
pub(crate) const LOOKAHEAD: usize = 32;

/// Where a node stands in the index, whatever the pod. `None` if it can take no more pods.
pub(crate) fn rank(cluster: &Cluster, node: NodeId) -> Option<Rank> {
    let (free, all) = rooms(cluster, node);
    let tier = match all.accelerators {
        0 => 0,
        count if free.accelerators < count => 1,
        count => 1 + count,
    };
    (cluster.usage(node).free.get(PODS) > 0).then_some(Rank { tier, room: free })
}

/// Whether the accelerators that are left would have under half their share of CPU or memory, and so go unused.
pub(crate) fn strands(cluster: &Cluster, needs: &Needs, node: NodeId) -> bool {
    let (free, all) = rooms(cluster, node);
    let left = free.zip(needs.room, |free, need| free - need);
    let starved = |rest: i64, total: i64| {
        2 * i128::from(rest) * i128::from(all.accelerators) < i128::from(left.accelerators) * i128::from(total)
    };
    starved(left.cpu, all.cpu) || starved(left.memory, all.memory)
}

/// What is free, and what there is in all.
fn rooms(cluster: &Cluster, node: NodeId) -> (Room, Room) {
    let usage = cluster.usage(node);
    (cluster.catalog.room(&usage.free), cluster.catalog.room(&usage.allocatable))
}
