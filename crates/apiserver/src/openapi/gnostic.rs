//! The definitions of an OpenAPI v2 document in gnostic's protobuf, the only form in which kubectl reads it.
//!
//! kubectl needs it to validate a `kind: List` when it talks to this server directly, as it does in the sandbox.

use muster_api::meta::Lenient;
use prost::Message;
use serde_json::Value;

pub(crate) const V2_PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

#[derive(Message)]
struct Document {
    #[prost(string, tag = 1)]
    swagger: String,
    #[prost(message, optional, tag = 9)]
    definitions: Option<Schemas>,
}

#[derive(Message)]
struct Schemas {
    #[prost(message, repeated, tag = 1)]
    named: Vec<NamedSchema>,
}

#[derive(Message)]
struct NamedSchema {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, optional, tag = 2)]
    value: Option<Schema>,
}

#[derive(Message)]
struct Schema {
    #[prost(string, tag = 1)]
    reference: String,
    #[prost(string, tag = 2)]
    format: String,
    #[prost(string, tag = 4)]
    description: String,
    #[prost(string, repeated, tag = 19)]
    required: Vec<String>,
    #[prost(message, optional, tag = 21)]
    additional_properties: Option<Inner>,
    #[prost(message, optional, tag = 22)]
    types: Option<Types>,
    #[prost(message, optional, tag = 23)]
    items: Option<Inner>,
    #[prost(message, optional, tag = 25)]
    properties: Option<Schemas>,
    #[prost(message, repeated, tag = 31)]
    extensions: Vec<Extension>,
}

#[derive(Message)]
struct Inner {
    #[prost(message, repeated, tag = 1)]
    schema: Vec<Schema>,
}

#[derive(Message)]
struct Types {
    #[prost(string, tag = 1)]
    name: String,
}

#[derive(Message)]
struct Extension {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, required, tag = 2)]
    value: Yaml,
}

#[derive(Message)]
struct Yaml {
    #[prost(string, tag = 2)]
    text: String,
}

pub(crate) fn v2_protobuf(document: &Value) -> Vec<u8> {
    Document { swagger: document["swagger"].text().into(), definitions: schemas(&document["definitions"]) }
        .encode_to_vec()
}

fn schemas(by_name: &Value) -> Option<Schemas> {
    let named =
        by_name.as_object()?.iter().map(|(name, json)| NamedSchema { name: name.clone(), value: Some(schema(json)) });
    Some(Schemas { named: named.collect() })
}

fn schema(json: &Value) -> Schema {
    let inner = |field: &str| json.get(field).map(|json| Inner { schema: vec![schema(json)] });
    let extensions = json.as_object().into_iter().flatten().filter(|(name, _)| name.starts_with("x-"));
    Schema {
        reference: json["$ref"].text().into(),
        format: json["format"].text().into(),
        description: json["description"].text().into(),
        required: json["required"].items().iter().map(|name| name.text().into()).collect(),
        additional_properties: inner("additionalProperties"),
        types: json["type"].as_str().map(|name| Types { name: name.into() }),
        items: inner("items"),
        properties: schemas(&json["properties"]),
        extensions: extensions
            .map(|(name, value)| Extension { name: name.clone(), value: Yaml { text: value.to_string() } })
            .collect(),
    }
}
