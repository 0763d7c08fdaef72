//! The calls of the public API.

use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use muster_api::names::RACK;
use muster_api::validation::Format;
use muster_client::{Client, Proxy, segment};
use muster_proto::v1::workloads_server::Workloads;
use muster_proto::v1::*;
use muster_telemetry::metrics::Timer;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Request, Response, Status};
use tracing::{Instrument, Span};

use crate::errors::{Result, exhausted, from_cluster, invalid_field, not_yet, validate};
use crate::insight::Dispatchers;
use crate::manifests::Submission;
use crate::parts::{Collection, Inventory, Page, Parts};
use crate::{submit, watch};

static CALLS: Timer = Timer::new("muster.gateway.call", "The time to the start of a reply");
const MOST_CALLS: u32 = 256;
/// Each takes five connections to the cluster.
const MOST_WATCHES: usize = 512;

pub(crate) struct Gateway {
    cluster: Proxy,
    scheduler_name: String,
    dispatchers: Dispatchers,
    calls: Semaphore,
    /// These outlive their calls.
    submissions: Arc<Semaphore>,
    watches: Arc<Semaphore>,
    stop: CancellationToken,
}

pub(crate) fn or_default(namespace: &str) -> &str {
    if namespace.is_empty() { "default" } else { namespace }
}

/// Each is a field, its value, and whether that may be empty.
fn check_names<const N: usize>(names: [(&str, &str, bool); N]) -> Result<()> {
    let given = names.into_iter().filter(|(_, name, optional)| !(*optional && name.is_empty()));
    validate(|checks| given.for_each(|(field, name, _)| checks.text_at(field, name, Format::DnsLabel)))
}

async fn read(caller: &Client, namespace: &str, name: &str) -> Result<Parts> {
    check_names([("namespace", namespace, true), ("name", name, false)])?;
    Parts::read(caller, &Collection::ALL, or_default(namespace), name).await.map_err(from_cluster)
}

fn workload_of(parts: &Parts, namespace: &str, name: &str) -> Result<Workload> {
    parts
        .workload()
        .ok_or_else(|| Status::not_found(format!("no workload {name:?} was submitted in {}", or_default(namespace))))
}

impl Gateway {
    pub(crate) fn new(
        cluster: Proxy,
        scheduler_name: String,
        dispatchers: Dispatchers,
        stop: CancellationToken,
    ) -> Self {
        let [calls, submissions, watches] =
            [MOST_CALLS as usize, MOST_CALLS as usize, MOST_WATCHES].map(Semaphore::new);
        Self {
            cluster,
            scheduler_name,
            dispatchers,
            calls,
            submissions: submissions.into(),
            watches: watches.into(),
            stop,
        }
    }

    /// Waits until no submission is half made.
    pub(crate) async fn drain(&self) {
        let _ = self.submissions.acquire_many(MOST_CALLS).await;
    }

    /// Does the work of a call, as its caller.
    async fn serve<I, O, F>(
        &self,
        method: &'static str,
        request: Request<I>,
        work: impl FnOnce(Client, I) -> F,
    ) -> Result<Response<O>>
    where
        F: Future<Output = Result<O>>,
    {
        let (began, (metadata, _, message)) = (Instant::now(), request.into_parts());
        let header = |name: &str| metadata.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let token = header("authorization").split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        // A trace begins with a submission. Any other call has a span only in its caller's.
        let parent = header(muster_telemetry::TRACEPARENT);
        let is_traced = method == "Submit" || !parent.is_empty();
        let span = if is_traced {
            tracing::info_span!("call", otel.name = method, otel.kind = "server")
        } else {
            Span::none()
        };
        let outcome = match (token.and_then(|(_, token)| self.cluster.acting_for(token)), self.calls.try_acquire()) {
            (None, _) => Err(Status::unauthenticated("give a token of the cluster, as `authorization: Bearer TOKEN`")),
            (_, Err(_)) => Err(exhausted("the gateway", "takes 256 calls at a time")),
            (Some(caller), Ok(_permit)) => {
                work(caller, message).instrument(muster_telemetry::continue_trace(span, parent)).await
            }
        };
        let code = outcome.as_ref().err().map_or(Code::Ok, Status::code);
        CALLS.record(began.elapsed(), [("method", method), ("code", code_name(code))]);
        outcome.map(Response::new)
    }
}

fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "ok",
        Code::Unauthenticated | Code::PermissionDenied => "denied",
        Code::ResourceExhausted => "exhausted",
        Code::Unavailable | Code::Internal => "failed",
        _ => "refused",
    }
}

#[tonic::async_trait]
impl Workloads for Gateway {
    type WatchStream = BoxStream<'static, Result<WatchEvent>>;

