//! Drops responses that their clients have stopped reading.
//!
//! hyper does not poll a body that it has no room for, so the body cannot time out by itself. A watchdog cancels the
//! task that sends it instead. That task is one stream in HTTP/2, and the connection in HTTP/1.1.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};
use hyper::rt::Executor;
use tokio_util::sync::CancellationToken;

use crate::handler::Body;

const TICK: Duration = Duration::from_secs(10);
/// A client that takes no chunk for 60 to 70 seconds is dropped.
const PATIENCE_TICKS: u32 = 7;

tokio::task_local! {
    static SENDER: CancellationToken;
}

/// Spawns tasks that [`guard`] can cancel.
#[derive(Clone, Copy)]
pub(crate) struct Cancellable;

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Cancellable {
    fn execute(&self, task: F) {
        let token = CancellationToken::new();
        tokio::spawn(SENDER.scope(token.clone(), token.run_until_cancelled_owned(task)));
    }
}

/// Cancels the current task, which [`Cancellable`] must have spawned, if `body` stalls.
pub(crate) fn guard(body: Body) -> Body {
    // Such a body is handed over in one piece.
    if body.size_hint().exact().is_some() {
        return body;
    }
    let ticks_left = Arc::new(AtomicU32::new(PATIENCE_TICKS));
    tokio::spawn(count_down(Arc::downgrade(&ticks_left), SENDER.get()));
    Guarded { body, ticks_left }.boxed_unsync()
}

async fn count_down(ticks_left: Weak<AtomicU32>, sender: CancellationToken) {
    loop {
        tokio::time::sleep(TICK).await;
        let Some(ticks_left) = ticks_left.upgrade() else { return };
        if ticks_left.fetch_sub(1, Relaxed) == 1 {
            tracing::debug!("a client has stopped reading");
            return sender.cancel();
        }
    }
}

struct Guarded {
    body: Body,
    ticks_left: Arc<AtomicU32>,
}

impl hyper::body::Body for Guarded {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        // While the body has nothing to send, it is the client who waits.
        self.ticks_left.store(if frame.is_ready() { PATIENCE_TICKS } else { u32::MAX }, Relaxed);
        frame
    }
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use http::{Request, Response};
    use http_body_util::{Empty, StreamBody};
    use hyper::client::conn::{http1, http2};
    use hyper::service::service_fn;
    use hyper_util::rt::{TokioExecutor, TokioIo};
    use hyper_util::server::conn::auto;
    use tokio::io::DuplexStream;
    use tokio::time::sleep;

    use super::*;

    /// Serves endless bodies that each hold a clone of `state`. The one at `/quiet` never has anything to send.
    fn connect(state: &Arc<()>) -> TokioIo<DuplexStream> {
        let ((near, far), state) = (tokio::io::duplex(1 << 16), Arc::downgrade(state));
        let service = service_fn(move |request: Request<_>| {
            let count = if request.uri().path() == "/quiet" { 0 } else { usize::MAX };
            let chunks = stream::repeat(Bytes::from(vec![0; 1 << 16])).take(count).chain(stream::pending());
            let frames = chunks.scan(state.upgrade(), |_, chunk| std::future::ready(Some(Ok(Frame::data(chunk)))));
            async { Ok::<_, Infallible>(Response::new(guard(StreamBody::new(frames).boxed_unsync()))) }
        });
        Cancellable.execute(async {
            let _ = auto::Builder::new(Cancellable).serve_connection(TokioIo::new(far), service).await;
        });
        TokioIo::new(near)
    }

    fn get(path: &str) -> Request<Empty<Bytes>> {
        Request::get(format!("http://localhost{path}")).body(Empty::new()).unwrap()
    }

    /// How many bodies are alive just before the timeout, and just after.
    async fn alive_around_the_timeout(state: &Arc<()>) -> [usize; 2] {
        sleep(Duration::from_secs(59)).await;
        let before = Arc::strong_count(state) - 1;
        sleep(Duration::from_secs(12)).await;
        [before, Arc::strong_count(state) - 1]
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_http1_response_loses_its_connection() {
        let state = Arc::new(());
        let (mut client, connection) = http1::handshake(connect(&state)).await.unwrap();
        tokio::spawn(connection);
        let stalled = client.send_request(get("/")).await.unwrap();
        assert_eq!(alive_around_the_timeout(&state).await, [1, 0]);
        assert!(stalled.collect().await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_http2_stream_is_reset_and_its_quiet_and_slow_neighbours_go_on() {
        let state = Arc::new(());
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let (mut client, connection) =
            builder.initial_stream_window_size(50_000).handshake(connect(&state)).await.unwrap();
        tokio::spawn(connection);
        let _quiet = client.send_request(get("/quiet")).await.unwrap();
        let mut slow = client.send_request(get("/")).await.unwrap().into_body();
        let stalled = client.send_request(get("/")).await.unwrap();
        tokio::spawn(async move {
            while let Some(Ok(_)) = slow.frame().await {
                sleep(Duration::from_secs(5)).await;
            }
        });
        assert_eq!(alive_around_the_timeout(&state).await, [3, 2]);
        assert!(stalled.collect().await.is_err());
        assert_eq!(alive_around_the_timeout(&state).await, [2, 2]);
    }
}
