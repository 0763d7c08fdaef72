//! Places one group, or one tree of groups.
//!
//! The search is depth-first. Each group chooses a region (`regions`); a group of groups then chooses children
//! (`tree`), and a group of pods chooses nodes, by plain packing (`pack`) or failing that by trying every way
//! (`backtrack`). Each step is handed the *rest* of the search, and tries its next choice if that fails. `bounds`
//! rule out most choices without trying them, and are exact for pods that are all alike. A group that does not
//! fit may have room cleared for it (`clear`).

mod backtrack;
mod blockers;
mod bounds;
mod clear;
mod explain;
mod goal;
mod pack;
mod regions;
mod tree;

use foldhash::{HashMap, HashSet};

use self::goal::Goal;
use crate::{Group, Lane, Mandate, NodeSet, Outcome, Planner, Pod, PodId, Refusal, scores};

/// The work that one pass may take beyond a few looks at every node, in visits to a node. It comes to some tens of
/// milliseconds.
const BUDGET: u64 = 400_000;
/// In the quick pass, the work that one group of pods may spend on backtracking in one region.
const GLANCE: u64 = 2_000;

/// The nodes that a group is confined to. `None` is all of them.
type Region<'a> = Option<&'a NodeSet>;

/// Returns whether it succeeded. If not, it has left nothing placed.
type Rest<'a, 'p> = &'a mut dyn FnMut(&mut Search<'p>) -> bool;

#[derive(Clone, Copy, PartialEq)]
enum Aim {
    /// Every pod of every child.
    Everything,
    /// Only what it takes for the group to stand.
    Minimum,
}

pub(crate) struct Search<'p> {
    planner: &'p mut Planner,
    lane: Option<Lane>,
    lane_nodes: Option<NodeSet>,
    /// The last refusal of a lone pod, which holds for its like until something is placed.
    refused: Option<(Pod, Refusal)>,
    /// The last lone pod that no room could be cleared for.
    hopeless: Option<(Pod, Mandate)>,
    /// The pods that earlier groups of the batch have evicted.
    doomed: HashSet<PodId>,
    /// How many of those each disruption budget covers.
    budgets_spent: HashMap<u64, u32>,

    aim: Aim,
    /// The work at which a quick pass stops backtracking. It goes on packing, so that regions that are hard to rule out
    /// hide no easy one behind them. A thorough pass has none.
    last_glance: Option<u64>,
    work: u64,
    limit: u64,
    /// The work of a thorough look at every node.
    look: u64,
    /// The longest that the trail has been in this pass.
    furthest: usize,
    /// Whether this pass has left any arrangement neither tried nor ruled out.
    cut_short: bool,
    /// What tells nodes apart for the current unit, once backtracking has had to ask.
    symmetry: backtrack::Symmetry,
}

impl<'p> Search<'p> {
    pub(crate) fn new(planner: &'p mut Planner, lane: Option<Lane>) -> Self {
        let (aim, symmetry) = (Aim::Minimum, Default::default());
        Self {
            planner,
            lane,
            lane_nodes: None,
            refused: None,
            hopeless: None,
            doomed: HashSet::default(),
            budgets_spent: HashMap::default(),
            aim,
            last_glance: None,
            work: 0,
            limit: 0,
            look: 0,
            furthest: 0,
            cut_short: false,
            symmetry,
        }
    }

    pub(crate) fn decide(&mut self, group: &Group) -> Outcome {
        let start = self.planner.trail.len();
        if !group.held.is_empty() {
            self.planner.lift(&group.held, true);
            (self.refused, self.hopeless) = (None, None);
        }
        let is_free = group.minimum <= 1 && group.topology.is_none() && group.preferred.is_empty();
        let lone = group.pods.first().copied().filter(|_| is_free && group.pods.len() == 1);
        let refusal = if let Some(pod) = lone { self.place_lone(pod) } else { self.place_group(group) };
        if let Some(refusal) = refusal {
            match group.mandate.as_ref().and_then(|mandate| self.clear_unless_hopeless(group, lone, mandate)) {
                Some(clearance) if clearance.blockers.is_empty() => {}
                Some(clearance) => return Outcome::Blocked(refusal, clearance),
                None => {
                    self.planner.lift(&group.held, false);
                    return Outcome::Refused(refusal);
                }
            }
        }
        self.refused = None;
        Outcome::Placed(self.planner.trail[start..].iter().map(|(pod, node)| (pod.id, *node)).collect())
    }

