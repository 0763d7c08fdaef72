//! Making room for a unit that does not fit: by evicting pods of lower priority or, for a gang that has waited long,
//! by keeping nodes for it as they empty. Either way the room is kept by a hold. See `holds`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_config::{self as config, Candidates, LevelSearch, Profile};
use muster_engine::{Clearance, Group, Mandate, Pod, PodId, Sorter, Stay, Survey, Text};

use super::holds::{Purpose, Terms};
use super::proposals::binds_together;
use super::writes::Turn;
use super::{Call, Dispatcher, Job, Unit};

/// How long a gang is refused before it holds nodes.
const STARVATION: Duration = Duration::from_secs(30);
/// How long it then waits for the pods on them to end.
const PATIENCE: Duration = Duration::from_secs(3600);
/// In one sub-cluster. Each keeps nodes idle.
const MOST_PATIENT_HOLDS: usize = 4;
/// Looking for victims costs a look at every pod. So it is put off for this long, and a little longer for each other
/// unit that would look.
const BEFORE_LOOKING_AGAIN: (Duration, Duration) = (Duration::from_secs(1), Duration::from_millis(10));

/// A pod's part in a preemption.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Displacement {
    None,
    /// Its `nominatedNodeName` is Muster's to write, and should be this.
    Nominated(Option<Text>),
    /// It is to be deleted.
    Doomed,
    /// It could not be deleted, or took too long to go.
    Stuck,
}

impl Dispatcher {
    /// What a unit may count on if it does not fit.
    pub(super) fn mandate(&self, unit: Unit, priority: i32, pods: &[Pod]) -> Option<Mandate> {
        let (hold, is_above) = (self.holds.get(unit), self.tenures.any_below(priority));
        // It evicts nobody else while its victims are still going.
        if self.holds.is_clearing(unit) {
            return None;
        }
        let (starves, policy_allows) = match unit {
            Unit::Pod(_) => (false, true),
            Unit::Group(id) => {
                let group = self.groups.get(&id)?;
                (group.starves_at.is_some_and(|time| time <= self.now), group.view()?.preempts)
            }
        };
        let waits = starves && hold.is_none() && self.allows_patience(pods.first()?.id);
        let borrows = self.holds.lends_below(priority);
        if !is_above && !waits && !borrows {
            return None;
        }

        let id = self.pods[&pods.first()?.id].view.policy;
        let (profile, policy) = (self.config.profile(id), self.config.policy(id));
        Some(Mandate {
            priority,
            evicts: policy_allows
                && !profile.disable_preemption
                && pods.iter().all(|pod| self.pods[&pod.id].view.preempts),
            waits,
            borrows,
            policy: id.bit(),
            keeps_budgets: policy.keeps_budgets(),
            survey: survey(profile, policy),
            sorters: policy.sorters.iter().copied().map(sorter).collect(),
        })
    }

    /// Whether this pod's sub-cluster can have another patient hold.
    fn allows_patience(&self, pod: PodId) -> bool {
        let sub_cluster = &self.pods[&pod].view.sub_cluster;
        self.holds.patient.values().filter(|other| *other == sub_cluster).count() < MOST_PATIENT_HOLDS
    }

    /// Whether a clearance needs nothing but room that is lent.
    pub(super) fn is_loan(&self, mandate: Option<&Mandate>, clearance: &Clearance) -> bool {
        let mut tenures = clearance.blockers.iter().map(|pod| self.ledger.cluster().tenure(*pod));
        mandate.is_some_and(|mandate| tenures.all(|it| it.is_some_and(|it| it.lends && it.priority > mandate.priority)))
    }

    /// The terms of a hold for these pods while others are being deleted.
    fn preemption_terms(&self, priority: i32, pod: PodId) -> Terms {
        let seconds = self.config.profile(self.pods[&pod].view.policy).max_waiting_deletion_duration;
        Terms { priority, purpose: Purpose::Preemption, lasts: Duration::from_secs(seconds.into()) }
    }

    /// Notes that a unit neither fits nor could have room cleared.
    pub(super) fn note_refusal(&mut self, unit: Unit, request: &Group, mandate: Option<&Mandate>) {
        self.review_hold(unit, request);
        self.holds.hopeful.extend(mandate.filter(|mandate| mandate.evicts).map(|_| unit));
        let Unit::Group(id) = unit else { return };
        // A gang that has started must not wait for its own members to end.
        let could_starve = binds_together(request)
            && self.holds.get(unit).is_none()
            && self.tree(id).iter().all(|(id, _)| self.groups[id].roster.placed() == 0);
        let Some(group) = self.groups.get_mut(&id) else { return };
        if !could_starve || mandate.is_some_and(|mandate| mandate.waits) {
            group.starves_at = could_starve.then_some(self.now + STARVATION);
        } else if let Some(time) =
            Some(*group.starves_at.get_or_insert(self.now + STARVATION)).filter(|it| *it > self.now)
        {
            self.alarms.set(unit, time);
        }
    }

    pub(super) fn remind_preemptors(&mut self) {
        let hopeful = std::mem::take(&mut self.holds.hopeful);
        let time = self.now + BEFORE_LOOKING_AGAIN.0 + BEFORE_LOOKING_AGAIN.1 * hopeful.len() as u32;
        hopeful.into_iter().for_each(|unit| self.alarms.set(unit, self.queue.rest_end(unit, time).unwrap_or(time)));
    }

