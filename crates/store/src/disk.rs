//! The layout on sled, and the syncs and checks that sled leaves out.
//!
//! | Key | Value |
//! |---|---|
//! | `format` | [`FORMAT`], or [`RESTORING`] |
//! | `identity` | The store's identity |
//! | `head` | The latest revision, and the wrapping sum of the entries' revisions |
//! | `/` and an entry's key | Its revision, then its value |
//!
//! Numbers take 8 bytes, big-endian. Given a damaged log, sled opens with whatever it could read. So the sum shows
//! whether an entry is missing or stale, and the file `acknowledged`, beside sled's own, whether the end is.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::{Backup, Contents, Entry, Event, FORMAT, OpenError, RESTORING, Revision};

const FORMAT_KEY: &str = "format";
const IDENTITY_KEY: &str = "identity";
const HEAD_KEY: &str = "head";
const ENTRY_PREFIX: &[u8] = b"/";
const LOCK: &str = "lock";
/// Clients read a resource version of 0 as "any".
const FIRST_REVISION: Revision = 1;
/// Every value is in memory anyway, and sled shares it for as long as it keeps the page. A page that it dropped and
/// read again would be a second copy.
const CACHE_BYTES: u64 = 1 << 40;
/// sled does not get over a failed write, so writes stop while there is still room for its own. Creates stop
/// first, so that what is there can still be finished and deleted.
const RESERVE_BYTES: [u64; 2] = [32 << 20, 8 << 20];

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
    acknowledged: File,
    sum: u64,
    blobs: PathBuf,
    synced_blobs: HashSet<OsString>,
    /// Held until after `db` is dropped.
    _lock: File,
}

impl Disk {
    pub(crate) fn open(folder: &Path, may_create: bool) -> Result<(Self, Contents), OpenError> {
        let place = || folder.display().to_string();
        if !may_create && !folder.join("db").exists() {
            return Err(OpenError::Absent(place()));
        }
        let failed = |error| explain(folder, error);
        let mut disk = Self::open_sled(folder, lock(folder)?).map_err(failed)?;
        if disk.db.is_empty() && disk.last_acknowledged() == 0 {
            disk.seal(&crate::new_identity(), FIRST_REVISION).map_err(failed)?;
        }
        match disk.db.get(FORMAT_KEY).map_err(failed)? {
            Some(format) if format == RESTORING => Err(OpenError::Unfinished(place())),
            Some(format) if format != FORMAT => Err(OpenError::UnknownFormat(place())),
            _ => disk.load().map_err(failed).map(|contents| (disk, contents)),
        }
    }

    pub(crate) fn restore(folder: &Path, backup: &Backup) -> Result<(), OpenError> {
        let lock = lock(folder)?;
        let restore = || {
            for entry in fs::read_dir(folder)?.filter_ok(|entry| entry.file_name() != LOCK) {
                let path = entry?.path();
                if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
            }
            let (mut disk, revision) = (Self::open_sled(folder, lock)?, backup.fresh_revision());
            disk.db.insert(FORMAT_KEY, RESTORING)?;
            for (key, value) in &backup.values {
                disk.db.insert([ENTRY_PREFIX, key.as_bytes()].concat(), Record::new(revision, value).0)?;
            }
            disk.sum = revision.wrapping_mul(backup.values.len() as u64);
            disk.seal(&backup.identity, revision)
        };
        restore().map_err(|error| explain(folder, error))
    }

