//! The cluster model, the placement rules and the search.
//!
//! Everything here is synchronous and deterministic: the same [`Change`]s and the same [`Group`]s give the same
//! [`Outcome`]s. A [`Cluster`] is the model, and can check a placement; the dispatcher's ledger is one. A [`Planner`]
//! adds the indexes that find placements; each shard has one.

mod cluster;
mod index;
mod planner;
mod refusal;
mod resources;
mod rules;
mod scores;
mod search;
mod spec;
mod tenure;
mod unit;

#[cfg(test)]
mod tests;

pub use crate::cluster::{Change, Choice, Cluster};
pub use crate::planner::Planner;
pub use crate::refusal::{Exclusion, Obstacle, Refusal, Rule, Shortfall};
pub use crate::resources::is_accelerator;
pub use crate::scores::{Fill, Sample, Scoring, Taste};
pub use crate::spec::*;
pub use crate::tenure::{Budget, Clearance, Mandate, Sorter, Stay, Survey, Tenure};
pub use crate::unit::{Group, Lane, Outcome, Pod};

/// A string that is cheap to copy.
pub type Text = std::sync::Arc<str>;

/// Names a node. The dispatcher hands these out densely from zero, and reuses them.
pub type NodeId = u32;

/// Names a pod. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId(pub u64);

/// Names a [`Shape`]. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShapeId(pub u64);

/// Names an [`Identity`]. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IdentityId(pub u64);

type NodeSet = roaring::RoaringBitmap;
