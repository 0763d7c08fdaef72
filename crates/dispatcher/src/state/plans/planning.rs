//! Getting entries for the members of a set that have none, from external planners or else from a shard.

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use muster_client::Key;
use muster_engine::{Group, Outcome, PodId};
use muster_proto::planner::SchedulePlanRequest;

use crate::state::inquiries::Inquiry;
use crate::state::variants::Variants;
use crate::state::{Action, Dispatcher};
use crate::view::Entries;

/// A preview waits this long for more members, since it is better made for all at once.
const BEFORE_PREVIEW: Duration = Duration::from_millis(500);
const BETWEEN_TRIES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

/// A search whose answer goes into a plan, and is not committed.
pub(in crate::state) struct Drafting {
    set: Key,

    /// Whether it asks for a place for every pod. Failing that, it asks for as many as will fit.
    whole: bool,
    pods: Vec<PodId>,
}

impl Dispatcher {
    /// The addresses of a set's planners, in the order of their Services' names.
    pub(super) fn planners_of(&self, key: &Key) -> Vec<String> {
        let serving = |name: &str| -> Vec<_> {
            let planners = self.sets.planners.values().filter(|planner| planner.sets.iter().any(|set| **set == *name));
            planners.map(|planner| planner.address.clone()).collect()
        };
        Some(serving(&self.sets.all[key].name)).filter(|own| !own.is_empty()).unwrap_or_else(|| serving("default"))
    }

    /// The members that wait for nothing but their set.
    fn plannable(&self, key: &Key) -> Vec<PodId> {
        let is_free = |id: &PodId| self.pods[id].is_unplaced() && self.pods[id].own_obstacle().is_none();
        self.sets.all[key].members.iter().copied().filter(is_free).collect()
    }

    pub(super) fn start_planning(&mut self, key: &Key) {
        let (mut unlisted, planners, now) = (self.plannable(key), self.planners_of(key), self.now);
        let Some(set) = self.sets.all.get_mut(key).filter(|set| !set.is_being_planned && !set.triggers.is_empty())
        else {
            return;
        };
        unlisted.retain(|id| set.record.node(&self.pods[id].key.name).is_none());
        // Once they are released, the queue looks after the pods that Muster could not plan.
        let retries = !set.is_released() || !planners.is_empty();
        if retries && set.retry.until.take_if(|time| *time <= now).is_some() {
            set.tried.clear();
        }
        let Some(first) = unlisted.iter().copied().find(|id| !set.tried.contains(id)) else {
            if retries && !unlisted.is_empty() {
                set.retry.until.is_none().then(|| set.retry.extend(now, BETWEEN_TRIES));
                self.sets.reviews.set(key.clone(), set.retry.until.unwrap_or(now));
            }
            return;
        };
        let settled =
            set.quiet_since.map(|time| time + BEFORE_PREVIEW).filter(|time| *time > now && !set.is_released());
        if let Some(time) = settled {
            return self.sets.reviews.set(key.clone(), time);
        }
        let (pod, cluster) = (&self.pods[&first], self.ledger.cluster());
        set.is_being_planned = true;
        if planners.is_empty() {
            return self.inquiries.push_back(Inquiry::Plan(Drafting {
                set: key.clone(),
                whole: true,
                pods: Vec::new(),
            }));
        }
        set.tried.insert(first);
        let eligible = self.ledger.nodes().filter(|(id, _)| cluster.admits(pod.engine, *id));
        let request = SchedulePlanRequest {
            namespace: key.namespace.to_string(),
            pod_set: set.name.to_string(),
            scheduled_pod: pod.key.name.to_string(),
            eligible_nodes: eligible.map(|(_, name)| name.to_string()).collect(),
        };
        self.actions.push(Action::Consult(key.clone(), planners, request));
    }

    pub(in crate::state) fn take_advice(&mut self, key: &Key, advice: Result<Entries, String>) {
        let (members, set) = (self.plannable(key), self.sets.touch(key, self.now));
        let is_listed = |entries: &Entries| members.iter().any(|id| entries.contains_key(&self.pods[id].key.name));
        let advice =
            advice.and_then(|it| Some(it).filter(is_listed).ok_or("its planner places none of its pods".into()));
        set.is_being_planned = false;
        let Ok(entries) = advice.inspect_err(|error| set.failure = Some(error.clone())) else {
            return set.tried.extend(members);
        };
        set.failure = Some("its planner gave it no node that exists".into());
        for (id, name) in members.into_iter().map(|id| (id, &self.pods[&id].key.name)) {
            let node = entries.get(name).filter(|node| self.ledger.node_id(node).is_some());
            if set.record.node(name).is_none() && node.is_some() {
                set.record.write(name, node);
                set.tried.insert(id);
            }
        }
    }

    /// What to ask a shard. The entries that are not Muster's own stay as they are.
    pub(in crate::state) fn pose_plan(&mut self, drafting: &mut Drafting, variants: &mut Variants) -> Group {
        drafting.pods = self.plannable(&drafting.set);
        let mut parts = BTreeMap::<_, BTreeSet<_>>::new();
        for pod in drafting.pods.iter().map(|id| &self.pods[id]) {
            parts.entry(pod.group()).or_default().insert(pod.engine);
        }
        let part = |(group, mut pods): (Option<_>, BTreeSet<_>)| {
            let request = group.map(|id| self.group_request(id, &BTreeMap::new())).unwrap_or_default();
            // A gang may have members outside the set.
            pods.extend(&request.pods);
            let minimum = request.minimum.max(if drafting.whole { pods.len() as u32 } else { 1 });
            Group { pods: pods.into_iter().collect(), minimum, ..request }
        };
        let children: Vec<_> = parts.into_iter().map(part).collect();
        let minimum = if drafting.whole { children.len() as u32 } else { 1 };
        let (mut request, own) =
            (Group { minimum, children, ..Group::default() }, self.sets.all[&drafting.set].record.proposed.clone());
        self.pin_if(&mut request, variants, |pod, node| own.get(pod) != Some(node));
        request
    }

    pub(in crate::state) fn take_draft(&mut self, drafting: Drafting, outcome: Option<Outcome>) {
        let placed: BTreeMap<_, _> = match outcome {
            Some(Outcome::Placed(placed)) => placed.into_iter().collect(),
            _ if drafting.whole => {
                return self.inquiries.push_back(Inquiry::Plan(Drafting { whole: false, ..drafting }));
            }
            _ => BTreeMap::new(),
        };
        let set = self.sets.touch(&drafting.set, self.now);
        (set.is_being_planned, set.failure) = (false, None);
        for id in drafting.pods.into_iter().filter(|id| set.members.contains(id)) {
            let (pod, record) = (&self.pods[&id], &mut set.record);
            if pod.is_unplaced()
                && record.node(&pod.key.name).is_none_or(|node| record.proposed.get(&pod.key.name) == Some(node))
            {
                let node = placed.get(&id).and_then(|node| self.ledger.cluster().node(*node)).map(|node| &node.name);
                record.write(&pod.key.name, node);
                record.proposed.extend(node.map(|node| (pod.key.name.clone(), node.clone())));
            }
            set.tried.insert(id);
        }
    }
}
