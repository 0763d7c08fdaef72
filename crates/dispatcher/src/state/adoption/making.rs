//! Keeping an owner's PodGroups as its spec and its pods call for. The garbage collector deletes them with it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use muster_client::Key;
use muster_engine::Text;

use super::Owner;
use crate::state::notices::FAILED;
use crate::state::writes::Turn;
use crate::state::{Call, Dispatcher, GroupId, Job, Notice, Subject, Unit, Written};
use crate::view::{Gangs, GroupKind, GroupView, Made, OwnerKey, Role};

/// Nothing tells of a quota or a policy that has been mended.
const AFTER_REFUSAL: Duration = Duration::from_secs(10);

pub(super) struct Wanted {
    group: Made,
    /// Its roles whose pods come late.
    pub late: Vec<Role>,
    /// Whether it has been written like this, and the watch has yet to show it.
    sent: bool,
}

impl Owner {
    /// The roles of each group that should exist.
    fn rosters(&self, gangs: &Gangs, is_implied: bool) -> BTreeMap<Text, Vec<Role>> {
        let listed: Vec<Text> = match gangs.instances.clone() {
            Some(numbers) => numbers.map(|number| number.to_string().into()).collect(),
            None => Vec::from_iter((!is_implied).then(Text::default)),
        };
        // Claims are in order, so of several sizes the largest stands.
        let sizes: BTreeMap<_, _> =
            listed.into_iter().map(|it| (it, None)).chain(self.claims.keys().cloned()).collect();
        let mut rosters = BTreeMap::new();
        for (instance, size) in sizes {
            for (stage, mut roles) in gangs.stages.iter().cloned().enumerate() {
                if let Some((size, (last, others))) = size.zip(roles.split_last_mut()) {
                    last.count = size.saturating_sub(total(others));
                }
                for (lead, pods) in self.excuses.values().filter(|(lead, _)| lead.instance == instance) {
                    let role = roles.iter_mut().find(|role| role.name == lead.role);
                    role.into_iter().for_each(|role| role.count = role.count.saturating_sub(*pods));
                }
                rosters.insert(gangs.group_name(&instance, stage), roles);
            }
        }
        rosters
    }
}

fn total(roles: &[Role]) -> u32 {
    roles.iter().fold(0, |sum, role| role.count.saturating_add(sum))
}

impl Dispatcher {
    fn made_group(&self, owner: &OwnerKey, name: &Text) -> Option<(GroupId, Option<&GroupView>)> {
        let key = Key { namespace: owner.key.namespace.clone(), name: name.clone() };
        self.group_ids.get(&(GroupKind::Pods, key)).map(|id| (*id, self.groups[id].view()))
    }

    /// Notes that a group that was made for `owner` has changed.
    pub(in crate::state) fn note_made(&mut self, owner: &OwnerKey, name: &Text, exists: bool) {
        let entry = self.adoption.owners.entry(owner.clone()).or_default();
        if exists {
            entry.existing.insert(name.clone())
        } else {
            entry.existing.remove(name)
        };
        match entry.wanted.get_mut(name) {
            Some(wanted) => wanted.sent = false,
            // It may be the last thing that refers to the owner.
            None if entry.existing.is_empty() => _ = self.adoption.dirty.insert(owner.clone()),
            None => {}
        }
        self.plan_making(owner, name);
    }

    pub(in crate::state) fn review_owner(&mut self, key: OwnerKey) {
        let Some(mut owner) = self.adoption.owners.remove(&key) else { return };
        let (is_implied, mut before) = (key.framework().api.is_none(), std::mem::take(&mut owner.wanted));
        if let Some((view, Ok(gangs))) = owner.view.as_ref().and_then(|view| Some((view, view.gangs.as_ref()?))) {
            for (name, mut late) in owner.rosters(gangs, is_implied) {
                let group = Made {
                    owner: key.clone(),
                    reference: (!is_implied).then(|| (view.version, view.uid.clone())),
                    terms: Arc::clone(&gangs.terms),
                    preferred: gangs.preferred.clone(),
                    minimum: total(&late).min(gangs.enough.unwrap_or(u32::MAX)).clamp(1, i32::MAX as u32),
                };
                let sent = before.remove(&name).is_some_and(|old| old.sent && old.group == group);
                let all = total(&late);
                late.retain(|role| role.late.is_some());
                // A placeholder would count toward a minimum that is meant for the others.
                if group.minimum <= all - total(&late) {
                    late.clear();
                }
                owner.wanted.insert(name, Wanted { group, late, sent });
            }
        }
        let with_late = owner.wanted.iter().chain(&before).filter(|(_, wanted)| !wanted.late.is_empty());
        let groups: Vec<_> = with_late.filter_map(|(name, _)| self.made_group(&key, name)).map(|(id, _)| id).collect();
        self.dirty.extend(groups.into_iter().map(Unit::Group));
        let names: Vec<_> = owner.wanted.keys().chain(&owner.existing).cloned().collect();
        let exists = owner.view.is_some() && !is_implied;
        if exists || !owner.pods.is_empty() || !owner.existing.is_empty() || !owner.excuses.is_empty() {
            self.adoption.owners.insert(key.clone(), owner);
        }
        names.iter().for_each(|name| self.plan_making(&key, name));
    }

