//! Where a group may go, the best place first.
//!
//! With preferred topology that is one domain of the tightest level that fits, and within a wider one the fewest
//! domains of each tighter level. Among domains that fit it is the tightest, so that large ones stay free.

use std::cmp::Reverse;

use super::goal::Goal;
use super::{Aim, Region, Search};
use crate::cluster::DomainId;
use crate::{NodeSet, Text};

/// Most groups take one of the first few domains, so the rest are not listed until those fail.
const FIRST_FEW: usize = 32;

type Visit<'a, 'p> = &'a mut dyn FnMut(&mut Search<'p>, Region<'_>) -> bool;

impl<'p> Search<'p> {
    /// Offers regions until `visit` takes one. The last ones offered cover every place that the group may use.
    pub(super) fn each_region(&mut self, goal: &Goal<'_>, region: Region<'_>, visit: Visit<'_, 'p>) -> bool {
        let preferred = &goal.group.preferred;
        for level in 0..=preferred.len() {
            let mut lawful = |search: &mut Self, region: Region<'_>| {
                let mut compact =
                    |search: &mut Self, region: Region<'_>| search.each_cover(goal, &preferred[..level], region, visit);
                match &goal.group.topology {
                    Some(key) => search.each_domain(goal, key, region, &mut compact),
                    None => compact(search, region),
                }
            };
            let taken = match preferred.get(level) {
                Some(key) => self.each_domain(goal, key, region, &mut lawful),
                None => lawful(self, region),
            };
            if taken {
                return true;
            }
        }
        false
    }

    fn each_domain(&mut self, goal: &Goal<'_>, key: &Text, region: Region<'_>, visit: Visit<'_, 'p>) -> bool {
        let mut try_all = |search: &mut Self, domains: &[DomainId]| {
            let mut parts = domains.iter();
            while let Some(part) = parts.next().map(|domain| search.part(region, key, *domain))
                && search.spend(part.len() as usize)
            {
                if visit(search, Some(&part)) {
                    return true;
                }
            }
            false
        };
        if !goal.anchors.is_empty() {
            return self.anchored_domain(goal, key).is_some_and(|domain| try_all(self, &[domain]));
        }
        let (_, need) = goal.demand(self.aim);
        if self.aim == Aim::Minimum && goal.has_slack() {
            // The rest of the group has to follow into the same domain.
            let mut domains = self.planner.domains(key, region, need, usize::MAX);
            domains.sort_by_cached_key(|domain| Reverse(self.capacity(&goal.pods, &self.part(region, key, *domain))));
            return self.spend(self.nodes(region).len() as usize) && try_all(self, &domains);
        }
        let lane = self.lane;
        let by_lane = |domains: Vec<DomainId>| {
            domains.into_iter().partition::<Vec<_>, _>(|it| lane.is_none_or(|lane| lane.has(*it)))
        };
        let few = FIRST_FEW * lane.map_or(1, |lane| lane.count as usize);
        let (first, others) = by_lane(self.planner.domains(key, region, need, few));
        if try_all(self, &first) {
            return true;
        }
        if first.len() + others.len() < few {
            return try_all(self, &others);
        }
        let (ours, others) = by_lane(self.planner.domains(key, region, need, usize::MAX));
        try_all(self, &ours[first.len()..]) || try_all(self, &others)
    }

    /// Offers parts of `region` that span as few domains of `keys` as may do, the widest level first, and at last all of it.
    fn each_cover(&mut self, goal: &Goal<'_>, keys: &[Text], region: Region<'_>, visit: Visit<'_, 'p>) -> bool {
        let Some((key, tighter)) = keys.split_last() else { return visit(self, region) };
        if !self.spend(self.nodes(region).len() as usize) || !self.could_hold(goal, region) {
            return false;
        }
        let fleet = &self.planner.cluster.fleet;
        let anchored: NodeSet = goal.anchors.iter().filter_map(|node| fleet.domain_of(*node, key)).collect();
        let domains = self.planner.domains(key, region, Default::default(), usize::MAX).into_iter();
        let parts = domains.map(|domain| (anchored.contains(domain), self.part(region, key, domain)));
        let mut parts: Vec<_> =
            parts.map(|(anchored, nodes)| (anchored, self.capacity(&goal.pods, &nodes), nodes)).collect();
        parts.sort_by_key(|(anchored, capacity, _)| (!anchored, Reverse(*capacity)));

        // Take the roomiest domains, but for the last take the tightest that covers what is left.
        let (mut missing, mut count) = (goal.pods.len(), 0);
        while count < parts.len() && (missing > 0 || parts[count].0) {
            let enough = parts[count..].iter().enumerate().take_while(|(_, part)| part.1 >= missing && !part.0);
            let tightest = enough.min_by_key(|(_, part)| part.1).map_or(0, |(offset, _)| offset);
            parts[count..=count + tightest].rotate_right(1);
            (missing, count) = (missing.saturating_sub(parts[count].1), count + 1);
        }
        // Capacity is only a bound for pods of mixed sizes, so they may need a few more.
        for count in [0, 1, 2, 4, 8, 16, 64].map(|more| count + more).into_iter().filter(|count| *count <= parts.len())
        {
            let cover = parts[..count].iter().fold(NodeSet::new(), |cover, (.., nodes)| cover | nodes);
            if self.each_cover(goal, tighter, Some(&cover), visit) {
                return true;
            }
        }
        visit(self, region)
    }

    /// For each preferred level, tightest first, the domains that the group is in already.
    pub(super) fn around_anchors(&self, goal: &Goal<'_>, region: Region<'_>) -> Vec<NodeSet> {
        let around = |key: &Text| {
            let domains: NodeSet =
                goal.anchors.iter().filter_map(|node| self.planner.cluster.fleet.domain_of(*node, key)).collect();
            domains.iter().fold(NodeSet::new(), |nodes, domain| nodes | self.part(region, key, domain))
        };
        goal.group.preferred.iter().map(around).collect()
    }

    /// The one domain that the group's placed pods are in, if there is one.
    pub(super) fn anchored_domain(&self, goal: &Goal<'_>, key: &Text) -> Option<DomainId> {
        let cluster = &self.planner.cluster;
        cluster
            .fleet
            .domain_of(*goal.anchors.first()?, key)
            .filter(|_| cluster.is_one_domain(key, goal.anchors.iter().copied()))
    }

    pub(super) fn part(&self, region: Region<'_>, key: &Text, domain: DomainId) -> NodeSet {
        let nodes = self.planner.cluster.fleet.nodes_in(key, domain);
        region.map_or_else(|| nodes.clone(), |region| nodes & region)
    }
}
