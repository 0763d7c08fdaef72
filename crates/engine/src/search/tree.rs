//! Making a group stand, and then giving it what more it can have.

use super::goal::Goal;
use super::{Aim, Region, Rest, Search};
use crate::NodeSet;

/// Each child that is tried alone costs as much as placing it.
const MOST_TRIED_ALONE: usize = 64;

impl<'p> Search<'p> {
    /// Tries each way for `goal` to stand in `region`, until the `rest` succeeds with one.
    pub(super) fn satisfy(&mut self, goal: &Goal<'_>, region: Region<'_>, rest: Rest<'_, 'p>) -> bool {
        let (needed, _) = goal.demand(self.aim);
        if needed == 0 && goal.minimum == 0 {
            return rest(self);
        }
        self.each_region(goal, region, &mut |search, region| {
            if goal.children.is_empty() {
                return search.place_pods(&goal.pods, needed, region, rest);
            }
            let (mut children, needed): (Vec<_>, _) = match search.aim {
                Aim::Everything => (goal.children.iter().collect(), goal.children.len()),
                Aim::Minimum => (goal.unmet().collect(), goal.minimum),
            };
            // The largest are the hardest to fit in what others have left.
            children.sort_by_key(|child| std::cmp::Reverse(child.demand(search.aim).1));
            goal.unmet().count() >= goal.minimum
                && search.could_hold(goal, region)
                && search.could_share_domains(goal, &children, needed, region)
                && search.could_each_stand(&children, needed, region)
                && search.satisfy_some(&children, needed, region, rest)
        })
    }

    /// Saves trying every arrangement of the other children when one cannot stand even alone.
    fn could_each_stand(&mut self, children: &[&Goal<'_>], needed: usize, region: Region<'_>) -> bool {
        let cut_short = self.cut_short;
        let mut hopeless = |child: &&&Goal<'_>| {
            let start = self.planner.trail.len();
            self.cut_short = false;
            let stands = self.satisfy(child, region, &mut |_| true);
            self.planner.undo(start);
            // A sibling may be the company that it needs.
            !stands && !self.cut_short && !self.depends_on_order(&child.pods)
        };
        let spare = children.len().saturating_sub(needed);
        let possible = children.iter().take(MOST_TRIED_ALONE).filter(&mut hopeless).nth(spare).is_none();
        self.cut_short = cut_short;
        possible
    }

    fn satisfy_some(&mut self, children: &[&Goal<'_>], needed: usize, region: Region<'_>, rest: Rest<'_, 'p>) -> bool {
        if needed == 0 {
            return rest(self);
        }
        for first in 0..(children.len() + 1).saturating_sub(needed) {
            let others = &children[first + 1..];
            if self
                .satisfy(children[first], region, &mut |search| search.satisfy_some(others, needed - 1, region, rest))
            {
                return true;
            }
        }
        // They were tried in one order only.
        self.cut_short |= children.len() > 1 && children.iter().any(|child| self.depends_on_order(&child.pods));
        false
    }

    /// Adds to a tree that stands: first the minimum of every further child that fits, and only then surplus pods.
    pub(super) fn extend(&mut self, goal: &mut Goal<'_>, start: usize) {
        self.settle(goal, start);
        self.begin_pass(Aim::Minimum, false);
        self.add_children(goal, None);
        if self.cut_short {
            self.begin_pass(Aim::Minimum, true);
            self.add_children(goal, None);
        }
        self.add_surplus(goal, None);
    }

    fn settle(&self, goal: &mut Goal<'_>, since: usize) {
        goal.settle(
            &self.planner.cluster,
            &self.planner.trail[since..].iter().map(|(pod, node)| (pod.id, *node)).collect(),
        );
    }

    fn add_children(&mut self, goal: &mut Goal<'_>, region: Region<'_>) {
        let Some(region) = self.settled_region(goal, region) else { return };
        let start = self.planner.trail.len();
        for child in &mut goal.children {
            let start = self.planner.trail.len();
            if child.minimum > 0 && self.satisfy(child, region.as_ref(), &mut |_| true) {
                self.settle(child, start);
            }
        }
        goal.children
            .iter_mut()
            .filter(|child| child.minimum == 0)
            .for_each(|child| self.add_children(child, region.as_ref()));
        self.settle(goal, start);
    }

    fn add_surplus(&mut self, goal: &Goal<'_>, region: Region<'_>) {
        let Some(region) = self.settled_region(goal, region) else { return };
        goal.children
            .iter()
            .filter(|child| child.minimum == 0)
            .for_each(|child| self.add_surplus(child, region.as_ref()));
        if goal.children.is_empty() {
            let mut left = goal.pods.clone();
            for near in self.around_anchors(goal, region.as_ref()).iter().map(Some).chain([region.as_ref()]) {
                left = self.pack(&left, near, usize::MAX);
            }
        }
    }

    /// The part of `region` that a standing group is confined to, unless its placed pods fix no one domain.
    fn settled_region(&self, goal: &Goal<'_>, region: Region<'_>) -> Option<Option<NodeSet>> {
        match &goal.group.topology {
            Some(key) => Some(Some(self.part(region, key, self.anchored_domain(goal, key)?))),
            None => Some(region.cloned()),
        }
    }
}
