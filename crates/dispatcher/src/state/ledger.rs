//! The cluster as the dispatcher knows it, with the ids that shards know it by and a journal of its changes.

use std::sync::Arc;

use foldhash::HashMap;
use muster_engine::{
    Change, Choice, Cluster, Identity, IdentityId, Node, NodeId, Pod, PodId, Quantities, Shape, ShapeId, Supply,
    Tenure, Text,
};
use slab::Slab;

use super::interner::Interner;

/// A node's id lasts while the node exists or any pod is on it.
struct Seats {
    name: Text,
    pods: usize,
}

#[derive(Default)]
pub(super) struct Ledger {
    cluster: Cluster,
    node_ids: HashMap<Text, NodeId>,
    nodes: Slab<Seats>,
    attach_limits: HashMap<Text, Quantities>,
    shapes: Interner<Shape>,
    identities: Interner<Identity>,
    /// The changes that shards have yet to be given.
    pub journal: Vec<Change>,
    /// The nodes that may take a pod that they would not have before.
    pub relieved: Vec<NodeId>,
    /// The cluster's clock when parked units were last looked over.
    pub looked_over_at: u64,
}

impl Ledger {
    pub(super) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(super) fn node_name(&self, id: NodeId) -> Text {
        self.nodes[id as usize].name.clone()
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = (NodeId, &Text)> {
        self.nodes.iter().map(|(id, seats)| (id as NodeId, &seats.name))
    }

    pub(super) fn parts(&self, pod: Pod) -> (Arc<Shape>, Arc<Identity>) {
        (self.shapes.get(pod.shape.0), self.identities.get(pod.identity.0))
    }

    pub(super) fn node_id(&self, name: &Text) -> Option<NodeId> {
        self.node_ids.get(name).copied()
    }

    pub(super) fn set_node(&mut self, name: &Text, node: Option<Node>) {
        let id = self.ensure_node_id(name);
        match node.map(|node| Node { attach_limits: self.attach_limits.get(name).cloned().unwrap_or_default(), ..node })
        {
            // Most updates to a node are heartbeats.
            Some(node) if self.cluster.node(id).is_some_and(|known| **known == node) => {}
            Some(node) => {
                self.apply(Change::PutNode(id, Arc::new(node)));
                self.relieved.push(id);
            }
            None => {
                self.apply(Change::RemoveNode(id));
                self.free_node_id(id);
            }
        }
    }

    pub(super) fn set_attach_limits(&mut self, name: &Text, limits: Quantities) {
        if limits.is_empty() {
            self.attach_limits.remove(name)
        } else {
            self.attach_limits.insert(name.clone(), limits)
        };
        if let Some(node) = self.node_ids.get(name).and_then(|id| self.cluster.node(*id)) {
            self.set_node(name, Some(Node::clone(node)));
        }
    }

    pub(super) fn set_supply(&mut self, name: &Text, supply: Option<&Supply>) {
        if self.cluster.supply(name).map(|known| &**known) != supply {
            self.apply(supply.map_or(Change::RemoveSupply(name.clone()), |it| {
                Change::PutSupply(name.clone(), Arc::new(it.clone()))
            }));
        }
    }

    /// A pod as the engine knows it, until it is [released](Ledger::release). `shape` and `identity` are swapped
    /// for the copies that other pods share.
    pub(super) fn acquire(&mut self, id: PodId, shape: &mut Arc<Shape>, identity: &mut Arc<Identity>) -> Pod {
        let ((shape_number, new_shape), (identity_number, new_identity)) =
            (self.shapes.acquire(shape), self.identities.acquire(identity));
        let pod = Pod { id, shape: ShapeId(shape_number), identity: IdentityId(identity_number) };
        if new_shape {
            self.apply(Change::PutShape(pod.shape, Arc::clone(shape)));
        }
        if new_identity {
            self.apply(Change::PutIdentity(pod.identity, Arc::clone(identity)));
        }
        pod
    }

    pub(super) fn release(&mut self, pod: Pod) {
        if self.shapes.release(pod.shape.0) {
            self.apply(Change::RemoveShape(pod.shape));
        }
        if self.identities.release(pod.identity.0) {
            self.apply(Change::RemoveIdentity(pod.identity));
        }
    }

    /// Makes `pod` occupy this node, or none.
    pub(super) fn seat(&mut self, pod: Pod, node: Option<&Text>) -> Option<NodeId> {
        let node = node.map(|name| self.ensure_node_id(name));
        let before = self.cluster.position(pod.id);
        if before == node.map(|node| (pod, node)) {
            return node;
        }
        self.relieved.extend(
            before.filter(|(old, at)| node != Some(*at) || !self.cluster.weigh_alike(*old, pod)).map(|(_, at)| at),
        );
        self.apply(node.map_or(Change::Vacate(pod.id), |node| Change::Occupy(pod, node)));
        if let Some(node) = node {
            self.nodes[node as usize].pods += 1;
        }
        if let Some((_, node)) = before {
            self.nodes[node as usize].pods -= 1;
            self.free_node_id(node);
        }
        node
    }

    pub(super) fn set_tenure(&mut self, pod: PodId, tenure: Option<Tenure>) {
        if self.cluster.position(pod).is_some() && self.cluster.tenure(pod) != tenure {
            self.apply(Change::SetTenure(pod, tenure));
        }
    }

    /// See [`Cluster::admit_all`].
    pub(super) fn admit_all(&mut self, placements: &[(Pod, NodeId)], without: &[PodId]) -> Option<Vec<Choice>> {
        self.cluster.without(without, |cluster| cluster.admit_all(placements))
    }

    fn apply(&mut self, change: Change) {
        self.cluster.apply(&change);
        self.journal.push(change);
    }

    fn ensure_node_id(&mut self, name: &Text) -> NodeId {
        *self
            .node_ids
            .entry(name.clone())
            .or_insert_with(|| self.nodes.insert(Seats { name: name.clone(), pods: 0 }) as NodeId)
    }

    fn free_node_id(&mut self, id: NodeId) {
        if self.nodes[id as usize].pods == 0 && self.cluster.node(id).is_none() {
            self.node_ids.remove(&self.nodes.remove(id as usize).name);
        }
    }
}