    /// Carries out a clearance, unless the cluster has moved on from what the shard saw.
    pub(super) fn make_room(&mut self, unit: Unit, request: &Group, mandate: &Mandate, clearance: &Clearance) -> bool {
        self.update_tenures();
        let (cluster, patient) = (self.ledger.cluster(), clearance.patient);
        let blockers: BTreeSet<_> = clearance.blockers.iter().copied().collect();
        let (mut fates, mut victims) = (BTreeSet::new(), Vec::new());
        for id in &blockers {
            let Some(tenure) = cluster.tenure(*id) else { return false };
            let is_victim = tenure.stay == Stay::Running && !patient;
            let is_whole = || cluster.with_fellows(*id).iter().all(|pod| blockers.contains(pod));
            if ((is_victim || tenure.stay == Stay::Held) && tenure.priority >= mandate.priority)
                || (is_victim && tenure.spared_by & mandate.policy != 0)
                || (is_victim && !(mandate.evicts && (!fates.insert(tenure.fate) || is_whole())))
            {
                return false;
            }
            victims.extend(is_victim.then_some(*id));
        }
        let proposal: Vec<_> = clearance.pods.iter().copied().zip(clearance.nodes.iter().copied()).collect();
        let without: Vec<_> = blockers.iter().copied().chain(self.holds.stand_ins(unit)).collect();
        let fits = self.check(request, &proposal, &without).is_some_and(|(placed, _)| placed.len() == proposal.len());
        if !fits
            || (mandate.keeps_budgets && !self.is_within_budgets(&victims))
            || (patient && !self.allows_patience(proposal[0].0))
        {
            return false;
        }

        let (stand_ins, awaited): (BTreeSet<_>, _) =
            blockers.into_iter().partition(|pod| self.holds.owner(*pod).is_some());
        for loser in stand_ins.into_iter().filter_map(|pod| self.holds.owner(pod)).collect::<BTreeSet<_>>() {
            self.release_hold(loser);
            self.disturb(loser);
        }
        let mut terms = self.preemption_terms(mandate.priority, proposal[0].0);
        if patient {
            let lends = mandate.evicts && self.config.policy(self.pods[&proposal[0].0].view.policy).spares_none();
            (terms.purpose, terms.lasts) = (Purpose::Patience { lends }, PATIENCE);
        }
        self.hold(unit, terms, &proposal, awaited);
        self.sentence(victims, mandate.priority);
        true
    }

    pub(super) fn nominate(&mut self, id: PodId, node: Option<Text>) {
        if let Some(pod) = self.pods.get_mut(&id).filter(|pod| pod.bound_to().is_none()) {
            pod.displacement = Displacement::Nominated(node);
            self.dirty.insert(Unit::Pod(id));
        }
    }

    pub(super) fn plan_nomination(&mut self, id: PodId) {
        if self.nominate_call(id).is_some() {
            self.writes.urgent(Job::Nominate(id), Turn::first(self.pods[&id].view.priority), self.now);
        }
    }

    pub(super) fn nominate_call(&self, id: PodId) -> Option<Call> {
        let pod = self.pods.get(&id).filter(|pod| pod.is_unplaced())?;
        let Displacement::Nominated(node) = &pod.displacement else { return None };
        (*node != pod.view.nominated).then(|| Call::Nominate { pod: pod.subject(), node: node.clone() })
    }

    /// Holds the room that an earlier dispatcher was clearing, until the pods that are being deleted there have gone.
    pub(super) fn inherit_nominations(&mut self) {
        let mut units = BTreeMap::<Unit, Vec<_>>::new();
        for (id, pod) in self.pods.iter().filter(|(_, pod)| pod.is_unplaced()) {
            if let Some(node) = pod.view.nominated.as_ref().and_then(|name| self.ledger.node_id(name)) {
                units.entry(self.unit_of(*id)).or_default().push((*id, node));
            }
        }
        for (unit, mut seats) in units {
            seats.sort_unstable();
            let residents = seats.iter().flat_map(|(_, node)| self.ledger.cluster().residents(*node)).map(|pod| pod.id);
            let leaving = residents.filter(|id| self.pods.get(id).is_some_and(|pod| pod.is_terminating())).collect();
            self.hold(unit, self.preemption_terms(self.unit_priority(unit), seats[0].0), &seats, leaving);
        }
    }
}

fn survey(profile: &Profile, policy: &config::Policy) -> Survey {
    // Otherwise the best victims are among the lowest priorities that will do, and the rest need not be looked at.
    let minds_priority_less = policy.sorters.first() != Some(&config::Sorter::MinHighestPriority);
    match (profile.candidates_select_policy, &profile.better_select_policies[..]) {
        (Candidates::Random, _) => Survey::Random,
        (Candidates::Best, _) if minds_priority_less => Survey::Everywhere,
        (Candidates::Better, [LevelSearch::Ascending]) => Survey::Ascending,
        (Candidates::Better, [LevelSearch::Dichotomy, ..]) => Survey::Halving,
        (Candidates::Better | Candidates::Best, _) => Survey::Galloping,
    }
}

fn sorter(sorter: config::Sorter) -> Sorter {
    match sorter {
        config::Sorter::MinHighestPriority => Sorter::MinHighestPriority,
        config::Sorter::MinPrioritySum => Sorter::MinPrioritySum,
        config::Sorter::LeastVictims => Sorter::LeastVictims,
        config::Sorter::LatestEarliestStartTime => Sorter::LatestEarliestStartTime,
    }
}
