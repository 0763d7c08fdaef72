//! The cluster as the dispatcher knows it, with the ids that shards know it by and a journal of its changes.

use std::sync::Arc;

use foldhash::HashMap;
use muster_engine::{Change, Cluster, Node, NodeId, Pod, PodId, Shape, ShapeId, Text};
use slab::Slab;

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
    /// Each shape's id, and the number of pods that have it.
    shapes: HashMap<Arc<Shape>, (ShapeId, usize)>,
    shapes_made: u64,
    /// The changes that shards have yet to be given.
    pub journal: Vec<Change>,
    /// The nodes that may take a pod that they would not have before.
    pub relieved: Vec<NodeId>,
}

impl Ledger {
    pub(super) fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub(super) fn node_id(&self, name: &str) -> Option<NodeId> {
        self.node_ids.get(name).copied()
    }

    pub(super) fn set_node(&mut self, name: &Text, node: Option<Node>) {
        let id = self.ensure_node_id(name);
        match node {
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

    /// Counts one more use of `shape`, and swaps it for the copy that its other users share.
    pub(super) fn acquire_shape(&mut self, shape: &mut Arc<Shape>) -> ShapeId {
        let entry = self.shapes.entry(Arc::clone(shape));
        *shape = Arc::clone(entry.key());
        let (id, users) = entry.or_insert((ShapeId(self.shapes_made), 0));
        *users += 1;
        let (id, is_new) = (*id, *users == 1);
        if is_new {
            self.shapes_made += 1;
            self.apply(Change::PutShape(id, Arc::clone(shape)));
        }
        id
    }

    pub(super) fn release_shape(&mut self, shape: &Shape) {
        let Some((id, users)) = self.shapes.get_mut(shape) else { return };
        *users -= 1;
        if *users == 0 {
            let id = *id;
            self.shapes.remove(shape);
            self.apply(Change::RemoveShape(id));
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

    /// Whether all of these pods can be added, in this order.
    pub(super) fn admits_all(&mut self, placements: &[(Pod, NodeId)]) -> bool {
        self.cluster.admits_all(placements)
    }

    pub(super) fn still_holds(&self, pod: PodId) -> bool {
        self.cluster.still_holds(pod)
    }

    fn apply(&mut self, change: Change) {
        self.cluster.apply(&change);
        self.journal.push(change);
    }

    fn ensure_node_id(&mut self, name: &Text) -> NodeId {
        self.node_id(name).unwrap_or_else(|| {
            let id = self.nodes.insert(Seats { name: name.clone(), pods: 0 }) as NodeId;
            self.node_ids.insert(name.clone(), id);
            id
        })
    }

    fn free_node_id(&mut self, id: NodeId) {
        if self.nodes[id as usize].pods == 0 && self.cluster.node(id).is_none() {
            self.node_ids.remove(&self.nodes.remove(id as usize).name);
        }
    }
}
