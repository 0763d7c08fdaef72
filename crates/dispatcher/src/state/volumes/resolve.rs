//! What a pod's claims add to its shape.

use std::sync::Arc;

use muster_engine::{Attachment, NodeTerm, NodeTerms, OpenClaim, Operator, Requirement, Selector, Shape};

use super::Volumes;
use super::provide::Assumption;
use crate::reason::Reason;
use crate::state::binding::Seat;
use crate::view::{ClaimUse, ClaimView, Phase, PodView};

const UNBOUND: &str = "is not bound yet";

/// How far a pod has got, which decides how much of its claims matters.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::state) enum Stage {
    Unplaced,
    /// It has a node, and can still be taken off it.
    Seated,
    /// Only what other pods feel matters.
    Settled,
}

impl Stage {
    pub(in crate::state) fn of(view: &PodView, seat: Option<&Seat>) -> Self {
        match seat {
            None if view.ours && view.phase == Phase::Pending => Self::Unplaced,
            Some(seat) if seat.is_revocable() => Self::Seated,
            _ => Self::Settled,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::state) enum Readiness {
    /// Every claim is bound.
    Ready,
    /// This claim, at least, has yet to get its volume, and can.
    Open(muster_engine::Text),
    Blocked(Arc<Reason>),
}

impl Volumes {
    /// The pod's whole shape, if it has claims.
    pub(in crate::state) fn resolve(&self, pod: &PodView, stage: Stage) -> (Option<Arc<Shape>>, Readiness) {
        if pod.claims.is_empty() {
            return (None, Readiness::Ready);
        }
        let (mut shape, mut readiness) = (Shape::clone(&pod.shape), Readiness::Ready);
        for claim in &pod.claims {
            let name = claim.claim.name.clone();
            match (self.add(claim, pod, stage, &mut shape), &readiness) {
                (_, Readiness::Blocked(_)) | (Ok(true), _) => {}
                (Ok(false), _) => readiness = Readiness::Open(name),
                (Err(what), _) => readiness = Readiness::Blocked(Arc::new(Reason::Claim(name, what))),
            }
        }
        if stage == Stage::Settled {
            (shape.selection.volumes, readiness) = (Vec::new(), Readiness::Ready);
        }
        shape.storage.attachments.sort();
        shape.storage.attachments.dedup();
        shape.storage.open_claims.sort_by_key(|claim| claim.bytes);
        (Some(Arc::new(shape)), readiness)
    }

    /// Returns whether the claim is bound, or what is the matter with it.
    fn add(&self, usage: &ClaimUse, pod: &PodView, stage: Stage, shape: &mut Shape) -> Result<bool, String> {
        let claim = self.claims.get(&usage.claim).ok_or("does not exist")?;
        let volume = claim.volume.as_ref().and_then(|name| self.volumes.get(name));
        let class = self.classes.get(&claim.asks.class);
        let promised = class.map(|class| Attachment { driver: class.driver.clone(), volume: claim.asks.name.clone() });
        shape.storage.attachments.extend(volume.map_or(promised, |volume| volume.attachment.clone()));
        if claim.asks.traits.access_modes.iter().any(|mode| &**mode == "ReadWriteOncePod") {
            shape.storage.sole_claims.push(claim.asks.name.clone());
        }

        if let Some(trouble) = claim.trouble {
            return Err(trouble.into());
        }
        if usage.ephemeral && claim.controller.as_ref() != Some(&pod.uid) {
            return Err("was not made for this pod".into());
        }
        if let Some(volume) = volume.filter(|_| claim.bound) {
            let terms = volume.zones.iter().chain([&volume.supply.nodes]);
            shape.selection.volumes.extend(terms.filter(|terms| **terms != NodeTerms::everywhere()).cloned());
            return Ok(true);
        }
        match (self.assumptions.get(&usage.claim), stage) {
            (Some(Assumption { failure: Some(why), .. }), _) => Err(why.clone()),
            (Some(_), Stage::Seated) => Ok(false),
            (None, _) if claim.bound => Err("is bound to a volume that does not exist".into()),
            (None, Stage::Unplaced) if !self.is_spoken_for(usage, claim) => self.open(claim, shape).map(|()| false),
            _ => Err(UNBOUND.into()),
        }
    }

    /// Whether the volume controller is to bind it, with no help from a scheduler.
    fn is_spoken_for(&self, usage: &ClaimUse, claim: &ClaimView) -> bool {
        let kept = self.kept_for.get(&usage.claim).and_then(|name| self.volumes.get(name)?.claim.as_ref());
        claim.volume.is_some() || kept.is_some_and(|(_, uid)| uid.is_empty() || *uid == claim.uid)
    }

    fn open(&self, claim: &ClaimView, shape: &mut Shape) -> Result<(), String> {
        let class = self.classes.get(&claim.asks.class).filter(|class| class.waits_for_consumer).ok_or(UNBOUND)?;
        let needs_capacity = self.capacity_drivers.contains(&class.driver);
        let mut open = OpenClaim { provision: class.provision.clone(), needs_capacity, ..claim.asks.clone() };
        // A provisioner is at work for that node already.
        if let Some(node) = &claim.selected_node {
            let names = vec![Requirement { key: "".into(), operator: Operator::In, values: vec![node.clone()] }];
            shape.selection.volumes.push(NodeTerms { any_of: vec![NodeTerm { labels: Vec::new(), names }] });
            open.selector = Selector::nothing();
        }
        shape.storage.open_claims.push(open);
        Ok(())
    }
}
