//! Getting an open claim its volume. The dispatcher only starts this off: the volume controller binds an existing
//! volume that names the claim, and a provisioner makes a new one once the claim names a node.

use muster_client::Key;
use muster_engine::{Choice, Text};

use super::Volumes;
use crate::state::writes::Turn;
use crate::state::{Call, Dispatcher, Job, Subject, Written};

/// What has been chosen for a claim.
pub(super) struct Assumption {
    uid: Text,
    node: Text,
    /// An existing volume, or `None` to have one made.
    volume: Option<Text>,
    turn: Turn,
    /// Whether the API objects have been seen to say so.
    written: bool,
    /// Why it will not come true.
    pub failure: Option<String>,
}

impl Volumes {
    pub(in crate::state) fn call(&self, key: &Key) -> Option<Call> {
        let assumption = self.assumptions.get(key).filter(|it| !it.written && it.failure.is_none())?;
        let claim =
            Subject { key: key.clone(), uid: assumption.uid.clone(), version: self.claims.get(key)?.version.clone() };
        let Some(name) = &assumption.volume else {
            return Some(Call::SelectNode { claim, node: assumption.node.clone() });
        };
        let view = self.volumes.get(name)?;
        let volume = Subject {
            key: Key { name: name.clone(), ..Key::default() },
            uid: view.uid.clone(),
            version: view.version.clone(),
        };
        Some(Call::ClaimVolume { claim, volume })
    }

    /// Whether the API objects now say what was assumed, or why they never will.
    fn progress(&self, key: &Key, assumption: &Assumption) -> Result<bool, &'static str> {
        let claim = self.claims.get(key).filter(|claim| claim.uid == assumption.uid).ok_or("was deleted")?;
        match (&assumption.volume, &claim.selected_node) {
            _ if claim.volume.is_some() => Ok(true),
            (Some(name), _) => match &self.volumes.get(name).ok_or("lost the volume chosen for it")?.claim {
                Some((holder, _)) if holder != key => Err("lost the volume chosen for it"),
                holder => Ok(holder.is_some()),
            },
            (None, Some(node)) if *node != assumption.node => Err("is being provisioned for another node"),
            // This is how a provisioner asks for another node.
            (None, None) if assumption.written => Err("could not be provisioned on the node chosen"),
            (None, selected) => Ok(selected.is_some()),
        }
    }
}

impl Dispatcher {
    pub(in crate::state) fn assume(&mut self, Choice { claim, node, volume }: Choice, turn: Turn) {
        let (namespace, name) = claim.split_once('/').unwrap_or_default();
        let key = Key { namespace: namespace.into(), name: name.into() };
        let Some(uid) = self.volumes.claims.get(&key).map(|claim| claim.uid.clone()) else { return };
        if let Some(name) = &volume {
            self.volumes.assumed_by.insert(name.clone(), key.clone());
            self.offer(name);
        }
        let assumption =
            Assumption { uid, node: self.ledger.node_name(node), volume, turn, written: false, failure: None };
        self.volumes.assumptions.insert(key.clone(), assumption);
        self.volumes.stale.insert(key);
    }

    /// An assumption is `wanted` while a pod that uses the claim has a seat. One that has failed is kept until
    /// then too, so that those pods learn why.
    pub(super) fn review_assumption(&mut self, key: &Key, wanted: bool) {
        let Some(assumption) = self.volumes.assumptions.get(key) else { return };
        let progress = self.volumes.progress(key, assumption);
        let bound_to = self.volumes.claims.get(key).filter(|claim| claim.bound).and_then(|claim| claim.volume.as_ref());
        if !wanted || bound_to.is_some_and(|volume| self.volumes.volumes.contains_key(volume)) {
            if let Some(name) = self.volumes.assumptions.remove(key).and_then(|assumption| assumption.volume) {
                self.volumes.assumed_by.remove(&name);
                self.offer(&name);
            }
        } else if let Some(assumption) = self.volumes.assumptions.get_mut(key) {
            match progress {
                Ok(true) => assumption.written = true,
                Ok(false) => self.writes.urgent(Job::Provide(key.clone()), assumption.turn, self.now),
                Err(why) => assumption.failure = Some(why.into()),
            }
        }
    }

    pub(in crate::state) fn provided(&mut self, key: &Key, result: Written) {
        if let (Written::Refused(error), Some(assumption)) = (result, self.volumes.assumptions.get_mut(key)) {
            assumption.failure = Some(format!("cannot be given its volume: {error}"));
            self.volumes.stale.insert(key.clone());
        }
    }
}
