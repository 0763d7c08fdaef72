//! The requests that Muster makes.

use std::fmt::Display;

use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

/// Escapes text for one segment of a path, or one value of a query.
pub fn segment(text: &str) -> impl Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

/// One request to an API server.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    method: Method,
    path: String,
    accept: &'static str,
    content_type: &'static str,
    body: Vec<u8>,
}

impl Request {
    fn new(method: Method, path: impl Into<String>, content_type: &'static str, body: Option<&Value>) -> Self {
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        Self { method, path: path.into(), accept: JSON, content_type, body }
    }

    /// Reads an object or a list.
    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path, JSON, None)
    }

    /// Creates an object.
    pub fn post(path: impl Into<String>, body: &Value) -> Self {
        Self::new(Method::POST, path, JSON, Some(body))
    }

    /// Replaces an object.
    pub fn put(path: impl Into<String>, body: &Value) -> Self {
        Self::new(Method::PUT, path, JSON, Some(body))
    }

    /// A JSON merge patch, which replaces lists.
    pub fn merge(path: impl Into<String>, patch: &Value) -> Self {
        Self::new(Method::PATCH, path, "application/merge-patch+json", Some(patch))
    }

    /// A strategic merge patch, which merges lists such as `conditions` by key.
    pub fn strategic(path: impl Into<String>, patch: &Value) -> Self {
        Self::new(Method::PATCH, path, "application/strategic-merge-patch+json", Some(patch))
    }

    /// Creates an object or brings it in line, by server-side apply.
    pub fn apply(path: &str, object: &Value) -> Self {
        let path = format!("{path}?fieldManager=muster&force=true");
        Self::new(Method::PATCH, path, "application/apply-patch+yaml", Some(object))
    }

    /// Deletes an object, and then what it owns. Given its UID, it spares another that has taken the name.
    pub fn delete(path: impl Into<String>, uid: Option<&str>) -> Self {
        Self::new(
            Method::DELETE,
            path,
            JSON,
            Some(&json!({ "preconditions": { "uid": uid }, "propagationPolicy": "Background" })),
        )
    }

    /// Deletes an object unless it has changed since this version.
    pub fn delete_unchanged(path: impl Into<String>, version: &str) -> Self {
        Self::new(Method::DELETE, path, JSON, Some(&json!({ "preconditions": { "resourceVersion": version } })))
    }

    /// Deletes the pod with this UID, and cuts short its grace period.
    pub fn delete_now(path: impl Into<String>, uid: &str) -> Self {
        Self::new(
            Method::DELETE,
            path,
            JSON,
            Some(&json!({ "preconditions": { "uid": uid }, "gracePeriodSeconds": 0 })),
        )
    }

    /// Asks for only the metadata of the object in the reply.
    pub fn metadata_only(self) -> Self {
        Self { accept: METADATA, ..self }
    }

    /// Asks for only the metadata of each item of the list in the reply.
    pub fn list_of_metadata(self) -> Self {
        Self { accept: "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json", ..self }
    }

    pub(crate) fn into_http(self) -> http::Result<http::Request<Body>> {
        http::Request::builder()
            .method(self.method)
            .uri(self.path)
            .header(ACCEPT, self.accept)
            .header(CONTENT_TYPE, self.content_type)
            .header(USER_AGENT, concat!("muster/", env!("CARGO_PKG_VERSION")))
            .body(self.body.into())
    }
}
