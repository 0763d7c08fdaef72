//! Every role in one process. They still talk over TLS and gRPC, so this is the same scheduler as in production.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;
use muster_api::Kind;
use muster_apiserver::{Config, Host};
use muster_client::Client;
use muster_dispatcher::{Election, Probe};
use muster_sandbox::Fleet;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::cli::{self, API_ADDRESS, DISPATCHER_ADDRESS, SERVICE, Up};
use crate::data::DataDir;
use crate::extension::{Extension, Offer, RunningApi, webhook};
use crate::roles::{connect, election, listen_near, probes};

/// A dispatcher and its shards, yet to start.
pub(crate) struct Scheduler {
    pub settings: Arc<muster_config::Config>,
    pub shards: u16,
    pub probes: Vec<Probe>,
}

pub(crate) async fn run(args: Up, stop: CancellationToken) -> Result<()> {
    let (settings, data) = (args.settings.load()?, DataDir::ensure(&args.data_dir)?);
    let scheduler = Scheduler { shards: args.shards, probes: probes(&settings).await?, settings };
    if let Some(kubeconfig) = cli::kubeconfig(args.kubeconfig, &scheduler.settings) {
        return on_cluster(&data, &kubeconfig, scheduler, stop).await;
    }
    let fleet = Fleet { racks: args.racks, nodes_per_rack: args.nodes_per_rack };
    on_sandbox(&data, fleet, scheduler, async |_| {
        println!(
            "The sandbox is up. To use it:\n\n  export KUBECONFIG={}\n  kubectl get nodes\n",
            data.kubeconfig().display()
        );
        stop.cancelled().await;
        Ok(())
    })
    .await
}

async fn on_cluster(data: &DataDir, kubeconfig: &Path, scheduler: Scheduler, stop: CancellationToken) -> Result<()> {
    let (store, listener) = (data.store()?, listen_near(API_ADDRESS).await?);
    let offer = Offer { store, kinds: muster_api::kinds(), webhook: webhook(&scheduler.settings) };
    let start = async {
        let client = connect(kubeconfig).await?;
        anyhow::Ok((Extension::start(&client, data, offer, listener, [SERVICE, "localhost"]).await?, client))
    };
    let Some((extension, client)) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };
    let election = election(&client, &scheduler.settings, &data.identity()?);
    let run = extension.register_during(async {
        tracing::info!(cluster = client.server(), "registered");
        schedule(&client, data, scheduler, election.clone()).await
    });
    let outcome = stop.run_until_cancelled(run).await.unwrap_or(Ok(()));
    if let Some(election) = election {
        election.resign().await;
    }
    let unregistered = extension.unregister().await;
    extension.api.stop().await;
    outcome.and(unregistered)
}

/// Runs a sandbox for as long as `work` takes.
pub(crate) async fn on_sandbox(
    data: &DataDir,
    fleet: Fleet,
    scheduler: Scheduler,
    work: impl AsyncFnOnce(&Client) -> Result<()>,
) -> Result<()> {
    let (store, listener, authority) = (data.store()?, listen_near(API_ADDRESS).await?, data.api_authority()?);
    let (address, token) = (listener.local_addr()?, uuid::Uuid::new_v4().simple().to_string());
    let kubeconfig = muster_sandbox::kubeconfig(&format!("https://{address}"), authority.certificate(), &token);
    let credentials = authority.server(&["localhost", &address.ip().to_string()])?;
    let webhook = webhook(&scheduler.settings);
    let policies = Arc::clone(&webhook);
    let mutate =
        Box::new(
            move |kind: &Kind, object: &mut Value| {
                if kind.name == "Pod" { policies.mutate(object).map_err(|error| error.to_string()) } else { Ok(()) }
            },
        );
    let host = Host::Standalone { token, mutate };
    let config = Config { kinds: muster_sandbox::kinds(), store, credentials, host, webhook: None };
    let api = RunningApi::start(config, listener).await?;

    // The file appears only once there is a cluster behind it, so that a script can wait for it.
    let client = Client::from_kubeconfig_text(&kubeconfig).await?;
    muster_sandbox::populate(&client, fleet).await?;
    let work = async {
        webhook.ready().await;
        muster_pki::write_private(&data.kubeconfig(), &kubeconfig)?;
        work(&client).await
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        () = webhook.follow(&client) => Ok(()),
        // Nothing else can schedule a sandbox, so there is no election.
        outcome = schedule(&client, data, scheduler, None) => outcome,
        () = muster_sandbox::simulate(client.clone()) => Ok(()),
    };
    api.stop().await;
    outcome
}

async fn schedule(client: &Client, data: &DataDir, scheduler: Scheduler, election: Option<Election>) -> Result<()> {
    let Scheduler { settings, shards, probes } = scheduler;
    let listener = listen_near(DISPATCHER_ADDRESS).await?;
    let address = listener.local_addr()?;
    let (credentials, shard_credentials) = data.link_credentials()?;
    let shard = |index| {
        let (name, credentials) = (format!("shard-{index}"), shard_credentials.clone());
        muster_shard::run(muster_shard::Config {
            name,
            dispatcher: address.to_string(),
            credentials,
            sub_clusters: Vec::new(),
        })
    };
    let dispatcher = muster_dispatcher::run(muster_dispatcher::Config {
        client: client.clone(),
        listener,
        credentials,
        settings,
        election,
        probes,
    });
    tokio::select! {
        outcome = dispatcher => outcome?,
        outcome = try_join_all((0..shards).map(shard)) => drop(outcome?),
    }
    Ok(())
}
