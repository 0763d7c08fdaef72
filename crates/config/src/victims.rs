//! Which pods of lower priority a policy lets be preempted.

use serde::Deserialize;

use crate::Policy;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(crate) enum Checker {
    #[serde(rename = "PodLauncherChecker")]
    PodLauncher,
    #[serde(rename = "PreemptibilityChecker")]
    Preemptibility,
    #[serde(rename = "NewlyStartedProtectionChecker")]
    NewlyStartedProtection,
    #[serde(rename = "PriorityValueChecker")]
    PriorityValue,
    #[serde(rename = "PDBChecker")]
    Budget,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Collection {
    pub checkers: Vec<Checker>,
    pub quick_pass: bool,
    pub final_pass: bool,
    pub reject_unsure: bool,
}

/// What could speak against preempting a pod. The default is that nothing does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Objections {
    /// It is not a kubelet's pod.
    pub node_manager: bool,
    /// Neither it nor its PriorityClass says that it can be preempted.
    pub unwilling: bool,
    /// It has only just started.
    pub young: bool,
    /// Its disruption budget is spent.
    pub over_budget: bool,
}

/// Whether a pod may be preempted.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Verdict {
    Victim,
    LastResort,
    Spared,
}

impl Collection {
    /// Whether it passes the pod or fails it, unless it is unsure.
    fn passes(&self, objections: Objections) -> Option<bool> {
        let opinion = |checker: &Checker| match checker {
            Checker::PriorityValue => Some(true),
            Checker::PodLauncher => objections.node_manager.then_some(false),
            Checker::Preemptibility => objections.unwilling.then_some(false),
            Checker::NewlyStartedProtection => objections.young.then_some(false),
            Checker::Budget => objections.over_budget.then_some(false),
        };
        self.checkers.iter().find_map(opinion).or(self.reject_unsure.then_some(false))
    }
}

impl Policy {
    /// The verdict on a pod of lower priority than the preemptor. No other is ever a victim.
    pub fn judge(&self, objections: Objections) -> Verdict {
        let (mut passed, mut quickly) = (false, false);
        for collection in &self.collections {
            match collection.passes(objections) {
                Some(true) if collection.final_pass => return Verdict::Victim,
                Some(true) => (passed, quickly) = (true, quickly || collection.quick_pass),
                Some(false) => return if quickly { Verdict::LastResort } else { Verdict::Spared },
                None => {}
            }
        }
        if passed { Verdict::Victim } else { Verdict::Spared }
    }

    /// The first verdict of a collection stands, and PriorityValueChecker always has one.
    pub(crate) fn has_unasked_checker(&self) -> bool {
        self.collections.iter().any(|it| it.checkers.iter().rev().skip(1).any(|it| *it == Checker::PriorityValue))
    }

    /// Whether a spent budget saves a pod for certain, and not only while others will do.
    pub fn keeps_budgets(&self) -> bool {
        self.judge(Objections { over_budget: true, ..Objections::default() }) == Verdict::Spared
    }

    /// Whether every pod of lower priority can be preempted.
    pub fn spares_none(&self) -> bool {
        self.judge(Objections { node_manager: true, unwilling: true, young: true, over_budget: true })
            != Verdict::Spared
    }
}
