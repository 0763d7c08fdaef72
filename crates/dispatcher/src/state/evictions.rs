//! Deleting the victims of a preemption. If some go as a whole, their names are first stored in a Placement, so that
//! a dispatcher that dies halfway does not leave half a gang running.

use std::collections::BTreeSet;

use foldhash::HashMap;
use muster_api::placement::{PlacementSpec, Victim};
use muster_client::Key;
use muster_engine::{PodId, Text};

use super::preemption::Displacement;
use super::writes::Turn;
use super::{Call, Dispatcher, GroupId, Job, Unit};

/// The reason that kube-scheduler gives, which Jobs' failure policies know.
pub(super) const PREEMPTED: &str = "PreemptionByScheduler";

#[derive(Default)]
pub(super) struct Evictions {
    /// By the name of the Placement, the victims that it lists and that are not deleted yet.
    records: HashMap<Text, (BTreeSet<PodId>, i32)>,
    record_of: HashMap<PodId, Text>,
}

impl Dispatcher {
    /// Sets about deleting pods for a unit of this priority.
    pub(super) fn sentence(&mut self, victims: Vec<PodId>, priority: i32) {
        let goes_whole = |pod: &PodId| self.ledger.cluster().tenure(*pod).is_some_and(|tenure| tenure.fate.is_some());
        let is_recorded = victims.iter().any(goes_whole);
        victims.iter().for_each(|pod| self.condemn(*pod));
        if is_recorded {
            let name = self.placement_name();
            self.record(name.clone(), victims, priority);
            self.writes.urgent(Job::Record(name), Turn::first(priority), self.now);
        } else {
            victims.into_iter().for_each(|pod| self.writes.urgent(Job::Preempt(pod), Turn::first(priority), self.now));
        }
    }

    /// Finishes what an earlier dispatcher began.
    pub(super) fn resume_evictions(&mut self, name: Text, spec: &PlacementSpec) {
        let find = |victim: &Victim| {
            let key = Key { namespace: victim.namespace.as_str().into(), name: victim.name.as_str().into() };
            self.pod_ids.get(&key).copied().filter(|id| *self.pods[id].view.uid == victim.uid)
        };
        let victims: Vec<_> = spec.victims.iter().filter_map(find).collect();
        victims.iter().for_each(|pod| self.condemn(*pod));
        self.record(name.clone(), victims, i32::MAX);
        self.recorded(&name);
    }

    fn record(&mut self, name: Text, victims: Vec<PodId>, priority: i32) {
        self.evictions.record_of.extend(victims.iter().map(|pod| (*pod, name.clone())));
        self.evictions.records.insert(name, (victims.into_iter().collect(), priority));
    }

    pub(super) fn record_call(&mut self, name: &Text) -> Option<Call> {
        let pods = self.evictions.records.get(name)?.0.iter().filter_map(|pod| self.pods.get(pod));
        let pods = pods.filter(|pod| pod.view.placeholder.is_none());
        let Some(group) = pods.clone().find_map(|pod| pod.group()).map(|group| &self.groups[&group].key) else {
            self.recorded(name);
            return None;
        };
        let victims = pods.map(|pod| Victim {
            namespace: pod.key.namespace.to_string(),
            name: pod.key.name.to_string(),
            uid: pod.view.uid.to_string(),
        });
        let (namespace, group) = (group.namespace.to_string(), group.name.to_string());
        let spec = PlacementSpec {
            namespace,
            group,
            scheduler: self.config.scheduler_name.clone(),
            epoch: self.epoch,
            members: Vec::new(),
            victims: victims.collect(),
        };
        Some(Call::Store(name.clone(), spec))
    }

    pub(super) fn recorded(&mut self, name: &Text) {
        let Some((victims, priority)) = self.evictions.records.get(name) else { return };
        let turn = Turn::first(*priority);
        victims.iter().for_each(|pod| self.writes.urgent(Job::Preempt(*pod), turn, self.now));
        if victims.is_empty() {
            self.evictions.records.remove(name);
            self.writes.urgent(Job::Forget(name.clone()), turn, self.now);
        }
    }

    /// Nothing more is to be done about this victim.
    pub(super) fn settle_victim(&mut self, pod: PodId) {
        if let Some(name) = self.evictions.record_of.remove(&pod)
            && self.evictions.records.get_mut(&name).is_some_and(|(left, _)| left.remove(&pod) && left.is_empty())
        {
            self.recorded(&name);
        }
    }

    fn condemn(&mut self, id: PodId) {
        let Some(pod) = self.pods.get_mut(&id) else { return };
        pod.displacement = Displacement::Doomed;
        self.tenures.note(Unit::Pod(id), Some(pod.view.priority));
        if let Some(whole) = pod.group().and_then(|group| self.victim_above(group))
            && self.groups[&whole].disrupted != Some(true)
        {
            for (group, _) in self.tree(whole) {
                self.groups.entry(group).and_modify(|group| group.disrupted = Some(true));
            }
            self.dirty.insert(Unit::Group(whole));
        }
        self.spend_budgets(id);
    }

    pub(super) fn has_doomed_pods(&self, id: GroupId) -> bool {
        let mut pods = self.tree(id).into_iter().flat_map(|(group, _)| &self.groups[&group].roster.bound);
        pods.any(|pod| self.pods[pod].displacement == Displacement::Doomed)
    }

    pub(super) fn give_up_on(&mut self, id: PodId) {
        if let Some(pod) = self.pods.get_mut(&id) {
            pod.displacement = Displacement::Stuck;
            self.tenures.note(Unit::Pod(id), Some(pod.view.priority));
        }
        self.stop_waiting_for(id);
    }

    pub(super) fn preempt_call(&mut self, id: PodId) -> Option<Call> {
        // Nobody wants its room any more, and it is not part of a whole that has begun to go.
        if !self.holds.is_awaited(id) && !self.evictions.record_of.contains_key(&id) {
            let pod = self.pods.get_mut(&id).filter(|pod| pod.displacement == Displacement::Doomed)?;
            pod.displacement = Displacement::None;
            self.tenures.note(Unit::Pod(id), Some(pod.view.priority));
            return None;
        }
        let pod = self.pods.get(&id).filter(|pod| pod.bound_to().is_some() && !pod.is_terminating());
        // The preemptor's name is not for another namespace to see.
        let message = "preempted by work of higher priority".into();
        let call = pod.map(|pod| Call::Evict { pod: pod.subject(), reason: PREEMPTED, message });
        if call.is_none() {
            self.settle_victim(id);
        }
        call
    }
}