    fn open_sled(folder: &Path, lock: File) -> sled::Result<Self> {
        let db = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).open()?;
        let (log, blobs) = (File::open(folder.join("db"))?, folder.join("blobs"));
        let acknowledged =
            File::options().read(true).write(true).create(true).truncate(false).open(folder.join("acknowledged"))?;
        let mut disk = Self { db, log, acknowledged, sum: 0, blobs, synced_blobs: HashSet::new(), _lock: lock };
        disk.sync()?;
        for created in [&folder.join("conf"), folder, &folder.join("..")] {
            File::open(created)?.sync_all()?;
        }
        Ok(disk)
    }

    /// Makes what has been written so far a store that opens.
    fn seal(&mut self, identity: &str, revision: Revision) -> sled::Result<()> {
        let mut batch = sled::Batch::default();
        batch.insert(FORMAT_KEY, FORMAT);
        batch.insert(IDENTITY_KEY, identity);
        self.apply(batch, revision)
    }

    fn last_acknowledged(&self) -> Revision {
        let mut bytes = [0; size_of::<Revision>()];
        self.acknowledged.read_exact_at(&mut bytes, 0).map_or(0, |()| Revision::from_be_bytes(bytes))
    }

    fn load(&mut self) -> sled::Result<Contents> {
        let required = |key| sled::Result::Ok(self.db.get(key)?.ok_or_else(|| damage(format!("it has no {key}")))?);
        let (head, identity) = (required(HEAD_KEY)?, text(&required(IDENTITY_KEY)?)?.to_owned());
        let entries = self.db.scan_prefix(ENTRY_PREFIX).map(|pair| {
            let (key, value) = pair?;
            Ok(Entry {
                key: text(&key[ENTRY_PREFIX.len()..])?.into(),
                revision: number(&value, 0)?,
                value: Record(value),
            })
        });
        let (revision, entries) = (number(&head, 0)?, entries.collect::<sled::Result<Vec<_>>>()?);
        self.sum = entries.iter().fold(0, |sum, entry| sum.wrapping_add(entry.revision));
        if revision < self.last_acknowledged() || self.sum != number(&head, 1)? {
            return Err(damage("writes that it acknowledged are missing".into()).into());
        }
        Ok(Contents { identity, revision, entries })
    }

    /// Whether there is room to create keys, and whether there is room to write at all.
    pub(crate) fn has_room_for(&self, bytes: usize) -> [bool; 2] {
        let free = rustix::fs::fstatvfs(&self.log).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        RESERVE_BYTES.map(|reserve| free > reserve + 4 * bytes as u64)
    }

    /// Writes all of `events` or none, and returns once they would survive a loss of power.
    pub(crate) fn commit(&mut self, events: &[Event]) -> sled::Result<()> {
        let mut batch = sled::Batch::default();
        for Event { key, before, after, .. } in events {
            let key = [ENTRY_PREFIX, key.as_bytes()].concat();
            match after {
                Some(entry) => batch.insert(key, &entry.value.0),
                None => batch.remove(key),
            }
            let [old, new] = [before, after].map(|entry| entry.as_ref().map_or(0, |entry| entry.revision));
            self.sum = self.sum.wrapping_sub(old).wrapping_add(new);
        }
        events.last().map_or(Ok(()), |last| self.apply(batch, last.revision))
    }

    fn apply(&mut self, mut batch: sled::Batch, revision: Revision) -> sled::Result<()> {
        batch.insert(HEAD_KEY, [revision, self.sum].map(u64::to_be_bytes).as_flattened());
        self.db.apply_batch(batch)?;
        self.sync()?;
        // It needs no sync of its own: after a loss of power it can only be too low.
        Ok(self.acknowledged.write_all_at(&revision.to_be_bytes(), 0)?)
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
fn lock(folder: &Path) -> Result<File, OpenError> {
    let lock = || {
        fs::create_dir_all(folder)?;
        let file = File::create(folder.join(LOCK))?;
        file.try_lock()?;
        Ok(file)
    };
    lock().map_err(|error: io::Error| explain(folder, error.into()))
}

fn explain(folder: &Path, error: sled::Error) -> OpenError {
    let place = folder.display().to_string();
    match error {
        sled::Error::Io(error) => match error.kind() {
            ErrorKind::WouldBlock => OpenError::Locked(place),
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof | ErrorKind::NotFound => {
                OpenError::Damaged(place, error.to_string())
            }
            _ => OpenError::Unusable(place, error.to_string()),
        },
        error => OpenError::Damaged(place, error.to_string()),
    }
}

fn damage(what: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}

fn text(bytes: &[u8]) -> io::Result<&str> {
    str::from_utf8(bytes).map_err(|error| damage(error.to_string()))
}

fn number(record: &[u8], index: usize) -> io::Result<u64> {
    let bytes = record.as_chunks().0.get(index).ok_or_else(|| damage("a record is cut short".into()))?;
    Ok(u64::from_be_bytes(*bytes))
}
