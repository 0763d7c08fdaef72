//! What no arrangement can beat.

use super::goal::Goal;
use super::{Region, Search};
use crate::resources::Room;
use crate::{NodeId, NodeSet, Pod, rules};

impl Search<'_> {
    /// Whether nothing plainly stops a group from standing in `region`.
    pub(super) fn could_hold(&self, goal: &Goal<'_>, region: Region<'_>) -> bool {
        self.could_fit(&goal.pods, goal.demand(self.aim).0, self.nodes(region))
    }

    /// Whether there are domains enough for children that each need one, of the same key.
    pub(super) fn could_share_domains(
        &mut self,
        goal: &Goal<'_>,
        children: &[&Goal<'_>],
        needed: usize,
        region: Region<'_>,
    ) -> bool {
        let Some(key) = children.iter().find_map(|child| child.group.topology.as_ref()) else { return true };
        let confined = children.iter().filter(|child| child.group.topology.as_ref() == Some(key));
        let sizes: Vec<_> = confined.map(|child| child.demand(self.aim).0).filter(|pods| *pods > 0).collect();
        let Some(smallest) = sizes.iter().min() else { return true };
        let mut missing = needed.saturating_sub(children.len() - sizes.len());
        for domain in self.planner.domains(key, region, Room::default(), usize::MAX) {
            if missing == 0 {
                break;
            }
            let part = self.part(region, key, domain);
            self.work += part.len();
            missing = missing.saturating_sub(self.capacity(&goal.pods, &part) / smallest);
        }
        missing == 0
    }

    pub(super) fn could_fit(&self, pods: &[Pod], needed: usize, nodes: &NodeSet) -> bool {
        let cluster = &self.planner.cluster;
        // Each size may fit by itself when they do not all fit together.
        let together = || {
            let rooms: Vec<_> = pods.iter().map(|pod| cluster.needs(pod.shape).room).collect();
            let free = nodes.iter().map(|node| cluster.catalog.room(&cluster.usage(node).free));
            free.fold(Room::default(), |sum, room| sum.zip(room, |a, b| a + b))
                .covers(Room::of_smallest(&rooms, needed))
        };
        self.capacity(pods, nodes) >= needed
            && (pods.first().map(|pod| pod.shape) == pods.last().map(|pod| pod.shape) || together())
    }

    /// No arrangement fits more of `pods` than this. For pods that are all alike and keep to themselves, one fits
    /// exactly this many.
    pub(super) fn capacity(&self, pods: &[Pod], nodes: &NodeSet) -> usize {
        let cluster = &self.planner.cluster;
        let size = |pod: &Pod| (&cluster.needs(pod.shape).requests, cluster.needs(pod.shape).eligible);
        let sizes = pods.chunk_by(|a, b| a.shape == b.shape || size(a) == size(b));
        let total = sizes.map(|same_size| self.capacity_for_one_size(same_size, nodes)).sum();
        match pods {
            [first, .., last] if !cluster.are_alike(*first, *last) => {
                self.capacity_apart(pods, nodes).map_or(total, |most| most.min(total))
            }
            _ => total,
        }
    }

    /// For pods that all keep each other out of a domain or off a node, how many of those have room for any.
    fn capacity_apart(&self, pods: &[Pod], nodes: &NodeSet) -> Option<usize> {
        let cluster = &self.planner.cluster;
        let kinds = || pods.chunk_by(|a, b| cluster.are_alike(*a, *b)).map(|alike| cluster.subject(alike[0]));
        let takes_any = |node: &NodeId| kinds().any(|pod| pod.eligible().contains(*node) && pod.fits(*node));
        let roomy = || nodes.iter().filter(takes_any);
        if let Some(key) = rules::mutual_exclusion(kinds) {
            let mut domains = NodeSet::new();
            // A node that lacks the key is near no other, and may take them all.
            for node in roomy() {
                domains.insert(cluster.fleet.domain_of(node, key)?);
            }
            return Some(domains.len() as usize);
        }
        rules::share_a_port(kinds).then(|| roomy().count())
    }

    fn capacity_for_one_size(&self, pods: &[Pod], nodes: &NodeSet) -> usize {
        let cluster = &self.planner.cluster;
        let pod = cluster.subject(pods[0]);
        // Other rules can be counted in if they are the same for all, and placing one pod cannot lift them.
        let ruled = !rules::is_solitary(pod)
            && !rules::depends_on_order(pod)
            && cluster.are_alike(pods[0], pods[pods.len() - 1]);
        let one_a_node = ruled && rules::share_a_port(|| [pod].into_iter());
        let one_a_domain =
            rules::mutual_exclusion(|| [pod].into_iter()).filter(|_| ruled).and_then(|key| cluster.fleet.topology(key));
        let (mut total, mut domains) = (0, NodeSet::new());
        for node in nodes & pod.eligible() {
            let copies = cluster.usage(node).free.copies(&pod.needs.requests) as usize;
            total += match one_a_domain.and_then(|topology| topology.domain_of(node)) {
                _ if copies == 0 || (ruled && !rules::allow(pod, node)) => 0,
                Some(domain) => usize::from(domains.insert(domain)),
                None if one_a_node => 1,
                None => copies,
            };
            if total >= pods.len() {
                return pods.len();
            }
        }
        total
    }

    pub(super) fn depends_on_order(&self, pods: &[Pod]) -> bool {
        pods.chunk_by(|a, b| a.shape == b.shape)
            .any(|alike| rules::depends_on_order(self.planner.cluster.subject(alike[0])))
    }
}
