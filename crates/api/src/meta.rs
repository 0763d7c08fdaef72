//! What all kinds share: metadata, conditions and delete options.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::validation::{Checks, Format, Validate};

/// The most that the keys and values of an object's annotations may add up to.
pub const MOST_ANNOTATION_BYTES: usize = 256 << 10;
/// The longest message that a condition may carry.
pub const MOST_MESSAGE_BYTES: usize = 32 << 10;

/// The finalizer under which the garbage collector releases an object's dependents.
pub const ORPHAN_FINALIZER: &str = "orphan";
/// The finalizer under which the garbage collector deletes an object's dependents first.
pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

/// A time in UTC, to the second.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
pub struct Time(String);

impl From<Timestamp> for Time {
    fn from(time: Timestamp) -> Self {
        Self(format!("{time:.0}"))
    }
}

impl From<Time> for Value {
    fn from(time: Time) -> Self {
        Self::String(time.0)
    }
}

/// Reads JSON in which anything may be absent, as Go does: what is missing is empty.
pub trait Lenient {
    /// The string here, or `""`.
    fn text(&self) -> &str;
    /// The items here, or none.
    fn items(&self) -> &[Value];
    /// Removes a field, if this is an object that has it.
    fn remove(&mut self, field: &str) -> Option<Value>;
    /// Sets a field, or removes it given `null`.
    fn set(&mut self, field: &str, value: Value);
    /// The condition of this type in `status.conditions`, or `null`.
    fn condition(&self, kind: &str) -> &Value;
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn remove(&mut self, field: &str) -> Option<Value> {
        self.as_object_mut()?.remove(field)
    }

    fn set(&mut self, field: &str, value: Value) {
        if value.is_null() {
            self.remove(field);
        } else {
            self[field] = value;
        }
    }

    fn condition(&self, kind: &str) -> &Value {
        self["status"]["conditions"].items().iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }
}

/// The identity and bookkeeping of an object.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ObjectMeta {
    /// Unique among objects of this kind in the namespace. Cannot be changed.
    #[schemars(extend("x-tag" = 1))]
    pub name: String,
    /// If there is no name, the server makes one from this prefix and a random suffix.
    #[schemars(extend("x-tag" = 2))]
    pub generate_name: String,
    /// The namespace that the object is in. Cannot be changed.
    #[schemars(extend("x-tag" = 3))]
    pub namespace: String,
    /// No longer used. The server clears it.
    #[schemars(extend("x-tag" = 4))]
    pub self_link: String,
    /// Tells this object from earlier and later ones of the same name. Set by the server.
    #[schemars(extend("x-tag" = 5))]
    pub uid: String,
    /// Changes with every write. Send it back to make an update conditional, or to start a watch.
    #[schemars(extend("x-tag" = 6))]
    pub resource_version: String,
    /// Counts changes to the desired state. Set by the server.
    #[schemars(extend("x-tag" = 7))]
    pub generation: i64,
    /// When the object was created. Set by the server.
    #[schemars(extend("x-tag" = 8))]
    pub creation_timestamp: Option<Time>,
    /// Set once deletion is requested. The object goes when its finalizers have.
    #[schemars(extend("x-tag" = 9))]
    pub deletion_timestamp: Option<Time>,
    /// The seconds allowed for a graceful end. Set by the server along with deletionTimestamp.
    #[schemars(extend("x-tag" = 10))]
    pub deletion_grace_period_seconds: Option<i64>,
    /// Short pairs that selectors can match.
    #[schemars(extend("x-tag" = 11))]
    pub labels: BTreeMap<String, String>,
    /// Free-form pairs for tools, at most 256 KiB in all.
    #[schemars(extend("x-tag" = 12))]
    pub annotations: BTreeMap<String, String>,
    /// The objects that this one depends on. It is collected when all are gone.
    #[schemars(extend("x-tag" = 13, "x-keys" = ["uid"], "x-patch" = "merge"))]
    pub owner_references: Vec<OwnerReference>,
    /// Work that must be done before the object can go. Whoever does it removes the entry.
    #[schemars(extend("x-tag" = 14, "x-keys" = [], "x-patch" = "merge"))]
    pub finalizers: Vec<String>,
    /// Which client set which field, for server-side apply.
    #[schemars(extend("x-tag" = 17))]
    pub managed_fields: Vec<ManagedFieldsEntry>,
}

