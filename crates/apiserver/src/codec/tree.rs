//! Builds JSON from any serde format. Unlike `Value`'s own reader it keeps to a budget and notices repeated keys.

use std::fmt::{self, Write};

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{Budget, Document, check_key};

const MOST_DUPLICATES: usize = 16;

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut builder = Builder::default();
        let value = deserializer.deserialize_any(&mut builder)?;
        Ok(Self { value, duplicates: builder.duplicates })
    }
}

#[derive(Default)]
struct Builder {
    budget: Budget,
    depth: usize,
    path: String,
    duplicates: Vec<String>,
}

impl Builder {
    fn spend<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        self.budget.spend(self.depth, bytes).map_err(E::custom)
    }

    fn scalar<E: de::Error>(&mut self, value: impl Into<Value>) -> Result<Value, E> {
        self.spend(0).map(|()| value.into())
    }

    fn inside<T>(&mut self, step: fmt::Arguments<'_>, read: impl FnOnce(&mut Self) -> T) -> T {
        let length = self.path.len();
        let _ = self.path.write_fmt(step);
        self.depth += 1;
        let outcome = read(self);
        self.depth -= 1;
        self.path.truncate(length);
        outcome
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Builder {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        self.scalar(())
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        self.scalar(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        self.scalar(value)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len()).map(|()| text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        self.spend(0)?;
        let mut items = Vec::new();
        while let Some(item) =
            self.inside(format_args!("[{}]", items.len()), |this| sequence.next_element_seed(this))?
        {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        self.spend(0)?;
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            check_key(&key).map_err(de::Error::custom)?;
            self.spend(key.len())?;
            let dot = if self.path.is_empty() { "" } else { "." };
            let value = self.inside(format_args!("{dot}{key}"), |this| map.next_value_seed(this))?;
            if fields.contains_key(&key) && self.duplicates.len() < MOST_DUPLICATES {
                self.duplicates.push(format!("{}{dot}{key}", self.path));
            }
            fields.insert(key, value);
        }
        Ok(Value::Object(fields))
    }
}
