//! The shards: keeping their replicas current, and giving them work.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_engine::{Change, Lane, Mandate, NodeId, Text};

use super::inquiries::Inquiry;
use super::queue::News;
use super::variants::Variants;
use super::{Action, Dispatcher, ShardId, ShardOverview, ToShard, Unit};
use crate::reason::Reason;

/// A shard that misses this many heartbeats is dropped.
const MISSED_HEARTBEATS: u32 = 5;
/// Changes go out with the next batch, or when this many have gathered.
const DELTA_SIZE: usize = 256;
const PODS_PER_BATCH: usize = 256;
const GROUPS_PER_BATCH: usize = 8;
/// How long work waits for a batch that it would probably collide with.
const COURTESY: Duration = Duration::from_millis(20);
/// How long a sub-cluster is without a shard before its units say so. A restart is over sooner.
const UNSERVED: Duration = Duration::from_secs(10);

struct Shard {
    name: Text,
    /// None means all.
    sub_clusters: Vec<Text>,
    decided: u64,
    heard: Instant,
    unsent: Vec<Change>,
    sent: u64,
    /// The number of the last batch that it was given.
    last_batch: u64,
    batch: Option<Batch>,
    inquiry: Option<Inquiry>,
}

/// Units that a shard is deciding.
pub(super) struct Batch {
    pub units: Vec<Unit>,
    /// What each was allowed to count on.
    pub mandates: Vec<Option<Mandate>>,
    /// Those that were asked for only where their plans say.
    pub planned: Vec<Unit>,
    /// The number of changes that the shard had been sent.
    pub sequence: u64,
    /// The nodes that have gained room since, which the shard's refusals cannot have allowed for.
    pub relieved: Vec<NodeId>,
    /// The cluster's clock when it was sent.
    pub clock: u64,
    sub_cluster: Text,
    score: Reverse<i64>,
    exclusive: bool,
    /// Whether it has lone pods, and whether it has groups that were given no lane.
    roams: [bool; 2],
    since: Instant,
}

#[derive(Default)]
pub(super) struct Shards {
    all: BTreeMap<ShardId, Shard>,
    batches: u64,
    /// Whether an inquiry has gone out since the last batch.
    queue_is_due: bool,
    /// The sub-clusters that have units in line and no shard, each with the time to tell those units.
    unserved: BTreeMap<Text, Instant>,
}

impl Shards {
    pub(super) fn heard(&mut self, id: ShardId, now: Instant) {
        self.all.entry(id).and_modify(|shard| shard.heard = now);
    }

    pub(super) fn take_batch(&mut self, id: ShardId) -> Option<Batch> {
        self.all.get_mut(&id)?.batch.take()
    }

    pub(super) fn take_inquiry(&mut self, id: ShardId) -> Option<Inquiry> {
        self.all.get_mut(&id)?.inquiry.take()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn silent(&self, now: Instant) -> Vec<ShardId> {
        self.all.iter().filter(|(_, shard)| shard.expiry() <= now).map(|(id, _)| *id).collect()
    }

    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        let courtesies = self.batches().map(|batch| batch.since + COURTESY).filter(|end| *end > now);
        courtesies.chain(self.unserved.values().copied()).min()
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.all.values().map(Shard::expiry).min()
    }

    fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.all.values().filter_map(|shard| shard.batch.as_ref())
    }

    fn batches_of<'a>(&'a self, sub_cluster: &'a Text) -> impl Iterator<Item = &'a Batch> {
        self.batches().filter(move |batch| batch.sub_cluster == *sub_cluster)
    }

    /// Of the shards that serve a sub-cluster, the one that has been idle longest, and its lane.
    fn idle(&self, sub_cluster: &Text) -> Option<(ShardId, Lane)> {
        let serving = self.all.iter().filter(|(_, shard)| shard.serves(sub_cluster));
        let idle = serving.clone().zip(0..).filter(|((_, shard), _)| shard.is_idle());
        let ((id, _), index) = idle.min_by_key(|((_, shard), _)| shard.last_batch)?;
        Some((*id, Lane { index, count: serving.count() as u32 }))
    }

    /// Whether a unit can be decided beside its sub-cluster's batches that are out.
    ///
    /// It never overtakes one of higher priority. And shards that look everywhere all choose the same best nodes,
    /// so it gives such a batch of its own sort a moment to come back.
    fn has_way_for(&self, sub_cluster: &Text, unit: Unit, score: Reverse<i64>, exclusive: bool, now: Instant) -> bool {
        self.batches_of(sub_cluster).all(|batch| {
            let collides = batch.roams[usize::from(matches!(unit, Unit::Group(_)))] && now < batch.since + COURTESY;
            !exclusive && !batch.exclusive && score <= batch.score && !collides
        })
    }
}

