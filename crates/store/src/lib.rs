//! Revisioned objects with watch, kept in memory and made durable on sled or on etcd.
//!
//! # Guarantees
//!
//! - Every write gets a higher revision than any before it, even across restarts and restores.
//! - A write is durable before its caller, a reader or a watcher can see it.
//! - After [`Store::catch_up`], a reader sees every write that any process has had acknowledged.
//! - Watchers read a shared, bounded history at their own pace, so none can slow a writer.
//! - A write happens whole or not at all, even if its future is dropped.

mod backup;
mod disk;
mod error;
mod etcd;
mod state;
mod watch;
mod writer;

#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::RwLock;
use tokio::sync::SetOnce;

pub use crate::backup::Backup;
use crate::disk::Disk;
pub use crate::disk::Record;
pub use crate::error::{OpenError, ReadError, WriteError};
pub use crate::etcd::Etcd;
use crate::etcd::Replica;
use crate::state::State;
pub use crate::watch::Watcher;
use crate::writer::Writer;

/// The version of the layouts on sled and etcd, and of a backup.
const FORMAT: &str = "1";
/// Stands in its place until a restore is complete.
const RESTORING: &str = "restoring";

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

/// Where a store is.
#[derive(Clone)]
pub enum Location {
    /// On sled, for one process at a time.
    Folder(PathBuf),
    /// On etcd, for any number.
    Etcd(Etcd),
}

impl Location {
    /// Opens the store, or creates it.
    pub async fn open(&self, limits: Limits) -> Result<Store, OpenError> {
        self.open_or(true, limits).await
    }

    /// Opens the store, which must exist.
    pub async fn open_existing(&self) -> Result<Store, OpenError> {
        self.open_or(false, Limits::default()).await
    }

    async fn open_or(&self, may_create: bool, limits: Limits) -> Result<Store, OpenError> {
        let (backend, shared) = match self {
            Self::Folder(folder) => {
                let (disk, contents) = Disk::open(folder, may_create)?;
                let shared = Shared::new(contents, limits);
                (Backend::Sled(Writer::start(disk, Arc::clone(&shared))), shared)
            }
            Self::Etcd(etcd) => {
                Replica::open(etcd, may_create, limits).await.map(|(it, shared)| (Backend::Etcd(it), shared))?
            }
        };
        Ok(Store { shared, backend: Arc::new(backend) })
    }

    /// Makes a store of the backup here. Unless it is to `replace` it, whatever is here already must be empty.
    pub async fn restore(&self, backup: &Backup, replace: bool) -> Result<(), OpenError> {
        if !replace {
            match self.open_existing().await {
                Ok(store) if !store.everything().entries.is_empty() => {
                    return Err(OpenError::Occupied(self.to_string()));
                }
                Ok(_) | Err(OpenError::Absent(_) | OpenError::Unfinished(_)) => {}
                Err(error) => return Err(error),
            }
        }
        match self {
            Self::Folder(folder) => Disk::restore(folder, backup),
            Self::Etcd(etcd) => etcd.restore(backup).await,
        }
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Etcd(etcd) => etcd.place().fmt(f),
        }
    }
}

/// A handle to an open store. The last one dropped closes it.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    backend: Arc<Backend>,
}

enum Backend {
    Sled(Writer),
    Etcd(Replica),
}

struct Write {
    key: Arc<str>,
    expected: Option<Revision>,
    value: Option<Vec<u8>>,
    guard: Option<Arc<Entry>>,
}

/// What a backend holds when it is opened.
struct Contents {
    identity: String,
    revision: Revision,
    entries: Vec<Entry>,
}

/// What a backend keeps up to date, and readers read.
struct Shared {
    identity: String,
    state: RwLock<State>,
    commits: tokio::sync::watch::Sender<()>,
    failure: SetOnce<String>,
}

impl Shared {
    fn new(Contents { identity, revision, entries }: Contents, limits: Limits) -> Arc<Self> {
        let state = State::new(revision, entries, limits).into();
        Arc::new(Self { identity, state, commits: Default::default(), failure: SetOnce::new() })
    }

    fn revision(&self) -> Revision {
        self.state.read().revision()
    }

    fn apply(&self, commit: Vec<Event>) {
        self.state.write().apply(commit, Instant::now());
        self.commits.send_replace(());
    }

    fn fail(&self, why: impl ToString) -> WriteError {
        let _ = self.failure.set(why.to_string());
        WriteError::Unanswered(why.to_string())
    }
}

fn new_identity() -> String {
    uuid::Uuid::new_v4().to_string()
}

impl Store {
    /// Chosen at random when the store was created. It tells the store that a cluster expects from any other.
    pub fn identity(&self) -> &str {
        &self.shared.identity
    }

    /// Waits until every write so far, by any process, can be read here.
    pub async fn catch_up(&self) -> Result<(), WriteError> {
        match &*self.backend {
            Backend::Sled(_) => Ok(()),
            Backend::Etcd(replica) => replica.catch_up().await,
        }
    }

    /// The revision of the latest write.
    pub fn revision(&self) -> Revision {
        self.shared.revision()
    }

    /// The current version of `key`.
    pub fn get(&self, key: &str) -> Option<Arc<Entry>> {
        self.shared.state.read().get(key).cloned()
    }

    /// Reads a range of keys at one revision.
    pub fn list(&self, range: Range<'_>) -> Result<Page, ReadError> {
        self.shared.state.read().list(range)
    }

    fn everything(&self) -> Page {
        self.shared.state.read().everything()
    }

    /// Copies all of it, as of one revision. Writes go on meanwhile.
    pub fn backup(&self) -> Backup {
        let Page { revision, entries, .. } = self.everything();
        let values = entries.iter().map(|entry| (entry.key.to_string(), entry.value.to_vec())).collect();
        Backup { format: FORMAT.into(), identity: self.identity().into(), revision, values }
    }

    /// Sets `key` to `value`, or deletes it given `None`, if it is at revision `expected` (`None`: absent).
    pub async fn write(
        &self,
        key: &str,
        expected: Option<Revision>,
        value: Option<Vec<u8>>,
    ) -> Result<Event, WriteError> {
        self.write_while(None, key, expected, value).await
    }

    /// The same, but only while `guard` is the current version of its own key.
    pub async fn write_while(
        &self,
        guard: Option<Arc<Entry>>,
        key: &str,
        expected: Option<Revision>,
        value: Option<Vec<u8>>,
    ) -> Result<Event, WriteError> {
        let write = Write { key: key.into(), expected, value, guard };
        match &*self.backend {
            Backend::Sled(writer) => writer.write(write).await,
            Backend::Etcd(replica) => Box::pin(replica.write(write)).await,
        }
    }

    /// Waits until the store is of no more use without being opened again, and says why.
    pub async fn failure(&self) -> &str {
        self.shared.failure.wait().await
    }

    /// Follows the writes after revision `after` to keys that start with `prefix`.
    pub fn watch(&self, prefix: &str, after: Revision) -> Watcher {
        Watcher::new(Arc::clone(&self.shared), prefix, after)
    }
}
