//! From an HTTP request to the operation that answers it.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderName, RETRY_AFTER, WARNING};
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, StreamBody};
use hyper::body::Frame;
use muster_api::Kind;
use muster_api::kind::Status;
use muster_api::names::MUSTER_GROUP;
use muster_store::Store;
use muster_telemetry::metrics::Timer;
use subtle::ConstantTimeEq;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use crate::Webhook;
use crate::admission::Admission;
use crate::auth::{Access, Peer};
use crate::codec::{JSON, MOST_BYTES};
use crate::discovery::Documents;
use crate::error::{ApiError, Result};
use crate::load::Lanes;
use crate::query::Query;
use crate::render::{CHUNK_BYTES, Renderer};
use crate::rest::Call;
use crate::route::{Route, Target, Verb};

static REQUESTS: Timer = Timer::new("muster.apiserver.request", "The time to the start of a reply");
const METHODS: [&str; 5] = ["GET", "POST", "PUT", "PATCH", "DELETE"];
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// What a connection has been handed cannot be taken back from a client that stalls, so more goes out in chunks.
const LARGEST_UNCHUNKED: usize = 1 << 20;

pub(crate) type Body = UnsyncBoxBody<Bytes, Infallible>;
pub(crate) type Response = http::Response<Body>;

pub(crate) struct Api {
    pub store: Store,
    pub admission: Admission,
    pub shutdown: CancellationToken,
    pub access: Access,
    pub webhook: Option<Webhook>,
    kinds: HashMap<&'static str, Vec<Kind>>,
    documents: Documents,
    lanes: Lanes,
}

impl Api {
    pub(crate) fn new(
        all: Vec<Kind>,
        store: Store,
        access: Access,
        admission: Admission,
        shutdown: CancellationToken,
    ) -> Self {
        let documents = Documents::describing(&all);
        let mut kinds: HashMap<_, Vec<_>> = HashMap::new();
        all.into_iter().for_each(|kind| kinds.entry(kind.group).or_default().push(kind));
        Self { store, admission, shutdown, kinds, access, webhook: None, documents, lanes: Lanes::default() }
    }

    pub(crate) async fn handle<B>(&self, peer: &Peer, request: Request<B>) -> Response
    where
        B: hyper::body::Body<Error: std::error::Error + Send + Sync + 'static>,
    {
        if matches!(request.uri().path(), "/healthz" | "/livez" | "/readyz") {
            return respond(StatusCode::OK, "text/plain", "ok");
        }
        let is_called = |webhook: &&Webhook| webhook.path.as_bytes().ct_eq(request.uri().path().as_bytes()).into();
        if let Some(webhook) = self.webhook.as_ref().filter(is_called) {
            let review = async {
                let _permit = self.lanes.reviews.enter()?;
                // An update brings the object twice.
                (webhook.review)(&read_up_to(3 * MOST_BYTES, request.into_body()).await?).map_err(ApiError::bad_request)
            };
            return review.await.map_or_else(refuse, |review| respond(StatusCode::OK, JSON, review));
        }
        let (began, mut warnings) = (Instant::now(), Vec::new());
        let verb = METHODS.into_iter().find(|method| request.method() == *method).unwrap_or("other");
        let mut response = self.answer(peer, request, &mut warnings).await.unwrap_or_else(refuse);
        for warning in warnings.iter().filter_map(|text| HeaderValue::try_from(format!("299 - {text:?}")).ok()) {
            response.headers_mut().append(WARNING, warning);
        }
        let code = response.status().canonical_reason().unwrap_or_default();
        REQUESTS.record(began.elapsed(), [("method", verb), ("status", code)]);
        response
    }

