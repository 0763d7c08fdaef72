//! An API server, watches and shards, all in memory and on a virtual clock.
//!
//! Each watch and each stream keeps its own order. Everything else happens in an order that the seed decides.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_api::meta::Lenient;
use muster_api::names::{SCHEDULING_GROUP, SUCCEEDED};
use muster_api::placement::PlacementSpec;
use muster_client::{Key, Meta};
use muster_config::Config;
use muster_e2e::checker;
use muster_e2e::objects::{With, collection, plan};
use muster_engine::{Planner, Text};
use muster_proto::planner::SchedulePlanRequest;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::observe;
use crate::state::*;
use crate::view::{GroupApi, GroupKind};

pub(super) const PLAN: &str = "SchedulePlan";
pub(super) const CLAIM: &str = "PersistentVolumeClaim";
pub(super) const VOLUME: &str = "PersistentVolume";

type Reader = Box<dyn Fn(Option<&Value>) -> Seen>;

/// The dispatcher's own readers, by the plural that they are for.
#[derive(Default)]
struct Readers(BTreeMap<String, Reader>);

impl observe::Follower for Readers {
    fn follow<T: DeserializeOwned>(
        &mut self,
        path: String,
        _: observe::Presence,
        read: impl Fn(Option<T>) -> Seen + 'static,
    ) {
        self.0.insert(plural(&path), Box::new(move |object| read(object.map(|json| T::deserialize(json).unwrap()))));
    }
}

fn plural(collection: &str) -> String {
    let (plural, group) = (collection.rsplit('/').next().unwrap(), collection.split('/').nth(2).unwrap());
    if plural == "podgroups" && group != SCHEDULING_GROUP { format!("{plural}.{group}") } else { plural.into() }
}

type Interference = Box<dyn FnMut(&Call) -> Option<Written>>;

#[derive(Default)]
struct Shard {
    planner: Planner,
    sequence: u64,
    inbox: VecDeque<ToShard>,
    outbox: VecDeque<ShardEvent>,
}

