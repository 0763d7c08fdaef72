//! How a type crosses the wire, and the types for which that is routine.

use std::collections::BTreeMap;

use muster_engine::{IdentityId, PodId, ShapeId, Text};

/// A message that lacks a part, or has one that this version does not know.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message has a missing or unknown {0}")]
pub struct Malformed(pub &'static str);

/// A type that is sent as an `M`.
pub trait Wire<M>: Sized {
    /// The message for this value.
    fn to_wire(&self) -> M;
    /// The value in this message.
    fn from_wire(message: M) -> Result<Self, Malformed>;
}

macro_rules! scalars {
    ($($ty:ty as $message:ty: $to:expr, $from:expr;)*) => {$(
        impl Wire<$message> for $ty {
            fn to_wire(&self) -> $message {
                $to(self)
            }

            fn from_wire(message: $message) -> Result<Self, Malformed> {
                Ok($from(message))
            }
        }
    )*};
}

scalars! {
    bool as bool: Clone::clone, From::from;
    u32 as u32: Clone::clone, From::from;
    u64 as u64: Clone::clone, From::from;
    i32 as i32: Clone::clone, From::from;
    i64 as i64: Clone::clone, From::from;
    IdentityId as u64: |id: &IdentityId| id.0, IdentityId;
    Text as String: ToString::to_string, From::from;
    PodId as u64: |id: &PodId| id.0, PodId;
    ShapeId as u64: |id: &ShapeId| id.0, ShapeId;
}

impl<M, T: Wire<M>> Wire<Vec<M>> for Vec<T> {
    fn to_wire(&self) -> Vec<M> {
        self.iter().map(T::to_wire).collect()
    }

    fn from_wire(message: Vec<M>) -> Result<Self, Malformed> {
        message.into_iter().map(T::from_wire).collect()
    }
}

impl<M, T: Wire<M>> Wire<Box<M>> for Box<T> {
    fn to_wire(&self) -> Box<M> {
        Box::new(T::to_wire(self))
    }

    fn from_wire(message: Box<M>) -> Result<Self, Malformed> {
        T::from_wire(*message).map(Box::new)
    }
}

impl<M, T: Wire<M>> Wire<Option<M>> for Option<T> {
    fn to_wire(&self) -> Option<M> {
        self.as_ref().map(T::to_wire)
    }

    fn from_wire(message: Option<M>) -> Result<Self, Malformed> {
        message.map(T::from_wire).transpose()
    }
}

impl<M, T: Wire<M>> Wire<BTreeMap<String, M>> for BTreeMap<Text, T> {
    fn to_wire(&self) -> BTreeMap<String, M> {
        self.iter().map(|(key, value)| (key.to_string(), value.to_wire())).collect()
    }

    fn from_wire(message: BTreeMap<String, M>) -> Result<Self, Malformed> {
        message.into_iter().map(|(key, value)| Ok((key.into(), T::from_wire(value)?))).collect()
    }
}

/// Converts between a struct and the message of the same name and fields, as itself or as a required field.
macro_rules! structs {
    ($($name:ident { $($field:ident),* })*) => {$(
        impl Wire<shard::$name> for muster_engine::$name {
            fn to_wire(&self) -> shard::$name {
                shard::$name { $($field: self.$field.to_wire()),* }
            }

            fn from_wire(message: shard::$name) -> Result<Self, Malformed> {
                Ok(Self { $($field: Wire::from_wire(message.$field)?),* })
            }
        }

        impl Wire<Option<shard::$name>> for muster_engine::$name {
            fn to_wire(&self) -> Option<shard::$name> {
                Some(self.to_wire())
            }

            fn from_wire(message: Option<shard::$name>) -> Result<Self, Malformed> {
                Self::from_wire(message.ok_or(Malformed(stringify!($name)))?)
            }
        }
    )*};
}

/// Converts between enums of the same name and variants.
macro_rules! enums {
    ($($name:ident { $($variant:ident),* })*) => {$(
        impl Wire<i32> for muster_engine::$name {
            fn to_wire(&self) -> i32 {
                match self { $(Self::$variant => shard::$name::$variant.into()),* }
            }

            fn from_wire(number: i32) -> Result<Self, Malformed> {
                Ok(match shard::$name::try_from(number).map_err(|_| Malformed(stringify!($name)))? {
                    $(shard::$name::$variant => Self::$variant),*
                })
            }
        }
    )*};
}

pub(crate) use {enums, structs};
