//! Goes through the best failed attempt once more, to say what stopped it.

use std::cmp::Reverse;

use super::goal::Goal;
use super::{Aim, BUDGET, Region, Search};
use crate::cluster::DomainId;
use crate::{Obstacle, Refusal, Shortfall, Text, rules};

/// How many of the roomiest domains are tried in earnest.
const SHORTLIST: usize = 8;

impl Refusal {
    pub(super) fn given_up_if(self, gave_up: bool) -> Self {
        match self {
            Self::NoRoom(shortfall) => Self::NoRoom(Shortfall { gave_up, ..shortfall }),
            other => other,
        }
    }
}

impl Search<'_> {
    pub(super) fn explain(&mut self, goal: &Goal<'_>, region: Region<'_>) -> Refusal {
        let Some(key) = &goal.group.topology else { return Refusal::NoRoom(self.attempt(goal, region)) };
        let candidates = match self.anchored_domain(goal, key) {
            Some(domain) => vec![(usize::MAX, domain)],
            None if goal.anchors.is_empty() => self.roomiest(goal, key, region),
            None => return Refusal::Scattered(key.clone()),
        };
        let mut best = Shortfall { needed: goal.minimum.max(1) as u32, ..Shortfall::default() };
        for (capacity, domain) in candidates {
            if best.best_domain.is_some() && goal.children.is_empty() && best.fits as usize >= capacity {
                break;
            }
            let attempt = self.attempt(goal, Some(&self.part(region, key, domain)));
            if best.best_domain.is_none() || attempt.fits > best.fits {
                let value =
                    self.planner.cluster.fleet.topology(key).map(|topology| topology.domain(domain).value.clone());
                best = Shortfall { best_domain: value, ..attempt };
            }
        }
        Refusal::NoRoom(Shortfall { topology: Some(key.clone()), ..best })
    }

    /// Domains with their capacities. Of two that fit equally few, the one that the pods may use at all says more.
    fn roomiest(&mut self, goal: &Goal<'_>, key: &Text, region: Region<'_>) -> Vec<(usize, DomainId)> {
        let domains = self.planner.domains(key, region, Default::default(), usize::MAX);
        let eligible = goal.pods.first().map(|pod| self.planner.cluster.subject(*pod).eligible());
        let rate = |domain| {
            let nodes = self.part(region, key, domain);
            (
                Reverse(self.capacity(&goal.pods, &nodes)),
                eligible.is_none_or(|eligible| eligible.is_disjoint(&nodes)),
                domain,
            )
        };
        let mut rated: Vec<_> = domains.into_iter().map(rate).collect();
        rated.sort_unstable();
        rated.into_iter().take(SHORTLIST).map(|(Reverse(capacity), _, domain)| (capacity, domain)).collect()
    }

    /// Places what fits in `region`, notes what stops the next, and takes it all back.
    fn attempt(&mut self, goal: &Goal<'_>, region: Region<'_>) -> Shortfall {
        let start = self.planner.trail.len();
        let (needed, nodes) = (goal.minimum.max(1) as u32, self.nodes(region).len() as u32);
        let mut shortfall = Shortfall { needed, nodes, ..Shortfall::default() };
        if let Some(next) =
            goal.children.is_empty().then(|| self.pack(&goal.pods, region, usize::MAX).first().copied()).flatten()
        {
            shortfall.fits = (self.planner.trail.len() - start) as u32;
            shortfall.exclusions = rules::exclusions(self.planner.cluster.subject(next), self.nodes(region).clone());
        }
        (self.aim, self.limit) = (Aim::Minimum, self.work + BUDGET);
        self.last_glance = Some(self.limit);
        let mut failed = None;
        for child in goal.unmet() {
            let stands = self.satisfy(child, region, &mut |_| true);
            shortfall.fits += u32::from(stands);
            failed = failed.or((!stands).then_some(child));
        }
        // If every child stands, what waits is some child's surplus.
        shortfall.obstacle = failed
            .or(goal.children.iter().find(|child| child.minimum == 0 && !child.pods.is_empty()))
            .map(|child| Box::new(Obstacle { name: child.group.name.clone(), refusal: self.explain(child, region) }));
        self.planner.undo(start);
        shortfall
    }
}
