//! From the object that a client proposes to the one that is stored: defaults, the server's own metadata,
//! admission, validation and field ownership.

use std::sync::Arc;

use jiff::Timestamp;
use muster_api::kind::Status;
use muster_api::meta::{Lenient, ObjectMeta, Time};
use muster_api::names::TRACE;
use muster_api::validation::{Checks, Validate};
use muster_store::Entry;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Call, stored};
use crate::admission::keep_priority;
use crate::error::{ApiError, Result};
use crate::fields::{Managers, Transition};

/// An object as it is now.
pub(super) struct Current {
    pub entry: Arc<Entry>,
    /// Without `metadata.managedFields`, which is neither compared nor validated.
    pub stored: Value,
    pub managed_fields: Value,
}

impl Current {
    pub(super) fn whole(&self) -> Value {
        let mut object = self.stored.clone();
        object["metadata"].set("managedFields", self.managed_fields.clone());
        object
    }
}

#[derive(Clone, Copy)]
pub(super) enum Intent<'a> {
    /// A create or a patch.
    Update,
    /// A PUT.
    Replace,
    Apply {
        config: &'a Value,
        force: bool,
    },
}

impl Call<'_> {
    pub(super) fn current(&self, key: &str) -> Result<Option<Current>> {
        let Some(entry) = self.api.store.get(key) else { return Ok(None) };
        let mut stored = stored::decode(&entry)?;
        let managed_fields = stored["metadata"].remove("managedFields").unwrap_or_default();
        Ok(Some(Current { entry, stored, managed_fields }))
    }

    pub(super) async fn finish_create(&self, mut object: Value, intent: Intent<'_>) -> Result<Value> {
        let metadata = &mut object["metadata"];
        let [given_managers, given_version, ..] =
            ["managedFields", "resourceVersion", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"]
                .map(|field| metadata.remove(field).unwrap_or_default());
        metadata["uid"] = uuid::Uuid::new_v4().to_string().into();
        metadata["creationTimestamp"] = now().into();
        metadata["generation"] = 1.into();
        if self.kind.status == Status::Subresource {
            object.remove("status");
        }
        self.version.schema.complete(&mut object);

        // Ownership is settled first: what admission adds belongs to nobody.
        let mut managers = Managers::decode(self.kind, &given_managers).unwrap_or_else(|| Managers::none(self.kind));
        let stored = if managers.is_empty() { Value::Null } else { self.version.store(object.clone(), None) };
        let blank = json!({ "status": {} });
        self.record(&mut managers, intent, Transition { shown: [&blank, &object], stored: [&stored, &stored] })?;

        (self.kind.on_create)(&mut object);
        if self.kind.traced
            && object["metadata"]["annotations"][TRACE].is_null()
            && let Some(context) = muster_telemetry::current_traceparent()
        {
            object["metadata"]["annotations"][TRACE] = context.into();
        }
        self.api.admission.admit(self.kind, &mut object).await?;
        self.validate(&object, None)?;
        if !given_version.text().is_empty() {
            return Err(ApiError::bad_request("resourceVersion should not be set on objects to be created"));
        }
        let mut stored = self.version.store(object, None);
        stored["metadata"].set("managedFields", managers.encode());
        Ok(stored)
    }

    pub(super) fn finish_update(&self, current: &Current, mut object: Value, intent: Intent<'_>) -> Result<Value> {
        self.check_preconditions(current, &object["metadata"], intent)?;
        let mut managers = self.managers(current, object["metadata"].remove("managedFields").unwrap_or_default());
        if let Intent::Apply { config, .. } = intent {
            managers.prune(self.writer(), config, &current.stored, &mut object);
        }
        let old = self.version.view(current.stored.clone());
        let mut object = self.keep_what_is_not_theirs(object, &old);
        if self.kind.resolves_priority && matches!(intent, Intent::Replace) {
            keep_priority(&mut object["spec"], &old["spec"]);
        }
        self.version.schema.complete(&mut object);

        let mut stored = self.version.store(object.clone(), Some(&current.stored));
        // An object whose managers were cleared is tracked again only from its next apply.
        if !managers.is_empty() || matches!(intent, Intent::Apply { .. }) {
            let change = Transition { shown: [&old, &object], stored: [&current.stored, &stored] };
            self.record(&mut managers, intent, change)?;
        }
        self.validate(&object, Some(&old))?;
        if desired_state(&stored).ne(desired_state(&current.stored)) {
            stored["metadata"]["generation"] = (old["metadata"]["generation"].as_i64().unwrap_or_default() + 1).into();
        }
        stored["metadata"].set("managedFields", managers.encode());
        Ok(stored)
    }

    fn check_preconditions(&self, current: &Current, proposed: &Value, intent: Intent<'_>) -> Result<()> {
        let (kind, name) = (self.kind, &self.target.name);
        let (uid, actual) = (proposed["uid"].text(), current.stored["metadata"]["uid"].text());
        if matches!(intent, Intent::Replace) && !uid.is_empty() && uid != actual {
            let why = format!("Precondition failed: UID in precondition: {uid}, UID in object meta: {actual}");
            return Err(ApiError::conflict(kind, name, why));
        }
        match proposed["resourceVersion"].text() {
            "" | "0" if kind.update_needs_version && matches!(intent, Intent::Replace) => {
                let mut checks = Checks::default();
                checks.at("metadata.resourceVersion", |checks| checks.invalid(0, "must be specified for an update"));
                ApiError::unless_valid(kind.group, kind.plural, name, checks.into_errors())
            }
            "" | "0" => Ok(()),
            version if version == current.entry.revision.to_string() => Ok(()),
            _ => {
                let why = "the object has been modified; please apply your changes to the latest version and try again";
                Err(ApiError::conflict(kind, name, why))
            }
        }
    }

    /// A client may rewrite the managers, or clear them with `[{}]`. One that leaves them out keeps them.
    fn managers(&self, current: &Current, given: Value) -> Managers<'_> {
        let given = if self.target.subresource.is_empty() { given } else { Value::Null };
        if given == json!([{}]) {
            return Managers::none(self.kind);
        }
        Managers::decode(self.kind, &given)
            .filter(|managers| !managers.is_empty())
            .or_else(|| Managers::decode(self.kind, &current.managed_fields))
            .unwrap_or_else(|| Managers::none(self.kind))
    }

    /// Takes from `old` all that this request has no say in.
    fn keep_what_is_not_theirs(&self, mut object: Value, old: &Value) -> Value {
        if self.target.subresource == "status" {
            let status = object.remove("status").unwrap_or_default();
            object = old.clone();
            object.set("status", status);
            return object;
        }
        if self.kind.status != Status::None {
            object.set("status", old["status"].clone());
        }
        let (metadata, old) = (&mut object["metadata"], &old["metadata"]);
        for field in ["creationTimestamp", "generation", "resourceVersion", "selfLink"] {
            metadata.set(field, old[field].clone());
        }
        // Validation refuses any other value for these.
        for field in ["uid", "deletionGracePeriodSeconds"] {
            if metadata[field].is_null() || metadata[field] == "" {
                metadata.set(field, old[field].clone());
            }
        }
        if let Some(time) = old.get("deletionTimestamp") {
            metadata["deletionTimestamp"] = time.clone();
        }
        object
    }

    fn record<'a>(&'a self, managers: &mut Managers<'a>, intent: Intent<'_>, change: Transition<'_>) -> Result<()> {
        match intent {
            Intent::Apply { config, force } => managers.record_apply(self.writer(), config, force, change, now())?,
            Intent::Update | Intent::Replace => managers.record_update(self.writer(), change, now()),
        }
        Ok(())
    }

    fn validate(&self, object: &Value, old: Option<&Value>) -> Result<()> {
        let errors = || {
            let metadata = ObjectMeta::deserialize(&object["metadata"])?;
            let old_metadata = old.map(|old| ObjectMeta::deserialize(&old["metadata"])).transpose()?;
            let mut checks = Checks::default();
            checks.at("metadata", |checks| metadata.validate(old_metadata.as_ref(), checks));
            Ok::<_, serde_json::Error>([checks.into_errors(), self.version.validate(object, old)?].concat())
        };
        let name = object["metadata"]["name"].text();
        ApiError::unless_valid(self.kind.group, self.kind.name, name, errors().map_err(ApiError::bad_request)?)
    }
}

/// The part of an object whose changes `metadata.generation` counts.
fn desired_state(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten().filter(|(name, _)| !matches!(name.as_str(), "metadata" | "status"))
}

fn now() -> Time {
    Timestamp::now().into()
}
