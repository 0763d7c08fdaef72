//! Units and their outcomes.

use muster_engine::{Exclusion, Outcome, PodId, Refusal, Rule, Shortfall};

use crate::shard::{self, outcome, refusal};
use crate::wire::{Malformed, Wire, structs};

structs! {
    Lane { index, count }
    Group { name, pods, children, minimum, topology, preferred, anchors, mandate, held }
    Mandate { priority, evicts, waits, borrows, policy, keeps_budgets, survey, sorters }
    Clearance { pods, nodes, blockers, patient }
    Shortfall { needed, fits, topology, best_domain, nodes, exclusions, obstacle, gave_up }
    Obstacle { name, refusal }
}

/// prost boxes every field that leads back to its own message.
impl Wire<Option<Box<shard::Refusal>>> for Refusal {
    fn to_wire(&self) -> Option<Box<shard::Refusal>> {
        let refusal = match self {
            Self::NoRoom(shortfall) => refusal::Refusal::NoRoom(Box::new(shortfall.to_wire())),
            Self::Scattered(key) => refusal::Refusal::Scattered(key.to_wire()),
        };
        Some(Box::new(shard::Refusal { refusal: Some(refusal) }))
    }

    fn from_wire(message: Option<Box<shard::Refusal>>) -> Result<Self, Malformed> {
        Ok(match message.and_then(|message| message.refusal).ok_or(Malformed("refusal"))? {
            refusal::Refusal::NoRoom(shortfall) => Self::NoRoom(Shortfall::from_wire(*shortfall)?),
            refusal::Refusal::Scattered(key) => Self::Scattered(key.into()),
        })
    }
}

impl Wire<shard::Outcome> for Outcome {
    fn to_wire(&self) -> shard::Outcome {
        let outcome = match self {
            Self::Placed(placed) => {
                let (pods, nodes) = placed.iter().map(|(pod, node)| (pod.0, *node)).unzip();
                outcome::Outcome::Proposal(shard::Proposal { pods, nodes })
            }
            Self::Refused(refusal) | Self::Blocked(refusal, _) => {
                outcome::Outcome::Refusal(*refusal.to_wire().unwrap_or_default())
            }
        };
        let clearance = if let Self::Blocked(_, clearance) = self { clearance.to_wire() } else { None };
        shard::Outcome { outcome: Some(outcome), clearance }
    }

    fn from_wire(message: shard::Outcome) -> Result<Self, Malformed> {
        Ok(match message.outcome.ok_or(Malformed("outcome"))? {
            outcome::Outcome::Proposal(shard::Proposal { pods, nodes }) => {
                Self::Placed(pods.into_iter().map(PodId).zip(nodes).collect())
            }
            outcome::Outcome::Refusal(refusal) => {
                let refusal = Wire::from_wire(Some(Box::new(refusal)))?;
                match message.clearance {
                    Some(clearance) => Self::Blocked(refusal, Wire::from_wire(clearance)?),
                    None => Self::Refused(refusal),
                }
            }
        })
    }
}

macro_rules! rules {
    ($($rule:ident),*) => {
        impl Wire<shard::Exclusion> for Exclusion {
            fn to_wire(&self) -> shard::Exclusion {
                let (rule, resource) = match &self.rule {
                    Rule::Resource(name) => (shard::Rule::Resource, name.to_string()),
                    $(Rule::$rule => (shard::Rule::$rule, String::new())),*
                };
                shard::Exclusion { rule: rule.into(), resource, nodes: self.nodes }
            }

            fn from_wire(shard::Exclusion { rule, resource, nodes }: shard::Exclusion) -> Result<Self, Malformed> {
                let rule = match shard::Rule::try_from(rule).map_err(|_| Malformed("rule"))? {
                    shard::Rule::Resource => Rule::Resource(resource.into()),
                    $(shard::Rule::$rule => Rule::$rule),*
                };
                Ok(Self { rule, nodes })
            }
        }
    };
}

rules!(
    Cordon,
    NodeSelector,
    Taint,
    NodeAffinity,
    HostPort,
    PodAffinity,
    PodAntiAffinity,
    OthersAntiAffinity,
    Spread,
    VolumeAffinity,
    VolumeBinding,
    VolumeInUse,
    AttachLimit
);
