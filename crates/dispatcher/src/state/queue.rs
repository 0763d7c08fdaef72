//! The units that want a place: in line, with a shard, or parked until something could help them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use muster_config::Config;
use muster_engine::{Cluster, NodeId, Pod, ShapeId, Text};

use super::Unit;
use super::line::{Line, Rank, Ticket};

/// After this many lost races a unit is decided with nothing else under way.
const CONFLICTS_BEFORE_EXCLUSIVE: u8 = 2;

/// A line that has not been empty for this long is backed up.
const BACKED_UP: Duration = Duration::from_secs(1);

/// What has happened in the cluster since some moment.
#[derive(Clone, Copy)]
pub(super) struct News<'a> {
    pub cluster: &'a Cluster,
    /// The nodes that have gained room.
    pub relieved: &'a [NodeId],
    /// The cluster's clock at that moment.
    pub since: u64,
    /// Whether held room may be free to borrow.
    pub lending: bool,
}

impl News<'_> {
    fn has_room(self, shape: ShapeId) -> bool {
        self.relieved.iter().any(|node| {
            self.cluster.has_room(shape, *node) || (self.lending && self.cluster.has_room_unheld(shape, *node))
        })
    }

    /// Whether it could help a unit with these kinds of pod.
    pub(super) fn could_help(self, unit: Unit, kinds: &[Pod]) -> bool {
        kinds.iter().any(|pod| {
            self.cluster.stirred_since(*pod, self.since)
                || match unit {
                    Unit::Pod(_) => self.relieved.iter().any(|node| self.cluster.admits(*pod, *node)),
                    // Another member may be the company that this one lacks there.
                    Unit::Group(_) => self.has_room(pod.shape),
                }
        })
    }
}

enum State {
    Ready,
    Deciding { disturbed: bool },
    Parked { backoff_ends: Instant },
}

struct Entry {
    ticket: Ticket,
    refusals: u32,
    rank: Rank,
    state: State,
    conflicts: u8,
    /// When it was queued, or last handed out.
    since: Instant,
    /// One of each kind of pod that it last waited with.
    kinds: Vec<Pod>,
}

/// The parked units that wait for room for one shape, and for nothing else.
#[derive(Default)]
struct Parked {
    pods: BTreeSet<Rank>,
    groups: BTreeSet<Rank>,
}

#[derive(Default)]
pub(super) struct Queue {
    config: Arc<Config>,
    entries: HashMap<Unit, Entry>,
    lines: BTreeMap<Text, Line>,
    handed_out: u64,
    parked: BTreeMap<ShapeId, Parked>,
    /// The parked units whose fate depends on other pods or on storage too, and so must be asked one by one.
    entangled: BTreeSet<Unit>,
}

impl Queue {
    pub(super) fn new(config: Arc<Config>) -> Self {
        Self { config, ..Self::default() }
    }

    /// The number of units, and of those that are in line.
    pub(super) fn sizes(&self) -> (usize, usize) {
        (self.entries.len(), self.lines.values().map(|line| line.ready.len()).sum())
    }

    pub(super) fn note_time(&mut self, now: Instant) {
        self.lines.retain(|_, line| {
            line.backed_up_since = line.backed_up_since.or(Some(now)).filter(|_| !line.ready.is_empty());
            !line.ready.is_empty() || !line.blocking.is_empty()
        });
    }

    /// Puts a unit in line, unless it is parked or being decided.
    pub(super) fn ensure(&mut self, ticket: Ticket, now: Instant) {
        let unit = ticket.unit;
        match self.entries.get_mut(&unit) {
            Some(entry) if matches!(entry.state, State::Ready) => {
                self.lines.get_mut(&entry.ticket.sub_cluster).map(|line| line.ready.remove(&entry.rank));
                entry.ticket = ticket;
            }
            Some(_) => return,
            None => {
                let rank = Line::default().rank(&ticket, self.config.profile(ticket.policy), 0);
                self.entries.insert(
                    unit,
                    Entry {
                        ticket,
                        refusals: 0,
                        rank,
                        state: State::Ready,
                        conflicts: 0,
                        since: now,
                        kinds: Vec::new(),
                    },
                );
            }
        }
        self.step_in(unit);
    }

