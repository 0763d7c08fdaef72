//! Required node affinity, and the terms that preferences and volumes share with it.

use crate::cluster::Fleet;
use crate::{NodeSet, NodeTerm, NodeTerms, Operator, Requirement, Selection};

pub(super) fn narrow(fleet: &Fleet, selection: &Selection, nodes: &mut NodeSet) {
    if let Some(terms) = &selection.affinity {
        *nodes = matching(fleet, terms, nodes);
    }
}

pub(crate) fn matching(fleet: &Fleet, terms: &NodeTerms, among: &NodeSet) -> NodeSet {
    terms.any_of.iter().fold(NodeSet::new(), |found, term| found | matching_term(fleet, term, among))
}

pub(crate) fn matching_term(fleet: &Fleet, term: &NodeTerm, among: &NodeSet) -> NodeSet {
    let mut nodes = among.clone();
    for requirement in &term.names {
        let named: NodeSet = requirement.values.iter().filter_map(|name| fleet.named(name)).collect();
        if requirement.operator == Operator::In { nodes &= named } else { nodes -= named }
    }
    for requirement @ Requirement { key, operator, values } in &term.labels {
        let listed =
            || values.iter().fold(NodeSet::new(), |found, value| found | (&nodes & fleet.labelled(key, value)));
        match operator {
            Operator::In => nodes = listed(),
            Operator::NotIn => nodes -= listed(),
            Operator::Exists => nodes &= fleet.keyed(key),
            Operator::DoesNotExist => nodes -= fleet.keyed(key),
            Operator::Gt | Operator::Lt => {
                nodes = nodes
                    .iter()
                    .filter(|id| fleet.node(*id).is_some_and(|node| requirement.accepts(node.labels.get(key))))
                    .collect();
            }
        }
    }
    nodes
}
