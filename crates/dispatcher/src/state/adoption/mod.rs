//! Gangs that nobody wrote: the pods of an annotated job, or of another scheduler's group.
//!
//! A pod that could have such an owner waits until the owner has been seen, or is known not to exist. Only then does
//! it get the name of its group, or go on alone. `making` writes the groups, and `placeholders` keeps room for the
//! members that come late.

mod making;
mod placeholders;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use muster_client::Key;
use muster_engine::{PodId, Text};
use muster_frameworks::Enrolment;

use self::making::Wanted;
use super::{Call, Dispatcher, Job, Unit, Written};
use crate::observe;
use crate::reason::Reason;
use crate::view::{GroupApi, GroupKind, Lead, OwnerKey, OwnerView, Phase, PodView};

/// An owner's watch is hardly ever this far behind its pods'.
const BEFORE_LOOKING_UP: Duration = Duration::from_millis(200);
const BETWEEN_LOOKUPS: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Adoption {
    /// Where groups are made.
    pub api: GroupApi,
    owners: HashMap<OwnerKey, Owner>,
    pub dirty: BTreeSet<OwnerKey>,
    /// The groups of submitted roles whose Jobs have fewer pods left to run, and how many.
    pub owed: HashMap<Key, u32>,
    /// The owners that were looked up for a pod, and do not exist.
    absent: HashMap<PodId, Vec<OwnerKey>>,
    /// The number in each namespace that has any.
    placeholders: HashMap<Text, usize>,
}

/// An object that exists, or that something refers to.
#[derive(Default)]
struct Owner {
    view: Option<OwnerView>,
    pods: BTreeSet<PodId>,
    /// How many live pods say that they are in each instance, and that it has each size.
    claims: BTreeMap<(Text, Option<u32>), i32>,
    /// The Jobs in it that run fewer pods than they did.
    excuses: BTreeMap<OwnerKey, (Lead, u32)>,
    /// Its groups, as they should be and as they exist.
    wanted: BTreeMap<Text, Wanted>,
    existing: BTreeSet<Text>,
}

impl Adoption {
    fn touch(&mut self, key: &OwnerKey) -> &mut Owner {
        self.dirty.insert(key.clone());
        self.owners.entry(key.clone()).or_default()
    }

    fn view(&self, lead: &Lead) -> Option<&OwnerView> {
        self.owners.get(&lead.owner)?.view.as_ref().filter(|view| lead.uid.as_ref().is_none_or(|uid| *uid == view.uid))
    }

    /// A pod's group, and what keeps it from being known. A pod stays in its group if the owner goes.
    pub(super) fn resolve(&self, id: PodId, pod: &PodView) -> (Option<Text>, Option<Arc<Reason>>) {
        for lead in &pod.leads {
            let obstacle = match self.view(lead).map(|view| &view.gangs) {
                Some(None) => continue,
                Some(Some(Ok(gangs))) => return (Some(gangs.group_of(lead)), None),
                Some(Some(Err(reason))) => Some(Reason::Owner(lead.owner.clone(), Arc::clone(reason))),
                None if self.absent.get(&id).is_some_and(|absent| absent.contains(&lead.owner)) => continue,
                None => pod.group.is_none().then(|| Reason::OwnerMissing(lead.owner.clone())),
            };
            return (pod.group.clone(), obstacle.map(Arc::new));
        }
        (pod.group.clone().filter(|_| pod.leads.is_empty()), None)
    }

    /// Counts a pod in with its owners, or out again given -1.
    pub(super) fn count(&mut self, id: PodId, pod: &PodView, sign: i32, config: &muster_config::Config) {
        if pod.placeholder.is_some() {
            let namespace = &pod.identity.namespace;
            let count = self.placeholders.remove(namespace).unwrap_or(0).saturating_add_signed(sign as isize);
            self.placeholders.extend((count > 0).then(|| (namespace.clone(), count)));
        }
        for lead in &pod.leads {
            let owner = self.owners.entry(lead.owner.clone()).or_default();
            if sign > 0 {
                owner.pods.insert(id)
            } else {
                owner.pods.remove(&id)
            };
            if owner.view.is_none() && lead.owner.framework().api.is_none() {
                owner.view = Some(observe::imply(&lead.owner, config));
            }
            let claim = (lead.instance.clone(), lead.size);
            let before = owner.claims.remove(&claim).unwrap_or(0);
            let after = before + if is_live(pod) { sign } else { 0 };
            owner.claims.extend((after > 0).then_some((claim, after)));
            if (before > 0) != (after > 0) || owner.pods.is_empty() {
                self.dirty.insert(lead.owner.clone());
            }
        }
    }

