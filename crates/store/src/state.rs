//! What readers see: the current entries, and enough history to look back.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;
use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};

use crate::{Entry, Event, Limits, Page, Range, ReadError, Revision};

pub(crate) struct State {
    revision: Revision,
    entries: BTreeMap<Arc<str>, Arc<Entry>>,
    /// The latest events, one per revision, ending at `revision`.
    history: VecDeque<Event>,
    history_bytes: usize,
    limits: Limits,
}

impl State {
    pub(crate) fn new(revision: Revision, entries: Vec<Entry>, limits: Limits) -> Self {
        let entries = entries.into_iter().map(|entry| (Arc::clone(&entry.key), Arc::new(entry))).collect();
        Self { revision, entries, history: VecDeque::new(), history_bytes: 0, limits }
    }

    pub(crate) fn revision(&self) -> Revision {
        self.revision
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Arc<Entry>> {
        self.entries.get(key)
    }

    pub(crate) fn apply(&mut self, event: Event) {
        match &event.after {
            Some(entry) => self.entries.insert(Arc::clone(&event.key), Arc::clone(entry)),
            None => self.entries.remove(&event.key),
        };
        self.revision = event.revision;
        self.history_bytes += weight(&event);
        self.history.push_back(event);
        while self.history_bytes > self.limits.history_bytes
            && let Some(oldest) = self.history.pop_front()
        {
            self.history_bytes -= weight(&oldest);
        }
    }

    /// The events after revision `after`, oldest first.
    pub(crate) fn since(&self, after: Revision) -> Result<impl Iterator<Item = &Event>, ReadError> {
        let oldest = self.revision - self.history.len() as Revision;
        if after < oldest {
            return Err(ReadError::Compacted { requested: after, oldest });
        }
        if after > self.revision {
            return Err(ReadError::Future { requested: after, current: self.revision });
        }
        Ok(self.history.range((after - oldest) as usize..))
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
