//! The layout on sled, and the syncs that sled leaves out.
//!
//! | Key | Value |
//! |---|---|
//! | `format` | [`FORMAT`] |
//! | `revision` | The latest revision, 8 bytes big-endian |
//! | `/` and an entry's key | Its revision, 8 bytes big-endian, then its value |

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::{Entry, Event, OpenError, Revision};

const FORMAT: &[u8] = b"1";
const FORMAT_KEY: &str = "format";
const REVISION_KEY: &str = "revision";
const ENTRY_PREFIX: &[u8] = b"/";
/// Clients read a resource version of 0 as "any".
const FIRST_REVISION: Revision = 1;
/// Every value is in memory anyway, and sled shares it for as long as it keeps the page. A page that it dropped and
/// read again would be a second copy.
const CACHE_BYTES: u64 = 1 << 40;

/// A value as sled holds it.
#[derive(Debug, PartialEq, Eq)]
pub struct Record(sled::IVec);

impl Record {
    pub(crate) fn new(revision: Revision, value: &[u8]) -> Self {
        Self([&revision.to_be_bytes(), value].concat().into())
    }
}

impl std::ops::Deref for Record {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[size_of::<Revision>()..]
    }
}

pub(crate) struct Disk {
    db: sled::Db,
    log: File,
    blobs: PathBuf,
    synced_blobs: HashSet<OsString>,
    /// Held until after `db` is dropped.
    _lock: File,
}

impl Disk {
    pub(crate) fn open(folder: &Path) -> Result<(Self, Revision, Vec<Entry>), OpenError> {
        let unreadable = |error: sled::Error| OpenError::Unreadable(folder.into(), error);
        let lock = lock(folder).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => OpenError::Locked(folder.into()),
            _ => unreadable(error.into()),
        })?;
        let disk = Self::open_sled(folder, lock).map_err(unreadable)?;
        if disk.db.get(FORMAT_KEY).map_err(unreadable)?.is_some_and(|format| format != FORMAT) {
            return Err(OpenError::UnknownFormat(folder.into()));
        }
        let (revision, entries) = disk.load().map_err(unreadable)?;
        Ok((disk, revision, entries))
    }

    fn open_sled(folder: &Path, lock: File) -> sled::Result<Self> {
        let db = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).open()?;
        if db.is_empty() {
            db.insert(FORMAT_KEY, FORMAT)?;
        }
        let log = File::open(folder.join("db"))?;
        let mut disk = Self { db, log, blobs: folder.join("blobs"), synced_blobs: HashSet::new(), _lock: lock };
        disk.sync()?;
        for created in [&folder.join("conf"), folder, &folder.join("..")] {
            File::open(created)?.sync_all()?;
        }
        Ok(disk)
    }

    fn load(&self) -> sled::Result<(Revision, Vec<Entry>)> {
        let revision = match self.db.get(REVISION_KEY)? {
            Some(bytes) => read_revision(&bytes)?,
            None => FIRST_REVISION,
        };
        let entries = self.db.scan_prefix(ENTRY_PREFIX).map(|pair| {
            let (key, value) = pair?;
            let key = str::from_utf8(&key[ENTRY_PREFIX.len()..]).map_err(io::Error::other)?;
            Ok(Entry { key: key.into(), revision: read_revision(&value)?, value: Record(value) })
        });
        Ok((revision, entries.collect::<sled::Result<_>>()?))
    }

    /// Writes all of `events` or none, and returns once they would survive a loss of power.
    pub(crate) fn commit(&mut self, events: &[Event]) -> sled::Result<()> {
        let mut batch = sled::Batch::default();
        for event in events {
            let (key, revision) = ([ENTRY_PREFIX, event.key.as_bytes()].concat(), event.revision.to_be_bytes());
            match &event.after {
                Some(entry) => batch.insert(key, &entry.value.0),
                None => batch.remove(key),
            }
            batch.insert(REVISION_KEY, &revision);
        }
        self.db.apply_batch(batch)?;
        self.sync()
    }

    /// On Linux sled's flush stops at `sync_file_range`, which reaches neither the drive's cache nor the
    /// file's metadata, and it never syncs the files that hold large pages.
    fn sync(&mut self) -> sled::Result<()> {
        self.db.flush()?;
        self.sync_new_blobs()?;
        Ok(self.log.sync_data()?)
    }

    fn sync_new_blobs(&mut self) -> io::Result<()> {
        let present: HashSet<OsString> =
            fs::read_dir(&self.blobs)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
        let mut added = false;
        for name in present.difference(&self.synced_blobs) {
            match File::open(self.blobs.join(name)) {
                Ok(blob) => blob.sync_data()?,
                Err(error) if error.kind() == ErrorKind::NotFound => continue, // sled has collected it
                Err(error) => return Err(error),
            }
            added = true;
        }
        if added {
            File::open(&self.blobs)?.sync_all()?;
        }
        self.synced_blobs = present;
        Ok(())
    }
}

/// sled locks its files too, but reports a clash only as text.
fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join("lock"))?;
    file.try_lock()?;
    Ok(file)
}

fn read_revision(record: &[u8]) -> io::Result<Revision> {
    record.first_chunk().copied().map(Revision::from_be_bytes).ok_or_else(|| io::Error::other("a record is cut short"))
}
