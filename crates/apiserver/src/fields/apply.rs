//! Lays an applied configuration over an object.

use std::collections::{HashMap, HashSet};

use muster_api::Schema;
use muster_api::meta::{Lenient, MOST_ANNOTATION_BYTES};
use muster_api::names::LAST_APPLIED;
use muster_api::schema::{List, Type};
use serde_json::{Map, Value};

use super::set::{FieldSet, Step};
use super::walk::{Difference, is_granular, item_step, stated};
use crate::codec::{self, Document};
use crate::error::{ApiError, Result};

/// The manager of `kubectl apply --server-side`.
pub(super) const KUBECTL: &str = "kubectl";

pub(crate) fn merge(schema: &Schema, object: &mut Value, config: &Value) -> Result<()> {
    merge_value(schema, Schema::ROOT, object, config)
}

fn merge_value(schema: &Schema, ty: &Type, target: &mut Value, config: &Value) -> Result<()> {
    match (ty, config) {
        _ if !is_granular(schema, ty) => target.clone_from(config),
        (Type::List(list), Value::Array(config)) => {
            let old = if let Value::Array(old) = target.take() { old } else { Vec::new() };
            *target = merge_list(schema, list, old, config)?.into();
        }
        (_, Value::Object(fields)) => {
            if !target.is_object() {
                *target = Value::Object(Default::default());
            }
            for (name, value) in fields {
                merge_value(schema, schema.child(ty, name).unwrap_or(&Type::Any), &mut target[name], value)?;
            }
        }
        _ => target.clone_from(config),
    }
    Ok(())
}

/// The configuration's items come in its order, in the places that they had and then at the end.
fn merge_list(schema: &Schema, list: &List, old: Vec<Value>, config: &[Value]) -> Result<Vec<Value>> {
    let steps: Vec<Step> = config.iter().map(|item| item_step(list, item)).collect();
    let mut wanted = HashSet::new();
    if let Some(twice) = steps.iter().find(|step| !wanted.insert(*step)) {
        return Err(ApiError::bad_request(format!("the applied list has duplicate entries for {}", &twice[2..])));
    }
    let mut previous = HashMap::new();
    let mut places = Vec::new();
    for item in old {
        let step = item_step(list, &item);
        if !wanted.contains(&step) {
            places.push(Some(item));
        } else if previous.insert(step, item).is_none() {
            places.push(None);
        }
    }
    let mut merged = Vec::new();
    for (step, change) in steps.iter().zip(config) {
        let mut item = previous.remove(step).unwrap_or_default();
        merge_value(schema, &list.item, &mut item, change)?;
        merged.push(item);
    }
    let mut merged = merged.into_iter();
    let mut items: Vec<Value> = places.into_iter().filter_map(|place| place.or_else(|| merged.next())).collect();
    items.extend(merged);
    Ok(items)
}

/// The fields that a client-side `kubectl apply` set and that still have that value. A server-side one takes them
/// over without a conflict.
pub(super) fn left_by_client_side_apply(schema: &Schema, live: &Value) -> FieldSet {
    let annotation = live["metadata"]["annotations"][LAST_APPLIED].text();
    let Ok(Document { value: manifest, .. }) = codec::json(annotation.as_bytes()) else {
        return FieldSet::new();
    };
    &stated(schema, &manifest) - &Difference::between(schema, live, &manifest).written
}

/// Keeps kubectl's annotation current, if the object has it, so that its user can go back to client-side apply.
/// Drops it if it no longer fits, as every later write would be invalid.
pub(crate) fn note_last_applied(manager: &str, object: &mut Value, manifest: &Value) {
    if manager == KUBECTL && !object["metadata"]["annotations"][LAST_APPLIED].is_null() {
        let mut manifest = manifest.clone();
        if let Some(annotations) = manifest.pointer_mut("/metadata/annotations") {
            annotations.remove(LAST_APPLIED);
        }
        let annotations = &mut object["metadata"]["annotations"];
        annotations[LAST_APPLIED] = format!("{manifest}\n").into();
        let sizes = annotations.as_object().into_iter().flatten().map(|(key, value)| key.len() + value.text().len());
        if sizes.sum::<usize>() > MOST_ANNOTATION_BYTES {
            annotations.remove(LAST_APPLIED);
            if annotations.as_object().is_some_and(Map::is_empty) {
                object["metadata"].remove("annotations");
            }
        }
    }
}
