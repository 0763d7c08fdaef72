//! The model of a cluster: its nodes, the shapes in use, and which pod is where.

mod census;
mod fleet;
mod needs;
mod peers;
mod shared;
mod supplies;
mod tenures;

use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use self::census::Counts;
use self::census::{Census, bump};
pub(crate) use self::fleet::{DomainId, Fleet};
pub(crate) use self::needs::Needs;
use self::peers::Member;
pub(crate) use self::shared::Handle;
use self::shared::Shared;
pub use self::supplies::Choice;
use self::supplies::Supplies;
use self::tenures::Tenures;
use crate::resources::{Amounts, Catalog};
use crate::{
    Attachment, Identity, IdentityId, Lock, Node, NodeId, NodeSet, Pod, PodId, Selection, Shape, ShapeId, Stay, Supply,
    Tenure, Text, rules,
};

/// One step in the life of a cluster. A replica that applies the same steps is the same.
///
/// A shape or an identity is put once, before any pod uses it, and removed after the last has gone. A pod may
/// occupy a node that has not been put, or has been removed: separate watches do not keep in step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Change {
    PutNode(NodeId, Arc<Node>),
    RemoveNode(NodeId),
    PutShape(ShapeId, Arc<Shape>),
    RemoveShape(ShapeId),
    PutIdentity(IdentityId, Arc<Identity>),
    RemoveIdentity(IdentityId),
    PutSupply(Text, Arc<Supply>),
    RemoveSupply(Text),
    Occupy(Pod, NodeId),
    /// Ends the pod's tenure too.
    Vacate(PodId),
    SetTenure(PodId, Option<Tenure>),
}

/// What is on one node.
#[derive(Default)]
pub(crate) struct Usage {
    pub allocatable: Amounts,
    pub free: Amounts,
    pub locks: HashMap<Lock, i32>,
    pub attachments: HashMap<Attachment, i32>,
    pub residents: Vec<Pod>,
}

/// A pod, with all that rules ask about it looked up once.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub cluster: &'a Cluster,
    pub needs: &'a Needs,
    pub member: &'a Member,
}

/// What is where.
#[derive(Default)]
pub struct Cluster {
    pub(crate) fleet: Fleet,
    pub(crate) catalog: Catalog,
    pub(crate) census: Census,
    pub(crate) supplies: Supplies,
    pub(crate) tenures: Tenures,
    /// The users of each claim that may have only one.
    pub(crate) sole_claims: HashMap<Text, i32>,
    usage: Vec<Usage>,
    shapes: HashMap<ShapeId, Needs>,
    /// The nodes that each selection allows, kept current as nodes change.
    eligible: Shared<Selection, NodeSet>,
    pods: HashMap<PodId, (Pod, NodeId)>,
    /// Counts the changes that can help a pod on nodes other than the one changed.
    clock: u64,
    pub(crate) fleet_changed_at: u64,
    pub(crate) storage_freed_at: u64,
}

