//! What can go wrong.

use crate::Revision;

/// Why a store did not open, or was not restored. Each names where the store is.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum OpenError {
    #[error("the store in {0} is locked by another process")]
    Locked(String),
    #[error("the store in {0} has a format that this version of Muster cannot read; run a newer one")]
    UnknownFormat(String),
    #[error("the store in {0} is damaged: {1}; put a backup there with `muster restore --replace`")]
    Damaged(String, String),
    #[error("a restore into {0} has not finished; run `muster restore` again")]
    Unfinished(String),
    #[error("there is a store in {0} already; give --replace to lose what it holds")]
    Occupied(String),
    #[error("there is no store in {0}")]
    Absent(String),
    #[error("cannot use the store in {0}: {1}")]
    Unusable(String, String),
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

/// Why a write did not happen, or may not have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WriteError {
    /// The compare of compare-and-swap failed.
    #[error("the key is not at the expected revision")]
    Conflict,
    /// Nothing was written. Writes work again once there is room.
    #[error("the store has no room left")]
    Full,
    /// Nothing was written.
    #[error("etcd takes no object of this size")]
    TooLarge,
    /// The write may have happened.
    #[error("the store does not answer: {0}")]
    Unanswered(String),
}