    async fn submit(&self, request: Request<SubmitRequest>) -> Result<Response<SubmitResponse>> {
        let work = |caller: Client, request: SubmitRequest| async move {
            let submission = Submission::new(&request, &self.scheduler_name)?;
            let draft = request.dry_run.then(|| submission.draft.clone());
            // A caller that hangs up, or whose deadline passes, must not leave it half made.
            let permit = Arc::clone(&self.submissions).try_acquire_owned();
            let permit = permit.map_err(|_| exhausted("the gateway", "takes 256 submissions at a time"))?;
            let work = submit::submit(caller.clone(), submission, request.dry_run);
            let task = tokio::spawn(async move { (work.await, permit).0 }.in_current_span());
            let (parts, existed) = task.await.map_err(|error| Status::internal(error.to_string()))??;
            let mut response = SubmitResponse { workload: parts.workload(), existed, forecast: None };
            match (draft, &response.workload) {
                (Some(draft), _) => response.forecast = Some(self.dispatchers.forecast(&caller, draft).await?),
                (None, Some(it)) => tracing::info!(namespace = it.namespace, name = it.name, existed, "submitted"),
                (None, None) => {}
            }
            Ok(response)
        };
        self.serve("Submit", request, work).await
    }

    async fn get(&self, request: Request<GetRequest>) -> Result<Response<Workload>> {
        let work = |caller, GetRequest { namespace, name }| async move {
            workload_of(&read(&caller, &namespace, &name).await?, &namespace, &name)
        };
        self.serve("Get", request, work).await
    }

    async fn list(&self, request: Request<ListRequest>) -> Result<Response<ListResponse>> {
        let work = |caller: Client, ListRequest { namespace, page_size, page_token }| async move {
            check_names([("namespace", &namespace, true)])?;
            let (limit, mut inventory) = (if page_size == 0 { 100 } else { page_size.min(500) }, Inventory::default());
            let path = format!(
                "{}&limit={limit}&continue={}",
                Collection::Workloads.selecting(&namespace, &[]),
                segment(&page_token)
            );
            let page: Page =
                caller.call(muster_client::Request::get(path)).await.map_err(|error| match error.code() {
                    Some(400) => invalid_field("page_token", &error.to_string()),
                    _ => from_cluster(error),
                })?;
            let names: Vec<_> = page.items.iter().map(|it| crate::parts::owner(&it.metadata).name).collect();
            if !names.is_empty() {
                let names: Vec<_> = names.iter().map(|name| &**name).collect();
                inventory.read(&caller, &Collection::ALL[1..4], &namespace, &names).await.map_err(from_cluster)?;
            }
            page.items.into_iter().for_each(|workload| inventory.put(Collection::Workloads, workload));
            Ok(ListResponse {
                workloads: inventory.0.values().filter_map(Parts::workload).collect(),
                next_page_token: page.metadata.token,
            })
        };
        self.serve("List", request, work).await
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Result<Response<Self::WatchStream>> {
        let work = |caller, request: WatchRequest| async move {
            check_names([("namespace", &request.namespace, true), ("name", &request.name, true)])?;
            let permit = Arc::clone(&self.watches).try_acquire_owned();
            let permit = permit.map_err(|_| exhausted("the gateway", "takes 512 watches at a time"))?;
            let (events, stop) = (watch::watch(caller, request, permit).await?, self.stop.clone());
            let farewell = stream::iter([Err(not_yet("the gateway is stopping; resume the watch"))]);
            Ok(events.take_until(stop.cancelled_owned()).chain(farewell).boxed())
        };
        self.serve("Watch", request, work).await
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> Result<Response<Workload>> {
        let work = |caller, CancelRequest { namespace, name }| async move {
            let parts = read(&caller, &namespace, &name).await?;
            // Its Jobs may be all that is left, if the store has been lost.
            submit::delete(&caller, &parts, |_| true).await.map_err(from_cluster)?;
            let has_parts = Collection::ALL[..4].iter().any(|collection| parts.of(*collection).next().is_some());
            let last = workload_of(&parts, &namespace, &name)
                .or_else(|error| has_parts.then(|| Workload { name, ..Workload::default() }).ok_or(error))?;
            Ok(Workload { phase: Phase::Cancelled.into(), message: String::new(), ..last })
        };
        self.serve("Cancel", request, work).await
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Result<Response<Explanation>> {
        let work = |caller, ExplainRequest { namespace, name, kind }| async move {
            check_names([("namespace", &namespace, true)])?;
            validate(|checks| checks.text_at("name", &name, Format::DnsSubdomain))?;
            self.dispatchers.explain(&caller, Reference { kind, namespace: or_default(&namespace).into(), name }).await
        };
        self.serve("Explain", request, work).await
    }

    async fn survey(&self, request: Request<SurveyRequest>) -> Result<Response<Overview>> {
        let work = |caller, SurveyRequest { topology_key }| async move {
            let topology_key = if topology_key.is_empty() { RACK.into() } else { topology_key };
            validate(|checks| checks.text_at("topology_key", &topology_key, Format::QualifiedName))?;
            self.dispatchers.survey(&caller, SurveyRequest { topology_key }).await
        };
        self.serve("Survey", request, work).await
    }
}
