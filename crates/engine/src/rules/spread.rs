//! Topology spread constraints with `DoNotSchedule`.

use crate::cluster::{Handle, Subject};
use crate::{NodeId, Spread};

pub(super) fn required(pod: Subject<'_>) -> impl Iterator<Item = (&Spread, &Handle)> {
    pod.needs.shape.spread.iter().zip(&pod.needs.spread).filter(|(spread, _)| spread.required)
}

pub(super) fn stays_even(pod: Subject<'_>, node: NodeId) -> bool {
    required(pod).all(|(spread, tally)| {
        let (domains, lowest) = pod.cluster.census.floor(*tally);
        let lowest = if (domains as i64) < spread.min_domains.into() { 0 } else { lowest };
        pod.near(*tally, node).is_some_and(|count| count + i32::from(pod.is_in(*tally)) - lowest <= spread.max_skew)
    })
}
