//! Playing a scenario.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use jiff::Timestamp;
use muster_api::meta::{Lenient, Time};
use muster_client::Key;
use muster_config::Config;
use muster_dispatcher::simulation::{Happening, Simulation, key_of};
use muster_engine::Planner;
use serde_json::{Value, json};

use crate::meter::Meter;
use crate::objects::is_pending;
use crate::{Arrival, Lifetime, Outcome, Scenario};

/// How long it goes on after the last change and the longest backoff, for reasons to be written.
const EPILOGUE: Duration = Duration::from_secs(60);

struct Run<'a> {
    config: &'a Config,
    cluster: Simulation,
    meter: Meter,
    began: Timestamp,
    /// What each priority class gives a spec.
    classes: HashMap<&'a str, Value>,
    /// How long the pods that wait will run.
    lengths: HashMap<Key, Duration>,
    departures: BTreeSet<(Duration, Key)>,
}

impl Scenario {
    /// The number of steps that [`Scenario::run`] tells of.
    pub fn steps(&self) -> u64 {
        (self.arrivals.len() + self.arrivals.iter().filter(|arrival| is_pending(&arrival.object)).count()) as u64
    }

    /// Has Muster schedule every pod that has no node, whichever scheduler it names.
    pub fn run(&self, config: &Arc<Config>, step: impl Fn() + Send) -> Result<Outcome> {
        let names = self
            .arrivals
            .iter()
            .map(|it| (it.object["apiVersion"].text().split('/').next(), it.object["kind"].text(), key_of(&it.object)));
        if let Some((_, kind, key)) = names.duplicates().next() {
            anyhow::bail!("the {kind} {key} is there twice");
        }
        ensure!(
            self.arrivals.iter().any(|it| it.object["kind"] == "Node"),
            "there are no nodes: give a file of them, or --racks"
        );
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(Planner::STACK_BYTES);
            thread.spawn_scoped(scope, move || self.play(config, step))?.join().ok().context("the simulation failed")?
        })
    }

    fn play(&self, config: &Arc<Config>, step: impl Fn()) -> Result<Outcome> {
        let objects = || self.arrivals.iter().map(|arrival| &arrival.object);
        // New work is younger than all that is in a dump, and no result depends on when it is worked out.
        let ages = objects().filter_map(|it| it["metadata"]["creationTimestamp"].text().parse::<Timestamp>().ok());
        let began = ages.max().unwrap_or(Timestamp::UNIX_EPOCH).saturating_add(Duration::from_secs(1))?;
        let defaults = objects().filter(|it| it["globalDefault"] == true).filter_map(priority_class);
        let default = defaults.min_by_key(|(name, class)| (class["priority"].as_i64(), *name));
        let backoffs = config.policies().map(|(id, _)| config.profile(id).backoff(u32::MAX));
        let epilogue = EPILOGUE + backoffs.max().unwrap_or_default();
        let mut run = Run {
            config,
            cluster: Simulation::new(Arc::clone(config), 1, began),
            meter: Meter::default(),
            began,
            classes: objects().filter_map(priority_class).chain(default.map(|(_, class)| ("", class))).collect(),
            lengths: HashMap::new(),
            departures: BTreeSet::new(),
        };
        let mut arrivals = self.arrivals.iter().sorted_by_key(|arrival| arrival.at).peekable();
        // A trace need not begin at zero.
        let is_work = |arrival: &&Arrival| arrival.object["kind"] == "Pod";
        let mut last_change = self.arrivals.iter().filter(is_work).map(|arrival| arrival.at).min().unwrap_or_default();
        let mut now = last_change;
        loop {
            while let Some((_, pod)) = run.departures.first().filter(|(at, _)| *at <= now).cloned() {
                run.departures.pop_first();
                run.cluster.delete("Pod", &pod);
                run.meter.leave(&pod, false);
                last_change = now;
            }
            while let Some(arrival) = arrivals.next_if(|arrival| arrival.at <= now) {
                run.admit(arrival)
                    .with_context(|| format!("{} {}", arrival.object["kind"].text(), key_of(&arrival.object)))?;
                step();
                last_change = now;
            }
            for _ in 0..run.settle(now) {
                step();
                last_change = now;
            }
            let next_change = arrivals
                .peek()
                .map(|arrival| arrival.at)
                .into_iter()
                .chain(run.departures.first().map(|(at, _)| *at))
                .min();
            let deadline =
                run.cluster.deadline().filter(|deadline| *deadline < next_change.unwrap_or(last_change + epilogue));
            let Some(next) = deadline.or(next_change) else { break };
            now = next;
        }
        let reason = |pod: &Key| {
            let pod = run.cluster.get("Pod", pod);
            let is_gated = !pod["spec"]["schedulingGates"].items().is_empty();
            if is_gated { "has scheduling gates" } else { pod.condition("PodScheduled")["message"].text() }.into()
        };
        Ok(run.meter.conclude(last_change, reason))
    }
}

/// A class is known from its own object, or from a pod that has it.
fn priority_class(object: &Value) -> Option<(&str, Value)> {
    let (name, value, holder) = match object["kind"].text() {
        "PriorityClass" => (&object["metadata"]["name"], &object["value"], object),
        "Pod" => (&object["spec"]["priorityClassName"], &object["spec"]["priority"], &object["spec"]),
        _ => return None,
    };
    Some((name.as_str()?, json!({ "priority": value.as_i64()?, "preemptionPolicy": holder["preemptionPolicy"] })))
}

impl Run<'_> {
    /// Does what kube-apiserver would to a new object.
    fn admit(&mut self, Arrival { at, object, lifetime }: &Arrival) -> Result<()> {
        let (mut object, key) = (object.clone(), key_of(object));
        if object["metadata"]["creationTimestamp"].is_null() {
            object["metadata"]["creationTimestamp"] = Time::from(self.began.saturating_add(*at)?).into();
        }
        if object["kind"].text().contains("Pod") && object["spec"].is_object() && object["spec"]["priority"].is_null() {
            let name = object["spec"]["priorityClassName"].text();
            let class = self.classes.get(name).or(name.is_empty().then_some(&Value::Null));
            let class = class.with_context(|| format!("the PriorityClass {name} is in none of the files"))?;
            for field in ["priority", "preemptionPolicy"].into_iter().filter(|field| !class[field].is_null()) {
                object["spec"][field] = class[field].clone();
            }
        }
        if object["kind"] == "Pod" {
            ensure!(object["spec"]["containers"].is_array(), "it has no spec.containers");
            if is_pending(&object) {
                object["spec"]["schedulerName"] = self.config.scheduler_name.clone().into();
                object.remove("status");
                self.meter.offer(&object, *at);
            }
            match *lifetime {
                Lifetime::Endless => {}
                Lifetime::Runs(length) => drop(self.lengths.insert(key, length)),
                Lifetime::Until(end) => drop(self.departures.insert((end, key))),
            }
        }
        Ok(self.cluster.create(object).map(drop)?)
    }

    /// Returns the number of pods that it has placed.
    fn settle(&mut self, now: Duration) -> usize {
        let Self { cluster, meter, lengths, departures, .. } = self;
        let before = meter.placed();
        cluster.settle_at(now, |happening| match happening {
            Happening::NodeAdded { node, allocatable } => meter.add_node(node, &allocatable),
            Happening::Seated { pod, node, requests } => {
                departures.extend(lengths.remove(&pod).map(|length| (now.saturating_add(length), pod.clone())));
                meter.seat(pod, node, &requests, now);
            }
            Happening::Evicted { pod } => meter.leave(&pod, true),
        });
        meter.sample(now);
        meter.placed() - before
    }
}
