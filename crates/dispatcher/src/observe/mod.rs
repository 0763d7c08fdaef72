//! Watches, turned into events. Each object is decoded once, in its watch's own task, into only what is read.

mod admission;
mod budget;
mod discovery;
mod group;
mod node;
mod owner;
mod plans;
mod plugins;
mod pod;
mod requests;
mod resource_list;
mod storage;
mod terms;

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_config::Config;

use muster_api::names::SCHEDULING_GROUP;
use muster_api::placement::PlacementSpec;
use muster_client::{Change, Client, Key, Meta, Object, Watcher};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) use self::owner::{MADE_FOR, forecast, imply};
pub(crate) use self::pod::constraints;
pub(crate) use self::storage::SELECTED_NODE;
use crate::executor::{Input, Inputs};
use crate::state::{Event, PlanningSeen, Seen, StorageSeen};
use crate::view::{Condition, GroupApi};

pub(crate) const PLACEMENTS: &str = "/apis/muster.sh/v1alpha1/placements";
const STORAGE: &str = "/apis/storage.k8s.io/v1";

pub(crate) const PLANNING: &str = "/apis/planner.ciena.io/v1alpha1";

/// Whether a server has a kind.
#[derive(Clone, Copy)]
pub(crate) enum Presence {
    Certain,
    /// It may lack it, as the sandbox does.
    Optional,
    /// It has it if someone has installed it.
    Foreign,
}

