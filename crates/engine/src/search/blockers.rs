//! Which pods a group could be rid of, at what toll, and the order in which to empty their nodes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::goal::Goal;
use super::{Aim, Search};
use crate::index::scramble;
use crate::{Mandate, NodeId, NodeSet, Pod, Sorter, Stay, Survey, Tenure, rules};

/// The harm in taking a pod's room, the least first. The numbers are priorities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Toll {
    None,
    Hold(i32),
    Eviction(i32),
    LastResort(i32),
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
    /// How many more pods would fit, and at what loss.
    slots: usize,
    loss: Loss,
}

/// Some blockers, summed up.
#[derive(Clone, Copy)]
struct Loss {
    worst: Toll,
    weight: i64,
    /// Counted from the lowest that there can be, so that one more victim never lowers it.
    priorities: i64,
    earliest_start: i64,
}

impl Toll {
    /// Its sort, and the priority in it.
    fn parts(self) -> (i64, i64) {
        match self {
            Self::None => (0, 0),
            Self::Hold(priority) => (1, priority.into()),
            Self::Eviction(priority) => (2, priority.into()),
            Self::LastResort(priority) => (3, priority.into()),
            Self::Violation(priority) => (4, priority.into()),
            Self::Wait => (5, 0),
        }
    }
}

impl Loss {
    const NONE: Self = Self { worst: Toll::None, weight: 0, priorities: 0, earliest_start: i64::MAX };

    fn of(Blocker { toll, tenure, weight, .. }: Blocker) -> Self {
        let (weight, priority) = (weight as i64, i64::from(tenure.priority) - i64::from(i32::MIN));
        Self { worst: toll, weight, priorities: weight * priority, earliest_start: tenure.started }
    }

    fn and(self, other: Self) -> Self {
        Self {
            worst: self.worst.max(other.worst),
            weight: self.weight + other.weight,
            priorities: self.priorities + other.priorities,
            earliest_start: self.earliest_start.min(other.earliest_start),
        }
    }

    /// Lower is better. `luck` stands in for the sorters of a random survey.
    fn cost(self, slots: usize, mandate: &Mandate, luck: u32) -> (i64, Vec<i64>) {
        let ((sort, priority), slots) = (self.worst.parts(), slots.max(1) as i64);
        let measure = |sorter: &Sorter| match sorter {
            Sorter::MinHighestPriority => priority,
            Sorter::MinPrioritySum => self.priorities / slots,
            Sorter::LeastVictims => (self.weight << 16) / slots,
            Sorter::LatestEarliestStartTime => -self.earliest_start,
        };
        (
            sort,
            if mandate.survey == Survey::Random {
                vec![scramble(luck).into()]
            } else {
                mandate.sorters.iter().map(measure).collect()
            },
        )
    }
}

impl Site {
    pub(super) fn up_to(&self, ceiling: Toll) -> &[Blocker] {
        &self.blockers[..self.blockers.partition_point(|blocker| blocker.toll <= ceiling)]
    }
}

/// The ceilings to try, from the lowest.
pub(super) fn ceilings(sites: &[Site], mandate: &Mandate) -> Vec<Toll> {
    let mut tolls = BTreeSet::new();
    for blocker in sites.iter().flat_map(|site| &site.blockers) {
        tolls.insert(blocker.toll);
        if let (Toll::Eviction(priority) | Toll::LastResort(priority), Some(_)) = (blocker.toll, blocker.tenure.budget)
        {
            tolls.insert(Toll::Violation(priority));
        }
    }
    let allowed = |toll: &Toll| !(mandate.keeps_budgets && matches!(toll, Toll::Violation(_)));
    let mut tolls: Vec<_> = tolls.into_iter().rev().filter(allowed).collect();
    if matches!(mandate.survey, Survey::Everywhere | Survey::Random) {
        tolls.dedup_by_key(|toll| toll.parts().0);
    }
    tolls.reverse();
    tolls
}

