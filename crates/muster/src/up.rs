//! Every role in one process. They still talk over TLS and gRPC, so this is the same scheduler as in production.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures::TryFutureExt;
use futures::future::{try_join, try_join_all};
use muster_api::Kind;
use muster_apiserver::registration::Endpoint;
use muster_apiserver::{Config, Host};
use muster_client::{Client, Proxy};
use muster_dispatcher::Probe;
use muster_pki::{Credentials, Live};
use muster_sandbox::Fleet;
use muster_store::Store;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::cli::{self, API_ADDRESS, DASHBOARD_ADDRESS, DISPATCHER_ADDRESS, GATEWAY_ADDRESS, SERVICE, Up};
use crate::data::DataDir;
use crate::extension::{Extension, Offer, RunningApi, webhook};
use crate::roles::{connect, listen_near, probes};

/// A dispatcher, its shards and the gateway, yet to start.
pub(crate) struct Scheduler {
    settings: Arc<muster_config::Config>,
    shards: u16,
    probes: Vec<Probe>,
    gateway: TcpListener,
    dashboard: TcpListener,
    identity: Credentials,
}

pub(crate) async fn run(args: Up, stop: CancellationToken) -> Result<()> {
    let (settings, data) = (args.settings.load()?, DataDir::ensure(&args.data_dir)?);
    let (store, probes) = (data.store().await?, probes(&settings, None).await?);
    let scheduler = Scheduler::new(&data, settings, args.shards, probes).await?;
    if let Some(kubeconfig) = cli::kubeconfig(args.kubeconfig, &scheduler.settings) {
        return on_cluster(&data, store, &kubeconfig, scheduler, stop).await;
    }
    let (fleet, dashboard) =
        (Fleet { racks: args.racks, nodes_per_rack: args.nodes_per_rack }, scheduler.dashboard.local_addr()?);
    on_sandbox(&data, store, fleet, scheduler, async |_, token| {
        println!(
            "The sandbox is up. To use it:\n\n  export KUBECONFIG={}\n  kubectl get nodes",
            data.kubeconfig().display()
        );
        println!(
            "  muster submit --image example --count 3 --gpu 8\n\nIts dashboard: http://{dashboard}/#token={token}\n"
        );
        stop.cancelled().await;
        Ok(())
    })
    .await
}

async fn on_cluster(
    data: &DataDir,
    store: Store,
    kubeconfig: &Path,
    scheduler: Scheduler,
    stop: CancellationToken,
) -> Result<()> {
    let listener = listen_near(API_ADDRESS).await?;
    let (service, host, port) = (SERVICE.into(), Some("localhost".into()), listener.local_addr()?.port());
    let endpoint = Endpoint { service, host, port, store: store.identity().into(), owner: None };
    let credentials = data.api_credentials(&[&endpoint.certificate_name(), "localhost", "127.0.0.1"])?.into();
    let offer = Offer {
        store,
        kinds: muster_api::kinds(),
        webhook: webhook(&scheduler.settings),
        listener,
        credentials,
        endpoint,
    };
    let start = async {
        let client = connect(kubeconfig).await?;
        anyhow::Ok((Extension::start(&client, offer).await?, client))
    };
    let Some((extension, client)) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
    let instance = Some(data.identity()?);
    let run = async {
        tracing::info!(cluster = client.server(), "registered");
        let (gateway, dashboard) = (scheduler.gateway.local_addr()?, scheduler.dashboard.local_addr()?);
        println!("For `muster submit` and `muster explain`:\n\n  export MUSTER_GATEWAY={gateway}");
        println!("  export MUSTER_GATEWAY_CA={}\n", data.gateway_authority().display());
        println!("The dashboard, which asks for a token of the cluster: http://{dashboard}/\n");
        scheduler.run(&client, Proxy::from_kubeconfig(kubeconfig).await?, data, instance, &stop).await
    };
    let outcome = extension.register_during(&stop, run).await;
    let unregistered = extension.unregister().await;
    extension.api.stop().await;
    outcome.and(unregistered)
}

