//! Changes to the ledger.

use std::sync::Arc;

use muster_engine::Change;

use crate::shard::{self, change};
use crate::wire::{Malformed, Wire, enums, structs};

structs! {
    Pod { id, shape }
    Node { name, labels, taints, cordoned, allocatable }
    Taint { key, value, effect }
    Toleration { key, value, effect }
    Shape { requests, selection }
    Selection { node_selector, tolerations }
}

enums! {
    Effect { NoSchedule, PreferNoSchedule, NoExecute }
}

impl Wire<shard::Change> for Change {
    fn to_wire(&self) -> shard::Change {
        let change = match self {
            Self::PutNode(id, node) => change::Change::PutNode(shard::PutNode { id: *id, node: node.to_wire() }),
            Self::RemoveNode(id) => change::Change::RemoveNode(*id),
            Self::PutShape(id, shape) => change::Change::PutShape(shard::PutShape { id: id.0, shape: shape.to_wire() }),
            Self::RemoveShape(id) => change::Change::RemoveShape(id.0),
            Self::Occupy(pod, node) => change::Change::Occupy(shard::Occupy { pod: pod.to_wire(), node: *node }),
            Self::Vacate(id) => change::Change::Vacate(id.0),
        };
        shard::Change { change: Some(change) }
    }

    fn from_wire(message: shard::Change) -> Result<Self, Malformed> {
        Ok(match message.change.ok_or(Malformed("change"))? {
            change::Change::PutNode(put) => Self::PutNode(put.id, Arc::new(Wire::from_wire(put.node)?)),
            change::Change::RemoveNode(id) => Self::RemoveNode(id),
            change::Change::PutShape(put) => {
                Self::PutShape(Wire::from_wire(put.id)?, Arc::new(Wire::from_wire(put.shape)?))
            }
            change::Change::RemoveShape(id) => Self::RemoveShape(Wire::from_wire(id)?),
            change::Change::Occupy(shard::Occupy { pod, node }) => Self::Occupy(Wire::from_wire(pod)?, node),
            change::Change::Vacate(id) => Self::Vacate(Wire::from_wire(id)?),
        })
    }
}
