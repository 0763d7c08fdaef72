//! Watches, turned into events. Each object is decoded once, in its watch's own task, into only what is read.

mod admission;
mod group;
mod node;
mod pod;
mod requests;
mod resource_list;

use std::time::Duration;

use muster_api::meta::Lenient;
use muster_api::names::SCHEDULING_GROUP;
use muster_api::placement::PlacementSpec;
use muster_client::{Change, Client, Error, Meta, Watcher};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::task::JoinSet;

pub(crate) use self::group::scheduled_condition;
use crate::executor::{Input, Inputs};
use crate::state::{Event, Source};
use crate::view::Condition;

pub(crate) const PLACEMENTS: &str = "/apis/muster.sh/v1alpha1/placements";
/// The richest first.
const GROUP_VERSIONS: [&str; 3] = ["v1alpha3", "v1beta1", "v1alpha2"];

/// The watches end when the set is dropped.
pub(crate) fn start(client: &Client, inputs: &Inputs) -> JoinSet<()> {
    let (client, inputs) = (client.clone(), inputs.clone());
    JoinSet::from_iter([async move {
        let mut watches = Watches { client, inputs, tasks: JoinSet::new() };
        let versions = await_group_versions(&watches.client).await;
        let sources = [Source::Nodes, Source::Pods, Source::Placements].into_iter();
        let sources = sources
            .chain(versions.iter().copied().map(Source::Groups))
            .chain(admission::RESOURCES.map(Source::Admission));
        let _ = watches.inputs.send(Input::Events(vec![Event::Sources(sources.collect())])).await;

        watches.follow(watches.of("/api/v1/nodes"), |change| Event::Node(change.map(node::read)));
        watches.follow(watches.of("/api/v1/pods"), |change| Event::Pod(change.map(pod::read)));
        for version in versions {
            let watcher = watches.of(&format!("/apis/{SCHEDULING_GROUP}/{version}/podgroups"));
            watches.follow(watcher, move |change| Event::Group(version, change.map(|it| group::read(version, it))));
        }
        for resource in admission::RESOURCES {
            let watcher = watches.of(&format!("/apis/admissionregistration.k8s.io/v1/{resource}")).optional();
            watches.follow(watcher, move |change| Event::Admission(resource, change.map(admission::guards_bindings)));
        }
        watches.inherit_placements().await;
        watches.tasks.join_all().await;
    }])
}

struct Watches {
    client: Client,
    inputs: Inputs,
    tasks: JoinSet<()>,
}

impl Watches {
    fn of<T: DeserializeOwned>(&self, path: &str) -> Watcher<T> {
        Watcher::new(&self.client, path)
    }

    fn follow<T: DeserializeOwned + Send + 'static>(
        &mut self,
        mut watcher: Watcher<T>,
        event: impl Fn(Change<T>) -> Event + Send + 'static,
    ) {
        let inputs = self.inputs.clone();
        self.tasks.spawn(async move {
            loop {
                let changes = watcher.next().await;
                let events = changes.into_iter().map(&event).collect();
                if inputs.send(Input::Events(events)).await.is_err() {
                    return;
                }
            }
        });
    }

    /// Later Placements are this dispatcher's own.
    async fn inherit_placements(&self) {
        #[derive(Deserialize)]
        struct Stored {
            spec: PlacementSpec,
        }
        let (mut watcher, mut events) = (self.of::<Stored>(PLACEMENTS), Vec::new());
        while !matches!(events.last(), Some(Event::Placement(Change::Listed))) {
            events.extend(watcher.next().await.into_iter().map(|change| Event::Placement(change.map(|it| it.spec))));
        }
        let _ = self.inputs.send(Input::Events(events)).await;
    }
}

async fn await_group_versions(client: &Client) -> Vec<&'static str> {
    for tries in 0.. {
        match group_versions(client).await {
            Ok(versions) if !versions.is_empty() => return versions,
            _ if tries % 50 != 10 => {}
            Ok(_) => tracing::warn!("waiting for Muster's API server to register"),
            Err(error) => tracing::warn!(%error, "cannot find out which PodGroup versions are served; retrying"),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Vec::new()
}

/// One version from each server that has PodGroups. There are two servers if the cluster has some versions
/// itself and Muster adds the others, and each has groups of its own.
async fn group_versions(client: &Client) -> Result<Vec<&'static str>, Error> {
    // Muster's API server registers its own group last.
    if client.find::<Value>(&format!("{PLACEMENTS}?limit=1")).await?.is_none() {
        return Ok(Vec::new());
    }
    let (mut versions, mut servers) = (Vec::new(), Vec::new());
    for version in GROUP_VERSIONS {
        let resources: Value = client.find(&format!("/apis/{SCHEDULING_GROUP}/{version}")).await?.unwrap_or_default();
        if resources["resources"].items().iter().any(|resource| resource["name"] == "podgroups") {
            let path = format!("/apis/apiregistration.k8s.io/v1/apiservices/{version}.{SCHEDULING_GROUP}");
            let server = client.find::<Value>(&path).await?.unwrap_or_default()["spec"]["service"].clone();
            if !servers.contains(&server) {
                servers.push(server);
                versions.push(version);
            }
        }
    }
    Ok(versions)
}

/// The event that a watch would give for an object, or for its deletion.
#[cfg(test)]
pub(crate) fn event(object: &Value, deleted: bool) -> Event {
    fn change<T: DeserializeOwned>(object: &Value, deleted: bool) -> Change<T> {
        let key = Meta::deserialize(&object["metadata"]).unwrap().key();
        if deleted { Change::Delete(key) } else { Change::Put(key, T::deserialize(object).unwrap()) }
    }
    match object["kind"].text() {
        "Node" => Event::Node(change(object, deleted).map(node::read)),
        "Pod" => Event::Pod(change(object, deleted).map(pod::read)),
        "PodGroup" => Event::Group("v1beta1", change(object, deleted).map(|it| group::read("v1beta1", it))),
        other => panic!("{other} is not watched"),
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ApiCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
    observed_generation: i64,
}

fn find_condition(conditions: Vec<ApiCondition>, kind: &str) -> Option<Condition> {
    let ApiCondition { status, reason, message, observed_generation, .. } =
        conditions.into_iter().find(|it| it.kind == kind)?;
    Some(Condition { holds: status == "True", reason, message, generation: observed_generation })
}

fn created(metadata: &Meta) -> i64 {
    metadata.creation_timestamp.as_ref().and_then(|time| time.parse().ok()).map_or(0, jiff::Timestamp::as_second)
}
