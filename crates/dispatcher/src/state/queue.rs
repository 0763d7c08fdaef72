//! The units that want a place: in line, with a shard, or parked until something could help them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use muster_engine::Pod;

use super::Unit;

/// After this many lost races a unit is decided with nothing else under way.
const CONFLICTS_BEFORE_EXCLUSIVE: u8 = 2;

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: Reverse<i32>,
    pub created: i64,
    pub unit: Unit,
}

enum State {
    Ready,
    Deciding { disturbed: bool },
    Parked,
}

struct Entry {
    rank: Rank,
    state: State,
    conflicts: u8,
    /// One of each kind of pod that it last waited with.
    kinds: Vec<Pod>,
}

/// The parked units that have one kind of pod.
#[derive(Default)]
struct Parked {
    pods: BTreeSet<Rank>,
    groups: BTreeSet<Rank>,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: HashMap<Unit, Entry>,
    ready: BTreeSet<Rank>,
    parked: BTreeMap<Pod, Parked>,
}

impl Queue {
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
            // Room for this pod may mean room for more of its kind. Waking two for each that leaves reaches them all
            // quickly if so, and wastes two tries if not.
            for kind in entry.kinds.into_iter().filter(|_| matches!(unit, Unit::Pod(_))) {
                let next = self.parked.get(&kind).into_iter().flat_map(|parked| &parked.pods).take(2);
                next.copied().collect::<Vec<_>>().into_iter().for_each(|rank| self.disturb(rank.unit));
            }
        }
    }

    /// Voids a unit's last refusal, or the one that is on its way.
    pub(super) fn disturb(&mut self, unit: Unit) {
        let Some(entry) = self.entries.get_mut(&unit) else { return };
        match &mut entry.state {
            State::Ready => {}
            State::Deciding { disturbed } => *disturbed = true,
            State::Parked => {
                for kind in &entry.kinds {
                    let Some(parked) = self.parked.get_mut(kind) else { continue };
                    parked.pods.remove(&entry.rank);
                    parked.groups.remove(&entry.rank);
                    if parked.pods.is_empty() && parked.groups.is_empty() {
                        self.parked.remove(kind);
                    }
                }
                entry.state = State::Ready;
                self.ready.insert(entry.rank);
            }
        }
    }

    /// Wakes, of the units with a kind of pod that `could_fit`, every group and the first lone pod.
    pub(super) fn wake(&mut self, could_fit: impl Fn(Pod) -> bool) {
        let helped = self.parked.iter().filter(|(kind, _)| could_fit(**kind));
        let units = helped.flat_map(|(_, parked)| parked.groups.iter().chain(parked.pods.first()));
        units.map(|rank| rank.unit).collect::<Vec<_>>().into_iter().for_each(|unit| self.disturb(unit));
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

    /// Takes a unit out of line until a pod of one of these kinds could fit.
    pub(super) fn park(&mut self, unit: Unit, kinds: Vec<Pod>) {
        let Some(entry) = self.entries.get_mut(&unit) else { return };
        self.ready.remove(&entry.rank);
        for kind in &kinds {
            let parked = self.parked.entry(*kind).or_default();
            if matches!(unit, Unit::Pod(_)) { &mut parked.pods } else { &mut parked.groups }.insert(entry.rank);
        }
        (entry.state, entry.conflicts, entry.kinds) = (State::Parked, 0, kinds);
    }
}
