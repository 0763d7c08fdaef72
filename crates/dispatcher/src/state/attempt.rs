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

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_api::placement::{Member, PlacementSpec};
use muster_client::Key;
use muster_engine::{PodId, Text};

use super::binding::{Progress, Seat};
use super::groups::Count;
use super::pods::Pod;
use super::volumes::Readiness;
use super::writes::Turn;
use super::{Backoff, Call, Dispatcher, GroupId, Job, Unit, Written};
use crate::reason::Reason;
use crate::view::GroupView;

const PATIENCE: Duration = Duration::from_secs(30);
/// A kubelet that rejects a pod later than this has restarted, and the gang has been running.
const ADMISSION_TIME: Duration = Duration::from_secs(60);

pub(super) struct Attempt {
    stage: Stage,
    turn: Turn,
    /// The Placements that may have been stored for it: one, and another for each round of replacements.
    placements: Vec<Text>,
    /// Every pod that it has placed, and where.
    members: BTreeMap<PodId, Text>,
    /// The members that the current stage waits for.
    outstanding: BTreeSet<PodId>,
    /// The groups that have had their minimum bound. They are running, and may shrink.
    stood: BTreeSet<GroupId>,
    progress_at: Instant,
    /// When the first write failed since then. The time before that may have gone in waiting its turn.
    failing_since: Option<Instant>,
    /// Why it will not wait for replacements.
    doom: Option<Arc<Reason>>,
}

