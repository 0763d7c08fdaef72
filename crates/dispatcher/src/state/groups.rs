//! Single groups: what each is, who is in it, and whether it has its minimum.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_api::scheduling::DEEPEST_TREE;
use muster_client::Key;
use muster_engine::PodId;

use super::attempt::{Attempt, Concluded};
use super::roster::{Membership, Role, Roster};
use super::{Backoff, Dispatcher, GroupId, Unit};
use crate::reason::Reason;
use crate::view::{GroupApi, GroupKind, GroupView, Phase};

/// A name that a group has, or that a pod or a child refers to.
#[derive(Default)]
pub(super) struct Group {
    pub kind: GroupKind,
    pub key: Key,
    /// Usually one or none. Two API servers may each have a group of this name, and then the first seen counts.
    views: Vec<GroupView>,
    pub parent: Option<GroupId>,
    pub children: BTreeSet<GroupId>,
    pub roster: Roster,
    /// The members that have succeeded since the gang last had none running. They count toward its minimum.
    pub succeeded: u32,
    /// Whether it has been seen with its minimum bound, however briefly.
    pub started: bool,
    /// Whether it is to be marked as preempted, once that has changed.
    pub disrupted: Option<bool>,
    /// Its minimum when the open attempt began. A raise is for later attempts.
    pledged: Option<u32>,
    /// Why it waits: for a reason of its own, or else for its parent's.
    pub reason: Option<Arc<Reason>>,

    /// On a root, the outcome of the tree's last try.
    pub verdict: Option<Arc<Reason>>,
    pub attempt: Option<Attempt>,
    pub concluded: Option<Concluded>,
    pub backoff: Backoff,
    /// When a gang that goes on being refused may next look for nodes to hold.
    pub starves_at: Option<std::time::Instant>,
}

/// Which members count as placed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Count {
    Bound,
    /// Also those that are about to be bound.
    Seated,
}

impl Group {
    pub(super) fn view(&self) -> Option<&GroupView> {
        self.views.first()
    }

    pub(super) fn minimum(&self) -> u32 {
        self.view().map_or(1, |view| view.minimum)
    }

    /// Whether a gang has run to its end. It goes on counting toward its parent's minimum.
    pub(super) fn has_finished(&self) -> bool {
        self.parent.is_some() && self.succeeded >= self.minimum() && self.roster.placed() + self.roster.unplaced() == 0
    }
}

impl Dispatcher {
    pub(super) fn ensure_group(&mut self, kind: GroupKind, key: Key) -> GroupId {
        let name = (kind, key);
        self.group_ids.get(&name).copied().unwrap_or_else(|| {
            let id = GroupId(self.next_serial());
            self.groups.insert(id, Group { kind, key: name.1.clone(), ..Group::default() });
            self.group_ids.insert(name, id);
            id
        })
    }

    pub(super) fn observe_group(&mut self, api: GroupApi, key: Key, view: Option<GroupView>) {
        let (id, starting) = (self.ensure_group(api.kind, key.clone()), !self.is_ready());
        let Some(group) = self.groups.get_mut(&id) else { return };
        let gist = |group: &Group| {
            group.view().map(|it| (it.uid.clone(), it.generation, it.preferred.clone(), it.obstacle.clone()))
        };
        let maker = |group: &Group| group.view().and_then(|view| view.made_for.clone());
        let (before, old_owner) = (gist(group), maker(group));
        match (group.views.iter().position(|known| known.api == api), view) {
            (Some(index), Some(view)) => group.views[index] = view,
            (Some(index), None) => _ = group.views.remove(index),
            (None, view) => group.views.extend(view),
        }
        if starting {
            group.succeeded = group.succeeded.max(group.view().map_or(0, |view| view.succeeded));
        }
        let (after, owner) = (gist(group), maker(group));
        if after.as_ref().map(|gist| &gist.0) != before.as_ref().map(|gist| &gist.0) {
            (group.started, group.pledged, group.disrupted, group.starves_at) = (false, None, None, None);
        }
        let priority = group.view().and_then(|view| view.priority).unwrap_or(i32::MAX);
        self.tenures.note(Unit::Group(id), Some(priority));
        self.dirty.insert(Unit::Group(id));
        let parent = group.view().and_then(|view| view.parent.clone());
        old_owner.filter(|old| Some(old) != owner.as_ref()).inspect(|old| self.note_made(old, &key.name, false));
        owner.inspect(|owner| self.note_made(owner, &key.name, true));
        if after != before {
            let parent = parent.map(|name| self.ensure_group(GroupKind::Composite, Key { name, ..key }));
            // Both the tree that it leaves and the one that it joins.
            self.disturb(Unit::Group(self.top(id)));
            self.set_parent(id, parent);
            self.disturb(Unit::Group(id));
        }
    }

