//! The parts of an explanation that the ledger gives without a search.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use muster_engine::{self as engine, Group, NodeId, PodId, Refusal, Rule, Shortfall};
use muster_proto::v1::{Domain, Exclusion, Explanation, Holder, Members, Placement, QueuePlace, Reference, Verdict};

use super::Topic;
use crate::reason;
use crate::state::groups::Count;
use crate::state::{Dispatcher, Unit};
use crate::view::GroupKind;

const MOST_HOLDERS: usize = 20;
const NODES_LOOKED_AT: usize = 256;

/// The groups that a refusal is about, from the root down to the one whose pod does not fit.
pub(super) fn chain<'a>(request: &'a Group, refusal: &'a Refusal) -> Vec<(&'a Group, &'a Shortfall)> {
    let link = |group: &'a Group, refusal: &'a Refusal| match refusal {
        Refusal::NoRoom(shortfall) => Some((group, shortfall)),
        Refusal::Scattered(_) => None,
    };
    let below = |(group, shortfall): &(&'a Group, &'a Shortfall)| {
        let obstacle = shortfall.obstacle.as_ref()?;
        link(group.children.iter().find(|child| child.name == obstacle.name)?, &obstacle.refusal)
    };
    std::iter::successors(link(request, refusal), below).collect()
}

fn in_words(exclusions: &[engine::Exclusion]) -> Vec<Exclusion> {
    exclusions.iter().map(|it| Exclusion { rule: reason::name(&it.rule).into(), nodes: it.nodes }).collect()
}

fn tally<'a>(seats: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<Placement> {
    let mut counts = BTreeMap::<_, u32>::new();
    seats.for_each(|seat| *counts.entry(seat).or_default() += 1);
    counts.into_iter().map(|((group, node), pods)| Placement { group: group.into(), node: node.into(), pods }).collect()
}

impl Dispatcher {
    pub(super) fn reference(&self, unit: Unit) -> Option<Reference> {
        let (kind, key) = match unit {
            Unit::Pod(id) => ("Pod", &self.pods.get(&id)?.key),
            Unit::Group(id) => self.groups.get(&id).map(|group| (group.kind.name(), &group.key))?,
        };
        Some(Reference { kind: kind.into(), namespace: key.namespace.to_string(), name: key.name.to_string() })
    }

    /// Why a unit waits, as its status says.
    pub(super) fn message(&self, unit: Unit) -> String {
        let reason = match unit {
            Unit::Pod(id) => self.pods.get(&id).and_then(|pod| self.reason_of(pod)),
            Unit::Group(id) => self.groups.get(&id).and_then(|group| group.reason.as_ref()),
        };
        reason.map(ToString::to_string).unwrap_or_default()
    }

    /// It has no verdict if that takes a search.
    pub(super) fn facts(&self, unit: Unit) -> Explanation {
        let Some(subject) = self.reference(unit) else { return Explanation::default() };
        let (mut pods, mut members) = (Vec::new(), Vec::new());
        match unit {
            Unit::Pod(id) => pods.push((&*subject.name, &self.pods[&id])),
            Unit::Group(root) => {
                for (id, group) in self.tree(root).into_iter().map(|(id, _)| (id, &self.groups[&id])) {
                    let (waiting, placed) = (group.roster.unplaced(), group.roster.placed());
                    let missing = self.shortage(id, Count::Seated).saturating_sub(waiting);
                    let (name, needed) = (group.key.name.to_string(), group.minimum());
                    members.extend((group.kind == GroupKind::Pods).then_some(Members {
                        group: name,
                        needed,
                        missing,
                        waiting,
                        placed,
                    }));
                    pods.extend(group.roster.pods.iter().map(|pod| (&*group.key.name, &self.pods[pod])));
                }
            }
        }
        let placements = tally(pods.iter().filter_map(|(group, pod)| Some((*group, &**pod.occupies()?))));
        let backoff = match unit {
            Unit::Pod(id) => self.pods[&id].backoff,
            Unit::Group(id) => self.groups[&id].backoff,
        };
        let unserved = pods.first().and_then(|(_, pod)| self.unserved(&pod.view.sub_cluster));
        let unbound = pods.iter().filter(|(_, pod)| pod.seat.is_some() && pod.bound_to().is_none());
        let (verdict, message) = match self.request_of(&Topic::Unit(unit)) {
            // A search would find room, but that is not what it lacks.
            Some(_) if backoff.pending(self.now).is_some() => (Verdict::Blocked, self.message(unit)),
            Some(_) if let Some(reason) = unserved => (Verdict::Blocked, reason.to_string()),
            Some(_) => (Verdict::Unspecified, self.message(unit)),
            None if pods.is_empty() => (Verdict::Blocked, "none of its pods exists yet".into()),
            None if pods.iter().any(|(_, pod)| pod.is_unplaced()) => (Verdict::Blocked, self.message(unit)),
            None if let Some(reason) = unbound.clone().find_map(|(_, pod)| pod.reason.as_ref()) => {
                (Verdict::Blocked, reason.to_string())
            }
            None if unbound.count() > 0 => {
                (Verdict::Fits, "it has its nodes, and waits for volumes or to be bound".into())
            }
            None => (Verdict::Placed, "none of its pods waits".into()),
        };
        let queue = self.queue.place_of(unit).map(|(sub_cluster, ahead, length)| QueuePlace {
            sub_cluster: sub_cluster.to_string(),
            position: ahead as u32 + 1,
            length: length as u32,
        });
        Explanation {
            subject: Some(subject),
            verdict: verdict.into(),
            message,
            queue,
            members,
            placements,
            ..Explanation::default()
        }
    }

