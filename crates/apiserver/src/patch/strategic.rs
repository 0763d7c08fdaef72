//! Strategic merge: a merge patch in which some lists merge by key, steered by `$` directives.

use std::collections::{HashMap, HashSet};

use muster_api::Schema;
use muster_api::meta::Lenient;
use muster_api::schema::{List, Type};
use serde_json::{Map, Value};

use crate::codec::Budget;
use crate::error::{ApiError, Result};

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const DELETE_FROM: &str = "$deleteFromPrimitiveList/";
const SET_ORDER: &str = "$setElementOrder/";

/// Applies `patch` to `object`.
pub fn strategic_merge(schema: &Schema, object: &mut Value, patch: &Value) -> Result<()> {
    merge(schema, Schema::ROOT, object, patch, &mut Budget::default())
        .map_err(|why| ApiError::bad_request(format!("cannot apply the patch: {why}")))
}

fn merge(schema: &Schema, ty: &Type, target: &mut Value, patch: &Value, revisits: &mut Budget) -> Result<(), String> {
    match (ty, patch) {
        (_, Value::Object(patch)) => {
            let old = if let Value::Object(old) = target.take() { old } else { Map::new() };
            *target = merge_object(schema, ty, old, patch, revisits)?.into();
        }
        (Type::List(list), Value::Array(patch)) if list.patch_strategy.is_some() => {
            let old = if let Value::Array(old) = target.take() { old } else { Vec::new() };
            *target = merge_list(schema, list, old, patch, revisits)?.into();
        }
        _ => target.clone_from(patch),
    }
    Ok(())
}

fn merge_object(
    schema: &Schema,
    ty: &Type,
    mut object: Map<String, Value>,
    patch: &Map<String, Value>,
    revisits: &mut Budget,
) -> Result<Map<String, Value>, String> {
    match patch.get(DIRECTIVE).map(Lenient::text) {
        None | Some("merge") => {}
        Some("replace") => object.clear(),
        Some("delete") => return Ok(Map::new()),
        Some(other) => return Err(format!("unknown {DIRECTIVE} {other:?}")),
    }
    if let Some(kept) = patch.get(RETAIN_KEYS) {
        let kept: HashSet<&str> = kept.items().iter().map(Lenient::text).collect();
        object.retain(|name, _| kept.contains(name.as_str()));
    }
    for (name, value) in patch {
        if let Some(list) = name.strip_prefix(DELETE_FROM) {
            let doomed: HashSet<&Value> = value.items().iter().collect();
            if let Some(Value::Array(items)) = object.get_mut(list) {
                items.retain(|item| !doomed.contains(item));
            }
        } else if value.is_null() {
            object.remove(name);
        } else if name != DIRECTIVE && name != RETAIN_KEYS && !name.starts_with(SET_ORDER) {
            let child = schema.child(ty, name).unwrap_or(&Type::Any);
            merge(schema, child, object.entry(name).or_insert(Value::Null), value, revisits)?;
        }
    }
    for (name, order) in patch.iter().filter_map(|(name, order)| Some((name.strip_prefix(SET_ORDER)?, order))) {
        if let (Some(Type::List(list)), Some(Value::Array(items))) = (schema.child(ty, name), object.get_mut(name)) {
            reorder(list, items, order.items());
        }
    }
    Ok(object)
}

fn merge_list(
    schema: &Schema,
    list: &List,
    mut items: Vec<Value>,
    patch: &[Value],
    revisits: &mut Budget,
) -> Result<Vec<Value>, String> {
    let directed = |directive: &'static str| patch.iter().filter(move |item| item[DIRECTIVE] == directive);
    if directed("replace").next().is_some() {
        items.clear();
    }
    let doomed: HashSet<&Value> = directed("delete").map(|item| identity(list, item)).collect();
    items.retain(|item| !doomed.contains(identity(list, item)));

    let existing = items.len();
    let mut positions: HashMap<Value, usize> =
        items.iter().enumerate().map(|(index, item)| (identity(list, item).clone(), index)).collect();
    let changes: Vec<Value> =
        patch.iter().filter(|item| !matches!(item[DIRECTIVE].text(), "replace" | "delete")).cloned().collect();
    let mut visited = HashSet::new();
    for change in &changes {
        let key = identity(list, change);
        if key.is_null() {
            return Err(format!("{change} does not contain the key that its list merges by"));
        }
        let index = *positions.entry(key.clone()).or_insert(items.len());
        if index == items.len() {
            items.push(Value::Null);
        }
        // A key may repeat, as a port's does for TCP and UDP, but each merge may scan the whole item again.
        if !visited.insert(index) {
            revisits.spend_on(0, &items[index]).map_err(|_| "it repeats a merge key too often")?;
        }
        merge(schema, &list.item, &mut items[index], change, revisits)?;
    }
    // Kubernetes puts new items first.
    items.rotate_left(existing);
    reorder(list, &mut items, &changes);
    Ok(items)
}

/// Puts the items that `order` names in that order, in the places that they take up. The rest stay put.
fn reorder(list: &List, items: &mut [Value], order: &[Value]) {
    let ranks: HashMap<&Value, usize> =
        order.iter().enumerate().map(|(rank, item)| (identity(list, item), rank)).collect();
    let places: Vec<usize> =
        (0..items.len()).filter(|index| ranks.contains_key(identity(list, &items[*index]))).collect();
    let mut named: Vec<Value> = places.iter().map(|index| items[*index].take()).collect();
    named.sort_by_key(|item| ranks.get(identity(list, item)).copied());
    places.into_iter().zip(named).for_each(|(index, item)| items[index] = item);
}

/// A strategic merge knows an item by its first key alone, or by its value in a list of scalars.
fn identity<'a>(list: &List, item: &'a Value) -> &'a Value {
    list.keys.iter().flatten().next().map_or(item, |key| &item[key])
}
