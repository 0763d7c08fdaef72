//! Jobs and other objects whose pods Muster makes gangs of.

use std::ops::Range;
use std::sync::Arc;

use muster_client::Key;
use muster_engine::Text;
use muster_frameworks::Framework;

use super::PodView;
use crate::reason::Reason;

/// An object that pods may belong to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct OwnerKey {
    /// An index into [`muster_frameworks::ALL`].
    pub framework: usize,
    pub key: Key,
}

impl OwnerKey {
    pub(crate) fn framework(&self) -> &'static Framework {
        &muster_frameworks::ALL[self.framework]
    }
}

/// What a pod says of an object that it belongs to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Lead {
    pub owner: OwnerKey,
    pub uid: Option<Text>,
    pub instance: Text,
    pub role: Text,
    pub size: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct OwnerView {
    pub uid: Text,
    /// The version of its API that it was read in.
    pub version: &'static str,
    pub terminating: bool,
    /// Unset if its pods are no gang.
    pub gangs: Option<Result<Gangs, Arc<Reason>>>,
    /// For a Job in a JobSet: its place there, and how many fewer pods it runs than it did at first.
    pub excuse: Option<(Lead, u32)>,
    /// For the Job of a submitted role, once some of its pods have succeeded: how many it still has to run.
    pub owed: Option<u32>,
}

/// One gang for each stage of each instance.
#[derive(Debug)]
pub(crate) struct Gangs {
    pub terms: Arc<Terms>,
    pub preferred: Option<Text>,
    pub instances: Option<Range<u32>>,
    pub stages: Vec<Vec<Role>>,
    pub enough: Option<u32>,
}

/// What the groups of one owner share, and cannot change.
#[derive(Debug, PartialEq)]
pub(crate) struct Terms {
    /// The name of their Workload. It depends on all the rest, so that a change makes new groups.
    pub name: Text,
    pub topology: Option<String>,
    pub priority_class: Option<String>,
    pub goes_whole: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Role {
    pub name: Text,
    pub count: u32,
    /// If its pods may come only after others are bound, what they will be like.
    pub late: Option<Arc<PodView>>,
}

impl Gangs {
    pub(crate) fn group_name(&self, instance: &str, stage: usize) -> Text {
        let mut name = self.terms.name.to_string();
        if self.instances.is_some() {
            name = format!("{name}-{}", instance.parse::<u32>().unwrap_or(0));
        }
        if self.stages.len() > 1 {
            name = format!("{name}-stage{stage}");
        }
        name.into()
    }

    pub(crate) fn group_of(&self, lead: &Lead) -> Text {
        let stage = self.stages.iter().position(|roles| roles.iter().any(|role| role.name == lead.role));
        self.group_name(&lead.instance, stage.unwrap_or(0))
    }
}

/// A PodGroup that Muster makes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Made {
    pub owner: OwnerKey,
    /// The owner's API version and UID, unless it is only a name on pods.
    pub reference: Option<(&'static str, Text)>,
    pub terms: Arc<Terms>,
    pub preferred: Option<Text>,
    pub minimum: u32,
}
