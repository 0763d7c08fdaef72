//! Amounts of several resources.

use std::collections::BTreeMap;

use muster_api::quantity::{NANO, parse};
use muster_engine::{Quantities, Text};
use serde::Deserialize;
use serde_json::Value;

/// Amounts in billionths, so that they are added exactly and rounded once, as the kubelet does.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<Text, Value>")]
pub(super) struct ResourceList {
    pub amounts: BTreeMap<Text, i128>,
    /// Describes an amount that was left out because it cannot be read.
    pub problem: Option<String>,
}

impl From<BTreeMap<Text, Value>> for ResourceList {
    fn from(raw: BTreeMap<Text, Value>) -> Self {
        let mut list = Self::default();
        for (name, value) in raw {
            match value.as_str().map_or_else(|| parse(&value.to_string()), parse) {
                Some(amount) => _ = list.amounts.insert(name, amount),
                None => list.problem = Some(format!("an amount of {name} that cannot be read: {value}")),
            }
        }
        list
    }
}

impl ResourceList {
    pub(super) fn combine(&mut self, other: &Self, with: impl Fn(i128, i128) -> i128) {
        for (name, amount) in &other.amounts {
            let total = self.amounts.entry(name.clone()).or_default();
            *total = with(*total, *amount);
        }
        self.problem = self.problem.take().or_else(|| other.problem.clone());
    }

    /// Rounds up to the engine's units, and leaves out what is zero.
    pub(super) fn whole_units(self) -> Quantities {
        let round = |(name, amount): (Text, i128)| {
            let unit = if &*name == "cpu" { NANO / 1000 } else { NANO };
            (name, i64::try_from((amount + unit - 1) / unit).unwrap_or(i64::MAX))
        };
        self.amounts.into_iter().filter(|(_, amount)| *amount > 0).map(round).collect()
    }
}
