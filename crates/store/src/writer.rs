//! The one thread that writes. Requests that arrive during a sync share the next one.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Instant;

use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot, watch};

use crate::disk::Disk;
use crate::state::State;
use crate::{Entry, Event, Revision, WriteError};

const LARGEST_BATCH: usize = 256;

struct Request {
    key: Arc<str>,
    expected: Option<Revision>,
    value: Option<Vec<u8>>,
    reply: Reply,
}

type Reply = oneshot::Sender<Result<Event, WriteError>>;

pub(crate) struct Writer {
    requests: mpsc::Sender<Request>,
    commits: watch::Receiver<()>,
    failure: Arc<OnceLock<WriteError>>,
    /// Dropped after `requests`, whose closing ends the thread.
    _thread: JoinOnDrop,
}

impl Writer {
    pub(crate) fn start(disk: Disk, state: Arc<RwLock<State>>) -> Self {
        let (requests, inbox) = mpsc::channel(4 * LARGEST_BATCH);
        let (announce, commits) = watch::channel(());
        let failure = Arc::new(OnceLock::new());
        let thread = std::thread::spawn({
            let failure = Arc::clone(&failure);
            move || run(disk, &state, inbox, &announce, &failure)
        });
        Self { requests, commits, failure, _thread: JoinOnDrop(Some(thread)) }
    }

    pub(crate) fn failure(&self) -> Option<&WriteError> {
        self.failure.get()
    }

    pub(crate) fn commits(&self) -> watch::Receiver<()> {
        self.commits.clone()
    }

    pub(crate) async fn submit(
        &self,
        key: Arc<str>,
        expected: Option<Revision>,
        value: Option<Vec<u8>>,
    ) -> Result<Event, WriteError> {
        let stopped = || WriteError::Disk("its writer has stopped".into());
        let (reply, outcome) = oneshot::channel();
        self.requests.send(Request { key, expected, value, reply }).await.map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }
}

fn run(
    mut disk: Disk,
    state: &RwLock<State>,
    mut inbox: mpsc::Receiver<Request>,
    announce: &watch::Sender<()>,
    failure: &OnceLock<WriteError>,
) {
    let mut requests = Vec::new();
    while inbox.blocking_recv_many(&mut requests, LARGEST_BATCH) > 0 {
        let decided = decide(&state.read(), requests.drain(..));
        let events: Vec<Event> = decided.iter().filter_map(|(_, event)| event.clone()).collect();
        if failure.get().is_none() && !events.is_empty() {
            match disk.commit(&events) {
                Ok(()) => {
                    state.write().apply(events, Instant::now());
                    announce.send_replace(());
                }
                Err(error) => {
                    tracing::error!(%error, "the store cannot write; restart once the disk is sound");
                    failure.get_or_init(|| WriteError::Disk(error.to_string()));
                }
            }
        }
        // Conflicts wait for the commit too, so that a caller who retries reads what it lost to.
        for (reply, event) in decided {
            let _ = reply.send(failure.get().cloned().map_or_else(|| event.ok_or(WriteError::Conflict), Err));
        }
    }
}

/// Gives each request its event, or `None` on a conflict, as if the requests ran one by one.
fn decide(state: &State, requests: impl Iterator<Item = Request>) -> Vec<(Reply, Option<Event>)> {
    let mut revision = state.revision();
    let mut written: HashMap<Arc<str>, Option<Arc<Entry>>> = HashMap::new();
    requests
        .map(|Request { key, expected, value, reply }| {
            let before = written.get(&key).cloned().unwrap_or_else(|| state.get(&key).cloned());
            if before.as_ref().map(|entry| entry.revision) != expected || (before.is_none() && value.is_none()) {
                return (reply, None);
            }
            revision += 1;
            let key = before.as_ref().map_or(key, |entry| Arc::clone(&entry.key));
            let after = value.map(|value| Arc::new(Entry::new(Arc::clone(&key), revision, &value)));
            written.insert(Arc::clone(&key), after.clone());
            (reply, Some(Event { revision, key, before, after }))
        })
        .collect()
}

/// Makes sure that sled has let go of its lock by the time the store is dropped.
struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}
