//! A cursor into the store's history.

use std::sync::Arc;

use tokio::sync::watch;

use crate::{Event, ReadError, Revision, Shared};

/// Bounds how long one read holds the lock.
const SCAN: usize = 512;

/// Follows the writes to one prefix, in order and without gaps.
pub struct Watcher {
    shared: Arc<Shared>,
    commits: watch::Receiver<()>,
    prefix: Box<str>,
    position: Revision,
    caught_up: bool,
}

impl Watcher {
    pub(crate) fn new(shared: Arc<Shared>, prefix: &str, after: Revision) -> Self {
        Self { commits: shared.commits.subscribe(), shared, prefix: prefix.into(), position: after, caught_up: true }
    }

    /// The revision up to which every event has been returned.
    pub fn position(&self) -> Revision {
        self.position
    }

    /// Whether the last events returned were all that there were at the time.
    pub fn is_caught_up(&self) -> bool {
        self.caught_up
    }

    /// Waits for one or more events, and fails once the watcher has fallen behind the history. Cancel-safe.
    pub async fn next(&mut self) -> Result<Vec<Arc<Event>>, ReadError> {
        loop {
            self.commits.mark_unchanged();
            let events = self.scan()?;
            if !events.is_empty() {
                return Ok(events);
            }
            if self.caught_up {
                let _ = self.commits.changed().await;
            }
        }
    }

    fn scan(&mut self) -> Result<Vec<Arc<Event>>, ReadError> {
        let state = self.shared.state.read();
        let mut events = Vec::new();
        for event in state.since(self.position)?.take(SCAN) {
            self.position = event.revision;
            if event.key.starts_with(&*self.prefix) {
                events.push(Arc::clone(event));
            }
        }
        self.caught_up = self.position == state.revision();
        Ok(events)
    }
}
