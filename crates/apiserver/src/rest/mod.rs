//! The verbs, for any kind.

mod delete;
mod fence;
mod filter;
mod read;
pub(crate) mod stored;
mod update;
mod watch;
mod write;

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use muster_api::{Kind, Version};

use crate::auth::Peer;
use crate::error::ApiError;
use crate::handler::{Api, header};
use crate::query::Query;
use crate::render::Renderer;
use crate::route::{Target, Verb};

/// An authorised request to one version of one kind.
pub(crate) struct Call<'a> {
    pub api: &'a Api,
    pub peer: &'a Peer,
    pub kind: &'a Kind,
    pub version: &'a Version,
    pub target: &'a Target,
    pub query: &'a Query,
    pub headers: &'a HeaderMap,
    pub renderer: Renderer,
    /// Its place among the requests in flight.
    pub permit: tokio::sync::OwnedSemaphorePermit,
}

impl Call<'_> {
    fn key(&self, name: &str) -> String {
        stored::key(self.kind.group, self.kind.plural, &self.target.namespace, name)
    }

    /// A patch creates too, if it is an apply.
    pub(crate) fn may_create(&self) -> bool {
        let is_apply = || self.content_type().starts_with(crate::patch::APPLY_PATCH);
        self.target.verb == Verb::Create || (self.target.verb == Verb::Patch && is_apply())
    }

    fn not_found(&self) -> ApiError {
        ApiError::not_found(self.kind.group, self.kind.plural, &self.target.name)
    }

    fn content_type(&self) -> &str {
        header(self.headers, CONTENT_TYPE)
    }
}