    fn plan_making(&mut self, owner: &OwnerKey, name: &Text) {
        if self.is_ready() && self.due_making(owner, name).is_some() {
            self.writes.urgent(Job::Make(owner.clone(), name.clone()), Turn::first(0), self.now);
        }
    }

    fn due_making(&self, key: &OwnerKey, name: &Text) -> Option<Call> {
        let (owner, existing) = (self.adoption.owners.get(key)?, self.made_group(key, name).and_then(|(_, view)| view));
        let is_in_charge = |view: &crate::view::OwnerView| !view.terminating && !matches!(view.gangs, Some(Err(_)));
        if !owner.view.as_ref().map_or(key.framework().api.is_none(), is_in_charge) {
            return None;
        }
        let Some(Wanted { group, sent, .. }) = owner.wanted.get(name) else {
            let view = existing.filter(|view| !view.terminating && view.made_for.as_ref() == Some(key))?;
            let is_shared =
                |workload: &Text| owner.wanted.values().next().is_some_and(|it| it.group.terms.name == *workload);
            let group = Key { namespace: key.key.namespace.clone(), name: name.clone() };
            return Some(Call::Unmake {
                api: view.api,
                group: Subject { key: group, uid: view.uid.clone(), version: view.version.clone() },
                workload: view.workload.clone().filter(|workload| !is_shared(workload)),
            });
        };
        let is_right = |view: &GroupView| {
            view.minimum == group.minimum && view.preferred.join(",") == group.preferred.as_deref().unwrap_or_default()
        };
        let with_workload =
            existing.is_none() && !owner.existing.iter().any(|other| other.starts_with(&*group.terms.name));
        (!sent && !existing.is_some_and(is_right)).then(|| Call::Make {
            api: existing.map_or(self.adoption.api, |view| view.api),
            name: name.clone(),
            group: group.clone(),
            with_workload,
        })
    }

    pub(in crate::state) fn make_call(&mut self, owner: &OwnerKey, name: &Text) -> Option<Call> {
        let call = self.due_making(owner, name)?;
        self.mark_sent(owner, name, true);
        Some(call)
    }

    pub(in crate::state) fn made(&mut self, owner: OwnerKey, name: Text, result: Written) {
        if result != Written::Done {
            self.mark_sent(&owner, &name, false);
        }
        if let Written::Refused(error) = &result {
            self.warn_of_owner(&owner, format!("its pods wait, because Muster cannot make their PodGroup: {error}"));
        }
        if matches!(result, Written::Refused(_) | Written::Stale) {
            self.writes.report(Job::Make(owner, name), self.now + AFTER_REFUSAL, self.now);
        }
    }

    fn mark_sent(&mut self, owner: &OwnerKey, name: &Text, sent: bool) {
        let wanted = self.adoption.owners.get_mut(owner).and_then(|owner| owner.wanted.get_mut(name));
        wanted.into_iter().for_each(|wanted| wanted.sent = sent);
    }

    pub(super) fn warn_of_owner(&mut self, owner: &OwnerKey, message: String) {
        let view = self.adoption.owners.get(owner).and_then(|owner| owner.view.as_ref());
        let Some((view, api)) = view.zip(owner.framework().api) else { return };
        let (api_version, key) = (format!("{}/{}", api.group, view.version), owner.key.clone());
        let notice = Notice { api_version, kind: api.kind, key, uid: view.uid.clone(), reason: FAILED, message };
        self.writes.report(Job::Notify(Arc::new(notice)), self.now, self.now);
    }
}
