//! The kubelets of all nodes: a bound pod starts at once, ends when its annotation says, and goes when deleted.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use muster_api::meta::{Lenient, Time};
use muster_client::{Change, Client, Key, Request, Watcher, segment};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};

/// How long a pod runs, such as `30s` or `5m`. Without it, a pod that restarts always runs until it is deleted.
pub const RUN_FOR: &str = "sandbox.muster.sh/run-for";
/// Anything but 0 makes a pod fail at the end of its run.
pub const EXIT_CODE: &str = "sandbox.muster.sh/exit-code";

const USUAL_RUN: SignedDuration = SignedDuration::from_secs(60);

static CONNECTIONS: Semaphore = Semaphore::const_new(32);

pub(crate) async fn run(client: &Client) {
    let mut watcher = Watcher::<Value>::new(client, "/api/v1/pods?fieldSelector=spec.nodeName!%3D");
    let (mut steps, mut pending) = (JoinSet::new(), HashMap::<Key, AbortHandle>::new());
    loop {
        for change in watcher.next().await {
            let (key, step) = match change {
                Change::Put(key, pod) => (key.clone(), next_step(&key, &pod, Timestamp::now())),
                Change::Delete(key) => (key, None),
                Change::Listed => continue,
            };
            pending.remove(&key).inspect(AbortHandle::abort);
            if let Some((after, request)) = step {
                let client = client.clone();
                let step = async move {
                    tokio::time::sleep(after.try_into().unwrap_or_default()).await;
                    let _turn = CONNECTIONS.acquire().await;
                    // A step is refused only if the pod has changed, and that brings another.
                    let _ = client.send(request).await;
                };
                pending.insert(key, steps.spawn(step));
            }
        }
        while steps.try_join_next().is_some() {}
    }
}

/// What to do to a pod next, and after how long.
fn next_step(key: &Key, pod: &Value, now: Timestamp) -> Option<(SignedDuration, Request)> {
    let (metadata, path) =
        (&pod["metadata"], format!("/api/v1/namespaces/{}/pods/{}", segment(&key.namespace), segment(&key.name)));
    let annotation = |name: &str| metadata["annotations"][name].as_str();
    let write = |after, status: Value| {
        let patch = json!({ "metadata": { "resourceVersion": metadata["resourceVersion"] }, "status": status });
        Some((after, Request::strategic(format!("{path}/status"), &patch)))
    };
    let at_once = SignedDuration::ZERO;
    if metadata["deletionGracePeriodSeconds"].as_i64().is_some_and(|seconds| seconds > 0) {
        return Some((at_once, Request::delete_now(path, metadata["uid"].text())));
    }
    match pod["status"]["phase"].text() {
        "Succeeded" | "Failed" => None,
        "Running" => {
            let length = match annotation(RUN_FOR).map(str::parse) {
                Some(Ok(length)) => length,
                Some(Err(error)) => {
                    return write(
                        at_once,
                        json!({ "phase": "Failed", "message": format!("cannot read {RUN_FOR}: {error}") }),
                    );
                }
                None if pod["spec"]["restartPolicy"] == "Always" => return None,
                None => USUAL_RUN,
            };
            let end = pod["status"]["startTime"].text().parse().unwrap_or(now).checked_add(length).ok()?;
            let phase = if annotation(EXIT_CODE).is_some_and(|code| code != "0") { "Failed" } else { "Succeeded" };
            write(end.duration_since(now), json!({ "phase": phase, "conditions": [ready("False", end)] }))
        }
        _ => write(
            at_once,
            json!({ "phase": "Running", "startTime": Time::from(now), "conditions": [ready("True", now)] }),
        ),
    }
}

fn ready(status: &str, since: Timestamp) -> Value {
    json!({ "type": "Ready", "status": status, "lastTransitionTime": Time::from(since) })
}
