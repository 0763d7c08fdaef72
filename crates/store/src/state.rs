//! What readers see: the current entries, and enough history to look back.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::{EitherOrBoth, Itertools};

use crate::{Entry, Event, Limits, Page, Range, ReadError, Revision};

/// How long a burst may overfill the history, so that watchers who keep up get to read it.
const BURST_TIME: Duration = Duration::from_secs(2);
/// By how many times it may.
const BURST_FACTOR: usize = 2;

pub(crate) struct State {
    revision: Revision,
    entries: BTreeMap<Arc<str>, Arc<Entry>>,
    /// The revision just before the history.
    oldest: Revision,
    /// The latest events, ending at `revision`. On etcd their revisions have gaps.
    history: VecDeque<Arc<Event>>,
    history_bytes: usize,
    /// The time and first revision of each commit within `BURST_TIME` of the latest.
    recent_commits: VecDeque<(Instant, Revision)>,
    limits: Limits,
}

impl State {
    pub(crate) fn new(revision: Revision, entries: Vec<Entry>, limits: Limits) -> Self {
        let entries = entries.into_iter().map(|entry| (Arc::clone(&entry.key), Arc::new(entry))).collect();
        let (history, recent_commits) = Default::default();
        Self { revision, entries, oldest: revision, history, history_bytes: 0, recent_commits, limits }
    }

    /// Moves on without the events in between, so watchers have to start again.
    pub(crate) fn skip_to(&mut self, revision: Revision, entries: Vec<Entry>) {
        if revision != self.revision {
            *self = Self::new(revision, entries, self.limits);
        }
    }

    pub(crate) fn revision(&self) -> Revision {
        self.revision
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Arc<Entry>> {
        self.entries.get(key)
    }

    pub(crate) fn everything(&self) -> Page {
        Page { revision: self.revision, entries: self.entries.values().cloned().collect(), remaining: 0 }
    }

    pub(crate) fn apply(&mut self, commit: Vec<Event>, now: Instant) {
        let first = self.revision + 1;
        for event in commit {
            match &event.after {
                Some(entry) => self.entries.insert(Arc::clone(&event.key), Arc::clone(entry)),
                None => self.entries.remove(&event.key),
            };
            self.revision = event.revision;
            self.history_bytes += weight(&event);
            self.history.push_back(Arc::new(event));
        }
        self.recent_commits.push_back((now, first));
        while self.recent_commits.front().is_some_and(|(time, _)| now - *time > BURST_TIME) {
            self.recent_commits.pop_front();
        }
        // No watcher has seen this commit yet, so it stays whatever its size.
        self.trim_before(first);
    }

    fn trim_before(&mut self, kept: Revision) {
        let first_recent = self.recent_commits.front().map_or(kept, |(_, revision)| *revision);
        while let Some(oldest) = self.history.front().filter(|oldest| oldest.revision < kept) {
            let factor = if oldest.revision < first_recent { 1 } else { BURST_FACTOR };
            if self.history_bytes <= self.limits.history_bytes.saturating_mul(factor) {
                break;
            }
            self.history_bytes -= weight(oldest);
            self.oldest = oldest.revision;
            self.history.pop_front();
        }
    }

    /// The events after revision `after`, oldest first.
    pub(crate) fn since(&self, after: Revision) -> Result<impl Iterator<Item = &Arc<Event>>, ReadError> {
        if after < self.oldest {
            return Err(ReadError::Compacted { requested: after, oldest: self.oldest });
        }
        if after > self.revision {
            return Err(ReadError::Future { requested: after, current: self.revision });
        }
        Ok(self.history.range(self.history.partition_point(|event| event.revision <= after)..))
    }

    /// Reads the past by laying the versions that later events replaced over the current entries.
    pub(crate) fn list(&self, range: Range<'_>) -> Result<Page, ReadError> {
        let revision = range.at.unwrap_or(self.revision);
        let start = match range.after {
            Some(after) if after >= range.prefix => Bound::Excluded(after),
            _ => Bound::Included(range.prefix),
        };
        let mut replaced = BTreeMap::new();
        for event in self.since(revision)?.filter(|event| event.key.starts_with(range.prefix)) {
            replaced.entry(&*event.key).or_insert(event.before.as_ref());
        }
        let mut found = self
            .entries
            .range::<str, _>((start, Bound::Unbounded))
            .take_while(|(key, _)| key.starts_with(range.prefix))
            .merge_join_by(replaced.range::<str, _>((start, Bound::Unbounded)), |now, then| (**now.0).cmp(then.0))
            .filter_map(|versions| match versions {
                EitherOrBoth::Left((_, current)) => Some(current),
                EitherOrBoth::Right((_, past)) | EitherOrBoth::Both(_, (_, past)) => *past,
            });
        let entries = found.by_ref().take(range.limit.unwrap_or(usize::MAX)).cloned().collect();
        Ok(Page { revision, entries, remaining: found.count() })
    }
}

/// The memory that only the history keeps alive. The new version is either current or a later event's `before`.
fn weight(event: &Event) -> usize {
    size_of::<Event>() + size_of::<Entry>() + event.key.len() + event.before.as_ref().map_or(0, |old| old.value.len())
}
