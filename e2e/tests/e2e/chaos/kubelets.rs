//! Runs the pods, and watches over the guarantees all the while.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use muster_e2e::objects::*;
use muster_e2e::{Api, Lenient, checker};
use serde_json::{Value, json};

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";
const RUN_TIME: Duration = Duration::from_secs(2);

pub struct Kubelets {
    pub nodes: Vec<Value>,
    api: Api,
    rejections: AtomicUsize,
}

impl Kubelets {
    pub fn new(api: Api, nodes: Vec<Value>) -> Self {
        api.add(nodes.clone());
        Self { nodes, api, rejections: AtomicUsize::new(0) }
    }

    pub fn reject_one(&self) {
        self.rejections.fetch_add(1, Relaxed);
    }

    /// Returns the longest time for which a gang was partial or split.
    pub fn run(&self, over: &AtomicBool) -> Duration {
        let (mut longest, mut faulty_since, mut whole_since) = (Duration::ZERO, BTreeMap::new(), BTreeMap::new());
        while !over.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(300));
            let lists = [PODS, JOBS, "/api/v1/nodes"].map(|path| self.api.call("GET", path, &Value::Null).json());
            if !lists.iter().all(|list| list["items"].is_array()) {
                continue;
            }
            let [mut pods, jobs, present] = lists;
            pods["items"].as_array_mut().unwrap().retain(|pod| pod["status"]["phase"] != "Failed");
            // The Jobs say what the gangs are, even while Muster's API server is down.
            let group = |job: &Value| {
                let name = job["spec"]["template"]["metadata"]["labels"]["muster.sh/pod-group"].as_str().unwrap();
                pod_group(name, job["spec"]["completions"].as_u64().unwrap() as usize).with(in_one(RACK))
            };
            let groups = json!({ "items": Value::from_iter(jobs["items"].items().iter().map(group)) });
            let faults = checker::faults(&json!({ "items": self.nodes }), &pods, &groups);
            assert!(!faults.iter().any(|fault| fault.contains("overfull")), "{faults:?}");
            let faulty: Vec<_> = faults.iter().filter_map(|fault| fault.split(' ').nth(1)).collect();
            faulty_since.retain(|gang: &String, _| faulty.contains(&&**gang));
            for gang in &faulty {
                longest = longest.max(faulty_since.entry(gang.to_string()).or_insert_with(Instant::now).elapsed());
                assert!(longest < super::LONGEST_PARTIAL, "{gang}: {faults:?}");
            }
            for pod in pods["items"].items().iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
                // As in training, a pod gets nowhere until its whole gang is there.
                let uid = pod["metadata"]["uid"].text().to_owned();
                if !faulty.contains(&pod["metadata"]["labels"]["muster.sh/pod-group"].text()) {
                    whole_since.entry(uid.clone()).or_insert_with(Instant::now);
                }
                let has_node =
                    present["items"].items().iter().any(|it| it["metadata"]["name"] == pod["spec"]["nodeName"]);
                self.tend(pod, has_node, whole_since.get(&uid).is_some_and(|since| since.elapsed() > RUN_TIME));
            }
        }
        longest
    }

    fn tend(&self, pod: &Value, has_node: bool, is_done: bool) {
        let path = format!("{PODS}/{}", pod["metadata"]["name"].text());
        let rejects = || self.rejections.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        let status = match pod["status"]["phase"].text() {
            "Succeeded" => return,
            _ if !has_node || pod["metadata"]["deletionTimestamp"].is_string() => json!({ "phase": "Failed" }),
            "Pending" if rejects() => json!({ "phase": "Failed", "reason": "UnexpectedAdmissionError" }),
            "Pending" => json!({ "phase": "Running", "startTime": pod["metadata"]["creationTimestamp"] }),
            _ if is_done => json!({ "phase": "Succeeded" }),
            _ => return,
        };
        self.api.call("PATCH", &format!("{path}/status"), &json!({ "status": status }));
        if pod["metadata"]["deletionTimestamp"].is_string() {
            self.api.call("DELETE", &format!("{path}?gracePeriodSeconds=0"), &Value::Null);
        }
    }
}
