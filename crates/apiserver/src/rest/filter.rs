//! Which objects a list, a watch or a collection delete is about.

use std::collections::HashMap;

use muster_api::meta::Lenient;
use muster_store::Entry;
use serde::Deserialize;

use super::{Call, stored};
use crate::error::{ApiError, Result};
use crate::selector::{FieldSelector, LabelSelector};

pub(super) struct Filter {
    /// Every selected key starts with this.
    pub prefix: String,
    /// The one name that the request was authorised for, if it named one.
    name: String,
    labels: LabelSelector,
    fields: FieldSelector,
}

/// Validation leaves nothing in a label that JSON would escape, so these can be borrowed.
#[derive(Deserialize)]
struct Labels<'a> {
    #[serde(borrow, default)]
    labels: HashMap<&'a str, &'a str>,
}

impl Filter {
    pub(super) fn of(call: &Call<'_>) -> Result<Self> {
        let labels = call.query.text("labelSelector").parse().map_err(ApiError::bad_request)?;
        let fields: FieldSelector = call.query.text("fieldSelector").parse().map_err(ApiError::bad_request)?;
        let known = |field: &&str| {
            matches!(*field, "metadata.name" | "metadata.namespace") || call.kind.selectable_fields.contains(field)
        };
        if let Some(unknown) = fields.fields().find(|field| !known(field)) {
            return Err(ApiError::bad_request(format!("field label not supported: {unknown}")));
        }
        let across_namespaces = call.kind.namespaced && call.target.namespace.is_empty();
        let prefix = call.key(if across_namespaces { "" } else { &call.target.name });
        Ok(Self { prefix, name: call.target.name.clone(), labels, fields })
    }

    /// Whether the prefix says it all.
    pub(super) fn is_trivial(&self) -> bool {
        self.name.is_empty() && self.labels.is_empty() && self.fields.fields().next().is_none()
    }

    pub(super) fn selects(&self, entry: &Entry) -> bool {
        let (namespace, name) = stored::split_key(&entry.key);
        let mut object = None;
        let has = |field: &str, value: &str| match field {
            "metadata.name" => name == value,
            "metadata.namespace" => namespace == value,
            path => {
                let object = object.get_or_insert_with(|| stored::decode(entry).unwrap_or_default());
                path.split('.').fold(&*object, |parent, child| &parent[child]).text() == value
            }
        };
        let labelled = || {
            stored::metadata(&entry.value)
                .is_ok_and(|it: Labels<'_>| self.labels.matches(|key| it.labels.get(key).copied()))
        };
        (self.name.is_empty() || self.name == name)
            && (self.labels.is_empty() || labelled())
            && self.fields.matches(has)
    }
}
