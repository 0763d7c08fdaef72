//! Why something waits, and the one place where that is put into words.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use muster_engine::{Exclusion, Refusal, Rule, Shortfall, Text};

use crate::view::Condition;

const LONGEST_MESSAGE: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reason {
    /// A shard found no place.
    Refused(Refusal),
    /// The pod has scheduling gates.
    Gated,
    /// The spec asks for something that Muster cannot evaluate.
    Unsupported(&'static str),
    /// The spec has a part that cannot be read.
    Malformed(String),
    GroupMissing(Text),
    TooFewPods {
        have: u32,
        need: u32,
    },
    /// The gang cannot do without a member that has an obstacle.
    Member(Text, Arc<Reason>),
    MixedSchedulers,
    BindFailed {
        pod: Text,
        node: Text,
        error: String,
    },
    PlacementFailed(String),
    /// A member went away while the gang was being bound, and no other took its place in time.
    MemberLost,
}

impl Reason {
    /// The scheduled condition of whatever waits for this reason.
    pub(crate) fn condition(&self, generation: i64) -> Condition {
        let reason = match self {
            Self::MixedSchedulers | Self::BindFailed { .. } | Self::PlacementFailed(_) => "SchedulerError",
            Self::Refused(Refusal::Scattered(_)) => "SchedulerError",
            // Cluster autoscalers act on this one.
            _ => "Unschedulable",
        };
        let mut message = self.to_string();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Condition { holds: false, reason: reason.into(), message, generation }
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(Refusal::NoRoom(shortfall)) => describe(shortfall, f),
            Self::Refused(Refusal::Scattered(key)) => {
                write!(f, "the members already placed do not share one value of {key}")
            }
            Self::Gated => write!(f, "has scheduling gates"),
            Self::Unsupported(what) => write!(f, "uses {what}, which Muster cannot evaluate"),
            Self::Malformed(what) => write!(f, "has {what}"),
            Self::GroupMissing(name) => write!(f, "waits for its PodGroup {name:?}, which does not exist"),
            Self::TooFewPods { have: 1, need } => write!(f, "needs {need} pods; only 1 exists"),
            Self::TooFewPods { have, need } => write!(f, "needs {need} pods; only {have} exist"),
            Self::Member(name, reason) => write!(f, "needs pod {name}, which {reason}"),
            Self::MixedSchedulers => write!(f, "the group's pods do not all have schedulerName muster"),
            Self::BindFailed { pod, node, error } => write!(f, "cannot bind {pod} to {node}: {error}"),
            Self::PlacementFailed(error) => write!(f, "cannot store the gang's Placement: {error}"),
            Self::MemberLost => {
                write!(f, "a member was lost while the gang was being bound, and was not replaced in time")
            }
        }
    }
}

fn describe(shortfall: &Shortfall, f: &mut Formatter<'_>) -> fmt::Result {
    let Shortfall { needed, fits, topology, best_domain, nodes, exclusions, gave_up } = shortfall;
    let pods = count(*needed, "pod");
    // The last part of a key such as topology.kubernetes.io/rack is what people call the level.
    let level = topology.as_ref().map(|key| key.rsplit('/').next().unwrap_or(key));
    match (topology.as_ref().zip(level), best_domain) {
        (Some((key, level)), None) => return write!(f, "needs {pods} in one {level}; no node has the label {key}"),
        _ if *nodes == 0 => return write!(f, "the cluster has no nodes"),
        (Some((_, level)), _) if *gave_up => {
            write!(f, "needs {pods} in one {level}; the search gave up after placing {fits}")?
        }
        (None, _) if *gave_up => write!(f, "needs {pods}; the search gave up after placing {fits}")?,
        (Some((_, level)), _) => write!(f, "needs {pods} in one {level}; the best {level} fits {fits}")?,
        (None, _) if *needed > 1 => write!(f, "needs {pods}; the cluster fits {fits}")?,
        (None, _) => {
            let causes = exclusions
                .iter()
                .map(|Exclusion { rule, nodes }| format!("{} ({})", name(rule), count(*nodes, "node")));
            return write!(f, "fits none of {}: {}", count(*nodes, "node"), causes.collect::<Vec<_>>().join(", "));
        }
    }
    if *gave_up || exclusions.is_empty() {
        return Ok(());
    }
    write!(f, ": {}", exclusions.iter().map(|exclusion| name(&exclusion.rule)).collect::<Vec<_>>().join(", "))
}

fn name(rule: &Rule) -> &str {
    match rule {
        Rule::Resource(name) => name,
        Rule::Cordon => "cordon",
        Rule::NodeSelector => "node selector",
        Rule::Taint => "untolerated taint",
    }
}

fn count(number: u32, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