    async fn answer<B>(&self, peer: &Peer, request: Request<B>, warnings: &mut Vec<String>) -> Result<Response>
    where
        B: hyper::body::Body<Error: std::error::Error + Send + Sync + 'static>,
    {
        let (head, body) = request.into_parts();
        let query = Query::parse(head.uri.query());
        let route = Route::parse(&head.method, head.uri.path(), &query)?;
        self.access.check(peer, &head.headers, &route).await?;
        let target = match &route {
            Route::Document { verb, path } if verb == "get" => return self.documents.serve(path, &head.headers),
            Route::Document { .. } => return Err(ApiError::method_not_allowed()),
            Route::Resource(target) => target,
        };
        let permit = self.lanes.enter(target)?;
        self.store.catch_up().await?;
        // It is authorised like a list, but is in no discovery, so that nothing lists it by chance.
        if (&*target.group, &*target.plural, &*target.namespace, target.verb)
            == (MUSTER_GROUP, "backups", "", Verb::List)
        {
            return self.backup().await;
        }
        let kinds = self.kinds.get(target.group.as_str()).map_or(&[][..], Vec::as_slice);
        let kind = kinds.iter().find(|kind| kind.plural == target.plural).ok_or_else(ApiError::no_such_path)?;
        let version = kind.versions.iter().find(|it| it.name == target.version).ok_or_else(ApiError::no_such_path)?;
        check_scope(kind, target)?;
        let renderer = Renderer::negotiate(kind, version, target.verb, header(&head.headers, ACCEPT), &query)?;
        let call =
            Call { api: self, peer, kind, version, target, query: &query, headers: &head.headers, renderer, permit };
        match (target.verb, target.subresource.as_str()) {
            (verb, "status") if kind.status != Status::None && !Verb::ON_STATUS.contains(&verb) => {
                return Err(ApiError::method_not_allowed());
            }
            (_, "status") if kind.status != Status::None => {}
            (_, "") => {}
            (verb, name) => {
                let action = kind.actions.iter().find(|action| action.name == name && verb == Verb::Create);
                return call.act(action.ok_or_else(ApiError::no_such_path)?, &read(body).await?).await;
            }
        }
        // A trace begins when a group is created. Any other request has a span only in its caller's.
        let traceparent = header(&head.headers, HeaderName::from_static(muster_telemetry::TRACEPARENT));
        let span = if !traceparent.is_empty() || (kind.traced && call.may_create()) {
            let name = format!("{} {}", target.verb.name(), kind.name);
            tracing::info_span!("request", otel.name = name, otel.kind = "server", path = head.uri.path())
        } else {
            Span::none()
        };
        Self::perform(call, body, warnings).instrument(muster_telemetry::continue_trace(span, traceparent)).await
    }

    async fn backup(&self) -> Result<Response> {
        let (permit, store) = (self.lanes.backups.enter()?, self.store.clone());
        let file = tokio::task::spawn_blocking(move || (store.backup().to_bytes(), permit).0).await;
        Ok(respond(StatusCode::OK, "application/gzip", file.map_err(ApiError::internal)?.map_err(ApiError::internal)?))
    }

    async fn perform<B>(call: Call<'_>, body: B, warnings: &mut Vec<String>) -> Result<Response>
    where
        B: hyper::body::Body<Error: std::error::Error + Send + Sync + 'static>,
    {
        match call.target.verb {
            Verb::Get => call.get(),
            Verb::List => call.list(),
            Verb::Watch => call.watch(),
            Verb::Create => call.create(&read(body).await?, warnings).await,
            Verb::Update => call.replace(&read(body).await?, warnings).await,
            Verb::Patch => call.patch(&read(body).await?, warnings).await,
            Verb::Delete => call.delete(&read(body).await?).await,
            Verb::DeleteCollection => call.delete_collection(&read(body).await?).await,
        }
    }
}

fn refuse(error: ApiError) -> Response {
    if error.code() == StatusCode::INTERNAL_SERVER_ERROR {
        tracing::error!(%error, "a request failed");
    }
    let mut response = respond(error.code(), JSON, error.status().to_string());
    let wait = error.status()["details"]["retryAfterSeconds"].as_u64();
    response.headers_mut().extend(wait.map(|seconds| (RETRY_AFTER, seconds.into())));
    response
}

/// Only lists and watches reach across namespaces.
fn check_scope(kind: &Kind, target: &Target) -> Result<()> {
    match (kind.namespaced, target.namespace.is_empty(), target.verb) {
        (true, false, _) | (false, true, _) | (true, true, Verb::List | Verb::Watch) => Ok(()),
        (true, true, Verb::Create | Verb::DeleteCollection) => Err(ApiError::method_not_allowed()),
        _ => Err(ApiError::no_such_path()),
    }
}

async fn read<B>(body: B) -> Result<Bytes>
where
    B: hyper::body::Body<Error: std::error::Error + Send + Sync + 'static>,
{
    read_up_to(MOST_BYTES, body).await
}

async fn read_up_to<B>(limit: usize, body: B) -> Result<Bytes>
where
    B: hyper::body::Body<Error: std::error::Error + Send + Sync + 'static>,
{
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(ApiError::too_large(format!("limit is {limit}"))),
        Ok(Err(error)) => Err(ApiError::bad_request(format!("cannot read the body: {error}"))),
        Err(_) => Err(ApiError::bad_request("the body did not arrive in time")),
    }
}

/// The header's value, or `""`.
pub(crate) fn header(headers: &HeaderMap, name: HeaderName) -> &str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(crate) fn respond(code: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let body: Bytes = body.into();
    if body.len() <= LARGEST_UNCHUNKED {
        return respond_with(code, content_type, Full::new(body).boxed_unsync());
    }
    // Copies, because a slice would keep the whole alive.
    let frames = (0..body.len())
        .step_by(CHUNK_BYTES)
        .map(move |start| Ok(Frame::data(Bytes::copy_from_slice(&body[start..body.len().min(start + CHUNK_BYTES)]))));
    respond_with(code, content_type, StreamBody::new(futures::stream::iter(frames)).boxed_unsync())
}

pub(crate) fn respond_with(code: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
