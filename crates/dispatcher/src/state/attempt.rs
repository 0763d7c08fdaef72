//! Binding a gang whole, on an API that binds pod by pod and cannot undo it.
//!
//! ```text
//! Rehearsing ─► Storing ─► Binding ─► whole: done
//!     │            │          ├─► Short ─► a replacement is placed: Storing again
//!     ▼            ▼          ▼     │
//!     └────────► Stopping ◄─────────┘
//!                  └─► Evicting ─► back off
//! ```
//!
//! The Placement is stored before the first bind and deleted at the end, so a dispatcher that dies in between leaves
//! its successor all that it needs. Only a final refusal, or 30 s without progress, rolls a gang back, and that
//! touches only the pods that this attempt bound.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_api::placement::{Member, PlacementSpec};
use muster_client::Key;
use muster_engine::{PodId, Text};

use super::binding::{Claim, Progress};
use super::writes::Turn;
use super::{Backoff, Call, Dispatcher, GroupId, Job, Unit, Written};
use crate::reason::Reason;
use crate::view::GroupView;

const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Attempt {
    stage: Stage,
    turn: Turn,
    /// The Placements that may have been stored for it: one, and another for each round of replacements.
    placements: Vec<Text>,
    /// Every pod that it has placed, and where.
    members: BTreeMap<PodId, Text>,
    /// The members that the current stage waits for.
    outstanding: BTreeSet<PodId>,
    progress_at: Instant,
}

enum Stage {
    /// Dry-running the binds, because a rollback would lose a pod for good.
    Rehearsing,
    Storing(PlacementSpec),
    Binding,
    /// Some are bound, too few, and the group is in the queue for the rest.
    Short,
    /// Waiting to learn the outcome of the binds that were sent.
    Stopping(Arc<Reason>),
    Evicting(Arc<Reason>),
}

impl Attempt {
    /// Whether the group must stay out of the queue.
    pub(super) fn is_busy(&self) -> bool {
        !matches!(self.stage, Stage::Short)
    }
}

impl Dispatcher {
    fn attempt(&mut self, id: GroupId) -> Option<&mut Attempt> {
        self.groups.get_mut(&id)?.attempt.as_mut()
    }

    /// Adds claimed pods to the group's attempt, making one if there is none.
    fn join_attempt(&mut self, id: GroupId, pods: &BTreeSet<PodId>, turn: Turn) -> Option<&mut Attempt> {
        let members: Vec<_> = pods.iter().filter_map(|pod| Some((*pod, self.claim_of(*pod)?.node.clone()))).collect();
        self.dirty.insert(Unit::Group(id));
        let attempt = self.groups.get_mut(&id)?.attempt.get_or_insert_with(|| Attempt {
            stage: Stage::Rehearsing,
            turn,
            placements: Vec::new(),
            members: BTreeMap::new(),
            outstanding: BTreeSet::new(),
            progress_at: self.now,
        });
        attempt.members.extend(members);
        (attempt.stage, attempt.progress_at) = (Stage::Rehearsing, self.now);
        Some(attempt)
    }

    pub(super) fn begin_attempt(&mut self, id: GroupId, pods: BTreeSet<PodId>, turn: Turn) {
        let rehearse = !self.bind_guards.is_empty() && pods.iter().any(|pod| !self.pods[pod].view.owned);
        if let Some(attempt) = self.join_attempt(id, &pods, turn).filter(|_| rehearse) {
            attempt.outstanding.clone_from(&pods);
            pods.into_iter().for_each(|pod| self.writes.urgent(Job::DryRun(pod), turn, self.now));
        }
    }

    /// Takes over a Placement that an earlier dispatcher stored.
    pub(super) fn resume(&mut self, name: Text, spec: PlacementSpec) {
        let key = |name: &str| Key { namespace: spec.namespace.as_str().into(), name: name.into() };
        let id = self.ensure_group(key(&spec.group));
        let turn = Turn { priority: Reverse(i32::MAX), serial: self.next_serial() };
        let (mut unbound, mut bound) = (BTreeSet::new(), Vec::new());
        for Member { name, uid, node } in &spec.members {
            let Some(pod) = self.pod_ids.get(&key(name)).map(|id| &self.pods[id]).filter(|pod| *pod.view.uid == *uid)
            else {
                continue;
            };
            if pod.is_unplaced() && pod.view.obstacle.is_none() && pod.group() == Some(id) {
                unbound.insert(pod.engine.id);
                self.claim(pod.engine.id, node.as_str().into(), Some(id));
            } else {
                bound.push((pod.engine.id, node.as_str().into()));
            }
        }
        // A gang that has started is not to be rolled back for having shrunk since.
        let carried_out = unbound.is_empty() && self.groups[&id].view().is_some_and(GroupView::has_started);
        if let Some(attempt) = self.join_attempt(id, &unbound, turn) {
            attempt.members.extend(bound.into_iter().filter(|_| !carried_out));
            attempt.placements.push(name);
            attempt.stage = Stage::Binding;
        }
    }

