//! Request bodies: JSON, YAML and Kubernetes protobuf, each read into JSON within the same limits.

mod protobuf;
mod tree;

use muster_api::Schema;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

pub use self::protobuf::protobuf;
use crate::error::{ApiError, Result};

/// The largest body, and the largest object. kube-apiserver has the same limit.
pub const MOST_BYTES: usize = 3 << 20;
/// The most levels of objects and lists.
pub const DEEPEST: usize = 64;
/// The most values in a body, with every YAML alias counted each time that it is used.
pub const MOST_VALUES: usize = 250_000;

pub(crate) const JSON: &str = "application/json";
pub(crate) const YAML: &str = "application/yaml";
pub(crate) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
pub(crate) const MEDIA_TYPES: [&str; 3] = [JSON, YAML, PROTOBUF];

/// serde_json reads the string under this key as JSON, with a fresh limit on depth.
const RAW_VALUE_KEY: &str = "$serde_json::private::RawValue";

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A decoded body.
#[derive(Debug, Default, PartialEq)]
pub struct Document {
    /// The content. Of two values under one key it has the last.
    pub value: Value,
    /// The paths of the keys that were given twice.
    pub duplicates: Vec<String>,
}

/// A Content-Type without its parameters.
pub(crate) fn media_type(content_type: &str) -> &str {
    content_type.split(';').next().unwrap_or_default().trim()
}

/// Reads an object in whichever format `content_type` names.
pub(crate) fn decode(content_type: &str, body: &[u8], schema: &Schema) -> Result<Document> {
    match media_type(content_type) {
        JSON | "" => json(body),
        YAML => yaml(body),
        PROTOBUF => protobuf(body, schema),
        _ => Err(ApiError::unsupported_media(&MEDIA_TYPES)),
    }
}

/// Reads JSON.
pub fn json(body: &[u8]) -> Result<Document> {
    serde_json::from_slice(body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body))
        .map_err(|error| ApiError::bad_request(format!("cannot read the body as JSON: {error}")))
}

/// Reads one YAML document.
pub fn yaml(body: &[u8]) -> Result<Document> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: DEEPEST, max_documents: 4, enforce_alias_anchor_ratio: false },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        with_snippet: false,
    };
    let unreadable =
        |why: &dyn std::fmt::Display| ApiError::bad_request(format!("cannot read the body as YAML: {why}"));
    let documents: Vec<Document> =
        serde_saphyr::from_slice_multiple_with_options(body, options).map_err(|error| unreadable(&error))?;
    let [only] =
        documents.try_into().map_err(|all: Vec<_>| unreadable(&format!("it has {} documents, not one", all.len())))?;
    Ok(only)
}

/// Refuses a key that would not read back as it was written. Whatever lets a client choose a key must ask.
pub(crate) fn check_key(key: &str) -> Result<(), String> {
    if key == RAW_VALUE_KEY { Err(format!("the key {key:?} is reserved")) } else { Ok(()) }
}

/// What is left of the limits while one body is read.
pub(crate) struct Budget {
    values: usize,
    bytes: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { values: MOST_VALUES, bytes: MOST_BYTES }
    }
}

impl Budget {
    /// Accounts for one value that holds `bytes` of text and lies inside `depth` others.
    pub(crate) fn spend(&mut self, depth: usize, bytes: usize) -> Result<(), String> {
        if depth > DEEPEST {
            return Err(format!("it is nested more than {DEEPEST} levels deep"));
        }
        self.values = self.values.checked_sub(1).ok_or_else(|| format!("it has more than {MOST_VALUES} values"))?;
        self.bytes = self.bytes.checked_sub(bytes).ok_or_else(|| format!("it expands to over {MOST_BYTES} bytes"))?;
        Ok(())
    }

    /// Accounts for `value` and all that is in it.
    pub(crate) fn spend_on(&mut self, depth: usize, value: &Value) -> Result<(), String> {
        match value {
            Value::String(text) => self.spend(depth, text.len()),
            Value::Array(items) => {
                self.spend(depth, 0)?;
                items.iter().try_for_each(|item| self.spend_on(depth + 1, item))
            }
            Value::Object(fields) => {
                self.spend(depth, fields.keys().map(String::len).sum())?;
                fields.values().try_for_each(|field| self.spend_on(depth + 1, field))
            }
            _ => self.spend(depth, 0),
        }
    }
}