impl Shard {
    fn is_idle(&self) -> bool {
        self.batch.is_none() && self.inquiry.is_none()
    }

    fn serves(&self, sub_cluster: &Text) -> bool {
        self.sub_clusters.is_empty() || self.sub_clusters.contains(sub_cluster)
    }

    fn expiry(&self) -> Instant {
        self.heard + muster_proto::HEARTBEAT * MISSED_HEARTBEATS
    }

    fn flush(&mut self, id: ShardId, epoch: i64, actions: &mut Vec<Action>) {
        for changes in std::mem::take(&mut self.unsent).chunks(DELTA_SIZE) {
            actions.push(Action::Send(id, ToShard::Delta { epoch, sequence: self.sent, changes: changes.to_vec() }));
            self.sent += changes.len() as u64;
        }
    }
}

impl Dispatcher {
    pub(super) fn shard_overviews(&self) -> Vec<ShardOverview> {
        let overview = |(id, shard): (&ShardId, &Shard)| ShardOverview {
            id: *id,
            name: shard.name.clone(),
            sub_clusters: shard.sub_clusters.clone(),
            deciding: shard.batch.as_ref().map_or(0, |batch| batch.units.len()),
            decided: shard.decided,
            heard: self.wall_clock(shard.heard),
        };
        self.shards.all.iter().map(overview).collect()
    }

    pub(super) fn add_shard(&mut self, id: ShardId, name: Text, sub_clusters: Vec<Text>) {
        // What is in the journal is in the snapshot too.
        self.share_journal();
        let unsent = self.ledger.cluster().snapshot().collect();
        self.shards.all.insert(
            id,
            Shard {
                name,
                sub_clusters,
                decided: 0,
                heard: self.now,
                unsent,
                sent: 0,
                last_batch: 0,
                batch: None,
                inquiry: None,
            },
        );
    }

    pub(super) fn drop_shard(&mut self, id: ShardId) {
        let Some(shard) = self.shards.all.remove(&id) else { return };
        self.actions.push(Action::Disconnect(id));
        self.inquiries.extend(shard.inquiry);
        self.take_back(shard.batch.iter().flat_map(|batch| batch.units.iter().copied()));
    }

    pub(super) fn take_back(&mut self, units: impl Iterator<Item = Unit>) {
        for unit in units {
            self.queue.take_back(unit);
            self.dirty.insert(unit);
        }
    }

    /// Tells all who depend on the ledger what has changed in it.
    pub(super) fn publish_ledger(&mut self) {
        if !self.ledger.relieved.is_empty() || self.tenures.take_news() {
            self.remind_preemptors();
        }
        self.share_journal();
        let mut relieved = std::mem::take(&mut self.ledger.relieved);
        relieved.sort_unstable();
        relieved.dedup();
        for (id, shard) in &mut self.shards.all {
            if let Some(batch) = &mut shard.batch {
                batch.relieved.extend(&relieved);
            }
            if shard.unsent.len() >= DELTA_SIZE {
                shard.flush(*id, self.epoch, &mut self.actions);
            }
        }
        let clock = self.ledger.cluster().clock();
        let since = std::mem::replace(&mut self.ledger.looked_over_at, clock);
        if !relieved.is_empty() || since != clock {
            let resting = self.queue.wake(
                News {
                    cluster: self.ledger.cluster(),
                    relieved: &relieved,
                    since,
                    lending: self.holds.lends_below(i32::MIN),
                },
                self.now,
            );
            resting.into_iter().for_each(|(unit, until)| self.alarms.set(unit, until));
        }
    }

    fn share_journal(&mut self) {
        self.shards.all.values_mut().for_each(|shard| shard.unsent.extend_from_slice(&self.ledger.journal));
        self.ledger.journal.clear();
    }

    /// Gives each idle shard a batch, taking the sub-clusters in turn.
    pub(super) fn hand_out(&mut self) {
        if !self.shards.queue_is_due {
            self.hand_out_inquiry();
        }
        while !self.is_stopping
            && self.shards.all.values().any(Shard::is_idle)
            && self.queue.sub_clusters().iter().any(|sub_cluster| self.hand_out_batch(sub_cluster))
        {}
        self.hand_out_inquiry();
    }

    /// One at a time, and by turns with the queue.
    fn hand_out_inquiry(&mut self) {
        let is_free = self.shards.all.values().all(|shard| shard.inquiry.is_none());
        // Every replica is whole, so any shard will do. One that serves everything is least missed.
        let idle = self.shards.all.iter().filter(|(_, shard)| is_free && shard.is_idle());
        let Some((&id, _)) = idle.min_by_key(|(_, shard)| shard.sub_clusters.len()) else { return };
        let (Some(mut inquiry), mut variants) = (self.inquiries.pop_front(), Variants::default()) else { return };
        let units = self.pose(&mut inquiry, &mut variants);
        self.share_journal();
        let Some(shard) = self.shards.all.get_mut(&id) else { return };
        shard.flush(id, self.epoch, &mut self.actions);
        shard.inquiry = Some(inquiry);
        self.actions.push(Action::Send(id, ToShard::Batch { units, lane: None, traces: Vec::new(), apart: true }));
        self.shards.queue_is_due = true;
        variants.release(&mut self.ledger);
    }

