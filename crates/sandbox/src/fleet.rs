//! What a new sandbox starts with.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use muster_api::meta::{Lenient, Time};
use muster_api::names::{GPU, RACK};
use muster_client::{Client, Error, Request};
use serde_json::{Value, json};

pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";

/// The size of the simulated fleet. Racks alternate between two zones.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Fleet {
    pub racks: u32,
    pub nodes_per_rack: u32,
}

impl Fleet {
    /// Its Nodes.
    pub fn nodes(self) -> impl Iterator<Item = Value> {
        (0..self.racks).flat_map(move |rack| (0..self.nodes_per_rack).map(move |index| node(rack, index)))
    }
}

/// Creates the nodes and the first namespaces, unless an earlier start did.
pub async fn populate(client: &Client, fleet: Fleet) -> Result<(), Error> {
    let namespaces: Value = client.call(Request::get("/api/v1/namespaces?limit=1")).await?;
    if !namespaces["items"].items().is_empty() {
        return Ok(());
    }
    let requests: Vec<_> = fleet.nodes().map(|node| Request::post("/api/v1/nodes", &node)).collect();
    let create = async |request| match client.send(request).await {
        Err(error) if error.code() != Some(409) => Err(error),
        _ => Ok(()),
    };
    stream::iter(requests).map(Ok).try_for_each_concurrent(32, create).await?;
    // Last, because they are the sign that the rest is done.
    for name in ["default", "kube-system"] {
        create(Request::post("/api/v1/namespaces", &json!({ "metadata": { "name": name } }))).await?;
    }
    Ok(())
}

fn node(rack: u32, index: u32) -> Value {
    let name = format!("r{rack}-n{index}");
    let room = json!({ "cpu": "96", "memory": "768Gi", "ephemeral-storage": "2Ti", "pods": "110", GPU: "8" });
    let zone = if rack.is_multiple_of(2) { "zone-a" } else { "zone-b" };
    let labels =
        json!({ "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", RACK: format!("r{rack}"), ZONE: zone });
    let now = Time::from(Timestamp::now());
    let ready = json!({ "type": "Ready", "status": "True", "reason": "Simulated", "lastHeartbeatTime": now, "lastTransitionTime": now });
    let status = json!({ "capacity": room, "allocatable": room, "conditions": [ready] });
    json!({ "kind": "Node", "metadata": { "name": name, "labels": labels }, "status": status })
}
