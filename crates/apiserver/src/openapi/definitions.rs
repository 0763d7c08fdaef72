//! The schemas in an OpenAPI document.

use muster_api::meta::Lenient;
use muster_api::schema::{Field, List, Presence, Struct, Type};
use serde_json::{Value, json};

use super::{Dialect, Subject};

impl Subject<'_> {
    pub(super) fn definitions(&self) -> Vec<(String, Value)> {
        let structs = self.version.schema.structs.iter();
        let mut all: Vec<_> = structs.map(|it| (self.definition_name(&it.name), self.define(it))).collect();
        all[0].0 = self.definition_name(self.kind.name);
        self.make_top_level(&mut all[0].1, self.kind.name);

        let list_kind = format!("{}List", self.kind.name);
        let text = |description: &str| json!({ "type": "string", "description": description });
        let mut list = json!({
            "type": "object", "description": format!("A page of {} objects.", self.kind.name), "required": ["items"],
            "properties": {
                "items": { "type": "array", "description": "The objects.", "items": self.reference(self.kind.name) },
                "metadata": { "type": "object", "description": "Where this page is in the whole list.", "properties": {
                    "resourceVersion": text("The revision that the list was read at."),
                    "continue": text("Pass this to get the next page."),
                    "remainingItemCount": { "type": "integer", "format": "int64", "description": "How many objects follow." },
                } },
            },
        });
        self.make_top_level(&mut list, &list_kind);
        all.push((self.definition_name(&list_kind), list));
        all
    }

    fn make_top_level(&self, definition: &mut Value, kind: &str) {
        definition["x-kubernetes-group-version-kind"] = json!([self.group_version_kind(kind)]);
        for (field, value) in [("apiVersion", &*self.api.name()), ("kind", kind)] {
            definition["properties"][field] = json!({ "type": "string", "description": format!("Always {value}.") });
        }
    }

    fn define(&self, it: &Struct) -> Value {
        let mut definition = json!({ "type": "object", "description": it.description });
        for field in &it.fields {
            definition["properties"][&field.name] = self.property(field);
        }
        let required = it.fields.iter().filter(|field| field.presence == Presence::Required);
        let required: Vec<_> = required.map(|field| field.name.as_str()).collect();
        definition.set("required", Some(required).filter(|names| !names.is_empty()).into());
        definition.set("x-kubernetes-map-type", it.atomic.then_some("atomic").into());
        definition
    }

    fn property(&self, field: &Field) -> Value {
        let mut property = self.schema(&field.ty);
        if self.dialect == Dialect::V3 {
            // v3 ignores whatever stands beside a reference.
            if matches!(field.ty, Type::Struct(_)) {
                property = json!({ "allOf": [property] });
            }
            property.set("default", field.default.clone().into());
        }
        property["description"] = field.description.as_str().into();
        property
    }

    fn schema(&self, ty: &Type) -> Value {
        match ty {
            Type::Bool => json!({ "type": "boolean" }),
            Type::Int32 => json!({ "type": "integer", "format": "int32" }),
            Type::Int64 => json!({ "type": "integer", "format": "int64" }),
            Type::String => json!({ "type": "string" }),
            Type::Time => json!({ "type": "string", "format": "date-time" }),
            Type::NumberOrString if self.dialect == Dialect::V2 => {
                json!({ "type": "string", "format": "int-or-string" })
            }
            Type::NumberOrString => json!({ "oneOf": [{ "type": "string" }, { "type": "number" }] }),
            Type::Any => json!({ "type": "object" }),
            Type::List(list) => self.list(list),
            Type::Map(value) => json!({ "type": "object", "additionalProperties": self.schema(value) }),
            Type::Struct(index) => self.reference(&self.version.schema.structs[*index].name),
        }
    }

    fn list(&self, list: &List) -> Value {
        let list_type = list.keys.as_ref().map_or("atomic", |keys| if keys.is_empty() { "set" } else { "map" });
        let mut schema =
            json!({ "type": "array", "items": self.schema(&list.item), "x-kubernetes-list-type": list_type });
        let keys = list.keys.clone().filter(|keys| !keys.is_empty());
        if let Some(strategy) = &list.patch_strategy {
            schema["x-kubernetes-patch-strategy"] = strategy.as_str().into();
            schema.set("x-kubernetes-patch-merge-key", keys.as_ref().map(|keys| keys[0].as_str()).into());
        }
        schema.set("x-kubernetes-list-map-keys", keys.into());
        schema
    }
}
