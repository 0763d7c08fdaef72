//! An object as a tree of ownable fields.

use std::collections::BTreeMap;

use muster_api::Schema;
use muster_api::schema::{List, Type};
use serde_json::{Map, Value};

use super::set::{FieldSet, Path, Step};

/// The parts of `metadata` that clients own. The server owns the rest.
const OWNABLE_METADATA: [&str; 5] =
    ["f:annotations", "f:finalizers", "f:generateName", "f:labels", "f:ownerReferences"];

pub(super) fn is_ownable(path: &Path) -> bool {
    match path.as_slice() {
        [] => false,
        [first, rest @ ..] if &**first == "f:metadata" => {
            rest.first().is_some_and(|it| OWNABLE_METADATA.contains(&&**it))
        }
        _ => true,
    }
}

/// Whether the parts of such a value have owners of their own.
pub(super) fn is_granular(schema: &Schema, ty: &Type) -> bool {
    match ty {
        Type::Struct(index) => !schema.structs[*index].atomic,
        Type::List(list) => list.keys.is_some(),
        Type::Map(_) => true,
        _ => false,
    }
}

pub(super) fn item_step(list: &List, item: &Value) -> Step {
    match list.keys.as_deref().unwrap_or_default() {
        [] => format!("v:{item}").into(),
        keys => {
            let keys: Map<_, _> = keys.iter().filter_map(|key| Some((key.clone(), item.get(key)?.clone()))).collect();
            format!("k:{}", Value::Object(keys)).into()
        }
    }
}

fn field_step(name: &str) -> Step {
    ["f:", name].concat().into()
}

fn children<'a>(schema: &'a Schema, ty: &'a Type, value: &'a Value) -> BTreeMap<Step, (&'a Type, &'a Value)> {
    match (ty, value) {
        _ if !is_granular(schema, ty) => BTreeMap::new(),
        (Type::List(list), Value::Array(items)) => {
            items.iter().map(|item| (item_step(list, item), (&list.item, item))).collect()
        }
        (_, Value::Object(fields)) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .filter_map(|(name, value)| Some((field_step(name), (schema.child(ty, name)?, value))))
            .collect(),
        _ => BTreeMap::new(),
    }
}

/// The fields that a partial object states: its leaves and its list items.
pub(super) fn stated(schema: &Schema, object: &Value) -> FieldSet {
    fn visit(schema: &Schema, ty: &Type, value: &Value, path: &mut Path, set: &mut FieldSet) {
        let children = children(schema, ty, value);
        let is_item = path.last().is_some_and(|step| !step.starts_with("f:"));
        // An empty struct can be a marker, as `basic: {}` is. An empty map or list is the same as none.
        let is_leaf = children.is_empty() && (matches!(ty, Type::Struct(_)) || !is_granular(schema, ty));
        if (is_leaf || is_item) && is_ownable(path) {
            set.insert(path.clone());
        }
        for (step, (ty, child)) in children {
            path.push(step);
            visit(schema, ty, child, path, set);
            path.pop();
        }
    }
    let mut set = FieldSet::new();
    visit(schema, Schema::ROOT, object, &mut Path::new(), &mut set);
    set
}

#[derive(Default)]
pub(super) struct Difference {
    /// Added, or given another value.
    pub written: FieldSet,
    pub removed: FieldSet,
}

impl Difference {
    pub(super) fn between(schema: &Schema, old: &Value, new: &Value) -> Self {
        let mut difference = Self::default();
        difference.visit(schema, Schema::ROOT, old, new, &mut Path::new());
        difference
    }

    /// `null` stands for absent.
    fn visit(&mut self, schema: &Schema, ty: &Type, old: &Value, new: &Value, path: &mut Path) {
        if old == new {
            return;
        }
        if is_ownable(path) && new.is_null() {
            self.removed.insert(path.clone());
        } else if is_ownable(path) && (old.is_null() || !is_granular(schema, ty)) {
            self.written.insert(path.clone());
        }
        let mut before = children(schema, ty, old);
        for (step, (ty, new)) in children(schema, ty, new) {
            let old = before.remove(&step).map_or(&Value::Null, |(_, old)| old);
            path.push(step);
            self.visit(schema, ty, old, new, path);
            path.pop();
        }
        for (step, (ty, old)) in before {
            path.push(step);
            self.visit(schema, ty, old, &Value::Null, path);
            path.pop();
        }
    }
}

/// Removes every ownable field that `keep` turns down. A list item that stays keeps its keys.
pub(super) fn retain(schema: &Schema, object: &mut Value, keep: &impl Fn(&Path) -> bool) {
    fn visit(
        schema: &Schema,
        ty: &Type,
        value: &mut Value,
        keys: &[String],
        path: &mut Path,
        keep: &impl Fn(&Path) -> bool,
    ) {
        let mut descend = |step: Step, ty: &Type, child: &mut Value, keys: &[String]| {
            path.push(step);
            let stays = !is_ownable(path) || keep(path);
            if stays {
                visit(schema, ty, child, keys, path, keep);
            }
            path.pop();
            stays
        };
        match (ty, value) {
            _ if !is_granular(schema, ty) => {}
            (Type::List(list), Value::Array(items)) => {
                let keys = list.keys.as_deref().unwrap_or_default();
                items.retain_mut(|item| descend(item_step(list, item), &list.item, item, keys));
            }
            (_, Value::Object(fields)) => fields.retain(|name, child| {
                keys.contains(name) || schema.child(ty, name).is_none_or(|ty| descend(field_step(name), ty, child, &[]))
            }),
            _ => {}
        }
    }
    visit(schema, Schema::ROOT, object, &[], &mut Path::new(), keep);
}
