//! Which pods a group could be rid of, at what toll, and the order in which to empty their nodes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::goal::Goal;
use super::{Aim, Search};
use crate::{Mandate, NodeId, NodeSet, Pod, Stay, Tenure, rules};

/// The harm in taking a pod's room, the least first. The numbers are priorities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Toll {
    None,
    Hold(i32),
    Eviction(i32),
    /// An eviction beyond a disruption budget.
    Violation(i32),
    /// It cannot be evicted, but it will end.
    Wait,
}

#[derive(Clone, Copy)]
pub(super) struct Blocker {
    pub pod: Pod,
    pub toll: Toll,
    pub tenure: Tenure,
    /// The number of running pods that would go.
    pub weight: usize,
}

/// One node's blockers, in the order to give them up.
pub(super) struct Site {
    node: NodeId,
    blockers: Vec<Blocker>,
}

/// What emptying a site would bring.
#[derive(Clone, Copy)]
struct Yield<'a> {
    site: &'a Site,
    /// How many more pods would fit, and the worst toll and the weight of the blockers that that takes.
    slots: usize,
    toll: Toll,
    weight: usize,
}

impl Site {
    pub(super) fn up_to(&self, ceiling: Toll) -> &[Blocker] {
        &self.blockers[..self.blockers.partition_point(|blocker| blocker.toll <= ceiling)]
    }
}

/// The ceilings to try, from the lowest. Of many priorities it takes the lowest few, and then ever fewer.
pub(super) fn ceilings(sites: &[Site]) -> Vec<Toll> {
    let mut tolls = BTreeSet::new();
    for blocker in sites.iter().flat_map(|site| &site.blockers) {
        tolls.insert(blocker.toll);
        if let (Toll::Eviction(priority), Some(_)) = (blocker.toll, blocker.tenure.budget) {
            tolls.insert(Toll::Violation(priority));
        }
    }
    let tolls: Vec<_> = tolls.into_iter().collect();
    let classes = tolls.chunk_by(|a, b| std::mem::discriminant(a) == std::mem::discriminant(b));
    let sampled = classes.flat_map(|class| {
        class.iter().zip(1usize..).filter(move |(_, n)| *n <= 4 || n.is_power_of_two() || *n == class.len())
    });
    sampled.map(|(toll, _)| *toll).collect()
}

