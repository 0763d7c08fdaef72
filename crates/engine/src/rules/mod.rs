//! The hard rules. Each is a function that takes the nodes that it forbids out of a set.
//!
//! That one form serves three ends: on all nodes it finds candidates, on one node it checks a proposal, and the
//! number of nodes that it removes explains a refusal.

mod node_selector;
mod taints;

use std::collections::BTreeMap;

use crate::cluster::Fleet;
use crate::{Cluster, Exclusion, NodeSet, Pod, Rule, Selection};

type NodeRule = fn(&Fleet, &Selection, &mut NodeSet);

/// The rules that depend on nodes alone. The cluster keeps their result for each selection.
const NODE_RULES: [(Rule, NodeRule); 3] =
    [(Rule::NodeSelector, node_selector::narrow), (Rule::Cordon, taints::cordon), (Rule::Taint, taints::narrow)];

pub(crate) fn select(fleet: &Fleet, selection: &Selection, mut nodes: NodeSet) -> NodeSet {
    NODE_RULES.iter().for_each(|(_, narrow)| narrow(fleet, selection, &mut nodes));
    nodes
}

/// What keeps `pod` off `nodes`, the widest cause first. A node counts for the first rule that forbids it.
pub(crate) fn exclusions(cluster: &Cluster, pod: Pod, mut nodes: NodeSet) -> Vec<Exclusion> {
    let needs = cluster.needs(pod.shape);
    let mut found = Vec::new();
    for (rule, narrow) in NODE_RULES {
        let before = nodes.len();
        narrow(&cluster.fleet, &needs.shape.selection, &mut nodes);
        found.push(Exclusion { rule, nodes: (before - nodes.len()) as u32 });
    }
    let mut lacking = BTreeMap::new();
    for resource in nodes.iter().flat_map(|node| cluster.usage(node).free.lacking(&needs.requests)) {
        *lacking.entry(resource).or_insert(0) += 1;
    }
    found.extend(
        lacking
            .into_iter()
            .map(|(id, nodes)| Exclusion { rule: Rule::Resource(cluster.catalog.name(id).clone()), nodes }),
    );
    found.retain(|exclusion| exclusion.nodes > 0);
    found.sort_by(|a, b| (b.nodes, &a.rule).cmp(&(a.nodes, &b.rule)));
    found
}
