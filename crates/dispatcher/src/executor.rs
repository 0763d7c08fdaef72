//! The one task that owns the state machine: it feeds it events and carries out its actions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_config::Config;
use muster_telemetry::metrics::{KeyValue, Timer};
use muster_telemetry::probes::Unready;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use crate::link::Outbox;
use crate::perform::{Deposed, consult};
use crate::state::{Action, Answer, Call, Dispatcher, Event, Overview, Query, ShardEvent, ShardId, Written};

static WAITS: Timer = Timer::new("muster.pod.wait", "The time from first seeing a pod to seeing it bound");

/// Watches wait once this many inputs are unread.
const BACKLOG: usize = 256;
const BETWEEN_OVERVIEWS: Duration = Duration::from_millis(250);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Input {
    Events(Vec<Event>),
    Connected { shard: ShardId, name: String, sub_clusters: Vec<String>, outbox: Outbox },
    Asked(Query, oneshot::Sender<Answer>),
    Deposed(Deposed),
}

pub(crate) type Inputs = mpsc::Sender<Input>;

pub(crate) fn channel() -> (Inputs, mpsc::Receiver<Input>) {
    mpsc::channel(BACKLOG)
}

struct Link {
    name: String,
    outbox: Outbox,
}

struct Executor<P> {
    config: Arc<Config>,
    state: Dispatcher,
    links: HashMap<ShardId, Link>,
    perform: P,
    inputs: Inputs,
    writes: JoinSet<()>,
    /// The callers that wait for an answer, by ticket.
    askers: slab::Slab<oneshot::Sender<Answer>>,
}

/// After `stop`, it only finishes the binds that have been decided.
pub(crate) async fn run<F: Future<Output = Result<Written, Deposed>> + Send + 'static>(
    perform: impl Fn(Call) -> F,
    config: Arc<Config>,
    epoch: i64,
    (inputs, mut inbox): (Inputs, mpsc::Receiver<Input>),
    overview: &watch::Sender<Overview>,
    stop: &CancellationToken,
) -> Result<(), Deposed> {
    let state = Dispatcher::new(Arc::clone(&config), epoch, Instant::now(), jiff::Timestamp::now());
    let mut executor = Executor {
        config,
        state,
        links: HashMap::new(),
        perform,
        inputs,
        writes: JoinSet::new(),
        askers: slab::Slab::new(),
    };
    let (mut unready, mut stopped) = (Some(Unready::default()), None);
    let (mut received, mut next_overview) = (Vec::new(), Instant::now());
    loop {
        let deadline = executor.state.deadline().map_or(next_overview, |deadline| deadline.min(next_overview));
        let _ = tokio::time::timeout_at(deadline.into(), inbox.recv_many(&mut received, BACKLOG)).await;
        let now = Instant::now();
        received.drain(..).try_for_each(|input| executor.receive(now, input))?;
        if executor.state.is_ready() && unready.take().is_some() {
            tracing::info!("the cluster is listed; scheduling");
        }
        executor.state.advance(now).into_iter().for_each(|action| executor.carry_out(action));
        while executor.writes.try_join_next().is_some() {}
        if stop.is_cancelled() && (executor.state.wind_down() || now > *stopped.get_or_insert(now) + DRAIN_TIMEOUT) {
            return Ok(());
        }
        if now >= next_overview {
            overview.send_replace(executor.state.overview());
            next_overview = now + BETWEEN_OVERVIEWS;
            // The Lease is renewed on this task, however full the inbox is.
            tokio::task::yield_now().await;
        }
    }
}

impl<P: Fn(Call) -> F, F: Future<Output = Result<Written, Deposed>> + Send + 'static> Executor<P> {
    fn receive(&mut self, now: Instant, input: Input) -> Result<(), Deposed> {
        match input {
            Input::Deposed(deposed) => return Err(deposed),
            Input::Connected { shard, name, sub_clusters, outbox } => {
                let joined =
                    ShardEvent::Joined(name.as_str().into(), sub_clusters.into_iter().map(Into::into).collect());
                tracing::info!(shard = name, "a shard joined");
                self.links.insert(shard, Link { name, outbox });
                self.state.handle(now, Event::Shard(shard, joined));
            }
            Input::Asked(query, reply) => {
                self.state.handle(now, Event::Asked(self.askers.insert(reply), Box::new(query)))
            }
            Input::Events(events) => {
                for event in events {
                    if let Event::Shard(shard, ShardEvent::Decided { outcomes, .. }) = &event
                        && let Some(link) = self.links.get(shard)
                    {
                        let placed =
                            outcomes.iter().filter(|it| matches!(it, muster_engine::Outcome::Placed(_))).count();
                        tracing::debug!(shard = link.name, placed, refused = outcomes.len() - placed, "decided");
                    }
                    self.state.handle(now, event);
                }
            }
        }
        Ok(())
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Send(shard, message) => {
                if let Some(link) = self.links.get(&shard) {
                    link.outbox.send(message);
                }
            }
            Action::Disconnect(shard) => {
                if let Some(link) = self.links.remove(&shard) {
                    tracing::warn!(shard = link.name, "a shard left");
                }
            }
            Action::Write(job, call, trace) => {
                let span = trace.map_or_else(Span::none, |trace| {
                    let span =
                        tracing::info_span!("write", otel.name = call.name(), otel.kind = "client", what = %call);
                    muster_telemetry::continue_trace(span, &trace)
                });
                let write = (self.perform)(call).instrument(span);
                self.spawn(async move { Ok(Event::Written(job, write.await?)) });
            }
            Action::Span { name, trace, lasted } => {
                let tracer = &self.config.tracer;
                let place = [("k8s.cluster.name", &tracer.cluster_name), ("idc", &tracer.idc_name)];
                let attributes = place.map(|(key, value)| KeyValue::new(key, value.clone()));
                muster_telemetry::record_span(name, &trace, lasted, attributes.into());
            }
            Action::Waited(took) => WAITS.record(took, []),
            Action::Reply(ticket, answer) => _ = self.askers.remove(ticket).send(answer),
            Action::Consult(set, addresses, request) => {
                self.spawn(async move { Ok(Event::Advised(set, consult(addresses, request).await)) });
            }
        }
    }

    fn spawn(&mut self, work: impl Future<Output = Result<Event, Deposed>> + Send + 'static) {
        let inputs = self.inputs.clone();
        self.writes.spawn(async move {
            _ = inputs.send(work.await.map_or_else(Input::Deposed, |it| Input::Events(vec![it]))).await
        });
    }
}
