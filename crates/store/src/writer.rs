//! The one thread that writes to sled. Requests that arrive during a sync share the next one.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;

use tokio::sync::{mpsc, oneshot};

use crate::disk::Disk;
use crate::state::State;
use crate::{Entry, Event, Shared, Write, WriteError};

const LARGEST_BATCH: usize = 256;

type Reply = oneshot::Sender<Result<Event, WriteError>>;

pub(crate) struct Writer {
    requests: mpsc::Sender<(Write, Reply)>,
    /// Dropped after `requests`, whose closing ends the thread.
    _thread: JoinOnDrop,
}

impl Writer {
    pub(crate) fn start(disk: Disk, shared: Arc<Shared>) -> Self {
        let (requests, inbox) = mpsc::channel(4 * LARGEST_BATCH);
        Self { requests, _thread: JoinOnDrop(Some(std::thread::spawn(move || run(disk, &shared, inbox)))) }
    }

    pub(crate) async fn write(&self, write: Write) -> Result<Event, WriteError> {
        let stopped = || WriteError::Unanswered("its writer has stopped".into());
        let (reply, outcome) = oneshot::channel();
        self.requests.send((write, reply)).await.map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }
}

fn run(mut disk: Disk, shared: &Shared, mut inbox: mpsc::Receiver<(Write, Reply)>) {
    let mut requests = Vec::new();
    // After a failure, what the disk holds is unknown.
    while shared.failure.get().is_none() && inbox.blocking_recv_many(&mut requests, LARGEST_BATCH) > 0 {
        let [may_create, may_write] =
            disk.has_room_for(requests.iter().filter_map(|(it, _)| it.value.as_ref()).map(Vec::len).sum());
        let is_too_much = |(write, _): &mut (Write, Reply)| {
            !may_write || (!may_create && write.expected.is_none() && shared.state.read().get(&write.key).is_none())
        };
        requests.extract_if(.., is_too_much).for_each(|(_, reply)| _ = reply.send(Err(WriteError::Full)));
        let decided = decide(&shared.state.read(), requests.drain(..));
        let events: Vec<Event> = decided.iter().filter_map(|(_, event)| event.clone()).collect();
        let outcome = match events.is_empty() {
            true => Ok(()),
            false => disk.commit(&events).map(|()| shared.apply(events)).map_err(|error| shared.fail(error)),
        };
        // Conflicts wait for the commit too, so that a caller who retries reads what it lost to.
        for (reply, event) in decided {
            let _ = reply.send(outcome.clone().and(event.ok_or(WriteError::Conflict)));
        }
    }
}

/// Gives each request its event, or `None` on a conflict, as if the requests ran one by one.
fn decide(state: &State, requests: impl Iterator<Item = (Write, Reply)>) -> Vec<(Reply, Option<Event>)> {
    let mut revision = state.revision();
    let mut written: HashMap<Arc<str>, Option<Arc<Entry>>> = HashMap::new();
    requests
        .map(|(Write { key, expected, value, guard }, reply)| {
            let current = |key: &str| written.get(key).cloned().unwrap_or_else(|| state.get(key).cloned());
            let before = current(&key);
            if before.as_ref().map(|entry| entry.revision) != expected
                || (before.is_none() && value.is_none())
                || guard.is_some_and(|guard| current(&guard.key) != Some(guard))
            {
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
