//! From an accepted proposal to a bound pod.

use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_engine::{Choice, NodeId, Pod, PodId, Text};

use super::groups::Count;
use super::volumes::Readiness;
use super::writes::Turn;
use super::{Backoff, Call, Dispatcher, GroupId, Job, Unit, Written};
use crate::reason::Reason;

/// kube-scheduler waits as long.
const VOLUME_PATIENCE: Duration = Duration::from_secs(600);

/// A node's room, held for a pod.
pub(super) struct Seat {
    pub node: Text,
    pub progress: Progress,
    /// The root of the tree whose attempt it is part of.
    pub attempt: Option<GroupId>,
    turn: Turn,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    /// It waits for its volumes, until then at the latest.
    Provisioning(Instant),
    /// It waits for the rest of its gang.
    Reserved,
    /// It is to be bound, and is known not to be.
    Cleared,
    /// A bind is under way, or its outcome is unknown.
    Sent,
    Bound,
}

impl Seat {
    /// Whether the pod is certainly not on the node.
    pub(super) fn is_revocable(&self) -> bool {
        !matches!(self.progress, Progress::Sent | Progress::Bound)
    }
}

impl Dispatcher {
    /// Holds the room for checked placements, and sets about binding them. Those of a `gang` stand or fall together.
    pub(super) fn commit(&mut self, unit: Unit, placements: &[(Pod, NodeId)], choices: Vec<Choice>, gang: bool) {
        self.withdraw(unit);
        self.explain(unit, None);
        self.note_span(unit, "commit", Duration::ZERO);
        let attempt = match unit {
            Unit::Pod(_) => None,
            Unit::Group(id) => (gang || self.groups[&id].attempt.is_some()).then_some(id),
        };
        let Some((first, _)) = placements.first() else { return };
        let serial = self.next_serial();
        let turn = Turn::new(&self.pods[&first.id].view.sub_cluster, self.unit_priority(unit), serial);
        choices.into_iter().for_each(|choice| self.assume(choice, turn));
        for (pod, node) in placements {
            self.seat(pod.id, self.ledger.node_name(*node), attempt, turn);
        }
        if let Some(id) = attempt {
            self.begin_attempt(id, placements.iter().map(|(pod, _)| pod.id).collect(), turn);
        }
        // The next proposal must not find these claims still open.
        self.review_claims();
    }

    /// The pod goes on from here when it is next reviewed.
    pub(super) fn seat(&mut self, id: PodId, node: Text, attempt: Option<GroupId>, turn: Turn) {
        let Some(pod) = self.pods.get_mut(&id) else { return };
        let progress = Progress::Provisioning(self.now + VOLUME_PATIENCE);
        (pod.seat, pod.reason) = (Some(Seat { node, progress, attempt, turn }), None);
        if pod.view.claims.is_empty() { self.account(id, false) } else { self.reshape(id, false) }
    }

    /// Moves a seated pod on if its volumes are ready, and off its node if they will not be. Otherwise it returns
    /// the time at which to give up on them.
    pub(super) fn await_volumes(&mut self, id: PodId) -> Option<Instant> {
        let pod = self.pods.get(&id)?;
        let seat = pod.seat.as_ref().filter(|seat| seat.is_revocable())?;
        match (&pod.volumes, seat.progress) {
            (Readiness::Blocked(reason), _) => self.turn_away(id, Arc::clone(reason)),
            (Readiness::Open(_), Progress::Provisioning(deadline)) if self.now < deadline => return Some(deadline),
            (Readiness::Open(claim), _) => {
                self.turn_away(id, Arc::new(Reason::Claim(claim.clone(), "was not bound in time".into())))
            }
            (Readiness::Ready, Progress::Provisioning(_)) if seat.attempt.is_none() => {
                // The rest of its gang may have ended while it waited.
                let group = pod.group().filter(|_| !pod.view.claims.is_empty());
                if group.is_some_and(|group| !self.standing(self.top(group), Count::Seated).contains(&group)) {
                    self.unseat(id);
                } else {
                    self.clear_to_bind(id);
                }
            }
            (Readiness::Ready, Progress::Provisioning(_)) => {
                self.set_progress(id, Progress::Reserved);
                self.settle_member(id);
            }
            (Readiness::Ready, _) => {}
        }
        None
    }

