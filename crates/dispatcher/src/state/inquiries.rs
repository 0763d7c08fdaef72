//! Searches whose answers are not committed.

use muster_engine::{Group, Outcome};

use super::Dispatcher;
use super::plans::Drafting;
use super::questions::Question;
use super::variants::Variants;

pub(super) enum Inquiry {
    Plan(Drafting),
    Question(Box<Question>),
}

impl Dispatcher {
    /// The requests to decide, each as if it were alone. They are made only now, from the cluster as it is.
    pub(super) fn pose(&mut self, inquiry: &mut Inquiry, variants: &mut Variants) -> Vec<Group> {
        match inquiry {
            Inquiry::Plan(drafting) => vec![self.pose_plan(drafting, variants)],
            Inquiry::Question(question) => self.pose_question(question, variants),
        }
    }

    pub(super) fn take_answers(&mut self, inquiry: Inquiry, outcomes: Vec<Outcome>) {
        match inquiry {
            Inquiry::Plan(drafting) => self.take_draft(drafting, outcomes.into_iter().next()),
            Inquiry::Question(question) => self.take_findings(*question, outcomes),
        }
    }
}
