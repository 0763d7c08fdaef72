//! The ledger, the queue and the commit. Shards decide; the dispatcher checks what they propose, and binds.
//!
//! All that it decides is in `state`, a machine that takes events and the time, and gives actions. Around it,
//! `observe` turns watches into events, `link` talks to shards, and `perform` makes one attempt at each write.

mod executor;
mod link;
mod observe;
mod perform;
mod reason;
mod state;
mod view;

use muster_client::Client;
use muster_pki::Credentials;
use tokio::net::TcpListener;

/// What a dispatcher works with.
pub struct Config {
    /// The cluster to schedule.
    pub client: Client,
    /// Where shards connect.
    pub listener: TcpListener,
    /// The dispatcher's certificate. Shards must show one from the same authority.
    pub credentials: Credentials,
}

/// Why shards cannot connect.
#[derive(Debug, thiserror::Error)]
#[error("cannot serve shards: {0}")]
pub struct Error(#[from] tonic::transport::Error);

/// Schedules until the future is dropped. A gang that is then half bound is finished by the next dispatcher.
pub async fn run(config: Config) -> Result<(), Error> {
    let Config { client, listener, credentials } = config;
    let (inputs, inbox) = executor::channel();
    let _watches = observe::start(&client, &inputs);
    tokio::select! {
        outcome = link::serve(listener, &credentials, inputs.clone()) => Ok(outcome?),
        () = executor::run(client, inputs, inbox) => Ok(()),
    }
}
