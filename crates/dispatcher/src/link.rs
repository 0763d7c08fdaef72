//! The gRPC server that shards join. The gateway's queries share its port.
//!
//! It serves while the dispatcher stands by too. A shard then waits in its call, and so joins the moment a term begins.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::StreamExt;
use futures::stream::BoxStream;
use muster_pki::Live;
use muster_pki::tls::{self, Clients};
use muster_proto::query::v1::query_server::QueryServer;
use muster_proto::shard::dispatcher_server::{self, DispatcherServer};
use muster_proto::shard::{self as wire, FromShard, from_shard, to_shard};
use muster_proto::{MOST_MESSAGE_BYTES, VERSION, Wire};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::transport::Server;
use tonic::{Request, Response, Status, Streaming};

use crate::executor::{Input, Inputs};
use crate::query;
use crate::state::{Event, ShardEvent, ShardId, ToShard};

/// Room for the snapshot of a very large cluster.
const MOST_UNREAD: usize = 1 << 16;

/// The way to the state machine, during a term.
pub(crate) type Term = watch::Receiver<Option<Inputs>>;

/// The way to one shard. Dropping it ends the stream.
pub(crate) struct Outbox {
    messages: mpsc::Sender<ToShard>,
    connection: DropGuard,
}

impl Outbox {
    /// Never waits: a shard that has fallen too far behind is cut off, and starts again from a snapshot.
    pub(crate) fn send(&self, message: ToShard) {
        if self.messages.try_send(message).is_err() {
            self.connection.token().cancel();
        }
    }
}

pub(crate) async fn serve(
    listener: TcpListener,
    credentials: Live,
    config: Arc<muster_config::Config>,
    term: Term,
) -> Result<(), crate::Error> {
    let queries = QueryServer::new(query::Service { term: term.clone(), config });
    let service = DispatcherServer::new(Service { term, joined: AtomicU64::new(0) })
        .max_decoding_message_size(MOST_MESSAGE_BYTES);
    let connections = tls::accept(listener, credentials, Clients::Certified)?.map(std::io::Result::Ok);
    let keepalive = Some(muster_proto::HEARTBEAT * 10);
    let server = Server::builder().http2_keepalive_interval(keepalive).add_service(service).add_service(queries);
    Ok(server.serve_with_incoming(connections).await?)
}

struct Service {
    term: Term,
    joined: AtomicU64,
}

#[tonic::async_trait]
impl dispatcher_server::Dispatcher for Service {
    type JoinStream = BoxStream<'static, Result<wire::ToShard, Status>>;

    async fn join(&self, request: Request<Streaming<FromShard>>) -> Result<Response<Self::JoinStream>, Status> {
        let mut incoming = request.into_inner();
        let Some(from_shard::Message::Hello(hello)) = incoming.message().await?.and_then(|first| first.message) else {
            return Err(Status::invalid_argument("the first message must be a Hello"));
        };
        if hello.version != VERSION {
            return Err(Status::failed_precondition(format!(
                "the dispatcher is version {VERSION}, not {}",
                hello.version
            )));
        }
        let shard = ShardId(self.joined.fetch_add(1, Ordering::Relaxed));
        let (messages, outgoing) = mpsc::channel(MOST_UNREAD);
        let inputs = self.term.clone().wait_for(Option::is_some).await.ok().and_then(|inputs| inputs.clone());
        let (connection, inputs) =
            (CancellationToken::new(), inputs.ok_or_else(|| Status::unavailable("it is stopping"))?);
        let outbox = Outbox { messages, connection: connection.clone().drop_guard() };
        tokio::spawn(async move {
            let tell = async |event| inputs.send(Input::Events(vec![Event::Shard(shard, event)])).await;
            inputs.send(Input::Connected { shard, name: hello.name, sub_clusters: hello.sub_clusters, outbox }).await?;
            while let Some(Ok(Some(message))) = connection.run_until_cancelled(incoming.message()).await
                && let Some(event) = event(message)
            {
                tell(event).await?;
            }
            tell(ShardEvent::Left).await
        });
        Ok(Response::new(ReceiverStream::new(outgoing).map(|message| Ok(to_wire(message))).boxed()))
    }
}

/// It is done as the stream takes each, since a snapshot is many times larger in this form.
fn to_wire(message: ToShard) -> wire::ToShard {
    let message = match message {
        ToShard::Delta { epoch, sequence, changes } => {
            to_shard::Message::Delta(wire::Delta { epoch, sequence, changes: changes.to_wire() })
        }
        ToShard::Batch { units, lane, traces, apart } => {
            let traces = traces.iter().map(ToString::to_string).collect();
            to_shard::Message::Batch(wire::Batch { units: units.to_wire(), lane: lane.to_wire(), traces, apart })
        }
    };
    wire::ToShard { message: Some(message) }
}

/// `None` for a message that breaks the protocol.
fn event(message: FromShard) -> Option<ShardEvent> {
    match message.message? {
        from_shard::Message::Hello(_) => None,
        from_shard::Message::Heartbeat(_) => Some(ShardEvent::Heartbeat),
        from_shard::Message::Decisions(it) => {
            Some(ShardEvent::Decided { sequence: it.sequence, outcomes: Wire::from_wire(it.outcomes).ok()? })
        }
    }
}
