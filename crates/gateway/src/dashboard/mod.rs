//! The dashboard: three static files, and two calls of the public API as JSON.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use muster_proto::v1::workloads_server::Workloads;
use muster_proto::v1::{ExplainRequest, SurveyRequest};
use tonic::metadata::MetadataMap;
use tonic::{Code, Extensions, Request};

use crate::errors::Result;
use crate::service::Gateway;

/// Nothing runs or loads but these files, whatever a name or a message may hold.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

type Parameters = Query<HashMap<String, String>>;

pub(crate) fn pages(gateway: Arc<Gateway>) -> Router {
    let file = |media_type, text| get(move || async move { reply(StatusCode::OK, media_type, text) });
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("index.html")))
        .route("/dashboard.js", file("text/javascript; charset=utf-8", include_str!("dashboard.js")))
        .route("/dashboard.css", file("text/css; charset=utf-8", include_str!("dashboard.css")))
        .route("/api/survey", get(survey))
        .route("/api/explain", get(explain))
        .with_state(gateway)
}

fn reply(code: StatusCode, media_type: &'static str, body: impl IntoResponse) -> Response {
    let headers = [
        ("content-type", media_type),
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("cache-control", "no-store"),
    ];
    (code, headers, body).into_response()
}

fn call<T>(headers: HeaderMap, message: T) -> Request<T> {
    Request::from_parts(MetadataMap::from_headers(headers), Extensions::new(), message)
}

fn json(outcome: Result<tonic::Response<impl prost::Message>>) -> Response {
    let status = match outcome {
        Ok(answer) => {
            return reply(StatusCode::OK, "application/json", muster_proto::json::of(answer.get_ref()).to_string());
        }
        Err(status) => status,
    };
    let code = match status.code() {
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::InvalidArgument | Code::FailedPrecondition => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    reply(code, "text/plain; charset=utf-8", status.message().to_owned())
}

async fn survey(State(gateway): State<Arc<Gateway>>, headers: HeaderMap, Query(mut given): Parameters) -> Response {
    json(gateway.survey(call(headers, SurveyRequest { topology_key: given.remove("by").unwrap_or_default() })).await)
}

async fn explain(State(gateway): State<Arc<Gateway>>, headers: HeaderMap, Query(mut given): Parameters) -> Response {
    let [namespace, name, kind] = ["namespace", "name", "kind"].map(|field| given.remove(field).unwrap_or_default());
    json(gateway.explain(call(headers, ExplainRequest { namespace, name, kind })).await)
}
