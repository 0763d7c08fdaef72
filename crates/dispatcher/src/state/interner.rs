//! One copy and one number for each distinct value, for as long as anything uses it.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

pub(super) struct Interner<T> {
    numbers: HashMap<Arc<T>, u64>,
    /// Each value, and the number of its users.
    values: HashMap<u64, (Arc<T>, usize)>,
    made: u64,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { numbers: HashMap::default(), values: HashMap::default(), made: 0 }
    }
}

impl<T: Eq + Hash> Interner<T> {
    /// Counts one more use of `value`, and swaps it for the shared copy. Returns its number, and whether it is new.
    pub(super) fn acquire(&mut self, value: &mut Arc<T>) -> (u64, bool) {
        let number = *self.numbers.entry(Arc::clone(value)).or_insert(self.made);
        let (shared, users) = self.values.entry(number).or_insert((Arc::clone(value), 0));
        (*value, *users) = (Arc::clone(shared), *users + 1);
        self.made += u64::from(*users == 1);
        (number, *users == 1)
    }

    pub(super) fn get(&self, number: u64) -> Arc<T> {
        Arc::clone(&self.values[&number].0)
    }

    /// Returns whether that was the last use.
    pub(super) fn release(&mut self, number: u64) -> bool {
        let Some((value, users)) = self.values.get_mut(&number) else { return false };
        *users -= 1;
        *users == 0 && self.numbers.remove(value).is_some() && self.values.remove(&number).is_some()
    }
}