pub(super) struct World {
    pub rng: fastrand::Rng,
    pub now: Instant,
    pub dispatcher: Dispatcher,
    config: Arc<Config>,
    objects: BTreeMap<(String, String), Value>,
    pub placements: BTreeMap<Text, PlacementSpec>,
    revision: u64,
    readers: Readers,
    watches: BTreeMap<String, VecDeque<Event>>,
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
    /// Whether an evicted pod stays, terminating, until the test deletes it.
    pub graceful: bool,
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
            objects: BTreeMap::new(),
            placements: BTreeMap::new(),
            revision: 0,
            readers: Readers::default(),
            watches: BTreeMap::new(),
            stalled: Vec::new(),
            shards: BTreeMap::new(),
            calls: Vec::new(),
            replies: Vec::new(),
            interference: Box::new(|_| None),
            log: Vec::new(),
            decided: 0,
            graceful: false,
            questions: Vec::new(),
            answers: Vec::new(),
        };
        let groups = [GroupKind::Pods, GroupKind::Composite].map(|kind| GroupApi { kind, version: "v1alpha3" });
        observe::collections(config, &groups, &mut world.readers);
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
        self.revision += 1;
        self.dispatcher =
            Dispatcher::new(Arc::clone(&self.config), self.revision as i64, self.now, jiff::Timestamp::UNIX_EPOCH);
        (self.calls, self.replies, self.shards) = Default::default();
        self.watches = self
            .readers
            .0
            .keys()
            .cloned()
            .chain(["placements".into()])
            .map(|plural| (plural, VecDeque::new()))
            .collect();
        let api = GroupApi { kind: GroupKind::Pods, version: "v1alpha3" };
        self.tell(Event::Following(self.watches.keys().cloned().collect(), vec![api]));
        self.objects.clone().values().for_each(|object| self.announce(object, false));
        for (name, spec) in self.placements.clone() {
            let seen = Event::Seen(Key { name, ..Key::default() }, Box::new(Seen::Placement(Some(spec))));
            self.watches.get_mut("placements").unwrap().push_back(seen);
        }
        self.watches.iter_mut().for_each(|(plural, events)| events.push_back(Event::Listed(plural.clone())));
        (0..2).for_each(|_| self.add_shard());
    }

    pub(super) fn add_shard(&mut self) {
        self.add_shard_for(&[]);
    }

    pub(super) fn add_shard_for(&mut self, sub_clusters: &[&str]) {
        self.revision += 1;
        self.shards.insert(ShardId(self.revision), Shard::default());
        self.tell(Event::Shard(
            ShardId(self.revision),
            ShardEvent::Joined("shard".into(), sub_clusters.iter().copied().map(Text::from).collect()),
        ));
    }

    pub(super) fn kill_shard(&mut self) {
        if let Some(id) = self.rng.choice(self.shards.keys().copied().collect::<Vec<_>>()) {
            self.tell(Event::Shard(id, ShardEvent::Left));
        }
    }

    pub(super) fn add(&mut self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            let fresh = json!({ "metadata": { "uid": format!("uid-{}", self.revision), "generation": 1 } });
            self.put(object.with(fresh));
        }
    }

    pub(super) fn edit(&mut self, kind: &str, name: &str, patch: Value) {
        let mut object = self.get(kind, name).clone();
        if patch.get("spec").is_some() {
            object["metadata"]["generation"] = self.revision.into();
        }
        self.put(object.with(patch));
    }

    pub(super) fn finish(&mut self, pod: &str, phase: &str) {
        self.edit("Pod", pod, json!({ "status": { "phase": phase } }));
    }

    pub(super) fn delete(&mut self, kind: &str, name: &str) {
        if let Some(object) = self.objects.remove(&(kind.into(), name.into())) {
            self.announce(&object, true);
        }
    }

    fn put(&mut self, mut object: Value) {
        self.revision += 1;
        object["metadata"]["resourceVersion"] = self.revision.to_string().into();
        self.announce(&object, false);
        self.objects.insert((object["kind"].text().into(), object["metadata"]["name"].text().into()), object);
    }

    fn announce(&mut self, object: &Value, deleted: bool) {
        let (key, plural) = (Meta::deserialize(&object["metadata"]).unwrap().key(), plural(&collection(object)));
        let seen = self.readers.0[&plural](Some(object).filter(|_| !deleted));
        self.watches.get_mut(&plural).unwrap().push_back(Event::Seen(key, Box::new(seen)));
    }

    pub(super) fn get(&self, kind: &str, name: &str) -> &Value {
        self.objects.get(&(kind.into(), name.into())).unwrap_or_default()
    }

    pub(super) fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.objects.values().filter(move |object| object["kind"] == kind)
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
            Watch(String),
            Read(ShardId),
            Answer(ShardId),
            Call(usize),
            Reply(usize),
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
                self.carry_out(call);
                Written::Unknown
            }
            Some(result) => result,
            None => self.carry_out(call),
        }
    }

    fn carry_out(&mut self, call: &Call) -> Written {
        let is =
            |kind, subject: &Subject, field, value: &str| self.get(kind, &subject.key.name)["metadata"][field] == value;
        let kind_of = |api: &GroupApi| if api.kind == GroupKind::Pods { "PodGroup" } else { "CompositePodGroup" };
        let conditions = match call {
            Call::Group { api, group, .. } => {
                self.get(kind_of(api), &group.key.name)["status"]["conditions"].items().to_vec()
            }
            _ => Vec::new(),
        };
        let status = |kind: &str, Report { condition: it, .. }: &Report| {
            let status = if it.holds { "True" } else { "False" };
            let condition = json!({ "type": kind, "status": status, "reason": it.reason, "message": it.message, "observedGeneration": it.generation });
            let others = conditions.iter().filter(|other| other["type"] != kind).cloned();
            json!({ "status": { "conditions": others.chain([condition]).collect::<Vec<_>>() } })
        };
        match call {
            Call::Bind { pod, .. } | Call::Evict { pod, .. } if !is("Pod", pod, "uid", &pod.uid) => {
                return Written::Stale;
            }
            Call::ReportPod { pod, .. } | Call::Nominate { pod, .. }
                if !is("Pod", pod, "resourceVersion", &pod.version) =>
            {
                return Written::Stale;
            }
            Call::Group { api, group, .. } if !is(kind_of(api), group, "resourceVersion", &group.version) => {
                return Written::Stale;
            }
            Call::ClaimVolume { volume, .. } if !is(VOLUME, volume, "resourceVersion", &volume.version) => {
                return Written::Stale;
            }
            Call::SelectNode { claim, .. } if !is(CLAIM, claim, "resourceVersion", &claim.version) => {
                return Written::Stale;
            }
            Call::ClaimVolume { claim, volume } => {
                let holder = json!({ "namespace": claim.key.namespace, "name": claim.key.name, "uid": claim.uid });
                self.edit(VOLUME, &volume.key.name, json!({ "spec": { "claimRef": holder } }));
            }
            Call::SelectNode { claim, node } => {
                self.edit(
                    CLAIM,
                    &claim.key.name,
                    json!({ "metadata": { "annotations": { observe::SELECTED_NODE: node } } }),
                );
            }
            Call::Bind { pod, dry_run, .. }
                if *dry_run || !self.get("Pod", &pod.key.name)["spec"]["nodeName"].is_null() => {}
            Call::Bind { pod, node, .. } => {
                self.edit("Pod", &pod.key.name, json!({ "spec": { "nodeName": node }, "status": null }))
            }
            Call::Evict { pod, .. } if self.graceful => {
                self.edit("Pod", &pod.key.name, json!({ "metadata": { "deletionTimestamp": "2026-01-01T00:00:00Z" } }))
            }
            Call::Evict { pod, .. } => self.delete("Pod", &pod.key.name),
            Call::Nominate { pod, node } => {
                self.edit("Pod", &pod.key.name, json!({ "status": { "nominatedNodeName": node } }))
            }
            Call::LookUp(owner, _) if self.get(owner.framework().api.unwrap().kind, &owner.key.name).is_null() => {
                return Written::Stale;
            }
            Call::LookUp(..) | Call::Notify(_) => {}
            Call::Make { api, name, group, .. } => match crate::perform::manifests(*api, name, group) {
                [_, group] if self.get("PodGroup", name).is_null() => self.add([group]),
                [_, group] => self.edit("PodGroup", name, group),
            },
            Call::Unmake { group, .. } => self.delete("PodGroup", &group.key.name),
            Call::Trigger(trigger) => {
                self.edit("ScheduleTrigger", &trigger.key.name, json!({ "spec": { "state": "Schedule" } }))
            }
            Call::Plan { plan, .. }
                if self.get(PLAN, &plan.key.name)["metadata"]["resourceVersion"].text() != plan.version =>
            {
                return Written::Stale;
            }
            Call::Plan { plan, entries, .. } if entries.is_empty() => self.delete(PLAN, &plan.key.name),
            Call::Plan { plan: Subject { key, uid, .. }, entries, .. } => {
                let content = plan(&key.name, entries.iter().map(|(pod, node)| (&**pod, &**node)));
                let ours = json!({ "metadata": { "labels": { "app.kubernetes.io/managed-by": "muster" } } });
                if uid.is_empty() { self.add([content.with(ours)]) } else { self.edit(PLAN, &key.name, content) }
            }
            Call::Store(name, spec) => _ = self.placements.insert(name.clone(), spec.clone()),
            Call::Forget(name) => _ = self.placements.remove(name),
            Call::ReportPod { pod, report } => self.edit("Pod", &pod.key.name, status("PodScheduled", report)),
            Call::Group { api, group, edit } => match edit {
                GroupEdit::Report(report) => self.edit(kind_of(api), &group.key.name, status(api.condition(), report)),
                GroupEdit::Disrupt(report) => {
                    self.edit(kind_of(api), &group.key.name, status("DisruptionTarget", report))
                }
                GroupEdit::Remember(count) => {
                    self.edit(
                        "PodGroup",
                        &group.key.name,
                        json!({ "metadata": { "annotations": { SUCCEEDED: count.to_string() } } }),
                    );
                }
                GroupEdit::Release => self.delete("PodGroup", &group.key.name),
            },
        }
        Written::Done
    }
}

impl Shard {
    /// Takes one message, and returns the number of units in it.
    fn read(&mut self) -> usize {
        match self.inbox.pop_front().unwrap() {
            ToShard::Delta { sequence, changes, .. } => {
                assert_eq!(sequence, self.sequence);
                self.sequence += changes.len() as u64;
                changes.iter().for_each(|change| self.planner.apply(change));
                0
            }
            ToShard::Batch { units, lane, apart, .. } => {
                let rounds = units.chunks(if apart { 1 } else { usize::MAX });
                self.outbox.push_back(ShardEvent::Decided {
                    sequence: self.sequence,
                    outcomes: rounds.flat_map(|units| self.planner.decide(units, lane)).collect(),
                });
                units.len()
            }
        }
    }
}
