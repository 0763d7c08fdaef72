//! Every pod in the cluster: the room that it holds, and the part that it plays in its group.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use muster_client::Key;
use muster_engine::{self as engine, NodeId, PodId, Text};

use super::binding::{Claim, Progress};
use super::queue::Rank;
use super::roster::{Membership, Role};
use super::{Backoff, Dispatcher, GroupId, Subject, Unit};
use crate::reason::Reason;
use crate::view::{Phase, PodView};

pub(super) struct Pod {
    pub key: Key,
    pub view: PodView,
    /// The pod as the engine knows it.
    pub engine: engine::Pod,
    /// The node that has been chosen for it, until it is seen there.
    pub claim: Option<Claim>,
    /// How it is counted in its group's roster.
    membership: Option<(GroupId, Membership)>,
    /// Why it waits, if that is its own affair and not its group's.
    pub reason: Option<Arc<Reason>>,
    pub reported: Option<Instant>,
    pub backoff: Backoff,
}

impl Pod {
    pub(super) fn subject(&self) -> Subject {
        Subject { key: self.key.clone(), uid: self.view.uid.clone(), version: self.view.version.clone() }
    }

    pub(super) fn group(&self) -> Option<GroupId> {
        self.membership.map(|(group, _)| group)
    }

    /// Whether it is Muster's to find a node for.
    pub(super) fn is_unplaced(&self) -> bool {
        self.view.ours && self.view.phase == Phase::Pending && !self.view.terminating && self.claim.is_none()
    }

    /// The node that it is known to be bound to.
    pub(super) fn bound_to(&self) -> Option<&Text> {
        match (&self.view.phase, &self.claim) {
            (Phase::Bound(node), _) | (_, Some(Claim { node, progress: Progress::Bound, .. })) => Some(node),
            _ => None,
        }
    }

    fn occupies(&self) -> Option<&Text> {
        match &self.view.phase {
            Phase::Bound(node) | Phase::Nominated(node) => Some(node),
            Phase::Pending => self.claim.as_ref().map(|claim| &claim.node),
            Phase::Succeeded | Phase::Failed => None,
        }
    }

    fn role(&self, node: Option<NodeId>) -> Role {
        match (&self.view.phase, node) {
            (Phase::Succeeded, _) => Role::Succeeded,
            (Phase::Failed, _) => Role::Failed,
            _ if self.view.terminating => Role::Leaving,
            (_, Some(node)) if self.bound_to().is_some() => Role::Bound(node),
            _ if !self.view.ours => Role::Foreign,
            (_, Some(node)) => Role::Assumed(node),
            _ if self.view.obstacle.is_some() => Role::Held,
            _ => Role::Waiting,
        }
    }
}

impl Dispatcher {
    pub(super) fn observe_pod(&mut self, key: Key, view: Option<PodView>) {
        let mut known = self.pod_ids.get(&key).copied();
        if let Some(id) = known.take_if(|id| view.as_ref().is_none_or(|view| view.uid != self.pods[id].view.uid)) {
            self.remove_pod(id);
        }
        let Some(mut view) = view else { return };
        let id = known.unwrap_or_else(|| PodId(self.next_serial()));
        let engine = engine::Pod { id, shape: self.ledger.acquire_shape(&mut view.shape) };
        let Some(pod) = self.pods.get_mut(&id) else {
            self.pod_ids.insert(key.clone(), id);
            let backoff = Backoff::default();
            self.pods.insert(
                id,
                Pod { key, view, engine, claim: None, membership: None, reason: None, reported: None, backoff },
            );
            return self.account(id, true);
        };
        let old = std::mem::replace(&mut pod.view, view);
        let reshaped = std::mem::replace(&mut pod.engine, engine) != engine;
        let asks_anew =
            pod.is_unplaced() && (reshaped || old.obstacle != pod.view.obstacle || old.group != pod.view.group);
        // A claim that was made for another group, or before the pod was deleted, must not be carried out.
        let void = pod.view.terminating || old.group != pod.view.group;
        if pod.claim.as_ref().is_some_and(|claim| pod.view.phase != Phase::Pending || (void && claim.is_revocable())) {
            self.drop_claim(id);
        }
        self.account(id, asks_anew);
        self.ledger.release_shape(&old.shape);
    }

    pub(super) fn remove_pod(&mut self, id: PodId) {
        self.settle_member(id);
        let Some(pod) = self.pods.remove(&id) else { return };
        self.pod_ids.remove(&pod.key);
        self.ledger.seat(pod.engine, None);
        self.ledger.release_shape(&pod.view.shape);
        self.enrol(id, pod.membership, None);
        self.disturb(Unit::Pod(id));
    }

    /// Brings the ledger and the group's roster in line with a pod's view and claim.
    pub(super) fn account(&mut self, id: PodId, asks_anew: bool) {
        let pod = &self.pods[&id];
        let node = self.ledger.seat(pod.engine, pod.occupies());
        let part = Membership { role: pod.role(node), ours: pod.view.ours, priority: pod.view.priority };
        let key = pod.view.group.clone().map(|name| Key { namespace: pod.key.namespace.clone(), name });
        let new = key.map(|key| (self.ensure_group(key), part));
        let old = self.pods.get_mut(&id).and_then(|pod| std::mem::replace(&mut pod.membership, new));
        self.enrol(id, old, new);
        if asks_anew {
            self.disturb(Unit::Pod(id));
            new.into_iter().for_each(|(group, _)| self.disturb(Unit::Group(group)));
        }
        self.dirty.insert(Unit::Pod(id));
    }

    pub(super) fn lone_request(&self, id: PodId) -> Option<engine::Group> {
        let pod = self.pods.get(&id)?;
        let free = pod.is_unplaced() && pod.view.group.is_none() && pod.view.obstacle.is_none();
        (free && pod.backoff.pending(self.now).is_none()).then(|| engine::Group::lone(pod.engine))
    }

    pub(super) fn review_pod(&mut self, id: PodId) {
        let unit = Unit::Pod(id);
        if self.lone_request(id).is_some() {
            let view = &self.pods[&id].view;
            self.queue.ensure(Rank { priority: Reverse(view.priority), created: view.created, unit });
        } else {
            self.queue.remove(unit);
            self.alarms.cancel(&unit);
            if let Some(until) = self.pods.get(&id).and_then(|pod| pod.backoff.pending(self.now)) {
                self.alarms.set(unit, until);
            }
        }
        self.plan_pod_report(id);
    }
}
