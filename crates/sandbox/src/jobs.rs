//! The Job controller, and the garbage collector as far as Jobs go.
//!
//! It counts the pods that exist, so deleting one that has succeeded makes it run again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use muster_api::meta::{Lenient, Time};
use muster_api::names::{DISRUPTION_TARGET, MANAGED_BY};
use muster_api::names::{JOB_INDEX, JOB_NAME};
use muster_client::{Change, Client, Error, Key, Object, Request, Watcher, segment};
use serde_json::{Value, json};
use tokio::sync::mpsc;

const BETWEEN_ROUNDS: Duration = Duration::from_millis(20);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(crate) async fn run(client: &Client) {
    let (changed, mut inbox) = mpsc::unbounded_channel();
    let follow = async |path: String| {
        let (mut watcher, mut jobs) = (Watcher::<Object>::new(client, &path).metadata_only(), BTreeMap::new());
        loop {
            for change in watcher.next().await {
                let job = match change {
                    Change::Put(key, Object { metadata, .. }) => {
                        let owner = metadata.owner_references.iter().find(|owner| &*owner.kind == "Job");
                        let job = Key { name: owner.map_or(metadata.name, |owner| owner.name.clone()), ..key.clone() };
                        Some(jobs.entry(key).insert_entry(job).get().clone())
                    }
                    Change::Delete(key) => jobs.remove(&key),
                    Change::Listed => None,
                };
                job.map(|job| changed.send(job));
            }
        }
    };
    let sync_all = async {
        let mut keys = Vec::new();
        while inbox.recv_many(&mut keys, usize::MAX).await > 0 {
            let mut pause = BETWEEN_ROUNDS;
            for key in BTreeSet::from_iter(keys.drain(..)) {
                if let Err(error) = sync(client, &key).await {
                    tracing::warn!(job = %key, %error, "cannot run a Job; retrying");
                    (_, pause) = (changed.send(key), AFTER_FAILURE);
                }
            }
            tokio::time::sleep(pause).await;
        }
    };
    tokio::join!(
        follow("/apis/batch/v1/jobs".into()),
        follow(format!("/api/v1/pods?labelSelector={JOB_NAME}")),
        sync_all
    );
}

async fn sync(client: &Client, Key { namespace, name }: &Key) -> Result<(), Error> {
    let (namespace, selected) = (segment(namespace).to_string(), segment(name).to_string());
    let (path, pods_path) = (
        format!("/apis/batch/v1/namespaces/{namespace}/jobs/{selected}"),
        format!("/api/v1/namespaces/{namespace}/pods"),
    );
    let job: Value = client.find(&path).await?.unwrap_or_default();
    let listed: Value = client.call(Request::get(format!("{pods_path}?labelSelector={JOB_NAME}%3D{selected}"))).await?;
    let owner = |object: &Value| object["metadata"]["ownerReferences"][0].clone();
    let is_orphan = |object: &&Value| {
        owner(object)["name"] == **name
            && owner(object)["kind"] == "Job"
            && owner(object)["uid"] != job["metadata"]["uid"]
    };
    let delete = |collection: &str, object: &Value| {
        Request::delete(
            format!("{collection}/{}", segment(object["metadata"]["name"].text())),
            object["metadata"]["uid"].as_str(),
        )
    };
    let (orphans, pods): (Vec<_>, Vec<_>) = listed["items"].items().iter().partition(is_orphan);
    let Step { missing, unwanted, status } =
        if job.is_null() { Step::default() } else { step(&job, &pods, Timestamp::now()) };
    let mut requests: Vec<_> = orphans.into_iter().chain(unwanted).map(|pod| delete(&pods_path, pod)).collect();
    requests.extend(missing.into_iter().map(|index| Request::post(&pods_path, &pod(&job, index))));
    requests.extend(
        (status != job["status"]).then(|| Request::merge(format!("{path}/status"), &json!({ "status": status }))),
    );
    for plural in ["podgroups", "workloads"].into_iter().filter(|_| job.is_null()) {
        let collection = format!("/apis/scheduling.k8s.io/v1beta1/namespaces/{namespace}/{plural}");
        let made: Value = client.call(Request::get(format!("{collection}?labelSelector={MANAGED_BY}"))).await?;
        requests.extend(made["items"].items().iter().filter(is_orphan).map(|object| delete(&collection, object)));
    }
    let send = async |request| match client.send(request).await {
        Err(error) if error.code() != Some(404) => Err(error),
        _ => Ok(()),
    };
    stream::iter(requests).map(Ok).try_for_each_concurrent(16, send).await
}

#[derive(Default)]
struct Step<'a> {
    /// The indexes to make pods for.
    missing: Vec<u64>,
    unwanted: Vec<&'a Value>,
    status: Value,
}

fn step<'a>(job: &Value, pods: &[&'a Value], now: Timestamp) -> Step<'a> {
    let spec = &job["spec"];
    let parallelism = spec["parallelism"].as_u64().unwrap_or(1);
    let completions = spec["completions"].as_u64().unwrap_or(parallelism);
    let within = |phases: &[&str]| -> Vec<&Value> {
        let is_in = |pod: &&Value| {
            phases.contains(&pod["status"]["phase"].text()) && pod["metadata"]["deletionTimestamp"].is_null()
        };
        pods.iter().copied().filter(is_in).collect()
    };
    let (active, succeeded) = (within(&["Pending", "Running"]), within(&["Succeeded"]));
    let failed =
        within(&["Failed"]).iter().filter(|pod| pod.condition(DISRUPTION_TARGET)["status"] != "True").count() as u64;
    let mut status = json!({ "active": active.len(), "ready": within(&["Running"]).len(), "succeeded": succeeded.len(), "failed": failed });
    let ended = |kind: &str, message: &str| json!([{ "type": kind, "status": "True", "message": message, "lastTransitionTime": Time::from(now) }]);
    if !job["status"]["conditions"].is_null() {
        status = job["status"].clone();
    } else if failed > spec["backoffLimit"].as_u64().unwrap_or(6) {
        status["conditions"] = ended("Failed", "too many of its pods have failed");
        (status["active"], status["ready"]) = (0.into(), 0.into());
    } else if succeeded.len() as u64 >= completions {
        status["conditions"] = ended("Complete", "all of its pods have succeeded");
    }
    if spec["suspend"] == true || !status["conditions"].is_null() {
        return Step { missing: Vec::new(), unwanted: active, status };
    }
    let taken: BTreeSet<u64> = active
        .iter()
        .chain(&succeeded)
        .filter_map(|pod| pod["metadata"]["labels"][JOB_INDEX].text().parse().ok())
        .collect();
    let room = (parallelism as usize).saturating_sub(active.len());
    Step {
        missing: (0..completions).filter(|index| !taken.contains(index)).take(room).collect(),
        unwanted: Vec::new(),
        status,
    }
}

fn pod(job: &Value, index: u64) -> Value {
    let mut pod = muster_api::pod::from_template(job, index);
    pod["metadata"]["generateName"] = format!("{}-{index}-", job["metadata"]["name"].text()).into();
    pod
}
