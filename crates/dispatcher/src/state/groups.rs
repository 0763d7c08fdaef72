//! Groups: whether one can be tried, and with what.

use std::cmp::Reverse;
use std::sync::Arc;

use muster_client::Key;
use muster_engine::{self as engine, PodId};

use super::attempt::Attempt;
use super::queue::Rank;
use super::roster::{Membership, Role, Roster};
use super::{Backoff, Dispatcher, GroupId, Unit};
use crate::reason::Reason;
use crate::view::GroupView;

/// A name that a PodGroup has or that a pod refers to.
#[derive(Default)]
pub(super) struct Group {
    pub key: Key,
    /// Usually one or none. Two API servers may each have a PodGroup of this name, and then the first seen counts.
    views: Vec<GroupView>,
    pub roster: Roster,
    /// The members that have succeeded since the gang last had none running. They count toward its minimum.
    pub succeeded: u32,
    /// Whether this PodGroup has been seen whole, however briefly.
    pub started: bool,
    pub attempt: Option<Attempt>,
    pub reason: Option<Arc<Reason>>,
    pub backoff: Backoff,
}

impl Group {
    pub(super) fn view(&self) -> Option<&GroupView> {
        self.views.first()
    }

    pub(super) fn minimum(&self) -> u32 {
        self.view().and_then(|view| view.min_count).unwrap_or(1)
    }

    /// Whether enough members are bound.
    pub(super) fn is_whole(&self) -> bool {
        self.roster.bound > 0 && self.roster.bound as u32 + self.succeeded >= self.minimum()
    }

    /// How many more members must be given nodes.
    pub(super) fn shortage(&self) -> u32 {
        let placed = self.roster.placed();
        self.minimum().saturating_sub(if placed > 0 { placed + self.succeeded } else { 0 })
    }

    /// No group ranks above its pods.
    pub(super) fn priority(&self) -> i32 {
        let own = self.view().and_then(|view| view.priority);
        own.into_iter().chain(self.roster.priorities.iter().next()).min().unwrap_or_default()
    }
}

impl Dispatcher {
    pub(super) fn ensure_group(&mut self, key: Key) -> GroupId {
        self.group_ids.get(&key).copied().unwrap_or_else(|| {
            let id = GroupId(self.next_serial());
            self.group_ids.insert(key.clone(), id);
            self.groups.insert(id, Group { key, ..Group::default() });
            id
        })
    }

    pub(super) fn observe_group(&mut self, api_version: &'static str, key: Key, view: Option<GroupView>) {
        let (id, starting) = (self.ensure_group(key), !self.is_ready());
        let Some(group) = self.groups.get_mut(&id) else { return };
        let identity = |group: &Group| group.view().map(|view| (view.uid.clone(), view.generation));
        let before = identity(group);
        match (group.views.iter().position(|known| known.api_version == api_version), view) {
            (Some(index), Some(view)) => group.views[index] = view,
            (Some(index), None) => _ = group.views.remove(index),
            (None, view) => group.views.extend(view),
        }
        if starting {
            group.succeeded = group.succeeded.max(group.view().map_or(0, |view| view.succeeded));
        }
        let after = identity(group);
        group.started &= after.as_ref().map(|(uid, _)| uid) == before.as_ref().map(|(uid, _)| uid);
        if after != before {
            self.disturb(Unit::Group(id));
        }
        self.dirty.insert(Unit::Group(id));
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
            match (sign, roles) {
                (1, [Some(Role::Assumed(_) | Role::Bound(_)), Some(Role::Succeeded)]) if !starting => {
                    group.succeeded += 1
                }
                // What was written down may lag behind the pods that are still there to be counted.
                (1, [_, Some(Role::Succeeded)]) if starting => {
                    group.succeeded = group.succeeded.max(group.roster.succeeded as u32)
                }
                _ => {}
            }
            // A bind that comes through as planned changes nothing for the members that wait.
            if !matches!(roles, [Some(Role::Assumed(planned)), Some(Role::Bound(node))] if planned == node) {
                self.queue.disturb(Unit::Group(id));
            }
            self.dirty.insert(Unit::Group(id));
        }
    }

    /// How many waiting members must fit at once. `Err(None)` means that there is nothing to try or to say.
    fn demand(&self, group: &Group) -> Result<u32, Option<Arc<Reason>>> {
        let roster = &group.roster;
        let unplaced = (roster.waiting.len() + roster.held.len()) as u32;
        if unplaced == 0
            || group.attempt.as_ref().is_some_and(Attempt::is_busy)
            || group.backoff.pending(self.now).is_some()
        {
            return Err(None);
        }
        let wait = |reason| Err(Some(Arc::new(reason)));
        let Some(view) = group.view() else { return wait(Reason::GroupMissing(group.key.name.clone())) };
        let needed = group.shortage().max(1);
        if view.obstacle.is_some() {
            Err(view.obstacle.clone())
        } else if roster.foreign > 0 {
            wait(Reason::MixedSchedulers)
        } else if unplaced < needed {
            wait(Reason::TooFewPods { have: group.minimum() - needed + unplaced, need: group.minimum() })
        } else if roster.waiting.len() < needed as usize {
            let held = roster.held.first().map(|id| &self.pods[id]);
            Err(held.and_then(|pod| Some(Arc::new(Reason::Member(pod.key.name.clone(), pod.view.obstacle.clone()?)))))
        } else {
            Ok(needed)
        }
    }

    pub(super) fn group_request(&self, id: GroupId) -> Option<engine::Group> {
        let group = self.groups.get(&id)?;
        let (minimum, topology) = (self.demand(group).ok()?, group.view()?.topology.clone());
        Some(engine::Group {
            pods: group.roster.waiting.iter().map(|pod| self.pods[pod].engine).collect(),
            anchors: group.roster.nodes.iter().filter(|_| topology.is_some()).collect(),
            minimum,
            topology,
        })
    }

    pub(super) fn review_group(&mut self, id: GroupId) {
        let unit = Unit::Group(id);
        self.advance_attempt(id);
        let Some(group) = self.groups.get_mut(&id) else { return self.queue.remove(unit) };
        if group.roster.placed() == 0 {
            group.succeeded = 0;
        }
        let group = &self.groups[&id];
        if let Some(until) = group.backoff.pending(self.now) {
            self.alarms.set(unit, until);
        }
        let is_empty = group.view().is_none() && group.roster.pods == 0 && group.attempt.is_none();
        match self.demand(group) {
            Ok(_) => {
                let created = group.view().map_or(0, |view| view.created);
                self.queue.ensure(Rank { priority: Reverse(group.priority()), created, unit });
            }
            Err(reason) => {
                self.queue.remove(unit);
                reason.into_iter().for_each(|reason| self.explain(unit, Some(reason)));
            }
        }
        self.plan_group_reports(id);
        if is_empty && let Some(group) = self.groups.remove(&id) {
            self.group_ids.remove(&group.key);
            self.alarms.cancel(&unit);
        }
    }
}