/// Runs a sandbox for as long as `work` takes, which gets its client and its token.
pub(crate) async fn on_sandbox(
    data: &DataDir,
    store: Store,
    fleet: Fleet,
    scheduler: Scheduler,
    work: impl AsyncFnOnce(&Client, &str) -> Result<()>,
) -> Result<()> {
    let (listener, credentials) = (listen_near(API_ADDRESS).await?, data.api_credentials(&["localhost", "127.0.0.1"])?);
    let (address, token) = (listener.local_addr()?, uuid::Uuid::new_v4().simple().to_string());
    let gateway = [&*scheduler.gateway.local_addr()?.to_string(), &scheduler.identity.authority];
    let kubeconfig =
        muster_sandbox::kubeconfig([&format!("https://{address}"), &credentials.authority], gateway, &token);
    let webhook = webhook(&scheduler.settings);
    let admission = Arc::clone(&webhook);
    let mutate =
        Box::new(move |kind: &Kind, object: &mut Value| admission.mutate(kind, object).map_err(|it| it.to_string()));
    let host = Host::Standalone { token: token.clone(), mutate };
    let config = Config {
        kinds: muster_sandbox::kinds(),
        store,
        credentials: credentials.into(),
        listener,
        host,
        webhook: None,
    };
    let api = RunningApi::start(config).await?;

    // The file appears only once there is a cluster behind it, so that a script can wait for it.
    let (client, proxy) =
        (Client::from_kubeconfig_text(&kubeconfig).await?, Proxy::from_kubeconfig_text(&kubeconfig).await?);
    muster_sandbox::populate(&client, fleet).await?;
    let done = CancellationToken::new();
    let work = async {
        let _done = done.drop_guard_ref();
        webhook.ready().await;
        muster_pki::write_private(&data.kubeconfig(), &kubeconfig)?;
        work(&client, &token).await
    };
    let outcome = tokio::select! {
        // Nothing else can schedule a sandbox, so there is no election.
        outcome = try_join(work, scheduler.run(&client, proxy, data, None, &done)) => outcome.map(drop),
        outcome = api.failure() => outcome,
        () = webhook.follow(&client) => Ok(()),
        () = muster_sandbox::simulate(client.clone()) => Ok(()),
    };
    api.stop().await;
    outcome
}

impl Scheduler {
    pub(crate) async fn new(
        data: &DataDir,
        settings: Arc<muster_config::Config>,
        shards: u16,
        probes: Vec<Probe>,
    ) -> Result<Self> {
        let (gateway, dashboard) = (listen_near(GATEWAY_ADDRESS).await?, listen_near(DASHBOARD_ADDRESS).await?);
        let identity = data.gateway_credentials(&["localhost", &gateway.local_addr()?.ip().to_string()])?;
        Ok(Self { settings, shards, probes, gateway, dashboard, identity })
    }

    async fn run(
        self,
        client: &Client,
        cluster: Proxy,
        data: &DataDir,
        instance: Option<String>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let Self { settings, shards, probes, gateway, dashboard, identity } = self;
        let listener = listen_near(DISPATCHER_ADDRESS).await?;
        let (address, [credentials, for_shards, for_gateway]) =
            (listener.local_addr()?.to_string(), data.link_credentials()?.map(Live::from));
        let shard = |index| {
            let (name, credentials) = (format!("shard-{index}"), for_shards.clone());
            muster_shard::run(muster_shard::Config {
                name,
                dispatchers: vec![address.clone()],
                credentials,
                sub_clusters: Vec::new(),
            })
        };
        let gateway = muster_gateway::run(
            muster_gateway::Config {
                cluster,
                scheduler_name: settings.scheduler_name.clone(),
                listener: gateway,
                identity: identity.into(),
                dashboard: Some(dashboard),
                dispatchers: vec![address.clone()],
                credentials: for_gateway,
            },
            stop.clone(),
        );
        let config =
            muster_dispatcher::Config { client: client.clone(), listener, credentials, settings, instance, probes };
        let dispatcher = muster_dispatcher::run(config, stop.clone());
        tokio::select! {
            outcome = try_join(dispatcher.err_into::<anyhow::Error>(), gateway.err_into()) => outcome.map(drop)?,
            outcome = try_join_all((0..shards).map(shard)) => drop(outcome?),
        }
        Ok(())
    }
}
