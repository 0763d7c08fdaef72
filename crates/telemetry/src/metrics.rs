//! Instruments, which serve Prometheus and OTLP alike. A label's value is never a user's text.

use std::sync::OnceLock;
use std::time::Duration;

pub use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, Meter};

const BUCKETS: [f64; 12] = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 1.0, 5.0, 30.0, 300.0, 3600.0];

/// Makes Muster's instruments.
pub fn meter() -> Meter {
    opentelemetry::global::meter("muster")
}

/// A histogram of durations, which counts too.
pub struct Timer {
    name: &'static str,
    description: &'static str,
    histogram: OnceLock<Histogram<f64>>,
}

impl Timer {
    /// Prometheus shows the name with `_` for `.`, and `_seconds` after it.
    pub const fn new(name: &'static str, description: &'static str) -> Self {
        Self { name, description, histogram: OnceLock::new() }
    }

    /// Counts one.
    pub fn record<const N: usize>(&self, took: Duration, labels: [(&'static str, &'static str); N]) {
        let make = || {
            let meter = meter();
            let histogram = meter.f64_histogram(self.name).with_description(self.description);
            histogram.with_unit("s").with_boundaries(BUCKETS.into()).build()
        };
        self.histogram
            .get_or_init(make)
            .record(took.as_secs_f64(), &labels.map(|(key, value)| KeyValue::new(key, value)));
    }
}