    fn set_parent(&mut self, id: GroupId, parent: Option<GroupId>) {
        if let Some(old) = self.groups.get_mut(&id).and_then(|group| std::mem::replace(&mut group.parent, parent)) {
            self.groups.entry(old).and_modify(|old| _ = old.children.remove(&id));
            self.dirty.insert(Unit::Group(old));
        }
        parent.and_then(|parent| self.groups.get_mut(&parent)).map(|parent| parent.children.insert(id));
    }

    /// Moves a pod from one part in a group to another.
    pub(super) fn enrol(&mut self, pod: PodId, old: Option<(GroupId, Membership)>, new: Option<(GroupId, Membership)>) {
        if old == new {
            return;
        }
        let (starting, roles) = (!self.is_ready(), [old, new].map(|part| part.map(|(_, membership)| membership.role)));
        for (sign, (id, membership)) in [(-1, old), (1, new)].into_iter().filter_map(|(sign, part)| Some((sign, part?)))
        {
            let Some(group) = self.groups.get_mut(&id) else { continue };
            group.roster.count(pod, membership, sign);
            let succeeds = matches!(roles, [Some(Role::Assumed(_) | Role::Bound(_)), Some(Role::Succeeded)]);
            group.succeeded += u32::from(sign > 0 && succeeds && !starting);
            // A bind that comes through as planned changes nothing for the members that wait.
            if matches!(roles, [Some(Role::Assumed(planned)), Some(Role::Bound(node))] if planned == node) {
                self.dirty.insert(Unit::Group(id));
            } else {
                self.disturb(Unit::Group(id));
            }
        }
    }

    /// What was written down before a restart may lag behind the succeeded pods that are still there. Those that
    /// ended before any running member was made are of an earlier run.
    pub(super) fn recount_succeeded(&mut self) {
        let mut runs = BTreeMap::<GroupId, (Option<i64>, Vec<Option<i64>>)>::new();
        for (group, view) in self.pods.values().filter_map(|pod| Some((pod.group()?, &pod.view))) {
            let (began, ends) = runs.entry(group).or_default();
            match view.phase {
                Phase::Bound(_) => *began = Some(began.map_or(view.created, |time| time.min(view.created))),
                Phase::Succeeded => ends.push(view.ended),
                _ => {}
            }
        }
        for (id, (began, ends)) in runs {
            let count = ends.into_iter().filter(|ended| ended.is_none() || *ended >= began).count() as u32;
            self.groups.entry(id).and_modify(|group| group.succeeded = group.succeeded.max(count));
        }
    }

    /// Fixes the minimums of a tree for the length of an attempt, or frees them.
    pub(super) fn pledge(&mut self, root: GroupId, fixed: bool) {
        for (id, _) in self.tree(root) {
            let Some(group) = self.groups.get_mut(&id) else { continue };
            group.pledged = group.pledged.or(group.view().map(|view| view.minimum)).filter(|_| fixed);
        }
    }

    /// How many more pods, or children, a group needs.
    pub(super) fn shortage(&self, id: GroupId, count: Count) -> u32 {
        self.shortage_within(id, count, DEEPEST_TREE)
    }

    fn shortage_within(&self, id: GroupId, count: Count, levels: usize) -> u32 {
        let group = &self.groups[&id];
        let placed = if count == Count::Bound { group.roster.bound.len() as u32 } else { group.roster.placed() };
        let has_enough = |child: &&GroupId| levels > 1 && self.shortage_within(**child, count, levels - 1) == 0;
        let owed = self.adoption.owed.get(&group.key).copied().filter(|_| group.kind == GroupKind::Pods);
        group.pledged.into_iter().chain(owed).fold(group.minimum(), u32::min).saturating_sub(match group.kind {
            GroupKind::Composite => group.children.iter().filter(has_enough).count() as u32,
            GroupKind::Pods if placed > 0 || group.has_finished() => placed + group.succeeded,
            GroupKind::Pods => 0,
        })
    }

    /// The groups of a tree that have their minimum, under parents that all do.
    pub(super) fn standing(&self, root: GroupId, count: Count) -> BTreeSet<GroupId> {
        let (mut standing, mut unseen) = (BTreeSet::new(), vec![root]);
        while let Some(id) = unseen.pop() {
            if self.shortage(id, count) == 0 && standing.insert(id) {
                unseen.extend(&self.groups[&id].children);
            }
        }
        standing
    }
}
