//! Units and their outcomes.

use muster_engine::{Exclusion, Outcome, PodId, Refusal, Rule};

use crate::shard::{self, outcome};
use crate::wire::{Malformed, Wire, structs};

structs! {
    Lane { index, count }
    Group { pods, minimum, topology, anchors }
    Shortfall { needed, fits, topology, best_domain, nodes, exclusions, gave_up }
}

impl Wire<shard::Outcome> for Outcome {
    fn to_wire(&self) -> shard::Outcome {
        let outcome = match self {
            Self::Placed(placed) => {
                let (pods, nodes) = placed.iter().map(|(pod, node)| (pod.0, *node)).unzip();
                outcome::Outcome::Proposal(shard::Proposal { pods, nodes })
            }
            Self::Refused(Refusal::NoRoom(shortfall)) => outcome::Outcome::NoRoom(shortfall.to_wire()),
            Self::Refused(Refusal::Scattered(key)) => outcome::Outcome::Scattered(key.to_wire()),
        };
        shard::Outcome { outcome: Some(outcome) }
    }

    fn from_wire(message: shard::Outcome) -> Result<Self, Malformed> {
        Ok(match message.outcome.ok_or(Malformed("outcome"))? {
            outcome::Outcome::Proposal(shard::Proposal { pods, nodes }) => {
                Self::Placed(pods.into_iter().map(PodId).zip(nodes).collect())
            }
            outcome::Outcome::NoRoom(shortfall) => Self::Refused(Refusal::NoRoom(Wire::from_wire(shortfall)?)),
            outcome::Outcome::Scattered(key) => Self::Refused(Refusal::Scattered(key.into())),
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

rules!(Cordon, NodeSelector, Taint);
