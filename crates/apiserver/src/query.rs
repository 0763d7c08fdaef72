//! A request's query string.

use std::str::FromStr;

use muster_api::validation::Checks;

use crate::error::{ApiError, Result};

pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub(crate) fn parse(query: Option<&str>) -> Self {
        Self(form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect())
    }

    pub(crate) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The parameter's value, or `""`.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    /// To Kubernetes, every value but `0` and `false` is true.
    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        self.all(name).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(crate) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        let parse = |text: &str| text.parse().map_err(|_| ApiError::bad_request(format!("invalid {name}: {text:?}")));
        text.map(parse).transpose()
    }
}

/// Reports broken rules as an invalid object of `kind`, such as `ListOptions`.
pub(crate) fn validate_options(kind: &str, validate: impl FnOnce(&mut Checks)) -> Result<()> {
    let mut checks = Checks::default();
    validate(&mut checks);
    ApiError::unless_valid("meta.k8s.io", kind, "", checks.into_errors())
}
