//! Get and list.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::StatusCode;
use muster_store::{Range, ReadError, Revision};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Call;
use super::filter::Filter;
use crate::error::{ApiError, Result};
use crate::handler::Response;
use crate::query::validate_options;

pub(super) const NOT_OLDER_THAN: &str = "NotOlderThan";
const EXACT: &str = "Exact";

/// Where the next page starts. It is only ever used within the prefix that the request may read.
#[derive(Serialize, Deserialize)]
struct Continue {
    /// Unset once the first page's revision has been compacted away.
    at: Option<Revision>,
    after: String,
}

impl Continue {
    fn encode(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(json!(self).to_string())
    }

    fn decode(token: &str) -> Result<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).ok();
        bytes
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .ok_or_else(|| ApiError::bad_request("invalid continue token"))
    }
}

impl Call<'_> {
    pub(crate) fn get(&self) -> Result<Response> {
        self.requested_revision()?;
        let entry = self.api.store.get(&self.key(&self.target.name)).ok_or_else(|| self.not_found())?;
        self.renderer.object(StatusCode::OK, &entry)
    }

    pub(crate) fn list(&self) -> Result<Response> {
        self.validate_list_options()?;
        let filter = Filter::of(self)?;
        let limit =
            self.query.number::<i64>("limit")?.and_then(|limit| usize::try_from(limit).ok()).filter(|limit| *limit > 0);
        let requested = self.requested_revision()?;
        let start = match (self.query.text("continue"), self.query.text("resourceVersionMatch")) {
            ("", EXACT) => Continue { at: requested, after: String::new() },
            // Before resourceVersionMatch existed, a version with a limit meant that version exactly.
            ("", "") => Continue { at: requested.filter(|_| limit.is_some()), after: String::new() },
            ("", _) => Continue { at: None, after: String::new() },
            _ if requested.is_some() => {
                return Err(ApiError::bad_request("specifying resource version is not allowed when using continue"));
            }
            (token, _) => Continue::decode(token)?,
        };
        let range = Range {
            prefix: &filter.prefix,
            after: Some(&start.after),
            at: start.at,
            limit: limit.filter(|_| filter.is_trivial()),
        };
        let page = self.api.store.list(range).map_err(|error| match error {
            // The client may choose to go on from here in the present.
            ReadError::Compacted { .. } if !start.after.is_empty() => {
                ApiError::from(error).continuing_at(Continue { at: None, after: start.after.clone() }.encode())
            }
            _ => error.into(),
        })?;

        let mut unread = page.entries.into_iter();
        let entries: Vec<_> =
            unread.by_ref().filter(|entry| filter.selects(entry)).take(limit.unwrap_or(usize::MAX)).collect();
        let mut metadata = json!({ "resourceVersion": page.revision.to_string() });
        if let Some(last) = entries.last().filter(|_| page.remaining + unread.len() > 0) {
            metadata["continue"] = Continue { at: Some(page.revision), after: last.key.to_string() }.encode().into();
            if filter.is_trivial() {
                metadata["remainingItemCount"] = page.remaining.into();
            }
        }
        self.renderer.list(&metadata, entries)
    }

    /// The `resourceVersion` asked for, unless any will do. It is one that the store has reached.
    pub(super) fn requested_revision(&self) -> Result<Option<Revision>> {
        let current = self.api.store.revision();
        match self.query.number("resourceVersion")? {
            Some(requested) if requested > current => Err(ReadError::Future { requested, current }.into()),
            requested => Ok(requested.filter(|revision| *revision != 0)),
        }
    }

    fn validate_list_options(&self) -> Result<()> {
        let (version, matching) = (self.query.text("resourceVersion"), self.query.text("resourceVersionMatch"));
        validate_options("ListOptions", |checks| {
            if self.query.flag("sendInitialEvents").is_some() {
                checks.at("sendInitialEvents", |checks| checks.forbidden("sendInitialEvents is forbidden for list"));
            }
            checks.optional("resourceVersionMatch", &Some(matching).filter(|it| !it.is_empty()), |checks, matching| {
                checks.one_of(matching, &[EXACT, NOT_OLDER_THAN]);
                if version.is_empty() || !self.query.text("continue").is_empty() {
                    checks.forbidden("resourceVersionMatch needs resourceVersion, and cannot be used with continue");
                } else if (*matching, version) == (EXACT, "0") {
                    checks.forbidden("resourceVersionMatch \"Exact\" is forbidden for resourceVersion \"0\"");
                }
            });
        })
    }
}
