//! The API server and its webhook, as part of a cluster.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::FutureExt;
use futures::future::{OptionFuture, join};
use muster_admission::{Settings, Webhook};
use muster_api::Kind;
use muster_apiserver::registration::{Endpoint, Registration};
use muster_apiserver::{Config, Host, Server};
use muster_client::Client;
use muster_pki::Live;
use muster_store::{Store, WriteError};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

const WEBHOOK_PATH_KEY: &str = "secrets/webhook-path";
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

/// An API server that runs until it is stopped or dropped.
pub(crate) struct RunningApi {
    store: Store,
    task: JoinHandle<()>,
    shutdown: DropGuard,
}

impl RunningApi {
    pub(crate) async fn start(config: Config) -> Result<Self> {
        let (store, shutdown) = (config.store.clone(), CancellationToken::new().drop_guard());
        let server = Server::new(config, shutdown.token().clone()).await?;
        Ok(Self { store, task: tokio::spawn(server.serve()), shutdown })
    }

    /// Waits until only a restart can help.
    pub(crate) async fn failure(&self) -> Result<()> {
        Err(anyhow!("the store has failed, and has to be opened again: {}", self.store.failure().await))
    }

    pub(crate) async fn stop(self) {
        drop(self.shutdown);
        let _ = self.task.await;
    }
}

pub(crate) fn webhook(config: &muster_config::Config) -> Arc<Webhook> {
    Webhook::new(Settings {
        scheduler_name: config.scheduler_name.clone(),
        all_templates: config.policies_on_templates,
    })
}

pub(crate) struct Extension {
    pub api: RunningApi,
    client: Client,
    registration: Registration,
    credentials: Live,
    webhook: Arc<Webhook>,
    webhook_path: String,
}

/// What to serve, and where.
pub(crate) struct Offer {
    pub store: Store,
    pub kinds: Vec<Kind>,
    pub webhook: Arc<Webhook>,
    pub listener: TcpListener,
    pub credentials: Live,
    pub endpoint: Endpoint,
}

impl Extension {
    /// Serves those of the kinds that the cluster lacks.
    pub(crate) async fn start(client: &Client, offer: Offer) -> Result<Self> {
        let Offer { store, mut kinds, webhook, listener, credentials, endpoint } = offer;
        let registration = Registration::plan(client, endpoint, &store, &mut kinds).await?;
        let (webhook_path, reviewer) = (webhook_path(&store).await?, Arc::clone(&webhook));
        let served =
            muster_apiserver::Webhook { path: webhook_path.clone(), review: Box::new(move |it| reviewer.review(it)) };
        let host = Host::Cluster(client.clone());
        let config = Config { kinds, store, credentials: credentials.clone(), listener, host, webhook: Some(served) };
        let api = RunningApi::start(config).await?;
        Ok(Self { api, client: client.clone(), registration, credentials, webhook, webhook_path })
    }

    /// Makes the cluster send requests here, unless `stop` comes first. It keeps that up to date for as long as `work`
    /// then takes.
    pub(crate) async fn register_during(
        &self,
        stop: &CancellationToken,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let authority = self.credentials.current().authority.clone();
        let client_config =
            || self.registration.client_config(&self.webhook_path, &self.credentials.current().authority);
        let served = CancellationToken::new();
        let register = async {
            self.registration.register(&authority).await?;
            // Only now can the policies be listed.
            served.cancel();
            let metadata = self.registration.metadata();
            let hooking =
                self.registration.is_principal().then(|| self.webhook.register(&self.client, metadata, client_config));
            OptionFuture::from(hooking).await.transpose().context("cannot register the webhook")
        };
        let serve = async {
            let Some(upkeep) = stop.run_until_cancelled(register).await.transpose()? else { return Ok(()) };
            let upkeep = join(OptionFuture::from(upkeep), self.follow_renewals(&authority));
            tokio::select! {
                outcome = work => outcome,
                _ = upkeep => Ok(()),
            }
        };
        tokio::select! {
            outcome = serve => outcome,
            outcome = self.api.failure() => outcome,
            () = served.cancelled().then(|()| self.webhook.follow(&self.client)) => Ok(()),
        }
    }

    /// Tells the cluster of each new authority, for ever.
    async fn follow_renewals(&self, registered: &str) {
        let mut trusted = registered.to_owned();
        loop {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            let latest = &self.credentials.current().authority;
            if *latest != trusted && !latest.is_empty() {
                self.webhook.reconsider();
                match self.registration.retrust(latest).await {
                    Ok(()) => trusted = latest.clone(),
                    Err(error) => tracing::warn!(%error, "cannot tell the cluster of the new authority; retrying"),
                }
            }
        }
    }

    /// An APIService with nothing behind it would stall every namespace deletion in the cluster.
    pub(crate) async fn unregister(&self) -> Result<()> {
        let unhooked = muster_admission::unregister(&self.client, Some(&self.webhook_path)).await;
        self.registration.unregister().await?;
        unhooked.context("cannot unregister the webhook")
    }
}

/// It is a secret that all replicas share.
async fn webhook_path(store: &Store) -> Result<String> {
    loop {
        if let Some(stored) = store.get(WEBHOOK_PATH_KEY) {
            return Ok(String::from_utf8(stored.value.to_vec())?);
        }
        match store.write(WEBHOOK_PATH_KEY, None, Some(format!("/admit/{}", uuid::Uuid::new_v4()).into())).await {
            Ok(_) | Err(WriteError::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
