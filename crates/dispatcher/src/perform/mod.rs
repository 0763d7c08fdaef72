//! One attempt at one write. Whether and when to try again is the state machine's to decide.

mod adoption;
mod plans;

use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_api::meta::{Lenient, Time};
use muster_api::names::{
    DISRUPTION_TARGET, NAMESPACE, PROTECTION_FINALIZER, SCHEDULER, SCHEDULING_GROUP, SUCCEEDED, derived,
};
use muster_api::placement::PlacementSpec;
use muster_client::{Client, Error, Key, Request, segment};
use muster_telemetry::metrics::Timer;
use serde_json::{Value, json};

pub(crate) use self::adoption::manifests;
pub(crate) use self::plans::consult;
use crate::observe::{PLACEMENTS, SELECTED_NODE};
use crate::state::{Call, GroupEdit, Notice, Report, Subject, Written};
use crate::view::GroupApi;

static WRITES: Timer = Timer::new("muster.dispatcher.write", "The time that one attempt at a write takes");

/// The API server knows of a later dispatcher, which has this epoch.
pub(crate) struct Deposed(pub i64);

/// Stores an empty Placement. From then on no earlier dispatcher can store one, so a list has all that they left.
pub(crate) async fn open_term(client: &Client, scheduler: &str, epoch: i64) -> Result<(), Deposed> {
    let (namespace, [group, scheduler]) = (NAMESPACE.into(), [scheduler; 2].map(String::from));
    let spec = PlacementSpec { namespace, group, scheduler, epoch, members: Vec::new(), victims: Vec::new() };
    for tries in 1_u64.. {
        match store(client, &format!("{epoch}-0"), &spec).await? {
            Written::Done => break,
            outcome if tries % 50 == 10 => tracing::warn!(?outcome, "waiting for Muster's API server"),
            _ => {}
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

async fn store(client: &Client, name: &str, spec: &PlacementSpec) -> Result<Written, Deposed> {
    let request = Request::post(PLACEMENTS, &json!({ "metadata": { "name": name }, "spec": spec }));
    match client.send(request.metadata_only()).await {
        // An earlier try got through after all.
        Err(Error::Refused { code: 409, .. }) => Ok(Written::Done),
        Err(Error::Refused { code: 410, message, .. }) => {
            Err(Deposed(message.rsplit(' ').next().and_then(|latest| latest.parse().ok()).unwrap_or(spec.epoch)))
        }
        outcome => Ok(judge(outcome)),
    }
}

pub(crate) async fn perform(client: &Client, call: Call) -> Result<Written, Deposed> {
    let began = Instant::now();
    let result = match &call {
        Call::Bind { pod, node, dry_run } => bind(client, pod, node, *dry_run).await,
        Call::Evict { pod, reason, message } => evict(client, pod, reason, message).await,
        Call::Nominate { pod, node } => patch_status(client, pod, json!({ "nominatedNodeName": node })).await,
        Call::ClaimVolume { claim, volume } => {
            let Key { namespace, name } = &claim.key;
            let holder = json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": claim.uid });
            let mut patch = json!({ "metadata": unchanged(volume), "spec": { "claimRef": holder } });
            patch["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"] = "yes".into();
            judge(
                client
                    .send(Request::merge(format!("/api/v1/persistentvolumes/{}", segment(&volume.key.name)), &patch))
                    .await,
            )
        }
        Call::SelectNode { claim, node } => {
            let mut patch = json!({ "metadata": unchanged(claim) });
            patch["metadata"]["annotations"][SELECTED_NODE] = json!(node);
            judge(
                client.send(Request::merge(namespaced("/api/v1", "persistentvolumeclaims", &claim.key), &patch)).await,
            )
        }
        Call::Store(name, spec) => store(client, name, spec).await?,
        Call::Forget(name) => {
            judge(client.send(Request::delete(format!("{PLACEMENTS}/{}", segment(name)), None)).await)
        }
        Call::ReportPod { pod, report } => patch_status(client, pod, status("PodScheduled", report)).await,
        Call::LookUp(owner, uid) => adoption::look_up(client, owner, uid.as_ref()).await,
        Call::Make { api, name, group, with_workload } => {
            adoption::make(client, *api, name, group, *with_workload).await
        }
        Call::Unmake { api, group, workload } => adoption::unmake(client, *api, group, workload.as_ref()).await,
        Call::Notify(notice) => judge(client.send(event(notice).metadata_only()).await),
        Call::Plan { plan, set, entries } => plans::write(client, plan, set, entries).await,
        Call::Trigger(trigger) => plans::release(client, trigger).await,
        Call::Group { api, group, edit } => judge(client.send(edit_group(*api, group, edit).metadata_only()).await),
    };
    let outcome = match &result {
        Written::Refused(error) => {
            tracing::warn!(error, "cannot {call}");
            "refused"
        }
        Written::Failed { error, .. } => {
            tracing::debug!(error, "cannot {call}; retrying");
            "failed"
        }
        Written::Done => "done",
        Written::Stale => "stale",
        Written::Unknown => "unknown",
    };
    WRITES.record(began.elapsed(), [("write", call.name()), ("outcome", outcome)]);
    Ok(result)
}

impl Call {
    /// What its span and its metrics call it.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Bind { dry_run: false, .. } => "bind",
            Self::Bind { .. } => "rehearse",
            Self::Evict { .. } => "evict",
            Self::ClaimVolume { .. } | Self::SelectNode { .. } => "volume",
            Self::Store(..) | Self::Forget(_) => "placement",
            Self::Nominate { .. } | Self::ReportPod { .. } | Self::Group { .. } => "status",
            Self::LookUp(..) | Self::Make { .. } | Self::Unmake { .. } => "adopt",
            Self::Notify(_) => "event",
            Self::Plan { .. } | Self::Trigger(_) => "plan",
        }
    }
}

impl std::fmt::Display for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bind { pod, node, .. } => write!(f, "bind {} to {node}", pod.key),
            Self::Evict { pod, .. } => write!(f, "evict {}", pod.key),
            Self::ClaimVolume { claim, .. } | Self::SelectNode { claim, .. } => {
                write!(f, "get claim {} its volume", claim.key)
            }
            Self::Store(name, _) => write!(f, "store Placement {name}"),
            Self::Forget(name) => write!(f, "delete Placement {name}"),
            Self::ReportPod { pod, .. } | Self::Nominate { pod, .. } => write!(f, "update pod {}", pod.key),
            Self::Group { group, .. } | Self::Unmake { group, .. } => write!(f, "update group {}", group.key),
            Self::LookUp(owner, _) => write!(f, "read the {owner}"),
            Self::Make { group, .. } => write!(f, "make a group for the {}", group.owner),
            Self::Notify(notice) => write!(f, "write an Event about {}", notice.key),
            Self::Plan { plan, .. } => write!(f, "write the plan {}", plan.key),
            Self::Trigger(trigger) => write!(f, "update the trigger {}", trigger.key),
        }
    }
}

