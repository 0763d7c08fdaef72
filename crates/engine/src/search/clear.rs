//! Clearing room for a group that does not fit.
//!
//! Under the lowest ceiling on the toll that will do, it empties as few of the cheapest nodes as let the ordinary
//! search succeed. Then it puts back every pod that the placement leaves room for, the dearest first.

use foldhash::HashMap;

use super::blockers::{self, Blocker, Site, Toll};
use super::goal::Goal;
use super::{Aim, Search};
use crate::{Clearance, Group, Mandate, NodeId, Pod, PodId, Survey};

/// A blocker, and all that go with it.
type Victim = (Blocker, Vec<PodId>);

impl Search<'_> {
    /// Leaves the pods placed on top of their blockers, so that the rest of the batch counts on neither's room.
    pub(super) fn clear_unless_hopeless(
        &mut self,
        group: &Group,
        lone: Option<Pod>,
        mandate: &Mandate,
    ) -> Option<Clearance> {
        let known = lone.zip(self.hopeless.as_ref());
        if known.is_some_and(|(pod, (other, its))| its == mandate && self.planner.cluster.are_alike(pod, *other)) {
            return None;
        }
        // Members above the minimum have their priority too, but nothing is kept idle for them.
        let everyone = group.pods.len() as u32;
        let (least, taking) = (group.minimum.max(1), Mandate { borrows: false, ..mandate.clone() });
        let borrow = mandate.borrows.then(|| (least, mandate.clone()));
        let all = (everyone > least).then(|| (everyone, Mandate { waits: false, ..taking.clone() }));
        let mut aims = borrow.into_iter().chain(all).chain([(least, taking)]);
        let clearance = aims.find_map(|(minimum, mandate)| self.clear(&Group { minimum, ..group.clone() }, &mandate));
        self.hopeless = lone.filter(|_| clearance.is_none()).map(|pod| (pod, mandate.clone()));
        clearance
    }

    fn clear(&mut self, group: &Group, mandate: &Mandate) -> Option<Clearance> {
        let (start, goal) = (self.planner.trail.len(), self.take_up(group));
        let sites = self.sites(&goal, mandate);
        let ceilings = blockers::ceilings(&sites, mandate);
        let victims = self.least(ceilings.len(), mandate.survey, |search, count| {
            let ceiling = ceilings[count - 1];
            let sites = search.rank(&goal, &sites, ceiling, mandate);
            search
                .least(sites.len(), Survey::Galloping, |search, count| search.place_on(&goal, &sites[..count], ceiling))
        })?;
        let victims = self.spare(&goal, start, victims);
        let patient = victims.iter().any(|(blocker, _)| blocker.toll == Toll::Wait);
        let blockers: Vec<_> = victims.into_iter().flat_map(|(_, pods)| pods).collect();
        self.planner.lift(&blockers, false);
        for pod in blockers.iter().filter(|pod| !patient && !mandate.borrows && self.doomed.insert(**pod)) {
            if let Some(budget) = self.planner.cluster.tenure(*pod).and_then(|tenure| tenure.budget) {
                *self.budgets_spent.entry(budget.id).or_default() += 1;
            }
        }
        let (pods, nodes) = self.planner.trail[start..].iter().map(|(pod, node)| (pod.id, *node)).unzip();
        Some(Clearance { pods, nodes, blockers, patient })
    }

    /// Leaves in place the try that succeeds with the least count from 1 to `most`.
    fn least(
        &mut self,
        most: usize,
        survey: Survey,
        mut attempt: impl FnMut(&mut Self, usize) -> Option<Vec<Victim>>,
    ) -> Option<Vec<Victim>> {
        let (start, mut too_few, mut enough) = (self.planner.trail.len(), 0, None);
        while too_few < enough.unwrap_or(most) {
            let count = match (enough, survey) {
                (None, Survey::Galloping) => most.min(2 * too_few + 1),
                (None, Survey::Ascending) => too_few + 1,
                _ => (too_few + enough.unwrap_or(most)).div_ceil(2),
            };
            match attempt(self, count) {
                Some(victims) if count == too_few + 1 => return Some(victims),
                Some(victims) => {
                    self.take_back(start, &victims);
                    enough = Some(count);
                }
                None => too_few = count,
            }
        }
        None
    }

    fn place_on(&mut self, goal: &Goal<'_>, sites: &[&Site], ceiling: Toll) -> Option<Vec<Victim>> {
        let (start, victims) = (self.planner.trail.len(), self.empty(sites, ceiling));
        if self.pass(goal, None, Aim::Minimum, false) {
            return Some(victims);
        }
        self.take_back(start, &victims);
        None
    }

    fn take_back(&mut self, start: usize, victims: &[Victim]) {
        self.planner.undo(start);
        victims.iter().for_each(|(_, pods)| self.planner.lift(pods, false));
    }

    fn empty(&mut self, sites: &[&Site], ceiling: Toll) -> Vec<Victim> {
        let (mut victims, mut spent) = (Vec::new(), self.budgets_spent.clone());
        for mut blocker in sites.iter().flat_map(|site| site.up_to(ceiling)).copied() {
            if self.planner.lifted.contains(&blocker.pod.id) {
                continue;
            }
            let (cluster, id) = (&self.planner.cluster, blocker.pod.id);
            let is_evicted = blocker.weight > 0 && ceiling != Toll::Wait;
            let pods = if is_evicted { cluster.with_fellows(id) } else { vec![id] };
            let budgets: Vec<_> =
                pods.iter().filter_map(|pod| cluster.tenure(*pod)?.budget.filter(|_| is_evicted)).collect();
            budgets.iter().for_each(|budget| *spent.entry(budget.id).or_default() += 1);
            if budgets.iter().any(|budget| spent[&budget.id] > budget.allowed) {
                blocker.toll = Toll::Violation(blocker.tenure.priority);
            }
            // A pod that is only waited for leaves its fellows running.
            blocker.toll = if blocker.weight > 0 && !is_evicted { Toll::Wait } else { blocker.toll };
            if blocker.toll <= ceiling {
                self.planner.lift(&pods, true);
                victims.push((blocker, pods));
            } else {
                budgets.iter().for_each(|budget| *spent.entry(budget.id).or_default() -= 1);
            }
        }
        victims
    }

    /// Puts back the victims that the pods placed since `start` can live with, and returns the others.
    fn spare(&mut self, goal: &Goal<'_>, start: usize, mut victims: Vec<Victim>) -> Vec<Victim> {
        let (placed, solitary) = (self.planner.trail[start..].to_vec(), self.keeps_to_itself(goal));
        let mut by_node = HashMap::<NodeId, Vec<Pod>>::default();
        placed.iter().for_each(|(pod, node)| by_node.entry(*node).or_default().push(*pod));
        // Rules between pods can only be checked by placing them all again.
        self.planner.undo(if solitary { start + placed.len() } else { start });

        victims.sort_by_cached_key(|(blocker, _)| std::cmp::Reverse(self.expendability(blocker)));
        victims.retain(|(_, pods)| {
            self.planner.lift(pods, false);
            let cluster = &mut self.planner.cluster;
            let is_in_the_way = if solitary {
                pods.iter().filter_map(|pod| cluster.position(*pod)).any(|(_, node)| {
                    let mut newcomers = by_node.get(&node).into_iter().flatten();
                    newcomers.any(|pod| cluster.usage(node).free.is_overdrawn(&cluster.needs(pod.shape).requests))
                })
            } else {
                cluster.admit_all(&placed).is_none()
            };
            self.planner.lift(pods, is_in_the_way);
            is_in_the_way
        });
        placed.iter().filter(|_| !solitary).for_each(|(pod, node)| self.planner.place(*pod, *node));
        victims
    }
}
