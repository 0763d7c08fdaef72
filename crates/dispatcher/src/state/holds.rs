//! Room that is kept for a waiting unit while other pods are still in it.
//!
//! A hold is a set of stand-ins in the ledger, one for each pod that it is for, which take resources and nothing else.
//! The unit stays in the queue. Shards decide it as if its own stand-ins were gone, so it takes the held room once
//! that is free, or any other room that comes sooner.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use muster_client::Key;
use muster_engine::{self as engine, Identity, NodeId, PodId, Refusal, Shape, Stay, Tenure, Text};

use super::timers::Timers;
use super::{Dispatcher, Unit};
use crate::reason::Reason;

/// How long a gang goes without a patient hold once one has expired.
const PAUSE: Duration = Duration::from_secs(600);

pub(super) struct Terms {
    pub priority: i32,
    pub purpose: Purpose,
    pub lasts: Duration,
}

#[derive(PartialEq)]
pub(super) enum Purpose {
    /// The pods in the way are being deleted.
    Preemption,
    /// They are left to end by themselves. Meanwhile it may lend the room to pods that its unit could preempt.
    Patience { lends: bool },
    /// It is for whichever pod comes with this index.
    Successor(Key),
}

pub(super) struct Hold {
    /// Each stand-in, with the pod that it is for.
    stand_ins: Vec<(engine::Pod, PodId)>,
    nodes: u32,
    /// The pods that are still in the way.
    awaited: BTreeSet<PodId>,
    terms: Terms,
}

impl Hold {
    pub(super) fn is_patient(&self) -> bool {
        matches!(self.terms.purpose, Purpose::Patience { .. })
    }
}

#[derive(Default)]
pub(super) struct Holds {
    all: BTreeMap<Unit, Hold>,
    owners: HashMap<PodId, Unit>,
    waiters: HashMap<PodId, BTreeSet<Unit>>,
    pub deadlines: Timers<Unit>,
    /// The refused units that could preempt, and so could be helped by a change on any node.
    pub hopeful: BTreeSet<Unit>,
    /// The units with patient holds, of which there are few, each with its sub-cluster.
    pub patient: BTreeMap<Unit, Text>,
    pub reservations: BTreeSet<(Key, PodId)>,
}

impl Holds {
    pub(super) fn count(&self) -> usize {
        self.all.len()
    }

    /// Whether some hold would lend its room to work of this priority.
    pub(super) fn lends_below(&self, priority: i32) -> bool {
        let mut terms = self.patient.keys().map(|unit| &self.all[unit].terms);
        terms.any(|terms| terms.purpose == Purpose::Patience { lends: true } && terms.priority > priority)
    }

    pub(super) fn get(&self, unit: Unit) -> Option<&Hold> {
        self.all.get(&unit)
    }

    pub(super) fn owner(&self, stand_in: PodId) -> Option<Unit> {
        self.owners.get(&stand_in).copied()
    }

    pub(super) fn awaits(&self, unit: Unit) -> bool {
        self.get(unit).is_some_and(|hold| !hold.awaited.is_empty())
    }

    pub(super) fn is_awaited(&self, pod: PodId) -> bool {
        self.waiters.contains_key(&pod)
    }

    /// Whether the unit's victims are still going.
    pub(super) fn is_clearing(&self, unit: Unit) -> bool {
        self.get(unit).is_some_and(|hold| !hold.is_patient()) && self.awaits(unit)
    }

    pub(super) fn stand_ins(&self, unit: Unit) -> Vec<PodId> {
        self.get(unit).iter().flat_map(|hold| &hold.stand_ins).map(|(stand_in, _)| stand_in.id).collect()
    }

    pub(super) fn reason(&self, unit: Unit, refusal: Refusal) -> Reason {
        match self.get(unit) {
            Some(hold) => Reason::Holding { refusal, nodes: hold.nodes, patient: hold.is_patient() },
            None => Reason::Refused(refusal),
        }
    }
}

