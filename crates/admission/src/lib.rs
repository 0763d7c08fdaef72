//! The mutating webhook. It applies Kupid's policies, and sends the pods of annotated jobs to Muster.
//!
//! It answers from memory. `review` decides what to patch, `merge` holds the rule for each field, and `hooks` works
//! out which requests a cluster need send at all.

mod hooks;
mod merge;
mod policies;
mod review;

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use muster_api::names::{APP_NAME, SCHEDULER};
use muster_api::policy::COLLECTIONS;
use muster_client::{Change, Client, Key, Object, Request, Watcher};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::watch;

pub use crate::merge::TooLarge;
pub use crate::policies::{Labels, Policies, Policy, apply};
pub use crate::review::gang_flag;

const CONFIGURATION: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/muster";
/// Policies are often made many at a time.
const BETWEEN_REGISTRATIONS: Duration = Duration::from_millis(50);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// What the webhook does.
#[derive(Clone)]
pub struct Settings {
    /// The `schedulerName` that the pods of annotated jobs get.
    pub scheduler_name: String,
    /// Whether policies apply to the templates of all of Kubernetes' controllers, and not only a DaemonSet's.
    pub all_templates: bool,
}

/// The webhook, with all that it knows of the cluster.
pub struct Webhook {
    settings: Settings,
    known: RwLock<Known>,
    /// Which collections have been listed. It also tells of each change to a policy.
    progress: watch::Sender<[bool; 3]>,
}

#[derive(Default)]
struct Known {
    policies: Policies,
    namespaces: HashMap<Arc<str>, Labels>,
}

impl Webhook {
    /// One that knows of no policy until it [follows](Webhook::follow) a cluster.
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings, known: RwLock::default(), progress: watch::Sender::default() })
    }

    /// Keeps up with a cluster's policies and namespaces, for ever.
    pub async fn follow(&self, client: &Client) {
        let put_policy = |known: &mut Known, key: Key, policy: Option<Value>| {
            known.policies.set(key, policy.and_then(Policy::read));
            true
        };
        tokio::join!(
            self.mirror(0, Watcher::new(client, COLLECTIONS[0]).optional(), put_policy),
            self.mirror(1, Watcher::new(client, COLLECTIONS[1]).optional(), put_policy),
            self.mirror(2, Watcher::new(client, "/api/v1/namespaces"), |known, key, namespace: Option<Object>| {
                match namespace {
                    Some(namespace) => known.namespaces.insert(key.name, namespace.metadata.labels),
                    None => known.namespaces.remove(&key.name),
                };
                false
            }),
        );
    }

    /// `put` returns whether the change could matter to the registration.
    async fn mirror<T: DeserializeOwned>(
        &self,
        index: usize,
        mut watcher: Watcher<T>,
        put: impl Fn(&mut Known, Key, Option<T>) -> bool,
    ) {
        loop {
            for change in watcher.next().await {
                self.progress.send_if_modified(|listed| match change {
                    Change::Put(key, object) => put(&mut self.known.write(), key, Some(object)),
                    Change::Delete(key) => put(&mut self.known.write(), key, None),
                    Change::Listed => !std::mem::replace(&mut listed[index], true),
                });
            }
        }
    }

    /// Makes the registration be worked out again, because how to call the webhook has changed.
    pub fn reconsider(&self) {
        self.progress.send_modify(|_| {});
    }

    /// Waits until it knows every policy that there was when it began to follow.
    pub async fn ready(&self) {
        let _ = self.progress.subscribe().wait_for(|listed| *listed == [true; 3]).await;
    }

    /// Has a cluster call the webhook as `client_config` says. The future that it returns keeps that up to date, but
    /// does not bring it back once it has been removed.
    pub async fn register(
        &self,
        client: &Client,
        mut metadata: Value,
        client_config: impl Fn() -> Value,
    ) -> Result<impl Future<Output = ()>, muster_client::Error> {
        metadata["name"] = SCHEDULER.into();
        let configuration = move || {
            let webhooks = hooks::webhooks(&self.known.read().policies, &self.settings, &client_config());
            json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
                "metadata": metadata, "webhooks": webhooks,
            })
        };
        self.ready().await;
        let (mut changes, mut registered) = (self.progress.subscribe(), configuration());
        client.send(Request::apply(CONFIGURATION, &registered).metadata_only()).await?;
        Ok(async move {
            while changes.changed().await.is_ok() {
                let wanted = configuration();
                if wanted != registered {
                    match client.send(Request::merge(CONFIGURATION, &wanted).metadata_only()).await {
                        Err(error) if error.code() != Some(404) => {
                            tracing::warn!(%error, "cannot bring the webhook's registration up to date; retrying");
                            changes.mark_changed();
                            tokio::time::sleep(AFTER_FAILURE).await;
                        }
                        _ => registered = wanted,
                    }
                    tokio::time::sleep(BETWEEN_REGISTRATIONS).await;
                }
            }
        })
    }
}

/// Stops a cluster from calling the webhook. Given its path, it leaves another installation's alone.
pub async fn unregister(client: &Client, path: Option<&str>) -> Result<(), muster_client::Error> {
    let found: Value = client.find(CONFIGURATION).await?.unwrap_or_default();
    let is_meant = path.is_none_or(|path| found["webhooks"][0]["clientConfig"]["service"]["path"] == path);
    if is_meant && found["metadata"]["labels"][APP_NAME] == SCHEDULER {
        client.send(Request::delete(CONFIGURATION, found["metadata"]["uid"].as_str())).await?;
    }
    Ok(())
}
