//! How an object lies in the store.
//!
//! The key is `plural.group/namespace/name`, without the namespace for a cluster-scoped kind. The value is the
//! object's JSON with `metadata` first, and without `apiVersion`, `kind` and `resourceVersion`. A read can thus
//! put those three in front and copy the rest, without parsing anything.

use muster_store::Entry;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{ApiError, Result, qualified};

const METADATA: &[u8] = b"{\"metadata\":";

/// With an empty name, the prefix of all keys in the namespace; with neither, of all keys of the kind.
pub(crate) fn key(group: &str, plural: &str, namespace: &str, name: &str) -> String {
    let slash = if namespace.is_empty() { "" } else { "/" };
    [&qualified(plural, group), "/", namespace, slash, name].concat()
}

/// The namespace and the name in a key.
pub(crate) fn split_key(key: &str) -> (&str, &str) {
    let rest = key.split_once('/').map_or(key, |(_, rest)| rest);
    rest.split_once('/').unwrap_or(("", rest))
}

pub(crate) fn encode(object: &Value) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(1024);
    bytes.extend_from_slice(METADATA);
    serde_json::to_writer(&mut bytes, &object["metadata"]).map_err(ApiError::internal)?;
    for (name, value) in object.as_object().into_iter().flatten().filter(|(name, _)| *name != "metadata") {
        bytes.extend([b",\"", name.as_bytes(), b"\":"].into_iter().flatten());
        serde_json::to_writer(&mut bytes, value).map_err(ApiError::internal)?;
    }
    bytes.push(b'}');
    Ok(bytes)
}

pub(crate) fn decode(entry: &Entry) -> Result<Value> {
    serde_json::from_slice(&entry.value).map_err(ApiError::internal)
}

/// Reads `metadata` alone.
pub(crate) fn metadata<'a, T: Deserialize<'a>>(value: &'a [u8]) -> Result<T> {
    let from_metadata = value.get(METADATA.len()..).unwrap_or_default();
    T::deserialize(&mut serde_json::Deserializer::from_slice(from_metadata)).map_err(ApiError::internal)
}

/// All that follows the opening brace of `metadata`.
pub(crate) fn after_opening(value: &[u8]) -> &[u8] {
    value.get(METADATA.len() + 1..).unwrap_or_default()
}
