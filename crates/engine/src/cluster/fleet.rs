//! The nodes, indexed by what selects them: labels, taints and cordons.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use slab::Slab;

use crate::{Node, NodeId, NodeSet, Taint, Text};

static NO_NODES: LazyLock<NodeSet> = LazyLock::new(NodeSet::new);

/// Names one value of a label key. Dense within the key, and reused.
pub(crate) type DomainId = u32;

/// The nodes that have a label key, by its value.
#[derive(Default)]
pub(crate) struct Topology {
    pub nodes: NodeSet,
    by_value: HashMap<Text, DomainId>,
    by_node: HashMap<NodeId, DomainId>,
    domains: Slab<Domain>,
}

pub(crate) struct Domain {
    pub value: Text,
    pub nodes: NodeSet,
}

impl Topology {
    pub(crate) fn domain(&self, id: DomainId) -> &Domain {
        &self.domains[id as usize]
    }

    pub(crate) fn domain_of(&self, node: NodeId) -> Option<DomainId> {
        self.by_node.get(&node).copied()
    }

    pub(crate) fn has_domain(&self, id: DomainId) -> bool {
        self.domains.contains(id as usize)
    }

    pub(crate) fn domains(&self) -> impl Iterator<Item = (DomainId, &Domain)> {
        self.domains.iter().map(|(id, domain)| (id as DomainId, domain))
    }

    fn add(&mut self, node: NodeId, value: &Text) {
        let new = || self.domains.insert(Domain { value: value.clone(), nodes: NodeSet::new() }) as DomainId;
        let id = *self.by_value.entry(value.clone()).or_insert_with(new);
        self.domains[id as usize].nodes.insert(node);
        self.nodes.insert(node);
        self.by_node.insert(node, id);
    }

    fn remove(&mut self, node: NodeId, value: &Text) {
        let id = self.by_value[value] as usize;
        self.domains[id].nodes.remove(node);
        self.nodes.remove(node);
        self.by_node.remove(&node);
        if self.domains[id].nodes.is_empty() {
            self.domains.remove(id);
            self.by_value.remove(value);
        }
    }
}

#[derive(Default)]
pub(crate) struct Fleet {
    nodes: Vec<Option<Arc<Node>>>,
    all: NodeSet,
    cordoned: NodeSet,
    by_name: HashMap<Text, NodeId>,
    by_key: HashMap<Text, Topology>,
    by_taint: BTreeMap<Taint, NodeSet>,
}

impl Fleet {
    pub(crate) fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        self.nodes.get(id as usize)?.as_ref()
    }

    pub(crate) fn all(&self) -> &NodeSet {
        &self.all
    }

    pub(crate) fn cordoned(&self) -> &NodeSet {
        &self.cordoned
    }

    pub(crate) fn taints(&self) -> impl Iterator<Item = (&Taint, &NodeSet)> {
        self.by_taint.iter()
    }

    /// `None` if no node has the key.
    pub(crate) fn topology(&self, key: &str) -> Option<&Topology> {
        self.by_key.get(key)
    }

    pub(crate) fn labelled(&self, key: &str, value: &str) -> &NodeSet {
        let domain = self.topology(key).and_then(|topology| Some(topology.domain(*topology.by_value.get(value)?)));
        domain.map_or(&NO_NODES, |domain| &domain.nodes)
    }

    pub(crate) fn domain_of(&self, node: NodeId, key: &str) -> Option<DomainId> {
        self.topology(key)?.domain_of(node)
    }

    /// The nodes that have the key, whatever its value.
    pub(crate) fn keyed(&self, key: &str) -> &NodeSet {
        self.topology(key).map_or(&NO_NODES, |topology| &topology.nodes)
    }

    pub(crate) fn nodes_in(&self, key: &str, domain: DomainId) -> &NodeSet {
        self.topology(key).map_or(&NO_NODES, |topology| &topology.domain(domain).nodes)
    }

    pub(crate) fn named(&self, name: &str) -> Option<NodeId> {
        self.by_name.get(name).copied()
    }

    pub(super) fn set(&mut self, id: NodeId, node: Option<&Arc<Node>>) {
        if self.nodes.len() <= id as usize {
            self.nodes.resize(id as usize + 1, None);
        }
        if let Some(old) = std::mem::replace(&mut self.nodes[id as usize], node.cloned()) {
            self.unindex(id, &old);
        }
        let Some(node) = node else { return };
        self.all.insert(id);
        self.by_name.insert(node.name.clone(), id);
        self.cordoned.extend(node.cordoned.then_some(id));
        for (key, value) in &node.labels {
            self.by_key.entry(key.clone()).or_default().add(id, value);
        }
        for taint in &node.taints {
            self.by_taint.entry(taint.clone()).or_default().insert(id);
        }
    }

    fn unindex(&mut self, id: NodeId, node: &Node) {
        self.all.remove(id);
        self.by_name.remove(&node.name);
        self.cordoned.remove(id);
        for (key, value) in &node.labels {
            let Some(topology) = self.by_key.get_mut(key) else { continue };
            topology.remove(id, value);
            if topology.nodes.is_empty() {
                self.by_key.remove(key);
            }
        }
        for taint in &node.taints {
            if self.by_taint.get_mut(taint).is_some_and(|nodes| nodes.remove(id) && nodes.is_empty()) {
                self.by_taint.remove(taint);
            }
        }
    }
}
