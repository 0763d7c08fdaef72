//! A group, made ready for the search.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::Aim;
use crate::resources::Room;
use crate::{Cluster, Group, NodeId, Pod, PodId};

pub(super) struct Goal<'g> {
    pub group: &'g Group,
    pub children: Vec<Goal<'g>>,
    /// Every pod that waits in it or below it, in the order to place them: the largest first, like with like, and
    /// those that need company last.
    pub pods: Vec<Pod>,
    pub minimum: usize,
    pub anchors: Vec<NodeId>,
    /// The fewest pods with which it can stand, and the least room that they take.
    fewest: (usize, Room),
    total: Room,
}

impl<'g> Goal<'g> {
    pub(super) fn new(cluster: &Cluster, group: &'g Group) -> Self {
        let children: Vec<_> = group.children.iter().map(|child| Self::new(cluster, child)).collect();
        let mut pods: Vec<_> =
            group.pods.iter().chain(children.iter().flat_map(|child| &child.pods)).copied().collect();
        pods.sort_by_cached_key(|pod| {
            let subject = cluster.subject(*pod);
            (
                !subject.needs.affinity.is_empty(),
                Reverse(subject.needs.room),
                subject.needs.eligible,
                pod.shape,
                &subject.member.crowds,
            )
        });
        let (minimum, anchors) = (group.minimum as usize, group.anchors.clone());
        let mut goal =
            Self { group, children, pods, minimum, anchors, fewest: Default::default(), total: Room::default() };
        goal.measure(cluster);
        goal
    }

    fn measure(&mut self, cluster: &Cluster) {
        let rooms: Vec<_> = self.pods.iter().map(|pod| cluster.needs(pod.shape).room).collect();
        self.total = Room::of_smallest(&rooms, rooms.len());
        let mut children: Vec<_> = self.unmet().map(|child| child.fewest.0).collect();
        children.sort_unstable();
        let fewest = if self.children.is_empty() { self.minimum } else { children.iter().take(self.minimum).sum() };
        self.fewest = (fewest, Room::of_smallest(&rooms, fewest));
    }

    /// The children that do not stand yet.
    pub(super) fn unmet(&self) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(|child| child.minimum > 0)
    }

    /// How many pods must be placed at the least, and how much room they take.
    pub(super) fn demand(&self, aim: Aim) -> (usize, Room) {
        match aim {
            Aim::Everything => (self.pods.len().max(self.fewest.0), self.total),
            Aim::Minimum => self.fewest,
        }
    }

    /// Whether it can stand with fewer than all its pods.
    pub(super) fn has_slack(&self) -> bool {
        self.fewest.0 < self.pods.len()
    }

    /// Takes these pods as placed.
    pub(super) fn settle(&mut self, cluster: &Cluster, placed: &HashMap<PodId, NodeId>) {
        let (waiting, unmet) = (self.pods.len(), self.unmet().count());
        self.anchors.extend(self.pods.iter().filter_map(|pod| placed.get(&pod.id)));
        self.pods.retain(|pod| !placed.contains_key(&pod.id));
        if self.pods.len() < waiting {
            self.children.iter_mut().for_each(|child| child.settle(cluster, placed));
            let gained =
                if self.children.is_empty() { waiting - self.pods.len() } else { unmet - self.unmet().count() };
            self.minimum = self.minimum.saturating_sub(gained);
            self.measure(cluster);
        }
    }
}
