//! `PreferNoSchedule` taints.

use super::Points;
use crate::Effect;
use crate::cluster::Subject;

pub(super) fn points(pod: Subject<'_>) -> Points {
    let soft = pod.cluster.fleet.taints().filter(|(taint, _)| taint.effect == Effect::PreferNoSchedule);
    soft.filter(|(taint, _)| !pod.needs.shape.selection.tolerates(taint))
        .map(|(_, nodes)| (nodes.clone(), -1))
        .collect()
}
