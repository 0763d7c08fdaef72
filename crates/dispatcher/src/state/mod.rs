//! The dispatcher's decisions, with no I/O and no clock: events and the time go in, actions come out.
//!
//! [`Dispatcher::handle`] only records what happened and marks the units that it touches. [`Dispatcher::advance`]
//! then does the work, once for any number of events.
//!
//! # Guarantees
//!
//! - Nothing is decided until every collection has been listed.
//! - A pod holds its room from the moment that a proposal is accepted until it is seen to end, or its bind is known
//!   not to have happened. No timer releases it.
//! - No member of a gang is bound before the gang's Placement is stored. See `attempt`.

mod adoption;
mod attempt;
mod binding;
mod evictions;
mod groups;
mod holds;
mod inquiries;
mod interner;
mod ledger;
mod line;
mod messages;
mod notices;
mod plans;
mod pods;
mod preemption;
mod proposals;
mod questions;
mod queue;
mod reports;
mod reservations;
mod roster;
mod shards;
mod steering;
mod tenures;
mod timers;
mod tree;
mod variants;
mod volumes;
mod writes;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use muster_api::placement::PlacementSpec;
use muster_client::Key;
use muster_config::Config;
use muster_engine::{Labels, PodId, Text};

use self::groups::Group;
use self::ledger::Ledger;
pub use self::messages::Totals;
pub(crate) use self::messages::*;
use self::pods::Pod;
use self::queue::Queue;
use self::shards::Shards;
use self::timers::Timers;
use self::volumes::Volumes;
use self::writes::Writes;
use crate::view::{GroupKind, OwnerKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GroupId(u64);

/// What is queued and decided as one. Of a tree of groups only the root is ever queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Unit {
    Pod(PodId),
    Group(GroupId),
}

/// Keeps a unit whose commit failed out of the queue, for longer each time.
#[derive(Clone, Copy, Debug, Default)]
struct Backoff {
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    const AFTER_REFUSAL: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
    /// Every rollback costs its owner some pods.
    const AFTER_ROLLBACK: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(300));

    fn extend(&mut self, now: Instant, (first, longest): (Duration, Duration)) {
        self.until = Some(now + first.saturating_mul(1 << self.failures.min(16)).min(longest));
        self.failures += 1;
    }

    fn pending(self, now: Instant) -> Option<Instant> {
        self.until.filter(|until| *until > now)
    }
}

