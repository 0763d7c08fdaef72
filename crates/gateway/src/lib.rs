//! The public gRPC API, and the dashboard.
//!
//! The gateway keeps nothing, and has no rights in the cluster: every request that it makes carries its caller's
//! token. What it learns from the dispatcher, it passes on only as far as that token could read.

mod dashboard;
mod errors;
mod insight;
mod manifests;
mod parts;
mod service;
mod submit;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use muster_client::Proxy;
use muster_pki::Live;
use muster_pki::tls::{self, Clients};
use muster_proto::v1::SubmitRequest;
use muster_proto::v1::workloads_server::WorkloadsServer;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tower::util::MapResponseLayer;

use crate::insight::Dispatchers;
use crate::service::Gateway;

/// For a call that brings no sooner deadline of its own.
const DEADLINE: Duration = Duration::from_secs(60);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);

/// What a gateway works with.
pub struct Config {
    /// The cluster.
    pub cluster: Proxy,
    /// The `schedulerName` of the pods that it submits.
    pub scheduler_name: String,
    /// Where to serve gRPC and the dashboard, over TLS.
    pub listener: TcpListener,
    /// Its certificate there.
    pub identity: Live,
    /// Where to serve the dashboard in plain HTTP as well.
    pub dashboard: Option<TcpListener>,
    /// The `host:port` of each dispatcher.
    pub dispatchers: Vec<String>,
    /// Issued to the gateway by their authority.
    pub credentials: Live,
}

/// Why a gateway does not serve.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot set up TLS or gRPC")]
    Transport(#[from] tonic::transport::Error),
    #[error(transparent)]
    Certificate(#[from] muster_pki::Error),
    #[error("cannot describe the API")]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// Serves until `stop`, and then finishes the calls that are under way.
pub async fn run(config: Config, stop: CancellationToken) -> Result<(), Error> {
    let Config { cluster, scheduler_name, listener, identity, dashboard, dispatchers, credentials } = config;
    let dispatchers = Dispatchers::new(dispatchers, credentials)?;
    let gateway = Arc::new(Gateway::new(cluster, scheduler_name, dispatchers, stop.clone()));
    let connections = tls::accept(listener, identity, Clients::Anonymous)?.map(std::io::Result::Ok);
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<WorkloadsServer<Gateway>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(muster_proto::v1::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let pages = dashboard::pages(Arc::clone(&gateway));
    let services = Routes::new(WorkloadsServer::from_arc(Arc::clone(&gateway))).add_service(health);
    let services = services.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
    let secure = Server::builder()
        .layer(MapResponseLayer::new(errors::name_the_size_limit))
        .timeout(DEADLINE)
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        .add_routes(services.into_axum_router().merge(pages.clone()).into())
        .serve_with_incoming_shutdown(connections, stop.cancelled());
    let plain = async {
        match dashboard {
            Some(listener) => muster_telemetry::probes::serve(listener, pages).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        outcome = secure.then(async |outcome| (gateway.drain().await, outcome).1) => Ok(outcome?),
        () = plain => Ok(()),
        () = stop.cancelled().then(|()| tokio::time::sleep(DRAIN_TIMEOUT)) => Ok(()),
    }
}

/// The groups and Jobs that a submission would create.
pub fn manifests(request: &SubmitRequest, scheduler_name: &str) -> Result<Vec<serde_json::Value>, tonic::Status> {
    Ok(manifests::Submission::new(request, scheduler_name)?.parts.into_iter().map(|part| part.object).collect())
}
