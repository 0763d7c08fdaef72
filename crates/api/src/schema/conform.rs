//! Brings JSON into the form that it would have after a trip through Go's types.

use std::fmt::Write;

use jiff::Timestamp;
use serde_json::{Map, Value};

use super::{Notation, Presence, Schema, Type};
use crate::meta::{Lenient, Time};
use crate::quantity;

const A_QUANTITY: &str = "a quantity, such as 500m or 2Gi";

/// A value of the wrong type.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: expected {expected}")]
pub struct Mismatch {
    /// Where it is.
    pub path: String,
    /// What should be there.
    pub expected: &'static str,
}

impl Mismatch {
    /// Whether the value should have been a quantity.
    pub fn is_about_a_quantity(&self) -> bool {
        self.expected == A_QUANTITY
    }
}

impl Schema {
    /// Checks types, writes times one way, and drops nulls and unknown fields. Returns the unknown fields' paths.
    pub fn prune(&self, object: &mut Value) -> Result<Vec<String>, Mismatch> {
        let mut pruner = Pruner { schema: self, path: String::new(), unknown: Vec::new() };
        pruner.value(Self::ROOT, None, object)?;
        Ok(pruner.unknown)
    }

    /// Gives a pruned object its defaults and its required fields, and drops the fields that are empty.
    pub fn complete(&self, object: &mut Value) {
        self.complete_value(Self::ROOT, object);
    }

    fn complete_value(&self, ty: &Type, value: &mut Value) {
        match (ty, value) {
            (Type::Struct(index), Value::Object(object)) => {
                for field in &self.structs[*index].fields {
                    if let Some(value) = object.get_mut(&field.name) {
                        self.complete_value(&field.ty, value);
                        if is_empty(&field.ty, field.presence, value) {
                            object.remove(&field.name);
                        }
                    } else if let Some(mut value) = field.default.clone().or_else(|| zero(&field.ty, field.presence)) {
                        self.complete_value(&field.ty, &mut value);
                        object.insert(field.name.clone(), value);
                    }
                }
            }
            (Type::List(list), Value::Array(items)) => {
                items.iter_mut().for_each(|item| self.complete_value(&list.item, item));
            }
            (Type::Map(ty), Value::Object(map)) => map.values_mut().for_each(|value| self.complete_value(ty, value)),
            _ => {}
        }
    }
}

fn is_empty(ty: &Type, presence: Presence, value: &Value) -> bool {
    match (presence, ty, value) {
        (Presence::Required, ..) => false,
        (_, Type::List(_), Value::Array(items)) => items.is_empty(),
        (_, Type::Map(_), Value::Object(map)) => map.is_empty(),
        (Presence::OmitEmpty, Type::String | Type::Int32 | Type::Int64 | Type::Bool, _) => {
            zero(ty, Presence::Required).as_ref() == Some(value)
        }
        _ => false,
    }
}

fn zero(ty: &Type, presence: Presence) -> Option<Value> {
    match ty {
        _ if presence != Presence::Required => None,
        Type::Bool => Some(false.into()),
        Type::Int32 | Type::Int64 => Some(0.into()),
        Type::String => Some("".into()),
        Type::List(_) => Some(Value::Array(Vec::new())),
        Type::Map(_) | Type::Struct(_) => Some(Value::Object(Map::new())),
        Type::Time | Type::NumberOrString | Type::Any => None,
    }
}

struct Pruner<'a> {
    schema: &'a Schema,
    path: String,
    unknown: Vec<String>,
}

impl Pruner<'_> {
    fn value(&mut self, ty: &Type, notation: Option<Notation>, value: &mut Value) -> Result<(), Mismatch> {
        let expected = match (ty, &mut *value) {
            (Type::Struct(_) | Type::Map(_), Value::Object(object)) => return self.object(ty, notation, object),
            (Type::List(list), Value::Array(items)) => {
                return items.iter_mut().enumerate().try_for_each(|(index, item)| {
                    let length = self.path.len();
                    let _ = write!(self.path, "[{index}]");
                    self.value(&list.item, notation, item)?;
                    self.path.truncate(length);
                    Ok(())
                });
            }
            (Type::Time, Value::String(text)) if let Some(time) = parse_time(text) => {
                *value = match notation {
                    Some(Notation::MicroTime) => format!("{time:.6}").into(),
                    _ => Time::from(time).into(),
                };
                return Ok(());
            }
            (Type::NumberOrString, value) if notation == Some(Notation::Quantity) && !is_quantity(value) => A_QUANTITY,
            (Type::Int32, Value::Number(n)) if n.as_i64().is_some_and(|n| i32::try_from(n).is_ok()) => return Ok(()),
            (Type::Int64, Value::Number(n)) if n.is_i64() => return Ok(()),
            (Type::Any, _)
            | (Type::Bool, Value::Bool(_))
            | (Type::String, Value::String(_))
            | (Type::NumberOrString, Value::Number(_) | Value::String(_)) => return Ok(()),
            (Type::Bool, _) => "true or false",
            (Type::Int32, _) => "a 32-bit integer",
            (Type::Int64, _) => "a 64-bit integer",
            (Type::String, _) => "a string",
            (Type::Time, _) => "an RFC 3339 time",
            (Type::NumberOrString, _) => "a number or a string",
            (Type::List(_), _) => "a list",
            (Type::Map(_) | Type::Struct(_), _) => "an object",
        };
        let path = if self.path.is_empty() { "the body".into() } else { self.path.clone() };
        Err(Mismatch { path, expected })
    }

    fn object(
        &mut self,
        ty: &Type,
        notation: Option<Notation>,
        object: &mut Map<String, Value>,
    ) -> Result<(), Mismatch> {
        let mut outcome = Ok(());
        object.retain(|name, value| {
            let length = self.path.len();
            self.path.extend([if length == 0 { "" } else { "." }, name]);
            let field = if let Type::Struct(index) = ty { self.schema.structs[*index].field(name) } else { None };
            let keep = match field.map(|field| &field.ty).or_else(|| self.schema.child(ty, name)) {
                _ if outcome.is_err() => true,
                None => {
                    self.unknown.push(self.path.clone());
                    false
                }
                // Go reads `label: null`, which is how YAML spells `label:`, as an empty string.
                Some(Type::String) if value.is_null() && matches!(ty, Type::Map(_)) => {
                    *value = "".into();
                    true
                }
                Some(_) if value.is_null() => false,
                Some(child) => {
                    outcome = self.value(child, field.map_or(notation, |field| field.notation), value);
                    true
                }
            };
            self.path.truncate(length);
            keep
        });
        outcome
    }
}

fn is_quantity(value: &Value) -> bool {
    let text = value.text();
    let magnitude = text.strip_prefix('-').filter(|rest| !rest.starts_with('+')).unwrap_or(text);
    value.is_number() || quantity::parse(magnitude).is_some()
}

/// jiff also reads years with a sign and six digits, which Go's clients could not read back.
fn parse_time(text: &str) -> Option<Timestamp> {
    const YEAR_ZERO: i64 = -62_167_219_200;
    text.parse().ok().filter(|time: &Timestamp| time.as_second() >= YEAR_ZERO)
}
