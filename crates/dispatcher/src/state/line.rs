//! One sub-cluster's units that are ready to be decided, in their order.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Instant;

use muster_config::{PolicyId, Profile, QueueSort};
use muster_engine::Text;

use super::Unit;

/// What a unit's place in line is worked out from.
#[derive(Clone)]
pub(super) struct Ticket {
    pub unit: Unit,
    pub priority: i32,
    pub created: i64,
    /// A lone pod's CPU and memory. A group counts as larger than any.
    pub size: Option<(i64, i64)>,
    pub sub_cluster: Text,
    pub policy: PolicyId,
}

/// Lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub score: Reverse<i64>,
    created: i64,
    size: Option<Reverse<(i64, i64)>>,
    pub unit: Unit,
    pub priority: i32,
}

#[derive(Default)]
pub(super) struct Line {
    pub ready: BTreeSet<Rank>,
    /// The units that are out of line, and that nothing behind them may pass.
    pub blocking: BTreeSet<Rank>,
    /// Since when there has always been a unit in line.
    pub backed_up_since: Option<Instant>,
    /// When it last had a unit handed out, by the queue's count.
    pub served: u64,
}

impl Line {
    pub(super) fn head(&self) -> Option<Rank> {
        self.ready.first().copied().filter(|head| self.blocking.first().is_none_or(|blocker| head < blocker))
    }

    pub(super) fn rank(&self, ticket: &Ticket, profile: &Profile, refusals: u32) -> Rank {
        let (priority, impact) = (i64::from(ticket.priority), profile.attempt_impact_factor_on_priority);
        let mut score = priority;
        // A unit sinks with each refusal until it is below all others, and then starts again from the top.
        if impact > 0.0 && !profile.block_queue {
            let lowest = self.ready.last().map_or(priority, |last| priority.min(last.priority.into()));
            let cycle = (((priority - lowest) as f64 / impact) as u32).saturating_add(2);
            score = score.saturating_sub((f64::from(refusals % cycle) * impact).ceil() as i64);
        }
        let created = if profile.unit_queue_sort_plugin.name == QueueSort::OldestFirst { ticket.created } else { 0 };
        Rank {
            score: Reverse(score),
            created,
            size: ticket.size.map(Reverse),
            unit: ticket.unit,
            priority: ticket.priority,
        }
    }
}
