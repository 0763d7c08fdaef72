//! Answers to "why does it wait?".
//!
//! What a unit last heard from a shard may be minutes old, so a question is searched afresh. If that is refused, a
//! second round tries the changes that might help, and only those that do are suggested.

mod facts;
mod survey;
mod trials;

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_client::Key;
use muster_engine::{Group, Outcome, Pod, PodId, Refusal};
use muster_proto::v1::{Explanation, Reference, Verdict};

use self::trials::Trial;
use super::inquiries::Inquiry;
use super::variants::Variants;
use super::volumes::{Readiness, Stage};
use super::{Action, Answer, Dispatcher, Draft, Query, Unit};
use crate::reason::Reason;
use crate::view::GroupKind;

const MOST_QUESTIONS: usize = 64;

pub(super) struct Question {
    ticket: usize,
    about: Topic,
    explanation: Explanation,
    /// Set for the second round.
    refusal: Option<Refusal>,
    trials: Vec<Trial>,
}

enum Topic {
    Unit(Unit),
    /// With what keeps its shapes alive.
    Draft(Box<Group>, Variants),
}

impl Dispatcher {
    pub(super) fn ask(&mut self, ticket: usize, query: Query) {
        let waiting = self.inquiries.iter().filter(|it| matches!(it, Inquiry::Question(_))).count();
        let (about, explanation) = match query {
            _ if !self.is_ready() => return self.actions.push(Action::Reply(ticket, Answer::NotReady)),
            Query::Survey(key) => return self.actions.push(Action::Reply(ticket, Answer::Overview(self.survey(&key)))),
            _ if waiting >= MOST_QUESTIONS => return self.actions.push(Action::Reply(ticket, Answer::Busy)),
            Query::Explain(subject) => match self.find_unit(&subject) {
                Some(unit) => (Topic::Unit(unit), self.facts(unit)),
                None => {
                    let message = "it has no pods that Muster schedules".into();
                    return self
                        .reply(ticket, Explanation { subject: Some(subject), message, ..Explanation::default() });
                }
            },
            Query::Forecast(draft) => {
                let (mut variants, mut explanation) = (Variants::default(), Explanation::default());
                (Topic::Draft(self.conjure(draft, &mut variants, &mut explanation).into(), variants), explanation)
            }
        };
        let question = Question { ticket, about, explanation, refusal: None, trials: Vec::new() };
        if question.explanation.verdict() == Verdict::Unspecified && !self.shards.is_empty() {
            self.inquiries.push_front(Inquiry::Question(Box::new(question)));
        } else {
            self.conclude_question(question);
        }
    }

    fn find_unit(&self, Reference { kind, namespace, name }: &Reference) -> Option<Unit> {
        let key = Key { namespace: namespace.as_str().into(), name: name.as_str().into() };
        let group = match kind.as_str() {
            "Pod" => return self.pod_ids.get(&key).filter(|id| self.pods[id].view.ours).map(|id| self.unit_of(*id)),
            "Workload" => {
                let is_its =
                    |group: &super::Group| group.view().is_some_and(|view| view.workload.as_ref() == Some(&key.name));
                let groups =
                    self.groups.iter().filter(|(_, group)| group.key.namespace == key.namespace && is_its(group));
                // Of its several trees, one that waits.
                groups.min_by_key(|(id, group)| (group.roster.unplaced() == 0, **id))?.0
            }
            "PodGroup" => self.group_ids.get(&(GroupKind::Pods, key))?,
            _ => self.group_ids.get(&(GroupKind::Composite, key))?,
        };
        Some(Unit::Group(self.top(*group)))
    }