fn judge<T>(outcome: Result<T, Error>) -> Written {
    match outcome {
        Ok(_) => Written::Done,
        Err(Error::Unanswered(_)) => Written::Unknown,
        Err(error) if error.is_unserved() => Written::Unknown,
        Err(Error::Refused { code: 404 | 409, .. }) => Written::Stale,
        Err(error) if error.is_transient() => {
            Written::Failed { error: error.to_string(), retry_after: error.retry_after() }
        }
        Err(error) => Written::Refused(error.to_string()),
    }
}

async fn bind(client: &Client, pod: &Subject, node: &str, dry_run: bool) -> Written {
    let path = pod_path(&pod.key);
    let binding = json!({
        "apiVersion": "v1", "kind": "Binding",
        "metadata": { "name": pod.key.name, "uid": pod.uid }, "target": { "kind": "Node", "name": node },
    });
    let query = if dry_run { "?dryRun=All" } else { "" };
    let Err(error) = client.send(Request::post(format!("{path}/binding{query}"), &binding)).await else {
        return Written::Done;
    };
    // No error proves that the pod is unbound: this try may have timed out, or an earlier one. Only the pod can say.
    let Ok(current) = client.find::<Value>(&path).await else {
        tokio::time::sleep(error.retry_after()).await;
        return Written::Unknown;
    };
    match current.filter(|current| current["metadata"]["uid"] == *pod.uid) {
        None => Written::Stale,
        Some(current) if !current["spec"]["nodeName"].text().is_empty() => Written::Done,
        Some(current) if !current["metadata"]["deletionTimestamp"].is_null() => Written::Stale,
        Some(_) => match judge::<()>(Err(error.clone())) {
            Written::Stale => Written::Refused(error.to_string()),
            other => other,
        },
    }
}

