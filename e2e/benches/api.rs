//! Muster's API server beside the same objects as a CRD on kube-apiserver. Run it with `just bench api`.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::path::Path;
use std::time::Instant;

use futures::future::join_all;
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use muster_api::names::SCHEDULING_GROUP;
use muster_e2e::objects::*;
use muster_e2e::{Api, Cluster, Lenient, Process, RUNTIME, crd};
use serde_json::{Value, json};

const OBJECTS: usize = 8000;
const MANY: usize = 100_000;
const CONCURRENCY: usize = 64;
const WATCHERS: [usize; 2] = [100, 500];
const WATCHED_WRITES: usize = 1000;

/// The client shares the machine, and should take as little of it as it can.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One way to reach one collection.
struct Target {
    api: Api,
    group: &'static str,
    namespace: &'static str,
}

impl Target {
    fn collection(&self) -> String {
        format!("/apis/{}/v1beta1/namespaces/{}/podgroups", self.group, self.namespace)
    }

    /// Requests per second.
    fn rate(&self, method: &str, count: usize, request: impl Fn(usize) -> (String, Value)) -> f64 {
        let render = |(path, body): (String, Value)| {
            (self.collection() + &path, if body.is_null() { Vec::new() } else { body.to_string().into() })
        };
        let requests: Vec<_> = (0..count).map(request).map(render).collect();
        let start = Instant::now();
        RUNTIME.block_on(stream::iter(requests).for_each_concurrent(CONCURRENCY, async |(path, body)| {
            let reply = self.api.fetch(method, &path, &[], body).await;
            assert!(matches!(reply.code, 200 | 201), "{reply:?}");
        }));
        count as f64 / start.elapsed().as_secs_f64()
    }

    fn creates(&self, count: usize) -> f64 {
        let metadata =
            |index| json!({ "namespace": self.namespace, "labels": { "team": "ml", "job": format!("job-{index}") } });
        let identity = |index| json!({ "apiVersion": format!("{}/v1beta1", self.group), "metadata": metadata(index) });
        self.rate("POST", count, |index| {
            (String::new(), pod_group(&format!("g{index}"), 16).with(in_one(RACK)).with(identity(index)))
        })
    }

    fn gets(&self) -> f64 {
        self.rate("GET", OBJECTS, |index| (format!("/g{index}"), Value::Null))
    }

    fn relabel(&self, count: usize, round: usize) -> f64 {
        self.rate("PATCH", count, |index| {
            (format!("/g{index}"), json!({ "metadata": { "labels": { "round": round.to_string() } } }))
        })
    }

    /// Objects per second.
    fn lists(&self) -> f64 {
        let start = Instant::now();
        (0..5).for_each(|_| assert_eq!(self.api.raw("GET", &self.collection(), &[], "").code, 200));
        (5 * OBJECTS) as f64 / start.elapsed().as_secs_f64()
    }

    /// Events delivered per second, from the first write until every watcher has them all.
    fn fan_out(&self, count: usize) -> f64 {
        let version = self.api.get(&format!("{}?limit=1", self.collection()))["metadata"]["resourceVersion"].take();
        let watchers = (0..count).map(|_| {
            let (api, collection) = (self.api.clone(), self.collection());
            let open = async move |version: &str| {
                let path = format!("{collection}?watch=1&resourceVersion={version}");
                api.open("GET", &path, &[], Vec::new()).await.unwrap().into_body()
            };
            let mut body = RUNTIME.block_on(open(version.text()));
            RUNTIME.spawn(async move {
                // `tail` is the last whole event, and whatever has come of the next.
                let (mut events, mut tail) = (0, Vec::new());
                while events < WATCHED_WRITES {
                    if let Some(frame) = body.frame().await {
                        let chunk = frame.unwrap().into_data().unwrap();
                        events += memchr::memchr_iter(b'\n', &chunk).count();
                        match memchr::memrchr_iter(b'\n', &chunk).nth(1) {
                            Some(start) => tail = chunk[start + 1..].into(),
                            None => tail.extend_from_slice(&chunk),
                        }
                    } else {
                        // kube-apiserver drops a watcher that lags, and a real client resumes.
                        let last: Value =
                            serde_json::from_slice(tail.rsplit(|byte| *byte == b'\n').nth(1).unwrap()).unwrap();
                        body = open(last["object"]["metadata"]["resourceVersion"].text()).await;
                    }
                }
            })
        });
        let watchers: Vec<_> = watchers.collect();
        // The watchers have taken the open connections. New ones for the writers are no part of the fan-out.
        self.gets();
        let start = Instant::now();
        self.relabel(WATCHED_WRITES, count);
        RUNTIME.block_on(join_all(watchers)).into_iter().for_each(Result::unwrap);
        (count * WATCHED_WRITES) as f64 / start.elapsed().as_secs_f64()
    }
}