    fn take_up<'g>(&mut self, group: &'g Group) -> Goal<'g> {
        let goal = Goal::new(&self.planner.cluster, group);
        self.symmetry = backtrack::Symmetry::of(&self.planner.cluster, &goal);
        self.look = 8 * (self.planner.cluster.fleet.all().len() + goal.pods.len() as u64);
        goal
    }

    fn place_lone(&mut self, pod: Pod) -> Option<Refusal> {
        if !self.refused.as_ref().is_some_and(|(other, _)| self.planner.cluster.are_alike(pod, *other)) {
            if let [node] = self.planner.candidates(pod, None, 1)[..] {
                self.planner.place(pod, node);
                return None;
            }
            self.refused = Some((pod, self.explain(&Goal::new(&self.planner.cluster, &Group::lone(pod)), None)));
        }
        self.refused.as_ref().map(|(_, refusal)| refusal.clone())
    }

    fn place_group(&mut self, group: &Group) -> Option<Refusal> {
        let (start, mut goal) = (self.planner.trail.len(), self.take_up(group));

        for region in self.favourites(&goal).iter().map(Some).chain([None]) {
            if self.pass(&goal, region, Aim::Everything, false) {
                return (self.planner.trail.len() == start).then(|| self.explain(&goal, None));
            }
        }
        // Where everything is the minimum, the last pass has been the quick one.
        let stands = goal.minimum == 0
            || (goal.has_slack() && self.pass(&goal, None, Aim::Minimum, false))
            || (self.cut_short && self.pass(&goal, None, Aim::Minimum, true));
        if stands {
            self.extend(&mut goal, start);
        }
        let gave_up = self.cut_short;
        (self.planner.trail.len() == start).then(|| self.explain(&goal, None).given_up_if(gave_up))
    }

    fn pass(&mut self, goal: &Goal<'_>, region: Region<'_>, aim: Aim, thorough: bool) -> bool {
        self.begin_pass(aim, thorough);
        self.satisfy(goal, region, &mut |_| true)
    }

    fn begin_pass(&mut self, aim: Aim, thorough: bool) {
        (self.aim, self.cut_short, self.furthest) = (aim, false, 0);
        self.last_glance = (!thorough).then_some(self.work + BUDGET);
        self.limit = self.work + BUDGET + self.look;
    }

    /// A pass that gets further than it has been is not stuck, so a large tree is never cut short for its size.
    fn reward_progress(&mut self) {
        if self.planner.trail.len() > self.furthest {
            self.furthest = self.planner.trail.len();
            self.limit = self.limit.max(self.work + self.look);
        }
    }

    /// Where to try first: on the nodes that the pods like best, or else in this planner's lane.
    fn favourites(&mut self, goal: &Goal<'_>) -> Option<NodeSet> {
        let cluster = &self.planner.cluster;
        let pod = cluster.subject(*goal.pods.first()?);
        let has_topology = goal.group.topology.is_some() || !goal.group.preferred.is_empty();
        match scores::tiers(pod, pod.eligible()) {
            // Without topology each pod gets its own best node anyway.
            Some(tiers) => tiers.into_iter().next().filter(|_| has_topology && !scores::shift(pod)),
            None if has_topology || !goal.children.is_empty() || scores::shift(pod) => None,
            None => {
                let lane = self.lane?;
                Some(
                    self.lane_nodes
                        .get_or_insert_with(|| cluster.fleet.all().iter().filter(|node| lane.has(*node)).collect())
                        .clone(),
                )
            }
        }
    }

    /// Charges for work that is about to be done, and says whether there is budget left for it.
    fn spend(&mut self, work: usize) -> bool {
        self.work += work as u64;
        self.cut_short |= self.work > self.limit;
        self.work <= self.limit
    }

    fn nodes<'a>(&'a self, region: Region<'a>) -> &'a NodeSet {
        region.unwrap_or(self.planner.cluster.fleet.all())
    }
}
