//! The one task that owns the state machine: it feeds it events and carries out its actions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_client::Client;
use muster_config::Config;
use muster_proto::Wire;
use muster_proto::shard::{self, to_shard};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tracing::Span;

use crate::link::Outbox;
use crate::perform::{consult, perform};
use crate::state::{Action, Dispatcher, Event, Overview, ShardEvent, ShardId, ToShard};

/// Watches wait once this many inputs are unread.
const BACKLOG: usize = 256;
const BETWEEN_OVERVIEWS: Duration = Duration::from_millis(250);

pub(crate) enum Input {
    Events(Vec<Event>),
    Connected { shard: ShardId, name: String, sub_clusters: Vec<String>, outbox: Outbox },
}

pub(crate) type Inputs = mpsc::Sender<Input>;

pub(crate) fn channel() -> (Inputs, mpsc::Receiver<Input>) {
    mpsc::channel(BACKLOG)
}

struct Link {
    name: String,
    outbox: Outbox,
    /// Covers the batch that the shard is deciding.
    span: Span,
}

struct Executor {
    config: Arc<Config>,
    state: Dispatcher,
    links: HashMap<ShardId, Link>,
    client: Client,
    inputs: Inputs,
    writes: JoinSet<()>,
}

pub(crate) async fn run(
    client: Client,
    config: Arc<Config>,
    inputs: Inputs,
    mut inbox: mpsc::Receiver<Input>,
    overview: watch::Sender<Overview>,
) {
    // Each start is a new term, and later than the last.
    let state = Dispatcher::new(Arc::clone(&config), jiff::Timestamp::now().as_millisecond(), Instant::now());
    let mut executor = Executor { config, state, links: HashMap::new(), client, inputs, writes: JoinSet::new() };
    let (mut received, mut next_overview) = (Vec::new(), Instant::now());
    loop {
        let deadline = executor.state.deadline().map_or(next_overview, |deadline| deadline.min(next_overview));
        let _ = tokio::time::timeout_at(deadline.into(), inbox.recv_many(&mut received, BACKLOG)).await;
        let (now, was_ready) = (Instant::now(), executor.state.is_ready());
        received.drain(..).for_each(|input| executor.receive(now, input));
        if executor.state.is_ready() && !was_ready {
            tracing::info!("the cluster is listed; scheduling");
        }
        executor.state.advance(now).into_iter().for_each(|action| executor.carry_out(action));
        while executor.writes.try_join_next().is_some() {}
        if now >= next_overview {
            overview.send_replace(executor.state.overview());
            next_overview = now + BETWEEN_OVERVIEWS;
            // The Lease is renewed on this task, however full the inbox is.
            tokio::task::yield_now().await;
        }
    }
}

impl Executor {
    fn receive(&mut self, now: Instant, input: Input) {
        match input {
            Input::Connected { shard, name, sub_clusters, outbox } => {
                let joined =
                    ShardEvent::Joined(name.as_str().into(), sub_clusters.into_iter().map(Into::into).collect());
                tracing::info!(shard = name, "a shard joined");
                self.links.insert(shard, Link { name, outbox, span: Span::none() });
                self.state.handle(now, Event::Shard(shard, joined));
            }
            Input::Events(events) => {
                for event in events {
                    if let Event::Shard(shard, ShardEvent::Decided { outcomes, .. }) = &event
                        && let Some(link) = self.links.get_mut(shard)
                    {
                        link.span = Span::none();
                        let placed =
                            outcomes.iter().filter(|it| matches!(it, muster_engine::Outcome::Placed(_))).count();
                        tracing::debug!(shard = link.name, placed, refused = outcomes.len() - placed, "decided");
                    }
                    self.state.handle(now, event);
                }
            }
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Send(shard, message) => {
                if let Some(link) = self.links.get_mut(&shard) {
                    link.send(message, &self.config);
                }
            }
            Action::Disconnect(shard) => {
                if let Some(link) = self.links.remove(&shard) {
                    tracing::warn!(shard = link.name, "a shard left");
                }
            }
            Action::Write(job, call) => {
                let client = self.client.clone();
                self.spawn(async move { Event::Written(job, perform(&client, call).await) });
            }
            Action::Consult(set, addresses, request) => {
                self.spawn(async move { Event::Advised(set, consult(addresses, request).await) });
            }
        }
    }

    fn spawn(&mut self, work: impl Future<Output = Event> + Send + 'static) {
        let inputs = self.inputs.clone();
        self.writes.spawn(async move { _ = inputs.send(Input::Events(vec![work.await])).await });
    }
}

impl Link {
    fn send(&mut self, message: ToShard, config: &Config) {
        let message = match message {
            ToShard::Delta { epoch, sequence, changes } => {
                to_shard::Message::Delta(shard::Delta { epoch, sequence, changes: changes.to_wire() })
            }
            ToShard::Batch { units, lane } => {
                self.span = tracing::info_span!(
                    "dispatch",
                    otel.kind = "client",
                    shard = self.name,
                    units = units.len(),
                    k8s.cluster.name = config.tracer.cluster_name,
                    idc = config.tracer.idc_name
                );
                let traceparent = muster_telemetry::traceparent(&self.span);
                to_shard::Message::Batch(shard::Batch { units: units.to_wire(), lane: lane.to_wire(), traceparent })
            }
        };
        self.outbox.send(shard::ToShard { message: Some(message) });
    }
}
