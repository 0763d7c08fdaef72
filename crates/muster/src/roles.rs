//! One role in a process, and the steps that `up` shares with them.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use muster_api::Kind;
use muster_apiserver::registration::{Endpoint, Registration};
use muster_apiserver::{Config, Host, Server};
use muster_client::{Client, Request};
use muster_pki::Credentials;
use muster_store::Store;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::cli::{self, NAMESPACE};
use crate::data::DataDir;

/// Registers and stays registered, so that a restart is only an outage and not an API that comes and goes.
pub(crate) async fn apiserver(args: cli::Apiserver, stop: CancellationToken) -> Result<()> {
    let mut kinds = muster_api::kinds();
    if !args.serve.is_empty() {
        keep_versions(&mut kinds, &args.serve)?;
    }
    let data = DataDir::ensure(&args.data_dir)?;
    let (store, listener) = (data.store()?, listen(args.listen).await?);
    let start = async {
        let client = connect(&args.kubeconfig).await?;
        let (api, registration) =
            extend(&client, &data, store, kinds, listener, [&args.service, &args.advertise]).await?;
        registration.register().await?;
        anyhow::Ok(api)
    };
    if let Some(api) = stop.run_until_cancelled(start).await.transpose()? {
        tracing::info!(address = %args.listen, "serving");
        stop.cancelled().await;
        api.stop().await;
    }
    Ok(())
}

pub(crate) async fn dispatcher(args: cli::Dispatcher, stop: CancellationToken) -> Result<()> {
    let listener = listen(args.listen).await?;
    let (credentials, _) = DataDir::ensure(&args.data_dir)?.link_credentials()?;
    let run = async {
        let client = connect(&args.kubeconfig).await?;
        Ok(muster_dispatcher::run(muster_dispatcher::Config { client, listener, credentials }).await?)
    };
    stop.run_until_cancelled(run).await.unwrap_or(Ok(()))
}

pub(crate) async fn shard(args: cli::Shard, stop: CancellationToken) -> Result<()> {
    let config = muster_shard::Config {
        name: args.name,
        dispatcher: args.dispatcher,
        credentials: Credentials::load(&args.credentials)?,
        strategy: args.scoring.into(),
    };
    Ok(stop.run_until_cancelled(muster_shard::run(config)).await.unwrap_or(Ok(()))?)
}

pub(crate) async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

pub(crate) async fn connect(kubeconfig: &Path) -> Result<Client> {
    let client = Client::from_kubeconfig(kubeconfig).await?;
    client
        .send(Request::get("/api"))
        .await
        .with_context(|| format!("cannot reach the cluster at {}", client.server()))?;
    Ok(client)
}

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

/// Serves those of `kinds` that the cluster lacks. It reaches them once the registration is carried out.
pub(crate) async fn extend(
    client: &Client,
    data: &DataDir,
    store: Store,
    mut kinds: Vec<Kind>,
    listener: TcpListener,
    [service, host]: [&str; 2],
) -> Result<(RunningApi, Registration)> {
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
    let config = Config { kinds, store, credentials, host: Host::Cluster(client.clone()) };
    Ok((RunningApi::start(config, listener).await?, registration))
}

fn keep_versions(kinds: &mut [Kind], wanted: &[String]) -> Result<()> {
    for name in wanted {
        let known = kinds.iter().any(|kind| kind.versions.iter().any(|version| kind.api_version(version) == *name));
        ensure!(known, "--serve: Muster has no API version {name}");
    }
    for kind in kinds.iter_mut() {
        let group = kind.group;
        kind.versions.retain(|version| wanted.contains(&muster_api::kind::api_version(group, version.name)));
    }
    Ok(())
}
