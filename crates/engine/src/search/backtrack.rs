//! Every way to put some pods on some nodes, for when packing fails or leaves a sibling no room.
//!
//! Two symmetries keep it small. Pods that are alike take nodes in ascending order, and of nodes that are alike
//! only the first is tried.

use std::hash::{DefaultHasher, Hash, Hasher};

use foldhash::HashSet;

use super::goal::Goal;
use super::{GLANCE, Region, Rest, Search};
use crate::{Cluster, NodeId, NodeSet, Pod, Text, rules};

/// Beyond this many pods there is no hope of finishing, and the stack has its limits.
const MOST_PODS: usize = 256;

/// All that the pods of one unit can tell nodes apart by, besides their free resources.
#[derive(Default)]
pub(super) struct Symmetry {
    /// One pod for each selection. `None` if some pod can tell by more than that.
    selections: Option<Vec<Pod>>,
    keys: Vec<Text>,
}

impl Symmetry {
    pub(super) fn of(cluster: &Cluster, goal: &Goal<'_>) -> Self {
        let (mut keys, mut unseen) = (Vec::new(), vec![goal]);
        while let Some(goal) = unseen.pop() {
            keys.extend(goal.group.topology.clone());
            unseen.extend(&goal.children);
        }
        keys.sort();
        keys.dedup();
        let mut pods = goal.pods.clone();
        pods.dedup_by(|a, b| cluster.are_alike(*a, *b));
        let solitary = pods.iter().all(|pod| rules::is_solitary(cluster.subject(*pod)));
        pods.dedup_by_key(|pod| cluster.needs(pod.shape).eligible);
        Self { selections: solitary.then_some(pods), keys }
    }

    /// The same for nodes that no pod of the unit can tell apart.
    fn likeness(&self, cluster: &Cluster, node: NodeId) -> u64 {
        let Some(selections) = &self.selections else { return node.into() };
        let mut hasher = DefaultHasher::new();
        cluster.usage(node).free.hash(&mut hasher);
        selections.iter().for_each(|pod| cluster.subject(*pod).eligible().contains(node).hash(&mut hasher));
        self.keys.iter().for_each(|key| cluster.fleet.domain_of(node, key).hash(&mut hasher));
        hasher.finish()
    }
}

struct Board<'a> {
    /// The nodes that have room for any of the pods, the best first.
    nodes: &'a [NodeId],
    region: &'a NodeSet,
    /// The work at which to stop.
    limit: u64,
}

impl<'p> Search<'p> {
    pub(super) fn backtrack(&mut self, pods: &[Pod], needed: usize, region: Region<'_>, rest: Rest<'_, 'p>) -> bool {
        if region.is_none() && !self.could_fit(pods, needed, self.nodes(region)) {
            return false;
        }
        let size = self.nodes(region).len() as usize;
        let limit = self.last_glance.map_or(self.limit, |last| last.min(self.work + GLANCE));
        if pods.len() > MOST_PODS || !self.spend(size) || self.work > limit {
            self.cut_short = true;
            return false;
        }
        let cluster = &self.planner.cluster;
        let kinds: Vec<_> = pods.chunk_by(|a, b| cluster.are_alike(*a, *b)).map(|alike| alike[0]).collect();
        let region: NodeSet = self
            .nodes(region)
            .iter()
            .filter(|node| kinds.iter().any(|pod| cluster.has_room(pod.shape, *node)))
            .collect();
        let mut nodes: Vec<_> = region.iter().collect();
        nodes.sort_by_cached_key(|node| crate::scores::packing::rank(cluster, *node));

        let found = self.descend(&Board { nodes: &nodes, region: &region, limit }, pods, needed, 0, rest);
        // The kinds were tried in one order only.
        self.cut_short |= !found && kinds.len() > 1 && self.depends_on_order(pods);
        found
    }

    /// Decides the first of `pods`, which may take the nodes from `from` on.
    fn descend(&mut self, board: &Board<'_>, pods: &[Pod], needed: usize, from: usize, rest: Rest<'_, 'p>) -> bool {
        let [pod, others @ ..] = pods else { return needed == 0 && rest(self) };
        if needed == 0 {
            return rest(self);
        }
        if needed > pods.len() || (from == 0 && !self.could_fit(pods, needed, board.region)) {
            return false;
        }
        let cluster = &self.planner.cluster;
        let twins = others.iter().take_while(|other| cluster.are_alike(*pod, **other)).count();
        let ascending = twins > 0 && !rules::depends_on_order(cluster.subject(*pod));
        let (start, mut tried) = (self.planner.trail.len(), HashSet::default());
        for (index, node) in board.nodes.iter().copied().enumerate().skip(from) {
            if !self.spend(1) || self.work > board.limit {
                self.cut_short = true;
                return false;
            }
            if self.planner.cluster.admits(*pod, node)
                && tried.insert(self.symmetry.likeness(&self.planner.cluster, node))
            {
                self.planner.place(*pod, node);
                self.work += if ascending { 4 } else { 4 + (board.nodes.len() + pods.len()) as u64 };
                if self.descend(board, others, needed - 1, if ascending { index } else { 0 }, rest) {
                    return true;
                }
                self.planner.undo(start);
            }
        }
        // To leave this pod out and place its twin would be the same as the other way round.
        self.descend(board, &others[twins..], needed, 0, rest)
    }
}