    fn step_in(&mut self, unit: Unit) {
        let Some(entry) = self.entries.get_mut(&unit) else { return };
        let line = self.lines.entry(entry.ticket.sub_cluster.clone()).or_default();
        line.blocking.remove(&entry.rank);
        line.ready.remove(&entry.rank);
        entry.rank = line.rank(&entry.ticket, self.config.profile(entry.ticket.policy), entry.refusals);
        entry.state = State::Ready;
        line.ready.insert(entry.rank);
    }

    fn step_out(&mut self, unit: Unit, state: State) {
        let Some(entry) = self.entries.get_mut(&unit) else { return };
        let line = self.lines.entry(entry.ticket.sub_cluster.clone()).or_default();
        line.ready.remove(&entry.rank);
        line.blocking.extend(self.config.profile(entry.ticket.policy).block_queue.then_some(entry.rank));
        entry.state = state;
    }

    /// Takes a unit out. One that is being decided stays until it is [returned](Queue::take_back).
    pub(super) fn remove(&mut self, unit: Unit) {
        self.disturb(unit);
        if self.entries.get(&unit).is_some_and(|entry| matches!(entry.state, State::Ready))
            && let Some(entry) = self.entries.remove(&unit)
        {
            self.lines.get_mut(&entry.ticket.sub_cluster).map(|line| line.ready.remove(&entry.rank));
            // Room for this pod may mean room for more of its shape. Waking two for each that leaves reaches them all
            // quickly if so, and wastes two tries if not.
            if let (Unit::Pod(_), [pod]) = (unit, &entry.kinds[..]) {
                self.wake_next(pod.shape, 2);
            }
        }
    }

    fn wake_next(&mut self, shape: ShapeId, count: usize) {
        let next = self.parked.get(&shape).into_iter().flat_map(|parked| &parked.pods).take(count);
        next.copied().collect::<Vec<_>>().into_iter().for_each(|rank| self.disturb(rank.unit));
    }

    /// Voids a unit's last refusal, or the one that is on its way.
    pub(super) fn disturb(&mut self, unit: Unit) {
        let Some(entry) = self.entries.get_mut(&unit) else { return };
        match &mut entry.state {
            State::Ready => {}
            State::Deciding { disturbed } => *disturbed = true,
            State::Parked { .. } => {
                self.entangled.remove(&unit);
                for shape in entry.kinds.iter().map(|pod| pod.shape) {
                    let Some(parked) = self.parked.get_mut(&shape) else { continue };
                    parked.pods.remove(&entry.rank);
                    parked.groups.remove(&entry.rank);
                    if parked.pods.is_empty() && parked.groups.is_empty() {
                        self.parked.remove(&shape);
                    }
                }
                self.step_in(unit);
            }
        }
    }

    /// Wakes the units that the news could help. Of the plain lone pods of one shape, that is only the first.
    /// Returns those that are still resting, each with the time to wake it.
    pub(super) fn wake(&mut self, news: News<'_>, now: Instant) -> Vec<(Unit, Instant)> {
        let helped =
            self.parked.iter().take_while(|_| !news.relieved.is_empty()).filter(|(shape, _)| news.has_room(**shape));
        let plain =
            helped.flat_map(|(_, parked)| parked.groups.iter().chain(parked.pods.first())).map(|rank| rank.unit);
        let entangled = self.entangled.iter().copied().filter(|unit| news.could_help(*unit, &self.entries[unit].kinds));
        let helped: Vec<_> = plain.chain(entangled).collect();
        helped.into_iter().filter_map(|unit| Some((unit, self.rouse(unit, now)?))).collect()
    }

    /// Wakes a unit, or returns the time at which to.
    pub(super) fn rouse(&mut self, unit: Unit, now: Instant) -> Option<Instant> {
        let end = self.rest_end(unit, now);
        if end.is_none() {
            self.disturb(unit);
        }
        end
    }

    /// When a parked unit's backoff ends, if it has to be waited out. While the line moves it need not be, so that
    /// freed room goes by priority. But units that are woken and refused over and over must not hold up the rest.
    pub(super) fn rest_end(&self, unit: Unit, now: Instant) -> Option<Instant> {
        let Entry { ticket, state: State::Parked { backoff_ends }, .. } = self.entries.get(&unit)? else { return None };
        let since = self.lines.get(&ticket.sub_cluster).and_then(|line| line.backed_up_since);
        let is_kept = self.config.profile(ticket.policy).back_off_when_idle
            || since.is_some_and(|since| now >= since + BACKED_UP);
        Some(*backoff_ends).filter(|end| is_kept && *end > now)
    }

