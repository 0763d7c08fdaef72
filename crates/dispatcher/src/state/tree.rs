//! Trees of groups: whether one can be tried, and with what. A group with no parent or children is a tree too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_api::scheduling::DEEPEST_TREE;
use muster_engine::{self as engine, PodId};

use super::attempt::Attempt;
use super::groups::{Count, Group};
use super::line::Ticket;
use super::{Dispatcher, GroupId, Unit};
use crate::reason::Reason;
use crate::view::GroupKind;

/// Every change to a member costs a walk of its tree.
const MOST_GROUPS: usize = 4096;

/// The groups that cannot be tried, each with its reason.
type Held = BTreeMap<GroupId, Arc<Reason>>;

impl Dispatcher {
    /// The root of a group's tree. In a cycle it is the member with the lowest id.
    pub(super) fn top(&self, mut id: GroupId) -> GroupId {
        let parent_of = |id: &GroupId| self.groups.get(id)?.parent;
        let mut seen = BTreeSet::new();
        while let Some(parent) = parent_of(&id) {
            if !seen.insert(id) {
                return std::iter::successors(Some(parent), parent_of)
                    .take_while(|other| *other != id)
                    .fold(id, GroupId::min);
            }
            id = parent;
        }
        id
    }

    /// A tree's groups with their depths, parents first.
    pub(super) fn tree(&self, root: GroupId) -> Vec<(GroupId, usize)> {
        let (mut groups, mut next) = (vec![(root, 1)], 0);
        while let Some((id, depth)) = groups.get(next).copied() {
            groups.extend(
                self.groups[&id].children.iter().filter(|child| **child != root).map(|child| (*child, depth + 1)),
            );
            next += 1;
        }
        groups
    }

    /// A tree has one priority, and no group ranks above its pods.
    pub(super) fn priority(&self, tree: &[(GroupId, usize)]) -> i32 {
        let groups = tree.iter().map(|(id, _)| &self.groups[id]);
        groups
            .flat_map(|group| [group.view().and_then(|view| view.priority), group.roster.priorities.iter().next()])
            .flatten()
            .min()
            .unwrap_or(0)
    }

    /// The unit that a pod is queued in.
    pub(super) fn unit_of(&self, id: PodId) -> Unit {
        self.pods.get(&id).and_then(|pod| pod.group()).map_or(Unit::Pod(id), |group| Unit::Group(self.top(group)))
    }

    pub(super) fn unit_priority(&self, unit: Unit) -> i32 {
        match unit {
            Unit::Pod(id) => self.pods[&id].view.priority,
            Unit::Group(id) => self.priority(&self.tree(id)),
        }
    }

    /// What is wrong with a tree as a whole.
    fn defect(&self, tree: &[(GroupId, usize)]) -> Option<Reason> {
        let root = &self.groups[&tree[0].0];
        let Some(view) = root.view() else {
            let name = root.key.name.clone();
            return Some(if root.kind == GroupKind::Pods {
                Reason::GroupMissing(name)
            } else {
                Reason::ParentMissing(name)
            });
        };
        let defects = [
            (root.parent.is_some(), "has a cycle"),
            (tree.iter().any(|(_, depth)| *depth > DEEPEST_TREE), "is more than 4 levels deep"),
            (tree.len() > MOST_GROUPS, "has more than 4096 groups"),
            (
                tree.iter().any(|(id, _)| self.groups[id].view().is_some_and(|it| it.workload != view.workload)),
                "names more than one Workload",
            ),
        ];
        defects.into_iter().find(|(applies, _)| *applies).map(|(_, what)| Reason::InvalidTree(what))
    }

    pub(super) fn held(&self, tree: &[(GroupId, usize)]) -> Held {
        if let Some(defect) = self.defect(tree) {
            return Held::from([(tree[0].0, Arc::new(defect))]);
        }
        let mut held = Held::new();
        for (id, _) in tree.iter().rev() {
            let (group, needed) = (&self.groups[id], self.shortage(*id, Count::Seated));
            let reason = group.view().and_then(|view| view.obstacle.clone()).or_else(|| match group.kind {
                GroupKind::Pods => self.lack_of_pods(group, needed),
                GroupKind::Composite => self.lack_of_children(group, needed, &held),
            });
            held.extend(reason.map(|reason| (*id, reason)));
        }
        held
    }

    fn lack_of_pods(&self, group: &Group, needed: u32) -> Option<Arc<Reason>> {
        let roster = &group.roster;
        let reason = if roster.foreign > 0 {
            Reason::MixedSchedulers
        } else if roster.unplaced() < needed {
            Reason::TooFewPods { have: group.minimum() - needed + roster.unplaced(), need: group.minimum() }
        } else {
            let pod = &self.pods[roster.held.first().filter(|_| roster.waiting.len() < needed as usize)?];
            Reason::Member(pod.key.name.clone(), Arc::clone(pod.obstacle()?))
        };
        Some(Arc::new(reason))
    }

    fn lack_of_children(&self, group: &Group, needed: u32, held: &Held) -> Option<Arc<Reason>> {
        let (have, need) = (group.children.len() as u32, group.minimum());
        if have < need {
            return Some(Arc::new(Reason::TooFewGroups { have, need }));
        }
        let unmet = group.children.iter().filter(|child| self.shortage(**child, Count::Seated) > 0);
        let (stuck, free): (Vec<&GroupId>, Vec<_>) = unmet.partition(|child| held.contains_key(child));
        let child = stuck.first().filter(|_| free.len() < needed as usize)?;
        Some(Arc::new(Reason::Child(self.groups[child].key.name.clone(), Arc::clone(&held[child]))))
    }

