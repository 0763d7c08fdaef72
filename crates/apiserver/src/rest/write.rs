//! Create, replace, patch and apply: from a request to the object that it proposes. `update` does the rest.

use std::sync::Arc;

use http::StatusCode;
use http::header::USER_AGENT;
use muster_api::kind::{Action, Status};
use muster_api::meta::Lenient;
use muster_api::validation::FieldError;
use muster_store::{Entry, WriteError};
use serde_json::{Value, json};
use tracing::{Instrument, Span};

use super::update::{Current, Intent};
use super::{Call, stored};
use crate::codec::{self, Document, JSON, MOST_BYTES};
use crate::error::{ApiError, Result};
use crate::fields::{self, LONGEST_MANAGER, Writer};
use crate::handler::{Response, header, respond};
use crate::patch::{self, APPLY_PATCH, Patch};
use crate::query::validate_options;
use crate::route::{Route, Target, Verb};

/// Room above the largest object for what the server adds to it: once for updates, and once more for its deletion.
const HEADROOM_BYTES: usize = 1024;
const MOST_COMPLAINTS: usize = 16;
/// How many random suffixes `generateName` gets before a clash is the client's to retry.
const NAME_ATTEMPTS: usize = 8;

impl Call<'_> {
    pub(crate) async fn create(&self, body: &[u8], warnings: &mut Vec<String>) -> Result<Response> {
        self.validate_write_options("CreateOptions", false)?;
        let object = self.conform(codec::decode(self.content_type(), body, &self.version.schema)?, warnings)?;
        let generated = object["metadata"]["name"].text().is_empty();
        let mut attempts = std::iter::repeat_n(object, if generated { NAME_ATTEMPTS } else { 1 });
        let mut name = String::new();
        for mut object in &mut attempts {
            if generated && !object["metadata"]["generateName"].text().is_empty() {
                object["metadata"]["name"] = generate_name(object["metadata"]["generateName"].text()).into();
            }
            name = object["metadata"]["name"].text().into();
            let object = self.finish_create(object, Intent::Update).await?;
            if let Some(entry) = self.commit(&self.key(&name), None, &object).await? {
                return self.renderer.object(StatusCode::CREATED, &entry);
            }
        }
        let rival = self.current(&self.key(&name))?;
        let being_deleted = rival.is_some_and(|rival| !rival.stored["metadata"]["deletionTimestamp"].is_null());
        Err(ApiError::already_exists(self.kind, &name, being_deleted))
    }

    pub(crate) async fn replace(&self, body: &[u8], warnings: &mut Vec<String>) -> Result<Response> {
        self.validate_write_options("UpdateOptions", false)?;
        let object = self.conform(codec::decode(self.content_type(), body, &self.version.schema)?, warnings)?;
        let entry = self.modify(|current| self.finish_update(current, object.clone(), Intent::Replace)).await?;
        self.renderer.object(StatusCode::OK, &entry)
    }

    pub(crate) async fn patch(&self, body: &[u8], warnings: &mut Vec<String>) -> Result<Response> {
        let media_type = codec::media_type(self.content_type());
        if !patch::MEDIA_TYPES.contains(&media_type) {
            return Err(ApiError::unsupported_media(&patch::MEDIA_TYPES));
        }
        self.validate_write_options("PatchOptions", media_type == APPLY_PATCH)?;
        if media_type == APPLY_PATCH {
            return self.apply(codec::yaml(body)?, warnings).await;
        }
        let Document { value, duplicates } = codec::json(body)?;
        let patch = Patch::parse(media_type, value)?;
        let propose = |current: &Current| {
            let mut shown = self.version.view(current.stored.clone());
            shown["apiVersion"] = self.kind.api_version(self.version).into();
            shown["kind"] = self.kind.name.into();
            shown["metadata"]["resourceVersion"] = current.entry.revision.to_string().into();
            shown["metadata"].set("managedFields", current.managed_fields.clone());
            let value = patch.apply(shown, &self.version.schema)?;
            warnings.clear();
            // The patch itself was readable, so what is wrong with its result is invalid, not a bad request.
            let object = self.decode_object(
                Document { value, duplicates: duplicates.clone() },
                warnings,
                ApiError::unprocessable,
            )?;
            self.finish_update(current, self.identify(object)?, Intent::Update)
        };
        self.renderer.object(StatusCode::OK, &*self.modify(propose).await?)
    }

    async fn apply(&self, document: Document, warnings: &mut Vec<String>) -> Result<Response> {
        let manifest = document.value.clone();
        if manifest["apiVersion"].is_null() || manifest["kind"].is_null() {
            return Err(ApiError::bad_request("an applied object must have apiVersion and kind"));
        }
        if !manifest["metadata"]["managedFields"].is_null() {
            return Err(ApiError::bad_request("metadata.managedFields must be nil"));
        }
        let mut config = self.conform(document, warnings)?;
        if self.target.subresource == "status" {
            let metadata = &config["metadata"];
            let identity = ["name", "namespace", "uid", "resourceVersion"].map(|field| (field, metadata[field].text()));
            config = json!({ "metadata": Value::from_iter(identity), "status": config["status"] });
            config.set("status", config["status"].clone());
        } else if self.kind.status != Status::None {
            config.remove("status");
        }
        let intent = Intent::Apply { config: &config, force: self.query.flag("force") == Some(true) };
        let key = self.key(&self.target.name);
        loop {
            let current = self.current(&key)?;
            let mut merged =
                current.as_ref().map(|current| self.version.view(current.stored.clone())).unwrap_or_default();
            fields::merge(&self.version.schema, &mut merged, &config)?;
            let (code, mut object) = match &current {
                Some(current) => (StatusCode::OK, self.finish_update(current, merged, intent)?),
                None if !self.target.subresource.is_empty() => return Err(self.not_found()),
                None if !config["metadata"]["uid"].text().is_empty() => {
                    return Err(ApiError::conflict(self.kind, &self.target.name, "the object with that uid is gone"));
                }
                None => {
                    // So far the caller is only known to have the right to patch.
                    let creation = Route::Resource(Target { verb: Verb::Create, ..self.target.clone() });
                    self.api.access.check(self.peer, self.headers, &creation).await?;
                    merged["metadata"].remove("resourceVersion");
                    (StatusCode::CREATED, self.finish_create(merged, intent).await?)
                }
            };
            if self.target.subresource.is_empty() {
                fields::note_last_applied(self.writer().manager, &mut object, &manifest);
            }
            if let Some(entry) = self.commit(&key, current.as_ref(), &object).await? {
                return self.renderer.object(code, &entry);
            }
        }
    }

    pub(crate) async fn act(&self, action: &Action, body: &[u8]) -> Result<Response> {
        self.validate_write_options("CreateOptions", false)?;
        let body = codec::json(body)?.value;
        self.modify(|current| {
            let mut object = current.whole();
            (action.apply)(&mut object, &body).map_err(|why| ApiError::conflict(self.kind, &self.target.name, why))?;
            Ok(object)
        })
        .await?;
        let status = json!({ "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 201 });
        Ok(respond(StatusCode::CREATED, JSON, status.to_string()))
    }

    /// Stores what `propose` makes of the object, proposing again whenever another write gets in between.
    async fn modify(&self, mut propose: impl FnMut(&Current) -> Result<Value>) -> Result<Arc<Entry>> {
        let key = self.key(&self.target.name);
        loop {
            let current = self.current(&key)?.ok_or_else(|| self.not_found())?;
            if let Some(entry) = self.commit(&key, Some(&current), &propose(&current)?).await? {
                return Ok(entry);
            }
        }
    }

    async fn commit(&self, key: &str, current: Option<&Current>, object: &Value) -> Result<Option<Arc<Entry>>> {
        self.commit_unless(self.query.all("dryRun").next().is_some(), key, current, object).await
    }

    /// Stores `object` in place of `current`, or removes it if its deletion has nothing left to wait for.
    /// Returns `None` if `current` is no longer so.
    pub(super) async fn commit_unless(
        &self,
        dry_run: bool,
        key: &str,
        current: Option<&Current>,
        object: &Value,
    ) -> Result<Option<Arc<Entry>>> {
        let value = stored::encode(object)?;
        let finished = is_finished(object);
        let headroom = HEADROOM_BYTES * if object["metadata"]["deletionTimestamp"].is_null() { 1 } else { 2 };
        let ceiling = current.map_or(MOST_BYTES, |current| current.entry.value.len().max(MOST_BYTES + headroom));
        if value.len() > ceiling && !finished {
            return Err(ApiError::too_large(format!("an object may have {MOST_BYTES} bytes")));
        }
        let expected = current.map(|current| current.entry.revision);
        let unstored = |value: Vec<u8>, revision| Some(Arc::new(Entry::new(key.into(), revision, &value)));
        if dry_run || (!finished && current.is_some_and(|current| *current.entry.value == *value)) {
            let taken = current.is_none() && self.api.store.get(key).is_some();
            return Ok(unstored(value, expected.unwrap_or_default()).filter(|_| !taken));
        }
        let (kept, last_words) = if finished { (None, value) } else { (Some(value), Vec::new()) };
        let span = if Span::current().is_none() { Span::none() } else { tracing::info_span!("store") };
        let fence = if current.is_none() { self.pass_fence(object).await? } else { None };
        match self.api.store.write_while(fence, key, expected, kept).instrument(span).await {
            Ok(event) => Ok(event.after.or_else(|| unstored(last_words, event.revision))),
            // It may be the fence that has moved.
            Err(WriteError::Conflict) if current.is_none() => self.pass_fence(object).await.map(|_| None),
            Err(WriteError::Conflict) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) fn writer(&self) -> Writer<'_> {
        let agent = header(self.headers, USER_AGENT).split('/').next().unwrap_or_default();
        let named = [self.query.text("fieldManager"), &agent[..agent.len().min(LONGEST_MANAGER)]];
        let manager = named.into_iter().find(|name| !name.is_empty()).unwrap_or("unknown");
        Writer { manager, version: self.version, subresource: &self.target.subresource }
    }

    fn conform(&self, document: Document, warnings: &mut Vec<String>) -> Result<Value> {
        self.identify(self.decode_object(document, warnings, ApiError::bad_request)?)
    }

    /// Leaves only what this version knows, and deals with the rest as `fieldValidation` says.
    fn decode_object(
        &self,
        document: Document,
        warnings: &mut Vec<String>,
        refuse: fn(String) -> ApiError,
    ) -> Result<Value> {
        let Document { value: mut object, duplicates } = document;
        for (field, expected) in [("apiVersion", &*self.kind.api_version(self.version)), ("kind", self.kind.name)] {
            if let Some(given) =
                object.remove(field).filter(|given| given != expected && given != "" && !given.is_null())
            {
                return Err(refuse(format!(
                    "the {field} in the data ({given}) does not match the expected {field} ({expected})"
                )));
            }
        }
        let unreadable = |why: &dyn std::fmt::Display| {
            refuse(format!("{0} in version {1:?} cannot be handled as a {0}: {why}", self.kind.name, self.version.name))
        };
        let pruned = self.version.schema.prune(&mut object);
        if let Err(mismatch) = &pruned
            && mismatch.is_about_a_quantity()
        {
            let message = format!("Invalid value: must be {}", mismatch.expected);
            let error = FieldError { field: mismatch.path.clone(), reason: "FieldValueInvalid", message };
            ApiError::unless_valid(self.kind.group, self.kind.name, object["metadata"]["name"].text(), vec![error])?;
        }
        let unknown = pruned.map_err(|mismatch| unreadable(&mismatch))?;
        let complain = |what: &str, path: &String| format!("{what} field {:?}", &path[..path.floor_char_boundary(200)]);
        let complaints = duplicates.iter().map(|path| complain("duplicate", path));
        let complaints: Vec<_> =
            complaints.chain(unknown.iter().map(|path| complain("unknown", path))).take(MOST_COMPLAINTS).collect();
        match self.query.text("fieldValidation") {
            "Strict" if !complaints.is_empty() => {
                return Err(unreadable(&format!("strict decoding error: {}", complaints.join(", "))));
            }
            "Ignore" => {}
            _ => warnings.extend(complaints),
        }
        Ok(object)
    }

    /// Makes sure that the object is the one that the URL names.
    fn identify(&self, mut object: Value) -> Result<Value> {
        let (metadata, target) = (&mut object["metadata"], self.target);
        let name = metadata["name"].text();
        if !target.name.is_empty() && name != target.name {
            let why = format!("the name of the object ({name}) does not match the name on the URL ({})", target.name);
            return Err(ApiError::bad_request(why));
        }
        if self.kind.namespaced && !["", &target.namespace].contains(&metadata["namespace"].text()) {
            let why = "the namespace of the provided object does not match the namespace sent on the request";
            return Err(ApiError::bad_request(why));
        }
        metadata["namespace"] = target.namespace.as_str().into();
        Ok(object)
    }

    fn validate_write_options(&self, kind: &str, applying: bool) -> Result<()> {
        validate_options(kind, |checks| {
            checks.at("dryRun", |checks| self.query.all("dryRun").for_each(|stage| checks.one_of(stage, &["All"])));
            let validation = self.query.text("fieldValidation");
            checks.at("fieldValidation", |checks| checks.one_of(validation, &["", "Ignore", "Strict", "Warn"]));
            checks.at("fieldManager", |checks| match self.query.text("fieldManager") {
                "" if applying => checks.required("is required for apply patch"),
                name if name.contains(char::is_control) => checks.invalid(name, "must be printable"),
                name => checks.bytes_at_most(name.len(), LONGEST_MANAGER),
            });
            if kind == "PatchOptions" && !applying && self.query.flag("force").is_some() {
                checks.at("force", |checks| checks.forbidden("may not be specified for non-apply patch"));
            }
        })
    }
}

/// Whether an object has been deleted and has neither finalizers nor a grace period left.
pub(super) fn is_finished(object: &Value) -> bool {
    let metadata = &object["metadata"];
    metadata["deletionGracePeriodSeconds"] == 0 && metadata["finalizers"].items().is_empty()
}

/// Keeps the name short enough for a label, and leaves out vowels so that it spells no word.
fn generate_name(prefix: &str) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix = std::iter::repeat_with(|| char::from(ALPHABET[fastrand::usize(..ALPHABET.len())])).take(5);
    prefix.chars().take(58).chain(suffix).collect()
}
