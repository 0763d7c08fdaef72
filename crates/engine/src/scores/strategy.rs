//! How full a node should be.

use crate::NodeId;
use crate::cluster::{Cluster, Needs};
use crate::index::Rank;
use crate::resources::{PODS, Room};

/// How to choose among nodes that a pod likes equally.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// Keep GPU nodes whole. Nodes without accelerators come first, then those with some in use, then whole ones
    /// from the smallest, and within each the fullest.
    #[default]
    Pack,
    /// The node with the smallest share of its resources in use.
    LeastAllocated,
    /// The node with the largest share in use.
    MostAllocated,
    /// The node whose resources are used most evenly.
    Balanced,
}

/// What it costs to put a pod on a node. Of two that cost the same, the index's order decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost(i64, i64);

const WHOLE: i64 = 10_000;

impl Strategy {
    /// Where a node stands in the index, whatever the pod. `None` if it can take no more pods.
    pub(crate) fn rank(self, cluster: &Cluster, node: NodeId) -> Option<Rank> {
        let (free, all, pods) = rooms(cluster, node);
        let tier = match self {
            Self::Pack if all.accelerators == 0 => 0,
            Self::Pack if free.accelerators < all.accelerators => 1,
            Self::Pack => 1 + all.accelerators,
            Self::LeastAllocated | Self::Balanced => shares(free, all, false).sum::<i64>() * 1024 - pods.min(1023),
            Self::MostAllocated => -shares(free, all, false).sum::<i64>(),
        };
        (pods > 0).then_some(Rank { tier, room: free })
    }

    /// The cost depends on the pod, so the index cannot be ordered by it. It is compared among this many nodes
    /// from the head of the index.
    pub(crate) fn lookahead(self) -> usize {
        if self == Self::Pack { 32 } else { 100 }
    }

    pub(crate) fn cost(self, cluster: &Cluster, needs: &Needs, node: NodeId, rank: Rank) -> Cost {
        let (free, all, pods) = rooms(cluster, node);
        let left = free.zip(needs.room, |free, need| free - need);
        let used = || shares(left, all, needs.room.accelerators > 0);
        match self {
            Self::Pack => Cost(rank.tier, strands(left, all).into()),
            Self::LeastAllocated => Cost(used().sum(), -pods),
            Self::MostAllocated => Cost(-used().sum::<i64>(), 0),
            Self::Balanced => Cost(used().max().unwrap_or(0) - used().min().unwrap_or(0), 0),
        }
    }

    /// Whether no node further down the index can cost less.
    pub(crate) fn is_best(self, cost: Cost) -> bool {
        self == Self::Pack && cost.1 == 0
    }
}

/// What is free, what there is in all, and how many more pods fit.
fn rooms(cluster: &Cluster, node: NodeId) -> (Room, Room, i64) {
    let usage = cluster.usage(node);
    (cluster.catalog.room(&usage.free), cluster.catalog.room(&usage.allocatable), usage.free.get(PODS) as i64)
}

/// How much of each resource is in use, out of [`WHOLE`].
fn shares(free: Room, all: Room, with_accelerators: bool) -> impl Iterator<Item = i64> {
    let resources = [(free.cpu, all.cpu), (free.memory, all.memory), (free.accelerators, all.accelerators)];
    resources.into_iter().take(2 + usize::from(with_accelerators)).map(|(free, all)| WHOLE - WHOLE * free / all.max(1))
}

/// Whether the accelerators that are left would have under half their share of CPU or memory, and so go unused.
fn strands(left: Room, all: Room) -> bool {
    let starved = |rest: i64, total: i64| {
        2 * i128::from(rest) * i128::from(all.accelerators) < i128::from(left.accelerators) * i128::from(total)
    };
    starved(left.cpu, all.cpu) || starved(left.memory, all.memory)
}
