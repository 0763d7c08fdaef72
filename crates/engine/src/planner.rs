//! A cluster, with the indexes that find room in it and a trail to undo what was only tried.

use std::borrow::Cow;
use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};

use crate::cluster::{DomainId, Subject};
use crate::index::{Rank, RoomIndex};
use crate::resources::Room;
use crate::scores::{self, packing};
use crate::search::Search;
use crate::{Change, Cluster, Group, Lane, NodeId, NodeSet, Outcome, Pod, PodId, Text, rules};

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
    /// The pods that are taken as gone.
    pub(crate) lifted: HashSet<PodId>,
}

impl Planner {
    /// The stack that [`Planner::decide`] needs for the largest tree that the dispatcher sends.
    pub const STACK_BYTES: usize = 256 << 20;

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
            _ => {}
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
        self.lift(&self.lifted.iter().copied().collect::<Vec<_>>(), false);
        outcomes
    }

    /// The same or, if they are to be kept `apart`, each as if it were the only one.
    pub fn decide_batch(&mut self, groups: &[Group], lane: Option<Lane>, apart: bool) -> Vec<Outcome> {
        groups.chunks(if apart { 1 } else { usize::MAX }).flat_map(|groups| self.decide(groups, lane)).collect()
    }

    /// Takes pods off their nodes, or puts them back.
    pub(crate) fn lift(&mut self, pods: &[PodId], off: bool) {
        for id in pods {
            if let Some((pod, node)) = self.cluster.position(*id)
                && if off { self.lifted.insert(*id) } else { self.lifted.remove(id) }
            {
                self.cluster.count(pod, node, if off { -1 } else { 1 }, None);
                self.touch(node);
            }
        }
    }

    pub(crate) fn place(&mut self, pod: Pod, node: NodeId) {
        self.cluster.count(pod, node, 1, None);
        self.trail.push((pod, node));
        self.touch(node);
    }

    /// Takes back all but the first `length` pods of the trail.
    pub(crate) fn undo(&mut self, length: usize) {
        while self.trail.len() > length
            && let Some((pod, node)) = self.trail.pop()
        {
            self.cluster.count(pod, node, -1, None);
            self.touch(node);
        }
    }

    fn touch(&mut self, node: NodeId) {
        if self.stale.last() != Some(&node) {
            self.stale.push(node);
        }
    }

    /// Up to `most` of the nodes in `region` that every rule lets `pod` onto, the best first.
    pub(crate) fn candidates(&mut self, pod: Pod, region: Option<&NodeSet>, most: usize) -> Vec<NodeId> {
        if region.is_none_or(|nodes| nodes.len() > FEW_NODES) {
            self.refresh();
        }
        let (seed, pod) = (pod.id.0 as u32, self.cluster.subject(pod));
        let mut allowed = Cow::Borrowed(pod.eligible());
        for limit in [region, rules::shortlist(pod).as_ref()].into_iter().flatten() {
            allowed = Cow::Owned(&*allowed & limit);
        }
        if pod.needs.shape.scoring.scans() {
            return scores::scan(pod, &allowed, seed).into_iter().collect();
        }
        let Some(tiers) = scores::tiers(pod, &allowed) else { return self.best_of(pod, &allowed, most) };
        let mut found = Vec::new();
        for tier in tiers {
            found.extend(self.best_of(pod, &tier, most - found.len()));
            if found.len() == most {
                break;
            }
        }
        found
    }

    fn best_of(&self, pod: Subject<'_>, allowed: &NodeSet, most: usize) -> Vec<NodeId> {
        let admits = |node: &NodeId| pod.fits(*node) && rules::allow(pod, *node);
        let appraise = |node, rank: Rank| ((rank.tier, packing::strands(&self.cluster, pod.needs, node)), rank, node);
        let (mut found, mut certain) = (Vec::new(), 0);
        // A walk that has passed over more nodes than are allowed would have done better to look at those.
        let mut patience = Some(allowed.len()).filter(|size| *size > FEW_NODES).unwrap_or(0);
        let _ = self.nodes.walk(pod.needs.room, |node| {
            match self.nodes.rank(node).filter(|_| patience > 0 && allowed.contains(node) && admits(&node)) {
                Some(rank) => {
                    found.push(appraise(node, rank));
                    certain += usize::from(!found[found.len() - 1].0.1);
                }
                None => patience = patience.saturating_sub(1),
            }
            let enough = certain == most || found.len() >= most.saturating_add(packing::LOOKAHEAD);
            if enough || patience == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        if patience == 0 {
            let ranked = allowed
                .iter()
                .filter(admits)
                .filter_map(|node| Some(appraise(node, packing::rank(&self.cluster, node)?)));
            found = ranked.collect();
        }
        found.sort_unstable();
        found.into_iter().take(most).map(|(.., node)| node).collect()
    }

    /// Up to `most` of the domains of `key` that reach into `region` and have `need`, the tightest first.
    pub(crate) fn domains(&mut self, key: &Text, region: Option<&NodeSet>, need: Room, most: usize) -> Vec<DomainId> {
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
        if let Some(region) = region {
            found.extend(NodeSet::from_iter(region.iter().filter_map(|node| topology.domain_of(node))));
            found.retain(|domain| index.rank(*domain).unwrap_or_default().room.covers(need));
            found.sort_by_key(|domain| index.rank(*domain));
            found.truncate(most);
        } else {
            let _ = index.walk(need, |domain| {
                found.extend(topology.has_domain(domain).then_some(domain));
                if found.len() == most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
        }
        found
    }

    fn refresh(&mut self) {
        while let Some(node) = self.stale.pop() {
            self.reindex(node, packing::rank(&self.cluster, node));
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
