//! Counting who waits, and how the GPUs are used.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use muster_client::Key;
use muster_dispatcher::simulation::key_of;
use muster_engine::{Quantities, Text, is_accelerator};
use serde::Serialize;
use serde_json::Value;

/// What came of a scenario.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// The number of nodes.
    pub nodes: usize,
    /// The number of their GPUs.
    pub gpus: i64,
    /// The time from the first pod to the last change.
    pub seconds: f64,
    /// The pods that needed a node.
    pub offered: usize,
    /// Those that got one.
    pub placed: usize,
    /// Those that still wait. The rest were deleted first.
    pub waiting: usize,
    /// The pods that were preempted, including any that ran from the start.
    pub preempted: usize,
    /// Of those placed: the mean, the median, the 95th percentile and the longest.
    pub wait_seconds: [f64; 4],
    /// The share of GPUs in use, on average and at most.
    pub gpu_use: [f64; 2],
    /// The share of free GPUs that are on partly used nodes, on average.
    pub fragmentation: f64,
    /// The fewest GPU nodes that were wholly free at any time.
    pub fewest_free_nodes: usize,
    /// What came of each job. Those that wait are first.
    pub jobs: Vec<Job>,
    #[serde(skip)]
    pub(crate) samples: Vec<Sample>,
}

/// The pods of one group or owner, or one lone pod.
#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    /// Its namespace and name.
    pub name: String,
    /// The pods that needed a node.
    pub offered: usize,
    /// Those that got one.
    pub placed: usize,
    /// The longest that one of those waited.
    pub wait_seconds: f64,
    /// Why the rest still wait, if they do.
    pub reason: Option<String>,
}

/// How things stand from one moment until the next sample.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sample {
    pub seconds: f64,
    pub gpu_use: f64,
    pub fragmentation: f64,
    pub waiting: f64,
    pub free_nodes: usize,
}

#[derive(Clone, Copy, Default)]
struct Node {
    gpus: i64,
    used: i64,
}

#[derive(Default)]
pub(crate) struct Meter {
    nodes: HashMap<Text, Node>,
    /// Of all nodes: GPUs, those in use, those that are free on partly used nodes, and GPU nodes that are wholly free.
    sums: [i64; 4],
    seats: HashMap<Key, (Text, i64)>,
    /// With its job, and when it came.
    waiting: BTreeMap<Key, (Key, Duration)>,
    jobs: BTreeMap<Key, Job>,
    waits: Vec<f64>,
    outcome: Outcome,
}

fn gpus(amounts: &Quantities) -> i64 {
    amounts.iter().filter(|(name, _)| is_accelerator(name)).map(|(_, amount)| (*amount).min(1 << 32)).sum()
}

impl Meter {
    fn change(&mut self, node: Text, change: impl FnOnce(&mut Node)) {
        let parts = |Node { gpus, used }: Node| {
            [gpus, used.min(gpus), if used > 0 { (gpus - used).max(0) } else { 0 }, i64::from(gpus > 0 && used == 0)]
        };
        let node = self.nodes.entry(node).or_default();
        let before = parts(*node);
        change(node);
        self.sums.iter_mut().zip(parts(*node)).zip(before).for_each(|((sum, after), before)| *sum += after - before);
    }

    pub(crate) fn add_node(&mut self, node: Text, allocatable: &Quantities) {
        self.outcome.nodes += 1;
        self.change(node, |node| node.gpus = gpus(allocatable));
    }

    pub(crate) fn offer(&mut self, pod: &Value, at: Duration) {
        let (key, name) =
            (key_of(pod), muster_api::pod::group_of(pod).or(pod["metadata"]["ownerReferences"][0]["name"].as_str()));
        let job = Key { name: name.map_or(key.name.clone(), Into::into), ..key.clone() };
        self.jobs.entry(job.clone()).or_insert_with(|| Job { name: job.to_string(), ..Job::default() }).offered += 1;
        self.waiting.insert(key, (job, at));
    }

