//! Required pod affinity and anti-affinity.

use crate::cluster::Subject;
use crate::{NodeId, NodeSet, Text};

/// Above this many domains, the nodes near a pod's company are easier to come across than to gather.
const FEW_DOMAINS: usize = 64;

pub(super) fn has_company(pod: Subject<'_>, node: NodeId) -> bool {
    pod.needs.affinity.iter().all(|tally| pod.near(*tally, node).is_some_and(|count| count > 0 || is_first(pod)))
}

/// The first of a set of pods that want only each other may go in any domain, or none of them would ever start.
fn is_first(pod: Subject<'_>) -> bool {
    pod.needs.affinity.iter().all(|tally| pod.is_in(*tally) && pod.cluster.census.tallies[*tally].by_domain.is_empty())
}

pub(super) fn avoids_others(pod: Subject<'_>, node: NodeId) -> bool {
    pod.needs.anti_affinity.iter().all(|tally| pod.near(*tally, node).unwrap_or(0) == 0)
}

pub(super) fn is_not_shunned(pod: Subject<'_>, node: NodeId) -> bool {
    pod.shunners().all(|tally| pod.near(tally, node).unwrap_or(0) == 0)
}

/// A few nodes, outside which the pod has no company.
pub(crate) fn shortlist(pod: Subject<'_>) -> Option<NodeSet> {
    let (tallies, fleet) = (&pod.cluster.census.tallies, &pod.cluster.fleet);
    let tally = *pod
        .needs
        .affinity
        .iter()
        .find(|tally| tallies[**tally].by_domain.len() <= FEW_DOMAINS)
        .filter(|_| !is_first(pod))?;
    Some(
        tallies[tally]
            .by_domain
            .keys()
            .fold(NodeSet::new(), |nodes, domain| nodes | fleet.nodes_in(&tallies.key(tally).key, *domain)),
    )
}

/// A topology key in each of whose domains there can be only one of all such pods.
pub(crate) fn mutual_exclusion<'a, P: Iterator<Item = Subject<'a>>>(pods: impl Fn() -> P) -> Option<&'a Text> {
    let first = pods().next()?;
    let binds_all = |tally: &&_| pods().all(|pod| pod.needs.anti_affinity.contains(tally) && pod.is_in(**tally));
    first.needs.anti_affinity.iter().find(binds_all).map(|tally| &first.cluster.census.tallies.key(*tally).key)
}

/// The topology keys in which this pod, the first of its set, chooses the domain for all.
pub(crate) fn self_attractions(pod: Subject<'_>) -> impl Iterator<Item = &Text> {
    let own = pod.needs.affinity.iter().filter(move |_| is_first(pod));
    own.map(move |tally| &pod.cluster.census.tallies.key(*tally).key)
}