    pub(super) fn placements(&self, request: &Group, proposal: &BTreeMap<PodId, NodeId>) -> Vec<Placement> {
        let node =
            |pod: &engine::Pod| Some((&*request.name, &*self.ledger.cluster().node(*proposal.get(&pod.id)?)?.name));
        let below = request.children.iter().flat_map(|child| self.placements(child, proposal));
        tally(request.pods.iter().filter_map(node)).into_iter().chain(below).collect()
    }

    pub(super) fn diagnose(&self, request: &Group, refusal: &Refusal, explanation: &mut Explanation) {
        let chain = chain(request, refusal);
        explanation.set_verdict(Verdict::NoRoom);
        let Some((leaf, last)) = chain.last() else { return };
        explanation.nearest = chain.iter().rev().find_map(|(_, it)| {
            let (key, value) = (it.topology.as_ref()?.to_string(), it.best_domain.as_ref()?.to_string());
            Some(Domain { key, value, needed: it.needed, fits: it.fits, exclusions: in_words(&last.exclusions) })
        });
        // Of a mixed gang, the pod that most nodes turn away.
        let mut kinds = leaf.pods.clone();
        kinds.dedup_by_key(|pod| pod.shape);
        let excluded = kinds.into_iter().take(8).map(|pod| (pod, self.ledger.cluster().exclusions(pod)));
        if let Some((pod, exclusions)) = excluded.max_by_key(|(_, all)| all.iter().map(|it| it.nodes).sum::<u32>()) {
            explanation.exclusions = in_words(&exclusions);
            explanation.holders = self.holders(pod, last, explanation.nearest.as_ref());
        }
    }

    /// What uses the scarce resources on the nodes where only room is lacking.
    fn holders(&self, pod: engine::Pod, shortfall: &Shortfall, domain: Option<&Domain>) -> Vec<Holder> {
        let (cluster, (shape, _)) = (self.ledger.cluster(), self.ledger.parts(pod));
        let could_serve = |node: &engine::Node| {
            domain.is_none_or(|it| node.labels.get(&*it.key).is_some_and(|value| **value == it.value))
                && shape.requests.iter().all(|(name, amount)| node.allocatable.get(name) >= Some(amount))
        };
        let nodes = cluster.suitable(pod.shape).filter(|id| cluster.node(*id).is_some_and(|node| could_serve(node)));
        let is_in_the_way = |other: &&engine::Pod| {
            let (other, _) = self.ledger.parts(**other);
            shortfall
                .exclusions
                .iter()
                .any(|it| matches!(&it.rule, Rule::Resource(name) if other.requests.contains_key(name)))
        };
        let mut counts = BTreeMap::<(Unit, bool), u32>::new();
        let crowded = nodes.filter(|id| !cluster.residents(*id).is_empty()).take(NODES_LOOKED_AT);
        for other in crowded.flat_map(|id| cluster.residents(id)).filter(is_in_the_way) {
            let holder = self.holds.owner(other.id).map_or((self.unit_of(other.id), false), |unit| (unit, true));
            *counts.entry(holder).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|(_, pods)| Reverse(*pods));
        let holder = |((unit, reserved), pods)| {
            let subject = self.reference(unit);
            Holder { priority: subject.as_ref().map_or(0, |_| self.unit_priority(unit)), subject, pods, reserved }
        };
        counts.into_iter().take(MOST_HOLDERS).map(holder).collect()
    }
}
