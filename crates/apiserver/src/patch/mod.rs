//! The patches that need only the object: JSON, merge and strategic merge. Server-side apply is in `fields`.

mod strategic;

use json_patch::PatchOperation;
use muster_api::Schema;
use serde::Deserialize;
use serde_json::Value;

pub use self::strategic::strategic_merge;
use crate::codec::{Budget, check_key};
use crate::error::{ApiError, Result};

pub(crate) const JSON_PATCH: &str = "application/json-patch+json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
pub(crate) const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
pub(crate) const APPLY_PATCH: &str = "application/apply-patch+yaml";
pub(crate) const MEDIA_TYPES: [&str; 4] = [JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, APPLY_PATCH];

/// kube-apiserver has the same limit.
const MOST_OPERATIONS: usize = 10_000;

pub(crate) enum Patch {
    Json(Vec<PatchOperation>),
    Merge(Value),
    Strategic(Value),
}

impl Patch {
    pub(crate) fn parse(media_type: &str, body: Value) -> Result<Self> {
        match media_type {
            JSON_PATCH => match Vec::deserialize(body) {
                Ok(operations) if operations.len() <= MOST_OPERATIONS => Ok(Self::Json(operations)),
                Ok(_) => Err(ApiError::too_large(format!("a JSON patch may have {MOST_OPERATIONS} operations"))),
                Err(error) => Err(ApiError::bad_request(format!("cannot read the JSON patch: {error}"))),
            },
            _ if !body.is_object() => Err(ApiError::bad_request("a merge patch must be an object")),
            MERGE_PATCH => Ok(Self::Merge(body)),
            _ => Ok(Self::Strategic(body)),
        }
    }

    pub(crate) fn apply(&self, mut object: Value, schema: &Schema) -> Result<Value> {
        match self {
            Self::Json(operations) => apply_operations(&mut object, operations)?,
            Self::Merge(patch) => json_patch::merge(&mut object, patch),
            Self::Strategic(patch) => strategic_merge(schema, &mut object, patch)?,
        }
        Ok(object)
    }
}

/// A few copies of an object into itself would double it each time, so what each operation writes is counted.
fn apply_operations(object: &mut Value, operations: &[PatchOperation]) -> Result<()> {
    let mut budget = Budget::default();
    for (index, operation) in operations.iter().enumerate() {
        let written = match operation {
            PatchOperation::Add(add) => Some(&add.value),
            PatchOperation::Replace(replace) => Some(&replace.value),
            PatchOperation::Copy(copy) => object.pointer(copy.from.as_str()),
            PatchOperation::Move(moved) => object.pointer(moved.from.as_str()),
            PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
        };
        if let Some(value) = written {
            operation.path().tokens().try_for_each(|key| check_key(&key.decoded())).map_err(ApiError::unprocessable)?;
            budget.spend_on(operation.path().count(), value).map_err(ApiError::too_large)?;
        }
        json_patch::patch_unsafe(object, std::slice::from_ref(operation)).map_err(|error| {
            ApiError::unprocessable(format!(
                "operation {index} of the JSON patch failed at {}: {}",
                error.path, error.kind
            ))
        })?;
    }
    Ok(())
}
