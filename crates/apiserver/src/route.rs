//! What a method and a URL ask for, in the terms that authorisation uses.

use http::Method;
use percent_encoding::percent_decode_str;

use crate::error::{ApiError, Result};
use crate::query::Query;
use crate::selector::FieldSelector;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Route {
    /// Discovery, OpenAPI and the like.
    Document {
        verb: String,
        path: String,
    },
    Resource(Target),
}

/// Parts that a request does not have are empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Target {
    pub verb: Verb,
    pub group: String,
    pub version: String,
    pub namespace: String,
    pub plural: String,
    /// Also set for a list or watch that selects one name.
    pub name: String,
    pub subresource: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Verb {
    Create,
    Delete,
    DeleteCollection,
    Get,
    List,
    Patch,
    Update,
    Watch,
}

impl Verb {
    pub(crate) const ALL: [Self; 8] = [
        Self::Create,
        Self::Delete,
        Self::DeleteCollection,
        Self::Get,
        Self::List,
        Self::Patch,
        Self::Update,
        Self::Watch,
    ];
    pub(crate) const ON_STATUS: [Self; 3] = [Self::Get, Self::Patch, Self::Update];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
            Self::Get => "get",
            Self::List => "list",
            Self::Patch => "patch",
            Self::Update => "update",
            Self::Watch => "watch",
        }
    }
}

impl Route {
    pub(crate) fn parse(method: &Method, path: &str, query: &Query) -> Result<Self> {
        let path = percent_decode_str(path).decode_utf8_lossy();
        let path = path.trim_end_matches('/');
        let segments: Vec<&str> = path.split('/').skip(1).collect();
        let (group, version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] if !rest.is_empty() => ("", *version, rest),
            ["apis", group, version, rest @ ..] if !rest.is_empty() => (*group, *version, rest),
            _ => return Ok(Self::Document { verb: method.as_str().to_lowercase(), path: path.into() }),
        };
        let (watch_path, rest) = rest.strip_prefix(&["watch"]).map_or((false, rest), |rest| (true, rest));
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status"]) => (*namespace, rest),
            _ => ("", rest),
        };
        let (plural, name, subresource) = match *rest {
            _ if segments.contains(&"") => return Err(ApiError::no_such_path()),
            [plural] => (plural, "", ""),
            [plural, name] => (plural, name, ""),
            [plural, name, subresource] => (plural, name, subresource),
            _ => return Err(ApiError::no_such_path()),
        };
        let verb = match (method.as_str(), name.is_empty()) {
            ("GET", _) if watch_path => Verb::Watch,
            _ if watch_path => return Err(ApiError::method_not_allowed()),
            ("GET", true) if query.flag("watch") == Some(true) => Verb::Watch,
            ("GET", true) => Verb::List,
            ("GET", false) => Verb::Get,
            ("POST", collection) if collection || !subresource.is_empty() => Verb::Create,
            ("PUT", false) => Verb::Update,
            ("PATCH", false) => Verb::Patch,
            ("DELETE", true) => Verb::DeleteCollection,
            ("DELETE", false) => Verb::Delete,
            _ => return Err(ApiError::method_not_allowed()),
        };
        let name = match verb {
            Verb::List | Verb::Watch if name.is_empty() => {
                let selector: FieldSelector = query.text("fieldSelector").parse().map_err(ApiError::bad_request)?;
                selector.required("metadata.name").unwrap_or_default().into()
            }
            _ => name.into(),
        };
        let [group, version, namespace, plural, subresource] =
            [group, version, namespace, plural, subresource].map(Into::into);
        Ok(Self::Resource(Target { verb, group, version, namespace, plural, name, subresource }))
    }
}