impl Search<'_> {
    fn blocker(&self, pod: Pod, mandate: Mandate) -> Option<Blocker> {
        let tenures = &self.planner.cluster.tenures;
        let tenure = *tenures.by_pod.get(&pod.id).filter(|_| !self.planner.lifted.contains(&pod.id))?;
        let is_lower = tenure.priority < mandate.priority;
        let toll = match (tenure.stay, tenure.budget) {
            _ if self.doomed.contains(&pod.id) => Toll::None,
            (Stay::Leaving, _) => Toll::None,
            (Stay::Held, _) => is_lower.then_some(Toll::Hold(tenure.priority))?,
            (Stay::Running, _) if !is_lower || !mandate.evicts => mandate.waits.then_some(Toll::Wait)?,
            (Stay::Running, Some(budget)) if budget.allowed == 0 => Toll::Violation(tenure.priority),
            (Stay::Running, _) => Toll::Eviction(tenure.priority),
        };
        let weight = match toll {
            Toll::None | Toll::Hold(_) => 0,
            Toll::Eviction(_) | Toll::Violation(_) => tenures.fellows(&tenure).map_or(1, BTreeSet::len),
            Toll::Wait => 1,
        };
        Some(Blocker { pod, toll, tenure, weight })
    }

    fn kinds(&self, goal: &Goal<'_>) -> Vec<Pod> {
        goal.pods.chunk_by(|a, b| self.planner.cluster.are_alike(*a, *b)).map(|alike| alike[0]).collect()
    }

    pub(super) fn keeps_to_itself(&self, goal: &Goal<'_>) -> bool {
        self.kinds(goal).iter().all(|pod| rules::is_solitary(self.planner.cluster.subject(*pod)))
    }

    pub(super) fn sites(&self, goal: &Goal<'_>, mandate: Mandate) -> Vec<Site> {
        let cluster = &self.planner.cluster;
        // A pod that minds others may be kept off one node by a pod on another.
        let nodes = if self.keeps_to_itself(goal) {
            self.kinds(goal).iter().fold(NodeSet::new(), |nodes, pod| nodes | cluster.subject(*pod).eligible())
        } else {
            cluster.fleet.all().clone()
        };
        let site = |node| {
            let mut blockers: Vec<_> =
                cluster.residents(node).iter().filter_map(|pod| self.blocker(*pod, mandate)).collect();
            blockers.sort_by_cached_key(|it| self.expendability(it));
            Site { node, blockers }
        };
        nodes.iter().map(site).filter(|site| !site.blockers.is_empty()).collect()
    }

    /// Lower goes first. One large pod is a smaller loss than several small ones, and a young one than an old one.
    pub(super) fn expendability(&self, blocker: &Blocker) -> impl Ord + use<> {
        let room = self.planner.cluster.needs(blocker.pod.shape).room;
        (blocker.toll, blocker.weight, Reverse((room, blocker.pod.id)))
    }

    /// The sites that could help, domain by domain, and the cheapest first.
    pub(super) fn rank<'a>(&self, goal: &Goal<'_>, sites: &'a [Site], ceiling: Toll) -> Vec<&'a Site> {
        let (fleet, kinds, needed) = (&self.planner.cluster.fleet, self.kinds(goal), goal.demand(Aim::Minimum).0);
        // Then slots are all that there is to it.
        let exact = kinds.len() == 1 && goal.children.is_empty() && self.keeps_to_itself(goal);
        let key =
            std::iter::successors(Some(goal), |goal| goal.children.first()).find_map(|it| it.group.topology.as_ref());

        let mut domains = BTreeMap::<_, Vec<_>>::new();
        for site in sites.iter().filter(|site| !site.up_to(ceiling).is_empty()) {
            let gain = self.yield_of(site, ceiling, &kinds, needed);
            if gain.slots > 0 || !exact {
                domains.entry(key.and_then(|key| fleet.domain_of(site.node, key))).or_default().push(gain);
            }
        }
        let appraise = |(domain, mut gains): (_, Vec<Yield<'a>>)| {
            gains.sort_by_cached_key(|it| (it.slots == 0, it.toll, (it.weight << 16) / it.slots.max(1)));
            let nodes = key.zip(domain).map_or(fleet.all(), |(key, domain)| fleet.nodes_in(key, domain));
            let (mut slots, mut toll, mut weight) = (self.capacity(&goal.pods, nodes), Toll::None, 0);
            for gain in &gains {
                if slots < needed {
                    (slots, toll, weight) = (slots + gain.slots, toll.max(gain.toll), weight + gain.weight);
                }
            }
            ((slots < needed, toll, weight), gains)
        };
        let mut domains: Vec<_> = domains.into_iter().map(appraise).filter(|(cost, _)| !(exact && cost.0)).collect();
        domains.sort_by_key(|(cost, _)| *cost);
        domains.into_iter().flat_map(|(_, gains)| gains).map(|gain| gain.site).collect()
    }

    /// An estimate, by the largest of the pods that could use the node.
    fn yield_of<'a>(&self, site: &'a Site, ceiling: Toll, kinds: &[Pod], needed: usize) -> Yield<'a> {
        let cluster = &self.planner.cluster;
        let mut best = Yield { site, slots: 0, toll: site.blockers[0].toll, weight: 0 };
        let Some(pod) = kinds.iter().map(|pod| cluster.subject(*pod)).find(|pod| pod.eligible().contains(site.node))
        else {
            return best;
        };
        let mut free = cluster.usage(site.node).free.clone();
        let (before, mut weight) = (free.copies(&pod.needs.requests), 0);
        for blocker in site.up_to(ceiling) {
            free.add(&cluster.needs(blocker.pod.shape).requests, 1);
            weight += blocker.weight;
            let slots = needed.min((free.copies(&pod.needs.requests) - before) as usize);
            if slots > best.slots {
                best = Yield { site, slots, toll: blocker.toll, weight };
            }
        }
        best
    }
}
