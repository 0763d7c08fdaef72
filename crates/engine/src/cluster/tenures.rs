//! The tenure of each pod that has one, and the pods that share each fate.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{PodId, Tenure};

#[derive(Default)]
pub(crate) struct Tenures {
    pub by_pod: HashMap<PodId, Tenure>,
    by_fate: HashMap<u64, BTreeSet<PodId>>,
}

impl Tenures {
    pub(super) fn set(&mut self, pod: PodId, tenure: Option<Tenure>) {
        if let Some(fate) = self.by_pod.remove(&pod).and_then(|old| old.fate)
            && self.by_fate.get_mut(&fate).is_some_and(|pods| pods.remove(&pod) && pods.is_empty())
        {
            self.by_fate.remove(&fate);
        }
        if let Some(fate) = tenure.and_then(|new| new.fate) {
            self.by_fate.entry(fate).or_default().insert(pod);
        }
        self.by_pod.extend(tenure.map(|tenure| (pod, tenure)));
    }

    /// The pods that go if one with this tenure does, unless it goes alone.
    pub(crate) fn fellows(&self, tenure: &Tenure) -> Option<&BTreeSet<PodId>> {
        self.by_fate.get(&tenure.fate?)
    }
}