impl Cluster {
    /// Applies one step.
    ///
    /// # Panics
    ///
    /// If a pod's shape or identity has not been put.
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::PutNode(id, node) => self.set_node(*id, Some(node)),
            Change::RemoveNode(id) => self.set_node(*id, None),
            Change::PutShape(id, shape) => {
                let needs = self.prepare(shape);
                self.shapes.insert(*id, needs);
            }
            Change::RemoveShape(id) => self.shapes.remove(id).into_iter().for_each(|needs| self.discard(needs)),
            Change::PutIdentity(id, identity) => self.census.peers.put_identity(*id, identity),
            Change::RemoveIdentity(id) => self.census.peers.remove_identity(*id),
            Change::PutSupply(name, supply) => {
                self.supplies.set(name, Some(supply));
                self.storage_freed_at = self.tick();
            }
            Change::RemoveSupply(name) => self.supplies.set(name, None),
            Change::Occupy(pod, node) => self.seat(pod.id, Some((*pod, *node))),
            Change::Vacate(id) => {
                self.tenures.set(*id, None);
                self.seat(*id, None);
            }
            Change::SetTenure(id, tenure) => self.tenures.set(*id, *tenure),
        }
    }

    /// The steps that take an empty cluster to this one.
    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let nodes = self.fleet.all().iter().filter_map(|id| Some(Change::PutNode(id, Arc::clone(self.node(id)?))));
        let supplies = self.supplies.all.iter().map(|(name, it)| Change::PutSupply(name.clone(), Arc::clone(it)));
        let identities =
            self.census.peers.members.iter().map(|(id, it)| Change::PutIdentity(*id, Arc::clone(&it.identity)));
        let shapes = self.shapes.iter().map(|(id, needs)| Change::PutShape(*id, Arc::clone(&needs.shape)));
        let pods = self.pods.values().map(|(pod, node)| Change::Occupy(*pod, *node));
        let tenures = self.tenures.by_pod.iter().map(|(id, tenure)| Change::SetTenure(*id, Some(*tenure)));
        nodes.chain(supplies).chain(identities).chain(shapes).chain(pods).chain(tenures)
    }

    /// A pod's tenure.
    pub fn tenure(&self, pod: PodId) -> Option<Tenure> {
        self.tenures.by_pod.get(&pod).copied()
    }

    /// This pod, and all that go if it does.
    pub fn with_fellows(&self, pod: PodId) -> Vec<PodId> {
        let fellows = self.tenures.by_pod.get(&pod).and_then(|tenure| self.tenures.fellows(tenure));
        fellows.map_or_else(|| vec![pod], |pods| pods.iter().copied().collect())
    }

    /// The pods on a node.
    pub fn residents(&self, node: NodeId) -> &[Pod] {
        &self.usage(node).residents
    }

    /// Looks at the cluster as it would be without some pods, each named once.
    pub fn without<T>(&mut self, pods: &[PodId], look: impl FnOnce(&mut Self) -> T) -> T {
        let seats: Vec<_> = pods.iter().filter_map(|pod| self.position(*pod)).collect();
        seats.iter().for_each(|(pod, node)| self.count(*pod, *node, -1, None));
        let seen = look(self);
        seats.iter().for_each(|(pod, node)| self.count(*pod, *node, 1, None));
        seen
    }

    /// What is free on a node if holds are left out. They may overdraw it, and harm no pod by that.
    pub(crate) fn unheld(&self, node: NodeId) -> Amounts {
        let mut free = self.usage(node).free.clone();
        let is_held = |pod: &&Pod| self.tenure(pod.id).is_some_and(|tenure| tenure.stay == Stay::Held);
        self.residents(node).iter().filter(is_held).for_each(|pod| free.add(&self.needs(pod.shape).requests, 1));
        free
    }

    /// The node with this id.
    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.fleet.node(id)
    }

    /// The supply of this name.
    pub fn supply(&self, name: &str) -> Option<&Arc<Supply>> {
        self.supplies.all.get(name)
    }

    /// Where a pod is.
    pub fn position(&self, pod: PodId) -> Option<(Pod, NodeId)> {
        self.pods.get(&pod).copied()
    }

    /// Whether every rule lets one more such pod onto the node.
    pub fn admits(&self, pod: Pod, node: NodeId) -> bool {
        let subject = self.subject(pod);
        subject.eligible().contains(node) && subject.fits(node) && rules::allow(subject, node)
    }

    /// What keeps one more such pod off the nodes, the widest cause first.
    pub fn exclusions(&self, pod: Pod) -> Vec<crate::Exclusion> {
        rules::exclusions(self.subject(pod), self.fleet.all().clone())
    }

    /// The nodes that suit this shape, whatever runs on them.
    pub fn suitable(&self, shape: ShapeId) -> impl Iterator<Item = NodeId> {
        self.eligible[self.needs(shape).eligible].iter()
    }

    /// Whether the node suits this shape and has the resources for it, whatever other pods may have against it.
    pub fn has_room(&self, shape: ShapeId, node: NodeId) -> bool {
        let needs = self.needs(shape);
        self.eligible[needs.eligible].contains(node) && self.usage(node).free.lacking(&needs.requests).next().is_none()
    }

    /// Whether it would [have room](Cluster::has_room) if nothing were held.
    pub fn has_room_unheld(&self, shape: ShapeId, node: NodeId) -> bool {
        let needs = self.needs(shape);
        self.eligible[needs.eligible].contains(node) && self.unheld(node).lacking(&needs.requests).next().is_none()
    }

    /// If all of these pods can be added in this order, the volumes that their open claims would get. The cluster
    /// is left as it was.
    pub fn admit_all(&mut self, placements: &[(Pod, NodeId)]) -> Option<Vec<Choice>> {
        let mut added = 0;
        while let Some((pod, node)) = placements.get(added).filter(|(pod, node)| self.admits(*pod, *node)) {
            self.count(*pod, *node, 1, None);
            added += 1;
        }
        let mut choices: Vec<_> = self.supplies.chosen.values().map(|(choice, _)| choice.clone()).collect();
        choices.sort_by(|a, b| a.claim.cmp(&b.claim));
        placements[..added].iter().rev().for_each(|(pod, node)| self.count(*pod, *node, -1, None));
        (added == placements.len()).then_some(choices)
    }

    /// Whether it is all the same to other pods which of these two is on a node.
    pub fn weigh_alike(&self, a: Pod, b: Pod) -> bool {
        let weight = |pod: Pod| {
            let Subject { needs, member, .. } = self.subject(pod);
            (&needs.requests, &needs.held, &needs.shape.ports, &needs.shape.storage, &member.crowds)
        };
        weight(a) == weight(b)
    }

    /// Whether the node that a pod occupies still suits it, and is not overfull.
    pub fn still_holds(&self, pod: PodId) -> bool {
        self.position(pod).is_some_and(|(pod, node)| {
            let subject = self.subject(pod);
            subject.eligible().contains(node) && !rules::is_crowded_out(subject, node)
        })
    }

    /// Whether all `nodes` have the label `key`, with one value.
    pub fn is_one_domain(&self, key: &Text, nodes: impl IntoIterator<Item = NodeId>) -> bool {
        let mut domains = nodes.into_iter().map(|node| self.fleet.domain_of(node, key));
        domains.next().is_none_or(|first| first.is_some() && domains.all(|other| other == first))
    }

    /// The time, for [`Cluster::stirred_since`]. It stands still while nothing of that kind happens.
    pub fn clock(&self) -> u64 {
        self.clock
    }

    /// Whether a change on one node could let this pod onto another.
    pub fn is_entangled(&self, pod: Pod) -> bool {
        rules::last_stirred(self.subject(pod)).is_some()
    }

    /// Whether there has been such a change since `time`.
    pub fn stirred_since(&self, pod: Pod, time: u64) -> bool {
        rules::last_stirred(self.subject(pod)).is_some_and(|last| last > time)
    }

    /// Whether one of these pods can stand in for the other.
    pub fn are_alike(&self, a: Pod, b: Pod) -> bool {
        a.shape == b.shape
            && (a.identity == b.identity || self.subject(a).member.crowds == self.subject(b).member.crowds)
    }

    pub(crate) fn needs(&self, shape: ShapeId) -> &Needs {
        &self.shapes[&shape]
    }

    pub(crate) fn subject(&self, pod: Pod) -> Subject<'_> {
        Subject { cluster: self, needs: self.needs(pod.shape), member: self.census.member(pod.identity) }
    }

    pub(crate) fn usage(&self, node: NodeId) -> &Usage {
        &self.usage[node as usize]
    }

    /// Adds a pod's weight to a node, or takes it off. The search calls this alone, without the time, to try pods out.
    pub(crate) fn count(&mut self, pod: Pod, node: NodeId, times: i32, now: Option<u64>) {
        let (needs, usage) = (&self.shapes[&pod.shape], usage_mut(&mut self.usage, node));
        let Shape { ports, storage, .. } = &*needs.shape;
        usage.free.add(&needs.requests, (-times).into());
        ports.iter().chain(&storage.disks).for_each(|lock| _ = bump(&mut usage.locks, lock, times));
        storage.attachments.iter().for_each(|volume| _ = bump(&mut usage.attachments, volume, times));
        storage.sole_claims.iter().for_each(|claim| _ = bump(&mut self.sole_claims, claim, times));
        self.supplies.count(&self.fleet, &storage.open_claims, node, times);
        self.census.count(&self.fleet, pod.identity, &needs.held, node, times, now);
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn seat(&mut self, id: PodId, new: Option<(Pod, NodeId)>) {
        let old = match new {
            Some(new) => self.pods.insert(id, new),
            None => self.pods.remove(&id),
        };
        let unnoticed = old.zip(new).is_some_and(|(old, new)| old.1 == new.1 && self.weigh_alike(old.0, new.0));
        for (times, (pod, node)) in [(-1, old), (1, new)].into_iter().filter_map(|(times, seat)| Some((times, seat?))) {
            let Subject { needs, member, .. } = self.subject(pod);
            let frees_claim = times < 0 && !needs.shape.storage.sole_claims.is_empty();
            let is_felt_afar = frees_claim || !member.crowds.is_empty() || !needs.held.is_empty();
            let now = (is_felt_afar && !unnoticed).then(|| self.tick());
            self.storage_freed_at = now.filter(|_| frees_claim).unwrap_or(self.storage_freed_at);
            self.count(pod, node, times, now);
            self.census
                .peers
                .members
                .entry(pod.identity)
                .and_modify(|member| _ = bump(&mut member.nodes, &node, times));
            let residents = &mut self.usage[node as usize].residents;
            if times > 0 { residents.push(pod) } else { residents.retain(|other| other.id != id) }
        }
    }

    fn set_node(&mut self, id: NodeId, node: Option<&Arc<Node>>) {
        let allocatable = node.map(|node| self.catalog.amounts(&node.allocatable)).unwrap_or_default();
        let usage = usage_mut(&mut self.usage, id);
        usage.free.add(&usage.allocatable, -1);
        usage.free.add(&allocatable, 1);
        usage.allocatable = allocatable;
        for (times, node) in [(-1, self.fleet.node(id)), (1, node)] {
            node.iter()
                .flat_map(|node| &node.attached)
                .for_each(|volume| _ = bump(&mut usage.attachments, volume, times));
        }
        if self.fleet.node(id).map(|old| (&old.labels, &old.taints)) != node.map(|new| (&new.labels, &new.taints)) {
            self.fleet_changed_at = self.tick();
        }

        // The node's pods leave its old domains, and join its new ones.
        self.count_residents(id, -1);
        self.census.scope_node(&self.fleet, id, false);
        self.fleet.set(id, node);
        self.census.scope_node(&self.fleet, id, node.is_some());
        self.count_residents(id, 1);

        for (selection, eligible) in self.eligible.iter_mut() {
            let alone = NodeSet::from_iter(node.map(|_| id));
            if rules::select(&self.fleet, selection, alone).is_empty() {
                eligible.remove(id)
            } else {
                eligible.insert(id)
            };
        }
    }

    fn count_residents(&mut self, node: NodeId, times: i32) {
        for pod in &self.usage[node as usize].residents {
            self.census.count(&self.fleet, pod.identity, &self.shapes[&pod.shape].held, node, times, None);
        }
    }
}

