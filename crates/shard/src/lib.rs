//! The engine behind a gRPC stream. A shard knows nothing of Kubernetes and needs no rights there.
//!
//! It keeps no state of its own: whenever the stream ends, it joins again and is sent a new snapshot.

mod replica;

use std::time::Duration;

use muster_engine::Planner;
use muster_pki::Credentials;
use muster_proto::shard::dispatcher_client::DispatcherClient;
use muster_proto::shard::{FromShard, Heartbeat, Hello, from_shard};
use muster_proto::{HEARTBEAT, MOST_MESSAGE_BYTES, VERSION};
use muster_telemetry::probes::Unready;
use tokio::sync::{mpsc, oneshot};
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
    /// The dispatcher's `host:port`.
    pub dispatcher: String,
    /// Issued by the dispatcher's authority.
    pub credentials: Credentials,
    /// The sub-clusters to serve, where the default one is the empty name. None means all.
    pub sub_clusters: Vec<String>,
}

/// An address or credentials that cannot work.
#[derive(Debug, thiserror::Error)]
#[error("cannot connect to {0}: {1}")]
pub struct ConfigError(String, tonic::transport::Error);

/// Serves the dispatcher until the future is dropped.
pub async fn run(config: Config) -> Result<(), ConfigError> {
    let Config { name, dispatcher, credentials, sub_clusters } = config;
    let hello = Hello { name: name.clone(), version: VERSION.into(), sub_clusters };
    let endpoint = muster_proto::dispatcher_endpoint(&dispatcher, &credentials)
        .map_err(|error| ConfigError(dispatcher.clone(), error))?;
    let (mut pause, mut last_cause) = (FIRST_PAUSE, String::new());
    let mut unready = Some(Unready::default());
    loop {
        let joined = || (pause, last_cause, unready) = (FIRST_PAUSE, String::new(), None);
        let Err(error) = serve(&endpoint, hello.clone(), joined).await;
        unready.get_or_insert_default();
        let causes = std::iter::successors(Some(&*error as &dyn std::error::Error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        if cause != last_cause {
            tracing::warn!(shard = name, dispatcher, cause, "not connected; retrying");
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