/// An attempt that has ended, kept in case a kubelet turns one of its members down.
pub(super) struct Concluded {
    at: Instant,
    turn: Turn,
    members: BTreeMap<PodId, Text>,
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
        let (placements, mut all, stood) =
            group.attempt.take().map(|it| (it.placements, it.members, it.stood)).unwrap_or_default();
        let is_running = |pod: &Pod| pod.bound_to().is_some() && pod.group().is_some_and(|it| stood.contains(&it));
        all.retain(|pod, _| !self.pods.get(pod).is_some_and(|pod| is_running(pod)));
        all.extend(members);
        group.attempt = Some(Attempt {
            stage: Stage::Provisioning,
            turn,
            placements,
            members: all,
            outstanding: pods,
            stood: BTreeSet::new(),
            progress_at: self.now,
            failing_since: None,
            doom: None,
        });
        self.pledge(id, true);
        self.dirty.insert(Unit::Group(id));
    }

    /// A member was bound, and its kubelet would not run it. The groups that `fell` short by that were never whole.
    pub(super) fn note_rejection(&mut self, id: GroupId, pod: PodId, fell: &BTreeSet<GroupId>) {
        let now = self.now;
        let is_recent = |it: &mut Concluded| now < it.at + ADMISSION_TIME && it.members.contains_key(&pod);
        let Some(group) = self.groups.get_mut(&id).filter(|_| !fell.is_empty()) else { return };
        let (concluded, is_open) = (group.concluded.take_if(is_recent), group.attempt.is_some());
        if let Some(Concluded { turn, members, .. }) = concluded {
            if !is_open {
                self.begin_attempt(id, BTreeSet::new(), turn);
            }
            let has_fallen =
                |pod: &PodId| self.pods.get(pod).and_then(|pod| pod.group()).is_some_and(|it| fell.contains(&it));
            let members: Vec<_> = members.into_iter().filter(|(pod, _)| has_fallen(pod)).collect();
            self.attempt(id).into_iter().for_each(|attempt| attempt.members.extend(members.iter().cloned()));
        }
        if let Some(attempt) = self.attempt(id).filter(|attempt| attempt.members.contains_key(&pod)) {
            attempt.stood.retain(|group| !fell.contains(group));
            self.note_progress(id);
        }
    }

    /// Takes over a Placement that an earlier dispatcher stored.
    pub(super) fn resume(&mut self, name: Text, spec: PlacementSpec) {
        let turn = Turn::first(i32::MAX);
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
        self.attempt(id).into_iter().for_each(|attempt| (attempt.progress_at, attempt.failing_since) = (now, None));
        self.dirty.insert(Unit::Group(id));
    }

    /// A write failed, and may succeed next time.
    pub(super) fn note_failure(&mut self, id: GroupId, reason: Arc<Reason>) {
        let now = self.now;
        let Some(attempt) = self.attempt(id) else { return };
        if now >= *attempt.failing_since.get_or_insert(now) + PATIENCE {
            self.give_up(id, reason);
        } else if attempt.doom.is_some() {
            self.doom(id, reason);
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

    fn has_stood(&self, id: GroupId, group: GroupId) -> bool {
        self.groups[&id].attempt.as_ref().is_some_and(|attempt| attempt.stood.contains(&group))
    }

    fn stranded(&self, id: GroupId) -> Vec<PodId> {
        // A group that has been deleted asks for nothing.
        let standing = self.groups[&id].view().map(|_| self.standing(id, Count::Bound));
        let is_stranded = |(pod, node): &(&PodId, &Text)| {
            let pod = self.pods.get(*pod).filter(|pod| pod.bound_to() == Some(node) && !pod.is_terminating());
            pod.and_then(|pod| pod.group())
                .zip(standing.as_ref())
                .is_some_and(|(group, standing)| !standing.contains(&group) && !self.has_stood(id, group))
        };
        self.members(id).filter(is_stranded).map(|(pod, _)| *pod).collect()
    }

    /// Moves on from each stage that has nothing left to wait for.
    pub(super) fn advance_attempt(&mut self, id: GroupId) {
        if self.attempt(id).is_some() {
            let standing = self.standing(id, Count::Bound);
            self.attempt(id).into_iter().for_each(|attempt| attempt.stood.extend(&standing));
        }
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
            Stage::Binding if !reserved.is_empty() => self.bind(id),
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
            let (pod, seat) = (Some(&self.pods[id]).filter(|pod| pod.view.placeholder.is_none())?, self.seat_of(*id)?);
            Some(Member { name: pod.key.name.to_string(), uid: pod.view.uid.to_string(), node: seat.node.to_string() })
        };
        let (members, key) = (pods.iter().filter_map(member).collect(), &self.groups[&id].key);
        let spec = PlacementSpec {
            namespace: key.namespace.to_string(),
            group: key.name.to_string(),
            scheduler: self.config.scheduler_name.clone(),
            epoch: self.epoch,
            members,
            victims: Vec::new(),
        };
        let name = self.placement_name();
        let Some(attempt) = self.attempt(id) else { return };
        attempt.placements.push(name);
        attempt.stage = Stage::Storing(spec);
        let turn = attempt.turn;
        self.writes.urgent(Job::Store(id), turn, self.now);
    }

    /// While no member may be stranded yet, a plan that has a hole in it can be dropped for nothing.
    pub(super) fn drop_plan_if_spoilt(&mut self, id: GroupId) {
        let is_at_stake = |pod: &Pod| {
            let may_be_bound = pod.bound_to().is_some() || pod.seat.as_ref().is_some_and(|seat| !seat.is_revocable());
            may_be_bound && !pod.group().is_some_and(|group| self.has_stood(id, group))
        };
        let has_stood = self.groups.get(&id).is_none_or(|it| it.children.is_empty() && self.has_stood(id, id));
        if !has_stood && !self.members(id).any(|(pod, _)| self.pods.get(pod).is_some_and(|pod| is_at_stake(pod))) {
            let mut lost = self.members_with(id, Seat::is_revocable);
            lost.retain(|pod| !self.ledger.cluster().still_holds(*pod));
            lost.into_iter().for_each(|pod| self.unseat(pod));
            self.unseat_the_doomed(id);
        }
    }

    fn bind(&mut self, id: GroupId) {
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
        let Some(group) = self.groups.get_mut(&id) else { return };
        let Some(Attempt { placements, turn, members, .. }) = group.attempt.take() else { return };
        group.concluded = Some(Concluded { at: self.now, turn, members });
        placements.into_iter().for_each(|name| self.writes.soon(Job::Forget(name), turn, self.now));
        self.pledge(id, false);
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
            reason: "GangRolledBack",
            message: format!("its gang could not be bound whole: {reason}"),
        })
    }
}
