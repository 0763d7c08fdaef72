//! Nodes, or domains, in packing order, searchable by the room that they have.
//!
//! A treap in which every subtree knows the most room of each kind that it holds. A walk therefore skips whole
//! stretches that are too full, whichever resource they have run out of.

use std::ops::ControlFlow;

use crate::resources::Room;

const NONE: u32 = u32::MAX;

/// Where an item stands. Lower comes first: by tier, and then the fullest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub tier: i64,
    pub room: Room,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    rank: Option<Rank>,
    most: Room,
    left: u32,
    right: u32,
}

/// Items are small integers, which are also their slots.
pub(crate) struct RoomIndex {
    slots: Vec<Slot>,
    root: u32,
}

impl Default for RoomIndex {
    fn default() -> Self {
        Self { slots: Vec::new(), root: NONE }
    }
}

/// A fixed bijection that looks random.
pub(crate) fn scramble(id: u32) -> u32 {
    let mixed = (id ^ (id >> 16)).wrapping_mul(0x7feb_352d);
    let mixed = (mixed ^ (mixed >> 15)).wrapping_mul(0x846c_a68b);
    mixed ^ (mixed >> 16)
}

impl RoomIndex {
    pub(crate) fn rank(&self, id: u32) -> Option<Rank> {
        self.slots.get(id as usize)?.rank
    }

    /// Adds, moves or, given `None`, removes an item.
    pub(crate) fn set(&mut self, id: u32, rank: Option<Rank>) {
        if self.rank(id) == rank {
            return;
        }
        if self.rank(id).is_some() {
            self.root = self.remove(self.root, id);
        }
        if self.slots.len() <= id as usize {
            self.slots.resize(id as usize + 1, Slot::default());
        }
        self.slots[id as usize].rank = rank;
        if rank.is_some() {
            self.root = self.insert(self.root, id);
        }
    }

    /// Visits, in order, the items that have `need`.
    pub(crate) fn walk<B>(&self, need: Room, mut visit: impl FnMut(u32) -> ControlFlow<B>) -> ControlFlow<B> {
        self.walk_from(self.root, need, &mut visit)
    }

    fn walk_from<B>(&self, mut at: u32, need: Room, visit: &mut impl FnMut(u32) -> ControlFlow<B>) -> ControlFlow<B> {
        while let Some(slot) = self.slots.get(at as usize).filter(|slot| slot.most.covers(need)) {
            self.walk_from(slot.left, need, visit)?;
            if slot.rank.is_some_and(|rank| rank.room.covers(need)) {
                visit(at)?;
            }
            at = slot.right;
        }
        ControlFlow::Continue(())
    }

    fn precedes(&self, a: u32, b: u32) -> bool {
        (&self.slots[a as usize].rank, a) < (&self.slots[b as usize].rank, b)
    }

    fn children(&self, at: u32) -> (u32, u32) {
        (self.slots[at as usize].left, self.slots[at as usize].right)
    }

    fn link(&mut self, at: u32, (left, right): (u32, u32)) -> u32 {
        let own = self.slots[at as usize].rank.unwrap_or_default().room;
        let below = [left, right].into_iter().filter_map(|child| self.slots.get(child as usize));
        let most = below.fold(own, |most, child| most.zip(child.most, i64::max));
        let slot = &mut self.slots[at as usize];
        (slot.left, slot.right, slot.most) = (left, right, most);
        at
    }

    fn insert(&mut self, at: u32, id: u32) -> u32 {
        if at == NONE || scramble(id) > scramble(at) {
            let halves = self.split(at, id);
            return self.link(id, halves);
        }
        self.descend(at, id, Self::insert)
    }

    fn remove(&mut self, at: u32, id: u32) -> u32 {
        if at == id { self.merge(self.children(at)) } else { self.descend(at, id, Self::remove) }
    }

    /// Applies `change` to the side of `at` on which `id` belongs.
    fn descend(&mut self, at: u32, id: u32, change: impl Fn(&mut Self, u32, u32) -> u32) -> u32 {
        let (left, right) = self.children(at);
        let children =
            if self.precedes(id, at) { (change(self, left, id), right) } else { (left, change(self, right, id)) };
        self.link(at, children)
    }

    /// The items that precede `id`, and those that follow it.
    fn split(&mut self, at: u32, id: u32) -> (u32, u32) {
        if at == NONE {
            return (NONE, NONE);
        }
        let (left, right) = self.children(at);
        if self.precedes(at, id) {
            let (before, after) = self.split(right, id);
            (self.link(at, (left, before)), after)
        } else {
            let (before, after) = self.split(left, id);
            (before, self.link(at, (after, right)))
        }
    }

    fn merge(&mut self, (before, after): (u32, u32)) -> u32 {
        if before == NONE || after == NONE {
            return before.min(after);
        }
        if scramble(before) > scramble(after) {
            let (left, right) = self.children(before);
            let right = self.merge((right, after));
            self.link(before, (left, right))
        } else {
            let (left, right) = self.children(after);
            let left = self.merge((before, left));
            self.link(after, (left, right))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    fn any_room() -> impl Strategy<Value = Room> {
        (0..4i64, 0..4i64, 0..4i64).prop_map(|(accelerators, cpu, memory)| Room { accelerators, cpu, memory })
    }

    proptest! {
        #![proptest_config(crate::tests::seeded(200))]

        #[test]
        fn a_walk_equals_filtering_and_sorting(
            updates in prop::collection::vec((0..30u32, prop::option::weighted(0.8, (0..2i64, any_room()))), 0..120),
            need in any_room(),
        ) {
            let (mut index, mut model) = (RoomIndex::default(), BTreeMap::new());
            for (id, rank) in updates {
                let rank = rank.map(|(tier, room)| Rank { tier, room });
                index.set(id, rank);
                model.insert(id, rank);
            }
            let mut expected: Vec<_> = model.into_iter().filter_map(|(id, rank)| Some((rank?, id))).collect();
            expected.retain(|(rank, _)| rank.room.covers(need));
            expected.sort();
            let mut walked = Vec::new();
            let _ = index.walk::<()>(need, |id| {
                walked.push(id);
                ControlFlow::Continue(())
            });
            prop_assert_eq!(walked, expected.into_iter().map(|(_, id)| id).collect::<Vec<_>>());
        }
    }
}