    pub(crate) fn seat(&mut self, pod: Key, node: Text, requests: &Quantities, now: Duration) {
        if let Some((job, since)) = self.waiting.remove(&pod) {
            let (job, wait) = (self.jobs.entry(job).or_default(), (now - since).as_secs_f64());
            (job.placed, job.wait_seconds) = (job.placed + 1, job.wait_seconds.max(wait));
            self.waits.push(wait);
        }
        if self.seats.insert(pod, (node.clone(), gpus(requests))).is_none() {
            self.change(node, |node| node.used += gpus(requests));
        }
    }

    pub(crate) fn placed(&self) -> usize {
        self.waits.len()
    }

    pub(crate) fn leave(&mut self, pod: &Key, is_preempted: bool) {
        self.outcome.preempted += usize::from(is_preempted);
        self.waiting.remove(pod);
        if let Some((node, gpus)) = self.seats.remove(pod) {
            self.change(node, |node| node.used -= gpus);
        }
    }

    pub(crate) fn sample(&mut self, now: Duration) {
        let ([gpus, used, stranded, free_nodes], samples) = (self.sums, &mut self.outcome.samples);
        let share = |part: i64, whole: i64| part as f64 / whole.max(1) as f64;
        let sample = Sample {
            seconds: now.as_secs_f64(),
            gpu_use: share(used, gpus),
            fragmentation: share(stranded, gpus - used),
            waiting: self.waiting.len() as f64,
            free_nodes: free_nodes as usize,
        };
        if samples.last().is_none_or(|last| Sample { seconds: sample.seconds, ..*last } != sample) {
            samples.push(sample);
        }
    }

    pub(crate) fn conclude(mut self, end: Duration, reason: impl Fn(&Key) -> String) -> Outcome {
        for (pod, (job, _)) in &self.waiting {
            self.jobs.entry(job.clone()).or_default().reason.get_or_insert_with(|| reason(pod));
        }
        let mut jobs = Vec::from_iter(self.jobs.into_values());
        jobs.sort_by(|a, b| {
            b.reason.is_some().cmp(&a.reason.is_some()).then(b.wait_seconds.total_cmp(&a.wait_seconds))
        });
        self.waits.sort_by(f64::total_cmp);
        let percentile = |percent: usize| {
            self.waits.get((self.waits.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0.0)
        };
        let mut samples = self.outcome.samples;
        let start = samples.first().map_or(0.0, |first| first.seconds);
        samples.iter_mut().for_each(|sample| sample.seconds -= start);
        let seconds = end.as_secs_f64() - start;
        Outcome {
            gpus: self.sums[0],
            seconds,
            offered: jobs.iter().map(|job| job.offered).sum(),
            placed: self.waits.len(),
            waiting: self.waiting.len(),
            wait_seconds: [
                self.waits.iter().fold(0.0, |sum, wait| sum + wait) / self.waits.len().max(1) as f64,
                percentile(50),
                percentile(95),
                percentile(100),
            ],
            gpu_use: [
                mean(&samples, 0.0..seconds, |it| it.gpu_use),
                samples.iter().map(|it| it.gpu_use).fold(0.0, f64::max),
            ],
            fragmentation: mean(&samples, 0.0..seconds, |it| it.fragmentation),
            fewest_free_nodes: samples.iter().map(|it| it.free_nodes).min().unwrap_or(0),
            jobs,
            samples,
            ..self.outcome
        }
    }
}

/// The mean over a stretch of time. If no time passes, it is how things end.
pub(crate) fn mean(samples: &[Sample], time: std::ops::Range<f64>, read: fn(&Sample) -> f64) -> f64 {
    if time.is_empty() {
        return samples.last().map_or(0.0, read);
    }
    let current = &samples[samples.partition_point(|sample| sample.seconds <= time.start).saturating_sub(1)..];
    let ends = current.iter().skip(1).map(|next| next.seconds.min(time.end)).chain([time.end]);
    let within = current.iter().zip(ends).take_while(|(sample, _)| sample.seconds < time.end);
    within.map(|(sample, end)| read(sample) * (end - sample.seconds.max(time.start))).sum::<f64>()
        / (time.end - time.start)
}