pub(crate) struct Dispatcher {
    config: Arc<Config>,
    /// Higher than that of any dispatcher before it.
    epoch: i64,
    /// One moment on both clocks.
    started: (Instant, jiff::Timestamp),
    is_stopping: bool,
    now: Instant,
    totals: Totals,
    /// Every resource that a node has been seen to have.
    advertised: BTreeSet<Text>,
    /// The waiting pods that would take a reservation, by its index.
    heirs: BTreeSet<(Key, PodId)>,
    /// Numbers pods, groups and commits, in order of arrival.
    serial: u64,
    /// The collections whose first list is still to come. `None` until it is known which there are.
    unlisted: Option<BTreeSet<String>>,
    /// What an earlier dispatcher left unfinished. Taken over, and emptied, once everything is listed.
    inherited: Vec<(Text, PlacementSpec)>,
    /// The admission policies and webhooks that could refuse a binding.
    bind_guards: BTreeSet<(&'static str, Key)>,

    ledger: Ledger,
    pod_ids: HashMap<Key, PodId>,
    pods: HashMap<PodId, Box<Pod>>,
    group_ids: HashMap<(GroupKind, Key), GroupId>,
    groups: HashMap<GroupId, Group>,
    namespace_labels: HashMap<Text, Labels>,
    volumes: Volumes,
    adoption: adoption::Adoption,
    sets: plans::Sets,
    inquiries: std::collections::VecDeque<inquiries::Inquiry>,
    policies: muster_admission::Policies,
    /// The pods made since this second may have missed a policy that has just been seen.
    steer_since: Option<i64>,
    tenures: tenures::Tenures,
    holds: holds::Holds,
    evictions: evictions::Evictions,
    /// The pods that are being rolled back, each with the root of its tree.
    evicting: HashMap<PodId, GroupId>,

    /// Units to look at again, at once and later.
    dirty: BTreeSet<Unit>,
    alarms: Timers<Unit>,
    queue: Queue,
    shards: Shards,
    writes: Writes,
    actions: Vec<Action>,
}

impl Dispatcher {
    pub(crate) fn new(config: Arc<Config>, epoch: i64, now: Instant, wall_clock: jiff::Timestamp) -> Self {
        Self {
            started: (now, wall_clock),
            is_stopping: false,
            totals: Totals::default(),
            advertised: BTreeSet::new(),
            heirs: BTreeSet::new(),
            epoch,
            now,
            serial: 0,
            unlisted: None,
            inherited: Vec::new(),
            bind_guards: BTreeSet::new(),
            ledger: Ledger::default(),
            pod_ids: HashMap::default(),
            pods: HashMap::default(),
            group_ids: HashMap::default(),
            groups: HashMap::default(),
            namespace_labels: HashMap::default(),
            volumes: Volumes::default(),
            adoption: Default::default(),
            sets: Default::default(),
            inquiries: Default::default(),
            policies: Default::default(),
            steer_since: None,
            tenures: Default::default(),
            holds: Default::default(),
            evictions: Default::default(),
            evicting: HashMap::default(),
            dirty: BTreeSet::new(),
            alarms: Timers::default(),
            queue: Queue::new(Arc::clone(&config)),
            shards: Shards::default(),
            writes: Writes::new(&config.client_connection, now),
            config,
            actions: Vec::new(),
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.unlisted.as_ref().is_some_and(BTreeSet::is_empty)
    }

    pub(crate) fn overview(&self) -> Overview {
        let ((waiting, in_line), holds) = (self.queue.sizes(), self.holds.count());
        Overview {
            ready: self.is_ready(),
            shards: self.shard_overviews(),
            waiting,
            in_line,
            holds,
            totals: self.totals,
        }
    }

    /// In seconds since 1970.
    fn wall_clock(&self, at: Instant) -> i64 {
        (self.started.1.as_millisecond() + (at - self.started.0).as_millis() as i64) / 1000
    }

    /// Hands out no more units. Returns whether all that has been decided has been carried out.
    pub(crate) fn wind_down(&mut self) -> bool {
        self.is_stopping = true;
        !self.writes.has_urgent()
    }

    pub(crate) fn handle(&mut self, now: Instant, event: Event) {
        self.now = now;
        match event {
            Event::Following(paths, apis) => {
                self.adoption.api = apis.into_iter().find(|api| api.kind == GroupKind::Pods).unwrap_or_default();
                self.unlisted = Some(paths);
            }
            Event::Listed(path) => {
                if self.unlisted.as_mut().is_some_and(|unlisted| unlisted.remove(&path)) && self.is_ready() {
                    self.recount_succeeded();
                    self.inherit_nominations();
                }
            }
            Event::Seen(key, seen) => self.observe(key, *seen),
            Event::Shard(shard, ShardEvent::Joined(name, sub_clusters)) => self.add_shard(shard, name, sub_clusters),
            Event::Shard(shard, ShardEvent::Heartbeat) => self.shards.heard(shard, now),
            Event::Shard(shard, ShardEvent::Decided { sequence, outcomes }) => {
                self.take_decisions(shard, sequence, outcomes)
            }
            Event::Shard(shard, ShardEvent::Left) => self.drop_shard(shard),
            Event::Written(job, result) => self.written(job, result),
            Event::Asked(ticket, query) => self.ask(ticket, *query),
            Event::Advised(set, advice) => self.take_advice(&set, advice),
        }
    }

    /// Does all that the events so far and the time call for.
    pub(crate) fn advance(&mut self, now: Instant) -> Vec<Action> {
        self.now = now;
        for shard in self.shards.silent(now) {
            self.drop_shard(shard);
        }
        if self.is_ready() {
            self.review_claims();
            self.review_policies();
            while let Some(set) = self.sets.reviews.pop_due(now) {
                self.review_set(set);
            }
            for (name, spec) in std::mem::take(&mut self.inherited) {
                if spec.victims.is_empty() { self.resume(name, spec) } else { self.resume_evictions(name, &spec) }
            }
            self.tenures.end_protections(now);
            while let Some(unit) = self.holds.deadlines.pop_due(now) {
                self.expire_hold(unit);
            }
            while let Some(unit) = self.alarms.pop_due(now) {
                self.disturb(unit);
            }
            // Starting a write can release a pod, which calls for another review.
            self.review();
            self.start_writes();
            self.review();
            self.explain_unserved();
        }
        self.publish_ledger();
        self.hand_out();
        self.queue.note_time(now);
        std::mem::take(&mut self.actions)
    }

    /// When to call [`Dispatcher::advance`] again if nothing happens.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.work_deadline().into_iter().chain(self.shards.next_expiry()).min()
    }