/// Takes each collection that the dispatcher follows, with the way to read its objects.
pub(crate) trait Follower {
    fn follow<T>(&mut self, path: String, presence: Presence, read: impl Fn(Option<T>) -> Seen + Send + 'static)
    where
        T: DeserializeOwned + Send + 'static;
}

pub(crate) fn collections(config: Arc<Config>, groups: &[GroupApi], follower: &mut impl Follower) {
    use Presence::*;
    for (index, api) in muster_frameworks::ALL.iter().enumerate().filter_map(|(index, it)| Some((index, it.api?))) {
        for version in api.versions {
            let (path, config) = (format!("/apis/{}/{version}/{}", api.group, api.plural), Arc::clone(&config));
            follower.follow(path, Foreign, move |it| {
                Seen::Owner(index, it.map(|it| owner::read(index, version, it, &config)))
            });
        }
    }
    for path in muster_api::policy::COLLECTIONS {
        follower.follow(path.into(), Optional, |it| Seen::Policy(it.and_then(muster_admission::Policy::read)));
    }
    let seen = Seen::Planning;
    follower.follow(format!("{PLANNING}/scheduletriggers"), Optional, move |it| {
        seen(PlanningSeen::Trigger(it.and_then(plans::trigger)))
    });
    follower
        .follow(format!("{PLANNING}/scheduleplans"), Optional, move |it| seen(PlanningSeen::Plan(it.map(plans::plan))));
    for path in config.planner_namespaces.iter().map(|namespace| format!("/api/v1/namespaces/{namespace}/services")) {
        follower.follow(path, Optional, move |it| seen(PlanningSeen::Planner(it.and_then(plans::planner))));
    }
    let with_images = plugins::scores_images(&config);
    follower.follow("/api/v1/nodes".into(), Certain, move |it| Seen::Node(it.map(|it| node::read(it, with_images))));
    follower.follow("/api/v1/pods".into(), Certain, move |it| Seen::Pod(it.map(|it| pod::read(it, &config))));
    follower.follow(format!("/apis/{SCHEDULING_GROUP}/v1/priorityclasses"), Optional, |it: Option<Object>| {
        Seen::PriorityClass(it.is_some_and(|it| plugins::annotation(&it.metadata, "can-be-preempted") == Some("true")))
    });
    follower
        .follow("/api/v1/namespaces".into(), Certain, |it| Seen::Namespace(it.map(|it: Object| it.metadata.labels)));
    for api in groups.iter().copied() {
        let path = format!("/apis/{SCHEDULING_GROUP}/{}/{}", api.version, api.plural());
        follower.follow(path, Certain, move |it| Seen::Group(api, it.map(|it| group::read(api, it))));
    }
    for resource in admission::RESOURCES {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{resource}");
        follower
            .follow(path, Optional, move |it| Seen::Admission(resource, it.is_some_and(admission::guards_bindings)));
    }
    follower
        .follow("/apis/policy/v1/poddisruptionbudgets".into(), Optional, |it| Seen::Budget(it.and_then(budget::read)));
    let seen = Seen::Storage;
    follower.follow("/api/v1/persistentvolumeclaims".into(), Optional, move |it| {
        seen(StorageSeen::Claim(it.map(storage::claim)))
    });
    follower.follow("/api/v1/persistentvolumes".into(), Optional, move |it| {
        seen(StorageSeen::Volume(it.map(storage::volume)))
    });
    follower.follow(format!("{STORAGE}/storageclasses"), Optional, move |it| {
        seen(StorageSeen::Class(it.map(storage::class)))
    });
    follower.follow(format!("{STORAGE}/csidrivers"), Optional, move |it| {
        seen(StorageSeen::Driver(it.is_some_and(storage::tracks_capacity)))
    });
    follower.follow(format!("{STORAGE}/csistoragecapacities"), Optional, move |it| {
        seen(StorageSeen::Capacity(it.and_then(storage::capacity)))
    });
    follower.follow(format!("{STORAGE}/csinodes"), Optional, |it| {
        Seen::AttachLimits(it.map(storage::attach_limits).unwrap_or_default())
    });
}

/// The watches end when the set is dropped.
pub(crate) fn start(client: &Client, config: Arc<Config>, inputs: &Inputs) -> JoinSet<()> {
    let (client, inputs) = (client.clone(), inputs.clone());
    JoinSet::from_iter([async move {
        let groups = discovery::await_group_apis(&client).await;
        let (announce, installs) = watch::channel(());
        let tasks = vec![Box::pin(announce_installs(client.clone(), announce)) as _];
        let mut watches = Watches { client, inputs, installs, paths: BTreeSet::from([PLACEMENTS.into()]), tasks };
        collections(config, &groups, &mut watches);
        let paths = std::mem::take(&mut watches.paths);
        let _ = watches.inputs.send(Input::Events(vec![Event::Following(paths, groups)])).await;
        let tasks = JoinSet::from_iter(std::mem::take(&mut watches.tasks));
        inherit_placements(&watches.client, &watches.inputs).await;
        tasks.join_all().await;
    }])
}

async fn announce_installs(client: Client, announce: watch::Sender<()>) {
    let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let mut watcher = Watcher::<IgnoredAny>::new(&client, path).optional().metadata_only();
    let is_foreign = |name: &str| {
        let mut apis = muster_frameworks::ALL.iter().filter_map(|framework| framework.api);
        apis.any(|api| name.split_once('.') == Some((api.plural, api.group)))
    };
    loop {
        if watcher.next().await.iter().any(|change| matches!(change, Change::Put(key, _) if is_foreign(&key.name))) {
            announce.send_replace(());
        }
    }
}

struct Watches {
    client: Client,
    inputs: Inputs,
    installs: watch::Receiver<()>,
    paths: BTreeSet<String>,
    tasks: Vec<std::pin::Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Follower for Watches {
    fn follow<T>(&mut self, path: String, presence: Presence, read: impl Fn(Option<T>) -> Seen + Send + 'static)
    where
        T: DeserializeOwned + Send + 'static,
    {
        let (watcher, inputs) = (Watcher::new(&self.client, &path), self.inputs.clone());
        let mut watcher = match presence {
            Presence::Certain => watcher,
            Presence::Optional => watcher.optional(),
            Presence::Foreign => watcher.foreign(self.installs.clone()),
        };
        self.paths.insert(path.clone());
        self.tasks.push(Box::pin(async move {
            loop {
                let changes = watcher.next().await;
                let events = changes.into_iter().map(|change| event(&path, change, &read)).collect();
                if inputs.send(Input::Events(events)).await.is_err() {
                    return;
                }
            }
        }));
    }
}

fn event<T>(path: &str, change: Change<T>, read: impl Fn(Option<T>) -> Seen) -> Event {
    let seen = |key: Key, object| Event::Seen(key, Box::new(read(object)));
    match change {
        Change::Put(key, object) => seen(key, Some(object)),
        Change::Delete(key) => seen(key, None),
        Change::Listed => Event::Listed(path.into()),
    }
}

/// Reads only the first list: later Placements are this dispatcher's own.
async fn inherit_placements(client: &Client, inputs: &Inputs) {
    #[derive(Deserialize)]
    struct Stored {
        spec: PlacementSpec,
    }
    let (mut watcher, mut events) = (Watcher::<Stored>::new(client, PLACEMENTS), Vec::new());
    while !matches!(events.last(), Some(Event::Listed(_))) {
        let changes = watcher.next().await;
        events.extend(
            changes.into_iter().map(|change| event(PLACEMENTS, change, |it| Seen::Placement(it.map(|it| it.spec)))),
        );
    }
    let _ = inputs.send(Input::Events(events)).await;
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
    last_transition_time: Option<String>,
}

fn find_condition(conditions: Vec<ApiCondition>, kind: &str) -> Option<Condition> {
    let ApiCondition { status, reason, message, observed_generation, .. } =
        conditions.into_iter().find(|it| it.kind == kind)?;
    Some(Condition { holds: status == "True", reason, message, generation: observed_generation })
}

/// A trace context has 55 characters.
fn trace(metadata: &Meta) -> Option<Arc<str>> {
    metadata.annotations.get(muster_api::names::TRACE).filter(|context| context.len() == 55).cloned()
}

fn created(metadata: &Meta) -> i64 {
    seconds(metadata.creation_timestamp.as_ref()).unwrap_or(0)
}

fn seconds(time: Option<&String>) -> Option<i64> {
    time?.parse().ok().map(jiff::Timestamp::as_second)
}
