//! A cluster, with the indexes that find room in it and a trail to undo what was only tried.

use std::ops::ControlFlow;

use foldhash::HashMap;

use crate::cluster::DomainId;
use crate::index::{Rank, RoomIndex};
use crate::resources::{PODS, Room};
use crate::search::Search;
use crate::{Change, Cluster, Group, Lane, NodeId, NodeSet, Outcome, Pod, Text};

/// Up to this many nodes are quicker to look at one by one than to find in the index.
const FEW_NODES: u64 = 64;

/// Finds placements.
#[derive(Default)]
pub struct Planner {
    pub(crate) cluster: Cluster,
    /// The nodes that can take another pod.
    nodes: RoomIndex,
    /// For each topology key that has been asked about, its domains by the room on their nodes.
    domains: HashMap<Text, RoomIndex>,
    /// Nodes whose room has changed since they were indexed. A try that is undone costs the indexes nothing.
    stale: Vec<NodeId>,
    pub(crate) trail: Vec<(Pod, NodeId)>,
}

impl Planner {
    /// Applies one step of the cluster's life.
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::PutNode(node, _) | Change::RemoveNode(node) => {
                // The node has to leave its domains while its labels still say which they are.
                self.reindex(*node, None);
                self.stale.push(*node);
            }
            Change::Occupy(Pod { id, .. }, _) | Change::Vacate(id) => {
                self.stale.extend(self.cluster.position(*id).map(|(_, node)| node));
            }
            Change::PutShape(..) | Change::RemoveShape(_) => {}
        }
        self.cluster.apply(change);
        if let Change::Occupy(_, node) = change {
            self.stale.push(*node);
        }
        if self.stale.len() > 1 << 16 {
            self.refresh();
        }
    }

    /// Decides each group in turn, as if those before it were placed. The cluster is left as it was.
    pub fn decide(&mut self, groups: &[Group], lane: Option<Lane>) -> Vec<Outcome> {
        let mut search = Search::new(self, lane);
        let outcomes = groups.iter().map(|group| search.decide(group)).collect();
        self.undo(0);
        outcomes
    }

    pub(crate) fn place(&mut self, pod: Pod, node: NodeId) {
        self.cluster.count(pod, node, 1);
        self.trail.push((pod, node));
        self.touch(node);
    }

    /// Takes back all but the first `length` pods of the trail.
    pub(crate) fn undo(&mut self, length: usize) {
        while self.trail.len() > length
            && let Some((pod, node)) = self.trail.pop()
        {
            self.cluster.count(pod, node, -1);
            self.touch(node);
        }
    }

    fn touch(&mut self, node: NodeId) {
        if self.stale.last() != Some(&node) {
            self.stale.push(node);
        }
    }

    /// Up to `most` of the nodes in `allowed` that have room for `pod`, in packing order.
    pub(crate) fn candidates(&mut self, pod: Pod, allowed: Option<&NodeSet>, most: usize) -> Vec<NodeId> {
        let size = allowed.unwrap_or(self.cluster.eligible(self.cluster.needs(pod.shape))).len();
        if size > FEW_NODES {
            self.refresh();
        }
        let needs = self.cluster.needs(pod.shape);
        let allowed = allowed.unwrap_or(self.cluster.eligible(needs));
        if size > FEW_NODES {
            let (mut found, mut patience) = (Vec::new(), size);
            let walk = self.nodes.walk(needs.room, |node| {
                if allowed.contains(node) && self.cluster.fits(needs, node) {
                    found.push(node);
                } else {
                    patience -= 1;
                }
                if found.len() == most || patience == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            // A walk that has passed over more nodes than are allowed would have done better to look at those.
            if walk.is_continue() || patience > 0 {
                return found;
            }
        }
        let fitting = allowed.iter().filter(|node| self.cluster.fits(needs, *node));
        let mut ranked: Vec<_> = fitting.map(|node| (self.rank(node), node)).collect();
        ranked.sort_unstable();
        ranked.into_iter().take(most).map(|(_, node)| node).collect()
    }

    /// Up to `most` of the domains of `key` whose nodes have `need` between them, the tightest first.
    pub(crate) fn domains(&mut self, key: &Text, need: Room, most: usize) -> Vec<DomainId> {
        self.refresh();
        let Some(topology) = self.cluster.fleet.topology(key) else { return Vec::new() };
        let index = self.domains.entry(key.clone()).or_insert_with(|| {
            let mut index = RoomIndex::default();
            for (id, domain) in topology.domains() {
                let rooms = domain.nodes.iter().filter_map(|node| self.nodes.rank(node));
                let room = rooms.fold(Room::default(), |sum, rank| sum.zip(rank.room, |a, b| a + b));
                index.set(id, Some(Rank { tier: 0, room }));
            }
            index
        });
        let mut found = Vec::new();
        let _ = index.walk(need, |domain| {
            found.extend(topology.has_domain(domain).then_some(domain));
            if found.len() == most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        found
    }

    /// Packing order: nodes without accelerators, then those with some in use, then whole ones from the smallest.
    /// Within each, the fullest first. So a pod that needs no GPU stays off GPU nodes, and one that does fills a gap
    /// before it breaks into a whole node.
    fn rank(&self, node: NodeId) -> Option<Rank> {
        let usage = self.cluster.usage(node);
        let (room, installed) =
            (self.cluster.catalog.room(&usage.free), self.cluster.catalog.room(&usage.allocatable).accelerators);
        let tier = match installed {
            0 => 0,
            _ if room.accelerators < installed => 1,
            _ => 2,
        };
        (usage.free.get(PODS) > 0).then_some(Rank { tier, room })
    }

    fn refresh(&mut self) {
        while let Some(node) = self.stale.pop() {
            self.reindex(node, self.rank(node));
        }
    }

    fn reindex(&mut self, node: NodeId, rank: Option<Rank>) {
        let old = self.nodes.rank(node);
        if old == rank {
            return;
        }
        self.nodes.set(node, rank);
        let gain = rank.unwrap_or_default().room.zip(old.unwrap_or_default().room, |new, old| new - old);
        for (key, index) in &mut self.domains {
            if let Some(domain) = self.cluster.fleet.domain_of(node, key) {
                let room = index.rank(domain).unwrap_or_default().room.zip(gain, |room, gain| room + gain);
                index.set(domain, Some(Rank { tier: 0, room }));
            }
        }
    }
}
