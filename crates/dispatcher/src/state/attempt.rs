//! Binding a gang whole, on an API that binds pod by pod and cannot undo it.
//!
//! ```text
//! Provisioning ─► Rehearsing ─► Storing ─► Binding ─► done
//!      ▲                                      │
//!      └───── a replacement is placed ───── Short ─► Evicting ─► back off
//! ```
//!
//! The Placement is stored before the first bind and deleted at the end, so a dispatcher that dies in between leaves
//! its successor all that it needs. A member is *stranded* if it is bound while its group, or one above it, is short
//! of its minimum. Only a final refusal, or 30 s without progress, evicts stranded members, and only those that this
//! attempt bound.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_api::placement::{Member, PlacementSpec};
use muster_client::Key;
use muster_engine::{PodId, Text};

use super::binding::{Progress, Seat};
use super::groups::Count;
use super::volumes::Readiness;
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
    /// Why it will not wait for replacements.
    doom: Option<Arc<Reason>>,
}

enum Stage {
    Provisioning,
    /// Dry-running the binds, if a rollback would lose a pod for good.
    Rehearsing,
    Storing(PlacementSpec),
    Binding,
    /// Members are stranded, and the group is in the queue for the rest.
    Short,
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

    /// Adds seated pods to the group's attempt, making one if there is none.
    pub(super) fn begin_attempt(&mut self, id: GroupId, pods: BTreeSet<PodId>, turn: Turn) {
        let members: Vec<_> = pods.iter().filter_map(|pod| Some((*pod, self.seat_of(*pod)?.node.clone()))).collect();
        let Some(group) = self.groups.get_mut(&id) else { return };
        let (placements, mut all) =
            group.attempt.take().map(|earlier| (earlier.placements, earlier.members)).unwrap_or_default();
        all.extend(members);
        let (stage, progress_at) = (Stage::Provisioning, self.now);
        group.attempt =
            Some(Attempt { stage, turn, placements, members: all, outstanding: pods, progress_at, doom: None });
        self.dirty.insert(Unit::Group(id));
    }

    /// Takes over a Placement that an earlier dispatcher stored.
    pub(super) fn resume(&mut self, name: Text, spec: PlacementSpec) {
        let turn = Turn { priority: Reverse(i32::MAX), serial: self.next_serial() };
        let find = |member: &Member| {
            let id = self
                .pod_ids
                .get(&Key { namespace: spec.namespace.as_str().into(), name: member.name.as_str().into() })?;
            let pod = Some(&self.pods[id]).filter(|pod| *pod.view.uid == member.uid)?;
            Some((*id, Text::from(member.node.as_str()), pod.group()?))
        };
        let members: Vec<_> = spec.members.iter().filter_map(find).collect();
        let root = members.first().map(|(.., group)| self.top(*group));
        let can_bind = |id: &PodId| {
            self.pods[id].is_unplaced()
                && self.pods[id].obstacle().is_none()
                && self.pods[id].volumes == Readiness::Ready
        };
        let unbound: BTreeSet<_> = members.iter().map(|(id, ..)| *id).filter(can_bind).collect();
        // A gang that has started is not to be rolled back for having shrunk since.
        let has_started = |group: &GroupId| self.groups[group].view().is_some_and(GroupView::has_started);
        let Some(root) = root.filter(|_| !unbound.is_empty() || !members.iter().all(|(.., group)| has_started(group)))
        else {
            return self.writes.urgent(Job::Forget(name), turn, self.now);
        };
        for (id, node, _) in members.iter().filter(|(id, ..)| unbound.contains(id)) {
            self.seat(*id, node.clone(), Some(root), turn);
        }
        let waiting = self.attempt(root).map(|earlier| &earlier.outstanding | &unbound).unwrap_or(unbound);
        self.begin_attempt(root, waiting, turn);
        if let Some(attempt) = self.attempt(root) {
            attempt.members.extend(members.into_iter().map(|(id, node, _)| (id, node)));
            attempt.placements.push(name);
            attempt.stage = Stage::Binding;
        }
    }

    /// Notes that the current stage has nothing more to wait for from this pod.
    pub(super) fn settle_member(&mut self, pod: PodId) {
        if let Some(id) = self.attempt_of(pod)
            && self.attempt(id).is_some_and(|attempt| attempt.outstanding.remove(&pod))
        {
            self.note_progress(id);
        }
    }

