//! How many requests may be in flight. One more is refused at once with 429, and is never queued.

use std::sync::Arc;

use muster_api::names::MUSTER_GROUP;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{ApiError, Result};
use crate::route::{Target, Verb};

/// As many as kube-apiserver lets through by default.
const REQUESTS: usize = 600;
const WATCHES: usize = 16_384;

pub(crate) struct Lane(&'static str, Arc<Semaphore>);

impl Lane {
    pub(crate) fn new(what: &'static str, room: usize) -> Self {
        Self(what, Semaphore::new(room).into())
    }

    pub(crate) fn enter(&self) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.1).try_acquire_owned().map_err(|_| ApiError::too_many(self.0))
    }
}

pub(crate) struct Lanes {
    requests: Lane,
    /// Tenants have no rights to Muster's own kinds, so they cannot keep a gang from being committed.
    own_requests: Lane,
    watches: Lane,
    pub reviews: Lane,
    pub backups: Lane,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            requests: Lane::new("requests", REQUESTS),
            own_requests: Lane::new("requests", REQUESTS),
            watches: Lane::new("watches", WATCHES),
            reviews: Lane::new("admission reviews", REQUESTS),
            backups: Lane::new("backups", 1),
        }
    }
}

impl Lanes {
    pub(crate) fn enter(&self, target: &Target) -> Result<OwnedSemaphorePermit> {
        match target.verb {
            _ if target.group == MUSTER_GROUP => &self.own_requests,
            Verb::Watch => &self.watches,
            _ => &self.requests,
        }
        .enter()
    }
}
