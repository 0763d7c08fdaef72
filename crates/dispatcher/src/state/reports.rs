//! What the dispatcher writes on pods and groups besides bindings. Each is written only while it differs from what
//! the object says, so a lost or refused write mends itself and a restart rewrites nothing.

use std::sync::Arc;
use std::time::Duration;

use muster_engine::PodId;

use super::evictions::PREEMPTED;
use super::groups::Group;
use super::pods::Pod;
use super::{Call, Dispatcher, GroupEdit, GroupId, Job, Report, Subject, Unit};
use crate::reason::Reason;
use crate::view::{Condition, GroupKind};

/// Most waits are over sooner, as when a gang's pods are still being created.
const GRACE: Duration = Duration::from_millis(500);
/// A large gang's message can change with every pod that ends, and each change costs a write per member.
const BETWEEN_POD_REPORTS: Duration = Duration::from_secs(5);

fn report(wanted: Condition, current: Option<&Condition>) -> Option<Report> {
    let transition = current.is_none_or(|current| current.holds != wanted.holds);
    (current != Some(&wanted)).then_some(Report { condition: wanted, transition })
}

impl Group {
    fn due_report(&self) -> Option<GroupEdit> {
        // True is final.
        let view = self.view().filter(|view| !view.has_started())?;
        let wanted = if self.started {
            Condition { holds: true, reason: "Scheduled".into(), message: String::new(), generation: view.generation }
        } else {
            self.reason.as_ref()?.condition(view.generation, self.kind == GroupKind::Composite)
        };
        report(wanted, view.condition.as_ref()).map(GroupEdit::Report)
    }

    /// Succeeded pods are often deleted, and then this is all that is left of them after a restart.
    fn due_memory(&self) -> Option<GroupEdit> {
        let succeeded = self.succeeded.min(self.minimum() - u32::from(self.parent.is_none()));
        (self.view()?.succeeded != succeeded && self.roster.foreign == 0).then_some(GroupEdit::Remember(succeeded))
    }

    /// The mark is lifted when the group has its minimum bound again.
    fn due_disruption(&self) -> Option<GroupEdit> {
        let view = self.view()?;
        let holds = self.disrupted.filter(|wanted| *wanted != view.disrupted)?;
        let reason = if holds { PREEMPTED } else { "Scheduled" }.into();
        let condition = Condition { holds, reason, message: String::new(), generation: view.generation };
        Some(GroupEdit::Disrupt(Report { condition, transition: true }))
    }

    fn due_release(&self) -> Option<GroupEdit> {
        (self.view()?.awaits_release && self.roster.unfinished == 0).then_some(GroupEdit::Release)
    }

    fn call(&self, edit: GroupEdit) -> Option<Call> {
        let view = self.view()?;
        let group = Subject { key: self.key.clone(), uid: view.uid.clone(), version: view.version.clone() };
        Some(Call::Group { api: view.api, group, edit })
    }
}

impl Dispatcher {
    /// Records why a unit waits, or that it no longer does.
    pub(super) fn explain(&mut self, unit: Unit, reason: Option<Arc<Reason>>) {
        match unit {
            Unit::Pod(id) => {
                self.pods.entry(id).and_modify(|pod| pod.reason = reason);
                self.plan_pod_report(id);
            }
            Unit::Group(id) => {
                self.groups.entry(id).and_modify(|root| root.verdict = reason);
                self.dirty.insert(unit);
            }
        }
    }

    fn due_pod_report(&self, id: PodId) -> Option<Report> {
        let pod =
            self.pods.get(&id).filter(|pod| pod.is_unplaced() || (pod.seat.is_some() && pod.bound_to().is_none()))?;
        // kube-apiserver itself says that a pod is gated.
        let reason = self.reason_of(pod).filter(|reason| ***reason != Reason::Gated)?;
        report(reason.condition(0, false), pod.view.condition.as_ref())
    }

    pub(super) fn reason_of<'a>(&'a self, pod: &'a Pod) -> Option<&'a Arc<Reason>> {
        match pod.group() {
            _ if pod.seat.is_some() => pod.reason.as_ref(),
            _ if pod.obstacle().is_some() => pod.obstacle(),
            Some(group) => self.groups[&group].reason.as_ref(),
            None => pod.reason.as_ref(),
        }
    }

    pub(super) fn plan_pod_report(&mut self, id: PodId) {
        if self.due_pod_report(id).is_some() {
            let earliest = self.pods[&id].reported.map_or(self.now, |last| last + BETWEEN_POD_REPORTS);
            self.writes.report(Job::ReportPod(id), earliest.max(self.now + GRACE), self.now);
        }
    }

    pub(super) fn pod_report(&mut self, id: PodId) -> Option<Call> {
        let report = self.due_pod_report(id)?;
        let pod = self.pods.get_mut(&id)?;
        pod.reported = Some(self.now);
        Some(Call::ReportPod { pod: pod.subject(), report })
    }

    pub(super) fn report_group(&mut self, id: GroupId, reason: Option<Arc<Reason>>, stands: bool) {
        let is_going = self.groups.get(&id).is_some_and(|it| it.disrupted == Some(true)) && self.has_doomed_pods(id);
        let Some(group) = self.groups.get_mut(&id) else { return };
        if reason.is_some() && reason != group.reason && !group.roster.waiting.is_empty() {
            self.writes.report(Job::ReportGroup(id), self.now + GRACE, self.now);
        }
        group.reason = reason;
        group.started |= stands && group.view().is_some();
        if stands && group.disrupted.unwrap_or(group.view().is_some_and(|view| view.disrupted)) {
            group.disrupted = Some(is_going);
        }
        let report_at = if group.started { self.now } else { self.now + GRACE };
        for (job, due, at) in [
            (Job::ReportGroup(id), group.due_report(), report_at),
            (Job::MarkDisrupted(id), group.due_disruption(), self.now),
            (Job::Remember(id), group.due_memory(), self.now),
            // A pod that was created just before its group was deleted may still be on its way here.
            (Job::Release(id), group.due_release(), self.now + GRACE),
        ] {
            if due.is_some() {
                self.writes.report(job, at, self.now);
            }
        }
    }

    /// Also passes the group's reason on to its members, so that they are gone through once for many changes.
    pub(super) fn group_report(&mut self, id: GroupId) -> Option<Call> {
        let group = self.groups.get(&id)?;
        let call = group.due_report().and_then(|edit| group.call(edit));
        group.roster.waiting.clone().into_iter().for_each(|pod| self.plan_pod_report(pod));
        call
    }

    pub(super) fn remember_call(&self, id: GroupId) -> Option<Call> {
        self.groups.get(&id).and_then(|group| group.call(group.due_memory()?))
    }

    pub(super) fn disruption_call(&self, id: GroupId) -> Option<Call> {
        self.groups.get(&id).and_then(|group| group.call(group.due_disruption()?))
    }

    pub(super) fn release_call(&self, id: GroupId) -> Option<Call> {
        self.groups.get(&id).and_then(|group| group.call(group.due_release()?))
    }
}
