//! The units that want a place: in line, with a shard, or parked until something could help them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use muster_engine::{Cluster, NodeId, Pod, ShapeId};

use super::Unit;

/// After this many lost races a unit is decided with nothing else under way.
const CONFLICTS_BEFORE_EXCLUSIVE: u8 = 2;

const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(10);

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: Reverse<i32>,
    pub created: i64,
    pub unit: Unit,
}

/// What has happened in the cluster since some moment.
#[derive(Clone, Copy)]
pub(super) struct News<'a> {
    pub cluster: &'a Cluster,
    /// The nodes that have gained room.
    pub relieved: &'a [NodeId],
    /// The cluster's clock at that moment.
    pub since: u64,
}

impl News<'_> {
    fn has_room(self, shape: ShapeId) -> bool {
        self.relieved.iter().any(|node| self.cluster.has_room(shape, *node))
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
    Parked { since: Instant },
}

struct Entry {
    rank: Rank,
    state: State,
    conflicts: u8,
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
    entries: HashMap<Unit, Entry>,
    ready: BTreeSet<Rank>,
    parked: BTreeMap<ShapeId, Parked>,
    /// The parked units whose fate depends on other pods or on storage too, and so must be asked one by one.
    entangled: BTreeSet<Unit>,
    /// Since when there has always been a unit in line.
    backed_up_since: Option<Instant>,
}

impl Queue {
    pub(super) fn note_time(&mut self, now: Instant) {
        self.backed_up_since = self.backed_up_since.or(Some(now)).filter(|_| !self.ready.is_empty());
    }

    /// How long a refused unit stays out of line whatever the news. While the line moves that is no time, so that
    /// freed room goes by priority. But units that are woken and refused over and over must not hold up the rest.
    pub(super) fn rest(&self, now: Instant) -> Option<Duration> {
        Some((now - self.backed_up_since?).min(LONGEST_REST)).filter(|rest| *rest >= SHORTEST_REST)
    }

    /// Puts a unit in line, unless it is parked or being decided.
    pub(super) fn ensure(&mut self, rank: Rank) {
        let entry = self.entries.entry(rank.unit).or_insert(Entry {
            rank,
            state: State::Ready,
            conflicts: 0,
            kinds: Vec::new(),
        });
        if matches!(entry.state, State::Ready) {
            self.ready.remove(&std::mem::replace(&mut entry.rank, rank));
            self.ready.insert(rank);
        }
    }

    /// Takes a unit out. One that is being decided stays until it is [returned](Queue::take_back).
    pub(super) fn remove(&mut self, unit: Unit) {
        self.disturb(unit);
        if self.entries.get(&unit).is_some_and(|entry| matches!(entry.state, State::Ready))
            && let Some(entry) = self.entries.remove(&unit)
        {
            self.ready.remove(&entry.rank);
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
                entry.state = State::Ready;
                self.ready.insert(entry.rank);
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
        let (rest, mut resting) = (self.rest(now).unwrap_or_default(), Vec::new());
        for unit in plain.chain(entangled).collect::<Vec<_>>() {
            match self.entries[&unit].state {
                State::Parked { since } if now < since + rest => resting.push((unit, since + rest)),
                _ => self.disturb(unit),
            }
        }
        resting
    }

    /// The first in line, and whether it is due an exclusive turn.
    pub(super) fn peek(&self) -> Option<(Rank, bool)> {
        let rank = *self.ready.first()?;
        Some((rank, self.entries[&rank.unit].conflicts >= CONFLICTS_BEFORE_EXCLUSIVE))
    }

    /// Marks the first in line as being decided.
    pub(super) fn hand_out(&mut self) {
        if let Some(entry) = self.ready.pop_first().and_then(|rank| self.entries.get_mut(&rank.unit)) {
            entry.state = State::Deciding { disturbed: false };
        }
    }

    /// Puts a unit that was being decided back in line. Returns whether it changed meanwhile.
    pub(super) fn take_back(&mut self, unit: Unit) -> bool {
        let Some(entry) = self.entries.get_mut(&unit) else { return true };
        self.ready.insert(entry.rank);
        !matches!(std::mem::replace(&mut entry.state, State::Ready), State::Deciding { disturbed: false })
    }

    pub(super) fn note_conflict(&mut self, unit: Unit) {
        if let Some(entry) = self.entries.get_mut(&unit) {
            entry.conflicts = entry.conflicts.saturating_add(1);
        }
    }

    /// Takes a unit out of line until something could help a pod of one of these kinds.
    pub(super) fn park(&mut self, unit: Unit, kinds: Vec<Pod>, cluster: &Cluster, now: Instant) {
        let Some(entry) = self.entries.get_mut(&unit) else { return };
        self.ready.remove(&entry.rank);
        let entangled = kinds.iter().any(|pod| cluster.is_entangled(*pod));
        self.entangled.extend(entangled.then_some(unit));
        for pod in kinds.iter().filter(|_| !entangled) {
            let parked = self.parked.entry(pod.shape).or_default();
            if matches!(unit, Unit::Pod(_)) { &mut parked.pods } else { &mut parked.groups }.insert(entry.rank);
        }
        let earlier = std::mem::replace(&mut entry.kinds, kinds);
        (entry.state, entry.conflicts) = (State::Parked { since: now }, 0);
        // It may have been woken on behalf of its shape, and its refusal now says nothing about the others.
        if let (true, Unit::Pod(_), [pod]) = (entangled, unit, &earlier[..]) {
            self.wake_next(pod.shape, 1);
        }
    }
}
