//! Pods counted by topology domain, for the rules that relate one pod to others.
//!
//! Each distinct question has one tally, kept current as pods come and go. A rule then costs a lookup per node,
//! however many pods there are.

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;

use super::peers::{Crowd, Member, Peers};
use super::shared::{Handle, Shared};
use super::{DomainId, Fleet};
use crate::{IdentityId, NodeId, NodeSet, Selection, Text, rules};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Question {
    pub crowd: Crowd,
    pub key: Text,
    pub counts: Counts,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Counts {
    /// The crowd's members.
    Members,
    /// The crowd's members, on the nodes that this selects with cordons ignored.
    MembersOn(Box<Selection>),
    /// The pods that forbid the crowd's members to come near.
    Shunners,
    /// The pods that give this weight to having the crowd's members near.
    Seekers(i32),
}

pub(crate) struct Tally {
    pub crowd: Handle,
    scope: Option<Handle>,
    /// No count is zero.
    pub by_domain: HashMap<DomainId, i32>,
    /// How many domains have each count.
    histogram: BTreeMap<i32, i32>,
    /// When a pod was last added, and when one was last removed.
    pub grew_at: u64,
    pub shrank_at: u64,
}

/// The nodes that a spread constraint looks at.
#[derive(Default)]
struct Scope {
    nodes: NodeSet,
    /// How many of them each domain has.
    by_domain: HashMap<DomainId, i32>,
}

#[derive(Default)]
pub(crate) struct Census {
    pub peers: Peers,
    pub tallies: Shared<Question, Tally>,
    scopes: Shared<(Selection, Text), Scope>,
}

/// Adds to a count, and leaves no zero behind. Returns the new count.
pub(super) fn bump<K: Eq + Hash + Clone>(counts: &mut HashMap<K, i32>, key: &K, by: i32) -> i32 {
    let count = counts.get(key).copied().unwrap_or(0) + by;
    if count == 0 {
        counts.remove(key)
    } else {
        counts.insert(key.clone(), count)
    };
    count
}

impl Census {
    pub(crate) fn member(&self, identity: IdentityId) -> &Member {
        &self.peers.members[&identity]
    }

    /// The count in the node's domain. `None` if it is in none.
    pub(crate) fn near(&self, fleet: &Fleet, tally: Handle, node: NodeId) -> Option<i32> {
        let domain = fleet.domain_of(node, &self.tallies.key(tally).key)?;
        Some(self.tallies[tally].by_domain.get(&domain).copied().unwrap_or(0))
    }

    /// The number of domains in a tally's scope, and the lowest count in any of them.
    pub(crate) fn floor(&self, tally: Handle) -> (usize, i32) {
        let tally = &self.tallies[tally];
        let domains = tally.scope.map_or(0, |scope| self.scopes[scope].by_domain.len());
        (domains, tally.histogram.keys().next().copied().filter(|_| tally.by_domain.len() == domains).unwrap_or(0))
    }

    /// Whether a tally would count this pod.
    pub(crate) fn counts(&self, tally: Handle, member: &Member) -> bool {
        member.crowds.contains(&self.tallies[tally].crowd)
    }

    /// The tallies of the pods that shun or seek this one.
    pub(crate) fn watchers<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = (Handle, &'a Counts)> {
        let tallies = member.crowds.iter().flat_map(|crowd| &self.peers.crowds[*crowd].watched_by);
        tallies.map(|tally| (*tally, &self.tallies.key(*tally).counts))
    }

    pub(super) fn acquire(&mut self, fleet: &Fleet, question: &Question) -> Handle {
        let known = self.tallies.is_known(question);
        let handle = self.tallies.acquire(question, || Tally {
            crowd: self.peers.acquire(&question.crowd),
            scope: match &question.counts {
                Counts::MembersOn(selection) => {
                    Some(self.scopes.acquire(&(*selection.clone(), question.key.clone()), || {
                        let mut scope = Scope::default();
                        let nodes = rules::select_ignoring_cordons(fleet, selection, fleet.all().clone());
                        nodes.iter().for_each(|node| scope.add(fleet, &question.key, node, 1));
                        scope
                    }))
                }
                _ => None,
            },
            by_domain: HashMap::default(),
            histogram: BTreeMap::new(),
            grew_at: 0,
            shrank_at: 0,
        });
        let crowd = &mut self.peers.crowds[self.tallies[handle].crowd];
        match question.counts {
            _ if known => {}
            Counts::Shunners | Counts::Seekers(_) => crowd.watched_by.push(handle),
            Counts::Members | Counts::MembersOn(_) => {
                crowd.counted_by.push(handle);
                for (node, pods) in crowd.members.iter().flat_map(|id| &self.peers.members[id].nodes) {
                    count(&mut self.tallies, &self.scopes, fleet, handle, *node, *pods, None);
                }
            }
        }
        handle
    }

    pub(super) fn release(&mut self, handle: Handle) {
        let Some((_, tally)) = self.tallies.release(handle) else { return };
        let crowd = &mut self.peers.crowds[tally.crowd];
        crowd.counted_by.retain(|other| *other != handle);
        crowd.watched_by.retain(|other| *other != handle);
        self.peers.release(tally.crowd);
        tally.scope.and_then(|scope| self.scopes.release(scope));
    }

    /// Counts a pod in or out: among its crowds, and in the tallies that its own terms `hold`. Given the time, it
    /// notes that in each tally.
    pub(super) fn count(
        &mut self,
        fleet: &Fleet,
        pod: IdentityId,
        hold: &[Handle],
        node: NodeId,
        times: i32,
        now: Option<u64>,
    ) {
        let counted_by = self.peers.members[&pod].crowds.iter().flat_map(|crowd| &self.peers.crowds[*crowd].counted_by);
        for tally in counted_by.chain(hold) {
            count(&mut self.tallies, &self.scopes, fleet, *tally, node, times, now);
        }
    }

    /// Takes a node out of every scope before it changes, or puts it back in afterwards.
    pub(super) fn scope_node(&mut self, fleet: &Fleet, node: NodeId, present: bool) {
        for ((selection, key), scope) in self.scopes.iter_mut() {
            if !present && scope.nodes.contains(node) {
                scope.add(fleet, key, node, -1);
            } else if present && !rules::select_ignoring_cordons(fleet, selection, NodeSet::from([node])).is_empty() {
                scope.add(fleet, key, node, 1);
            }
        }
    }
}

impl Scope {
    fn add(&mut self, fleet: &Fleet, key: &str, node: NodeId, times: i32) {
        if let Some(domain) = fleet.domain_of(node, key) {
            bump(&mut self.by_domain, &domain, times);
            if times > 0 {
                self.nodes.insert(node)
            } else {
                self.nodes.remove(node)
            };
        }
    }
}

fn count(
    tallies: &mut Shared<Question, Tally>,
    scopes: &Shared<(Selection, Text), Scope>,
    fleet: &Fleet,
    handle: Handle,
    node: NodeId,
    times: i32,
    now: Option<u64>,
) {
    let Some(domain) = fleet.domain_of(node, &tallies.key(handle).key) else { return };
    let tally = &mut tallies[handle];
    if tally.scope.is_some_and(|scope| !scopes[scope].nodes.contains(node)) {
        return;
    }
    let count = bump(&mut tally.by_domain, &domain, times);
    for (count, change) in [(count - times, -1), (count, 1)].into_iter().filter(|(count, _)| *count != 0) {
        let domains = tally.histogram.entry(count).or_default();
        *domains += change;
        if *domains == 0 {
            tally.histogram.remove(&count);
        }
    }
    if let Some(now) = now {
        *(if times > 0 { &mut tally.grew_at } else { &mut tally.shrank_at }) = now;
    }
}
