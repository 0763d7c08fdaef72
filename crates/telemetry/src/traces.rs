//! Carrying a trace from one process to another, and through an annotation.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The W3C name under which a span's context travels.
pub const TRACEPARENT: &str = "traceparent";

/// The context of the current span, for a request to carry. It says too whether the trace is sampled.
pub fn outgoing_traceparent() -> Option<String> {
    let mut carrier = HashMap::new();
    Context::map_current(|current| TraceContextPropagator::new().inject_context(current, &mut carrier));
    carrier.remove(TRACEPARENT)
}

/// The same, to be stored. Unset unless the trace is sampled.
pub fn current_traceparent() -> Option<String> {
    Context::map_current(|current| current.span().span_context().is_sampled()).then(outgoing_traceparent)?
}

fn parent(traceparent: &str) -> Context {
    let carrier = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier)
}

/// Makes `span` a child of the span that `traceparent` came from.
pub fn continue_trace(span: Span, traceparent: &str) -> Span {
    if !span.is_disabled() && !traceparent.is_empty() {
        // This fails only where there is no exporter, and then no trace is lost.
        let _ = span.set_parent(parent(traceparent));
    }
    span
}

/// Adds to a trace a span that has just ended.
pub fn record_span(name: &'static str, traceparent: &str, lasted: Duration, attributes: Vec<KeyValue>) {
    let tracer = opentelemetry::global::tracer("muster");
    let span = tracer.span_builder(name).with_start_time(SystemTime::now() - lasted).with_attributes(attributes);
    span.start_with_context(&tracer, &parent(traceparent)).end();
}
