//! The declaration of a kind: all that the API server has to be told about it.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::Schema;
use crate::validation::{Checks, FieldError, Validate};

/// A kind of object. Start from [`Kind::new`] and override what differs.
pub struct Kind {
    /// The API group; empty for the core group.
    pub group: &'static str,
    /// The name, such as `PodGroup`.
    pub name: &'static str,
    /// The resource name in URLs.
    pub plural: &'static str,
    /// Abbreviations for kubectl.
    pub short_names: &'static [&'static str],
    /// Whether objects live in namespaces.
    pub namespaced: bool,
    /// How `status` is written.
    pub status: Status,
    /// Whether a PUT must carry `metadata.resourceVersion`.
    pub update_needs_version: bool,
    /// Whether a create fills in `spec.priority` and its neighbours from a PriorityClass.
    pub resolves_priority: bool,
    /// Whether a create is annotated with its trace, for the scheduler to continue.
    pub traced: bool,
    /// A finalizer that every new object gets.
    pub finalizer: Option<&'static str>,
    /// Dotted paths that field selectors may use, besides the name and the namespace.
    pub selectable_fields: &'static [&'static str],
    /// The columns of `kubectl get`, besides Name and Age.
    pub columns: &'static [Column],
    /// Subresources that take a POST and change the object.
    pub actions: &'static [Action],
    /// Fills in a new object, after its defaults.
    pub on_create: fn(&mut Value),
    /// The seconds that an object lingers once deleted, given those asked for.
    pub grace_period: fn(&Value, Option<i64>) -> i64,
    /// For a kind that has one writer at a time: whose a new object is, and from which of that writer's epochs. Once
    /// an epoch has been seen, earlier ones are refused with 410.
    pub fence: Option<Fence>,
    /// The versions served, most preferred first.
    pub versions: Vec<Version>,
}

impl Kind {
    /// A namespaced kind with no status and nothing special about it.
    pub fn new(group: &'static str, name: &'static str, plural: &'static str, versions: Vec<Version>) -> Self {
        Self {
            group,
            name,
            plural,
            short_names: &[],
            namespaced: true,
            status: Status::None,
            update_needs_version: false,
            resolves_priority: false,
            traced: false,
            finalizer: None,
            selectable_fields: &[],
            columns: &[],
            actions: &[],
            on_create: |_| {},
            grace_period: |_, _| 0,
            fence: None,
            versions,
        }
    }

    /// The `apiVersion` of this kind at `version`.
    pub fn api_version(&self, version: &Version) -> String {
        api_version(self.group, version.name)
    }
}

type Fence = fn(&Value) -> (&str, i64);

/// Joins a group and a version. The core group has no name.
pub fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() { version.into() } else { format!("{group}/{version}") }
}

/// How a kind's `status` is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// There is no `/status`.
    None,
    /// Only through `/status`.
    Subresource,
    /// Through `/status`, and by the create, as a Node's is.
    SubresourceAndCreate,
}

/// A column of `kubectl get`.
pub struct Column {
    /// The heading.
    pub name: &'static str,
    /// What the column shows.
    pub description: &'static str,
    /// Whether it shows only with `-o wide`.
    pub wide: bool,
    /// Reads the cell from an object in its stored form.
    pub cell: fn(&Value) -> String,
}

/// A subresource such as a pod's `binding`.
pub struct Action {
    /// The last segment of the URL.
    pub name: &'static str,
    /// The kind of the request's body.
    pub kind: &'static str,
    /// Changes the stored object as the body asks, or says what that conflicts with.
    pub apply: fn(object: &mut Value, body: &Value) -> Result<(), String>,
}

/// One version of a kind.
pub struct Version {
    /// The name, such as `v1beta1`.
    pub name: &'static str,
    /// The shape of an object.
    pub schema: Schema,
    /// Set if this version's shape differs from the stored one.
    pub conversion: Option<Conversion>,
    check: fn(&Value, Option<&Value>) -> serde_json::Result<Vec<FieldError>>,
}

impl Version {
    /// The version whose objects are `T`s.
    pub fn of<T: JsonSchema + DeserializeOwned + Validate>(name: &'static str) -> Self {
        Self { name, schema: Schema::of::<T>(), conversion: None, check: check::<T> }
    }

    /// The same, for a shape that differs from the stored one.
    pub fn converted(self, conversion: Conversion) -> Self {
        Self { conversion: Some(conversion), ..self }
    }

    /// Every rule that `object` breaks, alone or as an update of `old`. Both have been through
    /// [`Schema::complete`].
    pub fn validate(&self, object: &Value, old: Option<&Value>) -> serde_json::Result<Vec<FieldError>> {
        (self.check)(object, old)
    }

    /// A stored object as this version shows it.
    pub fn view(&self, mut stored: Value) -> Value {
        if let Some(conversion) = &self.conversion {
            (conversion.view)(&mut stored);
        }
        stored
    }

    /// The stored form of `object`, keeping what this version cannot express from `previous`.
    pub fn store(&self, mut object: Value, previous: Option<&Value>) -> Value {
        if let Some(conversion) = &self.conversion {
            (conversion.store)(&mut object, previous);
        }
        object
    }
}

/// The two directions of [`Version::view`] and [`Version::store`]. Neither touches `metadata`.
#[allow(missing_docs, reason = "documented on Version")]
pub struct Conversion {
    pub view: fn(&mut Value),
    pub store: fn(&mut Value, Option<&Value>),
}

fn check<T: DeserializeOwned + Validate>(object: &Value, old: Option<&Value>) -> serde_json::Result<Vec<FieldError>> {
    let (object, old) = (T::deserialize(object)?, old.map(T::deserialize).transpose()?);
    let mut checks = Checks::default();
    object.validate(old.as_ref(), &mut checks);
    Ok(checks.into_errors())
}
