//! A set's SchedulePlan: what is stored, with the changes that are still to be written laid over it. People and
//! planners edit it too, and their edits stand.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use muster_client::Key;
use muster_engine::Text;

use crate::state::{Call, Dispatcher, Subject, Written};
use crate::view::{Entries, PlanView};

/// Every change rewrites the whole plan, so a large one is written less often.
const REST_PER_ENTRY: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(super) struct Record {
    stored: Option<PlanView>,
    edits: BTreeMap<Text, Option<Text>>,
    /// What has been written and is yet to be seen.
    sent: Option<Entries>,
    pub rests_until: Option<Instant>,
    /// Whether an earlier dispatcher wrote it, and pods may have been deleted since.
    is_inherited: bool,
    /// The entries that Muster's own planning made, and so may change its mind about.
    pub proposed: Entries,
}

impl Record {
    fn stored_node(&self, pod: &Text) -> Option<&Text> {
        self.stored.as_ref()?.entries.get(pod)
    }

    pub(super) fn node(&self, pod: &Text) -> Option<&Text> {
        self.edits.get(pod).map_or_else(|| self.stored_node(pod), Option::as_ref)
    }

    pub(super) fn write(&mut self, pod: &Text, node: Option<&Text>) {
        if self.node(pod) != node {
            self.edits.insert(pod.clone(), node.cloned());
        }
        if node.is_none() {
            self.proposed.remove(pod);
        }
    }

    pub(super) fn observe(&mut self, view: Option<PlanView>, starting: bool) {
        let (sent, mut edits) = (self.sent.take(), std::mem::take(&mut self.edits));
        edits.retain(|pod, node| {
            let now = view.as_ref().and_then(|view| view.entries.get(pod));
            let is_by_another = now != self.stored_node(pod) && sent.as_ref().is_none_or(|sent| sent.get(pod) != now);
            now != node.as_ref() && !is_by_another
        });
        self.is_inherited = starting && view.as_ref().is_some_and(|view| view.ours);
        (self.stored, self.edits) = (view, edits);
    }

    /// A plan of someone else's may list pods that are still to come.
    pub(super) fn forget_strangers<'a>(&mut self, members: impl FnOnce() -> BTreeSet<&'a Text>) {
        if std::mem::take(&mut self.is_inherited) {
            let (members, listed) = (members(), self.stored.iter().flat_map(|view| view.entries.keys()));
            self.edits.extend(listed.filter(|pod| !members.contains(pod)).map(|pod| (pod.clone(), None)));
        }
    }

    pub(super) fn is_due(&self) -> bool {
        self.sent.is_none() && self.edits.iter().any(|(pod, node)| node.as_ref() != self.stored_node(pod))
    }

    pub(super) fn is_blank(&self) -> bool {
        self.stored.is_none() && self.sent.is_none() && !self.is_due()
    }
}

impl Dispatcher {
    pub(in crate::state) fn plan_call(&mut self, key: &Key) -> Option<Call> {
        let set = self.sets.all.get_mut(key).filter(|set| set.record.is_due())?;
        let Record { stored, edits, sent, rests_until, .. } = &mut set.record;
        let (uid, version, mut entries) =
            stored.as_ref().map(|it| (it.uid.clone(), it.version.clone(), it.entries.clone())).unwrap_or_default();
        for (pod, node) in edits.iter() {
            entries.remove(pod);
            entries.extend(node.clone().map(|node| (pod.clone(), node)));
        }
        (*sent, *rests_until) = (Some(entries.clone()), Some(self.now + REST_PER_ENTRY * entries.len() as u32));
        Some(Call::Plan { plan: Subject { key: key.clone(), uid, version }, set: set.name.clone(), entries })
    }

    pub(in crate::state) fn planned(&mut self, key: &Key, result: &Written) {
        // After a conflict too, the watch is about to show the plan.
        let Some(record) = self.sets.all.get_mut(key).map(|set| &mut set.record) else { return };
        // But a finalizer makes a second delete change nothing.
        record.sent.take_if(|sent| sent.is_empty() || !matches!(result, Written::Done | Written::Stale));
    }
}