impl<'a> Subject<'a> {
    /// The nodes that it could use if they were empty.
    pub(crate) fn eligible(self) -> &'a NodeSet {
        &self.cluster.eligible[self.needs.eligible]
    }

    pub(crate) fn fits(self, node: NodeId) -> bool {
        self.cluster.usage(node).free.lacking(&self.needs.requests).next().is_none()
    }

    /// A tally's count in the node's domain. `None` if the node is in none.
    pub(crate) fn near(self, tally: Handle, node: NodeId) -> Option<i32> {
        self.cluster.census.near(&self.cluster.fleet, tally, node)
    }

    /// Whether a tally would count it.
    pub(crate) fn is_in(self, tally: Handle) -> bool {
        self.cluster.census.counts(tally, self.member)
    }

    /// The tallies of the pods that forbid it to come near.
    pub(crate) fn shunners(self) -> impl Iterator<Item = Handle> {
        self.cluster
            .census
            .watchers(self.member)
            .filter(|(_, counts)| **counts == Counts::Shunners)
            .map(|(tally, _)| tally)
    }
}

fn usage_mut(usage: &mut Vec<Usage>, node: NodeId) -> &mut Usage {
    if usage.len() <= node as usize {
        usage.resize_with(node as usize + 1, Usage::default);
    }
    &mut usage[node as usize]
}
