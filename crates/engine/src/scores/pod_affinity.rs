//! Preferred pod affinity and anti-affinity: the pod's own, and that of the pods that are there already.

use super::{Points, per_pod};
use crate::cluster::{Counts, Subject};

pub(super) fn points(pod: Subject<'_>) -> Points {
    let own = pod.needs.preferred_pods.iter().copied().zip(pod.needs.shape.preferred_pods.iter().map(|it| it.weight));
    let others = pod.cluster.census.watchers(pod.member).filter_map(|(tally, counts)| match counts {
        Counts::Seekers(weight) => Some((tally, *weight)),
        _ => None,
    });
    own.chain(others).flat_map(|(tally, weight)| per_pod(pod, tally, weight.into())).collect()
}
