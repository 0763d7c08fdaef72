//! The code generated from `proto/`, and its conversions to and from the engine's types.
//!
//! Conversions name every field, so a new one on either side does not compile until it crosses the wire.

mod cluster;
mod decisions;
pub mod json;
mod wire;

use muster_pki::{Credentials, DISPATCHER_NAME};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
pub use wire::{Malformed, Wire};

/// The link between the dispatcher and its shards.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod shard {
    tonic::include_proto!("muster.shard.v1");
}

/// The gateway's public API.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("muster.v1");

    /// Its encoded `FileDescriptorSet`.
    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("public");
}

/// What the gateway asks the dispatcher.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod query {
    pub mod v1 {
        tonic::include_proto!("muster.query.v1");
    }
}

/// The way to a dispatcher, for a shard or the gateway.
pub fn dispatcher_endpoint(address: &str, credentials: &Credentials) -> Result<Endpoint, tonic::transport::Error> {
    // How long a dispatcher may be silent before its connection counts as dead.
    let patience = 10 * HEARTBEAT;
    let tls = ClientTlsConfig::new()
        .domain_name(DISPATCHER_NAME)
        .ca_certificate(Certificate::from_pem(&credentials.authority))
        .identity(Identity::from_pem(&credentials.certificate, &credentials.key));
    Endpoint::from_shared(format!("https://{address}"))?
        .connect_timeout(2 * HEARTBEAT)
        .http2_keep_alive_interval(patience)
        .keep_alive_timeout(patience)
        .tls_config(tls)
}

/// The protocol of external planners.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod planner {
    tonic::include_proto!("planner");
}

/// The largest message on the link. Its peers have authenticated, so this guards only against a bug.
pub const MOST_MESSAGE_BYTES: usize = 1 << 30;

/// How often a shard shows that it is alive.
pub const HEARTBEAT: std::time::Duration = std::time::Duration::from_secs(1);

/// What both ends of the link must be.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
