//! The default sampler. It traces every workload until they come too fast, so that tracing has a bounded cost.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use opentelemetry::trace::{Link, SpanKind, TraceId};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{Sampler, SamplingResult, ShouldSample};

const BETWEEN_TRACES: Duration = Duration::from_millis(200);
const BURST: u32 = 25;

/// Holds the time at which it will have forgotten all traces so far.
#[derive(Clone, Debug)]
struct Paced(Arc<Mutex<Instant>>);

/// A trace that a caller has begun is sampled if the caller says so.
pub(crate) fn sampler() -> Sampler {
    Sampler::ParentBased(Box::new(Paced(Arc::new(Instant::now().into()))))
}

impl Paced {
    fn admits(&self, now: Instant) -> bool {
        let Ok(mut clear_at) = self.0.lock() else { return false };
        let admits = *clear_at < now + BURST * BETWEEN_TRACES;
        if admits {
            *clear_at = now.max(*clear_at) + BETWEEN_TRACES;
        }
        admits
    }
}

impl ShouldSample for Paced {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        let verdict = if self.admits(Instant::now()) { Sampler::AlwaysOn } else { Sampler::AlwaysOff };
        verdict.should_sample(parent, trace, name, kind, attributes, links)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_one_burst_and_then_five_traces_a_second() {
        let start = Instant::now();
        let paced = Paced(Arc::new(start.into()));
        let admitted = |second| (0..100).filter(|_| paced.admits(start + Duration::from_secs(second))).count();
        assert_eq!([0, 1, 2, 60].map(admitted), [25, 5, 5, 25]);
    }
}
