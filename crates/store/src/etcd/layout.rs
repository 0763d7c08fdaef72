//! The layout on etcd, below a prefix.
//!
//! | Key | Value |
//! |---|---|
//! | `meta/format` | [`FORMAT`], or [`RESTORING`] |
//! | `meta/identity` | The store's identity |
//! | `meta/offset` | What to add to etcd's revisions, in decimal. It lets a restore move them forward |
//! | `meta/head` | Nothing. Every write touches it, so it tells a replica how far it has to be |
//! | `entries/` and an entry's key | Its value |

use tonic::Status;

use super::link::Link;
use super::wire::{KeyValue, RequestOp};
use crate::{Backup, Contents, Entry, FORMAT, OpenError, RESTORING, Revision};

pub(super) const META: &str = "meta/";
pub(super) const HEAD: &str = "meta/head";
pub(super) const ENTRIES: &str = "entries/";
const FORMAT_KEY: &str = "meta/format";
const IDENTITY_KEY: &str = "meta/identity";
const OFFSET_KEY: &str = "meta/offset";
/// etcd takes 128 operations and 1.5 MiB in a transaction.
const MOST_PUTS: usize = 100;
const MOST_BYTES: usize = 1 << 20;

pub(super) struct Loaded {
    pub contents: Contents,
    pub offset: Revision,
    /// etcd's own revision.
    pub read_at: i64,
}

pub(super) fn entry(link: &Link, pair: &KeyValue, offset: Revision) -> Option<Entry> {
    let key = link.name_of(pair).strip_prefix(ENTRIES)?;
    Some(Entry::new(key.into(), pair.mod_revision as Revision + offset, &pair.value))
}

pub(super) fn unusable(place: &str, status: &Status) -> OpenError {
    let cause = std::iter::successors(std::error::Error::source(status), |error| error.source()).last();
    OpenError::Unusable(place.into(), cause.map_or(status.message().into(), ToString::to_string))
}

pub(super) async fn load(link: &Link, place: &str, may_create: bool) -> Result<Loaded, OpenError> {
    let failed = |status| unusable(place, &status);
    if may_create && link.get(HEAD).await.map_err(failed)?.is_none() {
        let creation = seal(link, &crate::new_identity(), 0);
        link.commit(&[(FORMAT_KEY, 0), (IDENTITY_KEY, 0)], creation).await.map_err(failed)?;
    }
    let (meta, read_at) = link.list(META, 0).await.map_err(failed)?;
    let damaged = |key| OpenError::Damaged(place.into(), format!("it has no {key}"));
    let find = |key| meta.iter().find(|pair| link.name_of(pair) == key).ok_or_else(|| damaged(key));
    let text = |key| find(key).map(|pair| String::from_utf8_lossy(&pair.value));
    match text(FORMAT_KEY).as_deref() {
        Ok(FORMAT) => {}
        Ok(RESTORING) => return Err(OpenError::Unfinished(place.into())),
        Ok(_) => return Err(OpenError::UnknownFormat(place.into())),
        Err(_) if meta.is_empty() => return Err(OpenError::Absent(place.into())),
        Err(_) => return Err(damaged(FORMAT_KEY)),
    }
    let offset = text(OFFSET_KEY)?.parse().map_err(|_| damaged(OFFSET_KEY))?;
    let (identity, revision) = (text(IDENTITY_KEY)?.into(), find(HEAD)?.mod_revision as Revision + offset);
    let (pairs, _) = link.list(ENTRIES, read_at).await.map_err(failed)?;
    let entries = pairs.into_iter().filter_map(|pair| entry(link, &pair, offset)).collect();
    Ok(Loaded { contents: Contents { identity, revision, entries }, offset, read_at })
}

pub(super) async fn restore(link: &Link, backup: &Backup) -> Result<(), Status> {
    // etcd checks the size of a transaction before its condition, which here never holds.
    if let Some((key, value)) = backup.values.iter().max_by_key(|(_, value)| value.len()) {
        let trial = link.commit(&[(FORMAT_KEY, -1)], vec![link.put(&[ENTRIES, key].concat(), value.clone())]).await;
        trial.map_err(|status| Status::aborted(format!("it does not take {key}: {}", status.message())))?;
    }
    let clearing = vec![link.put(FORMAT_KEY, RESTORING), link.delete(HEAD), link.delete_all(ENTRIES)];
    let began = link.commit(&[], clearing).await?.unwrap_or_default();
    let commit = async |puts| {
        let done = link.commit(&[(FORMAT_KEY, began)], puts).await?;
        done.map(drop).ok_or_else(|| Status::aborted("another restore has begun"))
    };
    let (mut puts, mut bytes) = (Vec::new(), 0);
    for (key, value) in &backup.values {
        if puts.len() == MOST_PUTS || bytes + value.len() > MOST_BYTES {
            commit(std::mem::take(&mut puts)).await?;
            bytes = 0;
        }
        bytes += value.len();
        puts.push(link.put(&[ENTRIES, key].concat(), value.clone()));
    }
    commit(puts).await?;
    commit(seal(link, &backup.identity, backup.fresh_revision())).await
}

fn seal(link: &Link, identity: &str, offset: Revision) -> Vec<RequestOp> {
    let meta = [(FORMAT_KEY, FORMAT), (IDENTITY_KEY, identity), (OFFSET_KEY, &offset.to_string()), (HEAD, "")];
    meta.map(|(key, value)| link.put(key, value)).into()
}
