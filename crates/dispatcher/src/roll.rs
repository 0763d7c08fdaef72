//! Keeps a Shard object for each shard that is connected, for `kubectl get shards`.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use muster_api::meta::Lenient;
use muster_api::names::SCHEDULER;
use muster_api::shard::SHARDS;
use muster_client::{Client, Error, Request, segment};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::state::{Overview, ShardOverview};

const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Several dispatchers, each with a scheduler name of its own, may share one API server.
const SCHEDULER_LABEL: &str = "muster.sh/scheduler";

pub(crate) async fn keep(client: Client, scheduler: &str, mut overview: watch::Receiver<Overview>, period: Duration) {
    loop {
        let shards = overview.borrow().shards.clone();
        let outcome = write(&client, scheduler, &shards)
            .await
            .inspect_err(|error| tracing::debug!(%error, "cannot list the shards"));
        let has_changed = |now: &Overview| !now.shards.iter().map(|it| it.id).eq(shards.iter().map(|it| it.id));
        let _ =
            tokio::time::timeout(if outcome.is_ok() { period } else { AFTER_FAILURE }, overview.wait_for(has_changed))
                .await;
    }
}

async fn write(client: &Client, scheduler: &str, shards: &[ShardOverview]) -> Result<(), Error> {
    let mut wanted = BTreeMap::new();
    for shard in shards {
        let words = shard.name.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let mut name = words.collect::<Vec<_>>().join("-").to_lowercase();
        if name.is_empty() || name.len() > 180 || wanted.contains_key(&name) {
            name = format!("shard.{}", shard.id.0);
        }
        if scheduler != SCHEDULER {
            name = format!("{name}.{scheduler}");
        }
        let heard = Timestamp::from_second(shard.heard).unwrap_or_default();
        let object = json!({
            "metadata": { "name": name, "labels": { SCHEDULER_LABEL: scheduler } }, "subClusters": shard.sub_clusters,
            "deciding": shard.deciding, "decided": shard.decided, "lastHeartbeatTime": heard,
        });
        wanted.insert(name, object);
    }
    let listed: Value =
        client.call(Request::get(format!("{SHARDS}?labelSelector={SCHEDULER_LABEL}%3D{scheduler}"))).await?;
    for name in listed["items"].items().iter().map(|shard| shard["metadata"]["name"].text()) {
        let path = format!("{SHARDS}/{}", segment(name));
        client
            .send(wanted.remove(name).map_or(Request::delete(&path, None), |object| Request::merge(&path, &object)))
            .await?;
    }
    for object in wanted.values() {
        client.send(Request::post(SHARDS, object)).await?;
    }
    Ok(())
}
