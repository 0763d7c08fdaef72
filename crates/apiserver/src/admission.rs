//! The admission that kube-apiserver runs for its own kinds but not for aggregated ones.

use std::collections::HashMap;
use std::sync::Arc;

use muster_api::Kind;
use muster_api::meta::Lenient;
use muster_api::names::SCHEDULING_GROUP;
use muster_api::validation::Format;
use muster_client::{Change, Client, Meta, Object, Request, Watcher, segment};
use muster_store::{Range, Store};
use parking_lot::RwLock;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::error::{ApiError, Result};
use crate::rest::stored::key;
use crate::{Mutate, StartError};

const NAMESPACES: &str = "/api/v1/namespaces";
const PRIORITY_CLASSES: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";

/// Where Namespaces and PriorityClasses are looked up.
pub(crate) enum Admission {
    Standalone(Store, Box<Mutate>),
    Cluster { client: Client, namespaces: Mirror<Object>, classes: Mirror<PriorityClass> },
}

type Mirror<T> = Arc<RwLock<HashMap<Arc<str>, T>>>;

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct PriorityClass {
    metadata: Meta,
    value: i32,
    global_default: bool,
    preemption_policy: Option<String>,
}

impl Admission {
    pub(crate) async fn following(client: &Client, shutdown: &CancellationToken) -> Result<Self, StartError> {
        let (namespaces, classes) =
            tokio::try_join!(mirror(client, NAMESPACES, shutdown), mirror(client, PRIORITY_CLASSES, shutdown))?;
        Ok(Self::Cluster { client: client.clone(), namespaces, classes })
    }

    /// Refuses an object that is about to be created, or fills it in.
    pub(crate) async fn admit(&self, kind: &Kind, object: &mut Value) -> Result<()> {
        let name = object["metadata"]["name"].text().to_owned();
        if kind.namespaced {
            self.check_namespace(kind, &name, object["metadata"]["namespace"].text()).await?;
        }
        if let Self::Standalone(_, mutate) = self {
            mutate(kind, object).map_err(|why| ApiError::refused(kind, &name, why))?;
        }
        if kind.resolves_priority {
            let spec = &mut object["spec"];
            let class = match spec["priorityClassName"].text() {
                "" => self.default_class()?.unwrap_or_default(),
                // Validation has the better words for this.
                class if !Format::DnsSubdomain.accepts(class) => return Ok(()),
                class => self.class(class).await?.ok_or_else(|| {
                    ApiError::refused(kind, &name, format!("no PriorityClass with name {class} was found"))
                })?,
            };
            resolve_priority(spec, class).map_err(|why| ApiError::refused(kind, &name, why))?;
        }
        if let Some(finalizer) = kind.finalizer {
            let finalizers = &mut object["metadata"]["finalizers"];
            if !finalizers.items().iter().any(|other| other == finalizer) {
                *finalizers = finalizers.items().iter().cloned().chain([finalizer.into()]).collect();
            }
        }
        Ok(())
    }

    async fn check_namespace(&self, kind: &Kind, name: &str, namespace: &str) -> Result<()> {
        let is_open = |namespace: &Object| namespace.metadata.deletion_timestamp.is_none();
        let found = match self {
            Self::Standalone(store, _) => stored(store, &key("", "namespaces", "", namespace))?,
            Self::Cluster { namespaces, .. } if namespaces.read().get(namespace).is_some_and(is_open) => return Ok(()),
            Self::Cluster { client, .. } => fresh(client, NAMESPACES, namespace).await?,
        };
        if is_open(&found.ok_or_else(|| ApiError::not_found("", "namespaces", namespace))?) {
            return Ok(());
        }
        let why = format!("unable to create new content in namespace {namespace} because it is being terminated");
        let message = format!("namespace {namespace} is being terminated");
        let cause = json!([{ "reason": "NamespaceTerminating", "message": message, "field": "metadata.namespace" }]);
        Err(ApiError::refused(kind, name, why).because(cause))
    }