    /// The request that a draft would make. A pod that could not be tried gives the explanation its verdict.
    fn conjure(&mut self, draft: Draft, variants: &mut Variants, explanation: &mut Explanation) -> Group {
        let Draft { name, minimum, topology, preferred, pods, children } = draft;
        let mut group = Group { name, minimum, topology, preferred, ..Group::default() };
        if let Some((mut view, count)) = pods {
            view.created = i64::MAX;
            let (pod, readiness) = self.introduce(PodId(0), &mut view, Stage::Unplaced);
            let pod = variants.keep(pod);
            group.pods = (0..count).map(|_| Pod { id: PodId(self.next_serial()), ..pod }).collect();
            let claim = if let Readiness::Blocked(reason) = readiness { Some(reason) } else { None };
            if let Some(reason) = view.obstacle.or(claim).or(self.unserved(&view.sub_cluster)) {
                explanation.message = Reason::Child(group.name.clone(), Arc::clone(&reason)).to_string();
                explanation.set_verdict(Verdict::Blocked);
            }
        }
        group.children = children.into_iter().map(|child| self.conjure(child, variants, explanation)).collect();
        group
    }

    /// What a shard would be asked now, were it the unit's turn.
    fn request_of(&self, topic: &Topic) -> Option<Group> {
        let mut request = match *topic {
            Topic::Draft(ref request, _) => return Some(Group::clone(request)),
            Topic::Unit(Unit::Pod(id)) => {
                let pod = self.pods.get(&id).filter(|pod| pod.is_unplaced() && pod.obstacle().is_none())?;
                Group { name: pod.key.name.clone(), ..Group::lone(pod.engine) }
            }
            Topic::Unit(Unit::Group(id)) => {
                let held = self.held(&self.groups.get(&id).map(|_| self.tree(id))?);
                self.has_pods_to_try(id, &held).then(|| self.group_request(id, &held))?
            }
        };
        if let Topic::Unit(unit) = *topic {
            request.held = self.holds.stand_ins(unit);
        }
        Some(request)
    }

    pub(super) fn pose_question(&mut self, question: &mut Question, variants: &mut Variants) -> Vec<Group> {
        let (Some(request), Some(refusal)) = (self.request_of(&question.about), &question.refusal) else {
            return Vec::from_iter(self.request_of(&question.about));
        };
        let requests;
        (question.trials, requests) = self.trials(&request, refusal, variants).into_iter().unzip();
        requests
    }

    pub(super) fn take_findings(&mut self, mut question: Question, outcomes: Vec<Outcome>) {
        let (request, explanation) = (self.request_of(&question.about), &mut question.explanation);
        if question.refusal.is_some() {
            explanation.suggestions = trials::suggestions(&question.trials, &outcomes);
            return self.conclude_question(question);
        }
        match outcomes.into_iter().next().zip(request) {
            Some((Outcome::Placed(proposal), request)) => {
                explanation.set_verdict(Verdict::Fits);
                explanation.message = "it fits now".into();
                explanation.placements = self.placements(&request, &BTreeMap::from_iter(proposal));
            }
            Some((Outcome::Refused(refusal) | Outcome::Blocked(refusal, _), request)) => {
                self.diagnose(&request, &refusal, explanation);
                explanation.message = match question.about {
                    Topic::Unit(unit) => self.holds.reason(unit, refusal.clone()).to_string(),
                    Topic::Draft(..) => Reason::Refused(refusal.clone()).to_string(),
                };
                question.refusal = Some(refusal);
                return self.inquiries.push_front(Inquiry::Question(Box::new(question)));
            }
            None => {}
        }
        // It has been placed, or deleted, since it was asked about.
        if let (Topic::Unit(unit), Verdict::Unspecified) = (&question.about, explanation.verdict()) {
            *explanation = self.facts(*unit);
        }
        self.conclude_question(question);
    }

    fn conclude_question(&mut self, Question { ticket, about, mut explanation, .. }: Question) {
        if let Topic::Draft(_, variants) = about {
            variants.release(&mut self.ledger);
        }
        if explanation.verdict() == Verdict::Unspecified && self.shards.is_empty() {
            explanation.set_verdict(Verdict::Blocked);
            explanation.message = "no shard is connected".into();
        }
        self.reply(ticket, explanation);
    }

    fn reply(&mut self, ticket: usize, mut explanation: Explanation) {
        explanation.nodes = self.ledger.nodes().count() as u32;
        self.actions.push(Action::Reply(ticket, Answer::Explanation(Box::new(explanation))));
    }
}
