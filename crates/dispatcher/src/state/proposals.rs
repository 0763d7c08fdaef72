//! What shards answer: a proposal is checked against the ledger and committed, a refusal parks its unit.

use std::sync::Arc;

use foldhash::HashMap;
use muster_engine::{Choice, Group, NodeId, Outcome, Pod, PodId, Refusal};

use super::groups::Count;
use super::queue::News;
use super::shards::Batch;
use super::{Dispatcher, ShardId, Unit};

type Placements = Vec<(Pod, NodeId)>;

impl Dispatcher {
    /// What a shard is asked to place for a unit, if anything.
    pub(super) fn request(&self, unit: Unit) -> Option<Group> {
        match unit {
            Unit::Pod(id) => self.lone_request(id),
            Unit::Group(id) => self.tree_request(id),
        }
    }

    pub(super) fn take_decisions(&mut self, shard: ShardId, sequence: u64, outcomes: Vec<Outcome>) {
        self.shards.heard(shard, self.now);
        if let Some(inquiry) = self.shards.take_inquiry(shard) {
            return self.take_answers(inquiry, outcomes);
        }
        let Some(mut batch) = self.shards.take_batch(shard) else { return };
        if (sequence, outcomes.len()) != (batch.sequence, batch.units.len()) {
            self.take_back(batch.units.into_iter());
            return self.drop_shard(shard);
        }
        batch.relieved.extend(&self.ledger.relieved);
        // The rest of the batch was decided as if each proposal had gone through.
        let mut misled = false;
        for ((unit, mandate), outcome) in batch.units.iter().copied().zip(&batch.mandates).zip(outcomes) {
            let changed = self.queue.take_back(unit);
            self.dirty.insert(unit);
            match (outcome, self.request(unit)) {
                (Outcome::Placed(proposal), Some(request)) => {
                    misled |= self.accept(unit, &request, &proposal, &[]) < proposal.len()
                }
                (Outcome::Blocked(_, clearance), Some(request)) if self.is_loan(mandate.as_ref(), &clearance) => {
                    let proposal: Vec<_> = clearance.pods.into_iter().zip(clearance.nodes).collect();
                    misled |= self.accept(unit, &request, &proposal, &clearance.blockers) < proposal.len()
                }
                (Outcome::Blocked(refusal, clearance), Some(request)) if !changed && !misled => {
                    misled =
                        !mandate.as_ref().is_some_and(|mandate| self.make_room(unit, &request, mandate, &clearance));
                    if misled {
                        self.queue.note_conflict(unit);
                    } else if self.holds.awaits(unit) {
                        self.refuse(unit, &request, refusal, &batch);
                    }
                }
                (Outcome::Placed(_) | Outcome::Blocked(..), _) => misled = true,
                (Outcome::Refused(_), Some(request)) if !changed && !misled && batch.planned.contains(&unit) => {
                    self.reject_plan(&request)
                }
                (Outcome::Refused(refusal), Some(request)) if !changed && !misled => {
                    self.note_refusal(unit, &request, mandate.as_ref());
                    self.refuse(unit, &request, refusal, &batch)
                }
                (Outcome::Refused(_), _) => {}
            }
        }
    }

    /// Commits the part of a proposal whose pods still wait, if that is enough and still fits. Returns its size.
    fn accept(&mut self, unit: Unit, request: &Group, proposal: &[(PodId, NodeId)], borrowed: &[PodId]) -> usize {
        self.totals.proposals += 1;
        let Some((placements, choices)) =
            self.check(request, proposal, &[&self.holds.stand_ins(unit), borrowed].concat())
        else {
            self.totals.conflicts += 1;
            self.queue.note_conflict(unit);
            return 0;
        };
        // One bind is all or nothing by itself.
        let together = placements.len() > 1 && binds_together(request);
        self.commit(unit, &placements, choices, together || placements.iter().any(|(pod, _)| self.fills_a_gap(pod.id)));
        placements.len()
    }

    /// The part of a proposal whose pods still wait, if that is enough and fits `without` some pods.
    pub(super) fn check(
        &mut self,
        request: &Group,
        proposal: &[(PodId, NodeId)],
        without: &[PodId],
    ) -> Option<(Placements, Vec<Choice>)> {
        let mut waiting: HashMap<PodId, Pod> = request.all_pods().into_iter().map(|pod| (pod.id, pod)).collect();
        let placements: Vec<_> = proposal.iter().filter_map(|(id, node)| Some((waiting.remove(id)?, *node))).collect();
        let respected = request
            .is_respected_by(&placements.iter().map(|(pod, node)| (pod.id, *node)).collect(), self.ledger.cluster());
        let choices = respected.then(|| self.ledger.admit_all(&placements, without))??;
        Some((placements, choices))
    }

    /// Whether the pod is a replacement, which is worth binding only while the rest of its gang lives.
    fn fills_a_gap(&self, pod: PodId) -> bool {
        self.pods[&pod].group().is_some_and(|id| self.groups[&id].minimum() > 1 && self.shortage(id, Count::Seated) > 0)
    }

    fn refuse(&mut self, unit: Unit, request: &Group, refusal: Refusal, batch: &Batch) {
        self.explain(unit, Some(Arc::new(self.holds.reason(unit, refusal))));
        let (cluster, mut kinds) = (self.ledger.cluster(), request.all_pods());
        kinds.sort_by_key(|pod| pod.shape);
        kinds.dedup_by(|a, b| cluster.are_alike(*a, *b));
        let news =
            News { cluster, relieved: &batch.relieved, since: batch.clock, lending: self.holds.lends_below(i32::MIN) };
        let outdated = news.could_help(unit, &kinds);
        self.alarms.set(unit, self.queue.park(unit, kinds, cluster, self.now));
        if let Some(time) = outdated.then(|| self.queue.rouse(unit, self.now)).flatten() {
            self.alarms.set(unit, time);
        }
    }
}

pub(super) fn binds_together(group: &Group) -> bool {
    group.minimum > 1 || group.children.iter().any(binds_together)
}