    /// The same for a pod that has changed, if that matters here.
    pub(super) fn recount(&mut self, id: PodId, old: &PodView, new: &PodView, config: &muster_config::Config) {
        if old.leads != new.leads || is_live(old) != is_live(new) {
            self.count(id, old, -1, config);
            self.count(id, new, 1, config);
        }
    }

    pub(super) fn forget_pod(&mut self, id: PodId) {
        self.absent.remove(&id);
    }
}

fn is_live(pod: &PodView) -> bool {
    !pod.identity.terminating && !matches!(pod.phase, Phase::Succeeded | Phase::Failed)
}

impl Dispatcher {
    pub(super) fn observe_owner(&mut self, key: OwnerKey, view: Option<OwnerView>) {
        let (excuse, trouble) = view.as_ref().map(|it| (it.excuse.clone(), trouble(it))).unwrap_or_default();
        self.note_owed(&key, view.as_ref().and_then(|view| view.owed));
        let owner = self.adoption.touch(&key);
        let old = std::mem::replace(&mut owner.view, view);
        let is_alike = old.as_ref().zip(owner.view.as_ref()).is_some_and(|(old, new)| groups_alike(old, new));
        let pods = if is_alike { BTreeSet::new() } else { owner.pods.clone() };
        if let Some(reason) = trouble.filter(|reason| old.as_ref().and_then(self::trouble).as_ref() != Some(reason)) {
            self.warn_of_owner(&key, format!("its pods wait, because it {reason}"));
        }
        if let Some((lead, _)) = old.and_then(|old| old.excuse) {
            self.adoption.touch(&lead.owner).excuses.remove(&key);
        }
        if let Some((lead, pods)) = excuse {
            self.adoption.touch(&lead.owner).excuses.insert(key, (lead, pods));
        }
        pods.into_iter().for_each(|pod| self.readopt(pod));
    }

    /// A submitted role's Job and its group have one name.
    fn note_owed(&mut self, OwnerKey { key, .. }: &OwnerKey, owed: Option<u32>) {
        let before = self.adoption.owed.remove(key);
        self.adoption.owed.extend(owed.map(|pods| (key.clone(), pods)));
        if before != owed
            && let Some(id) = self.group_ids.get(&(GroupKind::Pods, key.clone()))
        {
            self.disturb(Unit::Group(*id));
        }
    }

    fn readopt(&mut self, id: PodId) {
        let Some(pod) = self.pods.get(&id) else { return };
        let (group, unadopted) = self.adoption.resolve(id, &pod.view);
        if group != pod.view.group || unadopted != pod.view.unadopted {
            self.observe_pod(pod.key.clone(), Some(pod.view.clone()));
        }
    }

    /// The lead that a pod waits on, if the pod could do without it.
    fn open_lead(&self, id: PodId) -> Option<&Lead> {
        let view = &self.pods.get(&id).filter(|pod| pod.is_unplaced())?.view;
        let Reason::OwnerMissing(owner) = &**view.unadopted.as_ref()? else { return None };
        view.leads.iter().find(|lead| lead.owner == *owner && owner.framework().enrolment != Enrolment::Always)
    }

    pub(super) fn plan_lookup(&mut self, id: PodId) {
        if let Some(owner) = self.open_lead(id).map(|lead| lead.owner.clone()) {
            self.writes.report(Job::LookUp(id, owner), self.now + BEFORE_LOOKING_UP, self.now);
        }
    }

    pub(super) fn lookup_call(&self, id: PodId, owner: &OwnerKey) -> Option<Call> {
        self.open_lead(id)
            .filter(|lead| lead.owner == *owner)
            .map(|lead| Call::LookUp(lead.owner.clone(), lead.uid.clone()))
    }

    pub(super) fn looked_up(&mut self, id: PodId, owner: OwnerKey, result: &Written) {
        if *result == Written::Stale && self.pods.contains_key(&id) {
            self.adoption.absent.entry(id).or_default().push(owner);
            self.readopt(id);
        } else {
            // It may be deleted before its watch has shown it.
            self.writes.report(Job::LookUp(id, owner), self.now + BETWEEN_LOOKUPS, self.now);
        }
    }
}

/// Whether every pod has the same group under both.
fn groups_alike(old: &OwnerView, new: &OwnerView) -> bool {
    match (&old.gangs, &new.gangs) {
        (None, None) => old.uid == new.uid,
        (Some(Ok(old)), Some(Ok(new))) => old.terms == new.terms && old.stages.len() == 1 && new.stages.len() == 1,
        _ => false,
    }
}

fn trouble(view: &OwnerView) -> Option<Arc<Reason>> {
    view.gangs.as_ref()?.as_ref().err().cloned()
}