    fn attempt_of(&self, pod: PodId) -> Option<GroupId> {
        self.seat_of(pod).and_then(|seat| seat.attempt).or_else(|| self.evicting.get(&pod).copied())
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
        match self.attempt(id) {
            Some(attempt) if now >= attempt.progress_at + PATIENCE => self.give_up(id, reason),
            Some(attempt) if attempt.doom.is_some() => self.doom(id, reason),
            _ => {}
        }
    }

    /// Binds no more members that would be stranded, and will evict those that are.
    pub(super) fn doom(&mut self, id: GroupId, reason: Arc<Reason>) {
        self.attempt(id).into_iter().for_each(|attempt| _ = attempt.doom.get_or_insert(Arc::clone(&reason)));
        self.unseat_the_doomed(id);
    }

    /// Binds no more members at all.
    fn give_up(&mut self, id: GroupId, reason: Arc<Reason>) {
        self.members_with(id, Seat::is_revocable).into_iter().for_each(|pod| self.unseat(pod));
        self.explain(Unit::Group(id), Some(Arc::clone(&reason)));
        self.back_off(Unit::Group(id), Backoff::AFTER_REFUSAL);
        if let Some(attempt) = self.attempt(id) {
            (attempt.stage, attempt.doom) = (Stage::Binding, Some(reason));
        }
    }

    fn unseat_the_doomed(&mut self, id: GroupId) {
        let standing = self.standing(id, Count::Seated);
        for pod in self.members_with(id, Seat::is_revocable) {
            if self.pods[&pod].group().is_none_or(|group| !standing.contains(&group)) {
                self.unseat(pod);
            }
        }
        self.dirty.insert(Unit::Group(id));
    }

    fn members(&self, id: GroupId) -> impl Iterator<Item = (&PodId, &Text)> {
        self.groups.get(&id).and_then(|group| group.attempt.as_ref()).into_iter().flat_map(|attempt| &attempt.members)
    }

    fn members_with(&self, id: GroupId, test: impl Fn(&Seat) -> bool) -> Vec<PodId> {
        let passes = |pod: &PodId| self.seat_of(*pod).is_some_and(|seat| seat.attempt == Some(id) && test(seat));
        self.members(id).map(|(pod, _)| *pod).filter(passes).collect()
    }

    fn stranded(&self, id: GroupId) -> Vec<PodId> {
        // A group that has been deleted asks for nothing.
        let standing = self.groups[&id].view().map(|_| self.standing(id, Count::Bound));
        let is_stranded = |(pod, node): &(&PodId, &Text)| {
            let pod = self.pods.get(*pod).filter(|pod| pod.bound_to() == Some(node) && !pod.is_terminating());
            pod.and_then(|pod| pod.group())
                .zip(standing.as_ref())
                .is_some_and(|(group, standing)| !standing.contains(&group))
        };
        self.members(id).filter(is_stranded).map(|(pod, _)| *pod).collect()
    }

    /// Moves on from each stage that has nothing left to wait for.
    pub(super) fn advance_attempt(&mut self, id: GroupId) {
        let Some(attempt) =
            self.groups.get(&id).and_then(|group| group.attempt.as_ref()).filter(|it| it.outstanding.is_empty())
        else {
            return;
        };
        let deadline = attempt.progress_at + PATIENCE;
        let reserved = self.members_with(id, |seat| seat.progress == Progress::Reserved);
        match &attempt.stage {
            Stage::Storing(_) => {}
            Stage::Evicting(reason) => self.roll_back_ends(id, Arc::clone(reason)),
            Stage::Provisioning if !reserved.is_empty() => self.rehearse(id, &reserved),
            Stage::Rehearsing if !reserved.is_empty() => self.store(id, &reserved),
            Stage::Binding if !reserved.is_empty() => self.bind(id, &reserved),
            _ => match (self.stranded(id), attempt.doom.clone()) {
                (stranded, _) if stranded.is_empty() => self.conclude(id),
                (stranded, Some(reason)) => self.evict(id, &stranded, reason),
                (stranded, None) if self.now >= deadline => self.evict(id, &stranded, Arc::new(Reason::MemberLost)),
                _ => {
                    self.enter(id, Stage::Short, &[], Job::Bind);
                    self.alarms.set(Unit::Group(id), deadline);
                }
            },
        }
    }

    /// Starts a stage that does one job for each of `pods`.
    fn enter(&mut self, id: GroupId, stage: Stage, pods: &[PodId], job: fn(PodId) -> Job) {
        let Some(attempt) = self.attempt(id) else { return };
        (attempt.stage, attempt.outstanding) = (stage, pods.iter().copied().collect());
        let turn = attempt.turn;
        pods.iter().for_each(|pod| self.writes.urgent(job(*pod), turn, self.now));
    }

