//! Ciena's pod sets: held back by a trigger, planned, and then placed as the plan says wherever that fits.
//!
//! ```text
//! a member has no entry ─► a planner is asked ─► the entry is written ─► released ─► checked like a proposal ─► bound
//!           ▲                                                                                  │
//!           └───────────────────────────────── it does not fit ───────────────────────────────┘
//! ```
//!
//! The planner is external if there is one, and otherwise a shard. Under Muster's own planning, a released pod that
//! is left without an entry is scheduled like any other.

mod planning;
mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use muster_api::plan::plan_name;
use muster_client::Key;
use muster_engine::{Group, Pod, PodId, Text};

pub(super) use self::planning::Drafting;
use self::record::Record;
use super::timers::Timers;
use super::variants::Variants;
use super::{Backoff, Call, Dispatcher, Job, PlanningSeen, Subject, steering};
use crate::reason::Reason;
use crate::view::{PlannerView, TriggerView};

/// A review goes through all members, so it is done once for a burst of changes.
const BEFORE_REVIEW: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Sets {
    /// By the key of their plans.
    all: HashMap<Key, PodSet>,
    /// The set of each trigger.
    triggers: HashMap<Key, Key>,
    planners: BTreeMap<Key, PlannerView>,
    pub reviews: Timers<Key>,
}

#[derive(Default)]
struct PodSet {
    name: Text,
    members: BTreeSet<PodId>,
    /// The first counts.
    triggers: BTreeMap<Text, TriggerView>,
    /// When it last got a member, or began to be held back by its trigger.
    quiet_since: Option<Instant>,
    record: Record,
    is_being_planned: bool,
    /// The members that planning has had a go at, and when they get another.
    tried: BTreeSet<PodId>,
    retry: Backoff,
    failure: Option<String>,
}

impl PodSet {
    fn trigger(&self) -> Option<&TriggerView> {
        self.triggers.values().next()
    }

    fn is_released(&self) -> bool {
        self.trigger().is_some_and(|trigger| trigger.released)
    }

    /// When its trigger is to release it.
    fn quiet_end(&self) -> Option<Instant> {
        Some(self.quiet_since? + self.trigger().filter(|trigger| !trigger.released)?.quiet_time?)
    }
}

fn set_key(namespace: &Text, set: &str) -> Key {
    Key { namespace: namespace.clone(), name: plan_name(namespace, set).into() }
}

impl Sets {
    fn touch(&mut self, key: &Key, now: Instant) -> &mut PodSet {
        self.reviews.set(key.clone(), now + BEFORE_REVIEW);
        self.all.entry(key.clone()).or_default()
    }

    /// Changes a set's triggers, and restarts its quiet time if another is now in force or it has changed its state.
    fn edit_triggers(&mut self, key: &Key, now: Instant, edit: impl FnOnce(&mut PodSet)) {
        let set = self.touch(key, now);
        let gist = |set: &PodSet| set.trigger().map(|trigger| (trigger.uid.clone(), trigger.released));
        let before = gist(set);
        edit(set);
        if gist(set) != before {
            (set.quiet_since, set.tried, set.retry) = (Some(now), BTreeSet::new(), Backoff::default());
        }
    }
}

impl Dispatcher {
    pub(super) fn observe_planning(&mut self, key: Key, seen: PlanningSeen) {
        let (starting, sets, now) = (!self.is_ready(), &mut self.sets, self.now);
        match seen {
            PlanningSeen::Trigger(view) => {
                let new = view.as_ref().map(|view| set_key(&key.namespace, &view.set));
                if let Some(old) = sets.triggers.remove(&key).filter(|old| Some(old) != new.as_ref()) {
                    sets.edit_triggers(&old, now, |set| _ = set.triggers.remove(&key.name));
                }
                if let Some((new, view)) = new.zip(view) {
                    sets.edit_triggers(&new, now, |set| {
                        set.name = view.set.clone();
                        set.triggers.insert(key.name.clone(), view);
                    });
                    sets.triggers.insert(key, new);
                }
            }
            PlanningSeen::Plan(view) => sets.touch(&key, now).record.observe(view, starting),
            PlanningSeen::Planner(view) if sets.planners.get(&key) == view.as_ref() => {}
            PlanningSeen::Planner(view) => {
                sets.planners.remove(&key);
                sets.planners.extend(view.map(|view| (key, view)));
                for key in sets.all.keys().cloned().collect::<Vec<_>>() {
                    sets.touch(&key, now).tried.clear();
                }
            }
        }
    }

    /// Notes a change to a pod, which may have joined a set or left one.
    pub(super) fn note_membership(&mut self, id: PodId, pod: &Key, old: Option<&Text>, new: Option<&Text>) {
        if let Some(old) = old.filter(|old| Some(*old) != new) {
            let set = self.sets.touch(&set_key(&pod.namespace, old), self.now);
            set.members.remove(&id);
            set.tried.remove(&id);
            set.record.write(&pod.name, None);
        }
        if let Some(new) = new.filter(|new| Some(*new) != old) {
            let set = self.sets.touch(&set_key(&pod.namespace, new), self.now);
            if set.members.insert(id) {
                (set.name, set.quiet_since, set.retry) = (new.clone(), Some(self.now), Backoff::default());
            }
        }
    }

    fn set_of(&self, id: PodId) -> Option<Key> {
        self.pods.get(&id).and_then(|pod| Some(set_key(&pod.key.namespace, pod.view.set.as_ref()?)))
    }