impl Dispatcher {
    pub(super) fn hold(&mut self, unit: Unit, terms: Terms, seats: &[(PodId, NodeId)], awaited: BTreeSet<PodId>) {
        let (priority, lends) = (terms.priority, terms.purpose == Purpose::Patience { lends: true });
        self.release_hold(unit);
        let mut stand_ins = Vec::new();
        for (pod, node) in seats {
            let (id, name) = (PodId(self.next_serial()), self.ledger.node_name(*node));
            let mut shape =
                Arc::new(Shape { requests: self.pods[pod].view.shape.requests.clone(), ..Shape::default() });
            let stand_in = self.ledger.acquire(id, &mut shape, &mut Arc::new(Identity::default()));
            self.ledger.seat(stand_in, Some(&name));
            self.ledger.set_tenure(id, Some(Tenure { stay: Stay::Held, priority, lends, ..Tenure::default() }));
            self.holds.owners.insert(id, unit);
            stand_ins.push((stand_in, *pod));
            self.nominate(*pod, (terms.purpose == Purpose::Preemption).then_some(name));
        }
        awaited.iter().for_each(|pod| _ = self.holds.waiters.entry(*pod).or_default().insert(unit));
        let nodes = seats.iter().map(|(_, node)| node).collect::<BTreeSet<_>>().len() as u32;
        match (&terms.purpose, unit) {
            (Purpose::Patience { .. }, _) => {
                self.holds.patient.insert(unit, self.pods[&seats[0].0].view.sub_cluster.clone());
            }
            (Purpose::Successor(index), Unit::Pod(id)) => _ = self.holds.reservations.insert((index.clone(), id)),
            _ => {}
        }
        self.holds.deadlines.set(unit, self.now + terms.lasts);
        self.holds.all.insert(unit, Hold { stand_ins, nodes, awaited, terms });
    }

    pub(super) fn release_hold(&mut self, unit: Unit) {
        let Some(hold) = self.holds.all.remove(&unit) else { return };
        self.holds.patient.remove(&unit);
        if let (Purpose::Successor(index), Unit::Pod(id)) = (hold.terms.purpose, unit) {
            self.holds.reservations.remove(&(index, id));
        }
        self.holds.deadlines.cancel(&unit);
        for pod in hold.awaited {
            if self.holds.waiters.get_mut(&pod).is_some_and(|units| units.remove(&unit) && units.is_empty()) {
                self.holds.waiters.remove(&pod);
            }
        }
        for (stand_in, pod) in hold.stand_ins {
            self.holds.owners.remove(&stand_in.id);
            self.ledger.seat(stand_in, None);
            self.ledger.release(stand_in);
            self.nominate(pod, None);
        }
    }

    /// Releases the hold of a refused unit, unless waiting on can still give it the room.
    pub(super) fn review_hold(&mut self, unit: Unit, request: &engine::Group) {
        let (Some(hold), cluster) = (self.holds.get(unit), self.ledger.cluster()) else { return };
        let seats = hold.stand_ins.iter().filter_map(|(stand_in, pod)| Some((*pod, cluster.position(stand_in.id)?.1)));
        let seats: Vec<_> = seats.collect();
        let can_work = if let Purpose::Patience { lends } = hold.terms.purpose {
            // A borrower cannot be evicted until it is bound.
            let is_borrower =
                |id: &PodId| lends && self.pods.get(id).is_some_and(|pod| pod.view.priority < hold.terms.priority);
            let borrowers =
                seats.iter().flat_map(|(_, node)| cluster.residents(*node)).map(|pod| pod.id).filter(is_borrower);
            let gone: BTreeSet<_> =
                borrowers.chain(hold.awaited.iter().copied()).chain(self.holds.stand_ins(unit)).collect();
            self.check(request, &seats, &Vec::from_iter(gone)).is_some()
        } else {
            !hold.awaited.is_empty()
        };
        if !can_work {
            self.release_hold(unit);
        }
    }

    /// Takes a unit that no longer waits out of the queue.
    pub(super) fn withdraw(&mut self, unit: Unit) {
        self.queue.remove(unit);
        self.release_hold(unit);
        self.holds.hopeful.remove(&unit);
        if let Unit::Group(id) = unit {
            self.groups.entry(id).and_modify(|group| group.starves_at = None);
        }
    }

    /// A pod takes up no room any more.
    pub(super) fn note_gone(&mut self, pod: PodId) {
        for unit in self.holds.waiters.remove(&pod).unwrap_or_default() {
            let Some(hold) = self.holds.all.get_mut(&unit) else { continue };
            hold.awaited.remove(&pod);
            // A patient unit may be able to evict the rest.
            if hold.awaited.is_empty() || hold.is_patient() {
                self.disturb(unit);
            }
        }
    }

    /// A pod is not going to leave, so those that wait for it have to plan again.
    pub(super) fn stop_waiting_for(&mut self, pod: PodId) {
        for unit in self.holds.waiters.remove(&pod).unwrap_or_default() {
            self.release_hold(unit);
            self.disturb(unit);
        }
    }

    pub(super) fn expire_hold(&mut self, unit: Unit) {
        let Some(hold) = self.holds.get(unit) else { return };
        match unit {
            Unit::Group(id) if hold.is_patient() => {
                self.groups.entry(id).and_modify(|group| group.starves_at = Some(self.now + PAUSE));
            }
            _ => hold.awaited.clone().into_iter().for_each(|pod| self.give_up_on(pod)),
        }
        self.release_hold(unit);
        self.disturb(unit);
    }
}