    /// Notes that the current stage has nothing more to wait for from this pod.
    pub(super) fn settle_member(&mut self, pod: PodId) {
        let Some(member) = self.pods.get(&pod) else { return };
        let Some(id) = member.claim.as_ref().and_then(|claim| claim.attempt).or(member.group()) else { return };
        if self.attempt(id).is_some_and(|attempt| attempt.outstanding.remove(&pod)) {
            self.note_progress(id);
        }
    }

    /// Time in which the API cannot be reached counts as progress too.
    pub(super) fn note_progress(&mut self, id: GroupId) {
        let now = self.now;
        self.attempt(id).into_iter().for_each(|attempt| attempt.progress_at = now);
        self.dirty.insert(Unit::Group(id));
    }

    /// A write failed, and may succeed next time.
    pub(super) fn note_failure(&mut self, id: GroupId, reason: Arc<Reason>) {
        let now = self.now;
        if self
            .attempt(id)
            .is_some_and(|attempt| now >= attempt.progress_at + PATIENCE || matches!(attempt.stage, Stage::Stopping(_)))
        {
            self.stop(id, reason);
        }
    }

    /// A member cannot be bound.
    pub(super) fn note_refusal(&mut self, id: GroupId, reason: Arc<Reason>) {
        if self.groups.get(&id).is_some_and(|group| group.shortage() > 0) {
            self.stop(id, reason);
        }
    }

    fn stop(&mut self, id: GroupId, reason: Arc<Reason>) {
        let Some(attempt) = self.attempt(id) else { return };
        if !matches!(attempt.stage, Stage::Stopping(_) | Stage::Evicting(_)) {
            attempt.stage = Stage::Stopping(reason);
        }
        self.revoke(id);
    }

    /// Gives up the room of every member that is certainly not bound.
    fn revoke(&mut self, id: GroupId) {
        for pod in self.members_with(id, Claim::is_revocable) {
            self.drop_claim(pod);
        }
        self.dirty.insert(Unit::Group(id));
    }

    fn members_with(&self, id: GroupId, test: impl Fn(&Claim) -> bool) -> Vec<PodId> {
        let members =
            self.groups.get(&id).and_then(|group| group.attempt.as_ref()).into_iter().flat_map(|it| it.members.keys());
        members
            .filter(|pod| self.claim_of(**pod).is_some_and(|claim| claim.attempt == Some(id) && test(claim)))
            .copied()
            .collect()
    }

    /// The members that are running where this attempt put them.
    fn bound_members(&self, id: GroupId) -> Vec<PodId> {
        let members =
            self.groups.get(&id).and_then(|group| group.attempt.as_ref()).into_iter().flat_map(|it| &it.members);
        let is_there =
            |pod, node| self.pods.get(pod).is_some_and(|pod| pod.bound_to() == Some(node) && !pod.view.terminating);
        members.filter(|(pod, node)| is_there(*pod, *node)).map(|(pod, _)| *pod).collect()
    }

    /// Moves on from a stage that has nothing left to wait for.
    pub(super) fn advance_attempt(&mut self, id: GroupId) {
        let Some(group) = self.groups.get(&id) else { return };
        let Some(attempt) = group.attempt.as_ref().filter(|attempt| attempt.outstanding.is_empty()) else { return };
        let deadline = attempt.progress_at + PATIENCE;
        let reserved = self.members_with(id, |claim| claim.progress == Progress::Reserved);
        match &attempt.stage {
            Stage::Storing(_) => {}
            Stage::Rehearsing => self.store(id, &reserved),
            Stage::Binding if !reserved.is_empty() => self.bind(id, &reserved),
            Stage::Evicting(reason) => self.fail(id, Arc::clone(reason), Backoff::AFTER_ROLLBACK),
            // A PodGroup that has been deleted asks for nothing.
            _ if group.is_whole() || group.view().is_none() => self.conclude(id),
            Stage::Stopping(reason) if self.bound_members(id).is_empty() => {
                self.fail(id, Arc::clone(reason), Backoff::AFTER_REFUSAL)
            }
            Stage::Stopping(reason) => self.evict(id, Arc::clone(reason)),
            Stage::Binding | Stage::Short if self.bound_members(id).is_empty() => self.conclude(id),
            Stage::Binding | Stage::Short if self.now < deadline => {
                self.enter(id, Stage::Short, &[]);
                self.alarms.set(Unit::Group(id), deadline);
            }
            Stage::Binding | Stage::Short => self.evict(id, Arc::new(Reason::MemberLost)),
        }
    }

    fn enter(&mut self, id: GroupId, stage: Stage, outstanding: &[PodId]) -> Option<Turn> {
        let attempt = self.attempt(id)?;
        (attempt.stage, attempt.outstanding) = (stage, outstanding.iter().copied().collect());
        Some(attempt.turn)
    }