    pub(super) fn explain_unserved(&mut self) {
        let mut earlier = std::mem::take(&mut self.shards.unserved);
        for sub_cluster in self.queue.sub_clusters() {
            let Some(reason) = self.unserved(&sub_cluster) else { continue };
            let due = earlier.remove(&sub_cluster);
            if due.is_some_and(|due| due <= self.now) {
                for unit in self.queue.in_line(&sub_cluster) {
                    self.explain(unit, Some(Arc::clone(&reason)));
                }
                self.review();
            }
            self.shards.unserved.insert(sub_cluster, due.filter(|due| *due > self.now).unwrap_or(self.now + UNSERVED));
        }
    }

    pub(super) fn unserved(&self, sub_cluster: &Text) -> Option<Arc<Reason>> {
        let is_served = self.shards.all.values().any(|shard| shard.serves(sub_cluster));
        (!is_served).then(|| Reason::NoShard(sub_cluster.clone()).into())
    }

    /// Gives a shard some units of one rank, if there is one that is idle and they need not wait.
    fn hand_out_batch(&mut self, sub_cluster: &Text) -> bool {
        let Some(((id, lane), (head, exclusive))) = self.shards.idle(sub_cluster).zip(self.queue.peek(sub_cluster))
        else {
            return false;
        };
        let (mut units, mut requests, mut pods, mut groups) = (Vec::new(), Vec::new(), 0, 0);
        let (mut planned, mut variants) = (Vec::new(), Variants::default());
        while let Some((rank, wants_exclusive)) = self.queue.peek(sub_cluster)
            && (rank.score, wants_exclusive) == (head.score, exclusive)
            && pods < PODS_PER_BATCH
            && groups < GROUPS_PER_BATCH
            && self.shards.has_way_for(sub_cluster, rank.unit, rank.score, exclusive, self.now)
        {
            let waited = self.queue.hand_out(sub_cluster, self.now).unwrap_or_default();
            self.note_span(rank.unit, "queue", waited);
            let mut request = self.request(rank.unit).unwrap_or_default();
            let members = request.all_pods();
            if self.pin_to_plan(&mut request, &mut variants) {
                planned.push(rank.unit);
            } else {
                request.mandate = self.mandate(rank.unit, rank.priority, &members);
            }
            request.held = self.holds.stand_ins(rank.unit);
            // To start with fewer would give up room that pods are being evicted from.
            if self.holds.is_clearing(rank.unit) {
                request.minimum = request.minimum.max(request.held.len().min(request.pods.len()) as u32);
            }
            pods += members.len();
            groups += usize::from(matches!(rank.unit, Unit::Group(_)));
            units.push(rank.unit);
            requests.push(request);
        }
        if units.is_empty() {
            return false;
        }
        // A lane costs a little of the tightest fit, so it is used only when groups are queueing up.
        let busy = self.shards.batches_of(sub_cluster).next().is_some()
            || self.queue.peek(sub_cluster).is_some_and(|(next, _)| next.score == head.score);
        let lane = Some(lane).filter(|lane| busy && lane.count > 1 && !exclusive);
        self.shards.batches += 1;
        let mandates: Vec<_> = requests.iter().map(|request| request.mandate.clone()).collect();
        if mandates.iter().any(Option::is_some) {
            self.update_tenures();
        }
        self.share_journal();
        let traces = units.iter().filter_map(|unit| self.trace_of(*unit)).collect();
        let Some(shard) = self.shards.all.get_mut(&id) else { return false };
        shard.decided += units.len() as u64;
        shard.flush(id, self.epoch, &mut self.actions);
        self.actions.push(Action::Send(id, ToShard::Batch { units: requests, lane, traces, apart: false }));
        let roams = [units.len() > groups, groups > 0 && lane.is_none()];
        let (sequence, score, since) = (shard.sent, head.score, self.now);
        shard.batch = Some(Batch {
            units,
            mandates,
            planned,
            sequence,
            relieved: Vec::new(),
            clock: self.ledger.cluster().clock(),
            sub_cluster: sub_cluster.clone(),
            score,
            exclusive,
            roams,
            since,
        });
        (shard.last_batch, self.shards.queue_is_due) = (self.shards.batches, false);
        variants.release(&mut self.ledger);
        true
    }
}
