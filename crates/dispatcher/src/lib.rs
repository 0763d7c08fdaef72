//! The ledger, the queue and the commit. Shards decide; the dispatcher checks what they propose, and binds.
//!
//! All that it decides is in `state`, a machine that takes events and the time, and gives actions. Around it,
//! `observe` turns watches into events, `link` talks to shards, and `perform` makes one attempt at each write.

mod election;
mod executor;
mod link;
mod observe;
mod perform;
mod probes;
mod query;
mod reason;
mod roll;
mod state;
mod view;

use std::sync::Arc;
use std::time::Duration;

use muster_client::Client;
use muster_pki::Credentials;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use crate::election::Election;
pub use crate::probes::Probe;
use crate::state::Overview;

/// What a dispatcher works with.
pub struct Config {
    /// The cluster to schedule.
    pub client: Client,
    /// Where shards connect.
    pub listener: TcpListener,
    /// The dispatcher's certificate. Shards must show one from the same authority.
    pub credentials: Credentials,
    /// How to schedule.
    pub settings: Arc<muster_config::Config>,
    /// What it has to win first, if anything.
    pub election: Option<Election>,
    /// Where to serve health and metrics.
    pub probes: Vec<Probe>,
}

/// Why shards cannot connect.
#[derive(Debug, thiserror::Error)]
#[error("cannot serve shards: {0}")]
pub enum Error {
    /// TLS or gRPC cannot be set up.
    Transport(#[from] tonic::transport::Error),
    /// The listener cannot be used.
    Listener(#[from] std::io::Error),
}

/// Schedules whenever it leads, until the future is dropped. A gang that is then half bound is finished by the next
/// dispatcher.
pub async fn run(config: Config) -> Result<(), Error> {
    let Config { client, listener, credentials, settings, election, probes } = config;
    let (listener, overview) = (listener.into_std()?, watch::Sender::new(Overview::default()));
    let _probes = JoinSet::from_iter(probes.into_iter().map(Probe::serve));
    probes::publish(&overview);
    let term = async || {
        let (inputs, inbox) = executor::channel();
        let _watches = observe::start(&client, Arc::clone(&settings), &inputs);
        let period = Duration::from_secs(settings.scheduler_renew_interval_seconds.into());
        tokio::select! {
            outcome = link::serve(TcpListener::from_std(listener.try_clone()?)?, &credentials, Arc::clone(&settings), inputs.clone()) => Ok(outcome?),
            () = executor::run(client.clone(), Arc::clone(&settings), inputs, inbox, overview.clone()) => Ok(()),
            () = roll::keep(client.clone(), &settings.scheduler_name, overview.subscribe(), period) => Ok(()),
        }
    };
    let Some(election) = election else { return term().await };
    loop {
        let won = election.win().await;
        // After a pause, the Lease has to be looked at before anything is written.
        tokio::select! {
            biased;
            () = election.keep(won) => tracing::warn!("the Lease is lost"),
            outcome = term() => return outcome,
        }
        overview.send_replace(Overview::default());
    }
}
