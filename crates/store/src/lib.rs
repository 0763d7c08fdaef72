//! Revisioned objects with watch, kept in memory and made durable on sled.
//!
//! # Guarantees
//!
//! - Every write gets the next revision of one counter, which never moves back, even across restarts.
//! - A write is synced to disk before its caller, a reader or a watcher can see it.
//! - Watchers read a shared, bounded history at their own pace, so none can slow a writer.
//! - Dropping a [`Store::write`] future does not cancel the write: it happens whole or not at all.

mod disk;
mod state;
mod watch;
mod writer;

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;

pub use crate::disk::Record;
use crate::state::State;
pub use crate::watch::Watcher;
use crate::writer::Writer;

/// The position of a write in the store's history.
pub type Revision = u64;

/// One version of one key.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    /// The key.
    pub key: Arc<str>,
    /// The write that made this version.
    pub revision: Revision,
    /// The value, which the store does not interpret.
    pub value: Record,
}

impl Entry {
    /// A version that need not be in any store.
    pub fn new(key: Arc<str>, revision: Revision, value: &[u8]) -> Self {
        Self { key, revision, value: Record::new(revision, value) }
    }
}

/// What one write did. At least one of `before` and `after` is set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The write's revision.
    pub revision: Revision,
    /// The key written.
    pub key: Arc<str>,
    /// The version replaced, unless the key was created.
    pub before: Option<Arc<Entry>>,
    /// The version written, unless the key was deleted.
    pub after: Option<Arc<Entry>>,
}

/// Which keys to list, and as of when.
#[derive(Clone, Copy, Debug, Default)]
pub struct Range<'a> {
    /// Only keys that start with this.
    pub prefix: &'a str,
    /// Only keys that sort after this.
    pub after: Option<&'a str>,
    /// The revision to read at; the newest if unset.
    pub at: Option<Revision>,
    /// The most entries to return.
    pub limit: Option<usize>,
}

/// Entries in key order, all as of one revision.
#[derive(Debug)]
pub struct Page {
    /// The revision read at.
    pub revision: Revision,
    /// The entries.
    pub entries: Vec<Arc<Entry>>,
    /// How many entries of the range the limit left out.
    pub remaining: usize,
}

/// Why a store did not open.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum OpenError {
    #[error("the store in {0} is locked by another process")]
    Locked(PathBuf),
    #[error("the store in {0} has a format that this version of Muster cannot read; run a newer one")]
    UnknownFormat(PathBuf),
    #[error("cannot open the store in {0}: {1}; restore the folder from a backup, or move it away to start empty")]
    Unreadable(PathBuf, sled::Error),
}

/// Why a revision cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ReadError {
    #[error("too old resource version: {requested} ({oldest})")]
    Compacted { requested: Revision, oldest: Revision },
    #[error("Too large resource version: {requested}, current: {current}")]
    Future { requested: Revision, current: Revision },
}

/// Why a write did not happen.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// The compare of compare-and-swap failed.
    #[error("the key is not at the expected revision")]
    Conflict,
    /// The disk failed. What it holds is unknown, so every later write fails too, until the store is reopened.
    #[error("the store cannot write: {0}")]
    Disk(String),
}

/// Memory limits of a store.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of the history that watches resume from and later pages are read from. The last two seconds of
    /// writes may take twice as much, and the latest commit is kept whatever its size.
    pub history_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { history_bytes: 16 << 20 }
    }
}

/// A handle to an open store. The last one dropped closes it.
#[derive(Clone)]
pub struct Store {
    state: Arc<RwLock<State>>,
    writer: Arc<Writer>,
}

impl Store {
    /// Opens the store in `folder`, or creates it there.
    pub fn open(folder: &Path, limits: Limits) -> Result<Self, OpenError> {
        let (disk, revision, entries) = disk::Disk::open(folder)?;
        let state = Arc::new(RwLock::new(State::new(revision, entries, limits)));
        let writer = Arc::new(Writer::start(disk, Arc::clone(&state)));
        Ok(Self { state, writer })
    }

    /// The revision of the latest write.
    pub fn revision(&self) -> Revision {
        self.state.read().revision()
    }

    /// The current version of `key`.
    pub fn get(&self, key: &str) -> Option<Arc<Entry>> {
        self.state.read().get(key).cloned()
    }

    /// Reads a range of keys at one revision.
    pub fn list(&self, range: Range<'_>) -> Result<Page, ReadError> {
        self.state.read().list(range)
    }

    /// Sets `key` to `value`, or deletes it given `None`, if it is at revision `expected` (`None`: absent).
    pub async fn write(
        &self,
        key: &str,
        expected: Option<Revision>,
        value: Option<Vec<u8>>,
    ) -> Result<Event, WriteError> {
        self.writer.submit(key.into(), expected, value).await
    }

    /// Why every write fails until the store is reopened, if the disk has failed.
    pub fn failure(&self) -> Option<&WriteError> {
        self.writer.failure()
    }

    /// Follows the writes after revision `after` to keys that start with `prefix`.
    pub fn watch(&self, prefix: &str, after: Revision) -> Watcher {
        Watcher::new(Arc::clone(&self.state), self.writer.commits(), prefix, after)
    }
}
