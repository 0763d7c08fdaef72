//! The members of one group, counted as they change so that no question about them takes a scan.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use muster_engine::{NodeId, PodId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Waiting,
    /// Pending with an obstacle of its own.
    Held,
    /// Pending, and another scheduler's.
    Foreign,
    /// Given a node, and not yet bound to it.
    Assumed(NodeId),
    Bound(NodeId),
    /// Being deleted, and so no longer a member.
    Leaving,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Membership {
    pub role: Role,
    pub ours: bool,
    pub placeholder: bool,
    pub priority: i32,
}

#[derive(Default)]
pub(super) struct Roster {
    pub waiting: BTreeSet<PodId>,
    pub held: BTreeSet<PodId>,
    pub assumed: i32,
    pub bound: BTreeSet<PodId>,
    /// The nodes of the assumed and the bound.
    pub nodes: Tally<NodeId>,
    /// The priorities and the schedulers of the members that are pending or running.
    pub priorities: Tally<i32>,
    pub ours: i32,
    pub foreign: i32,
    /// The pods that have not ended, members or not.
    pub unfinished: i32,
    pub pods: BTreeSet<PodId>,
    /// How many of them only keep room for a pod to come.
    pub placeholders: i32,
}

impl Roster {
    /// Counts a pod in, or out again given -1.
    pub(super) fn count(
        &mut self,
        pod: PodId,
        Membership { role, ours, placeholder, priority }: Membership,
        sign: i32,
    ) {
        let toggle = |set: &mut BTreeSet<PodId>| if sign > 0 { set.insert(pod) } else { set.remove(&pod) };
        toggle(&mut self.pods);
        self.placeholders += if placeholder { sign } else { 0 };
        if matches!(role, Role::Succeeded | Role::Failed) {
            return;
        }
        self.unfinished += sign;
        match role {
            Role::Waiting => _ = toggle(&mut self.waiting),
            Role::Held => _ = toggle(&mut self.held),
            Role::Assumed(node) => {
                self.assumed += sign;
                self.nodes.add(node, sign);
            }
            Role::Bound(node) => {
                toggle(&mut self.bound);
                self.nodes.add(node, sign);
            }
            Role::Foreign => {}
            Role::Leaving | Role::Succeeded | Role::Failed => return,
        }
        self.priorities.add(priority, sign);
        *(if ours { &mut self.ours } else { &mut self.foreign }) += sign;
    }

    pub(super) fn unplaced(&self) -> u32 {
        (self.waiting.len() + self.held.len()) as u32
    }

    pub(super) fn placed(&self) -> u32 {
        self.assumed as u32 + self.bound.len() as u32
    }
}

/// A multiset.
#[derive(Default)]
pub(super) struct Tally<T>(BTreeMap<T, i32>);

impl<T: Ord + Copy> Tally<T> {
    fn add(&mut self, item: T, sign: i32) {
        match self.0.entry(item) {
            Entry::Occupied(count) if count.get() + sign == 0 => _ = count.remove(),
            entry => *entry.or_default() += sign,
        }
    }

    /// Each item once, from the lowest.
    pub(super) fn iter(&self) -> impl Iterator<Item = T> {
        self.0.keys().copied()
    }
}
