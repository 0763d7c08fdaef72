//! What only one pod may have: a host port, a disk that it writes, a ReadWriteOncePod claim.

use crate::cluster::Subject;
use crate::{Lock, NodeId};

pub(super) fn ports_are_free(pod: Subject<'_>, node: NodeId) -> bool {
    pod.needs.shape.ports.iter().all(|lock| rivals(pod, node, lock) == 0)
}

pub(super) fn volumes_are_free(pod: Subject<'_>, node: NodeId) -> bool {
    let storage = &pod.needs.shape.storage;
    storage.disks.iter().all(|lock| rivals(pod, node, lock) == 0)
        && storage.sole_claims.iter().all(|claim| !pod.cluster.sole_claims.contains_key(claim))
}

/// Whether a node can have only one of all such pods.
pub(crate) fn share_a_port<'a, P: Iterator<Item = Subject<'a>>>(pods: impl Fn() -> P) -> bool {
    let mut ports = pods().take(1).flat_map(|first| &first.needs.shape.ports);
    ports.any(|lock| !lock.shared && pods().all(|pod| pod.needs.shape.ports.contains(lock)))
}

/// For a pod that is on the node, and so is its own rival.
pub(super) fn are_contested(pod: Subject<'_>, node: NodeId) -> bool {
    let own = || pod.needs.shape.ports.iter().chain(&pod.needs.shape.storage.disks);
    own().any(|lock| rivals(pod, node, lock) > own().filter(|other| clash(lock, other)).count() as i32)
}

fn clash(a: &Lock, b: &Lock) -> bool {
    a.name == b.name && !(a.shared && b.shared)
}

fn rivals(pod: Subject<'_>, node: NodeId, lock: &Lock) -> i32 {
    let both = [false, true].map(|shared| Lock { name: lock.name.clone(), shared });
    both.iter().filter(|held| clash(lock, held)).filter_map(|held| pod.cluster.usage(node).locks.get(held)).sum()
}
