//! What Muster would do with a cluster dump, a trace or a made-up fleet.
//!
//! `objects`, `trace` and `synthetic` fill a [`Scenario`]. `run` plays it through the real scheduler, `meter` keeps
//! count, and `report` draws the [`Outcome`].

mod meter;
mod objects;
mod report;
mod run;
mod synthetic;
mod trace;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

pub use crate::meter::{Job, Outcome};
pub use crate::objects::documents;
pub use crate::report::{figures, html};
pub use crate::synthetic::Synthetic;
pub use crate::trace::is_trace;

/// A cluster, and the work that comes to it.
#[derive(Default)]
pub struct Scenario {
    arrivals: Vec<Arrival>,
    /// The kinds of new object that would make pods in a cluster, but do not here.
    unexpanded: BTreeSet<String>,
}

struct Arrival {
    at: Duration,
    object: Value,
    lifetime: Lifetime,
}

#[derive(Clone, Copy, Default)]
enum Lifetime {
    #[default]
    Endless,
    /// From when it is bound.
    Runs(Duration),
    /// It is deleted then, bound or not.
    Until(Duration),
}
