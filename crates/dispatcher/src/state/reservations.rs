//! Keeping a deleted pod's room for its successor. A reservation is a hold for a unit that does not exist.

use std::collections::BTreeSet;

use muster_client::Key;
use muster_engine::PodId;

use super::holds::{Purpose, Terms};
use super::preemption::Displacement;
use super::{Dispatcher, Unit};
use crate::view::Phase;

pub(super) fn with_index(entries: &BTreeSet<(Key, PodId)>, index: &Key) -> Vec<PodId> {
    entries.range((index.clone(), PodId(0))..=(index.clone(), PodId(u64::MAX))).map(|(_, id)| *id).collect()
}

impl Dispatcher {
    /// Call it when a pod is about to leave its node for having been deleted.
    pub(super) fn reserve(&mut self, id: PodId) {
        let pod = &self.pods[&id];
        let has_run = matches!(pod.view.phase, Phase::Bound(_)) && pod.displacement != Displacement::Doomed;
        let Some(reservation) = pod.view.reservation.clone().filter(|_| has_run && !self.holds.is_awaited(id)) else {
            return;
        };
        let Some((lasts, (_, node))) = reservation.lasts.zip(self.ledger.cluster().position(id)) else { return };
        self.dirty.extend(with_index(&self.heirs, &reservation.index).into_iter().map(Unit::Pod));
        let terms = Terms { priority: pod.view.priority, purpose: Purpose::Successor(reservation.index), lasts };
        let nobody = Unit::Pod(PodId(self.next_serial()));
        self.hold(nobody, terms, &[(id, node)], BTreeSet::new());
    }

    /// Gives a waiting lone pod the room of a predecessor, if it fits there.
    pub(super) fn inherit(&mut self, id: PodId) {
        let (pod, Some(reservation)) = (self.pods[&id].engine, self.pods[&id].view.reservation.clone()) else { return };
        for reserved in with_index(&self.holds.reservations, &reservation.index).into_iter().map(Unit::Pod) {
            let stand_ins = self.holds.stand_ins(reserved);
            let seats: Vec<_> =
                stand_ins.iter().filter_map(|it| Some((pod, self.ledger.cluster().position(*it)?.1))).collect();
            if let Some(choices) = self.ledger.admit_all(&seats, &stand_ins) {
                self.release_hold(reserved);
                return self.commit(Unit::Pod(id), &seats, choices, false);
            }
        }
        self.heirs.insert((reservation.index, id));
    }
}
