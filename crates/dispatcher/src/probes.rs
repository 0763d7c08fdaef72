//! Health and metrics, over plain HTTP.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

use crate::state::Overview;

const MOST_CONNECTIONS: usize = 64;

/// A place to answer at.
pub struct Probe {
    /// Where.
    pub listener: TcpListener,
    /// Whether to serve `/healthz`.
    pub health: bool,
    /// Whether to serve `/metrics`.
    pub metrics: bool,
}

pub(crate) async fn serve(Probe { listener, health, metrics }: Probe, overview: watch::Receiver<Overview>) {
    let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(permit) = Arc::clone(&permits).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let overview = overview.clone();
        let service = hyper::service::service_fn(move |request: hyper::Request<_>| {
            let (status, body) = match request.uri().path() {
                "/healthz" if health => (StatusCode::OK, "ok".into()),
                "/metrics" if metrics => (StatusCode::OK, render(&overview.borrow())),
                _ => (StatusCode::NOT_FOUND, "not found".into()),
            };
            let mut response = Response::new(body);
            *response.status_mut() = status;
            response
                .headers_mut()
                .insert("content-type", hyper::header::HeaderValue::from_static("text/plain; version=0.0.4"));
            std::future::ready(Ok::<_, Infallible>(response))
        });
        // With a timer, hyper drops a client that sends no request for 30 s.
        let connection = http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { (connection.await, permit).0 });
    }
}

fn render(it: &Overview) -> String {
    let metrics = [
        ("scheduling", "gauge", "Whether this dispatcher leads and has listed the cluster", it.ready.into()),
        ("shards", "gauge", "Shards connected", it.shards.len() as u64),
        ("units_waiting", "gauge", "Lone pods and trees of groups that want a place", it.waiting as u64),
        ("units_in_line", "gauge", "Those of them that wait only for a shard", it.in_line as u64),
        ("holds", "gauge", "Holds and reservations", it.holds as u64),
        ("pods_bound_total", "counter", "Pods bound", it.totals.bound),
        ("pods_preempted_total", "counter", "Pods preempted", it.totals.preempted),
    ];
    let lines = metrics.map(|(name, kind, help, value)| {
        format!("# HELP muster_{name} {help}.\n# TYPE muster_{name} {kind}\nmuster_{name} {value}\n")
    });
    lines.concat()
}
