//! From the JSON Schema that schemars derives to a [`Schema`].

use std::collections::HashMap;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::{Field, List, Notation, Presence, Schema, Struct, Type};
use crate::meta::Lenient;

impl Schema {
    /// The schema of the struct `T`.
    pub fn of<T: JsonSchema>() -> Self {
        let root = SchemaSettings::draft2020_12().into_generator().into_root_schema_for::<T>().to_value();
        let mut builder = Builder { definitions: &root["$defs"], structs: Vec::new(), by_name: HashMap::new() };
        // A transparent wrapper only refers to the struct inside it.
        match root["$ref"].text().strip_prefix("#/$defs/") {
            Some(name) => builder.add_struct(name, &root["$defs"][name]),
            None => builder.add_struct(root["title"].text(), &root),
        };
        Self { structs: builder.structs }
    }
}

struct Builder<'a> {
    definitions: &'a Value,
    structs: Vec<Struct>,
    by_name: HashMap<&'a str, usize>,
}

impl<'a> Builder<'a> {
    fn add_struct(&mut self, name: &'a str, definition: &'a Value) -> Type {
        if let Some(&index) = self.by_name.get(name) {
            return Type::Struct(index);
        }
        // Take the index first: the fields may lead back here.
        let index = self.structs.len();
        self.by_name.insert(name, index);
        self.structs.push(Struct::default());
        let required = definition["required"].items();
        let properties = definition["properties"].as_object().into_iter().flatten();
        let fields =
            properties.map(|(name, json)| self.field(name, json, required.iter().any(|r| r == name))).collect();
        self.structs[index] = Struct {
            name: name.rsplit('.').next().unwrap_or(name).into(),
            description: description(definition),
            fields,
            atomic: definition["x-atomic"] == true,
        };
        Type::Struct(index)
    }

    fn field(&mut self, name: &str, json: &'a Value, required: bool) -> Field {
        // schemars marks a field that is neither required nor an Option only by its default.
        let presence = match json.get("default") {
            _ if required => Presence::Required,
            Some(zero) if !zero.is_null() => Presence::OmitEmpty,
            _ => Presence::Optional,
        };
        Field {
            name: name.into(),
            description: description(json),
            ty: self.ty(json),
            notation: notation(json),
            presence,
            default: json.get("x-default").cloned(),
            tag: json["x-tag"].as_u64().map(|tag| tag as u32),
        }
    }

    fn ty(&mut self, json: &'a Value) -> Type {
        // An Option is its type or null, in that order.
        let json = json["anyOf"].get(0).unwrap_or(json);
        if let Some(name) = json["$ref"].text().strip_prefix("#/$defs/") {
            let definition = &self.definitions[name];
            let is_struct = definition["type"] == "object" && !name.ends_with("FieldsV1");
            return if is_struct { self.add_struct(name, definition) } else { self.ty(definition) };
        }
        match (json["type"].get(0).unwrap_or(&json["type"]).text(), json["format"].text()) {
            _ if json["x-kubernetes-int-or-string"] == true => Type::NumberOrString,
            ("boolean", _) => Type::Bool,
            ("integer", "int32") => Type::Int32,
            ("integer", _) => Type::Int64,
            ("string", "date-time") => Type::Time,
            ("string", _) => Type::String,
            ("array", _) => Type::List(Box::new(List {
                item: self.ty(&json["items"]),
                keys: json["x-keys"].as_array().map(|keys| keys.iter().map(|key| key.text().into()).collect()),
                patch_strategy: json["x-patch"].as_str().map(Into::into),
            })),
            ("object", _) if json["additionalProperties"].is_object() => {
                Type::Map(Box::new(self.ty(&json["additionalProperties"])))
            }
            _ => Type::Any,
        }
    }
}

/// Only its name tells a Quantity from an IntOrString, or a MicroTime from a Time.
fn notation(json: &Value) -> Option<Notation> {
    let inner = json["anyOf"].get(0).or_else(|| json.get("items")).or_else(|| json.get("additionalProperties"));
    match json["$ref"].text().rsplit('.').next() {
        Some("Quantity") => Some(Notation::Quantity),
        Some("MicroTime") => Some(Notation::MicroTime),
        _ => notation(inner?),
    }
}

/// A doc comment, with the lines of each paragraph joined again.
fn description(json: &Value) -> String {
    json["description"].text().split("\n\n").map(|text| text.replace('\n', " ")).collect::<Vec<_>>().join("\n\n")
}
