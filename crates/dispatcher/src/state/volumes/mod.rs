//! PersistentVolumeClaims: what they add to their pods' shapes (`resolve`), and getting the open ones their volumes
//! once the pods have nodes (`provide`).

mod provide;
mod resolve;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use muster_client::Key;
use muster_engine::{PodId, Text};

use self::provide::Assumption;
pub(super) use self::resolve::{Readiness, Stage};
use super::{Dispatcher, StorageSeen};
use crate::view::{ClaimUse, ClaimView, ClassView, VolumeView};

#[derive(Default)]
pub(super) struct Volumes {
    claims: HashMap<Key, ClaimView>,
    volumes: HashMap<Text, VolumeView>,
    classes: HashMap<Text, ClassView>,
    capacity_drivers: HashSet<Text>,

    users: HashMap<Key, BTreeSet<PodId>>,
    /// The claim that names each volume, and the volume that is kept for each claim.
    named_by: HashMap<Text, Key>,
    kept_for: HashMap<Key, Text>,
    /// What has been chosen for open claims, until they are bound; and the volumes that this takes.
    assumptions: HashMap<Key, Assumption>,
    assumed_by: HashMap<Text, Key>,
    /// Claims whose assumption and users are to be looked at again.
    pub stale: BTreeSet<Key>,
}

fn put<K: Eq + std::hash::Hash, V>(map: &mut HashMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

impl Volumes {
    pub(super) fn note_user(&mut self, pod: PodId, claims: &[ClaimUse], uses: bool) {
        for ClaimUse { claim, .. } in claims {
            let mut users = self.users.remove(claim).unwrap_or_default();
            if uses {
                users.insert(pod)
            } else {
                users.remove(&pod)
            };
            put(&mut self.users, claim.clone(), Some(users).filter(|users| !users.is_empty()));
        }
        self.note_unseated(claims);
    }

    /// An assumption lasts only while a pod that uses the claim has a seat.
    pub(super) fn note_unseated(&mut self, claims: &[ClaimUse]) {
        self.stale
            .extend(claims.iter().map(|it| &it.claim).filter(|claim| self.assumptions.contains_key(claim)).cloned());
    }
}

impl Dispatcher {
    pub(super) fn observe_storage(&mut self, key: Key, seen: StorageSeen) {
        let this = &mut self.volumes;
        match seen {
            StorageSeen::Claim(claim) => {
                let named = claim.as_ref().and_then(|claim| claim.volume.clone());
                if let Some(before) = put(&mut this.claims, key.clone(), claim).and_then(|old| old.volume) {
                    this.named_by.remove(&before);
                }
                this.named_by.extend(named.map(|volume| (volume, key.clone())));
                this.stale.insert(key);
            }
            StorageSeen::Volume(volume) => {
                let holder = |volume: &VolumeView| volume.claim.as_ref().map(|(claim, _)| claim.clone());
                let after = volume.as_ref().and_then(holder);
                let before = put(&mut this.volumes, key.name.clone(), volume).as_ref().and_then(holder);
                if let Some(claim) = before.as_ref().filter(|claim| this.kept_for.get(*claim) == Some(&key.name)) {
                    this.kept_for.remove(claim);
                }
                this.kept_for.extend(after.clone().map(|claim| (claim, key.name.clone())));
                let others = [&this.named_by, &this.assumed_by].map(|claims| claims.get(&key.name).cloned());
                this.stale.extend([before, after].into_iter().chain(others).flatten());
                self.offer(&key.name);
            }
            StorageSeen::Class(class) => {
                if put(&mut this.classes, key.name, class.clone()) != class {
                    this.stale.extend(this.users.keys().cloned());
                }
            }
            StorageSeen::Driver(tracks) => {
                if if tracks { this.capacity_drivers.insert(key.name) } else { this.capacity_drivers.remove(&key.name) }
                {
                    this.stale.extend(this.users.keys().cloned());
                }
            }
            // Its key has a slash, which the name of a volume never does.
            StorageSeen::Capacity(supply) => self.ledger.set_supply(&key.to_string().into(), supply.as_ref()),
        }
    }

    /// Lets the engine choose a volume for as long as it is free.
    fn offer(&mut self, name: &Text) {
        let is_free = |volume: &&VolumeView| {
            volume.available && volume.claim.is_none() && !self.volumes.assumed_by.contains_key(name)
        };
        self.ledger.set_supply(name, self.volumes.volumes.get(name).filter(is_free).map(|volume| &volume.supply));
    }

    /// Passes on to pods what has happened to their claims.
    pub(super) fn review_claims(&mut self) {
        while let Some(claim) = self.volumes.stale.pop_first() {
            let users = self.volumes.users.get(&claim).cloned().unwrap_or_default();
            self.review_assumption(&claim, users.iter().any(|pod| self.seat_of(*pod).is_some()));
            users.into_iter().for_each(|pod| self.reshape(pod, false));
        }
    }
}
