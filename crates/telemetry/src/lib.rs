//! Logs, traces, metrics and probes, set up once for the process.
//!
//! Logs go to standard error, filtered by `RUST_LOG`. Spans and metrics are exported by OTLP once the standard
//! `OTEL_*` variables ask for it; until then spans cost next to nothing.

mod logs;
pub mod metrics;
pub mod probes;
mod sampling;
mod traces;

use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Level;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub use crate::traces::{TRACEPARENT, continue_trace, current_traceparent, outgoing_traceparent, record_span};

/// A setting that makes no sense.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot export as the OTEL_* variables ask: {0}")]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
    #[error("cannot set up metrics: {0}")]
    Metrics(#[from] opentelemetry_sdk::error::OTelSdkError),
    #[error("cannot read RUST_LOG: {0}")]
    Filter(#[from] tracing_subscriber::filter::ParseError),
}

/// Sends the last spans and metrics when dropped.
pub struct Telemetry(Option<SdkTracerProvider>, SdkMeterProvider);

impl Drop for Telemetry {
    fn drop(&mut self) {
        let outcomes = [self.0.as_ref().map_or(Ok(()), SdkTracerProvider::shutdown), self.1.shutdown()];
        if let Some(error) = outcomes.into_iter().find_map(Result::err) {
            tracing::warn!(%error, "the last telemetry was not exported");
        }
    }
}

/// Installs the process's subscriber and meters. Call it once, inside a tokio runtime.
pub fn init(service: &str, default_level: Level, json_logs: bool) -> Result<Telemetry, Error> {
    let named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
    let resource = if named { Resource::builder() } else { Resource::builder().with_service_name(service.to_owned()) };
    let resource = resource.build();

    let spans = is_exported("TRACES").then(|| SpanExporter::builder().build()).transpose()?;
    let tracers = spans.map(|spans| {
        let tracers = SdkTracerProvider::builder().with_resource(resource.clone()).with_batch_exporter(spans);
        if variable("OTEL_TRACES_SAMPLER").is_some() { tracers } else { tracers.with_sampler(sampling::sampler()) }
            .build()
    });
    let traces = tracers.as_ref().map(|provider| {
        opentelemetry::global::set_tracer_provider(provider.clone());
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("muster"));
        let lean = layer.with_location(false).with_threads(false).with_tracked_inactivity(false);
        lean.with_filter(Targets::new().with_target("muster", Level::INFO))
    });
    tracing_subscriber::registry().with(logs::layer(default_level, json_logs)?).with(traces).init();

    let scraped = opentelemetry_prometheus::exporter().scope_info_enabled(false).without_target_info();
    let mut meters = SdkMeterProvider::builder()
        .with_resource(resource)
        .with_reader(scraped.with_registry(prometheus::default_registry().clone()).build()?);
    if is_exported("METRICS") {
        meters = meters.with_periodic_exporter(MetricExporter::builder().build()?);
    }
    let meters = meters.build();
    opentelemetry::global::set_meter_provider(meters.clone());
    Ok(Telemetry(tracers, meters))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_exported(signal: &str) -> bool {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return false;
    }
    match variable(&format!("OTEL_{signal}_EXPORTER")) {
        Some(exporters) => exporters.split(',').any(|exporter| exporter.trim() == "otlp"),
        None => variable("OTEL_EXPORTER_OTLP_ENDPOINT")
            .or(variable(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")))
            .is_some(),
    }
}
