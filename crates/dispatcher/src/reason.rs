//! Why something waits, and the one place where that is put into words.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use muster_api::words::count;
use muster_engine::{Exclusion, Refusal, Rule, Shortfall, Text};

use crate::view::{Condition, OwnerKey};

const LONGEST_MESSAGE: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reason {
    /// A shard found no place.
    Refused(Refusal),
    /// It does not fit yet, and so many nodes are held for it until other pods end or are evicted.
    Holding {
        refusal: Refusal,
        nodes: u32,
        patient: bool,
    },
    /// The pod has scheduling gates.
    Gated,
    /// The spec asks for something that Muster cannot evaluate.
    Unsupported(&'static str),
    /// The spec has a part that cannot be read.
    Malformed(String),
    GroupMissing(Text),
    /// The job, or other scheduler's group, that would give the pod a group has not been seen.
    OwnerMissing(OwnerKey),
    /// What is the matter with it.
    Owner(OwnerKey, Arc<Reason>),
    /// The trigger of this pod set does not say Schedule.
    Unreleased(Text),
    /// The pod has no entry in its set's plan, and this is what last went wrong with getting one.
    Unplanned(Option<String>),
    TooFewPods {
        have: u32,
        need: u32,
    },
    /// The gang cannot do without a member that has an obstacle.
    Member(Text, Arc<Reason>),
    TooFewGroups {
        have: u32,
        need: u32,
    },
    /// The composite group cannot do without a child that cannot be tried.
    Child(Text, Arc<Reason>),
    ParentMissing(Text),
    /// The groups do not form a tree that may be scheduled.
    InvalidTree(&'static str),
    /// What is the matter with one of the pod's PersistentVolumeClaims.
    Claim(Text, String),
    MixedSchedulers,
    /// No shard serves this sub-cluster.
    NoShard(Text),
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
    pub(crate) fn condition(&self, generation: i64, on_composite: bool) -> Condition {
        let reason = match self {
            Self::InvalidTree(_) if on_composite => "Invalid",
            Self::MixedSchedulers | Self::BindFailed { .. } | Self::PlacementFailed(_) => "SchedulerError",
            Self::Refused(Refusal::Scattered(_)) | Self::NoShard(_) => "SchedulerError",
            Self::Unreleased(_) => "NotReleased",
            Self::Member(_, reason) if matches!(**reason, Self::Unreleased(_)) => "NotReleased",
            // Cluster autoscalers act on this one.
            _ => "Unschedulable",
        };
        let mut message = self.to_string();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Condition { holds: false, reason: reason.into(), message, generation }
    }
}

impl Display for OwnerKey {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.framework().title, self.key.name)
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => describe(refusal, f),
            Self::Holding { refusal, nodes, patient } => {
                describe(refusal, f)?;
                let until = if *patient { "end" } else { "have been deleted" };
                write!(f, "; holds room on {} until the pods in its way {until}", count(*nodes, "node"))
            }
            Self::Gated => write!(f, "has scheduling gates"),
            Self::Unsupported(what) => write!(f, "uses {what}, which Muster cannot evaluate"),
            Self::Malformed(what) => write!(f, "has {what}"),
            Self::GroupMissing(name) => write!(f, "waits for its PodGroup {name:?}, which does not exist"),
            Self::OwnerMissing(owner) => write!(f, "waits for its {owner}, which Muster has not seen"),
            Self::Owner(owner, reason) => write!(f, "belongs to the {owner}, which {reason}"),
            Self::Unreleased(set) => write!(f, "waits for a ScheduleTrigger to release the pod set {set:?}"),
            Self::Unplanned(None) => write!(f, "waits for its pod set to be planned"),
            Self::Unplanned(Some(why)) => write!(f, "waits for its pod set to be planned: {why}"),
            Self::ParentMissing(name) => write!(f, "waits for the CompositePodGroup {name:?}, which does not exist"),
            Self::InvalidTree(why) => write!(f, "its tree of groups {why}"),
            Self::TooFewPods { have, need } => write!(f, "needs {}; {}", count(*need, "pod"), existing(*have)),
            Self::TooFewGroups { have, need } => write!(f, "needs {}; {}", count(*need, "group"), existing(*have)),
            Self::Child(name, reason) => write!(f, "needs group {name}, which {reason}"),
            Self::Claim(name, what) => write!(f, "waits for the PersistentVolumeClaim {name:?}, which {what}"),
            Self::Member(name, reason) => write!(f, "needs pod {name}, which {reason}"),
            Self::MixedSchedulers => write!(f, "the group's pods do not all have schedulerName muster"),
            Self::NoShard(name) if name.is_empty() => write!(f, "no shard serves the default sub-cluster"),
            Self::NoShard(name) => write!(f, "no shard serves its sub-cluster, {name}"),
            Self::BindFailed { pod, node, error } => write!(f, "cannot bind {pod} to {node}: {error}"),
            Self::PlacementFailed(error) => write!(f, "cannot store the gang's Placement: {error}"),
            Self::MemberLost => {
                write!(f, "a member was lost while the gang was being bound, and was not replaced in time")
            }
        }
    }
}