    /// Has a pod's set reviewed if the pod asks for something new, or is bound where its entry does not say.
    pub(super) fn note_member(&mut self, id: PodId, asks_anew: bool) {
        if let Some(key) = self.set_of(id)
            && (asks_anew || self.pods[&id].bound_to().is_some_and(|node| Some(node) != self.entry(id)))
        {
            self.sets.touch(&key, self.now);
        }
    }

    fn entry(&self, id: PodId) -> Option<&Text> {
        self.sets.all.get(&self.set_of(id)?)?.record.node(&self.pods[&id].key.name)
    }

    /// Drops the entry of a pod that cannot go where it says.
    pub(super) fn strike(&mut self, id: PodId) {
        if let Some(key) = self.set_of(id) {
            self.sets.touch(&key, self.now).record.write(&self.pods[&id].key.name, None);
        }
    }

    pub(super) fn review_set(&mut self, key: Key) {
        let (pods, Some(set)) = (&self.pods, self.sets.all.get_mut(&key)) else { return };
        set.record.forget_strangers(|| set.members.iter().map(|id| &pods[id].key.name).collect());
        for pod in set.members.iter().map(|id| &pods[id]).filter(|_| !set.triggers.is_empty()) {
            pod.bound_to().inspect(|node| set.record.write(&pod.key.name, Some(node)));
        }
        if set.record.is_due() {
            self.writes.report(Job::Plan(key.clone()), set.record.rests_until.unwrap_or(self.now), self.now);
        }
        match set.quiet_end() {
            Some(end) if end <= self.now => self.writes.report(Job::Trigger(key.clone()), self.now, self.now),
            end => end.into_iter().for_each(|end| self.sets.reviews.set(key.clone(), end)),
        }
        if set.members.is_empty() && set.triggers.is_empty() && set.record.is_blank() && !set.is_being_planned {
            return drop(self.sets.all.remove(&key));
        }
        self.start_planning(&key);
        self.gate_members(&key);
    }

    fn gate_members(&mut self, key: &Key) {
        let (set, is_external) = (&self.sets.all[key], !self.planners_of(key).is_empty());
        let unplanned = Reason::Unplanned(set.failure.clone());
        let reason = Arc::new(if set.is_released() { unplanned } else { Reason::Unreleased(set.name.clone()) });
        let gate = |id: &PodId| {
            let pod = &self.pods[id];
            let has_plan = set.record.node(&pod.key.name).is_some() || (!is_external && set.tried.contains(id));
            let gate = (!set.is_released() || !has_plan).then(|| Arc::clone(&reason));
            (gate != pod.unplanned && pod.view.phase == crate::view::Phase::Pending).then_some((*id, gate))
        };
        let is_released = set.is_released();
        for (id, gate) in set.members.iter().filter_map(gate).collect::<Vec<_>>() {
            // A gang that has begun to be bound is finished.
            if !is_released && self.seat_of(id).is_some_and(|seat| seat.is_revocable() && seat.attempt.is_none()) {
                self.unseat(id);
            }
            self.pods.entry(id).and_modify(|pod| pod.unplanned = gate);
            self.account(id, true);
        }
    }

    /// Leaves each pod of a request only the node of its entry. Returns whether any has one.
    pub(super) fn pin_to_plan(&mut self, request: &mut Group, variants: &mut Variants) -> bool {
        !self.sets.all.is_empty() && self.pin_if(request, variants, |_, _| true)
    }

    /// The same, for the entries that `counts` given the pod's name and the node's.
    fn pin_if(&mut self, request: &mut Group, variants: &mut Variants, counts: impl Fn(&Text, &Text) -> bool) -> bool {
        let wish =
            |id: PodId| Some((id, self.entry(id).filter(|node| counts(&self.pods[&id].key.name, node))?.clone()));
        let wishes: HashMap<_, _> = request.all_pods().into_iter().filter_map(|pod| wish(pod.id)).collect();
        variants.vary(&mut self.ledger, request, &|pod, shape| {
            wishes.get(&pod.id).map(|node| steering::pin(&mut Arc::make_mut(shape).selection, node.clone())).is_some()
        });
        !wishes.is_empty()
    }

    /// Drops the entries that a request was refused for, so that its pods are planned again.
    pub(super) fn reject_plan(&mut self, request: &Group) {
        let listed: Vec<_> = request.all_pods().into_iter().filter(|pod| self.entry(pod.id).is_some()).collect();
        let node = |id| self.ledger.node_id(self.entry(id)?);
        let is_wrong = |pod: &&Pod| !node(pod.id).is_some_and(|node| self.ledger.cluster().admits(**pod, node));
        let wrong: Vec<_> = listed.iter().filter(is_wrong).copied().collect();
        // If each entry would do by itself, they are wrong together.
        for id in if wrong.is_empty() { listed } else { wrong }.into_iter().map(|pod| pod.id) {
            self.strike(id);
            let Some(key) = self.set_of(id) else { continue };
            if self.planners_of(&key).is_empty() {
                self.sets.touch(&key, self.now).tried.insert(id);
            } else {
                let failure = Some("its entry does not fit".to_owned());
                self.pods
                    .entry(id)
                    .and_modify(|pod| pod.unplanned = Some(Arc::new(Reason::Unplanned(failure.clone()))));
                self.account(id, true);
                self.sets.touch(&key, self.now).failure = failure;
            }
        }
    }

    pub(super) fn trigger_call(&self, key: &Key) -> Option<Call> {
        let set = self.sets.all.get(key).filter(|set| set.quiet_end().is_some_and(|end| end <= self.now))?;
        let (name, TriggerView { uid, version, .. }) = set.triggers.first_key_value()?;
        let key = Key { namespace: key.namespace.clone(), name: name.clone() };
        Some(Call::Trigger(Subject { key, uid: uid.clone(), version: version.clone() }))
    }
}
