//! Collects every broken rule with its field's path, in the words that Kubernetes uses.

use std::collections::HashSet;
use std::fmt::{self, Write};

use serde::Serialize;

/// The rules of a type.
pub trait Validate {
    /// Reports what is wrong with `self`, which replaces `old` if this is an update.
    fn validate(&self, old: Option<&Self>, checks: &mut Checks);
}

/// One broken rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    /// The field's path, such as `spec.resourceClaims[1].name`.
    pub field: String,
    /// The machine-readable cause, such as `FieldValueRequired`.
    pub reason: &'static str,
    /// What is wrong.
    pub message: String,
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

/// Keeps the reply to a body full of mistakes small.
const MOST_ERRORS: usize = 100;
const LONGEST_QUOTE: usize = 300;

/// A position in an object, and the errors found so far.
#[derive(Default)]
pub struct Checks {
    path: String,
    errors: Vec<FieldError>,
}

impl Checks {
    /// The errors, in the order found.
    pub fn into_errors(self) -> Vec<FieldError> {
        self.errors
    }

    /// Runs `check` at a child of the current field.
    pub fn at(&mut self, field: &str, check: impl FnOnce(&mut Self)) {
        let dot = if self.path.is_empty() { "" } else { "." };
        self.descend(format_args!("{dot}{field}"), check);
    }

    /// Runs `check` on a child that may be absent.
    pub fn optional<T>(&mut self, field: &str, value: &Option<T>, check: impl FnOnce(&mut Self, &T)) {
        if let Some(value) = value {
            self.at(field, |checks| check(checks, value));
        }
    }

    /// Runs `check` on each item of a list of at most `most`.
    pub fn list<'a, T>(&mut self, field: &str, items: &'a [T], most: usize, mut check: impl FnMut(&mut Self, &'a T)) {
        self.at(field, |checks| {
            if items.len() > most {
                let message = format!("Too many: {}: must have at most {most} items", items.len());
                return checks.report("FieldValueTooMany", message);
            }
            for (index, item) in items.iter().enumerate() {
                checks.descend(format_args!("[{index}]"), |checks| check(checks, item));
            }
        });
    }

    fn descend(&mut self, step: fmt::Arguments<'_>, check: impl FnOnce(&mut Self)) {
        let length = self.path.len();
        let _ = self.path.write_fmt(step);
        check(self);
        self.path.truncate(length);
    }

    fn report(&mut self, reason: &'static str, message: String) {
        if self.errors.len() < MOST_ERRORS {
            self.errors.push(FieldError { field: self.path.clone(), reason, message });
        }
    }

    /// The current field must be set. `why` may be empty.
    pub fn required(&mut self, why: &str) {
        let colon = if why.is_empty() { "" } else { ": " };
        self.report("FieldValueRequired", format!("Required value{colon}{why}"));
    }

    /// The current field's value is wrong.
    pub fn invalid(&mut self, value: impl Serialize, why: &str) {
        self.report("FieldValueInvalid", format!("Invalid value: {}: {why}", quote(value)));
    }

    /// The current field may not be set like this, whatever its value.
    pub fn forbidden(&mut self, why: &str) {
        self.report("FieldValueForbidden", format!("Forbidden: {why}"));
    }

    /// The current field holds at most `most` bytes.
    pub fn bytes_at_most(&mut self, length: usize, most: usize) {
        if length > most {
            self.report("FieldValueTooLong", format!("Too long: may not be more than {most} bytes"));
        }
    }

    /// The current field is one of `supported`.
    pub fn one_of(&mut self, value: &str, supported: &[&str]) {
        if !supported.contains(&value) {
            let supported = supported.iter().map(quote).collect::<Vec<_>>().join(", ");
            let message = format!("Unsupported value: {}: supported values: {supported}", quote(value));
            self.report("FieldValueNotSupported", message);
        }
    }

