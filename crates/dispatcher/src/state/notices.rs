//! What is told besides conditions: Kubernetes Events, and the spans of a traced unit.

use std::sync::Arc;
use std::time::Duration;

use muster_api::names::SCHEDULING_GROUP;
use muster_engine::Text;

use super::{Action, Call, Dispatcher, GroupEdit, Job, Notice, Report, Subject, Unit};
use crate::reason::Reason;

pub(super) const FAILED: &str = "FailedScheduling";

impl Dispatcher {
    /// Follows a write with the Event that says the same. A member's Events are its group's, and a bind has none.
    pub(super) fn announce(&mut self, job: &Job, call: &Call) {
        let about = |api_version: &str, kind, Subject { key, uid, .. }: &Subject, reason, message: &str| {
            let (api_version, key, uid) = (api_version.into(), key.clone(), uid.clone());
            Job::Notify(Arc::new(Notice { api_version, kind, key, uid, reason, message: message.into() }))
        };
        let event = match (job, call) {
            (Job::ReportPod(id), Call::ReportPod { pod, report }) => {
                let event = about("v1", "Pod", pod, FAILED, &report.condition.message);
                match self.reason_of(&self.pods[id]).map(|reason| &**reason) {
                    // Only its author can mend that, so it is never dropped.
                    Some(Reason::Malformed(_)) => return self.writes.report(event, self.now, self.now),
                    _ if self.pods[id].group().is_some() => return,
                    _ => event,
                }
            }
            (_, Call::Evict { pod, reason, message }) => about("v1", "Pod", pod, reason, message),
            (_, Call::Group { api, group, edit }) => {
                let (reason, message) = match edit {
                    GroupEdit::Report(Report { condition, .. }) if !condition.holds => (FAILED, &*condition.message),
                    GroupEdit::Report(_) => ("Scheduled", "its minimum is bound"),
                    GroupEdit::Disrupt(it) if it.condition.holds => {
                        ("Preempted", "preempted by work of higher priority")
                    }
                    _ => return,
                };
                about(&format!("{SCHEDULING_GROUP}/{}", api.version), api.kind.name(), group, reason, message)
            }
            _ => return,
        };
        self.writes.aside(event);
    }

    pub(super) fn trace_of(&self, unit: Unit) -> Option<Text> {
        match unit {
            Unit::Pod(id) => self.pods.get(&id)?.view.trace.clone(),
            Unit::Group(id) => self.groups.get(&self.top(id))?.view()?.trace.clone(),
        }
    }

    pub(super) fn trace_of_job(&self, job: &Job) -> Option<Text> {
        self.trace_of(match job {
            Job::Bind(pod) | Job::DryRun(pod) | Job::Evict(pod) | Job::Preempt(pod) => self.unit_of(*pod),
            Job::ReportPod(pod) => Unit::Pod(*pod),
            Job::Store(group) | Job::ReportGroup(group) | Job::MarkDisrupted(group) => Unit::Group(*group),
            _ => return None,
        })
    }

    pub(super) fn note_span(&mut self, unit: Unit, name: &'static str, lasted: Duration) {
        self.actions.extend(self.trace_of(unit).map(|trace| Action::Span { name, trace, lasted }));
    }
}
