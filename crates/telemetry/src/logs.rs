//! Log lines, as text or JSON, each with the id of the trace that it is part of.

use std::io::IsTerminal;

use opentelemetry::trace::TraceContextExt;
use tracing::{Event, Level};
use tracing_subscriber::filter::{FilterExt, ParseError, filter_fn};
use tracing_subscriber::fmt::format::{Writer, format};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::{EnvFilter, Layer, Registry};

use crate::variable;

pub(crate) fn layer(default_level: Level, json: bool) -> Result<impl Layer<Registry>, ParseError> {
    // kube logs every failed request, which its callers report with more sense.
    let default = || format!("warn,muster={default_level},kube_client=off");
    let filter = EnvFilter::try_new(variable("RUST_LOG").unwrap_or_else(default))?;
    Ok(tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(!json && std::io::stderr().is_terminal() && variable("NO_COLOR").is_none())
        .event_format(Line { json })
        .with_filter(filter_fn(|metadata| metadata.is_event()).and(filter)))
}

struct Line {
    json: bool,
}

impl<N: for<'a> FormatFields<'a> + 'static> FormatEvent<Registry, N> for Line {
    fn format_event(
        &self,
        context: &FmtContext<'_, Registry, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let write = |out: Writer<'_>| match self.json {
            true => format().json().flatten_event(true).format_event(context, out, event),
            false => format().format_event(context, out, event),
        };
        let span = opentelemetry::Context::map_current(|current| current.span().span_context().clone());
        if !span.is_valid() {
            return write(out);
        }
        let mut line = String::new();
        write(Writer::new(&mut line))?;
        match line.trim_end().strip_suffix('}').filter(|_| self.json) {
            Some(open) => writeln!(out, "{open},\"trace_id\":\"{}\"}}", span.trace_id()),
            None => writeln!(out, "{} trace_id={}", line.trim_end(), span.trace_id()),
        }
    }
}
