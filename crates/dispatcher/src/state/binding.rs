//! From an accepted proposal to a bound pod.

use std::cmp::Reverse;
use std::sync::Arc;

use muster_engine::{NodeId, Pod, PodId, Text};

use super::writes::Turn;
use super::{Backoff, Call, Dispatcher, GroupId, Job, Unit, Written};
use crate::reason::Reason;

/// A node's room, held for a pod.
pub(super) struct Claim {
    pub node: Text,
    pub progress: Progress,
    /// The gang whose attempt it is part of.
    pub attempt: Option<GroupId>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    /// It must not be bound yet.
    Reserved,
    /// It is to be bound, and is known not to be.
    Cleared,
    /// A bind is under way, or its outcome is unknown.
    Sent,
    Bound,
}

impl Claim {
    /// Whether the pod is certainly not on the node.
    pub(super) fn is_revocable(&self) -> bool {
        matches!(self.progress, Progress::Reserved | Progress::Cleared)
    }
}

impl Dispatcher {
    /// Holds the room for checked placements, of which `minimum` stand or fall together.
    pub(super) fn commit(&mut self, unit: Unit, placements: &[(Pod, NodeId)], minimum: u32) {
        self.queue.remove(unit);
        self.explain(unit, None);
        let (priority, gang) = match unit {
            Unit::Pod(id) => (self.pods[&id].view.priority, None),
            // One bind is all or nothing by itself.
            Unit::Group(id) => {
                (self.groups[&id].priority(), (minimum > 1 || self.groups[&id].attempt.is_some()).then_some(id))
            }
        };
        let turn = Turn { priority: Reverse(priority), serial: self.next_serial() };
        for (pod, node) in placements {
            let name = self.ledger.cluster().node(*node).map(|node| node.name.clone()).unwrap_or_default();
            self.claim(pod.id, name, gang);
        }
        let pods = placements.iter().map(|(pod, _)| pod.id);
        match gang {
            Some(id) => self.begin_attempt(id, pods.collect(), turn),
            None => pods.for_each(|pod| self.clear_to_bind(pod, turn)),
        }
    }

    pub(super) fn claim(&mut self, id: PodId, node: Text, attempt: Option<GroupId>) {
        let Some(pod) = self.pods.get_mut(&id) else { return };
        (pod.claim, pod.reason) = (Some(Claim { node, progress: Progress::Reserved, attempt }), None);
        self.account(id, false);
    }

    pub(super) fn clear_to_bind(&mut self, id: PodId, turn: Turn) {
        self.set_progress(id, Progress::Cleared);
        self.writes.urgent(Job::Bind(id), turn, self.now);
    }

    pub(super) fn drop_claim(&mut self, id: PodId) {
        self.settle_member(id);
        if self.pods.get_mut(&id).and_then(|pod| pod.claim.take()).is_some() {
            self.account(id, false);
        }
    }

    pub(super) fn claim_of(&self, id: PodId) -> Option<&Claim> {
        self.pods.get(&id)?.claim.as_ref()
    }

    fn set_progress(&mut self, id: PodId, progress: Progress) {
        if let Some(claim) = self.pods.get_mut(&id).and_then(|pod| pod.claim.as_mut()) {
            claim.progress = progress;
        }
    }

    pub(super) fn bind_call(&mut self, id: PodId) -> Option<Call> {
        match self.claim_of(id)?.progress {
            Progress::Reserved | Progress::Bound => return None,
            // While it waited its turn, the node was cordoned or another scheduler took the room.
            Progress::Cleared if !self.ledger.still_holds(id) => {
                self.drop_claim(id);
                return None;
            }
            Progress::Cleared | Progress::Sent => self.set_progress(id, Progress::Sent),
        }
        self.binding(id, false)
    }

    pub(super) fn binding(&self, id: PodId, dry_run: bool) -> Option<Call> {
        Some(Call::Bind { pod: self.pods.get(&id)?.subject(), node: self.claim_of(id)?.node.clone(), dry_run })
    }

    pub(super) fn bind_failure(&self, id: PodId, error: String) -> Option<Arc<Reason>> {
        Some(Arc::new(Reason::BindFailed {
            pod: self.pods.get(&id)?.key.name.clone(),
            node: self.claim_of(id)?.node.clone(),
            error,
        }))
    }

    pub(super) fn bound(&mut self, id: PodId, result: Written) {
        let Some(&Claim { attempt, progress: Progress::Sent, .. }) = self.claim_of(id) else { return };
        match result {
            Written::Done => {
                self.set_progress(id, Progress::Bound);
                self.settle_member(id);
                self.account(id, false);
            }
            // Left in the queue, it would be placed again and again until the watch caught up.
            Written::Stale => self.remove_pod(id),
            Written::Unknown => attempt.into_iter().for_each(|group| self.note_progress(group)),
            Written::Failed { error, .. } => {
                self.set_progress(id, Progress::Cleared);
                let reason = self.bind_failure(id, error);
                self.explain(Unit::Pod(id), reason.clone());
                attempt.zip(reason).into_iter().for_each(|(group, reason)| self.note_failure(group, reason));
            }
            Written::Refused(error) => {
                let reason = self.bind_failure(id, error);
                self.drop_claim(id);
                let unit = self.pods[&id].group().map_or(Unit::Pod(id), Unit::Group);
                self.explain(unit, reason.clone());
                self.back_off(unit, Backoff::AFTER_REFUSAL);
                attempt.zip(reason).into_iter().for_each(|(group, reason)| self.note_refusal(group, reason));
            }
        }
    }

    pub(super) fn back_off(&mut self, unit: Unit, limits: (std::time::Duration, std::time::Duration)) {
        let backoff = match unit {
            Unit::Pod(id) => self.pods.get_mut(&id).map(|pod| &mut pod.backoff),
            Unit::Group(id) => self.groups.get_mut(&id).map(|group| &mut group.backoff),
        };
        backoff.into_iter().for_each(|backoff| backoff.extend(self.now, limits));
        self.disturb(unit);
    }
}
