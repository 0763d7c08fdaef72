//! An API server, watches and shards, all in memory and on a virtual clock.
//!
//! Each watch and each stream keeps its own order. Everything else happens in an order that the seed decides.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_api::meta::Lenient;
use muster_client::Key;
use muster_config::Config;
use muster_e2e::checker;
use muster_e2e::objects::With;
use muster_engine::Text;
use muster_proto::planner::SchedulePlanRequest;
use serde_json::{Value, json};

use crate::simulation::server::Server;
pub(super) use crate::simulation::server::{CLAIM, PLAN, VOLUME};
use crate::simulation::{self, key_of};
use crate::state::*;

type Interference = Box<dyn FnMut(&Call) -> Option<Written>>;

#[derive(Default)]
struct Shard {
    replica: simulation::Shard,
    inbox: VecDeque<ToShard>,
    outbox: VecDeque<ShardEvent>,
}

pub(super) struct World {
    pub rng: fastrand::Rng,
    pub now: Instant,
    pub dispatcher: Dispatcher,
    config: Arc<Config>,
    pub server: Server,
    watches: BTreeMap<Text, VecDeque<Event>>,
    /// Plurals whose events are held back. So is what shards are sent (`Shard`) or send (`Answer`), and each `Reply` to a write.
    pub stalled: Vec<&'static str>,
    shards: BTreeMap<ShardId, Shard>,
    calls: Vec<(Job, Call)>,
    replies: Vec<(Job, Written)>,
    /// Answers a write in the API server's place.
    interference: Interference,
    /// Every write that has been made.
    pub log: Vec<Call>,
    /// The number of units that shards have been given.
    pub decided: usize,
    pub answers: Vec<Answer>,
    /// What external planners have been asked, and have not answered.
    pub questions: Vec<(Key, Vec<String>, SchedulePlanRequest)>,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        Self::configured(seed, Arc::default())
    }

    fn configured(seed: u64, config: Arc<Config>) -> Self {
        let now = Instant::now();
        let mut world = Self {
            rng: fastrand::Rng::with_seed(seed),
            now,
            dispatcher: Dispatcher::new(Arc::clone(&config), 0, now, jiff::Timestamp::UNIX_EPOCH),
            config: Arc::clone(&config),
            server: Server::new(config),
            watches: BTreeMap::new(),
            stalled: Vec::new(),
            shards: BTreeMap::new(),
            calls: Vec::new(),
            replies: Vec::new(),
            interference: Box::new(|_| None),
            log: Vec::new(),
            decided: 0,
            questions: Vec::new(),
            answers: Vec::new(),
        };
        world.restart();
        world
    }

    /// A world in which these objects have come to rest.
    pub(super) fn with(objects: impl IntoIterator<Item = Value>) -> Self {
        Self::under(json!({}), objects)
    }

    /// The same, with these fields in a MusterConfiguration.
    pub(super) fn under(config: Value, objects: impl IntoIterator<Item = Value>) -> Self {
        let config = json!({ "apiVersion": "muster.sh/v1alpha1", "kind": "MusterConfiguration" }).with(config);
        let mut world = Self::configured(1, Arc::new(Config::from_text(&config.to_string()).unwrap()));
        world.add(objects);
        world.restart();
        world.run(2);
        world
    }

    pub(super) fn interfere(&mut self, interference: impl FnMut(&Call) -> Option<Written> + 'static) {
        self.interference = Box::new(interference);
    }

    /// Kills the dispatcher, and starts another with two shards.
    pub(super) fn restart(&mut self) {
        let epoch = self.server.next_revision() as i64;
        self.dispatcher = Dispatcher::new(Arc::clone(&self.config), epoch, self.now, jiff::Timestamp::UNIX_EPOCH);
        (self.calls, self.replies, self.shards, self.watches) = Default::default();
        let following = self.server.list();
        self.tell(following);
        (0..2).for_each(|_| self.add_shard());
    }

    pub(super) fn add_shard(&mut self) {
        self.add_shard_for(&[]);
    }

    pub(super) fn add_shard_for(&mut self, sub_clusters: &[&str]) {
        let id = ShardId(self.server.next_revision());
        self.shards.insert(id, Shard::default());
        self.tell(Event::Shard(
            id,
            ShardEvent::Joined("shard".into(), sub_clusters.iter().copied().map(Text::from).collect()),
        ));
    }

    pub(super) fn kill_shard(&mut self) {
        if let Some(id) = self.rng.choice(self.shards.keys().copied().collect::<Vec<_>>()) {
            self.tell(Event::Shard(id, ShardEvent::Left));
        }
    }

    pub(super) fn add(&mut self, objects: impl IntoIterator<Item = Value>) {
        objects.into_iter().for_each(|object| assert!(self.server.create(object).unwrap()));
    }

    pub(super) fn edit(&mut self, kind: &str, name: &str, patch: Value) {
        self.server.edit(kind, &key_of(self.get(kind, name)), &patch);
    }

    pub(super) fn finish(&mut self, pod: &str, phase: &str) {
        self.edit("Pod", pod, json!({ "status": { "phase": phase } }));
    }

    pub(super) fn delete(&mut self, kind: &str, name: &str) {
        self.server.delete(kind, &key_of(self.get(kind, name)));
    }

    /// In whichever namespace.
    pub(super) fn get(&self, kind: &str, name: &str) -> &Value {
        self.all(kind).find(|object| object["metadata"]["name"] == name).unwrap_or_default()
    }

    pub(super) fn all(&self, kind: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.server.all(kind)
    }

    /// The nodes of the bound pods whose names start with `prefix`, in the order of those names.
    pub(super) fn placed(&self, prefix: &str) -> Vec<&str> {
        let pods = self.all("Pod").filter(|pod| pod["metadata"]["name"].text().starts_with(prefix));
        pods.filter_map(|pod| pod["spec"]["nodeName"].as_str()).collect()
    }

    pub(super) fn message(&self, pod: &str) -> &str {
        self.get("Pod", pod).condition("PodScheduled")["message"].text()
    }

    /// What the independent checker finds.
    pub(super) fn faults(&self) -> Vec<String> {
        let [nodes, pods, groups] =
            ["Node", "Pod", "PodGroup"].map(|kind| json!({ "items": self.all(kind).collect::<Vec<_>>() }));
        checker::faults(&nodes, &pods, &groups)
    }

    /// Lets everything happen that happens in this many seconds.
    pub(super) fn run(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        loop {
            let mut steps = 0..100_000;
            while self.step() {
                steps.next().expect("the world never comes to rest");
            }
            if self.now >= end {
                return;
            }
            self.now = self.dispatcher.deadline().unwrap_or(end).min(end).min(self.now + Duration::from_secs(1));
            for id in self.shards.keys().copied().filter(|_| !self.stalled.contains(&"Shard")).collect::<Vec<_>>() {
                self.dispatcher.handle(self.now, Event::Shard(id, ShardEvent::Heartbeat));
            }
            self.advance();
        }
    }

    /// Runs, with no time passing, until the last write made is one that is `awaited`.
    pub(super) fn run_to(&mut self, awaited: impl Fn(&Call) -> bool) {
        let start = self.log.len();
        while !self.log[start..].last().is_some_and(&awaited) {
            assert!(self.step(), "that write was never made");
        }
    }

    /// Lets one thing happen, if anything can.
    pub(super) fn step(&mut self) -> bool {
        enum Step {
            Watch(Text),
            Read(ShardId),
            Answer(ShardId),
            Call(usize),
            Reply(usize),
        }
        for (collection, event) in self.server.news.drain(..) {
            self.watches.entry(collection).or_default().push_back(event);
        }
        let live = |kind: &str| !self.stalled.contains(&kind);
        let mut steps: Vec<_> = self
            .watches
            .iter()
            .filter(|(kind, events)| live(kind) && !events.is_empty())
            .map(|(kind, _)| Step::Watch(kind.clone()))
            .collect();
        for (id, shard) in &self.shards {
            steps.extend((live("Shard") && !shard.inbox.is_empty()).then_some(Step::Read(*id)));
            steps.extend((live("Answer") && !shard.outbox.is_empty()).then_some(Step::Answer(*id)));
        }
        steps.extend((0..self.calls.len()).map(Step::Call));
        steps.extend((0..self.replies.len()).filter(|_| live("Reply")).map(Step::Reply));
        match self.rng.choice(steps) {
            Some(Step::Watch(kind)) => {
                let event = self.watches.get_mut(&kind).unwrap().pop_front().unwrap();
                self.tell(event);
            }
            Some(Step::Read(id)) => self.decided += self.shards.get_mut(&id).unwrap().read(),
            Some(Step::Answer(id)) => {
                let event = self.shards.get_mut(&id).unwrap().outbox.pop_front().unwrap();
                self.tell(Event::Shard(id, event));
            }
            Some(Step::Call(index)) => {
                let (job, call) = self.calls.remove(index);
                let result = self.serve(&call);
                self.log.push(call);
                self.replies.push((job, result));
            }
            Some(Step::Reply(index)) => {
                let (job, result) = self.replies.remove(index);
                self.tell(Event::Written(job, result));
            }
            None if self.dispatcher.deadline().is_some_and(|deadline| deadline <= self.now) => self.advance(),
            None => return false,
        }
        true
    }

    pub(super) fn tell(&mut self, event: Event) {
        self.dispatcher.handle(self.now, event);
        self.advance();
    }

    fn advance(&mut self) {
        for action in self.dispatcher.advance(self.now) {
            match action {
                Action::Send(id, message) => self.shards.get_mut(&id).unwrap().inbox.push_back(message),
                Action::Disconnect(id) => _ = self.shards.remove(&id),
                Action::Write(job, call, _) => self.calls.push((job, call)),
                Action::Reply(_, answer) => self.answers.push(answer),
                Action::Span { .. } | Action::Waited(_) => {}
                Action::Consult(set, addresses, request) => self.questions.push((set, addresses, request)),
            }
        }
    }

    /// A write whose outcome is reported as unknown may happen all the same.
    fn serve(&mut self, call: &Call) -> Written {
        match (self.interference)(call) {
            Some(Written::Unknown) if self.rng.bool() => {
                self.server.carry_out(call);
                Written::Unknown
            }
            Some(result) => result,
            None => self.server.carry_out(call),
        }
    }
}

impl Shard {
    /// Takes one message, and returns the number of units in it.
    fn read(&mut self) -> usize {
        let message = self.inbox.pop_front().unwrap();
        let units = if let ToShard::Batch { units, .. } = &message { units.len() } else { 0 };
        self.outbox.extend(self.replica.take(message));
        units
    }
}
