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
pub mod simulation;
mod state;
mod thread;
mod view;

use std::sync::Arc;
use std::time::Duration;

use muster_client::Client;
use muster_pki::Live;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::election::Election;
use crate::executor::Inputs;
use crate::perform::Deposed;
pub use crate::probes::Probe;
use crate::state::Overview;
use crate::thread::InFlight;

/// What a dispatcher works with.
pub struct Config {
    /// The cluster to schedule.
    pub client: Client,
    /// Where shards connect.
    pub listener: TcpListener,
    /// The dispatcher's certificate. Shards must show one from the same authority.
    pub credentials: Live,
    /// How to schedule.
    pub settings: Arc<muster_config::Config>,
    /// What sets it apart in the election, which no other process may share. Unset, it stands in none.
    pub instance: Option<String>,
    /// Where to serve health and metrics.
    pub probes: Vec<Probe>,
}

/// Why it cannot start.
#[derive(Debug, thiserror::Error)]
#[error("cannot run the dispatcher: {0}")]
pub enum Error {
    /// gRPC cannot be set up.
    Transport(#[from] tonic::transport::Error),
    /// There is no thread or socket for it.
    System(#[from] std::io::Error),
    /// The cluster's credentials cannot be used.
    Cluster(#[from] muster_client::ConfigError),
    /// The certificate cannot be used.
    Certificate(#[from] muster_pki::Error),
}

/// Schedules whenever it leads. After `stop` it finishes the binds that it has begun, and gives up the Lease. A gang
/// that it leaves half bound for any reason is finished by the next dispatcher.
pub async fn run(config: Config, stop: CancellationToken) -> Result<(), Error> {
    let Config { client, listener, credentials, settings, instance, probes } = config;
    let (listener, overview) = (listener.into_std()?, watch::Sender::default());
    let _probes = JoinSet::from_iter(probes.into_iter().map(Probe::serve));
    probes::publish(&overview);
    let work = async move |in_flight| {
        let (client, listener) = (client.on_this_runtime()?, TcpListener::from_std(listener)?);
        let identity = instance.map(|instance| format!("{}_{instance}", settings.godel_scheduler_name));
        let election = identity.and_then(|identity| Election::new(&client, &settings.leader_election, identity));
        let leader = Leader { client, settings, stop, overview, in_flight, inputs: Default::default() };
        tokio::select! {
            outcome = link::serve(listener, credentials, Arc::clone(&leader.settings), leader.inputs.subscribe()) => outcome?,
            () = leader.serve_terms(election.as_ref()) => {}
        }
        if let Some(election) = election {
            election.resign().await;
        }
        Ok(())
    };
    thread::run(work).await?
}

struct Leader {
    client: Client,
    settings: Arc<muster_config::Config>,
    stop: CancellationToken,
    overview: watch::Sender<Overview>,
    in_flight: InFlight,
    inputs: watch::Sender<Option<Inputs>>,
}

impl Leader {
    async fn serve_terms(&self, election: Option<&Election>) {
        let mut least_epoch = 0;
        while !self.stop.is_cancelled() {
            // The time keeps epochs rising where there is no Lease to count on from.
            least_epoch = jiff::Timestamp::now().as_millisecond().max(least_epoch);
            let outcome = match election {
                None => self.term(least_epoch).await,
                Some(election) => {
                    let Some((won, epoch)) = self.stop.run_until_cancelled(election.win(least_epoch)).await else {
                        return;
                    };
                    // After a pause, the Lease has to be looked at before anything is written.
                    tokio::select! {
                        biased;
                        () = election.keep(won) => {
                            tracing::warn!("the Lease is lost");
                            Ok(())
                        }
                        outcome = self.term(epoch) => outcome,
                    }
                }
            };
            self.inputs.send_replace(None);
            self.overview.send_replace(Overview::default());
            if let Err(Deposed(latest)) = outcome {
                tracing::warn!(latest, "the API server knows of a later dispatcher");
                least_epoch = latest.saturating_add(1);
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }

    async fn term(&self, epoch: i64) -> Result<(), Deposed> {
        let Self { client, settings, stop, overview, in_flight, inputs } = self;
        let perform = |call| {
            let (client, in_flight) = (client.clone(), in_flight.clone());
            async move { (perform::perform(&client, call).await, in_flight).0 }
        };
        let opening = perform::open_term(client, &settings.scheduler_name, epoch);
        if stop.run_until_cancelled(opening).await.transpose()?.is_none() {
            return Ok(());
        }
        let channel = executor::channel();
        let _watches = observe::start(client, Arc::clone(settings), &channel.0);
        inputs.send_replace(Some(channel.0.clone()));
        let period = Duration::from_secs(settings.scheduler_renew_interval_seconds.into());
        tokio::select! {
            outcome = executor::run(perform, Arc::clone(settings), epoch, channel, overview, stop) => outcome,
            () = roll::keep(client.clone(), &settings.scheduler_name, overview.subscribe(), period) => Ok(()),
        }
    }
}
