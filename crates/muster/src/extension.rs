//! The API server and its webhook, as part of a cluster.

use std::sync::Arc;

use anyhow::{Context, Result};
use muster_admission::{Settings, Webhook};
use muster_api::Kind;
use muster_api::names::NAMESPACE;
use muster_apiserver::registration::{Endpoint, Registration};
use muster_apiserver::{Config, Host, Server};
use muster_client::Client;
use muster_store::Store;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::data::DataDir;

/// An API server that runs until it is stopped or dropped.
pub(crate) struct RunningApi {
    task: JoinHandle<()>,
    shutdown: DropGuard,
}

impl RunningApi {
    pub(crate) async fn start(config: Config, listener: TcpListener) -> Result<Self> {
        let shutdown = CancellationToken::new().drop_guard();
        let server = Server::new(config, shutdown.token().clone()).await?;
        Ok(Self { task: tokio::spawn(server.serve(listener)), shutdown })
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
    webhook: Arc<Webhook>,
    client_config: Value,
}

/// What to serve.
pub(crate) struct Offer {
    pub store: Store,
    pub kinds: Vec<Kind>,
    pub webhook: Arc<Webhook>,
}

impl Extension {
    /// Serves those of the kinds that the cluster lacks, behind a Service of this name that leads to this host.
    pub(crate) async fn start(
        client: &Client,
        data: &DataDir,
        Offer { store, mut kinds, webhook }: Offer,
        listener: TcpListener,
        [service, host]: [&str; 2],
    ) -> Result<Self> {
        let (authority, address) = (data.api_authority()?, listener.local_addr()?);
        let endpoint = Endpoint {
            namespace: NAMESPACE.into(),
            service: service.into(),
            host: host.into(),
            port: address.port(),
            authority: authority.certificate().into(),
        };
        let credentials = authority.server(&[&endpoint.certificate_name(), host, &address.ip().to_string()])?;
        let registration = Registration::plan(client, endpoint, &mut kinds).await?;
        let (path, reviewer) = (format!("/admit/{}", data.webhook_token()?), Arc::clone(&webhook));
        let client_config = registration.client_config(&path);
        let served = muster_apiserver::Webhook { path, review: Box::new(move |body| reviewer.review(body)) };
        let config = Config { kinds, store, credentials, host: Host::Cluster(client.clone()), webhook: Some(served) };
        let api = RunningApi::start(config, listener).await?;
        Ok(Self { api, client: client.clone(), registration, webhook, client_config })
    }

    /// Makes the cluster send requests here, and keeps that up to date for as long as `work` then takes.
    pub(crate) async fn register_during(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        self.registration.register().await?;
        if !self.registration.is_principal() {
            return work.await;
        }
        let registered = async {
            let upkeep = self.webhook.register(&self.client, &self.client_config).await;
            let upkeep = upkeep.context("cannot register the webhook")?;
            tokio::select! {
                outcome = work => outcome,
                () = upkeep => Ok(()),
            }
        };
        tokio::select! {
            outcome = registered => outcome,
            () = self.webhook.follow(&self.client) => Ok(()),
        }
    }

    /// An APIService with nothing behind it would stall every namespace deletion in the cluster.
    pub(crate) async fn unregister(&self) -> Result<()> {
        let unhooked = muster_admission::unregister(&self.client, &self.client_config).await;
        self.registration.unregister().await?;
        unhooked.context("cannot unregister the webhook")
    }
}
