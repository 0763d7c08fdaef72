//! Where a pod's volumes can be reached, attached and bound.

use super::matching;
use crate::cluster::{Fleet, Subject};
use crate::{NodeId, NodeSet, Selection};

pub(super) fn narrow(fleet: &Fleet, selection: &Selection, nodes: &mut NodeSet) {
    for terms in &selection.volumes {
        *nodes = matching(fleet, terms, nodes);
    }
}

/// A volume that the node has already takes no further slot.
pub(super) fn can_attach(pod: Subject<'_>, node: NodeId) -> bool {
    let present = &pod.cluster.usage(node).attachments;
    let new = || pod.needs.shape.storage.attachments.iter().filter(|volume| !present.contains_key(*volume));
    new().all(|volume| {
        let limit = pod.cluster.node(node).and_then(|node| node.attach_limits.get(&volume.driver));
        limit.is_none_or(|limit| {
            present.keys().chain(new()).filter(|other| other.driver == volume.driver).count() as i64 <= *limit
        })
    })
}

pub(super) fn can_bind(pod: Subject<'_>, node: NodeId) -> bool {
    pod.cluster.supplies.choose(&pod.cluster.fleet, &pod.needs.shape.storage.open_claims, node).is_some()
}
