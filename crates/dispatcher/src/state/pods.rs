//! Every pod in the cluster: the room that it holds, and the part that it plays in its group.

use std::sync::Arc;
use std::time::Instant;

use muster_client::Key;
use muster_engine::{self as engine, Labels, NodeId, PodId, Text};

use super::binding::{Progress, Seat};
use super::groups::Count;
use super::line::Ticket;
use super::preemption::Displacement;
use super::roster::{Membership, Role};
use super::volumes::{Readiness, Stage};
use super::{Action, Backoff, Dispatcher, GroupId, Subject, Unit};
use crate::reason::Reason;
use crate::view::{GroupKind, Phase, PodView};

pub(super) struct Pod {
    pub key: Key,
    pub view: PodView,
    /// The pod as the engine knows it.
    pub engine: engine::Pod,
    pub volumes: Readiness,
    /// The node that has been chosen for it, until it is seen there.
    pub seat: Option<Seat>,
    /// How it is counted in its group's roster.
    membership: Option<(GroupId, Membership)>,
    /// Why it waits, if that is its own affair and not its group's.
    pub reason: Option<Arc<Reason>>,
    /// Why its pod set holds it back.
    pub unplanned: Option<Arc<Reason>>,
    seen: Instant,
    pub reported: Option<Instant>,
    pub backoff: Backoff,
    /// Its part in a preemption.
    pub displacement: Displacement,
}

impl Pod {
    pub(super) fn subject(&self) -> Subject {
        Subject { key: self.key.clone(), uid: self.view.uid.clone(), version: self.view.version.clone() }
    }

    pub(super) fn group(&self) -> Option<GroupId> {
        self.membership.map(|(group, _)| group)
    }

    pub(super) fn is_terminating(&self) -> bool {
        self.view.identity.terminating
    }

    /// Whether it is Muster's to find a node for.
    pub(super) fn is_unplaced(&self) -> bool {
        self.view.ours && self.view.phase == Phase::Pending && !self.is_terminating() && self.seat.is_none()
    }

    /// What stops it from being scheduled, however much room there is.
    pub(super) fn obstacle(&self) -> Option<&Arc<Reason>> {
        self.own_obstacle().or(self.unplanned.as_ref())
    }

    /// The same, apart from its pod set.
    pub(super) fn own_obstacle(&self) -> Option<&Arc<Reason>> {
        let claim = if let Readiness::Blocked(reason) = &self.volumes { Some(reason) } else { None };
        self.view.obstacle.as_ref().or(self.view.unadopted.as_ref()).or(claim)
    }

    /// The node that it is known to be bound to.
    pub(super) fn bound_to(&self) -> Option<&Text> {
        match (&self.view.phase, &self.seat) {
            (Phase::Bound(node), _) | (_, Some(Seat { node, progress: Progress::Bound, .. })) => Some(node),
            _ => None,
        }
    }

    pub(super) fn occupies(&self) -> Option<&Text> {
        match &self.view.phase {
            Phase::Bound(node) | Phase::Nominated(node) => Some(node),
            Phase::Pending => self.seat.as_ref().map(|seat| &seat.node),
            Phase::Succeeded | Phase::Failed => None,
        }
    }

    fn role(&self, node: Option<NodeId>) -> Role {
        match (&self.view.phase, node) {
            (Phase::Succeeded, _) => Role::Succeeded,
            (Phase::Failed, _) => Role::Failed,
            _ if self.is_terminating() => Role::Leaving,
            (_, Some(node)) if self.bound_to().is_some() => Role::Bound(node),
            _ if !self.view.ours => Role::Foreign,
            (_, Some(node)) => Role::Assumed(node),
            _ if self.obstacle().is_some() => Role::Held,
            _ => Role::Waiting,
        }
    }
}

/// A pod that joins a set waits until the set has been looked at.
fn unplanned(view: &PodView) -> Option<Arc<Reason>> {
    view.set.clone().map(|set| Arc::new(Reason::Unreleased(set)))
}

impl Dispatcher {
    pub(super) fn observe_pod(&mut self, key: Key, view: Option<PodView>) {
        let mut known = self.pod_ids.get(&key).copied();
        let has_ended =
            |view: &PodView| view.identity.terminating && matches!(view.phase, Phase::Succeeded | Phase::Failed);
        if let Some(id) =
            known.filter(|id| view.as_ref().is_none_or(|view| view.uid != self.pods[id].view.uid || has_ended(view)))
        {
            self.reserve(id);
        }
        if let Some(id) = known.take_if(|id| view.as_ref().is_none_or(|view| view.uid != self.pods[id].view.uid)) {
            self.remove_pod(id);
        }
        match (known, view) {
            (None, Some(view)) => self.add_pod(key, view),
            (Some(id), Some(view)) => self.update_pod(id, view),
            (_, None) => {}
        }
    }