    async fn class(&self, name: &str) -> Result<Option<PriorityClass>> {
        match self {
            Self::Standalone(store, _) => stored(store, &key(SCHEDULING_GROUP, "priorityclasses", "", name)),
            Self::Cluster { client, classes, .. } => {
                let known = classes.read().get(name).cloned();
                if known.is_some() { Ok(known) } else { fresh(client, PRIORITY_CLASSES, name).await }
            }
        }
    }

    fn default_class(&self) -> Result<Option<PriorityClass>> {
        let defaults: Vec<PriorityClass> = match self {
            Self::Standalone(store, _) => {
                let prefix = key(SCHEDULING_GROUP, "priorityclasses", "", "");
                let entries = store.list(Range { prefix: &prefix, ..Range::default() })?.entries;
                let classes = entries.iter().filter_map(|entry| serde_json::from_slice(&entry.value).ok());
                classes.filter(|class: &PriorityClass| class.global_default).collect()
            }
            Self::Cluster { classes, .. } => {
                classes.read().values().filter(|class| class.global_default).cloned().collect()
            }
        };
        Ok(defaults.into_iter().min_by_key(|class| (class.value, class.metadata.name.clone())))
    }
}

fn resolve_priority(spec: &mut Value, class: PriorityClass) -> Result<(), String> {
    let policy = class.preemption_policy.as_deref().unwrap_or("PreemptLowerPriority");
    for (field, resolved) in [("priority", json!(class.value)), ("preemptionPolicy", json!(policy))] {
        if let Some(given) = spec.get(field).filter(|given| **given != resolved) {
            return Err(format!("spec.{field} must not be {given}: the priority class makes it {resolved}"));
        }
        spec[field] = resolved;
    }
    if !class.metadata.name.is_empty() {
        spec["priorityClassName"] = json!(class.metadata.name);
    }
    Ok(())
}

/// Lets the manifest that created an object replace it too, as it does for a pod.
pub(crate) fn keep_priority(spec: &mut Value, old: &Value) {
    for field in ["priorityClassName", "priority", "preemptionPolicy"] {
        if spec[field].is_null() {
            spec.set(field, old[field].clone());
        }
    }
}

fn stored<T: DeserializeOwned>(store: &Store, key: &str) -> Result<Option<T>> {
    store.get(key).map(|entry| serde_json::from_slice(&entry.value)).transpose().map_err(ApiError::internal)
}

/// A mirror may not yet have what was created just before this request, so a refusal never rests on it.
async fn fresh<T: DeserializeOwned>(client: &Client, collection: &str, name: &str) -> Result<Option<T>> {
    if !Format::DnsSubdomain.accepts(name) {
        return Ok(None);
    }
    client.find(&format!("{collection}/{}", segment(name))).await.map_err(ApiError::internal)
}

/// Returns once the collection has been listed.
async fn mirror<T>(client: &Client, path: &'static str, shutdown: &CancellationToken) -> Result<Mirror<T>, StartError>
where
    T: DeserializeOwned + Send + Sync + 'static,
{
    // A watcher would retry a lack of rights for ever.
    client.send(Request::get(format!("{path}?limit=1"))).await.map_err(|error| StartError::Cluster(path, error))?;
    let (mirror, listed) = (Mirror::default(), CancellationToken::new());
    let (objects, announce, mut watcher) = (Arc::clone(&mirror), listed.clone(), Watcher::new(client, path));
    tokio::spawn(shutdown.clone().run_until_cancelled_owned(async move {
        loop {
            for change in watcher.next().await {
                match change {
                    Change::Put(key, object) => drop(objects.write().insert(key.name, object)),
                    Change::Delete(key) => drop(objects.write().remove(&key.name)),
                    Change::Listed => announce.cancel(),
                }
            }
        }
    }));
    shutdown.run_until_cancelled(listed.cancelled()).await;
    Ok(mirror)
}
