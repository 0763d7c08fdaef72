//! The hard rules. Each is one function in one of the two tables below, and serves the search, the dispatcher's
//! check and the explanation of a refusal alike.

mod locks;
mod node_affinity;
mod node_selector;
mod pod_affinity;
mod spread;
mod taints;
mod volumes;

use std::collections::BTreeMap;

pub(crate) use self::locks::share_a_port;
pub(crate) use self::node_affinity::{matching, matching_term};
pub(crate) use self::pod_affinity::{mutual_exclusion, self_attractions, shortlist};
use crate::cluster::{Fleet, Subject};
use crate::{Exclusion, NodeId, NodeSet, Rule, Selection};

/// Takes the nodes that it forbids out of a set.
type NodeRule = fn(&Fleet, &Selection, &mut NodeSet);

/// Says whether the pod may join what is on the node and around it.
type PodRule = fn(Subject<'_>, NodeId) -> bool;

/// The rules that depend on nodes alone. The cluster keeps their result for each selection.
const NODE_RULES: [(Rule, NodeRule); 5] = [
    (Rule::NodeSelector, node_selector::narrow),
    (Rule::NodeAffinity, node_affinity::narrow),
    (Rule::Cordon, taints::cordon),
    (Rule::Taint, taints::narrow),
    (Rule::VolumeAffinity, volumes::narrow),
];

/// The rules that depend on other pods. They are asked about each node that has the resources.
const POD_RULES: [(Rule, PodRule); 8] = [
    (Rule::HostPort, locks::ports_are_free),
    (Rule::PodAffinity, pod_affinity::has_company),
    (Rule::PodAntiAffinity, pod_affinity::avoids_others),
    (Rule::OthersAntiAffinity, pod_affinity::is_not_shunned),
    (Rule::Spread, spread::stays_even),
    (Rule::VolumeInUse, locks::volumes_are_free),
    (Rule::AttachLimit, volumes::can_attach),
    (Rule::VolumeBinding, volumes::can_bind),
];

pub(crate) fn select(fleet: &Fleet, selection: &Selection, mut nodes: NodeSet) -> NodeSet {
    NODE_RULES.iter().for_each(|(_, narrow)| narrow(fleet, selection, &mut nodes));
    nodes
}

pub(crate) fn select_ignoring_cordons(fleet: &Fleet, selection: &Selection, mut nodes: NodeSet) -> NodeSet {
    NODE_RULES
        .iter()
        .filter(|(rule, _)| *rule != Rule::Cordon)
        .for_each(|(_, narrow)| narrow(fleet, selection, &mut nodes));
    nodes
}

pub(crate) fn allow(pod: Subject<'_>, node: NodeId) -> bool {
    POD_RULES.iter().all(|(_, allows)| allows(pod, node))
}

/// Whether a pod that is already on the node could not now start there, for what has been put beside it.
pub(crate) fn is_crowded_out(pod: Subject<'_>, node: NodeId) -> bool {
    let (cluster, requests) = (pod.cluster, &pod.needs.requests);
    (cluster.usage(node).free.is_overdrawn(requests) && cluster.unheld(node).is_overdrawn(requests))
        || locks::are_contested(pod, node)
}

/// Whether placing other pods can open nodes to this one. For every other pod it can only close them.
pub(crate) fn depends_on_order(pod: Subject<'_>) -> bool {
    !pod.needs.affinity.is_empty() || pod.needs.shape.spread.iter().any(|spread| spread.required)
}

/// Whether resources and the node rules are all that decide where this pod may go, and all that it changes for others.
pub(crate) fn is_solitary(pod: Subject<'_>) -> bool {
    let (shape, crowds) = (&pod.needs.shape, &pod.member.crowds);
    !depends_on_order(pod)
        && crowds.is_empty()
        && shape.anti_affinity.is_empty()
        && shape.ports.is_empty()
        && shape.storage == Default::default()
}

/// When something last happened that could help the pod on a node where nothing did. `None` if nothing could.
pub(crate) fn last_stirred(pod: Subject<'_>) -> Option<u64> {
    let (cluster, needs) = (pod.cluster, pod.needs);
    let tallies = &cluster.census.tallies;
    let company = needs.affinity.iter().chain(spread::required(pod).map(|(_, tally)| tally));
    let company = company.map(|tally| tallies[*tally].grew_at.max(tallies[*tally].shrank_at));
    let rivals = needs.anti_affinity.iter().copied().chain(pod.shunners()).map(|tally| tallies[tally].shrank_at);
    let by_pods = company.chain(rivals).max().map(|time| time.max(cluster.fleet_changed_at));
    let storage = &needs.shape.storage;
    by_pods
        .max((!storage.sole_claims.is_empty() || !storage.open_claims.is_empty()).then_some(cluster.storage_freed_at))
}

/// What keeps `pod` off `nodes`, the widest cause first. A node counts for the first rule that forbids it.
pub(crate) fn exclusions(pod: Subject<'_>, mut nodes: NodeSet) -> Vec<Exclusion> {
    let Subject { cluster, needs, .. } = pod;
    let mut found = Vec::new();
    for (rule, narrow) in NODE_RULES {
        let before = nodes.len();
        narrow(&cluster.fleet, &needs.shape.selection, &mut nodes);
        found.push((rule, (before - nodes.len()) as u32));
    }
    let (mut lacking, mut refusals) = (BTreeMap::new(), POD_RULES.map(|(rule, _)| (rule, 0)));
    for node in &nodes {
        cluster
            .usage(node)
            .free
            .lacking(&needs.requests)
            .for_each(|resource| *lacking.entry(resource).or_insert(0) += 1);
        if let Some(index) = POD_RULES.iter().take_while(|_| pod.fits(node)).position(|(_, allows)| !allows(pod, node))
        {
            refusals[index].1 += 1;
        }
    }
    found.extend(
        lacking
            .into_iter()
            .map(|(id, nodes)| (Rule::Resource(cluster.catalog.name(id).clone()), nodes))
            .chain(refusals),
    );
    found.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
    found.into_iter().filter(|(_, nodes)| *nodes > 0).map(|(rule, nodes)| Exclusion { rule, nodes }).collect()
}
