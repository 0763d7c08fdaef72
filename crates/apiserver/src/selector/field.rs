//! `spec.nodeName=a,status.phase!=Failed`

use std::str::FromStr;

use super::ParseError;

/// Tests on an object's fields, all of which must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldSelector(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    field: String,
    equal: bool,
    value: String,
}

impl FieldSelector {
    /// The dotted paths that are tested.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|term| term.field.as_str())
    }

    /// The value that `field` has in everything selected, if the selector fixes it.
    pub fn required(&self, field: &str) -> Option<&str> {
        self.0.iter().find(|term| term.equal && term.field == field).map(|term| term.value.as_str())
    }

    /// Whether an object is selected, given a way to ask if one of its fields has a value.
    pub fn matches(&self, mut has: impl FnMut(&str, &str) -> bool) -> bool {
        self.0.iter().all(|term| has(&term.field, &term.value) == term.equal)
    }
}

impl FromStr for FieldSelector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut escaped = false;
        let terms = text.split(|character| {
            let ends_term = character == ',' && !escaped;
            escaped = character == '\\' && !escaped;
            ends_term
        });
        terms.filter(|term| !term.is_empty()).map(parse_term).collect::<Result<_, _>>().map(Self)
    }
}

fn parse_term(term: &str) -> Result<Term, ParseError> {
    let malformed =
        || ParseError(format!("{term:?} is not field=value or field!=value, with \\ before any of \\,= in the value"));
    let (field, rest) = term.split_once('=').ok_or_else(malformed)?;
    let (field, equal, rest) = match field.strip_suffix('!') {
        Some(field) => (field, false, rest),
        None => (field, true, rest.strip_prefix('=').unwrap_or(rest)),
    };
    let (mut value, mut characters) = (String::new(), rest.chars());
    while let Some(character) = characters.next() {
        value.push(match character {
            '\\' => characters.next().filter(|next| matches!(next, '\\' | ',' | '=')).ok_or_else(malformed)?,
            '=' => return Err(malformed()),
            other => other,
        });
    }
    Ok(Term { field: field.into(), equal, value })
}