    /// Whether a shard has anything to try.
    fn has_work(&self, tree: &[(GroupId, usize)], held: &Held) -> bool {
        let busy = tree.iter().any(|(id, _)| self.groups[id].attempt.as_ref().is_some_and(Attempt::is_busy));
        !busy && self.groups[&tree[0].0].backoff.pending(self.now).is_none() && self.has_pods_to_try(tree[0].0, held)
    }

    pub(super) fn has_pods_to_try(&self, id: GroupId, held: &Held) -> bool {
        let group = &self.groups[&id];
        !held.contains_key(&id)
            && (!group.roster.waiting.is_empty()
                || group.children.iter().any(|child| self.has_pods_to_try(*child, held)))
    }

    pub(super) fn tree_request(&self, root: GroupId) -> Option<engine::Group> {
        let tree = self.groups.get(&root).filter(|group| group.parent.is_none()).map(|_| self.tree(root))?;
        let held = self.held(&tree);
        self.has_work(&tree, &held).then(|| self.group_request(root, &held))
    }

    pub(super) fn group_request(&self, id: GroupId, held: &Held) -> engine::Group {
        let group = &self.groups[&id];
        let (topology, preferred) =
            group.view().map(|view| (view.topology.clone(), view.preferred.clone())).unwrap_or_default();
        let below = (topology.is_some() || !preferred.is_empty()).then(|| self.tree(id)).into_iter().flatten();
        let children = group.children.iter().filter(|child| self.has_pods_to_try(**child, held));
        engine::Group {
            name: group.key.name.clone(),
            pods: group.roster.waiting.iter().map(|pod| self.pods[pod].engine).collect(),
            children: children.map(|child| self.group_request(*child, held)).collect(),
            minimum: self.shortage(id, Count::Seated),
            anchors: below.flat_map(|(id, _)| self.groups[&id].roster.nodes.iter()).collect(),
            topology,
            preferred,
            ..engine::Group::default()
        }
    }

    /// Reviews each tree that has a dirty group once, however many it has.
    pub(super) fn review_groups(&mut self, first: GroupId) {
        let others = self.dirty.split_off(&Unit::Group(first));
        let (mut roots, mut ids) = (BTreeSet::new(), vec![first]);
        ids.extend(others.into_iter().filter_map(|unit| if let Unit::Group(id) = unit { Some(id) } else { None }));
        for id in ids {
            let root = self.top(id);
            if root != id {
                // It may have been a root when it was queued, or when its attempt began.
                self.withdraw(Unit::Group(id));
                self.advance_attempt(id);
            }
            roots.insert(root);
        }
        roots.into_iter().for_each(|root| self.review_tree(root));
    }

    fn review_tree(&mut self, root: GroupId) {
        let unit = Unit::Group(root);
        if !self.groups.contains_key(&root) {
            self.tenures.note(unit, None);
            return self.withdraw(unit);
        }
        self.advance_attempt(root);
        self.review_placeholders(root);
        let tree = self.tree(root);
        self.forget_ended_runs(&tree);
        let (held, priority) = (self.held(&tree), self.priority(&tree));
        self.tenures.note(unit, Some(priority));
        // A tree is in the sub-cluster of its first waiting pod.
        let first = tree.iter().find_map(|(id, _)| self.groups[id].roster.waiting.first());
        if let Some(view) = first.filter(|_| self.has_work(&tree, &held)).map(|pod| &self.pods[pod].view) {
            let (sub_cluster, policy) = (view.sub_cluster.clone(), view.policy);
            let created = self.groups[&root].view().map_or(0, |view| view.created);
            self.queue.ensure(Ticket { unit, priority, created, size: None, sub_cluster, policy }, self.now);
        } else {
            self.withdraw(unit);
        }
        self.report_tree(&tree, &held);

        let group = &self.groups[&root];
        if let Some(until) = group.backoff.pending(self.now) {
            self.alarms.set(unit, until);
        }
        if group.view().is_none()
            && group.roster.pods.is_empty()
            && group.children.is_empty()
            && group.attempt.is_none()
        {
            self.group_ids.remove(&(group.kind, group.key.clone()));
            self.groups.remove(&root);
            self.tenures.note(unit, None);
            self.alarms.cancel(&unit);
        }
    }

    /// Once none of a gang runs, a new attempt needs the full minimum.
    fn forget_ended_runs(&mut self, tree: &[(GroupId, usize)]) {
        let tree_runs = tree.iter().any(|(id, _)| self.groups[id].roster.placed() > 0);
        for (id, _) in tree {
            let Some(group) = self.groups.get_mut(id) else { continue };
            if group.roster.placed() == 0 && !(tree_runs && group.has_finished()) {
                group.succeeded = 0;
            }
        }
    }

    /// Gives every level its reason, and notes which have started.
    fn report_tree(&mut self, tree: &[(GroupId, usize)], held: &Held) {
        let (root, groups) = (tree[0].0, &self.groups);
        let standing = self.standing(root, Count::Bound);
        // A tree of another scheduler's pods is that scheduler's to report on.
        let is_ours = tree.iter().any(|(id, _)| groups[id].roster.ours > 0);
        let rolling_back = groups[&root].backoff.pending(self.now).is_some();
        for (id, _) in tree {
            let group = &self.groups[id];
            let inherited =
                group.parent.filter(|_| *id != root).map_or(&group.verdict, |parent| &self.groups[&parent].reason);
            // What a failed commit has just said matters more than the members that it cost.
            let own = held.get(id).filter(|_| !rolling_back || inherited.is_none());
            let reason = own.or(inherited.as_ref()).filter(|_| is_ours).cloned();
            self.report_group(*id, reason, is_ours && standing.contains(id));
        }
    }
}
