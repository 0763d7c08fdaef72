//! The model of a cluster: its nodes, the shapes in use, and which pod is where.

mod fleet;
mod shared;

use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use self::fleet::{DomainId, Fleet};
use self::shared::{Handle, Shared};
use crate::resources::{Amounts, Catalog, Room};
use crate::{Node, NodeId, NodeSet, Pod, PodId, Selection, Shape, ShapeId, Text, rules};

/// One step in the life of a cluster. A replica that applies the same steps is the same.
///
/// A shape is put before any pod uses it, and removed after the last has gone. A pod may occupy a node that has
/// not been put, or has been removed: separate watches do not keep in step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Change {
    PutNode(NodeId, Arc<Node>),
    RemoveNode(NodeId),
    PutShape(ShapeId, Arc<Shape>),
    RemoveShape(ShapeId),
    Occupy(Pod, NodeId),
    Vacate(PodId),
}

/// A shape, made ready for matching against nodes.
pub(crate) struct Needs {
    pub shape: Arc<Shape>,
    pub requests: Amounts,
    pub room: Room,
    eligible: Handle,
}

#[derive(Default)]
pub(crate) struct Usage {
    pub allocatable: Amounts,
    pub free: Amounts,
}

/// What is where.
#[derive(Default)]
pub struct Cluster {
    pub(crate) fleet: Fleet,
    pub(crate) catalog: Catalog,
    usage: Vec<Usage>,
    shapes: HashMap<ShapeId, Needs>,
    /// The nodes that each selection allows, kept current as nodes change.
    eligible: Shared<Selection, NodeSet>,
    pods: HashMap<PodId, (Pod, NodeId)>,
}

impl Cluster {
    /// Applies one step.
    ///
    /// # Panics
    ///
    /// If a pod's shape has not been put.
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::PutNode(id, node) => self.set_node(*id, Some(node)),
            Change::RemoveNode(id) => self.set_node(*id, None),
            Change::PutShape(id, shape) => self.put_shape(*id, shape),
            Change::RemoveShape(id) => self.remove_shape(*id),
            Change::Occupy(pod, node) => {
                self.apply(&Change::Vacate(pod.id));
                self.pods.insert(pod.id, (*pod, *node));
                self.count(*pod, *node, 1);
            }
            Change::Vacate(id) => {
                if let Some((pod, node)) = self.pods.remove(id) {
                    self.count(pod, node, -1);
                }
            }
        }
    }

    /// The steps that take an empty cluster to this one.
    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let nodes = self.fleet.all().iter().filter_map(|id| Some(Change::PutNode(id, Arc::clone(self.node(id)?))));
        let shapes = self.shapes.iter().map(|(id, needs)| Change::PutShape(*id, Arc::clone(&needs.shape)));
        nodes.chain(shapes).chain(self.pods.values().map(|(pod, node)| Change::Occupy(*pod, *node)))
    }

    /// The node with this id.
    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.fleet.node(id)
    }

    /// Where a pod is.
    pub fn position(&self, pod: PodId) -> Option<(Pod, NodeId)> {
        self.pods.get(&pod).copied()
    }

    /// Whether every rule lets one more such pod onto the node.
    pub fn admits(&self, pod: Pod, node: NodeId) -> bool {
        let needs = self.needs(pod.shape);
        self.eligible(needs).contains(node) && self.fits(needs, node)
    }

    /// Whether all of these pods could be added, in this order. The cluster is left as it was.
    pub fn admits_all(&mut self, placements: &[(Pod, NodeId)]) -> bool {
        let mut added = 0;
        while let Some((pod, node)) = placements.get(added).filter(|(pod, node)| self.admits(*pod, *node)) {
            self.count(*pod, *node, 1);
            added += 1;
        }
        placements[..added].iter().for_each(|(pod, node)| self.count(*pod, *node, -1));
        added == placements.len()
    }

    /// Whether it is all the same to other pods which of these two is on a node.
    pub fn weigh_alike(&self, a: Pod, b: Pod) -> bool {
        self.needs(a.shape).requests == self.needs(b.shape).requests
    }

    /// Whether the node that a pod occupies is still there for it, and not overfull.
    pub fn still_holds(&self, pod: PodId) -> bool {
        self.position(pod).is_some_and(|(pod, node)| {
            let needs = self.needs(pod.shape);
            self.eligible(needs).contains(node) && !self.usage(node).free.is_overdrawn(&needs.requests)
        })
    }

    /// Whether all `nodes` have the label `key`, with one value.
    pub fn is_one_domain(&self, key: &Text, nodes: impl IntoIterator<Item = NodeId>) -> bool {
        let mut domains = nodes.into_iter().map(|node| self.fleet.domain_of(node, key));
        domains.next().is_none_or(|first| first.is_some() && domains.all(|other| other == first))
    }

    pub(crate) fn needs(&self, shape: ShapeId) -> &Needs {
        &self.shapes[&shape]
    }

    pub(crate) fn eligible(&self, needs: &Needs) -> &NodeSet {
        &self.eligible[needs.eligible]
    }

    pub(crate) fn usage(&self, node: NodeId) -> &Usage {
        &self.usage[node as usize]
    }

    pub(crate) fn fits(&self, needs: &Needs, node: NodeId) -> bool {
        self.usage(node).free.lacking(&needs.requests).next().is_none()
    }

    /// Adds a pod's weight to a node, or takes it off. The search calls this alone, to try pods out.
    pub(crate) fn count(&mut self, pod: Pod, node: NodeId, times: i32) {
        usage_mut(&mut self.usage, node).free.add(&self.shapes[&pod.shape].requests, (-times).into());
    }

    fn set_node(&mut self, id: NodeId, node: Option<&Arc<Node>>) {
        let allocatable = node.map(|node| self.catalog.amounts(&node.allocatable)).unwrap_or_default();
        let usage = usage_mut(&mut self.usage, id);
        usage.free.add(&usage.allocatable, -1);
        usage.free.add(&allocatable, 1);
        usage.allocatable = allocatable;

        self.fleet.set(id, node);
        for (selection, eligible) in self.eligible.iter_mut() {
            let alone = NodeSet::from_iter(node.map(|_| id));
            if rules::select(&self.fleet, selection, alone).is_empty() {
                eligible.remove(id);
            } else {
                eligible.insert(id);
            }
        }
    }

    fn put_shape(&mut self, id: ShapeId, shape: &Arc<Shape>) {
        self.remove_shape(id);
        let requests = self.catalog.amounts(&shape.requests);
        let select = || rules::select(&self.fleet, &shape.selection, self.fleet.all().clone());
        let eligible = self.eligible.acquire(&shape.selection, select);
        self.shapes
            .insert(id, Needs { shape: Arc::clone(shape), room: self.catalog.room(&requests), requests, eligible });
    }

    fn remove_shape(&mut self, id: ShapeId) {
        if let Some(needs) = self.shapes.remove(&id) {
            self.eligible.release(needs.eligible);
        }
    }
}

fn usage_mut(usage: &mut Vec<Usage>, node: NodeId) -> &mut Usage {
    if usage.len() <= node as usize {
        usage.resize_with(node as usize + 1, Usage::default);
    }
    &mut usage[node as usize]
}