    /// Those that have a unit to hand out, the one served longest ago first.
    pub(super) fn sub_clusters(&self) -> Vec<Text> {
        let mut lines: Vec<_> = self.lines.iter().filter(|(_, line)| line.head().is_some()).collect();
        lines.sort_by_key(|(_, line)| line.served);
        lines.into_iter().map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn has(&self, unit: Unit) -> bool {
        self.entries.contains_key(&unit)
    }

    pub(super) fn in_line(&self, sub_cluster: &Text) -> Vec<Unit> {
        self.lines.get(sub_cluster).into_iter().flat_map(|line| &line.ready).map(|rank| rank.unit).collect()
    }

    /// The first in a line, and whether it is due an exclusive turn.
    pub(super) fn peek(&self, sub_cluster: &Text) -> Option<(Rank, bool)> {
        let rank = self.lines.get(sub_cluster)?.head()?;
        Some((rank, self.entries[&rank.unit].conflicts >= CONFLICTS_BEFORE_EXCLUSIVE))
    }

    /// The units of each sub-cluster in their order, parked or not.
    pub(super) fn order(&self) -> BTreeMap<&Text, Vec<Rank>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        self.entries.values().for_each(|entry| all.entry(&entry.ticket.sub_cluster).or_default().push(entry.rank));
        all.values_mut().for_each(|ranks| ranks.sort_unstable());
        all
    }

    /// A unit's sub-cluster, the number of units ahead of it there, and the number in all.
    pub(super) fn place_of(&self, unit: Unit) -> Option<(&Text, usize, usize)> {
        let Entry { ticket, rank, .. } = self.entries.get(&unit)?;
        let others = self.entries.values().filter(|other| other.ticket.sub_cluster == ticket.sub_cluster);
        Some((&ticket.sub_cluster, others.clone().filter(|other| other.rank < *rank).count(), others.count()))
    }

    /// Marks the first in a line as being decided. Returns how long it has waited.
    pub(super) fn hand_out(&mut self, sub_cluster: &Text, now: Instant) -> Option<Duration> {
        let (head, line) = self.lines.get_mut(sub_cluster).and_then(|line| Some((line.head()?, line)))?;
        self.handed_out += 1;
        line.served = self.handed_out;
        self.step_out(head.unit, State::Deciding { disturbed: false });
        Some(now - std::mem::replace(&mut self.entries.get_mut(&head.unit)?.since, now))
    }

    /// Puts a unit that was being decided back in line. Returns whether it changed meanwhile.
    pub(super) fn take_back(&mut self, unit: Unit) -> bool {
        let is_unchanged =
            matches!(self.entries.get(&unit), Some(Entry { state: State::Deciding { disturbed: false }, .. }));
        self.step_in(unit);
        !is_unchanged
    }

    pub(super) fn note_conflict(&mut self, unit: Unit) {
        if let Some(entry) = self.entries.get_mut(&unit) {
            entry.conflicts = entry.conflicts.saturating_add(1);
        }
    }

    /// Takes a unit out of line until something could help a pod of one of these kinds. Returns when to try it even
    /// if nothing has, to keep its message true.
    pub(super) fn park(&mut self, unit: Unit, kinds: Vec<Pod>, cluster: &Cluster, now: Instant) -> Instant {
        let Some(entry) = self.entries.get_mut(&unit) else { return now };
        entry.refusals = entry.refusals.saturating_add(1);
        let profile = self.config.profile(entry.ticket.policy);
        let backoff = profile.backoff(entry.refusals);
        let retry = if profile.block_queue { backoff } else { backoff.max(self.config.refresh()) };
        let entangled = kinds.iter().any(|pod| cluster.is_entangled(*pod));
        self.entangled.extend(entangled.then_some(unit));
        for pod in kinds.iter().filter(|_| !entangled) {
            let parked = self.parked.entry(pod.shape).or_default();
            if matches!(unit, Unit::Pod(_)) { &mut parked.pods } else { &mut parked.groups }.insert(entry.rank);
        }
        let earlier = std::mem::replace(&mut entry.kinds, kinds);
        entry.conflicts = 0;
        self.step_out(unit, State::Parked { backoff_ends: now + backoff });
        // It may have been woken on behalf of its shape, and its refusal now says nothing about the others.
        if let (true, Unit::Pod(_), [pod]) = (entangled, unit, &earlier[..]) {
            self.wake_next(pod.shape, 1);
        }
        now + retry
    }
}