    fn add_pod(&mut self, key: Key, mut view: PodView) {
        let id = PodId(self.next_serial());
        self.adoption.count(id, &view, 1, &self.config);
        (view.group, view.unadopted) = self.adoption.resolve(id, &view);
        self.note_membership(id, &key, None, view.set.as_ref());
        self.volumes.note_user(id, &view.claims, true);
        let stage = Stage::of(&view, None);
        let (engine, volumes) = self.introduce(id, &mut view, stage);
        self.pod_ids.insert(key.clone(), id);
        let pod = Pod {
            unplanned: unplanned(&view),
            key,
            view,
            engine,
            volumes,
            seat: None,
            membership: None,
            reason: None,
            seen: self.now,
            reported: None,
            backoff: Backoff::default(),
            displacement: Displacement::None,
        };
        self.pods.insert(id, Box::new(pod));
        self.account(id, true);
    }

    fn update_pod(&mut self, id: PodId, mut view: PodView) {
        let (key, old) = (self.pods[&id].key.clone(), &self.pods[&id].view);
        // A running pod cannot shelter in another group by changing its labels.
        if matches!(old.phase, Phase::Bound(_)) || (!view.leads.is_empty() && view.leads == old.leads) {
            (view.group, view.leads) = (old.group.clone(), old.leads.clone());
        }
        if matches!(old.phase, Phase::Bound(_)) && old.group.is_none() && old.unadopted.is_none() {
            view.leads.clear();
        }
        self.adoption.recount(id, old, &view, &self.config);
        (view.group, view.unadopted) = self.adoption.resolve(id, &view);
        self.note_membership(id, &key, old.set.clone().as_ref(), view.set.as_ref());
        let Some(pod) = self.pods.get_mut(&id) else { return };
        let old = std::mem::replace(&mut pod.view, view);
        if old.set != pod.view.set {
            pod.unplanned = unplanned(&pod.view);
        }
        let has_moved = old.group != pod.view.group || old.unadopted != pod.view.unadopted || old.set != pod.view.set;
        let asks_anew = has_moved || old.obstacle != pod.view.obstacle;
        // A seat that was taken for another group, or before the pod was deleted, must not be used.
        let void = pod.is_terminating() || has_moved;
        let rejected_from = pod.group().filter(|_| pod.view.rejected && !old.rejected);
        let leaves_seat =
            pod.seat.as_ref().is_some_and(|seat| pod.view.phase != Phase::Pending || (void && seat.is_revocable()));
        // Counted here, since the reply to a bind may come after this or never.
        if leaves_seat && pod.seat.as_ref().is_some_and(|seat| !seat.is_revocable()) {
            self.totals.bound += 1;
            self.actions.push(Action::Waited(self.now - pod.seen));
        }
        let before = rejected_from.map(|group| self.top(group)).map(|root| (root, self.standing(root, Count::Bound)));
        if leaves_seat {
            self.unseat(id);
        }
        self.reshape(id, asks_anew);
        if let Some((root, before)) = before {
            self.note_rejection(root, id, &(&before - &self.standing(root, Count::Bound)));
        }
    }

    pub(super) fn observe_node(&mut self, name: &Text, node: Option<engine::Node>) {
        for resource in node.iter().flat_map(|node| node.allocatable.keys()) {
            if self.advertised.insert(resource.clone()) {
                let askers = self.pods.iter().filter(|(_, pod)| pod.view.shape.requests.contains_key(resource));
                let askers: std::collections::BTreeSet<_> = askers.map(|(id, _)| *id).collect();
                askers.into_iter().for_each(|id| self.reshape(id, false));
            }
        }
        self.ledger.set_node(name, node);
    }

    pub(super) fn observe_namespace(&mut self, name: &Text, labels: Option<Labels>) {
        let Some(labels) = labels else { return drop(self.namespace_labels.remove(name)) };
        if self.namespace_labels.insert(name.clone(), labels.clone()).is_none_or(|old| old != labels) {
            let inside = self.pod_ids.iter().filter(|(key, _)| key.namespace == *name);
            let inside: std::collections::BTreeSet<_> = inside.map(|(_, id)| *id).collect();
            inside.into_iter().for_each(|id| self.reshape(id, false));
        }
    }

    pub(super) fn remove_pod(&mut self, id: PodId) {
        self.settle_member(id);
        let Some(pod) = self.pods.remove(&id) else { return };
        self.pod_ids.remove(&pod.key);
        self.adoption.count(id, &pod.view, -1, &self.config);
        self.adoption.forget_pod(id);
        self.note_membership(id, &pod.key, pod.view.set.as_ref(), None);
        pod.view.reservation.iter().for_each(|it| _ = self.heirs.remove(&(it.index.clone(), id)));
        self.ledger.seat(pod.engine, None);
        self.ledger.release(pod.engine);
        self.tenures.note(Unit::Pod(id), None);
        self.note_gone(id);
        self.enrol(id, pod.membership, None);
        self.disturb(Unit::Pod(id));
        self.volumes.note_user(id, &pod.view.claims, false);
    }