fn median(measure: impl FnMut(usize) -> f64) -> f64 {
    muster_e2e::median((0..3).map(measure).collect())
}

fn compare(what: &str, ours: f64, theirs: f64) {
    println!("{what:<36}{ours:>10.0}{theirs:>10.0}{:>8.1}x", ours / theirs);
}

fn disk(path: &Path) -> f64 {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| disk(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().map_or(0, |it| it.len()) as f64 / f64::from(1 << 20),
    }
}

fn beside_a_crd(cluster: &Cluster) {
    crd::install(cluster);
    let namespaces = ["a0", "a1", "a2", "b0", "b1", "b2"];
    cluster.add(namespaces.map(namespace));
    let (_apiserver, port) = cluster.apiserver("beside", &[]);
    let direct = cluster.connect_directly("beside", port, &json!({ "token": cluster.token }));
    let ours = |run: usize| Target { api: direct.clone(), group: SCHEDULING_GROUP, namespace: namespaces[run] };
    let theirs = |run: usize| Target { api: Api::clone(cluster), group: crd::GROUP, namespace: namespaces[run] };
    let aggregated = |run: usize| Target { api: Api::clone(cluster), ..ours(3 + run) };

    println!("{:<36}{:>10}{:>10}", "per second, median of 3", "Muster", "CRD");
    let their_creates = median(|run| theirs(run).creates(OBJECTS));
    compare("durable creates", median(|run| ours(run).creates(OBJECTS)), their_creates);
    compare("creates through the aggregator", median(|run| aggregated(run).creates(OBJECTS)), their_creates);
    compare("gets", median(|run| ours(run).gets()), median(|run| theirs(run).gets()));
    compare("objects listed", median(|run| ours(run).lists()), median(|run| theirs(run).lists()));
    for count in WATCHERS {
        let what = format!("events to {count} watchers");
        compare(&what, median(|run| ours(run).fan_out(count)), median(|run| theirs(run).fan_out(count)));
    }
}

fn at_scale(cluster: &Cluster) {
    let start = || {
        let began = Instant::now();
        let (process, port) = cluster.apiserver("many", &[]);
        let api = cluster.connect_directly("many", port, &json!({ "token": cluster.token }));
        (process, Target { api, group: SCHEDULING_GROUP, namespace: "default" }, began.elapsed())
    };
    let (mut process, target, _) = start();
    println!("\n{MANY} groups, created at {:.0} a second", target.creates(MANY));
    let json = target.api.raw("GET", &target.collection(), &[], "").bytes.len() as f64 / f64::from(1 << 20);
    let report = |when: &str, process: &Process| {
        let (memory, peak, disk) = (process.memory("VmRSS"), process.memory("VmHWM"), disk(&cluster.path("many")));
        println!(
            "{when:<28}memory {memory:.0} MiB, at most {peak:.0} ({:.1}x their {json:.0} MiB of JSON); disk {disk:.0} MiB",
            peak / json
        );
    };
    report("created", &process);
    for round in 1..=6 {
        let rate = target.relabel(MANY, round);
        report(&format!("all rewritten at {rate:.0}/s"), &process);
    }
    process.kill();
    let (process, target, took) = start();
    assert_eq!(target.api.get(&format!("{}?limit=1", target.collection()))["metadata"]["remainingItemCount"], MANY - 1);
    report(&format!("killed; back in {:.1} s", took.as_secs_f64()), &process);
}

fn main() {
    muster_e2e::run_parts([("crd", &|| beside_a_crd(&Cluster::bare())), ("scale", &|| at_scale(&Cluster::bare()))]);
}
