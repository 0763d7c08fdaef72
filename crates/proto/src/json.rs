//! The public API's messages as JSON.

use std::sync::LazyLock;

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, SerializeOptions};
use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::{Map, Value};

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(crate::v1::DESCRIPTORS).expect("the build wrote them"));

/// A message of `muster.v1` in protobuf's own mapping, with the fields that are empty too.
pub fn of<M: Message>(message: &M) -> Value {
    let name = std::any::type_name::<M>().rsplit("::").next().unwrap_or_default();
    let descriptor = POOL.get_message_by_name(&format!("muster.v1.{name}")).expect("it is a public message");
    let dynamic = DynamicMessage::decode(descriptor, &*message.encode_to_vec()).expect("it has that descriptor");
    let options = SerializeOptions::new().skip_default_fields(false);
    dynamic.serialize_with_options(serde_json::value::Serializer, &options).unwrap_or_default()
}

/// A Struct has only floats, and Kubernetes wants whole numbers written as such.
pub fn from_struct(fields: &Struct) -> Value {
    fn convert(value: &prost_types::Value) -> Value {
        match &value.kind {
            None | Some(Kind::NullValue(_)) => Value::Null,
            Some(Kind::NumberValue(number)) if number.fract() == 0.0 => (*number as i64).into(),
            Some(Kind::NumberValue(number)) => (*number).into(),
            Some(Kind::StringValue(text)) => text.as_str().into(),
            Some(Kind::BoolValue(flag)) => (*flag).into(),
            Some(Kind::ListValue(list)) => list.values.iter().map(convert).collect(),
            Some(Kind::StructValue(fields)) => from_struct(fields),
        }
    }
    fields.fields.iter().map(|(name, value)| (name.clone(), convert(value))).collect()
}

/// The other way.
pub fn to_struct(fields: Map<String, Value>) -> Struct {
    fn convert(value: Value) -> prost_types::Value {
        let kind = match value {
            Value::Null => Kind::NullValue(0),
            Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
            Value::String(text) => Kind::StringValue(text),
            Value::Bool(flag) => Kind::BoolValue(flag),
            Value::Array(items) => Kind::ListValue(ListValue { values: items.into_iter().map(convert).collect() }),
            Value::Object(fields) => Kind::StructValue(to_struct(fields)),
        };
        kind.into()
    }
    Struct { fields: fields.into_iter().map(|(name, value)| (name, convert(value))).collect() }
}