impl Search<'_> {
    fn blocker(&self, pod: Pod, mandate: &Mandate) -> Option<Blocker> {
        let tenures = &self.planner.cluster.tenures;
        let tenure = *tenures.by_pod.get(&pod.id).filter(|_| !self.planner.lifted.contains(&pod.id))?;
        let is_lower = tenure.priority < mandate.priority;
        let toll = match (tenure.stay, tenure.budget) {
            _ if mandate.borrows => (tenure.lends && tenure.priority > mandate.priority).then_some(Toll::None)?,
            _ if self.doomed.contains(&pod.id) => Toll::None,
            (Stay::Leaving, _) => Toll::None,
            (Stay::Held, _) => is_lower.then_some(Toll::Hold(tenure.priority))?,
            (Stay::Running, _) if !is_lower || !mandate.evicts || tenure.spared_by & mandate.policy != 0 => {
                mandate.waits.then_some(Toll::Wait)?
            }
            (Stay::Running, Some(budget)) if budget.allowed == 0 => Toll::Violation(tenure.priority),
            (Stay::Running, _) if tenure.last_resort_of & mandate.policy != 0 => Toll::LastResort(tenure.priority),
            (Stay::Running, _) => Toll::Eviction(tenure.priority),
        };
        let weight = match toll {
            Toll::None | Toll::Hold(_) => 0,
            Toll::Eviction(_) | Toll::LastResort(_) | Toll::Violation(_) => {
                tenures.fellows(&tenure).map_or(1, BTreeSet::len)
            }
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

    pub(super) fn sites(&self, goal: &Goal<'_>, mandate: &Mandate) -> Vec<Site> {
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
        (blocker.toll, blocker.weight, Reverse((room, blocker.tenure.started, blocker.pod.id)))
    }

    /// The sites that could help, domain by domain, and the cheapest first.
    pub(super) fn rank<'a>(
        &self,
        goal: &Goal<'_>,
        sites: &'a [Site],
        ceiling: Toll,
        mandate: &Mandate,
    ) -> Vec<&'a Site> {
        let (fleet, kinds, needed) = (&self.planner.cluster.fleet, self.kinds(goal), goal.demand(Aim::Minimum).0);
        // Then slots are all that there is to it.
        let exact = kinds.len() == 1 && goal.children.is_empty() && self.keeps_to_itself(goal);
        let key =
            std::iter::successors(Some(goal), |goal| goal.children.first()).find_map(|it| it.group.topology.as_ref());

        let (mut domains, seed) =
            (BTreeMap::<_, Vec<_>>::new(), goal.pods.first().map_or(0, |pod| scramble(pod.id.0 as u32)));
        for site in sites.iter().filter(|site| !site.up_to(ceiling).is_empty()) {
            let gain = self.yield_of(site, ceiling, &kinds, needed);
            if gain.slots > 0 || !exact {
                domains.entry(key.and_then(|key| fleet.domain_of(site.node, key))).or_default().push(gain);
            }
        }
        let appraise = |(domain, mut gains): (_, Vec<Yield<'a>>)| {
            gains.sort_by_cached_key(|it| (it.slots == 0, it.loss.cost(it.slots, mandate, seed ^ it.site.node)));
            let nodes = key.zip(domain).map_or(fleet.all(), |(key, domain)| fleet.nodes_in(key, domain));
            let (mut slots, mut loss) = (self.capacity(&goal.pods, nodes), Loss::NONE);
            for gain in &gains {
                if slots < needed {
                    (slots, loss) = (slots + gain.slots, loss.and(gain.loss));
                }
            }
            ((slots < needed, loss.cost(1, mandate, seed ^ domain.unwrap_or(0))), gains)
        };
        let mut domains: Vec<_> = domains.into_iter().map(appraise).filter(|(cost, _)| !(exact && cost.0)).collect();
        domains.sort_by(|a, b| a.0.cmp(&b.0));
        domains.into_iter().flat_map(|(_, gains)| gains).map(|gain| gain.site).collect()
    }

    /// An estimate, by the largest of the pods that could use the node.
    fn yield_of<'a>(&self, site: &'a Site, ceiling: Toll, kinds: &[Pod], needed: usize) -> Yield<'a> {
        let cluster = &self.planner.cluster;
        let mut best = Yield { site, slots: 0, loss: Loss::of(site.blockers[0]) };
        let Some(pod) = kinds.iter().map(|pod| cluster.subject(*pod)).find(|pod| pod.eligible().contains(site.node))
        else {
            return best;
        };
        let mut free = cluster.usage(site.node).free.clone();
        let (before, mut loss) = (free.copies(&pod.needs.requests), Loss::NONE);
        for blocker in site.up_to(ceiling) {
            free.add(&cluster.needs(blocker.pod.shape).requests, 1);
            loss = loss.and(Loss::of(*blocker));
            let slots = needed.min((free.copies(&pod.needs.requests) - before) as usize);
            if slots > best.slots {
                best = Yield { site, slots, loss };
            }
        }
        best
    }
}
