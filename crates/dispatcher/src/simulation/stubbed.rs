//! The real executor and its link to real shards, with no cluster behind them: every write succeeds at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_config::Config;
use muster_pki::Live;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::server::Server;
use crate::executor::{self, Input};
use crate::link;
use crate::state::{Call, Event, Overview, Seen, Totals, Written};
use crate::view::{Phase, PodView};

/// Waits for so many shards and gives them the `cluster`. Then it times how long the `backlog` takes until no unit is
/// in line, from its objects being decoded already. A watch event follows each bind.
pub async fn drain_over_grpc(
    (listener, credentials): (TcpListener, Live),
    config: Arc<Config>,
    shards: usize,
    [cluster, backlog]: [Vec<Value>; 2],
) -> Result<(Duration, Totals), Box<dyn std::error::Error>> {
    let mut server = Server::new(Arc::clone(&config));
    cluster.into_iter().try_for_each(|object| server.create(object).map(drop))?;
    let first: Vec<_> = [server.list()].into_iter().chain(server.news.drain(..).map(|(_, event)| event)).collect();
    backlog.into_iter().try_for_each(|object| server.create(object).map(drop))?;
    let backlog: Vec<_> = server.news.drain(..).map(|(_, event)| event).collect();
    let pods = backlog.iter().filter_map(|event| match event {
        Event::Seen(key, seen) if let Seen::Pod(Some(view)) = &**seen => Some((key.clone(), view.clone())),
        _ => None,
    });
    let (pods, channel) = (Arc::new(pods.collect::<HashMap<_, _>>()), executor::channel());
    let (inputs, last_bind) = (channel.0.clone(), watch::Sender::new(Instant::now()));
    let perform = |call| {
        let (inputs, pods, last_bind) = (inputs.clone(), Arc::clone(&pods), last_bind.clone());
        async move {
            if let Call::Bind { pod, node, .. } = call {
                let view = pods.get(&pod.key).map(|view| PodView { phase: Phase::Bound(node), ..view.clone() });
                let _ = inputs.send(Input::Events(vec![Event::Seen(pod.key, Box::new(Seen::Pod(view)))])).await;
                last_bind.send_replace(Instant::now());
            }
            Ok(Written::Done)
        }
    };
    let (overview, mut progress) = watch::channel(Overview::default());
    let drain = async {
        progress.wait_for(|it| it.shards.len() == shards).await?;
        inputs.send(Input::Events(first)).await.ok().ok_or("the dispatcher has stopped")?;
        // Time for the shards to take in the cluster.
        tokio::time::sleep(Duration::from_secs(2)).await;
        let began = Instant::now();
        inputs.send(Input::Events(backlog)).await.ok().ok_or("the dispatcher has stopped")?;
        let is_idle = |it: &Overview| {
            it.totals.bound + it.waiting as u64 > 0 && it.in_line == 0 && it.shards.iter().all(|it| it.deciding == 0)
        };
        let mut bound = 0;
        let totals = progress
            .wait_for(|it| std::mem::replace(&mut bound, it.totals.bound) == it.totals.bound && is_idle(it))
            .await?
            .totals;
        Ok((*last_bind.borrow() - began, totals))
    };
    let (term, never) = (watch::Sender::new(Some(inputs.clone())), CancellationToken::new());
    tokio::select! {
        outcome = drain => outcome,
        outcome = link::serve(listener, credentials, Arc::clone(&config), term.subscribe()) => Err(outcome.err().map_or("the link has ended".into(), Into::into)),
        _ = executor::run(perform, config, 0, channel, &overview, &never) => Err("the dispatcher has stopped".into()),
    }
}