    fn store(&mut self, id: GroupId, pods: &[PodId]) {
        let member = |id: &PodId| {
            let (pod, claim) = (&self.pods[id], self.claim_of(*id)?);
            Some(Member { name: pod.key.name.to_string(), uid: pod.view.uid.to_string(), node: claim.node.to_string() })
        };
        let (members, key) = (pods.iter().filter_map(member).collect(), &self.groups[&id].key);
        let spec = PlacementSpec {
            namespace: key.namespace.to_string(),
            group: key.name.to_string(),
            epoch: self.epoch,
            members,
        };
        let serial = self.next_serial();
        let name = format!("{}-{serial}", self.epoch);
        self.attempt(id).into_iter().for_each(|attempt| attempt.placements.push(name.as_str().into()));
        if let Some(turn) = self.enter(id, Stage::Storing(spec), &[]) {
            self.writes.urgent(Job::Store(id), turn, self.now);
        }
    }

    fn bind(&mut self, id: GroupId, pods: &[PodId]) {
        // The last moment at which the plan can be dropped for nothing.
        let intact = self.groups[&id].shortage() == 0 && pods.iter().all(|pod| self.ledger.still_holds(*pod));
        if !intact && self.bound_members(id).is_empty() {
            return self.revoke(id);
        }
        if let Some(turn) = self.enter(id, Stage::Binding, pods) {
            pods.iter().for_each(|pod| self.clear_to_bind(*pod, turn));
        }
        self.note_progress(id);
    }

    fn evict(&mut self, id: GroupId, reason: Arc<Reason>) {
        let pods = self.bound_members(id);
        if let Some(turn) = self.enter(id, Stage::Evicting(reason), &pods) {
            pods.into_iter().for_each(|pod| self.writes.urgent(Job::Evict(pod), turn, self.now));
        }
    }

    fn fail(&mut self, id: GroupId, reason: Arc<Reason>, backoff: (Duration, Duration)) {
        self.conclude(id);
        self.explain(Unit::Group(id), Some(reason));
        self.back_off(Unit::Group(id), backoff);
    }

    fn conclude(&mut self, id: GroupId) {
        if let Some(Attempt { placements, turn, .. }) = self.groups.get_mut(&id).and_then(|group| group.attempt.take())
        {
            placements.into_iter().for_each(|name| self.writes.urgent(Job::Forget(name), turn, self.now));
        }
    }

    pub(super) fn dry_run_call(&mut self, pod: PodId) -> Option<Call> {
        self.rehearsal_of(pod).and_then(|_| self.binding(pod, true))
    }

    fn rehearsal_of(&mut self, pod: PodId) -> Option<GroupId> {
        let id = self.claim_of(pod)?.attempt?;
        self.attempt(id)
            .is_some_and(|it| matches!(it.stage, Stage::Rehearsing) && it.outstanding.contains(&pod))
            .then_some(id)
    }

    pub(super) fn dry_ran(&mut self, pod: PodId, result: Written) {
        let Some(id) = self.rehearsal_of(pod) else { return };
        match result {
            Written::Done => self.settle_member(pod),
            Written::Stale => self.remove_pod(pod),
            Written::Unknown => self.note_progress(id),
            Written::Failed { error, .. } => {
                self.bind_failure(pod, error).into_iter().for_each(|reason| self.note_failure(id, reason))
            }
            Written::Refused(error) => {
                let reason = self.bind_failure(pod, error);
                self.drop_claim(pod);
                reason.into_iter().for_each(|reason| self.note_refusal(id, reason));
            }
        }
    }

    pub(super) fn store_call(&mut self, id: GroupId) -> Option<Call> {
        let attempt = self.attempt(id)?;
        let Stage::Storing(spec) = &attempt.stage else { return None };
        Some(Call::Store(attempt.placements.last()?.clone(), spec.clone()))
    }

    pub(super) fn stored(&mut self, id: GroupId, result: Written) {
        match result {
            Written::Done => {
                self.enter(id, Stage::Binding, &[]);
                self.note_progress(id);
            }
            Written::Stale | Written::Unknown => self.note_progress(id),
            Written::Failed { error, .. } => self.note_failure(id, Arc::new(Reason::PlacementFailed(error))),
            Written::Refused(error) => self.stop(id, Arc::new(Reason::PlacementFailed(error))),
        }
    }

    pub(super) fn evict_call(&mut self, id: PodId) -> Option<Call> {
        let pod = self.pods.get(&id)?;
        let Stage::Evicting(reason) = &self.groups.get(&pod.group()?)?.attempt.as_ref()?.stage else { return None };
        Some(Call::Evict { pod: pod.subject(), message: format!("its gang could not be bound whole: {reason}") })
    }
}
