//! All of a store at one revision, and its file.
//!
//! The file is one protobuf message in gzip, whose checksum shows if it has been cut short or changed.

use std::io::{self, Read};
use std::time::SystemTime;

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use prost::Message;

use crate::{FORMAT, Revision};

/// All of a store at one revision.
#[derive(Clone, PartialEq, Message)]
pub struct Backup {
    #[prost(string, tag = "1")]
    pub(crate) format: String,
    /// The store's identity, which a restore keeps.
    #[prost(string, tag = "2")]
    pub identity: String,
    /// The revision that it was taken at.
    #[prost(uint64, tag = "3")]
    pub revision: Revision,
    /// The value of each key.
    #[prost(btree_map = "string, bytes", tag = "4")]
    pub values: std::collections::BTreeMap<String, Vec<u8>>,
}

impl Backup {
    /// The file.
    pub fn to_bytes(&self) -> io::Result<Vec<u8>> {
        let mut file = Vec::new();
        GzEncoder::new(&*self.encode_to_vec(), Compression::fast()).read_to_end(&mut file)?;
        Ok(file)
    }

    /// Reads the file, and checks it.
    pub fn read(file: impl Read) -> io::Result<Self> {
        let broken = |why: &dyn ToString| io::Error::other(format!("it is not a whole backup: {}", why.to_string()));
        let mut message = Vec::new();
        GzDecoder::new(file).read_to_end(&mut message).map_err(|error| broken(&error))?;
        match Self::decode(&*message).map_err(|error| broken(&error))? {
            backup if backup.identity.is_empty() => Err(broken(&"it names no store")),
            backup if backup.format != FORMAT => Err(io::Error::other("it needs a newer version of Muster")),
            backup => Ok(backup),
        }
    }

    /// Where a restored store counts on from. The store that was lost may have gone well past the backup, and its
    /// watchers must not find their revisions in use again. No store makes a write each microsecond.
    pub(crate) fn fresh_revision(&self) -> Revision {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        (now.as_micros() as Revision).max(self.revision + 1)
    }
}
