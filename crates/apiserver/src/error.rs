//! Failures, as the Status objects that Kubernetes clients branch on.

use std::fmt::Display;

use http::StatusCode;
use muster_api::Kind;
use muster_api::meta::Lenient;
use muster_api::validation::FieldError;
use muster_store::{ReadError, WriteError};
use serde_json::{Value, json};

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[error("{}", status["message"].text())]
pub struct ApiError {
    code: StatusCode,
    status: Value,
}

/// How messages name a resource: `podgroups.scheduling.k8s.io`.
pub(crate) fn qualified(name: &str, group: &str) -> String {
    if group.is_empty() { name.into() } else { format!("{name}.{group}") }
}

impl ApiError {
    pub(crate) fn new(code: StatusCode, reason: &str, message: impl Display) -> Self {
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": message.to_string(), "reason": reason, "code": code.as_u16(),
        });
        Self { code, status }
    }

    pub(crate) fn code(&self) -> StatusCode {
        self.code
    }

    pub(crate) fn status(&self) -> &Value {
        &self.status
    }

    pub(crate) fn about(mut self, group: &str, kind: &str, name: &str) -> Self {
        for (field, value) in [("group", group), ("kind", kind), ("name", name)] {
            if !value.is_empty() {
                self.status["details"][field] = value.into();
            }
        }
        self
    }

    pub(crate) fn because(mut self, causes: Value) -> Self {
        self.status["details"]["causes"] = causes;
        self
    }

    pub(crate) fn continuing_at(mut self, token: String) -> Self {
        self.status["metadata"]["continue"] = token.into();
        self
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub(crate) fn unauthorized() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "Unauthorized", "Unauthorized")
    }

    pub(crate) fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "Forbidden", message)
    }

    pub(crate) fn no_such_path() -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", "the server could not find the requested resource")
    }

    pub(crate) fn method_not_allowed() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
    }

    pub(crate) fn too_large(message: impl Display) -> Self {
        let message = format!("Request entity too large: {message}");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", message)
    }

    pub(crate) fn too_many(what: &str) -> Self {
        let mut error =
            Self::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", format!("too many {what}; try again later"));
        error.status["details"]["retryAfterSeconds"] = 1.into();
        error
    }

    pub(crate) fn unsupported_media(accepted: &[&str]) -> Self {
        let accepted = accepted.join(", ");
        let message =
            format!("the body of the request was in an unknown format - accepted media types include: {accepted}");
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message)
    }

    pub(crate) fn unprocessable(message: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message)
    }

    pub(crate) fn internal(cause: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", format!("Internal error occurred: {cause}"))
    }

    pub(crate) fn not_found(group: &str, plural: &str, name: &str) -> Self {
        let message = format!("{} {name:?} not found", qualified(plural, group));
        Self::new(StatusCode::NOT_FOUND, "NotFound", message).about(group, plural, name)
    }

    pub(crate) fn already_exists(kind: &Kind, name: &str, being_deleted: bool) -> Self {
        let prefix = if being_deleted { "object is being deleted: " } else { "" };
        let message = format!("{prefix}{} {name:?} already exists", qualified(kind.plural, kind.group));
        Self::new(StatusCode::CONFLICT, "AlreadyExists", message).about(kind.group, kind.plural, name)
    }

    pub(crate) fn conflict(kind: &Kind, name: &str, why: impl Display) -> Self {
        let message =
            format!("Operation cannot be fulfilled on {} {name:?}: {why}", qualified(kind.plural, kind.group));
        Self::new(StatusCode::CONFLICT, "Conflict", message).about(kind.group, kind.plural, name)
    }

    pub(crate) fn refused(kind: &Kind, name: &str, why: impl Display) -> Self {
        let message = format!("{} {name:?} is forbidden: {why}", qualified(kind.plural, kind.group));
        Self::forbidden(message).about(kind.group, kind.plural, name)
    }

    /// Fails if there are `errors`.
    pub(crate) fn unless_valid(group: &str, kind: &str, name: &str, errors: Vec<FieldError>) -> Result<()> {
        let summary = match errors.as_slice() {
            [] => return Ok(()),
            [only] => only.to_string(),
            many => format!("[{}]", many.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
        };
        let causes = errors.iter().map(|it| json!({ "reason": it.reason, "message": it.message, "field": it.field }));
        let message = format!("{} {name:?} is invalid: {summary}", qualified(kind, group));
        Err(Self::unprocessable(message).about(group, kind, name).because(causes.collect()))
    }
}

impl From<ReadError> for ApiError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Compacted { .. } => Self::new(StatusCode::GONE, "Expired", error),
            ReadError::Future { .. } => Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", format!("Timeout: {error}"))
                .because(json!([{ "reason": "ResourceVersionTooLarge", "message": "Too large resource version" }])),
        }
    }
}

impl From<WriteError> for ApiError {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Full => Self::new(StatusCode::INSUFFICIENT_STORAGE, "InternalError", error),
            WriteError::TooLarge => Self::too_large(error),
            WriteError::Conflict | WriteError::Unanswered(_) => Self::internal(error),
        }
    }
}
