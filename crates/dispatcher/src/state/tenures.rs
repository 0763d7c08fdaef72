//! Telling shards what it would take to evict each pod. That is worked out only when some unit could use it, so a
//! cluster with one priority pays nothing for preemption.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use muster_config::{Objections, Verdict};

use foldhash::{HashMap, HashSet};
use muster_client::Key;
use muster_engine::{Budget, PodId, Stay, Tenure, Text};

use super::preemption::Displacement;
use super::timers::Timers;
use super::{Dispatcher, GroupId, Unit};
use crate::view::BudgetView;

#[derive(Default)]
pub(super) struct Tenures {
    /// The pods and the trees that have changed since their tenures were worked out.
    stale: HashSet<Unit>,
    /// The namespaces whose budgets have.
    stale_namespaces: HashSet<Text>,
    /// By namespace and name, each with its number.
    budgets: HashMap<Text, BTreeMap<Text, (u64, BudgetView)>>,
    /// How many pods have been condemned under each since it last changed.
    budgets_spent: HashMap<u64, u32>,
    /// The PriorityClasses that say that their pods can be preempted.
    willing_classes: HashSet<Text>,
    /// When each pod that some policy spares for being new stops being so.
    pub protections: Timers<PodId>,
    /// No pod or tree has had a lower priority.
    lowest: Option<i32>,
    /// Whether a pod may have become a possible victim.
    news: bool,
}

impl Tenures {
    /// Takes a unit's priority, or `None` if it is gone.
    pub(super) fn note(&mut self, unit: Unit, priority: Option<i32>) {
        let Some(priority) = priority else {
            self.stale.remove(&unit);
            if let Unit::Pod(pod) = unit {
                self.protections.cancel(&pod);
            }
            return;
        };
        self.stale.insert(unit);
        self.lowest = Some(self.lowest.map_or(priority, |lowest| lowest.min(priority)));
    }

    pub(super) fn end_protections(&mut self, now: Instant) {
        while let Some(pod) = self.protections.pop_due(now) {
            self.stale.insert(Unit::Pod(pod));
            self.news = true;
        }
    }

    pub(super) fn any_below(&self, priority: i32) -> bool {
        self.lowest.is_some_and(|lowest| lowest < priority)
    }

    pub(super) fn note_binding(&mut self) {
        self.news = true;
    }

    pub(super) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.news)
    }
}

impl Dispatcher {
    pub(super) fn observe_priority_class(&mut self, name: Text, willing: bool) {
        let classes = &mut self.tenures.willing_classes;
        if if willing { classes.insert(name) } else { classes.remove(&name) } {
            self.tenures.stale.extend(self.pods.keys().copied().map(Unit::Pod));
            self.tenures.news = true;
        }
    }

    pub(super) fn observe_budget(&mut self, Key { namespace, name }: Key, view: Option<BudgetView>) {
        let (id, budgets) = (self.next_serial(), self.tenures.budgets.entry(namespace.clone()).or_default());
        if budgets.get(&name).map(|(_, known)| known) != view.as_ref() {
            budgets.remove(&name).and_then(|(old, _)| self.tenures.budgets_spent.remove(&old));
            budgets.extend(view.map(|view| (name, (id, view))));
            self.tenures.stale_namespaces.insert(namespace.clone());
            self.tenures.news = true;
        }
        if budgets.is_empty() {
            self.tenures.budgets.remove(&namespace);
        }
    }

    /// Counts a victim against its budgets, whose status will take a while to show it.
    pub(super) fn spend_budgets(&mut self, id: PodId) {
        let pod = &self.pods[&id];
        for (id, budget) in self.tenures.budgets.get(&pod.key.namespace).into_iter().flat_map(BTreeMap::values) {
            if budget.selector.selects(&pod.view.identity.labels) {
                *self.tenures.budgets_spent.entry(*id).or_default() += 1;
                self.tenures.stale_namespaces.insert(pod.key.namespace.clone());
            }
        }
    }

    /// Whether these pods can all go within their budgets.
    pub(super) fn is_within_budgets(&self, pods: &[PodId]) -> bool {
        let mut spent = HashMap::<u64, u32>::default();
        pods.iter()
            .filter_map(|pod| self.ledger.cluster().tenure(*pod)?.budget)
            .all(|budget| *spent.entry(budget.id).and_modify(|count| *count += 1).or_insert(1) <= budget.allowed)
    }

