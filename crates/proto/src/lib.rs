//! The code generated from `proto/`, and its conversions to and from the engine's types.
//!
//! Conversions name every field, so a new one on either side does not compile until it crosses the wire.

mod cluster;
mod decisions;
mod wire;

pub use wire::{Malformed, Wire};

/// The link between the dispatcher and its shards.
#[allow(missing_docs, clippy::all, reason = "generated")]
pub mod shard {
    tonic::include_proto!("muster.shard.v1");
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
