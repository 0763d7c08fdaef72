//! Asking the dispatcher, and passing on only what the caller could have read from the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::select_ok;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use muster_api::meta::Lenient;
use muster_api::names::JOB_NAME;
use muster_client::{Client, Object, Request, segment};
use muster_pki::{Credentials, Live};
use muster_proto::query::v1::Draft;
use muster_proto::query::v1::query_client::QueryClient;
use muster_proto::v1::{Explanation, Holder, Moment, Overview, Reference, SurveyRequest};
use serde_json::Value;
use tokio::sync::Mutex;
use tonic::transport::{Channel, Error};
use tonic::{Code, Response, Status};

use crate::errors::{Result, from_cluster, invalid_field};
use crate::parts::{Collection, Page};

const PATIENCE: Duration = Duration::from_secs(10);
const BEFORE_ASKING_AGAIN: Duration = Duration::from_millis(200);
/// A survey goes through every pod, so all viewers share one for this long.
const SURVEY_LASTS: Duration = Duration::from_secs(1);
const MOST_MOMENTS: usize = 50;

pub(crate) struct Dispatchers {
    addresses: Vec<String>,
    credentials: Live,
    /// With the credentials that they were made with.
    clients: Mutex<(Arc<Credentials>, Vec<QueryClient<Channel>>)>,
    last_survey: Mutex<Option<(SurveyRequest, Instant, Arc<Overview>)>>,
}

fn connect(addresses: &[String], credentials: &Credentials) -> std::result::Result<Vec<QueryClient<Channel>>, Error> {
    let connect = |address: &String| {
        let channel = muster_proto::dispatcher_endpoint(address, credentials)?.connect_lazy();
        Ok(QueryClient::new(channel).max_decoding_message_size(muster_proto::MOST_MESSAGE_BYTES))
    };
    addresses.iter().map(connect).collect()
}

impl Dispatchers {
    pub(crate) fn new(addresses: Vec<String>, credentials: Live) -> std::result::Result<Self, Error> {
        let clients = Mutex::new((credentials.current(), connect(&addresses, &credentials.current())?));
        Ok(Self { addresses, credentials, clients, last_survey: Mutex::default() })
    }

    async fn clients(&self) -> Vec<QueryClient<Channel>> {
        let (mut clients, latest) = (self.clients.lock().await, self.credentials.current());
        if !Arc::ptr_eq(&clients.0, &latest)
            && let Ok(renewed) = connect(&self.addresses, &latest)
        {
            *clients = (latest, renewed);
        }
        clients.1.clone()
    }

