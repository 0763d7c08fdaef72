//! One role in a process, and the steps that `up` shares with them.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use muster_api::Kind;

use muster_client::{Client, Request};
use muster_dispatcher::{Election, Probe};
use muster_pki::Credentials;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::cli;
use crate::data::DataDir;
use crate::extension::{Extension, Offer, webhook};

/// Registers and stays registered, so that a restart is only an outage and not an API that comes and goes.
pub(crate) async fn apiserver(args: cli::Apiserver, stop: CancellationToken) -> Result<()> {
    let (settings, mut kinds) = (args.settings.load()?, muster_api::kinds());
    if !args.serve.is_empty() {
        keep_versions(&mut kinds, &args.serve)?;
    }
    let data = DataDir::ensure(&args.data_dir)?;
    let (store, listener) = (data.store()?, listen(args.listen).await?);
    let offer = Offer { store, kinds, webhook: webhook(&settings) };
    let start = async {
        let client = connect(&args.kubeconfig).await?;
        Extension::start(&client, &data, offer, listener, [&args.service, &args.advertise]).await
    };
    let Some(extension) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
    let serve = extension.register_during(async {
        tracing::info!(address = %args.listen, "serving");
        std::future::pending().await
    });
    let outcome = stop.run_until_cancelled(serve).await.unwrap_or(Ok(()));
    extension.api.stop().await;
    outcome
}

pub(crate) async fn dispatcher(args: cli::Dispatcher, stop: CancellationToken) -> Result<()> {
    let settings = args.settings.load()?;
    let kubeconfig = cli::kubeconfig(args.kubeconfig, &settings)
        .context("give --kubeconfig, or clientConnection.kubeconfig in --config")?;
    let (listener, probes) = (listen(args.listen).await?, probes(&settings).await?);
    let (credentials, _) = DataDir::ensure(&args.data_dir)?.link_credentials()?;
    let Some(client) = stop.run_until_cancelled(connect(&kubeconfig)).await.transpose()? else { return Ok(()) };
    let election = election(&client, &settings, &uuid::Uuid::new_v4().to_string());
    let config =
        muster_dispatcher::Config { client, listener, credentials, settings, election: election.clone(), probes };
    let outcome = stop.run_until_cancelled(muster_dispatcher::run(config)).await.unwrap_or(Ok(()));
    if let Some(election) = election {
        election.resign().await;
    }
    Ok(outcome?)
}

pub(crate) fn election(client: &Client, settings: &muster_config::Config, instance: &str) -> Option<Election> {
    Election::new(client, &settings.leader_election, format!("{}_{instance}", settings.godel_scheduler_name))
}

pub(crate) async fn probes(settings: &muster_config::Config) -> Result<Vec<Probe>> {
    let (health, metrics) = (settings.healthz_bind_address, settings.metrics_bind_address);
    let mut probes = Vec::new();
    for address in std::collections::BTreeSet::from([health, metrics]).into_iter().rev() {
        let listener =
            if let Some(address) = address { listen(address).await? } else { listen_near(cli::PROBE_ADDRESS).await? };
        let probe = Probe { listener, health: address == health, metrics: address == metrics };
        tracing::debug!(address = %probe.listener.local_addr()?, probe.health, probe.metrics, "listening for probes");
        probes.push(probe);
    }
    Ok(probes)
}

/// Listens at the usual address or, if that is taken, on a free port beside it.
pub(crate) async fn listen_near(usual: &str) -> Result<TcpListener> {
    let usual: SocketAddr = usual.parse()?;
    match listen(usual).await {
        Ok(listener) => Ok(listener),
        Err(_) => listen(SocketAddr::new(usual.ip(), 0)).await,
    }
}

pub(crate) async fn shard(args: cli::Shard, stop: CancellationToken) -> Result<()> {
    let config = muster_shard::Config {
        name: args.name,
        dispatcher: args.dispatcher,
        credentials: Credentials::load(&args.credentials)?,
        sub_clusters: args.sub_clusters,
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