    pub(super) fn clear_to_bind(&mut self, id: PodId) {
        self.set_progress(id, Progress::Cleared);
        if let Some(turn) = self.seat_of(id).map(|seat| seat.turn) {
            self.writes.urgent(Job::Bind(id), turn, self.now);
        }
    }

    pub(super) fn unseat(&mut self, id: PodId) {
        self.settle_member(id);
        let Some(pod) = self.pods.get_mut(&id).filter(|pod| pod.seat.is_some()) else { return };
        pod.seat = None;
        self.volumes.note_unseated(&pod.view.claims);
        self.reshape(id, false);
    }

    /// Takes a pod off a node that it cannot be bound to, and keeps its unit out of the queue for a while.
    pub(super) fn turn_away(&mut self, id: PodId, reason: Arc<Reason>) {
        let attempt = self.seat_of(id).and_then(|seat| seat.attempt);
        self.unseat(id);
        self.strike(id);
        let unit = self.unit_of(id);
        self.explain(unit, Some(Arc::clone(&reason)));
        self.back_off(unit, Backoff::AFTER_REFUSAL);
        attempt.into_iter().for_each(|root| self.doom(root, Arc::clone(&reason)));
    }

    pub(super) fn seat_of(&self, id: PodId) -> Option<&Seat> {
        self.pods.get(&id)?.seat.as_ref()
    }

    fn set_progress(&mut self, id: PodId, progress: Progress) {
        if let Some(seat) = self.pods.get_mut(&id).and_then(|pod| pod.seat.as_mut()) {
            seat.progress = progress;
        }
    }

    pub(super) fn bind_call(&mut self, id: PodId) -> Option<Call> {
        if let Some(root) = self.seat_of(id).filter(|seat| seat.progress == Progress::Cleared).and_then(|it| it.attempt)
        {
            self.drop_plan_if_spoilt(root);
        }
        match self.seat_of(id)?.progress {
            Progress::Provisioning(_) | Progress::Reserved | Progress::Bound => return None,
            // While it waited its turn, the node was cordoned or another scheduler took the room.
            Progress::Cleared if !self.ledger.cluster().still_holds(id) => {
                self.unseat(id);
                return None;
            }
            Progress::Cleared | Progress::Sent => self.set_progress(id, Progress::Sent),
        }
        self.binding(id, false)
    }

    pub(super) fn binding(&self, id: PodId, dry_run: bool) -> Option<Call> {
        Some(Call::Bind { pod: self.pods.get(&id)?.subject(), node: self.seat_of(id)?.node.clone(), dry_run })
    }

    pub(super) fn bound(&mut self, id: PodId, result: Written) {
        if !self.seat_of(id).is_some_and(|seat| seat.progress == Progress::Sent) {
            return;
        }
        match result {
            Written::Done => {
                self.set_progress(id, Progress::Bound);
                self.settle_member(id);
                return self.account(id, false);
            }
            Written::Failed { .. } => self.set_progress(id, Progress::Cleared),
            Written::Stale | Written::Refused(_) | Written::Unknown => {}
        }
        self.bind_failed(id, result);
    }

    /// Deals with a bind, or its dry run, that is not known to have worked.
    pub(super) fn bind_failed(&mut self, id: PodId, result: Written) {
        let Some((pod, seat)) = self.pods.get(&id).zip(self.seat_of(id)) else { return };
        let attempt = seat.attempt;
        let reason = |error| Arc::new(Reason::BindFailed { pod: pod.key.name.clone(), node: seat.node.clone(), error });
        match result {
            // Left in the queue, it would be placed again and again until the watch caught up.
            Written::Stale => self.remove_pod(id),
            Written::Done | Written::Unknown => attempt.into_iter().for_each(|root| self.note_progress(root)),
            Written::Failed { error, .. } => {
                let reason = reason(error);
                self.explain(Unit::Pod(id), Some(Arc::clone(&reason)));
                attempt.into_iter().for_each(|root| self.note_failure(root, Arc::clone(&reason)));
            }
            Written::Refused(error) => self.turn_away(id, reason(error)),
        }
    }

    pub(super) fn back_off(&mut self, unit: Unit, limits: (Duration, Duration)) {
        let backoff = match unit {
            Unit::Pod(id) => self.pods.get_mut(&id).map(|pod| &mut pod.backoff),
            Unit::Group(id) => self.groups.get_mut(&id).map(|group| &mut group.backoff),
        };
        backoff.into_iter().for_each(|backoff| backoff.extend(self.now, limits));
        self.disturb(unit);
    }
}
