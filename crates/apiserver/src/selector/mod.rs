//! Label and field selectors, as they are written in a query string.

mod field;
mod label;

pub use field::FieldSelector;
pub use label::LabelSelector;

/// A selector that cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("unable to parse the selector: {0}")]
pub struct ParseError(String);