    pub(super) fn update_tenures(&mut self) {
        let (mut stale, namespaces) =
            (std::mem::take(&mut self.tenures.stale), std::mem::take(&mut self.tenures.stale_namespaces));
        if !namespaces.is_empty() {
            let covered = self.pod_ids.iter().filter(|(key, _)| namespaces.contains(&key.namespace));
            stale.extend(covered.map(|(_, id)| Unit::Pod(*id)));
        }
        let mut roots = HashSet::default();
        for unit in stale {
            match unit {
                Unit::Group(id) => roots.extend(self.groups.contains_key(&id).then(|| self.top(id))),
                Unit::Pod(id) => {
                    let Some(pod) = self.pods.get(&id) else { continue };
                    match pod.group().filter(|_| pod.bound_to().is_some() && !pod.is_terminating()) {
                        Some(group) => _ = roots.insert(self.top(group)),
                        None => {
                            let tenure = self.tenure(id, pod.view.priority, None);
                            self.ledger.set_tenure(id, tenure);
                        }
                    }
                }
            }
        }
        for root in roots {
            let tree = self.tree(root);
            // Evicting from a gang that is half bound would only start its rollback.
            let priority = self.groups[&root].attempt.is_none().then(|| self.priority(&tree));
            let (mut tenures, mut shields) = (Vec::new(), HashMap::<u64, (u64, u64)>::default());
            for (group, _) in tree {
                let fate = self.victim_above(group).map(|unit| unit.0);
                for pod in self.groups[&group].roster.bound.clone() {
                    let tenure = priority.and_then(|priority| self.tenure(pod, priority, fate));
                    // What shields one pod shields all that would go with it.
                    if let Some(shield) = fate.map(|fate| shields.entry(fate).or_default()) {
                        let (spared_by, last_resort_of) =
                            tenure.map_or((u64::MAX, 0), |it| (it.spared_by, it.last_resort_of));
                        *shield = (shield.0 | spared_by, shield.1 | last_resort_of);
                    }
                    tenures.push((pod, tenure));
                }
            }
            for (pod, mut tenure) in tenures {
                if let Some(tenure) = &mut tenure
                    && let Some(fate) = tenure.fate
                {
                    (tenure.spared_by, tenure.last_resort_of) = shields[&fate];
                }
                self.ledger.set_tenure(pod, tenure);
            }
        }
    }

    /// The highest group, from this one up, that goes as a whole.
    pub(super) fn victim_above(&self, id: GroupId) -> Option<GroupId> {
        let ancestors = std::iter::successors(Some(id), |id| self.groups[id].parent);
        let goes_whole = |id: &GroupId| self.groups[id].view().is_some_and(|view| view.goes_whole);
        ancestors.take(muster_api::scheduling::DEEPEST_TREE).filter(goes_whole).last()
    }

    fn tenure(&mut self, id: PodId, priority: i32, fate: Option<u64>) -> Option<Tenure> {
        let pod = &self.pods[&id];
        if pod.bound_to().is_none() || pod.displacement == Displacement::Stuck {
            return None;
        }
        if pod.is_terminating() || pod.displacement == Displacement::Doomed {
            return Some(Tenure { stay: Stay::Leaving, priority, ..Tenure::default() });
        }
        let budgets = self.tenures.budgets.get(&pod.key.namespace).into_iter().flat_map(BTreeMap::values);
        let covering = budgets.filter(|(_, budget)| budget.selector.selects(&pod.view.identity.labels));
        let spent = |id| self.tenures.budgets_spent.get(id).copied().unwrap_or(0);
        let budget = covering
            .map(|(id, it)| Budget { id: *id, allowed: it.allowed.saturating_sub(spent(id)) })
            .min_by_key(|it| it.allowed);
        let (standing, now) = (&pod.view.standing, self.wall_clock(self.now));
        let is_willing = |class| standing.willing.unwrap_or_else(|| self.tenures.willing_classes.contains(class));
        let objections = Objections {
            node_manager: standing.node_manager,
            unwilling: !standing.class.as_ref().is_some_and(is_willing),
            ..Objections::default()
        };
        let mut tenure = Tenure { priority, fate, budget, started: standing.started, ..Tenure::default() };
        for (policy_id, policy) in self.config.policies() {
            let protection = standing.protection.unwrap_or(policy.protection_seconds);
            let left = u64::try_from(standing.started + i64::from(protection) - now)
                .ok()
                .filter(|left| *left > 0 && protection > 0);
            left.into_iter().for_each(|left| self.tenures.protections.set(id, self.now + Duration::from_secs(left)));
            match policy.judge(Objections { young: left.is_some(), ..objections }) {
                Verdict::Victim => {}
                Verdict::LastResort => tenure.last_resort_of |= policy_id.bit(),
                Verdict::Spared => tenure.spared_by |= policy_id.bit(),
            }
        }
        Some(tenure)
    }
}
