//! One role in a process, and the steps that `up` shares with them.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures::future::OptionFuture;
use muster_api::Kind;
use muster_client::{Client, Proxy, Request};
use muster_dispatcher::{Election, Probe};
use muster_pki::Credentials;
use muster_telemetry::probes::Unready;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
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
    let (_probes, unready) = (serve_probes(&args.probes).await?, Unready::default());
    let offer = Offer { store, kinds, webhook: webhook(&settings) };
    let start = async {
        let client = connect(&args.kubeconfig).await?;
        Extension::start(&client, &data, offer, listener, [&args.service, &args.advertise]).await
    };
    let Some(extension) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
    let serve = extension.register_during(async {
        drop(unready);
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
    let [credentials, ..] = DataDir::ensure(&args.data_dir)?.link_credentials()?;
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
        probes.push(Probe {
            listener: listen_for_probes(address).await?,
            health: address == health,
            metrics: address == metrics,
        });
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
    let _probes = serve_probes(&args.probes).await?;
    let config = muster_shard::Config {
        name: args.name,
        dispatcher: args.dispatcher,
        credentials: Credentials::load(&args.credentials)?,
        sub_clusters: args.sub_clusters,
    };
    Ok(stop.run_until_cancelled(muster_shard::run(config)).await.unwrap_or(Ok(()))?)
}

pub(crate) async fn gateway(args: cli::Gateway, stop: CancellationToken) -> Result<()> {
    ensure!(args.dashboard.is_none_or(|it| it.ip().is_loopback()), "--dashboard must be a loopback address");
    let read = |path: &Path| std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()));
    let identity = match (args.tls_cert.zip(args.tls_key), args.data_dir) {
        (Some((certificate, key)), _) => [read(&certificate)?, read(&key)?],
        (None, folder) => {
            let names: Vec<_> = args.advertise.iter().map(String::as_str).collect();
            let made = DataDir::ensure(&folder.unwrap_or_default())?.gateway_credentials(&names)?;
            [made.certificate, made.key]
        }
    };
    let config = muster_gateway::Config {
        listener: listen(args.listen).await?,
        dashboard: OptionFuture::from(args.dashboard.map(listen)).await.transpose()?,
        cluster: Proxy::from_kubeconfig(&args.kubeconfig).await?,
        scheduler_name: args.settings.load()?.scheduler_name.clone(),
        identity,
        dispatchers: args.dispatchers,
        credentials: Credentials::load(&args.credentials)?,
    };
    let _probes = serve_probes(&args.probes).await?;
    tracing::info!(address = %args.listen, "serving");
    Ok(stop.run_until_cancelled(muster_gateway::run(config)).await.unwrap_or(Ok(()))?)
}

/// They end when the set is dropped.
async fn serve_probes(args: &cli::Probes) -> Result<JoinSet<()>> {
    let probe = Probe { listener: listen_for_probes(args.probes).await?, health: true, metrics: true };
    Ok(JoinSet::from_iter([probe.serve()]))
}

async fn listen_for_probes(address: Option<SocketAddr>) -> Result<TcpListener> {
    let listener =
        if let Some(address) = address { listen(address).await? } else { listen_near(cli::PROBE_ADDRESS).await? };
    tracing::debug!(address = %listener.local_addr()?, "listening for probes");
    Ok(listener)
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