    /// The current item's key has not been `seen` before.
    pub fn unique<'a>(&mut self, key: &'a str, seen: &mut HashSet<&'a str>) {
        if !seen.insert(key) {
            self.report("FieldValueDuplicate", format!("Duplicate value: {}", quote(key)));
        }
    }

    /// Exactly one of the current field's two children is set.
    pub fn union(&mut self, [(first, has_first), (second, has_second)]: [(&str, bool); 2]) {
        match (has_first, has_second) {
            (false, false) => self.invalid("", &format!("must specify one of: `{first}`, `{second}`")),
            (true, true) => self.invalid(
                format!("{{{first}, {second}}}"),
                &format!("must specify exactly one of: `{first}`, `{second}`"),
            ),
            _ => {}
        }
    }

    /// The current field is at least `least`.
    pub fn at_least(&mut self, value: i64, least: i64) {
        if value < least {
            self.invalid(value, &format!("must be greater than or equal to {least}"));
        }
    }

    /// A child keeps its value.
    pub fn immutable<T: PartialEq + Serialize>(&mut self, field: &str, new: &T, old: &T) {
        if new != old {
            self.at(field, |checks| checks.invalid(new, "field is immutable"));
        }
    }

    /// The current field is set, and written in `format`.
    pub fn text(&mut self, value: &str, format: Format) {
        if value.is_empty() && !format.accepts(value) {
            self.required("");
        } else if !format.accepts(value) {
            self.invalid(value, format.rule());
        }
    }

    /// [`Checks::text`] at a child.
    pub fn text_at(&mut self, field: &str, value: &str, format: Format) {
        self.at(field, |checks| checks.text(value, format));
    }

    /// [`Checks::text`] at a child that may be absent.
    pub fn optional_text(&mut self, field: &str, value: &Option<String>, format: Format) {
        self.optional(field, value, |checks, value| checks.text(value, format));
    }
}

fn quote(value: impl Serialize) -> String {
    let mut text = serde_json::to_string(&value).unwrap_or_default();
    if text.len() > LONGEST_QUOTE {
        text.truncate(text.floor_char_boundary(LONGEST_QUOTE));
        text.push('…');
    }
    text
}

/// The syntaxes that Kubernetes has for names.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    /// Anything but the empty string.
    NonEmpty,
    /// An RFC 1123 label.
    DnsLabel,
    /// An RFC 1123 subdomain.
    DnsSubdomain,
    /// What can stand between two slashes of a URL.
    PathSegment,
    /// A label's key, such as `example.com/rack`.
    QualifiedName,
    /// A label's value.
    LabelValue,
    /// A condition's reason.
    Reason,
}

impl Format {
    /// Whether `text` is written in this format.
    pub fn accepts(self, text: &str) -> bool {
        let lowercase = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
        let name = |text: &str| text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_.");
        match self {
            Self::NonEmpty => !text.is_empty(),
            Self::DnsLabel => text.len() <= 63 && is_word(text, lowercase, b"-"),
            Self::DnsSubdomain => text.len() <= 253 && text.split('.').all(|part| is_word(part, lowercase, b"-")),
            Self::PathSegment => !matches!(text, "" | "." | "..") && !text.contains(['/', '%']),
            Self::QualifiedName => match text.split_once('/') {
                Some((prefix, rest)) => Self::DnsSubdomain.accepts(prefix) && name(rest),
                None => name(text),
            },
            Self::LabelValue => text.is_empty() || name(text),
            Self::Reason => {
                text.starts_with(|first: char| first.is_ascii_alphabetic())
                    && is_word(text, |byte| byte.is_ascii_alphanumeric() || *byte == b'_', b",:")
            }
        }
    }

    /// The format in words.
    pub fn rule(self) -> &'static str {
        match self {
            Self::NonEmpty => "must not be empty",
            Self::DnsLabel => {
                "must be a lowercase RFC 1123 label: at most 63 lower case letters, digits or '-', \
                 with a letter or digit at each end"
            }
            Self::DnsSubdomain => {
                "must be a lowercase RFC 1123 subdomain: at most 253 lower case letters, digits, '-' or '.', \
                 with a letter or digit at each end and around each '.'"
            }
            Self::PathSegment => "may not be '.' or '..', or contain '/' or '%'",
            Self::QualifiedName => {
                "must be at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end, \
                 after an optional DNS subdomain and '/'"
            }
            Self::LabelValue => {
                "must be empty, or at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
            }
            Self::Reason => {
                "must start with a letter, go on with letters, digits, '_', ',' or ':', and not end in ',' or ':'"
            }
        }
    }
}

/// Whether `text` is made of `letter`s, with `inner` bytes allowed everywhere but at its ends.
fn is_word(text: &str, letter: impl Fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(&letter)
        && bytes.last().is_some_and(&letter)
        && bytes.iter().all(|byte| letter(byte) || inner.contains(byte))
}
