//! Deletion. It only marks an object: whichever write leaves the mark with nothing to wait for removes it.

use std::sync::{Arc, LazyLock};

use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use muster_api::Schema;
use muster_api::meta::{DeleteOptions, FOREGROUND_FINALIZER, Lenient, ORPHAN_FINALIZER, Time};
use muster_api::validation::Validate;
use muster_store::{Entry, Range};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Call;
use super::filter::Filter;
use super::update::Current;
use super::write::is_finished;
use crate::codec::{self, JSON};
use crate::error::{ApiError, Result};
use crate::handler::{Response, respond};
use crate::query::validate_options;

/// Enough to fill the store's group commits.
const CONCURRENT_DELETES: usize = 128;

static OPTIONS_SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::of::<DeleteOptions>);

struct Deleted {
    entry: Arc<Entry>,
    uid: Value,
    gone: bool,
}

impl Call<'_> {
    pub(crate) async fn delete(&self, body: &[u8]) -> Result<Response> {
        let (options, name) = (self.delete_options(body)?, &self.target.name);
        let deleted = self.delete_one(&self.key(name), &options).await?.ok_or_else(|| self.not_found())?;
        if deleted.gone {
            let details =
                json!({ "name": name, "group": self.kind.group, "kind": self.kind.plural, "uid": deleted.uid });
            let status = json!({ "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details });
            return Ok(respond(StatusCode::OK, JSON, status.to_string()));
        }
        let code = if options.orphan_dependents == Some(false) { StatusCode::ACCEPTED } else { StatusCode::OK };
        self.renderer.object(code, &deleted.entry)
    }

    pub(crate) async fn delete_collection(&self, body: &[u8]) -> Result<Response> {
        let (options, filter) = (self.delete_options(body)?, Filter::of(self)?);
        let mut page = self.api.store.list(Range { prefix: &filter.prefix, ..Range::default() })?;
        page.entries.retain(|entry| filter.selects(entry));
        let deletions: Vec<_> = page.entries.iter().map(|entry| self.delete_one(&entry.key, &options)).collect();
        stream::iter(deletions).buffer_unordered(CONCURRENT_DELETES).try_for_each(async |_| Ok(())).await?;
        self.renderer.list(&json!({ "resourceVersion": page.revision.to_string() }), page.entries)
    }

    async fn delete_one(&self, key: &str, options: &DeleteOptions) -> Result<Option<Deleted>> {
        while let Some(current) = self.current(key)? {
            self.check_delete_preconditions(&current, options)?;
            let mut object = current.whole();
            let grace = (self.kind.grace_period)(&object, options.grace_period_seconds);
            mark_deleted(&mut object["metadata"], options, grace, Timestamp::now());
            if let Some(entry) = self.commit_unless(!options.dry_run.is_empty(), key, Some(&current), &object).await? {
                return Ok(Some(Deleted { entry, gone: is_finished(&object), uid: object["metadata"]["uid"].take() }));
            }
        }
        Ok(None)
    }

    fn check_delete_preconditions(&self, current: &Current, options: &DeleteOptions) -> Result<()> {
        let (metadata, revision) = (&current.stored["metadata"], current.entry.revision.to_string());
        let wanted = &options.preconditions;
        for (what, wanted, actual) in
            [("UID", &wanted.uid, metadata["uid"].text()), ("ResourceVersion", &wanted.resource_version, &revision)]
        {
            if let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != actual) {
                let why =
                    format!("the {what} in the precondition ({wanted}) does not match the {what} in record ({actual})");
                return Err(ApiError::conflict(self.kind, metadata["name"].text(), why));
            }
        }
        Ok(())
    }

    /// Options come in the body or, if there is none, in the query.
    fn delete_options(&self, body: &[u8]) -> Result<DeleteOptions> {
        let mut options = if body.is_empty() {
            DeleteOptions {
                grace_period_seconds: self.query.number("gracePeriodSeconds")?,
                orphan_dependents: self.query.flag("orphanDependents"),
                propagation_policy: self.query.all("propagationPolicy").next().map(Into::into),
                ..DeleteOptions::default()
            }
        } else {
            let mut options = codec::decode(self.content_type(), body, &OPTIONS_SCHEMA)?.value;
            OPTIONS_SCHEMA.prune(&mut options).map_err(ApiError::bad_request)?;
            DeleteOptions::deserialize(options).map_err(ApiError::bad_request)?
        };
        // A dry run is honoured wherever it is asked for.
        options.dry_run.extend(self.query.all("dryRun").map(Into::into));
        validate_options("DeleteOptions", |checks| options.validate(None, checks))?;
        Ok(options)
    }
}

fn mark_deleted(metadata: &mut Value, options: &DeleteOptions, grace: i64, now: Timestamp) {
    let policy = options.orphan_dependents.map(|orphan| if orphan { "Orphan" } else { "Background" });
    if let Some(policy) = policy.or(options.propagation_policy.as_deref()) {
        let mut finalizers = metadata["finalizers"].items().to_vec();
        for (finalizer, wanted) in
            [(ORPHAN_FINALIZER, policy == "Orphan"), (FOREGROUND_FINALIZER, policy == "Foreground")]
        {
            finalizers.retain(|other| wanted || other != finalizer);
            if wanted && !finalizers.iter().any(|other| other == finalizer) {
                finalizers.push(finalizer.into());
            }
        }
        metadata.set("finalizers", Some(finalizers).filter(|finalizers| !finalizers.is_empty()).into());
    }
    // A second deletion can only shorten the wait.
    let earlier = metadata["deletionGracePeriodSeconds"].as_i64();
    if earlier.is_none_or(|earlier| grace < earlier) {
        let deadline = now.checked_add(SignedDuration::from_secs(grace)).unwrap_or(Timestamp::MAX);
        metadata["deletionTimestamp"] = Time::from(deadline).into();
        metadata["deletionGracePeriodSeconds"] = grace.into();
    }
    if earlier.is_none() {
        metadata["generation"] = (metadata["generation"].as_i64().unwrap_or_default() + 1).into();
    }
}
