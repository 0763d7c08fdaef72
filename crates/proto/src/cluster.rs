//! Changes to the ledger.

use std::sync::Arc;

use muster_engine::Change;

use crate::shard::{self, change};
use crate::wire::{Malformed, Wire, enums, structs};

structs! {
    Pod { id, shape, identity }
    Tenure { stay, priority, fate, budget, started, spared_by, last_resort_of, lends }
    Scoring { taints, node_affinity, pod_affinity, spread, favours, fills, sample }
    Fill { taste, weight, resources }
    Sample { percent, count, patience }
    Budget { id, allowed }
    Node { name, labels, taints, cordoned, allocatable, attach_limits, attached }
    Taint { key, value, effect }
    Toleration { key, value, effect }
    Requirement { key, operator, values }
    Selector { requirements }
    NodeTerm { labels, names }
    NodeTerms { any_of }
    Identity { namespace, namespace_labels, labels, terminating }
    PodSelector { namespaces, namespace_selector, selector }
    Shape { requests, selection, preferred_nodes, ports, affinity, anti_affinity, preferred_pods, spread, storage, scoring }
    Selection { node_selector, affinity, tolerations, volumes }
    PreferredNodes { weight, term }
    Lock { name, shared }
    PodTerm { pods, key }
    PreferredPods { weight, term }
    Spread { term, max_skew, min_domains, required, honor_affinity, honor_taints }
    Storage { disks, sole_claims, attachments, open_claims }
    Attachment { driver, volume }
    VolumeTraits { access_modes, block, attributes_class }
    OpenClaim { name, class, bytes, traits, selector, provision, needs_capacity }
    Supply { class, bytes, nodes, traits, labels }
}

enums! {
    Stay { Running, Leaving, Held }
    Taste { Least, Most, Balanced, Affinity, Proportion }
    Survey { Galloping, Ascending, Halving, Everywhere, Random }
    Sorter { MinHighestPriority, MinPrioritySum, LeastVictims, LatestEarliestStartTime }
    Effect { NoSchedule, PreferNoSchedule, NoExecute }
    Operator { In, NotIn, Exists, DoesNotExist, Gt, Lt }
}

macro_rules! changes {
    ($($put:ident, $remove:ident;)*) => {
        impl Wire<shard::Change> for Change {
            fn to_wire(&self) -> shard::Change {
                let change = match self {
                    $(
                        Self::$put(id, value) => change::Change::$put(shard::$put { id: id.to_wire(), value: value.to_wire() }),
                        Self::$remove(id) => change::Change::$remove(id.to_wire()),
                    )*
                    Self::Occupy(pod, node) => change::Change::Occupy(shard::Occupy { pod: pod.to_wire(), node: *node }),
                    Self::Vacate(id) => change::Change::Vacate(id.0),
                    Self::SetTenure(pod, it) => change::Change::SetTenure(shard::SetTenure { pod: pod.0, tenure: it.to_wire() }),
                };
                shard::Change { change: Some(change) }
            }

            fn from_wire(message: shard::Change) -> Result<Self, Malformed> {
                Ok(match message.change.ok_or(Malformed("change"))? {
                    $(
                        change::Change::$put(put) => Self::$put(Wire::from_wire(put.id)?, Arc::new(Wire::from_wire(put.value)?)),
                        change::Change::$remove(id) => Self::$remove(Wire::from_wire(id)?),
                    )*
                    change::Change::Occupy(shard::Occupy { pod, node }) => Self::Occupy(Wire::from_wire(pod)?, node),
                    change::Change::Vacate(id) => Self::Vacate(Wire::from_wire(id)?),
                    change::Change::SetTenure(set) => Self::SetTenure(Wire::from_wire(set.pod)?, Wire::from_wire(set.tenure)?),
                })
            }
        }
    };
}

changes! {
    PutNode, RemoveNode;
    PutShape, RemoveShape;
    PutIdentity, RemoveIdentity;
    PutSupply, RemoveSupply;
}
