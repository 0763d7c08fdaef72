//! Room for the members of a gang that are created only once others run, such as a launcher that waits for workers.
//!
//! To wait for them would be a deadlock. To start without them could be one too, if the first stages of several jobs
//! took the room that each one's second needs. So a placeholder stands for each: a pod that only the dispatcher knows
//! of, which is placed with its gang, is bound without a write, and gives its node to the real pod when that comes.

use std::time::Duration;

use muster_client::Key;
use muster_engine::{PodId, Text};

use crate::state::groups::Count;

use crate::state::{Call, Dispatcher, GroupId, Unit, Written};
use crate::view::{PodView, Role};

/// In one namespace. Past it, a gang waits until others have had their pods.
const MOST_PLACEHOLDERS: usize = 32_768;
const WHILE_FULL: Duration = Duration::from_secs(10);

impl Dispatcher {
    fn late_roles(&self, id: GroupId) -> Option<&[Role]> {
        let group = &self.groups[&id];
        Some(&self.adoption.owners.get(group.view()?.made_for.as_ref()?)?.wanted.get(&group.key.name)?.late)
    }

    /// Gives a group as many placeholders as it lacks late members.
    pub(in crate::state) fn review_placeholders(&mut self, id: GroupId) {
        let (group, roles) = (&self.groups[&id], self.late_roles(id).unwrap_or_default().to_vec());
        if (roles.is_empty() && group.roster.placeholders == 0) || group.attempt.as_ref().is_some_and(|it| it.is_busy())
        {
            return;
        }
        let is_real = |pod: &PodId| self.pods[pod].view.placeholder.is_none();
        let (real, mut spare): (Vec<PodId>, Vec<_>) = group.roster.pods.iter().copied().partition(is_real);
        let runs = real.iter().any(|pod| super::is_live(&self.pods[pod].view) && self.pods[pod].occupies().is_some());
        let model =
            real.iter().find(|pod| runs && super::is_live(&self.pods[pod].view) || group.roster.waiting.contains(pod));
        let (model, stands) = (model.copied(), group.attempt.is_none() && self.shortage(id, Count::Seated) == 0);
        // Room is never kept for a gang of which nothing runs.
        let mut idle: Vec<_> = spare.extract_if(.., |pod| !runs && self.pods[pod].seat.is_some()).collect();
        let (mut heirs, mut missing) = (Vec::new(), Vec::new());
        for role in roles.iter().filter(|_| model.is_some()) {
            let has_come = |pod: &&PodId| {
                let pod = &self.pods[pod];
                let counts = super::is_live(&pod.view) && pod.obstacle().is_none();
                counts && pod.view.leads.iter().any(|lead| lead.role == role.name)
            };
            let come: Vec<_> = real.iter().filter(has_come).copied().collect();
            let wanted = (role.count as usize).min(MOST_PLACEHOLDERS).saturating_sub(come.len());
            let mut own: Vec<_> =
                spare.extract_if(.., |pod| self.pods[pod].view.placeholder.as_ref() == Some(&role.name)).collect();
            missing.extend(std::iter::repeat_n(role, wanted.saturating_sub(own.len())));
            let surplus = own.split_off(wanted.min(own.len()));
            let waiting = come.into_iter().filter(|pod| stands && self.groups[&id].roster.waiting.contains(pod));
            let nodes = surplus.iter().filter_map(|pod| Some(self.ledger.cluster().position(*pod)?.1));
            heirs.extend(waiting.zip(nodes));
            idle.extend(surplus);
        }
        idle.into_iter().chain(spare).for_each(|pod| self.remove_pod(pod));
        // A pod that has turned out otherwise than its template goes through the queue.
        for (pod, node) in heirs {
            let seat = [(self.pods[&pod].engine, node)];
            if self.groups[&id].roster.waiting.contains(&pod)
                && let Some(choices) = self.ledger.admit_all(&seat, &[])
            {
                self.commit(Unit::Group(id), &seat, choices, false);
            }
        }
        let made = self.adoption.placeholders.get(&self.groups[&id].key.namespace).copied().unwrap_or(0);
        if made + missing.len() > MOST_PLACEHOLDERS {
            return self.alarms.set(Unit::Group(id), self.now + WHILE_FULL);
        }
        for (role, model) in missing.into_iter().filter_map(|role| Some((role, model?))) {
            self.add_placeholder(id, role, model);
        }
    }

    /// `model` is a real member, which knows what admission adds to the template.
    fn add_placeholder(&mut self, id: GroupId, role: &Role, model: PodId) {
        let (Some(template), serial) = (&role.late, self.next_serial()) else { return };
        let (PodView { priority, preempts, created, .. }, group) = (&self.pods[&model].view, &self.groups[&id].key);
        let view = PodView {
            group: Some(group.name.clone()),
            placeholder: Some(role.name.clone()),
            priority: *priority,
            preempts: *preempts,
            created: *created,
            ..PodView::clone(template)
        };
        // No real pod's name has a space.
        let name: Text = format!("{} to come {serial}", role.name).into();
        self.observe_pod(Key { namespace: group.namespace.clone(), name }, Some(view));
    }

    /// The outcome of a write that is about a placeholder, and so is not made.
    pub(in crate::state) fn pretend(&mut self, call: &Call) -> Option<Written> {
        if self.adoption.placeholders.is_empty() {
            return None;
        }
        let (Call::Bind { pod, .. }
        | Call::Evict { pod, .. }
        | Call::Nominate { pod, .. }
        | Call::ReportPod { pod, .. }) = call
        else {
            return None;
        };
        let id = *self.pod_ids.get(&pod.key).filter(|id| self.pods[id].view.placeholder.is_some())?;
        if matches!(call, Call::Evict { .. }) {
            self.remove_pod(id);
            return Some(Written::Stale);
        }
        Some(Written::Done)
    }
}
