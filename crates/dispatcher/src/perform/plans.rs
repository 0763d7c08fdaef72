//! The writes for pod sets, and the calls to external planners.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesOrdered;
use muster_api::names::{MANAGED_BY, SCHEDULER};
use muster_api::plan::{GROUP, POD_SET, SCHEDULE};
use muster_client::{Client, Request, segment};
use muster_engine::Text;
use muster_proto::planner::SchedulePlanRequest;
use muster_proto::planner::schedule_planner_client::SchedulePlannerClient;
use serde_json::json;
use tonic::transport::Endpoint;

use super::{judge, namespaced, unchanged};
use crate::observe::PLANNING;
use crate::state::{Subject, Written};
use crate::view::Entries;

const PLANNER_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) async fn write(client: &Client, plan: &Subject, set: &Text, entries: &Entries) -> Written {
    let path = namespaced(PLANNING, "scheduleplans", &plan.key);
    let spec =
        json!({ "plan": entries.iter().map(|(pod, node)| json!({ "pod": pod, "node": node })).collect::<Vec<_>>() });
    if plan.uid.is_empty() {
        let metadata = json!({ "name": plan.key.name, "labels": { POD_SET: set, MANAGED_BY: SCHEDULER } });
        let object = json!({ "apiVersion": format!("{GROUP}/v1alpha1"), "kind": "SchedulePlan", "metadata": metadata, "spec": spec });
        let collection = format!("{PLANNING}/namespaces/{}/scheduleplans", segment(&plan.key.namespace));
        return judge(client.send(Request::post(collection, &object).metadata_only()).await);
    }
    let request = if entries.is_empty() {
        Request::delete_unchanged(path, &plan.version)
    } else {
        Request::merge(path, &json!({ "metadata": unchanged(plan), "spec": spec })).metadata_only()
    };
    judge(client.send(request).await)
}

pub(super) async fn release(client: &Client, trigger: &Subject) -> Written {
    let patch = json!({ "metadata": unchanged(trigger), "spec": { "state": SCHEDULE } });
    judge(client.send(Request::merge(namespaced(PLANNING, "scheduletriggers", &trigger.key), &patch)).await)
}

/// Asks all planners at once. The first in order that gives the pod an eligible node wins, or else the first to answer.
pub(crate) async fn consult(addresses: Vec<String>, request: SchedulePlanRequest) -> Result<Entries, String> {
    let mut answers: FuturesOrdered<_> = addresses.into_iter().map(|address| ask(address, request.clone())).collect();
    let mut best = None;
    while let Some(answer) = answers.next().await {
        let node = answer.as_ref().and_then(|answer| answer.get(&request.scheduled_pod));
        if node.is_some_and(|node| request.eligible_nodes.contains(node)) {
            best = answer;
            break;
        }
        best = best.or(answer);
    }
    let best = best.ok_or("no planner answers")?;
    Ok(best.into_iter().map(|(pod, node)| (pod.into(), node.into())).collect())
}

async fn ask(address: String, request: SchedulePlanRequest) -> Option<BTreeMap<String, String>> {
    let call = async {
        let channel = Endpoint::from_shared(format!("http://{address}"))?.connect().await?;
        let reply = SchedulePlannerClient::new(channel).build_schedule_plan(request).await?;
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(reply.into_inner().assignments)
    };
    let outcome = tokio::time::timeout(PLANNER_TIMEOUT, call).await.unwrap_or_else(|late| Err(late.into()));
    outcome.inspect_err(|error| tracing::warn!(address, %error, "a planner failed")).ok()
}
