//! Preferred node affinity.

use super::Points;
use crate::cluster::Subject;
use crate::rules::matching_term;

pub(super) fn points(pod: Subject<'_>) -> Points {
    let preferences = pod.needs.shape.preferred_nodes.iter();
    preferences.map(|it| (matching_term(&pod.cluster.fleet, &it.term, pod.eligible()), it.weight.into())).collect()
}
