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

use muster_client::Proxy;
use muster_pki::Credentials;
use muster_proto::v1::workloads_server::WorkloadsServer;
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};

use crate::insight::Dispatchers;
use crate::service::Gateway;

/// For a call that brings no sooner deadline of its own.
const DEADLINE: Duration = Duration::from_secs(60);

/// What a gateway works with.
pub struct Config {
    /// The cluster.
    pub cluster: Proxy,
    /// The `schedulerName` of the pods that it submits.
    pub scheduler_name: String,
    /// Where to serve gRPC and the dashboard, over TLS.
    pub listener: TcpListener,
    /// Its certificate and key there, in PEM.
    pub identity: [String; 2],
    /// Where to serve the dashboard in plain HTTP as well.
    pub dashboard: Option<TcpListener>,
    /// The `host:port` of each dispatcher.
    pub dispatchers: Vec<String>,
    /// Issued to the gateway by their authority.
    pub credentials: Credentials,
}

/// Why a gateway does not serve.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot set up TLS or gRPC")]
    Transport(#[from] tonic::transport::Error),
    #[error("cannot describe the API")]
    Reflection(#[from] tonic_reflection::server::Error),
}

/// Serves until the future is dropped.
pub async fn run(config: Config) -> Result<(), Error> {
    let Config { cluster, scheduler_name, listener, identity: [certificate, key], dashboard, dispatchers, credentials } =
        config;
    let gateway = Arc::new(Gateway::new(cluster, scheduler_name, Dispatchers::new(&dispatchers, &credentials)?));
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<WorkloadsServer<Gateway>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(muster_proto::v1::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let pages = dashboard::pages(Arc::clone(&gateway));
    let services = Routes::new(WorkloadsServer::from_arc(gateway)).add_service(health);
    let services = services.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
    let secure = Server::builder()
        .tls_config(
            ServerTlsConfig::new().identity(Identity::from_pem(certificate, key)).timeout(Duration::from_secs(10)),
        )?
        .timeout(DEADLINE)
        .http2_keepalive_interval(Some(Duration::from_secs(30)))
        .add_routes(services.into_axum_router().merge(pages.clone()).into())
        .serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true)));
    let plain = async {
        match dashboard {
            Some(listener) => muster_telemetry::probes::serve(listener, pages).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        outcome = secure => Ok(outcome?),
        () = plain => Ok(()),
    }
}
