//! A shard's copy of the ledger, and its answers.

use std::time::Instant;

use muster_engine::{Change, Group, Planner};
use muster_proto::shard::{Batch, Decisions, Delta, ToShard, to_shard};
use muster_proto::{Malformed, Wire};
use muster_telemetry::metrics::{KeyValue, Timer};

static SEARCHES: Timer = Timer::new("muster.shard.search", "The time to decide a batch");

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    #[error("expected the delta at {expected:?} (epoch, sequence), and got {got:?}")]
    Gap { expected: (i64, u64), got: (i64, u64) },
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

#[derive(Default)]
pub(crate) struct Replica {
    planner: Planner,
    epoch: Option<i64>,
    sequence: u64,
}

impl Replica {
    pub(crate) fn handle(&mut self, message: ToShard) -> Result<Option<Decisions>, Error> {
        match message.message.ok_or(Malformed("message"))? {
            to_shard::Message::Delta(delta) => self.apply(delta).map(|()| None),
            to_shard::Message::Batch(batch) => self.decide(batch).map(Some),
        }
    }

    fn apply(&mut self, Delta { epoch, sequence, changes }: Delta) -> Result<(), Error> {
        let expected = (*self.epoch.get_or_insert(epoch), self.sequence);
        if (epoch, sequence) != expected {
            return Err(Error::Gap { expected, got: (epoch, sequence) });
        }
        for change in changes {
            self.planner.apply(&Change::from_wire(change)?);
            self.sequence += 1;
        }
        Ok(())
    }

    fn decide(&mut self, Batch { units, lane, traces, apart }: Batch) -> Result<Decisions, Error> {
        let (began, units, lane) = (Instant::now(), Vec::<Group>::from_wire(units)?, Wire::from_wire(lane)?);
        let outcomes = self.planner.decide_batch(&units, lane, apart);
        let took = began.elapsed();
        SEARCHES.record(took, []);
        for trace in traces {
            muster_telemetry::record_span("search", &trace, took, vec![KeyValue::new("units", units.len() as i64)]);
        }
        Ok(Decisions { sequence: self.sequence, outcomes: outcomes.to_wire() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missed_delta_or_another_epoch_is_a_gap() {
        let delta = |epoch, sequence| Delta { epoch, sequence, changes: vec![Change::RemoveNode(0).to_wire()] };
        let mut replica = Replica::default();
        assert_eq!(replica.apply(delta(7, 0)), Ok(()));
        assert_eq!(replica.apply(delta(7, 2)), Err(Error::Gap { expected: (7, 1), got: (7, 2) }));
        assert_eq!(replica.apply(delta(8, 1)), Err(Error::Gap { expected: (7, 1), got: (8, 1) }));
    }
}
