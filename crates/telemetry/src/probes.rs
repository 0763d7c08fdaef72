//! Health and metrics, over plain HTTP.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const MOST_CONNECTIONS: usize = 256;

static UNREADY: AtomicUsize = AtomicUsize::new(0);

/// While one of these lives, the process is not ready.
pub struct Unready(());

impl Default for Unready {
    fn default() -> Self {
        UNREADY.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for Unready {
    fn drop(&mut self) {
        UNREADY.fetch_sub(1, Ordering::Relaxed);
    }
}

/// `/livez`, `/healthz` and `/readyz`.
pub fn health() -> Router {
    let ready = async || match UNREADY.load(Ordering::Relaxed) {
        0 => (StatusCode::OK, "ok"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "not ready"),
    };
    Router::new().route("/livez", get("ok")).route("/healthz", get("ok")).route("/readyz", get(ready))
}

/// `/metrics`.
pub fn metrics() -> Router {
    let render = async || {
        let text = prometheus::TextEncoder.encode_to_string(&prometheus::gather()).unwrap_or_default();
        ([("content-type", prometheus::TEXT_FORMAT)], text)
    };
    Router::new().route("/metrics", get(render))
}

/// Serves pages for ever.
pub async fn serve(listener: TcpListener, pages: Router) {
    let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // With a timer, hyper drops a client that sends no request for 30 s.
        let service = TowerToHyperService::new(pages.clone());
        let connection = http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { (connection.await, permit).0 });
    }
}
