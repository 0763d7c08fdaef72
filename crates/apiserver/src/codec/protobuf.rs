//! Kubernetes' protobuf, read by the field numbers in a [`Schema`].

use jiff::Timestamp;
use muster_api::Schema;
use muster_api::meta::Time;
use muster_api::schema::{Presence, Type};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Map, Value};

use super::{Budget, Document, JSON, YAML, check_key};
use crate::error::ApiError;

const MAGIC: &[u8] = b"k8s\0";

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = 1)]
    type_meta: Pair,
    #[prost(bytes, tag = 2)]
    object: Vec<u8>,
}

/// An apiVersion and a kind, or an entry of a map of strings.
#[derive(Clone, Message)]
struct Pair {
    #[prost(string, tag = 1)]
    first: String,
    #[prost(string, tag = 2)]
    second: String,
}

#[derive(Message)]
struct Seconds {
    #[prost(int64, tag = 1)]
    seconds: i64,
}

#[derive(Message)]
struct RawJson {
    #[prost(bytes, tag = 1)]
    json: Vec<u8>,
}

/// Reads an enveloped object.
pub fn protobuf(body: &[u8], schema: &Schema) -> crate::error::Result<Document> {
    // A field without a number would be skipped in silence.
    if schema.structs.iter().flat_map(|it| &it.fields).any(|field| field.tag.is_none()) {
        return Err(ApiError::unsupported_media(&[JSON, YAML]));
    }
    let read = || -> Result<Value> {
        let envelope = Envelope::decode(body.strip_prefix(MAGIC).ok_or("it does not start with \"k8s\\0\"")?)?;
        let mut object = Reader { schema, budget: Budget::default() }.message(0, &envelope.object, 0)?;
        object["apiVersion"] = envelope.type_meta.first.into();
        object["kind"] = envelope.type_meta.second.into();
        Ok(object)
    };
    let value = read().map_err(|error| ApiError::bad_request(format!("cannot read the body as protobuf: {error}")))?;
    Ok(Document { value, duplicates: Vec::new() })
}

enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Fixed,
}

fn next_field<'a>(bytes: &mut &'a [u8]) -> Result<(u32, Wire<'a>)> {
    let (tag, wire_type) = decode_key(bytes)?;
    let length = match wire_type {
        WireType::Varint => return Ok((tag, Wire::Number(decode_varint(bytes)?))),
        WireType::LengthDelimited => usize::try_from(decode_varint(bytes)?)?,
        WireType::ThirtyTwoBit => 4,
        WireType::SixtyFourBit => 8,
        WireType::StartGroup | WireType::EndGroup => return Err("it uses groups".into()),
    };
    let content = bytes.split_off(..length).ok_or("it is cut short")?;
    Ok((tag, if wire_type == WireType::LengthDelimited { Wire::Bytes(content) } else { Wire::Fixed }))
}

struct Reader<'a> {
    schema: &'a Schema,
    budget: Budget,
}

impl Reader<'_> {
    fn message(&mut self, index: usize, mut bytes: &[u8], depth: usize) -> Result<Value> {
        let mut object = Map::new();
        while !bytes.is_empty() {
            let (tag, wire) = next_field(&mut bytes)?;
            let Some(field) = self.schema.structs[index].fields.iter().find(|field| field.tag == Some(tag)) else {
                continue;
            };
            self.budget.spend(depth + 1, 0)?;
            match (&field.ty, wire) {
                (Type::List(list), wire) => {
                    let item = self.value(&list.item, wire, depth + 2)?;
                    let items = object.entry(&field.name).or_insert_with(|| Value::Array(Vec::new()));
                    items.as_array_mut().ok_or("two fields share a name")?.push(item);
                }
                (Type::Map(_), Wire::Bytes(entry)) => {
                    let Pair { first: key, second: value } = Pair::decode(entry)?;
                    check_key(&key)?;
                    object.entry(&field.name).or_insert(Value::Null)[key] = value.into();
                }
                // Go writes these even when they are unset.
                (Type::String, Wire::Bytes([])) | (Type::Int32 | Type::Int64 | Type::Bool, Wire::Number(0))
                    if field.presence == Presence::OmitEmpty => {}
                (Type::Time, Wire::Bytes([])) => {}
                (ty, wire) => drop(object.insert(field.name.clone(), self.value(ty, wire, depth + 1)?)),
            }
        }
        Ok(Value::Object(object))
    }

    fn value(&mut self, ty: &Type, wire: Wire<'_>, depth: usize) -> Result<Value> {
        Ok(match (ty, wire) {
            (Type::Bool, Wire::Number(number)) => (number != 0).into(),
            (Type::Int32, Wire::Number(number)) => (number as i32).into(),
            (Type::Int64, Wire::Number(number)) => (number as i64).into(),
            (Type::String, Wire::Bytes(bytes)) => str::from_utf8(bytes)?.into(),
            (Type::Time, Wire::Bytes(bytes)) => {
                Time::from(Timestamp::from_second(Seconds::decode(bytes)?.seconds)?).into()
            }
            (Type::Struct(index), Wire::Bytes(bytes)) => self.message(*index, bytes, depth)?,
            (Type::Any, Wire::Bytes([])) => Value::Null,
            (Type::Any, Wire::Bytes(bytes)) => {
                let value = super::json(&RawJson::decode(bytes)?.json)?.value;
                self.budget.spend_on(depth, &value)?;
                value
            }
            _ => return Err("a field has the wrong wire type".into()),
        })
    }
}
