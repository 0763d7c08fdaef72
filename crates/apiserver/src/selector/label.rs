//! `team=ml,tier notin (a, b),!spot,gen>3`

use std::cmp::Ordering;
use std::iter::Peekable;
use std::str::FromStr;

use muster_api::validation::Format;

use super::ParseError;

const SYMBOLS: [&str; 9] = ["==", "!=", "=", "!", "(", ")", ",", "<", ">"];

/// Tests on an object's labels, all of which must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector(Vec<(String, Test)>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    Exists,
    Absent,
    In(Vec<String>),
    NotIn(Vec<String>),
    Compares(Ordering, i64),
}

impl LabelSelector {
    /// Whether everything is selected.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether an object is selected, given a way to look up its labels.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = label(key);
            let among = |values: &[String]| value.is_some_and(|value| values.iter().any(|other| other == value));
            match test {
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Compares(order, bound) => {
                    value.and_then(|value| value.parse::<i64>().ok()).is_some_and(|number| number.cmp(bound) == *order)
                }
            }
        })
    }
}

impl FromStr for LabelSelector {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut parser = Parser(tokens(text).peekable());
        let mut tests = Vec::new();
        while parser.0.peek().is_some() {
            if !tests.is_empty() {
                parser.expect(",")?;
            }
            tests.push(parser.test()?);
        }
        Ok(Self(tests))
    }
}

fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let length = match SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
            Some(symbol) => symbol.len(),
            None => text.find(|next: char| next.is_whitespace() || "=!(),<>".contains(next)).unwrap_or(text.len()),
        };
        let token;
        (token, text) = text.split_at(length);
        (length > 0).then_some(token)
    })
}

struct Parser<I: Iterator>(Peekable<I>);

impl<'a, I: Iterator<Item = &'a str>> Parser<I> {
    fn test(&mut self) -> Result<(String, Test), ParseError> {
        let negated = self.0.next_if_eq(&"!").is_some();
        let key = self.word(Format::QualifiedName)?;
        let test = match self.0.next_if(|token| *token != "," && !negated) {
            None if negated => Test::Absent,
            None => Test::Exists,
            Some("=" | "==") => Test::In(vec![self.word(Format::LabelValue)?]),
            Some("!=") => Test::NotIn(vec![self.word(Format::LabelValue)?]),
            Some("in") => Test::In(self.set()?),
            Some("notin") => Test::NotIn(self.set()?),
            Some("<") => Test::Compares(Ordering::Less, self.integer()?),
            Some(">") => Test::Compares(Ordering::Greater, self.integer()?),
            Some(other) => return Err(ParseError(format!("found {other:?}, expected: in, notin, =, ==, !=, < or >"))),
        };
        Ok((key, test))
    }

    /// Reads the empty string if a symbol comes next.
    fn word(&mut self, format: Format) -> Result<String, ParseError> {
        let word = self.0.next_if(|token| !SYMBOLS.contains(token)).unwrap_or_default();
        if format.accepts(word) { Ok(word.into()) } else { Err(ParseError(format!("{word:?} {}", format.rule()))) }
    }

    fn integer(&mut self) -> Result<i64, ParseError> {
        self.word(Format::LabelValue)?.parse().map_err(|_| ParseError("< and > compare with an integer".into()))
    }

    fn set(&mut self) -> Result<Vec<String>, ParseError> {
        self.expect("(")?;
        let mut values = vec![self.word(Format::LabelValue)?];
        while self.0.next_if_eq(&",").is_some() {
            values.push(self.word(Format::LabelValue)?);
        }
        self.expect(")")?;
        Ok(values)
    }

    fn expect(&mut self, symbol: &str) -> Result<(), ParseError> {
        match self.0.next().unwrap_or_default() {
            found if found == symbol => Ok(()),
            found => Err(ParseError(format!("found {found:?}, expected {symbol:?}"))),
        }
    }
}
