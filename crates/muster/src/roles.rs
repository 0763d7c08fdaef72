//! One role in a process, and the steps that `up` shares with them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::OptionFuture;
use muster_api::Kind;
use muster_apiserver::registration::Endpoint;
use muster_client::{Client, Proxy, Request};
use muster_dispatcher::Probe;
use muster_pki::{Credentials, Live};
use muster_store::Limits;
use muster_telemetry::probes::Unready;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::cli;
use crate::data::DataDir;
use crate::extension::{Extension, Offer, webhook};

/// A replica had better know the policies before it gets requests. But it reads them through the Service, and the first
/// one is not behind that until it is ready.
const READY_ANYWAY: Duration = Duration::from_secs(3);

/// Registers and stays registered, so that a restart is only an outage and not an API that comes and goes.
pub(crate) async fn apiserver(args: cli::Apiserver, stop: CancellationToken) -> Result<()> {
    let (settings, mut kinds) = (args.settings.load()?, muster_api::kinds());
    if !args.serve.is_empty() {
        keep_versions(&mut kinds, &args.serve)?;
    }
    let data = args.storage.data_dir.as_deref().map(DataDir::ensure).transpose()?;
    let (_probes, unready) = (serve_probes(&args.probes).await?, Unready::default());
    let start = async {
        let (store, listener) = (args.storage.location()?.open(Limits::default()).await?, listen(args.listen).await?);
        let (port, host) = match args.service_port {
            Some(port) => (port, None),
            None => (listener.local_addr()?.port(), Some(args.advertise.clone())),
        };
        let endpoint =
            Endpoint { service: args.service, host, port, store: store.identity().into(), owner: args.owner };
        let names = [&*endpoint.certificate_name(), &args.advertise, &args.listen.ip().to_string()];
        let credentials = own_credentials(args.tls, || data.context("give --tls")?.api_credentials(&names))?;
        ensure!(!credentials.current().authority.is_empty(), "--tls needs a ca.crt, for the cluster to trust");
        let offer = Offer { store, kinds, webhook: webhook(&settings), listener, credentials, endpoint };
        Extension::start(&connect(&args.kubeconfig).await?, offer).await
    };
    let Some(extension) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
    let registered = CancellationToken::new();
    let readiness = tokio::time::timeout(READY_ANYWAY, registered.clone().cancelled_owned());
    tokio::spawn(async move { (readiness.await, unready).0 });
    let serve = async {
        registered.cancel();
        tracing::info!(address = %args.listen, "serving");
        stop.cancelled().await;
        Ok(())
    };
    let outcome = extension.register_during(&stop, serve).await;
    extension.api.stop().await;
    outcome
}

pub(crate) async fn dispatcher(args: cli::Dispatcher, stop: CancellationToken) -> Result<()> {
    let settings = args.settings.load()?;
    let kubeconfig = cli::kubeconfig(args.kubeconfig, &settings)
        .context("give --kubeconfig, or clientConnection.kubeconfig in --config")?;
    let (listener, probes) = (listen(args.listen).await?, probes(&settings, args.probes.probes).await?);
    let credentials = own_credentials(args.tls, || {
        DataDir::ensure(&args.data_dir.unwrap_or_default())?.link_credentials().map(|[own, ..]| own)
    })?;
    let Some(client) = stop.run_until_cancelled(connect(&kubeconfig)).await.transpose()? else { return Ok(()) };
    let instance = Some(uuid::Uuid::new_v4().to_string());
    let config = muster_dispatcher::Config { client, listener, credentials, settings, instance, probes };
    Ok(muster_dispatcher::run(config, stop).await?)
}

/// Those that are supplied, or else new ones. Their expiry becomes a metric.
fn own_credentials(supplied: Option<PathBuf>, make: impl FnOnce() -> Result<Credentials>) -> Result<Live> {
    let live = if let Some(path) = supplied { Live::load(&path)? } else { make()?.into() };
    let (meter, measured) = (muster_telemetry::metrics::meter(), live.clone());
    let gauge = meter.i64_observable_gauge("muster.certificate.expiry").with_unit("s");
    let gauge = gauge.with_description("When this role's certificate expires, in seconds since 1970");
    gauge.with_callback(move |it| it.observe(measured.current().expiry().unwrap_or_default(), &[])).build();
    Ok(live)
}

pub(crate) async fn probes(settings: &muster_config::Config, given: Option<SocketAddr>) -> Result<Vec<Probe>> {
    let (health, metrics) = (given.or(settings.healthz_bind_address), given.or(settings.metrics_bind_address));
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
        dispatchers: args.dispatchers,
        credentials: own_credentials(Some(args.credentials), || bail!("give --credentials"))?,
        sub_clusters: args.sub_clusters,
    };
    Ok(stop.run_until_cancelled(muster_shard::run(config)).await.unwrap_or(Ok(()))?)
}

pub(crate) async fn gateway(args: cli::Gateway, stop: CancellationToken) -> Result<()> {
    ensure!(args.dashboard.is_none_or(|it| it.ip().is_loopback()), "--dashboard must be a loopback address");
    let identity = own_credentials(args.tls, || {
        let names: Vec<_> = args.advertise.iter().map(String::as_str).collect();
        DataDir::ensure(&args.data_dir.unwrap_or_default())?.gateway_credentials(&names)
    })?;
    let config = muster_gateway::Config {
        listener: listen(args.listen).await?,
        dashboard: OptionFuture::from(args.dashboard.map(listen)).await.transpose()?,
        cluster: Proxy::from_kubeconfig(&args.kubeconfig).await?,
        scheduler_name: args.settings.load()?.scheduler_name.clone(),
        identity,
        dispatchers: args.dispatchers,
        credentials: Live::load(&args.credentials)?,
    };
    let _probes = serve_probes(&args.probes).await?;
    tracing::info!(address = %args.listen, "serving");
    Ok(muster_gateway::run(config, stop).await?)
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
