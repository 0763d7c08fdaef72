//! Following workloads, by watching the five collections that they are made of.
//!
//! A resume token is the version of each. A resumed watch lists them afresh, and replays their events since the token
//! only to learn which workloads have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use muster_client::{Client, Error, Events, Key, Request, decode};
use muster_proto::v1::{Phase, WatchEvent, WatchRequest, Workload};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::JoinSet;
use tokio_stream::wrappers::ReceiverStream;

use crate::errors::{Result, from_cluster, invalid_field};
use crate::parts::{Collection, Inventory, Part, owner};

/// Every event has all of a workload's pods, so after a large one more changes are gathered.
const REST_PER_POD: Duration = Duration::from_micros(100);
const BEFORE_REOPENING: Duration = Duration::from_millis(100);

enum Change {
    Put(Part),
    Delete(Part),
    Bookmark,
}

type News = std::result::Result<Vec<(Collection, u64, Change)>, Error>;

struct Stream {
    inventory: Inventory,
    /// The versions that the inventory was listed at, and those up to which events have been taken.
    listed: Vec<u64>,
    reached: Vec<u64>,
    sent: BTreeMap<Key, Workload>,
    out: mpsc::Sender<Result<WatchEvent>>,
}

fn numbers<'a>(versions: impl Iterator<Item = &'a str>) -> Option<Vec<u64>> {
    versions.map(|text| text.parse().ok()).collect::<Option<Vec<_>>>().filter(|all| all.len() == Collection::ALL.len())
}

pub(crate) async fn watch(
    client: Client,
    request: WatchRequest,
    permit: OwnedSemaphorePermit,
) -> Result<ReceiverStream<Result<WatchEvent>>> {
    let WatchRequest { namespace, name, resume_token } = request;
    let resumed = (!resume_token.is_empty()).then(|| numbers(resume_token.split('.')));
    let resumed =
        resumed.map(|it| it.ok_or_else(|| invalid_field("resume_token", "is not one of this API's"))).transpose()?;
    let (names, mut inventory) = (Vec::from_iter(Some(&*name).filter(|name| !name.is_empty())), Inventory::default());
    let versions = inventory.read(&client, &Collection::ALL, &namespace, &names).await.map_err(from_cluster)?;
    let listed = numbers(versions.iter().map(String::as_str))
        .ok_or_else(|| tonic::Status::internal("a version is no number"))?;
    let first = if resumed.is_some() { BTreeSet::new() } else { inventory.0.keys().cloned().collect() };

    let (reached, (news, inbox), mut watches) = (resumed.unwrap_or(listed.clone()), mpsc::channel(64), JoinSet::new());
    for (collection, version) in Collection::ALL.into_iter().zip(&reached) {
        watches.spawn(follow(
            client.clone(),
            collection,
            collection.selecting(&namespace, &names),
            *version,
            news.clone(),
        ));
    }
    let (out, events) = mpsc::channel(16);
    let stream = Stream { inventory, listed, reached, sent: BTreeMap::new(), out: out.clone() };
    tokio::spawn(async move {
        let _held = (permit, watches);
        tokio::select! {
            _ = stream.run(first, inbox) => {}
            () = out.closed() => {}
        }
    });
    Ok(ReceiverStream::new(events))
}

/// A watch that ends is opened again, and so its caller is authorised again.
async fn follow(client: Client, collection: Collection, path: String, mut version: u64, news: mpsc::Sender<News>) {
    let outcome: std::result::Result<(), Error> = async {
        loop {
            let url = format!("{path}&watch=1&allowWatchBookmarks=true&timeoutSeconds=600&resourceVersion={version}");
            let (mut events, mut batch) = (Events::open(&client, Request::get(url)).await?, Vec::new());
            while events
                .read(|kind, object| {
                    let part: Part = decode(object)?;
                    version = part.metadata.resource_version.parse().unwrap_or(version);
                    let change = match kind {
                        "BOOKMARK" => Change::Bookmark,
                        "DELETED" => Change::Delete(part),
                        _ => Change::Put(part),
                    };
                    batch.push((collection, version, change));
                    Ok(())
                })
                .await?
            {
                let _ = news.send(Ok(std::mem::take(&mut batch))).await;
            }
            tokio::time::sleep(BEFORE_REOPENING).await;
        }
    }
    .await;
    let _ = news.send(outcome.map(|()| Vec::new())).await;
}

impl Stream {
    async fn run(mut self, first: BTreeSet<Key>, mut inbox: mpsc::Receiver<News>) -> Option<()> {
        for workload in first.into_iter().filter_map(|key| self.news_of(key, false)).collect::<Vec<_>>() {
            self.send(Some(workload), false).await?;
        }
        self.send(None, true).await?;
        let mut batches = Vec::new();
        while inbox.recv_many(&mut batches, 64).await > 0 {
            let changes = match batches.drain(..).collect::<std::result::Result<Vec<_>, _>>() {
                Ok(changes) => changes.into_iter().flatten(),
                Err(error) => return self.out.send(Err(from_cluster(error))).await.ok(),
            };
            let (mut changed, mut has_bookmark) = (BTreeMap::<Key, bool>::new(), false);
            for (collection, version, change) in changes {
                let is_new = version > self.listed[collection as usize];
                self.reached[collection as usize] = version;
                match change {
                    Change::Bookmark => has_bookmark = true,
                    Change::Put(part) => {
                        changed.entry(owner(&part.metadata)).or_default();
                        is_new.then(|| self.inventory.put(collection, part));
                    }
                    Change::Delete(part) => {
                        *changed.entry(owner(&part.metadata)).or_default() |= collection == Collection::Workloads;
                        is_new.then(|| self.inventory.remove(collection, &part.metadata));
                    }
                }
            }
            let workloads: Vec<_> =
                changed.into_iter().filter_map(|(key, deleted)| self.news_of(key, deleted)).collect();
            let (count, pods) = (workloads.len(), workloads.iter().map(|it| it.pods.len() as u32).sum::<u32>());
            for (workload, number) in workloads.into_iter().zip(1..) {
                self.send(Some(workload), number == count).await?;
            }
            if count == 0 && has_bookmark {
                self.send(None, true).await?;
            }
            tokio::time::sleep(REST_PER_POD * pods).await;
        }
        None
    }

    /// A workload as it is now, unless the caller knows that.
    fn news_of(&mut self, key: Key, deleted: bool) -> Option<Workload> {
        let Some(now) = self.inventory.0.get(&key).and_then(|parts| parts.workload()) else {
            let unseen =
                || Workload { namespace: key.namespace.to_string(), name: key.name.to_string(), ..Workload::default() };
            let last = self.sent.remove(&key).or_else(|| deleted.then(unseen))?;
            return Some(Workload { phase: Phase::Cancelled.into(), message: String::new(), ..last });
        };
        self.sent.insert(key, now.clone()).is_none_or(|before| before != now).then_some(now)
    }

    async fn send(&self, workload: Option<Workload>, with_token: bool) -> Option<()> {
        let versions: Vec<_> = self.reached.iter().filter(|_| with_token).map(u64::to_string).collect();
        self.out.send(Ok(WatchEvent { workload, resume_token: versions.join(".") })).await.ok()
    }
}