    /// Asks all, since only the leader answers.
    async fn ask<T, F>(&self, call: impl Fn(QueryClient<Channel>) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>>> + Send,
    {
        let deadline = Instant::now() + PATIENCE;
        let outcome = loop {
            let calls: Vec<_> = self.clients().await.into_iter().map(|client| call(client).boxed()).collect();
            match tokio::time::timeout_at(deadline.into(), select_ok(calls)).await {
                // One may be about to lead, or to have listed the cluster.
                Ok(Err(status))
                    if status.code() == Code::Unavailable && Instant::now() + 2 * BEFORE_ASKING_AGAIN < deadline =>
                {
                    tokio::time::sleep(BEFORE_ASKING_AGAIN).await;
                }
                outcome => break outcome,
            }
        };
        match outcome {
            Ok(Ok((answer, _))) => Ok(answer.into_inner()),
            Ok(Err(status)) if matches!(status.code(), Code::ResourceExhausted | Code::InvalidArgument) => Err(status),
            Ok(Err(status)) => Err(Status::unavailable(format!("cannot ask the dispatcher: {}", status.message()))),
            Err(_) => Err(Status::unavailable("no dispatcher answers")),
        }
    }

    pub(crate) async fn forecast(&self, caller: &Client, draft: Draft) -> Result<Explanation> {
        let ask = |mut client: QueryClient<_>| {
            let draft = draft.clone();
            async move { client.forecast(draft).await }
        };
        redact(caller, &draft.namespace, self.ask(ask).await?).await
    }

    pub(crate) async fn explain(&self, caller: &Client, subject: Reference) -> Result<Explanation> {
        let (subject, created) = find(caller, subject).await?;
        let ask = |mut client: QueryClient<_>| {
            let subject = subject.clone();
            async move { client.explain(subject).await }
        };
        let explanation = self.ask(ask).await?;
        let root = explanation.subject.clone().unwrap_or_default();
        let (explanation, events) =
            tokio::try_join!(redact(caller, &subject.namespace, explanation), events(caller, &root))?;
        let first = Moment { time: created.parse().ok(), reason: "Created".into(), message: String::new() };
        Ok(Explanation { timeline: [first].into_iter().chain(events).collect(), ..explanation })
    }

    pub(crate) async fn survey(&self, caller: &Client, request: SurveyRequest) -> Result<Overview> {
        // This also keeps a caller with no valid token from costing the dispatcher anything.
        let (nodes, shards) = tokio::try_join!(
            may_list(caller, "/api/v1/nodes".into()),
            may_list(caller, muster_api::shard::SHARDS.into())
        )?;
        let mut last = self.last_survey.lock().await;
        let all = match last.as_ref().filter(|(asked, at, _)| *asked == request && at.elapsed() < SURVEY_LASTS) {
            Some((.., overview)) => Arc::clone(overview),
            None => {
                let ask = |mut client: QueryClient<_>| {
                    let request = request.clone();
                    async move { client.survey(request).await }
                };
                let overview = Arc::new(self.ask(ask).await?);
                Arc::clone(&last.insert((request, Instant::now(), overview)).2)
            }
        };
        drop(last);
        let readable =
            readable(caller, all.units.iter().filter_map(|unit| Some(&*unit.subject.as_ref()?.namespace)).collect())
                .await?;
        let units: Vec<_> = all
            .units
            .iter()
            .filter(|it| it.subject.as_ref().is_some_and(|it| readable.contains(&it.namespace)))
            .cloned()
            .collect();
        let (known, mut nodes) =
            (BTreeSet::from_iter(units.iter().map(|unit| unit.id)), if nodes { all.nodes.clone() } else { Vec::new() });
        nodes.iter_mut().for_each(|node| node.shares.retain(|share| known.contains(&share.unit)));
        Ok(Overview { nodes, units, shards: if shards { all.shards.clone() } else { Vec::new() } })
    }
}

/// What to ask the dispatcher about, and when it was created. The caller has to be able to read it.
async fn find(caller: &Client, Reference { kind, namespace, name }: Reference) -> Result<(Reference, String)> {
    let order = [Collection::Workloads, Collection::Groups, Collection::Composites, Collection::Jobs, Collection::Pods];
    let is_meant =
        |it: &Collection| kind.is_empty() || it.kind().eq_ignore_ascii_case(kind.strip_suffix('s').unwrap_or(&kind));
    let mut failure = invalid_field("kind", "must be Workload, PodGroup, CompositePodGroup, Job or Pod");
    for collection in order.into_iter().filter(is_meant) {
        let metadata =
            match caller.call::<Object>(Request::get(collection.item(&namespace, &name)).metadata_only()).await {
                Ok(found) => found.metadata,
                Err(error) if error.code() == Some(404) && failure.code() != Code::PermissionDenied => {
                    failure = Status::not_found(format!(
                        "there is no {} {name:?} in {namespace}",
                        if kind.is_empty() { "workload, group, Job or pod" } else { &kind }
                    ));
                    continue;
                }
                Err(error) if error.code() == Some(404) => continue,
                Err(error) if error.code() == Some(403) => {
                    failure = from_cluster(error);
                    continue;
                }
                Err(error) => return Err(from_cluster(error)),
            };
        let mut subject = Reference { kind: collection.kind().into(), namespace, name };
        if collection == Collection::Jobs {
            (subject.kind, subject.name) = ("Pod".into(), pod_of(caller, &subject).await?);
        }
        return Ok((subject, metadata.creation_timestamp.unwrap_or_default()));
    }
    Err(failure)
}

/// One of a Job's pods, and if possible one that waits.
async fn pod_of(caller: &Client, job: &Reference) -> Result<String> {
    let selector = format!("{JOB_NAME}={}", job.name);
    let path = format!("{}?labelSelector={}", Collection::Pods.path(&job.namespace), segment(&selector));
    for narrowed in ["&fieldSelector=spec.nodeName%3D", ""] {
        let page: Page =
            caller.call(Request::get(format!("{path}{narrowed}")).list_of_metadata()).await.map_err(from_cluster)?;
        if let Some(pod) = page.items.first() {
            return Ok(pod.metadata.name.to_string());
        }
    }
    Err(Status::failed_precondition(format!("the Job {:?} has no pods; its Events may say why", job.name)))
}

async fn events(caller: &Client, Reference { kind, namespace, name }: &Reference) -> Result<Vec<Moment>> {
    let selector = format!("involvedObject.kind={kind},involvedObject.name={name}");
    let path = format!("/api/v1/namespaces/{}/events?fieldSelector={}", segment(namespace), segment(&selector));
    let Some(collection) = Collection::ALL.into_iter().find(|it| it.kind() == kind) else { return Ok(Vec::new()) };
    let subject = Request::get(collection.item(namespace, name)).metadata_only();
    let (list, subject) =
        match tokio::try_join!(caller.call::<Value>(Request::get(path)), caller.call::<Object>(subject)) {
            Err(error) if matches!(error.code(), Some(403 | 404)) => return Ok(Vec::new()),
            outcome => outcome.map_err(from_cluster)?,
        };
    // Another may have had its name before.
    let is_its = |event: &&Value| event["involvedObject"]["uid"] == *subject.metadata.uid;
    let mut events = Vec::from_iter(list["items"].items().iter().filter(is_its));
    // Times are only to the second.
    events.sort_by_key(|event| event["metadata"]["resourceVersion"].text().parse::<u64>().ok());
    let moment = |event: &&Value| Moment {
        time: event["metadata"]["creationTimestamp"].text().parse().ok(),
        reason: event["reason"].text().into(),
        message: event["message"].text().into(),
    };
    Ok(events[events.len().saturating_sub(MOST_MOMENTS)..].iter().map(moment).collect())
}

/// To try is the one test that every server answers, and that cannot disagree with its authoriser.
async fn may_list(caller: &Client, path: String) -> Result<bool> {
    match caller.send(Request::get(format!("{path}?limit=1")).list_of_metadata()).await {
        Err(error) if error.code() == Some(403) => Ok(false),
        outcome => outcome.map(|_| true).map_err(from_cluster),
    }
}

/// Of these namespaces, those whose pods the caller may list.
async fn readable(caller: &Client, namespaces: BTreeSet<&str>) -> Result<BTreeSet<String>> {
    let namespaces: BTreeSet<_> = namespaces.into_iter().map(String::from).collect();
    if namespaces.is_empty() || may_list(caller, Collection::Pods.path("")).await? {
        return Ok(namespaces);
    }
    let check = |name: String| async move {
        Ok::<_, Status>(may_list(caller, Collection::Pods.path(&name)).await?.then_some(name))
    };
    let allowed: Vec<_> = stream::iter(namespaces).map(check).buffer_unordered(8).try_collect().await?;
    Ok(allowed.into_iter().flatten().collect())
}

async fn redact(caller: &Client, namespace: &str, mut explanation: Explanation) -> Result<Explanation> {
    let others = explanation.holders.iter().filter_map(|it| Some(&*it.subject.as_ref()?.namespace));
    let readable = readable(caller, others.chain([namespace]).collect()).await?;
    explanation.placements.retain(|_| readable.contains(namespace));
    let is_shown = |holder: &Holder| holder.subject.as_ref().is_some_and(|it| readable.contains(&it.namespace));
    let (mut holders, hidden): (Vec<_>, Vec<_>) = explanation.holders.into_iter().partition(is_shown);
    holders.extend(
        hidden.iter().map(|it| it.pods).reduce(u32::saturating_add).map(|pods| Holder { pods, ..Holder::default() }),
    );
    Ok(Explanation { holders, ..explanation })
}
