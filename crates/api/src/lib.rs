//! The kinds that Muster serves: their types, versions, defaults and validation. No I/O.
//!
//! A kind is one [`Kind`] value. The API server learns everything else from the [`Schema`] of its Rust types:
//! pruning, defaults, protobuf, patches, field ownership and OpenAPI.

pub mod kind;
pub mod meta;
pub mod names;
pub mod placement;
pub mod plan;
pub mod pod;
pub mod policy;
pub mod quantity;
pub mod scheduling;
pub mod schema;
pub mod shard;
pub mod validation;
pub mod words;

pub use kind::{Kind, Version};
pub use schema::Schema;

/// Every kind that Muster's API server serves.
pub fn kinds() -> Vec<Kind> {
    let own = [
        scheduling::workload(),
        scheduling::pod_group(),
        scheduling::composite_pod_group(),
        placement::kind(),
        shard::kind(),
    ];
    own.into_iter().chain(policy::kinds()).chain(plan::kinds()).collect()
}
