//! What policies and automatic gangs cost, on a real control plane. Run it with `just bench adoption`.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_apiserver::{Config, Host, Server, Webhook};
use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, RUNTIME, free_port, median};
use muster_store::{Limits, Location};
use serde_json::{Value, json};

const POLICIES: usize = 1000;
const CREATES: usize = 3000;
const JOBS: usize = 1000;
const PODS_PER_JOB: usize = 4;

/// Has the cluster call a webhook that answers with a fixed patch, for the pods labelled `team=fixed`.
fn serve_fixed_patch(cluster: &Cluster) {
    let patch = json!([
        { "op": "add", "path": "/spec/nodeSelector", "value": { "pool": "fixed" } },
        { "op": "add", "path": "/metadata/annotations", "value": { "example.com/policies": "fixed" } },
    ]);
    let review = move |body: &[u8]| {
        let uid = serde_json::from_slice::<Value>(body)?["request"]["uid"].take();
        let response = json!({ "uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string()) });
        serde_json::to_vec(
            &json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }),
        )
    };
    let port = free_port();
    let config = Config {
        kinds: Vec::new(),
        store: RUNTIME.block_on(Location::Folder(cluster.path("fixed")).open(Limits::default())).unwrap(),
        credentials: cluster.authority.server(&["127.0.0.1"]).unwrap().into(),
        listener: RUNTIME.block_on(tokio::net::TcpListener::bind(("127.0.0.1", port))).unwrap(),
        host: Host::Standalone { token: cluster.token.clone(), mutate: Box::new(|_, _| Ok(())) },
        webhook: Some(Webhook { path: "/fixed".into(), review: Box::new(review) }),
    };
    RUNTIME.spawn(RUNTIME.block_on(Server::new(config, tokio_util::sync::CancellationToken::new())).unwrap().serve());
    let webhook = json!({
        "name": "fixed.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": { "url": format!("https://127.0.0.1:{port}/fixed"), "caBundle": BASE64_STANDARD.encode(cluster.authority.certificate()) },
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"] }],
        "objectSelector": { "matchLabels": { "team": "fixed" } },
    });
    cluster.create(&global(
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration",
        "fixed",
        json!({ "webhooks": [webhook] }),
    ));
}

fn policies(cluster: Cluster) {
    let team = |index: usize| format!("team{}", index % POLICIES);
    cluster.add((0..POLICIES).map(|index| {
        let spec = json!({ "namespaceSelector": {}, "podSelector": { "matchLabels": { "team": team(index) } }, "nodeSelector": { "pool": team(index) } });
        global("kupid.gardener.cloud/v1alpha1", "ClusterPodSchedulingPolicy", &team(index), json!({ "spec": spec }))
    }));
    serve_fixed_patch(&cluster);
    let pod = |name: &str, team: &str| {
        pod(name, 0).with(labelled("team", team)).with(json!({ "spec": { "schedulerName": "none" } }))
    };
    let is_patched = |pod: &Value| pod["spec"]["nodeSelector"].is_object();
    ["fixed".into(), team(POLICIES - 1)].iter().for_each(|team| _ = cluster.admitted(&pod("probe", team), is_patched));
    // The three take turns, so that whatever else the machine does falls on all alike.
    let mut times = [Vec::new(), Vec::new(), Vec::new()];
    for index in 0..CREATES {
        for (times, team) in times.iter_mut().zip(["fixed".into(), team(index), "other".into()]) {
            let (pod, began) = (pod(&format!("{team}-{index}"), &team), Instant::now());
            let created = cluster.create(&pod);
            times.push(began.elapsed().as_secs_f64() * 1000.0);
            assert_eq!(is_patched(&created), team != "other");
        }
    }
    let [fixed, ours, unselected] = times.map(median);
    println!(
        "a pod create takes {fixed:.2} ms with a fixed patch, and {ours:.2} ms with {POLICIES} policies ({:.2}x)",
        ours / fixed
    );
    println!("one that no policy selects takes {unselected:.2} ms");
}

/// The seconds from the first Job's creation until every pod is bound.
fn drain(is_annotated: bool) -> f64 {
    let mut cluster = Cluster::with_muster();
    cluster.add((0..JOBS * PODS_PER_JOB / 8).map(|index| node(&format!("n{index}"), 8)));
    cluster.start_controllers("job");
    let names = || (0..JOBS).map(|index| format!("job{index}"));
    if !is_annotated {
        cluster.add(names().map(|name| pod_group(&name, PODS_PER_JOB)));
    }
    let jobs = names().map(|name| {
        let member = labelled("muster.sh/pod-group", &name).with(json!({ "spec": { "schedulerName": "muster" } }));
        let by_hand = json!({ "metadata": { "annotations": null }, "spec": { "template": member } });
        job(&name, PODS_PER_JOB, PODS_PER_JOB, 1).with(if is_annotated { json!({}) } else { by_hand })
    });
    std::thread::sleep(Duration::from_secs(3));
    let version = cluster.get(PODS)["metadata"]["resourceVersion"].take();
    let bound = cluster
        .watch(&format!("{PODS}?watch=1&fieldSelector=spec.nodeName!%3D&resourceVersion={}", version.text()), &[]);
    let began = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(|| cluster.add(jobs));
        assert_eq!(
            bound.filter(|event| event["type"] == "ADDED").take(JOBS * PODS_PER_JOB).count(),
            JOBS * PODS_PER_JOB
        );
    });
    began.elapsed().as_secs_f64()
}

fn jobs() {
    let runs = [(); 3].map(|()| [false, true].map(drain));
    let [by_hand, annotated] = [0, 1].map(|side| median(runs.iter().map(|run| run[side]).collect()));
    println!(
        "{JOBS} Jobs drain in {by_hand:.1} s with ready-made groups, and {annotated:.1} s annotated ({:.2}x)",
        annotated / by_hand
    );
}

fn main() {
    muster_e2e::run_parts([("policies", &|| policies(Cluster::with_muster())), ("jobs", &jobs)]);
}
