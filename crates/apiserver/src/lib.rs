//! Kubernetes REST on hyper, generic over the [`Kind`]s that it is given. It knows nothing of scheduling.
//!
//! A request passes through `listener` (TLS), `auth` (who, and may they), `route` (what) and `rest` (do it).
//! [`registration`] makes a cluster send requests here.

mod admission;
mod auth;
pub mod codec;
mod discovery;
mod error;
mod fields;
mod handler;
mod listener;
mod load;
mod openapi;
pub mod patch;
mod query;
pub mod registration;
mod render;
mod rest;
mod route;
pub mod selector;
mod stall;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use muster_api::Kind;
use muster_client::Client;
use muster_pki::Live;
use muster_pki::tls::{self, Clients, Connection};
use muster_store::Store;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::admission::Admission;
use crate::auth::Access;
pub use crate::error::ApiError;
use crate::handler::Api;

/// What to serve, and for whom.
pub struct Config {
    /// The kinds, with the versions to serve.
    pub kinds: Vec<Kind>,
    /// Where their objects are kept.
    pub store: Store,
    /// The serving certificate.
    pub credentials: Live,
    /// Where to serve.
    pub listener: TcpListener,
    /// Who knows the users, namespaces and priority classes.
    pub host: Host,
    /// An admission webhook to serve on the same port.
    pub webhook: Option<Webhook>,
}

/// An admission webhook.
pub struct Webhook {
    /// Where it is served. kube-apiserver shows a webhook no credentials, so the path should be a secret.
    pub path: String,
    /// Answers an AdmissionReview.
    pub review: Box<Review>,
}

type Review = dyn Fn(&[u8]) -> serde_json::Result<Vec<u8>> + Send + Sync;
/// Changes an object of some kind that is about to be created, or says why it is refused.
pub type Mutate = dyn Fn(&Kind, &mut serde_json::Value) -> Result<(), String> + Send + Sync;

/// The cluster that a server is part of.
pub enum Host {
    /// The server extends this cluster, and asks it.
    Cluster(Client),
    /// The server is the whole cluster. It serves Namespaces and PriorityClasses itself, and has one user, who
    /// may do anything.
    Standalone {
        /// That user's bearer token.
        token: String,
        /// Stands in for mutating webhooks.
        mutate: Box<Mutate>,
    },
}

/// Why a server did not start.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum StartError {
    #[error(transparent)]
    Certificate(#[from] muster_pki::Error),
    #[error("cannot read {0} from the cluster: {1}")]
    Cluster(&'static str, muster_client::Error),
    #[error("the cluster has no aggregation layer: kube-apiserver needs --requestheader-client-ca-file")]
    NoAggregation,
}

/// A server that is ready to listen.
pub struct Server {
    api: Arc<Api>,
    incoming: BoxStream<'static, Connection>,
}

impl Server {
    /// Learns what it needs from the cluster, and goes on following that until `shutdown`.
    pub async fn new(config: Config, shutdown: CancellationToken) -> Result<Self, StartError> {
        let Config { kinds, store, credentials, listener, host, webhook } = config;
        let incoming = tls::accept(listener, credentials, Clients::Unjudged)?.boxed();
        let (access, admission) = match host {
            Host::Standalone { token, mutate } => {
                (Access::OneUser { token }, Admission::Standalone(store.clone(), mutate))
            }
            Host::Cluster(client) => {
                tokio::try_join!(Access::delegated(&client, &shutdown), Admission::following(&client, &shutdown))?
            }
        };
        let mut api = Api::new(kinds, store, access, admission, shutdown);
        api.webhook = webhook;
        Ok(Self { api: Arc::new(api), incoming })
    }

    /// Serves until shutdown, then ends the watches and lets other requests finish.
    pub async fn serve(self) {
        listener::serve(self.incoming, self.api).await;
    }
}
