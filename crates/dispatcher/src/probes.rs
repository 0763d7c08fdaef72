//! Where to serve health and metrics, and the metrics that are read off the overview.

use muster_telemetry::metrics::meter;
use muster_telemetry::probes;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::state::Overview;

/// A place to answer at.
pub struct Probe {
    /// Where.
    pub listener: TcpListener,
    /// Whether to serve `/livez`, `/readyz` and `/healthz`.
    pub health: bool,
    /// Whether to serve `/metrics`.
    pub metrics: bool,
}

impl Probe {
    /// Answers for ever.
    pub async fn serve(self) {
        let pages = [self.health.then(probes::health), self.metrics.then(probes::metrics)];
        probes::serve(
            self.listener,
            pages.into_iter().flatten().reduce(|all, more| all.merge(more)).unwrap_or_default(),
        )
        .await;
    }
}

type Reading = (&'static str, &'static str, fn(&Overview) -> u64);

const GAUGES: [Reading; 5] = [
    ("muster.scheduling", "Whether this dispatcher leads and has listed the cluster", |it| it.ready.into()),
    ("muster.shards", "Shards connected", |it| it.shards.len() as u64),
    ("muster.units.waiting", "Lone pods and trees of groups that want a place", |it| it.waiting as u64),
    ("muster.units.in_line", "Those of them that wait only for a shard", |it| it.in_line as u64),
    ("muster.holds", "Holds and reservations", |it| it.holds as u64),
];

const COUNTERS: [Reading; 4] = [
    ("muster.proposals", "Placements that shards have proposed", |it| it.totals.proposals),
    ("muster.conflicts", "Those of them that no longer fitted", |it| it.totals.conflicts),
    ("muster.pods.bound", "Pods bound", |it| it.totals.bound),
    ("muster.pods.preempted", "Pods preempted", |it| it.totals.preempted),
];

pub(crate) fn publish(overview: &watch::Sender<Overview>) {
    for (name, description, read) in GAUGES {
        let (meter, overview) = (meter(), overview.subscribe());
        let gauge = meter.u64_observable_gauge(name).with_description(description);
        gauge.with_callback(move |it| it.observe(read(&overview.borrow()), &[])).build();
    }
    for (name, description, read) in COUNTERS {
        let (meter, overview) = (meter(), overview.subscribe());
        let counter = meter.u64_observable_counter(name).with_description(description);
        counter.with_callback(move |it| it.observe(read(&overview.borrow()), &[])).build();
    }
}
