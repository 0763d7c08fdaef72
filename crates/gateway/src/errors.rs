//! Statuses, with the details that programs read.

use muster_api::validation::{Checks, FieldError};
use muster_client::Error;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, FieldViolation, StatusExt};

pub(crate) type Result<T> = std::result::Result<T, Status>;

pub(crate) fn invalid(errors: Vec<FieldError>) -> Status {
    let message = errors.iter().take(8).map(ToString::to_string).collect::<Vec<_>>().join("; ");
    let violations: Vec<_> = errors.into_iter().take(8).map(|it| FieldViolation::new(it.field, it.message)).collect();
    Status::with_error_details(Code::InvalidArgument, message, ErrorDetails::with_bad_request(violations))
}

pub(crate) fn invalid_field(field: &str, message: &str) -> Status {
    invalid(vec![FieldError { field: field.into(), reason: "", message: brief(message).into() }])
}

pub(crate) fn validate(check: impl FnOnce(&mut Checks)) -> Result<()> {
    let mut checks = Checks::default();
    check(&mut checks);
    Some(checks.into_errors()).filter(|errors| !errors.is_empty()).map_or(Ok(()), |errors| Err(invalid(errors)))
}

pub(crate) fn exhausted(subject: &str, limit: &str) -> Status {
    let details = ErrorDetails::with_quota_failure_violation(subject, limit);
    Status::with_error_details(Code::ResourceExhausted, format!("{subject}: {limit}"), details)
}

pub(crate) fn not_yet(message: &str) -> Status {
    let details = ErrorDetails::with_retry_info(Some(std::time::Duration::from_secs(1)));
    Status::with_error_details(Code::Unavailable, message, details)
}

/// tonic calls a request that is too large to decode OUT_OF_RANGE, which here means an old token.
pub(crate) fn name_the_size_limit<B: Default>(response: http::Response<B>) -> http::Response<B> {
    match Status::from_header_map(response.headers()) {
        Some(status) if status.code() == Code::OutOfRange && status.message().contains("length too large") => {
            exhausted("the request", "may have 1 MiB").into_http()
        }
        _ => response,
    }
}

/// A status travels in headers, of which clients take only a few KiB.
fn brief(message: &str) -> &str {
    &message[..message.floor_char_boundary(1024)]
}

/// Passes on what the cluster said.
pub(crate) fn from_cluster(error: Error) -> Status {
    if error.is_unserved() {
        return not_yet("the cluster does not serve Muster's kinds just now");
    }
    let Error::Refused { code: http, message, retry_after } = error else {
        return Status::unavailable(format!("cannot reach the cluster: {error}"));
    };
    let code = match http {
        400 | 422 => Code::InvalidArgument,
        401 => Code::Unauthenticated,
        403 if message.contains("exceeded quota") => Code::ResourceExhausted,
        403 => Code::PermissionDenied,
        404 => Code::NotFound,
        409 => Code::AlreadyExists,
        410 => Code::OutOfRange,
        413 | 429 => Code::ResourceExhausted,
        _ => Code::Unavailable,
    };
    let mut details =
        ErrorDetails::with_error_info("CLUSTER_REFUSED", "muster.sh", [("httpStatus".into(), http.to_string())]);
    if retry_after.is_some() {
        details.set_retry_info(retry_after);
    }
    let message = if http == 401 { "the cluster does not accept the token" } else { brief(&message) };
    Status::with_error_details(code, message, details)
}
