//! Each pod to its best node, with no looking back. For pods that are all alike nothing does better.

use super::{Region, Rest, Search};
use crate::resources::Room;
use crate::{Pod, rules, scores};

impl<'p> Search<'p> {
    /// Tries ways of placing `needed` of `pods`, until the `rest` succeeds with one.
    pub(super) fn place_pods(&mut self, pods: &[Pod], needed: usize, region: Region<'_>, rest: Rest<'_, 'p>) -> bool {
        // In the whole cluster packing is quicker than the bound, since it has the index.
        if needed > pods.len()
            || region.is_some_and(|nodes| !self.could_fit(pods, needed, nodes))
            || !self.spend(needed)
        {
            return false;
        }
        self.pack_enough(pods, needed, region, rest)
            || self.pack_together(pods, needed, region, rest)
            || self.backtrack(pods, needed, region, rest)
    }

    fn pack_enough(&mut self, pods: &[Pod], needed: usize, region: Region<'_>, rest: Rest<'_, 'p>) -> bool {
        let start = self.planner.trail.len();
        self.pack(pods, region, needed);
        if self.planner.trail.len() - start == needed {
            self.reward_progress();
            if rest(self) {
                return true;
            }
        }
        self.planner.undo(start);
        false
    }

    /// Pods that want only each other follow the first into its domain, so each domain gets a try.
    fn pack_together(&mut self, pods: &[Pod], needed: usize, region: Region<'_>, rest: Rest<'_, 'p>) -> bool {
        let cluster = &self.planner.cluster;
        let keys = pods.last().into_iter().flat_map(|pod| rules::self_attractions(cluster.subject(*pod)));
        for key in keys.cloned().collect::<Vec<_>>() {
            let rooms: Vec<_> = pods.iter().map(|pod| self.planner.cluster.needs(pod.shape).room).collect();
            for domain in self.planner.domains(&key, region, Room::of_smallest(&rooms, needed), usize::MAX) {
                let part = self.part(region, &key, domain);
                if !self.spend(part.len() as usize) {
                    return false;
                }
                if self.could_fit(pods, needed, &part) && self.pack_enough(pods, needed, Some(&part), rest) {
                    return true;
                }
            }
        }
        false
    }

    /// Places up to `most` of `pods`, and returns the others.
    pub(super) fn pack(&mut self, pods: &[Pod], region: Region<'_>, most: usize) -> Vec<Pod> {
        let end = self.planner.trail.len().saturating_add(most);
        let mut waiting = pods.to_vec();
        loop {
            let (mut left, mut unseen) = (Vec::new(), &waiting[..]);
            while let Some(first) = unseen.first() {
                let alike;
                (alike, unseen) = unseen
                    .split_at(unseen.iter().take_while(|pod| self.planner.cluster.are_alike(*first, **pod)).count());
                let placed = self.pack_alike(&alike[..alike.len().min(end - self.planner.trail.len())], region);
                left.extend(&alike[placed..]);
            }
            // A pod that came too early may have its company by now.
            if left.len() == waiting.len() || !self.depends_on_order(&left) {
                return left;
            }
            waiting = left;
        }
    }

    /// Returns how many were placed, from the front.
    fn pack_alike(&mut self, pods: &[Pod], region: Region<'_>) -> usize {
        let Some(first) = pods.first().map(|pod| self.planner.cluster.subject(*pod)) else { return 0 };
        // A node that has just taken a pod is still the best for the next, so one look at the index serves for all.
        let fills = !rules::depends_on_order(first) && !scores::shift(first);
        let mut placed = 0;
        while let Some(pod) = pods.get(placed) {
            let wanted = if fills { pods.len() - placed } else { 1 };
            let (nodes, until) = (self.planner.candidates(*pod, region, wanted), placed + wanted);
            if nodes.is_empty() {
                break;
            }
            for node in nodes {
                while placed < until && self.planner.cluster.admits(pods[placed], node) {
                    self.planner.place(pods[placed], node);
                    placed += 1;
                }
            }
        }
        placed
    }
}
