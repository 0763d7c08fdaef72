//! The engine behind a gRPC stream. A shard knows nothing of Kubernetes and needs no rights there.
//!
//! It keeps no state of its own: whenever the stream ends, it joins again and is sent a new snapshot.

mod replica;

use std::time::Duration;

use muster_engine::Planner;
use muster_pki::Live;
use muster_proto::shard::dispatcher_client::DispatcherClient;
use muster_proto::shard::{FromShard, Heartbeat, Hello, from_shard};
use muster_proto::{HEARTBEAT, MOST_MESSAGE_BYTES, VERSION};
use muster_telemetry::probes::Unready;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Endpoint;

use crate::replica::Replica;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Whom to serve.
pub struct Config {
    /// What the dispatcher calls this shard.
    pub name: String,
    /// The `host:port` of each dispatcher. Only the one that leads gives it work.
    pub dispatchers: Vec<String>,
    /// Issued by the dispatchers' authority.
    pub credentials: Live,
    /// The sub-clusters to serve, where the default one is the empty name. None means all.
    pub sub_clusters: Vec<String>,
}

/// An address or credentials that cannot work.
#[derive(Debug, thiserror::Error)]
#[error("cannot connect to {0}: {1}")]
pub struct ConfigError(String, tonic::transport::Error);

/// Serves the dispatchers until the future is dropped.
pub async fn run(config: Config) -> Result<(), ConfigError> {
    let (streams, mut count) = watch::channel(0_usize);
    let readiness = async {
        while count.wait_for(|count| *count == 0).await.is_ok() {
            let _unready = Unready::default();
            let _ = count.wait_for(|count| *count > 0).await;
        }
    };
    let links = config.dispatchers.iter().map(|dispatcher| keep_joining(&config, dispatcher, &streams));
    tokio::select! {
        outcome = futures::future::try_join_all(links) => outcome.map(drop),
        () = readiness => Ok(()),
    }
}

async fn keep_joining(config: &Config, dispatcher: &str, streams: &watch::Sender<usize>) -> Result<(), ConfigError> {
    let hello = Hello { name: config.name.clone(), version: VERSION.into(), sub_clusters: config.sub_clusters.clone() };
    let (mut pause, mut last_cause) = (FIRST_PAUSE, String::new());
    loop {
        let endpoint = muster_proto::dispatcher_endpoint(dispatcher, &config.credentials.current())
            .map_err(|error| ConfigError(dispatcher.into(), error))?;
        let mut has_joined = false;
        let joined = || streams.send_modify(|count| (*count, has_joined) = (*count + 1, true));
        let Err(error) = serve(&endpoint, hello.clone(), joined).await;
        if has_joined {
            streams.send_modify(|count| *count -= 1);
            (pause, last_cause) = (FIRST_PAUSE, String::new());
        }
        let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        if cause != last_cause {
            tracing::warn!(shard = config.name, dispatcher, cause, "not connected; retrying");
            last_cause = cause;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

async fn serve(endpoint: &Endpoint, hello: Hello, joined: impl FnOnce()) -> Result<std::convert::Infallible, Failure> {
    let wrap = |message| FromShard { message: Some(message) };
    let (outbox, outgoing) = mpsc::channel(16);
    outbox.send(wrap(from_shard::Message::Hello(hello))).await?;
    let mut client = DispatcherClient::new(endpoint.connect().await?).max_decoding_message_size(MOST_MESSAGE_BYTES);
    let mut incoming = client.join(ReceiverStream::new(outgoing)).await?.into_inner();
    joined();

    // The search has a thread of its own, so that heartbeats go on however long it takes.
    let (inbox, mut work) = mpsc::channel(1024);
    let replies = outbox.clone();
    let mut search = move || -> Result<(), Failure> {
        let mut replica = Replica::default();
        while let Some(message) = work.blocking_recv() {
            if let Some(decisions) = replica.handle(message)? {
                replies.blocking_send(wrap(from_shard::Message::Decisions(decisions)))?;
            }
        }
        Ok(())
    };
    let (report, search_ended) = oneshot::channel();
    std::thread::Builder::new()
        .name("search".into())
        .stack_size(Planner::STACK_BYTES)
        .spawn(move || report.send(search()))?;
    let receive = async {
        while let Some(message) = incoming.message().await? {
            inbox.send(message).await?;
        }
        Ok::<_, Failure>(())
    };
    let beat = async {
        while outbox.send(wrap(from_shard::Message::Heartbeat(Heartbeat {}))).await.is_ok() {
            tokio::time::sleep(HEARTBEAT).await;
        }
    };
    tokio::select! {
        biased;
        outcome = search_ended => outcome??,
        outcome = receive => outcome?,
        () = beat => {}
    }
    Err("the dispatcher ended the stream".into())
}
