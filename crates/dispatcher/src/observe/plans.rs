//! Triggers, plans, and the Services of external planners.

use std::net::{IpAddr, SocketAddr};

use muster_api::names::{MANAGED_BY, SCHEDULER};
use muster_api::plan::{GROUP, POD_SET, QUIET_TIME, SCHEDULE, SchedulePlanSpec};
use muster_client::Object;
use serde::Deserialize;

use crate::view::{PlanView, PlannerView, TriggerView};

const PLANNER_PORT: u16 = 7309;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TriggerSpec {
    state: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ServiceSpec {
    external_name: Option<String>,
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    ports: Vec<Port>,
}

#[derive(Deserialize)]
struct Port {
    port: u16,
}

pub(super) fn trigger(Object { metadata, spec, .. }: Object<TriggerSpec>) -> Option<TriggerView> {
    let quiet_time = metadata.labels.get(QUIET_TIME).and_then(|text| text.parse::<jiff::SignedDuration>().ok());
    Some(TriggerView {
        set: metadata.labels.get(POD_SET)?.clone(),
        released: spec.state == SCHEDULE,
        quiet_time: quiet_time.filter(|time| time.as_hours() < 1 << 20).and_then(|time| time.try_into().ok()),
        uid: metadata.uid,
        version: metadata.resource_version,
    })
}

pub(super) fn plan(Object { metadata, spec, .. }: Object<SchedulePlanSpec>) -> PlanView {
    PlanView {
        entries: spec.plan.into_iter().map(|entry| (entry.pod.into(), entry.node.into())).collect(),
        ours: metadata.labels.get(MANAGED_BY).is_some_and(|manager| **manager == *SCHEDULER),
        uid: metadata.uid,
        version: metadata.resource_version,
    }
}

pub(super) fn planner(Object { metadata, spec, .. }: Object<ServiceSpec>) -> Option<PlannerView> {
    let enabled = metadata.labels.iter().filter(|(_, value)| ***value == *"enabled");
    let sets: Vec<_> =
        enabled.filter_map(|(key, _)| Some(key.strip_prefix(GROUP)?.strip_prefix('/')?.into())).collect();
    let ports = spec.ports.iter().map(|it| it.port);
    let port = ports.min_by_key(|port| *port != PLANNER_PORT).unwrap_or(PLANNER_PORT);
    // Outside the cluster its name would not resolve.
    let address = match (spec.cluster_ip.parse::<IpAddr>(), spec.external_name) {
        (Ok(ip), _) => SocketAddr::new(ip, port).to_string(),
        (_, Some(host)) => format!("{host}:{port}"),
        _ => format!("{}.{}.svc.cluster.local:{port}", metadata.name, metadata.namespace),
    };
    (!sets.is_empty()).then_some(PlannerView { sets, address })
}