async fn patch_status(client: &Client, pod: &Subject, status: Value) -> Written {
    let patch = json!({ "metadata": unchanged(pod), "status": status });
    judge(client.send(Request::strategic(format!("{}/status", pod_path(&pod.key)), &patch).metadata_only()).await)
}

async fn evict(client: &Client, pod: &Subject, reason: &str, message: &str) -> Written {
    let path = pod_path(&pod.key);
    let condition = json!({
        "type": DISRUPTION_TARGET, "status": "True", "reason": reason, "message": message,
        "lastTransitionTime": Time::from(Timestamp::now()),
    });
    let mark = json!({ "metadata": { "uid": pod.uid }, "status": { "conditions": [condition] } });
    tracing::warn!(pod = %pod.key, "deleting a pod: {message}");
    match judge(client.send(Request::strategic(format!("{path}/status"), &mark).metadata_only()).await) {
        // The mark spares a Job's failure budget, but a gang must not stay partial for want of it.
        Written::Done | Written::Refused(_) => {
            judge(client.send(Request::delete(path, Some(&pod.uid)).metadata_only()).await)
        }
        other => other,
    }
}

fn edit_group(api: GroupApi, group: &Subject, edit: &GroupEdit) -> Request {
    let path = namespaced(&format!("/apis/{SCHEDULING_GROUP}/{}", api.version), api.plural(), &group.key);
    let mut patch = json!({ "metadata": unchanged(group) });
    match edit {
        GroupEdit::Report(report) | GroupEdit::Disrupt(report) => {
            let kind = if matches!(edit, GroupEdit::Report(_)) { api.condition() } else { DISRUPTION_TARGET };
            patch["status"] = status(kind, report);
            return Request::strategic(format!("{path}/status"), &patch);
        }
        GroupEdit::Remember(count) => {
            patch["metadata"]["annotations"][SUCCEEDED] = (*count > 0).then(|| count.to_string()).into()
        }
        GroupEdit::Release => patch["metadata"]["$deleteFromPrimitiveList/finalizers"] = json!([PROTECTION_FINALIZER]),
    }
    Request::strategic(path, &patch)
}

/// An Event is named after what it says, so a restart repeats none.
fn event(Notice { api_version, kind, key, uid, reason, message }: &Notice) -> Request {
    let (now, severity) = (Time::from(Timestamp::now()), if *reason == "Scheduled" { "Normal" } else { "Warning" });
    let event = json!({
        "metadata": { "name": derived(&key.name, [&**uid, message]) },
        "involvedObject": { "apiVersion": api_version, "kind": kind, "namespace": key.namespace, "name": key.name, "uid": uid },
        "type": severity, "reason": reason, "message": message, "source": { "component": SCHEDULER },
        "firstTimestamp": now, "lastTimestamp": now, "count": 1,
    });
    Request::post(format!("/api/v1/namespaces/{}/events", segment(&key.namespace)), &event)
}

/// Makes a patch fail if the object has changed. A late "unschedulable" must never land on a pod that has been bound.
fn unchanged(subject: &Subject) -> Value {
    json!({ "resourceVersion": subject.version })
}

fn status(kind: &str, Report { condition, transition }: &Report) -> Value {
    let status = if condition.holds { "True" } else { "False" };
    let mut json = json!({ "type": kind, "status": status, "reason": condition.reason, "message": condition.message });
    json.set("observedGeneration", (condition.generation > 0).then_some(condition.generation).into());
    json.set("lastTransitionTime", transition.then(|| Time::from(Timestamp::now())).into());
    json!({ "conditions": [json] })
}

fn pod_path(key: &Key) -> String {
    namespaced("/api/v1", "pods", key)
}

fn namespaced(api: &str, plural: &str, Key { namespace, name }: &Key) -> String {
    format!("{api}/namespaces/{}/{plural}/{}", segment(namespace), segment(name))
}
