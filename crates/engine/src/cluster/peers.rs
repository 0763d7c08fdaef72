//! Which pods each selector in use selects. Both sides are indexed by label, so that neither a new selector nor
//! a new identity is tried against all of the other.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::shared::{Handle, Shared};
use crate::{Identity, IdentityId, NodeId, Operator, PodSelector, Text};

/// A label, or with an empty key a namespace. With an empty value too, it is what every identity has.
type Mark = (Text, Text);

/// The pods that a rule is about.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Crowd {
    pub all_of: Vec<PodSelector>,
    pub includes_terminating: bool,
}

impl Crowd {
    fn includes(&self, identity: &Identity) -> bool {
        (self.includes_terminating || !identity.terminating) && self.all_of.iter().all(|it| it.selects(identity))
    }

    /// Sets of marks such that every member has one from each set.
    fn clues(&self) -> impl Iterator<Item = Vec<Mark>> {
        let marks = |key: &Text, values: &[Text]| values.iter().map(|value| (key.clone(), value.clone())).collect();
        let requirements = self.all_of.iter().flat_map(|it| &it.selector.requirements);
        let labels = requirements.filter(|it| it.operator == Operator::In).map(move |it| marks(&it.key, &it.values));
        let listed = self.all_of.iter().filter(|it| it.namespace_selector.is_none());
        labels.chain(listed.map(move |it| marks(&Text::default(), &it.namespaces))).chain([vec![Mark::default()]])
    }
}

#[derive(Default)]
pub(crate) struct CrowdState {
    marks: Vec<Mark>,
    pub members: HashSet<IdentityId>,
    /// The tallies that count its members.
    pub counted_by: Vec<Handle>,
    /// The tallies that count pods which shun or seek its members.
    pub watched_by: Vec<Handle>,
}

pub(crate) struct Member {
    pub identity: Arc<Identity>,
    /// Sorted. Two pods in the same crowds are all the same to every rule.
    pub crowds: Vec<Handle>,
    /// How many pods with this identity each node has.
    pub nodes: HashMap<NodeId, i32>,
}

#[derive(Default)]
pub(crate) struct Peers {
    pub members: HashMap<IdentityId, Member>,
    pub crowds: Shared<Crowd, CrowdState>,
    members_by_mark: HashMap<Mark, HashSet<IdentityId>>,
    crowds_by_mark: HashMap<Mark, HashSet<Handle>>,
}

fn marks_of(identity: &Identity) -> impl Iterator<Item = Mark> {
    let labels = identity.labels.iter().map(|(key, value)| (key.clone(), value.clone()));
    labels.chain([(Text::default(), identity.namespace.clone()), Mark::default()])
}

fn unmark<T: Eq + std::hash::Hash>(index: &mut HashMap<Mark, HashSet<T>>, mark: &Mark, item: &T) {
    if index.get_mut(mark).is_some_and(|items| items.remove(item) && items.is_empty()) {
        index.remove(mark);
    }
}

impl Peers {
    pub(super) fn put_identity(&mut self, id: IdentityId, identity: &Arc<Identity>) {
        let mut crowds = Vec::new();
        for mark in marks_of(identity) {
            crowds.extend(
                self.crowds_by_mark
                    .get(&mark)
                    .into_iter()
                    .flatten()
                    .filter(|it| self.crowds.key(**it).includes(identity)),
            );
            self.members_by_mark.entry(mark).or_default().insert(id);
        }
        crowds.sort_unstable();
        crowds.dedup();
        for crowd in &crowds {
            self.crowds[*crowd].members.insert(id);
        }
        self.members.insert(id, Member { identity: Arc::clone(identity), crowds, nodes: HashMap::default() });
    }

    pub(super) fn remove_identity(&mut self, id: IdentityId) {
        let Some(member) = self.members.remove(&id) else { return };
        marks_of(&member.identity).for_each(|mark| unmark(&mut self.members_by_mark, &mark, &id));
        for crowd in member.crowds {
            self.crowds[crowd].members.remove(&id);
        }
    }

    pub(super) fn acquire(&mut self, crowd: &Crowd) -> Handle {
        let (known, handle) = (self.crowds.is_known(crowd), self.crowds.acquire(crowd, CrowdState::default));
        if known {
            return handle;
        }
        let holders = |mark: &Mark| self.members_by_mark.get(mark).map_or(0, HashSet::len);
        let marks = crowd.clues().min_by_key(|marks| marks.iter().map(holders).sum::<usize>()).unwrap_or_default();
        for mark in &marks {
            self.crowds_by_mark.entry(mark.clone()).or_default().insert(handle);
            for id in self.members_by_mark.get(mark).into_iter().flatten() {
                if let Some(member) = self.members.get_mut(id).filter(|member| crowd.includes(&member.identity))
                    && let Err(place) = member.crowds.binary_search(&handle)
                {
                    member.crowds.insert(place, handle);
                    self.crowds[handle].members.insert(*id);
                }
            }
        }
        self.crowds[handle].marks = marks;
        handle
    }

    pub(super) fn release(&mut self, handle: Handle) {
        let Some((_, crowd)) = self.crowds.release(handle) else { return };
        crowd.marks.iter().for_each(|mark| unmark(&mut self.crowds_by_mark, mark, &handle));
        for id in crowd.members {
            self.members.entry(id).and_modify(|member| member.crowds.retain(|other| *other != handle));
        }
    }
}