/// An owner in the same namespace, or a cluster-scoped one.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-atomic" = true))]
pub struct OwnerReference {
    /// The owner's kind.
    #[schemars(extend("x-tag" = 1))]
    pub kind: String,
    /// The owner's name.
    #[schemars(extend("x-tag" = 3))]
    pub name: String,
    /// The owner's UID.
    #[schemars(extend("x-tag" = 4))]
    pub uid: String,
    /// The owner's group and version.
    #[schemars(extend("x-tag" = 5))]
    pub api_version: String,
    /// Whether this owner manages the object. At most one does.
    #[schemars(extend("x-tag" = 6))]
    pub controller: Option<bool>,
    /// Whether a foreground deletion of the owner waits for this object.
    #[schemars(extend("x-tag" = 7))]
    pub block_owner_deletion: Option<bool>,
}

/// The fields that one client owns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ManagedFieldsEntry {
    /// The client's name.
    #[schemars(extend("x-tag" = 1))]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub manager: String,
    /// Apply or Update.
    #[schemars(extend("x-tag" = 2))]
    pub operation: String,
    /// The version that the fields are named in.
    #[schemars(extend("x-tag" = 3))]
    pub api_version: String,
    /// When this client last changed something.
    #[schemars(extend("x-tag" = 4))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// Always FieldsV1.
    #[schemars(extend("x-tag" = 6))]
    pub fields_type: String,
    /// The fields, as a tree.
    #[schemars(extend("x-tag" = 7))]
    pub fields_v1: Value,
    /// The subresource written through, if any.
    #[schemars(extend("x-tag" = 8))]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
}

impl Validate for ObjectMeta {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        if !self.generate_name.is_empty() && !Format::DnsSubdomain.accepts(&format!("{}a", self.generate_name)) {
            checks.at("generateName", |checks| checks.invalid(&self.generate_name, Format::DnsSubdomain.rule()));
        }
        checks.at("name", |checks| match self.name.as_str() {
            "" => checks.required("name or generateName is required"),
            name => checks.text(name, Format::DnsSubdomain),
        });
        checks.at("labels", |checks| {
            for (key, value) in &self.labels {
                checks.text(key, Format::QualifiedName);
                checks.text(value, Format::LabelValue);
            }
        });
        checks.at("annotations", |checks| {
            self.annotations.keys().for_each(|key| checks.text(&key.to_ascii_lowercase(), Format::QualifiedName));
            let bytes = self.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
            checks.bytes_at_most(bytes, MOST_ANNOTATION_BYTES);
        });
        self.validate_owners(checks);
        checks.at("finalizers", |checks| self.validate_finalizers(old, checks));
        if let Some(old) = old {
            checks.immutable("uid", &self.uid, &old.uid);
            checks.immutable("deletionTimestamp", &self.deletion_timestamp, &old.deletion_timestamp);
            let (new, old) = (&self.deletion_grace_period_seconds, &old.deletion_grace_period_seconds);
            checks.immutable("deletionGracePeriodSeconds", new, old);
        }
    }
}

impl ObjectMeta {
    fn validate_owners(&self, checks: &mut Checks) {
        let mut controlled = false;
        checks.list("ownerReferences", &self.owner_references, usize::MAX, |checks, owner| {
            for (field, value) in
                [("apiVersion", &owner.api_version), ("kind", &owner.kind), ("name", &owner.name), ("uid", &owner.uid)]
            {
                checks.text_at(field, value, Format::NonEmpty);
            }
            if owner.controller == Some(true) && std::mem::replace(&mut controlled, true) {
                checks.invalid(&owner.name, "only one reference can have controller set to true");
            }
        });
    }

