//! The shape of a kind, read from its Rust types.
//!
//! Doc comments become descriptions, and `#[schemars(extend(...))]` adds what Kubernetes needs:
//!
//! | Key | On | Meaning |
//! |---|---|---|
//! | `x-tag` | field | Its protobuf number |
//! | `x-default` | field | The value that it gets when absent |
//! | `x-keys` | list | Items are told apart by these fields; by value if there are none. Without it a list is one value |
//! | `x-patch` | list | Its strategy in a strategic merge patch. Without it the list is replaced |
//! | `x-atomic` | struct | It has one owner and is replaced whole |

mod build;
mod conform;

pub use conform::Mismatch;
use serde_json::Value;

/// The structs that make up a kind, which may refer to each other in cycles.
#[derive(Clone, Debug)]
pub struct Schema {
    /// Indexed by [`Type::Struct`]. The first is the object itself.
    pub structs: Vec<Struct>,
}

/// An object with known fields.
#[derive(Clone, Debug, Default)]
pub struct Struct {
    /// The Rust type's name.
    pub name: String,
    /// Its doc comment.
    pub description: String,
    /// Its fields, sorted by name.
    pub fields: Vec<Field>,
    /// See `x-atomic`.
    pub atomic: bool,
}

/// A field of a struct.
#[derive(Clone, Debug)]
pub struct Field {
    /// Its name in JSON.
    pub name: String,
    /// Its doc comment.
    pub description: String,
    /// Its type.
    pub ty: Type,
    /// A narrower form for its value, or for the values in its list or map.
    pub notation: Option<Notation>,
    /// What it means to leave it out.
    pub presence: Presence,
    /// See `x-default`.
    pub default: Option<Value>,
    /// See `x-tag`.
    pub tag: Option<u32>,
}

/// How a scalar is written, where Go asks for more than its [`Type`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    /// A [`Type::NumberOrString`] such as `500m` or `2Gi`.
    Quantity,
    /// A [`Type::Time`] with exactly six fractional digits.
    MicroTime,
}

/// The three ways in which Go declares a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// Always there. If it is left out it has its zero value, which validation may refuse.
    Required,
    /// Left out when it has its zero value.
    OmitEmpty,
    /// A pointer: absent and zero are different.
    Optional,
}

/// The type of a value.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the scalars need no words")]
pub enum Type {
    Bool,
    Int32,
    Int64,
    String,
    Time,
    /// A quantity, or a port's name or number.
    NumberOrString,
    /// Any JSON, treated as one value.
    Any,
    List(Box<List>),
    Map(Box<Type>),
    /// An index into [`Schema::structs`].
    Struct(usize),
}

/// A list, and how it merges.
#[derive(Clone, Debug, PartialEq)]
pub struct List {
    /// The type of its items.
    pub item: Type,
    /// See `x-keys`.
    pub keys: Option<Vec<String>>,
    /// See `x-patch`.
    pub patch_strategy: Option<String>,
}

impl Schema {
    /// The type of the object itself.
    pub const ROOT: &Type = &Type::Struct(0);

    /// The type of what a struct or map of type `parent` holds under `name`.
    pub fn child<'a>(&'a self, parent: &'a Type, name: &str) -> Option<&'a Type> {
        match parent {
            Type::Struct(index) => self.structs[*index].field(name).map(|field| &field.ty),
            Type::Map(value) => Some(value),
            _ => None,
        }
    }
}

impl Struct {
    /// The field of this name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}
