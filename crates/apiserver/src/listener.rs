//! HTTP connections.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use hyper::rt::Executor;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use muster_pki::tls::Connection;

use crate::auth::Peer;
use crate::handler::Api;
use crate::stall::{self, Cancellable};

const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// The aggregator sends every client's watches down one connection.
const STREAMS_PER_CONNECTION: u32 = 1000;

pub(crate) async fn serve(mut incoming: BoxStream<'static, Connection>, api: Arc<Api>) {
    let connections = GracefulShutdown::new();
    while let Some(Some(stream)) = api.shutdown.run_until_cancelled(incoming.next()).await {
        let connection = converse(stream, Arc::clone(&api), connections.watcher());
        Cancellable.execute(async {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "a connection failed");
            }
        });
    }
    drop(incoming);
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, connections.shutdown()).await;
}

async fn converse(
    stream: Connection,
    api: Arc<Api>,
    drain: Watcher,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let peer = Arc::new(Peer::new(stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec()));
    let service = service_fn(move |request| {
        let (api, peer) = (Arc::clone(&api), Arc::clone(&peer));
        async move { Ok::<_, Infallible>(api.handle(&peer, request).await.map(stall::guard)) }
    });
    let mut http = auto::Builder::new(Cancellable);
    http.http1().timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(120));
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(60))
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        // A user in hundreds of groups arrives with a header for each.
        .max_header_list_size(1 << 20);
    drain.watch(http.serve_connection(TokioIo::new(stream), service)).await
}
