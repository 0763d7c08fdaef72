//! The real state machine and engine on a virtual clock, with an API server in memory that answers at once.

pub(crate) mod server;
mod stubbed;

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_client::Key;
use muster_config::Config;
use muster_engine::{Planner, Quantities, Text};
use serde_json::Value;

use self::server::Server;
pub use self::server::key_of;
pub use self::stubbed::drain_over_grpc;
pub use crate::state::Totals;
use crate::state::{Action, Call, Dispatcher, Event, Seen, ShardEvent, ShardId, ToShard, Written};
use crate::view::Phase;

/// A change in who has what.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Happening {
    NodeAdded { node: Text, allocatable: Quantities },
    Seated { pod: Key, node: Text, requests: Quantities },
    Evicted { pod: Key },
}

/// A shard with no stream.
#[derive(Default)]
pub(crate) struct Shard {
    planner: Planner,
    sequence: u64,
}

impl Shard {
    pub(crate) fn take(&mut self, message: ToShard) -> Option<ShardEvent> {
        match message {
            ToShard::Delta { sequence, changes, .. } => {
                assert_eq!(sequence, self.sequence, "a delta is missing");
                self.sequence += changes.len() as u64;
                changes.iter().for_each(|change| self.planner.apply(change));
                None
            }
            ToShard::Batch { units, lane, apart, .. } => {
                let outcomes = self.planner.decide_batch(&units, lane, apart);
                Some(ShardEvent::Decided { sequence: self.sequence, outcomes })
            }
        }
    }
}

/// A cluster that Muster schedules. It needs a stack of [`Planner::STACK_BYTES`].
pub struct Simulation {
    dispatcher: Dispatcher,
    server: Server,
    shards: Vec<Shard>,
    start: Instant,
    elapsed: Duration,
    /// The real time that the dispatcher's state machine has taken.
    pub dispatcher_time: Duration,
}

impl Simulation {
    /// An empty cluster, whose clock starts at this time.
    pub fn new(config: Arc<Config>, shards: usize, wall_clock: Timestamp) -> Self {
        let (start, mut server) = (Instant::now(), Server::new(Arc::clone(&config)));
        let mut dispatcher = Dispatcher::new(config, 0, start, wall_clock);
        dispatcher.handle(start, server.list());
        for id in 0..shards as u64 {
            dispatcher.handle(start, Event::Shard(ShardId(id), ShardEvent::Joined(Text::default(), Vec::new())));
        }
        let shards = std::iter::repeat_with(Shard::default).take(shards).collect();
        Self { dispatcher, server, shards, start, elapsed: Duration::ZERO, dispatcher_time: Duration::ZERO }
    }

    /// Adds an object. Returns false if its kind has no bearing on scheduling.
    pub fn create(&mut self, object: Value) -> serde_json::Result<bool> {
        self.server.create(object)
    }

    /// An object as it is now, or `null`.
    pub fn get(&self, kind: &str, key: &Key) -> &Value {
        self.server.get(kind, key)
    }

    /// Removes an object.
    pub fn delete(&mut self, kind: &str, key: &Key) {
        self.server.delete(kind, key);
    }

    /// What the dispatcher has counted.
    pub fn totals(&self) -> Totals {
        self.dispatcher.overview().totals
    }

    /// When something is next due, if nothing else happens.
    pub fn deadline(&self) -> Option<Duration> {
        self.dispatcher.work_deadline().map(|deadline| deadline - self.start)
    }

    /// Sets the clock, and does all that is then due.
    pub fn settle_at(&mut self, elapsed: Duration, mut tell: impl FnMut(Happening)) {
        self.elapsed = self.elapsed.max(elapsed);
        let now = self.start + self.elapsed;
        let beats = (0..self.shards.len() as u64).map(|id| Event::Shard(ShardId(id), ShardEvent::Heartbeat));
        let mut events: Vec<_> = beats.collect();
        loop {
            events.extend(self.server.news.drain(..).map(|(_, event)| event).inspect(|event| notice(event, &mut tell)));
            if events.is_empty() && self.deadline().is_none_or(|deadline| deadline > self.elapsed) {
                return;
            }
            let began = Instant::now();
            events.drain(..).for_each(|event| self.dispatcher.handle(now, event));
            let actions = self.dispatcher.advance(now);
            self.dispatcher_time += began.elapsed();
            events.extend(actions.into_iter().filter_map(|action| self.answer(action, &mut tell)));
        }
    }

    fn answer(&mut self, action: Action, tell: &mut impl FnMut(Happening)) -> Option<Event> {
        match action {
            Action::Send(id, message) => Some(Event::Shard(id, self.shards[id.0 as usize].take(message)?)),
            Action::Write(job, call, _) => {
                let written = self.server.carry_out(&call);
                if let (Call::Evict { pod, .. }, Written::Done) = (call, &written) {
                    tell(Happening::Evicted { pod: pod.key });
                }
                Some(Event::Written(job, written))
            }
            Action::Consult(plan, ..) => Some(Event::Advised(plan, Err("a simulation calls no planner".into()))),
            Action::Disconnect(_) | Action::Span { .. } | Action::Waited(_) | Action::Reply(..) => None,
        }
    }
}

fn notice(event: &Event, tell: &mut impl FnMut(Happening)) {
    let Event::Seen(key, seen) = event else { return };
    match &**seen {
        Seen::Node(Some(node)) => {
            tell(Happening::NodeAdded { node: key.name.clone(), allocatable: node.allocatable.clone() })
        }
        Seen::Pod(Some(pod)) if let Phase::Bound(node) = &pod.phase => {
            tell(Happening::Seated { pod: key.clone(), node: node.clone(), requests: pod.shape.requests.clone() })
        }
        _ => {}
    }
}
