//! Values that are worked out once per key, and kept while anything uses them.

use std::hash::Hash;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

/// One use of a shared value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Handle(usize);

struct Entry<K, V> {
    key: Arc<K>,
    value: V,
    users: usize,
}

pub(crate) struct Shared<K, V> {
    handles: HashMap<Arc<K>, Handle>,
    entries: Slab<Entry<K, V>>,
}

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self { handles: HashMap::default(), entries: Slab::new() }
    }
}

impl<K: Clone + Eq + Hash, V> Shared<K, V> {
    pub(crate) fn acquire(&mut self, key: &K, make: impl FnOnce() -> V) -> Handle {
        let handle = self.handles.get(key).copied().unwrap_or_else(|| {
            let key = Arc::new(key.clone());
            let handle = Handle(self.entries.insert(Entry { key: Arc::clone(&key), value: make(), users: 0 }));
            self.handles.insert(key, handle);
            handle
        });
        self.entries[handle.0].users += 1;
        handle
    }

    /// Returns the entry if this was its last use.
    pub(crate) fn release(&mut self, handle: Handle) -> Option<(Arc<K>, V)> {
        self.entries[handle.0].users -= 1;
        (self.entries[handle.0].users == 0).then(|| {
            let Entry { key, value, .. } = self.entries.remove(handle.0);
            self.handles.remove(&key);
            (key, value)
        })
    }

    pub(crate) fn key(&self, handle: Handle) -> &Arc<K> {
        &self.entries[handle.0].key
    }

    pub(crate) fn is_known(&self, key: &K) -> bool {
        self.handles.contains_key(key)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.entries.iter_mut().map(|(_, entry)| (&*entry.key, &mut entry.value))
    }
}

impl<K, V> Index<Handle> for Shared<K, V> {
    type Output = V;

    fn index(&self, handle: Handle) -> &V {
        &self.entries[handle.0].value
    }
}

impl<K, V> IndexMut<Handle> for Shared<K, V> {
    fn index_mut(&mut self, handle: Handle) -> &mut V {
        &mut self.entries[handle.0].value
    }
}