    /// Makes a pod known to the engine, with what its namespace, its claims and its policies add to it.
    pub(super) fn introduce(&mut self, id: PodId, view: &mut PodView, stage: Stage) -> (engine::Pod, Readiness) {
        let labels = self.namespace_labels.get(&view.identity.namespace);
        if let Some(labels) = labels.filter(|labels| **labels != view.identity.namespace_labels) {
            Arc::make_mut(&mut view.identity).namespace_labels = labels.clone();
        }
        let (mut adapted, readiness) = self.volumes.resolve(view, stage);
        self.steer(view, &mut adapted);
        // A kubelet enforces whatever it advertises, so only what no node has can be ignored.
        let is_ignored =
            |name: &Text| self.config.policy(view.policy).fit.ignores(name) && !self.advertised.contains(name);
        if view.shape.requests.keys().any(is_ignored) {
            Arc::make_mut(adapted.get_or_insert_with(|| Arc::clone(&view.shape)))
                .requests
                .retain(|name, _| !is_ignored(name));
        }
        (self.ledger.acquire(id, adapted.as_mut().unwrap_or(&mut view.shape), &mut view.identity), readiness)
    }

    /// Works a pod out afresh, after a change to it, its seat, its namespace or its claims.
    pub(super) fn reshape(&mut self, id: PodId, asks_anew: bool) {
        let Some(mut pod) = self.pods.remove(&id) else { return };
        let stage = Stage::of(&pod.view, pod.seat.as_ref());
        let (engine, volumes) = self.introduce(id, &mut pod.view, stage);
        let (old, old_volumes) =
            (std::mem::replace(&mut pod.engine, engine), std::mem::replace(&mut pod.volumes, volumes));
        let asks_anew = pod.is_unplaced() && (asks_anew || old != engine || old_volumes != pod.volumes);
        self.pods.insert(id, pod);
        self.account(id, asks_anew);
        self.ledger.release(old);
    }

    /// Brings the ledger and the group's roster in line with a pod.
    pub(super) fn account(&mut self, id: PodId, asks_anew: bool) {
        let pod = &self.pods[&id];
        let node = self.ledger.seat(pod.engine, pod.occupies());
        let (PodView { ours, priority, .. }, placeholder) = (&pod.view, pod.view.placeholder.is_some());
        let part = Membership { role: pod.role(node), ours: *ours, placeholder, priority: *priority };
        let key = pod.view.group.clone().map(|name| Key { namespace: pod.key.namespace.clone(), name });
        // A pod that was parked and has been placed by someone else must not be asked about again.
        let leaves_the_queue = !pod.is_unplaced();
        let new = key.map(|key| (self.ensure_group(GroupKind::Pods, key), part));
        let old = self.pods.get_mut(&id).and_then(|pod| std::mem::replace(&mut pod.membership, new));
        self.enrol(id, old, new);
        self.tenures.note(Unit::Pod(id), Some(part.priority));
        match part.role {
            Role::Bound(_) => self.tenures.note_binding(),
            _ if node.is_none() => self.note_gone(id),
            _ => {}
        }
        if asks_anew || leaves_the_queue {
            self.queue.disturb(Unit::Pod(id));
        }
        new.filter(|_| asks_anew).into_iter().for_each(|(group, _)| self.disturb(Unit::Group(group)));
        self.note_member(id, asks_anew);
        self.dirty.insert(Unit::Pod(id));
    }

    pub(super) fn lone_request(&self, id: PodId) -> Option<engine::Group> {
        let pod = self.pods.get(&id)?;
        let free = pod.is_unplaced() && pod.view.group.is_none() && pod.obstacle().is_none();
        (free && pod.backoff.pending(self.now).is_none()).then(|| engine::Group::lone(pod.engine))
    }

    pub(super) fn review_pod(&mut self, id: PodId) {
        let (unit, volume_deadline) = (Unit::Pod(id), self.await_volumes(id));
        if self.pods.get(&id).is_some_and(|pod| pod.view.reservation.is_some()) && self.lone_request(id).is_some() {
            self.inherit(id);
        }
        if self.lone_request(id).is_some() {
            let PodView { priority, created, shape, sub_cluster, policy, .. } = &self.pods[&id].view;
            let size = Some(["cpu", "memory"].map(|name| shape.requests.get(name).copied().unwrap_or(0)).into());
            let sub_cluster = sub_cluster.clone();
            self.queue.ensure(
                Ticket { unit, priority: *priority, created: *created, size, sub_cluster, policy: *policy },
                self.now,
            );
        } else {
            self.withdraw(unit);
            self.alarms.cancel(&unit);
            if let Some(at) = volume_deadline.or_else(|| self.pods.get(&id)?.backoff.pending(self.now)) {
                self.alarms.set(unit, at);
            }
        }
        self.plan_pod_report(id);
        self.plan_nomination(id);
        self.plan_lookup(id);
    }
}