    fn validate_finalizers(&self, old: Option<&Self>, checks: &mut Checks) {
        self.finalizers.iter().for_each(|finalizer| checks.text(finalizer, Format::QualifiedName));
        let has = |name: &str| self.finalizers.iter().any(|finalizer| finalizer == name);
        if has(ORPHAN_FINALIZER) && has(FOREGROUND_FINALIZER) {
            let why = format!("finalizer {ORPHAN_FINALIZER} and {FOREGROUND_FINALIZER} cannot be both set");
            checks.invalid(&self.finalizers, &why);
        }
        if let Some(old) = old.filter(|old| old.deletion_timestamp.is_some()) {
            let before: HashSet<_> = old.finalizers.iter().collect();
            if self.finalizers.iter().any(|finalizer| !before.contains(finalizer)) {
                checks.forbidden("no new finalizers can be added if the object is being deleted");
            }
        }
    }
}

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Which aspect this is.
    #[schemars(extend("x-tag" = 1))]
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown.
    #[schemars(extend("x-tag" = 2))]
    pub status: String,
    /// The metadata.generation that the condition was worked out from.
    #[schemars(extend("x-tag" = 3))]
    #[serde(default)]
    pub observed_generation: i64,
    /// When the status last changed.
    #[schemars(required, extend("x-tag" = 4))]
    pub last_transition_time: Option<Time>,
    /// Why, in one CamelCase word for programs.
    #[schemars(extend("x-tag" = 5))]
    pub reason: String,
    /// Why, for people. May be empty.
    #[schemars(extend("x-tag" = 6))]
    pub message: String,
}

/// Checks the `conditions` of a status.
pub fn validate_conditions(conditions: &[Condition], checks: &mut Checks) {
    let mut kinds = HashSet::new();
    checks.list("conditions", conditions, usize::MAX, |checks, condition| {
        checks.unique(&condition.kind, &mut kinds);
        checks.text_at("type", &condition.kind, Format::QualifiedName);
        checks.at("status", |checks| checks.one_of(&condition.status, &["False", "True", "Unknown"]));
        checks.at("observedGeneration", |checks| checks.at_least(condition.observed_generation, 0));
        if condition.last_transition_time.is_none() {
            checks.at("lastTransitionTime", |checks| checks.required(""));
        }
        checks.text_at("reason", &condition.reason, Format::Reason);
        checks.at("reason", |checks| checks.bytes_at_most(condition.reason.len(), 1024));
        checks.at("message", |checks| checks.bytes_at_most(condition.message.len(), MOST_MESSAGE_BYTES));
    });
}

/// How to delete.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeleteOptions {
    /// The seconds to allow for a graceful end, for kinds that have one.
    #[schemars(extend("x-tag" = 1))]
    pub grace_period_seconds: Option<i64>,
    /// Delete only if these hold.
    #[schemars(extend("x-tag" = 2))]
    pub preconditions: Preconditions,
    /// The older way to ask for the Orphan policy.
    #[schemars(extend("x-tag" = 3))]
    pub orphan_dependents: Option<bool>,
    /// What happens to dependents: Background, Foreground or Orphan.
    #[schemars(extend("x-tag" = 4))]
    pub propagation_policy: Option<String>,
    /// All, to check the request and change nothing.
    #[schemars(extend("x-tag" = 5))]
    pub dry_run: Vec<String>,
}

/// What must be true of an object for it to be deleted.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Preconditions {
    /// Its UID.
    #[schemars(extend("x-tag" = 1))]
    pub uid: Option<String>,
    /// Its resource version.
    #[schemars(extend("x-tag" = 2))]
    pub resource_version: Option<String>,
}

impl Validate for DeleteOptions {
    fn validate(&self, _: Option<&Self>, checks: &mut Checks) {
        checks.optional("propagationPolicy", &self.propagation_policy, |checks, policy| {
            checks.one_of(policy, &["Foreground", "Background", "Orphan"]);
            if self.orphan_dependents.is_some() {
                checks.invalid(policy, "orphanDependents and deletionPropagation cannot be both set");
            }
        });
        checks.at("dryRun", |checks| self.dry_run.iter().for_each(|stage| checks.one_of(stage, &["All"])));
    }
}