    /// The same, if no shard falls silent.
    pub(crate) fn work_deadline(&self) -> Option<Instant> {
        [
            self.sets.reviews.next().filter(|_| self.is_ready()),
            self.alarms.next(),
            self.holds.deadlines.next().filter(|_| self.is_ready()),
            self.tenures.protections.next(),
            self.writes.deadline(self.now),
            self.shards.deadline(self.now),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn observe(&mut self, key: Key, seen: Seen) {
        match seen {
            Seen::Node(node) => self.observe_node(&key.name, node),
            Seen::PriorityClass(willing) => self.observe_priority_class(key.name, willing),
            Seen::AttachLimits(limits) => self.ledger.set_attach_limits(&key.name, limits),
            Seen::Namespace(labels) => self.observe_namespace(&key.name, labels),
            Seen::Pod(pod) => self.observe_pod(key, pod),
            Seen::Group(api, group) => self.observe_group(api, key, group),
            Seen::Storage(seen) => self.observe_storage(key, seen),
            Seen::Budget(budget) => self.observe_budget(key, budget),
            Seen::Owner(framework, view) => self.observe_owner(OwnerKey { framework, key }, view),
            Seen::Policy(policy) => self.observe_policy(key, policy),
            Seen::Planning(seen) => self.observe_planning(key, seen),
            Seen::Placement(spec) => {
                let ours = spec.filter(|spec| spec.scheduler == self.config.scheduler_name);
                self.inherited.extend(ours.map(|spec| (key.name, spec)));
            }
            Seen::Admission(resource, true) => _ = self.bind_guards.insert((resource, key)),
            Seen::Admission(resource, false) => _ = self.bind_guards.remove(&(resource, key)),
        }
    }

    /// Notes a change that could alter a unit's outcome, so that an earlier refusal no longer stands.
    fn disturb(&mut self, unit: Unit) {
        let queued = if let Unit::Group(id) = unit { Unit::Group(self.top(id)) } else { unit };
        self.queue.disturb(queued);
        self.dirty.insert(unit);
    }

    fn review(&mut self) {
        loop {
            self.review_claims();
            while let Some(owner) = self.adoption.dirty.pop_first() {
                self.review_owner(owner);
            }
            match self.dirty.pop_first() {
                Some(Unit::Pod(id)) => self.review_pod(id),
                Some(Unit::Group(id)) => self.review_groups(id),
                None => return,
            }
        }
    }

    fn start_writes(&mut self) {
        while let Some(job) = self.writes.start_next(self.now) {
            // A job is only a reminder: what to write is worked out now, if there is still anything.
            let call = match &job {
                Job::Bind(pod) => self.bind_call(*pod),
                Job::DryRun(pod) => self.dry_run_call(*pod),
                Job::Evict(pod) => self.evict_call(*pod),
                Job::Nominate(pod) => self.nominate_call(*pod),
                Job::Record(name) => self.record_call(name),
                Job::Preempt(pod) => self.preempt_call(*pod),
                Job::MarkDisrupted(group) => self.disruption_call(*group),
                Job::Provide(claim) => self.volumes.call(claim),
                Job::Store(group) => self.store_call(*group),
                Job::Forget(name) => Some(Call::Forget(name.clone())),
                Job::ReportPod(pod) => self.pod_report(*pod),
                Job::ReportGroup(group) => self.group_report(*group),
                Job::Remember(group) => self.remember_call(*group),
                Job::Release(group) => self.release_call(*group),
                Job::LookUp(pod, owner) => self.lookup_call(*pod, owner),
                Job::Make(owner, name) => self.make_call(owner, name),
                Job::Notify(notice) => Some(Call::Notify(Arc::clone(notice))),
                Job::Plan(set) => self.plan_call(set),
                Job::Trigger(set) => self.trigger_call(set),
            };
            match call {
                Some(call) if let Some(result) = self.pretend(&call) => self.written(job, result),
                Some(call) => {
                    self.writes.note_call(self.now);
                    self.announce(&job, &call);
                    let trace = self.trace_of_job(&job);
                    self.actions.push(Action::Write(job, call, trace));
                }
                None => self.writes.finish(&job, None, self.now),
            }
        }
    }

    fn written(&mut self, job: Job, result: Written) {
        let wait = match &result {
            Written::Failed { retry_after, .. } => Some(*retry_after),
            Written::Unknown => Some(Duration::ZERO),
            Written::Done | Written::Stale | Written::Refused(_) => None,
        };
        self.writes.finish(&job, wait, self.now);
        match job {
            Job::Bind(pod) => self.bound(pod, result),
            Job::DryRun(pod) => self.dry_ran(pod, result),
            Job::Provide(claim) => self.provided(&claim, result),
            Job::Store(group) => self.stored(group, result),
            Job::LookUp(pod, owner) if wait.is_none() => self.looked_up(pod, owner, &result),
            Job::Make(owner, name) => self.made(owner, name, result),
            Job::Plan(set) => self.planned(&set, &result),
            Job::Record(name) if wait.is_none() => self.recorded(&name),
            Job::Preempt(pod) if wait.is_none() => {
                self.totals.preempted += u64::from(result == Written::Done);
                self.settle_victim(pod);
                if matches!(result, Written::Refused(_)) {
                    self.give_up_on(pod);
                }
            }
            Job::Evict(pod) if wait.is_none() => self.settle_member(pod),
            _ => {}
        }
    }

    fn placement_name(&mut self) -> Text {
        let serial = self.next_serial();
        format!("{}-{serial}", self.epoch).into()
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}
