//! What shards answer: a proposal is checked against the ledger and committed, a refusal parks its unit.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use muster_engine::{Group, NodeId, Outcome, Pod, PodId, Refusal};

use super::{Dispatcher, ShardId, Unit};
use crate::reason::Reason;

/// A parked unit is tried this often even if nothing could have helped it, to keep its message true.
const REFRESH: Duration = Duration::from_secs(300);

impl Dispatcher {
    /// What a shard is asked to place for a unit, if anything.
    pub(super) fn request(&self, unit: Unit) -> Option<Group> {
        match unit {
            Unit::Pod(id) => self.lone_request(id),
            Unit::Group(id) => self.group_request(id),
        }
    }

    pub(super) fn take_decisions(&mut self, shard: ShardId, sequence: u64, outcomes: Vec<Outcome>) {
        self.shards.heard(shard, self.now);
        let Some(mut batch) = self.shards.take_batch(shard) else { return };
        if (sequence, outcomes.len()) != (batch.sequence, batch.units.len()) {
            self.take_back(batch.units.into_iter());
            return self.drop_shard(shard);
        }
        batch.relieved.extend(&self.ledger.relieved);
        for (unit, outcome) in batch.units.into_iter().zip(outcomes) {
            let changed = self.queue.take_back(unit);
            self.dirty.insert(unit);
            let request = self.request(unit);
            match outcome {
                Outcome::Placed(proposal) => {
                    let accepted =
                        request.and_then(|request| Some((self.check(&request, &proposal)?, request.minimum)));
                    if accepted.as_ref().is_none_or(|(placements, _)| placements.len() < proposal.len()) {
                        // The rest of the batch was decided as if this room were taken.
                        batch.relieved.extend(proposal.iter().map(|(_, node)| node));
                    }
                    match accepted {
                        Some((placements, minimum)) => self.commit(unit, &placements, minimum),
                        None => self.queue.note_conflict(unit),
                    }
                }
                Outcome::Refused(refusal) => {
                    if let Some(request) = request.filter(|_| !changed) {
                        self.refuse(unit, &request, refusal, &batch.relieved);
                    }
                }
            }
        }
    }

    /// The part of a proposal whose pods still wait, if that is enough and still fits.
    fn check(&mut self, request: &Group, proposal: &[(PodId, NodeId)]) -> Option<Vec<(Pod, NodeId)>> {
        let mut waiting: foldhash::HashMap<PodId, Pod> = request.pods.iter().map(|pod| (pod.id, *pod)).collect();
        let placements: Vec<_> = proposal.iter().filter_map(|(id, node)| Some((waiting.remove(id)?, *node))).collect();
        let nodes = placements.iter().map(|(_, node)| *node).chain(request.anchors.iter().copied());
        let together = request.topology.as_ref().is_none_or(|key| self.ledger.cluster().is_one_domain(key, nodes));
        (placements.len() >= request.minimum as usize && together && self.ledger.admits_all(&placements))
            .then_some(placements)
    }

    fn refuse(&mut self, unit: Unit, request: &Group, refusal: Refusal, relieved: &[NodeId]) {
        self.explain(unit, Some(Arc::new(Reason::Refused(refusal))));
        let kinds: BTreeSet<Pod> = request.pods.iter().map(|pod| pod.kind()).collect();
        let cluster = self.ledger.cluster();
        if !kinds.iter().any(|pod| relieved.iter().any(|node| cluster.admits(*pod, *node))) {
            self.queue.park(unit, kinds.into_iter().collect());
            self.alarms.set(unit, self.now + REFRESH);
        }
    }
}