    fn rehearse(&mut self, id: GroupId, pods: &[PodId]) {
        if self.bind_guards.is_empty() || pods.iter().all(|pod| self.pods[pod].view.owned) {
            return self.store(id, pods);
        }
        self.enter(id, Stage::Rehearsing, pods, Job::DryRun);
    }

    fn store(&mut self, id: GroupId, pods: &[PodId]) {
        let member = |id: &PodId| {
            let (pod, seat) = (&self.pods[id], self.seat_of(*id)?);
            Some(Member { name: pod.key.name.to_string(), uid: pod.view.uid.to_string(), node: seat.node.to_string() })
        };
        let (members, key) = (pods.iter().filter_map(member).collect(), &self.groups[&id].key);
        let spec = PlacementSpec {
            namespace: key.namespace.to_string(),
            group: key.name.to_string(),
            epoch: self.epoch,
            members,
        };
        let (serial, epoch) = (self.next_serial(), self.epoch);
        let Some(attempt) = self.attempt(id) else { return };
        attempt.placements.push(format!("{epoch}-{serial}").into());
        attempt.stage = Stage::Storing(spec);
        let turn = attempt.turn;
        self.writes.urgent(Job::Store(id), turn, self.now);
    }

    fn bind(&mut self, id: GroupId, pods: &[PodId]) {
        let lost: Vec<_> = pods.iter().copied().filter(|pod| !self.ledger.cluster().still_holds(*pod)).collect();
        lost.into_iter().for_each(|pod| self.unseat(pod));
        // The last moment at which a plan that has a hole in it can be dropped for nothing.
        if self.stranded(id).is_empty() {
            self.unseat_the_doomed(id);
        }
        let pods = self.members_with(id, |seat| seat.progress == Progress::Reserved);
        pods.iter().for_each(|pod| self.clear_to_bind(*pod));
        self.enter(id, Stage::Binding, &pods, Job::Bind);
        self.note_progress(id);
    }

    fn evict(&mut self, id: GroupId, pods: &[PodId], reason: Arc<Reason>) {
        self.evicting.extend(pods.iter().map(|pod| (*pod, id)));
        self.enter(id, Stage::Evicting(reason), pods, Job::Evict);
    }

    fn roll_back_ends(&mut self, id: GroupId, reason: Arc<Reason>) {
        self.evicting.retain(|_, root| *root != id);
        self.conclude(id);
        self.explain(Unit::Group(id), Some(reason));
        self.back_off(Unit::Group(id), Backoff::AFTER_ROLLBACK);
    }

    fn conclude(&mut self, id: GroupId) {
        if let Some(Attempt { placements, turn, .. }) = self.groups.get_mut(&id).and_then(|group| group.attempt.take())
        {
            placements.into_iter().for_each(|name| self.writes.urgent(Job::Forget(name), turn, self.now));
        }
    }

    fn is_rehearsing(&mut self, pod: PodId) -> bool {
        let attempt = self.attempt_of(pod).and_then(|id| self.attempt(id));
        attempt.is_some_and(|it| matches!(it.stage, Stage::Rehearsing) && it.outstanding.contains(&pod))
    }

    pub(super) fn dry_run_call(&mut self, pod: PodId) -> Option<Call> {
        self.is_rehearsing(pod).then(|| self.binding(pod, true)).flatten()
    }

    pub(super) fn dry_ran(&mut self, pod: PodId, result: Written) {
        match result {
            _ if !self.is_rehearsing(pod) => {}
            Written::Done => self.settle_member(pod),
            failure => self.bind_failed(pod, failure),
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
                self.enter(id, Stage::Binding, &[], Job::Bind);
                self.note_progress(id);
            }
            Written::Stale | Written::Unknown => self.note_progress(id),
            Written::Failed { error, .. } => self.note_failure(id, Arc::new(Reason::PlacementFailed(error))),
            Written::Refused(error) => self.give_up(id, Arc::new(Reason::PlacementFailed(error))),
        }
    }

    pub(super) fn evict_call(&mut self, id: PodId) -> Option<Call> {
        let Stage::Evicting(reason) = &self.groups.get(self.evicting.get(&id)?)?.attempt.as_ref()?.stage else {
            return None;
        };
        Some(Call::Evict {
            pod: self.pods.get(&id)?.subject(),
            message: format!("its gang could not be bound whole: {reason}"),
        })
    }
}