fn describe(refusal: &Refusal, f: &mut Formatter<'_>) -> fmt::Result {
    let Shortfall { needed, fits, topology, best_domain, nodes, exclusions, obstacle, gave_up } = match refusal {
        Refusal::NoRoom(shortfall) => shortfall,
        Refusal::Scattered(key) => return write!(f, "has members placed that do not share one value of {key}"),
    };
    let causes = |describe: fn(&Exclusion) -> String| exclusions.iter().map(describe).collect::<Vec<_>>().join(", ");
    let members = count(*needed, if obstacle.is_some() { "group" } else { "pod" });
    // The last part of a key such as topology.kubernetes.io/rack is what people call the level.
    let level = topology.as_ref().map(|key| key.rsplit('/').next().unwrap_or(key));
    let within = level.map(|level| format!(" in one {level}")).unwrap_or_default();
    match (topology, level) {
        (Some(key), _) if best_domain.is_none() => {
            return write!(f, "needs one {}; no node has the label {key}", level.unwrap_or(key));
        }
        _ if *nodes == 0 => return write!(f, "the cluster has no nodes"),
        _ if *gave_up => {
            return write!(
                f,
                "needs {members}{within}; the search gave up after placing {fits}, and there may be a way"
            );
        }
        (_, Some(level)) => write!(f, "needs {members}{within}; the best {level} fits {fits}")?,
        _ if *needed > 1 || obstacle.is_some() => write!(f, "needs {members}; the cluster fits {fits}")?,
        _ => {
            return write!(
                f,
                "fits none of {}: {}",
                count(*nodes, "node"),
                causes(|it| format!("{} ({})", name(&it.rule), count(it.nodes, "node")))
            );
        }
    }
    match obstacle {
        Some(child) => write!(f, "; group {} ", child.name).and_then(|()| describe(&child.refusal, f)),
        None if exclusions.is_empty() => Ok(()),
        None => write!(f, ": {}", causes(|it| name(&it.rule).into())),
    }
}

pub(crate) fn name(rule: &Rule) -> &str {
    match rule {
        Rule::Resource(name) => name,
        Rule::Cordon => "cordon",
        Rule::NodeSelector => "node selector",
        Rule::Taint => "untolerated taint",
        Rule::NodeAffinity => "node affinity",
        Rule::HostPort => "host port in use",
        Rule::PodAffinity => "pod affinity",
        Rule::PodAntiAffinity => "pod anti-affinity",
        Rule::OthersAntiAffinity => "another pod's anti-affinity",
        Rule::Spread => "topology spread",
        Rule::VolumeAffinity => "volume out of reach",
        Rule::VolumeBinding => "no volume to bind or provision",
        Rule::VolumeInUse => "volume in use",
        Rule::AttachLimit => "volume attach limit",
    }
}

fn existing(number: u32) -> String {
    match number {
        0 => "none exists".into(),
        1 => "only 1 exists".into(),
        _ => format!("only {number} exist"),
    }
}
