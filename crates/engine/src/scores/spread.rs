//! Topology spread constraints with `ScheduleAnyway`.

use super::{Points, per_pod};
use crate::cluster::Subject;

pub(super) fn points(pod: Subject<'_>) -> Points {
    let (census, fleet) = (&pod.cluster.census, &pod.cluster.fleet);
    let (mut points, mut keyless) = (Points::new(), None);
    for (spread, tally) in pod.needs.shape.spread.iter().zip(&pod.needs.spread).filter(|(spread, _)| !spread.required) {
        // As in kube-scheduler, a pod weighs more where there are more domains that it could have gone to.
        let weight = (census.floor(*tally).0 + 2).ilog2();
        points.extend(per_pod(pod, *tally, -i64::from(weight)));
        *keyless.get_or_insert_default() |= pod.eligible() - fleet.keyed(&spread.term.key);
    }
    // A node that is in no domain comes after all that are.
    let worst = points.iter().map(|(_, points)| points).sum::<i64>() - 1;
    points.extend(keyless.map(|nodes| (nodes, worst)));
    points
}
