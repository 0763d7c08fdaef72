//! How other controllers and schedulers say which pods belong together. No I/O.
//!
//! Each [`Framework`] answers two questions: which object a pod belongs to, and what pods that object will have. To
//! add one, write those two functions and list it in [`ALL`].

mod job;
mod job_set;
mod kubeflow;
mod leader_worker_set;
mod ray;
mod schedulers;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use muster_api::meta::Lenient;
use muster_client::Meta;
use serde_json::Value;

pub use crate::job::{excused, wave};

/// In the order in which they are asked about a pod. An annotated job outranks another scheduler's marks.
pub static ALL: [Framework; 16] = [
    kubeflow::PYTORCH,
    kubeflow::TENSORFLOW,
    kubeflow::MPI,
    kubeflow::XGBOOST,
    kubeflow::JAX,
    ray::CLUSTER,
    leader_worker_set::SET,
    job_set::SET,
    job::JOB,
    schedulers::KUEUE,
    schedulers::COSCHEDULING_BY_LABELS,
    schedulers::COSCHEDULING,
    schedulers::VOLCANO_BY_ANNOTATION,
    schedulers::VOLCANO,
    schedulers::KAI,
    schedulers::GODEL,
];

/// One way to group pods.
pub struct Framework {
    /// What to call it in a message. No two are the same.
    pub title: &'static str,
    /// Where its objects are. Unset if the pods say everything themselves.
    pub api: Option<Api>,
    /// When its pods are a gang.
    pub enrolment: Enrolment,
    /// What a pod says of its place in such an object, if it is in one.
    pub mark: fn(&Meta) -> Option<Mark>,
    /// The pods that an object will have. It may be malformed in any way.
    pub describe: fn(&Value) -> Description,
}

/// A namespaced kind.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub struct Api {
    pub group: &'static str,
    pub versions: &'static [&'static str],
    pub kind: &'static str,
    pub plural: &'static str,
}

/// When a framework's pods are a gang.
#[derive(Clone, Copy, PartialEq)]
pub enum Enrolment {
    /// Grouping is all that its objects are for.
    Always,
    /// If the object is annotated. Its pod templates are fixed once it is created.
    AtCreation,
    /// If the object is annotated, which it can be later.
    AtAnyTime,
}

/// A pod's place in an object of its namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mark {
    /// The object's name.
    pub owner: Arc<str>,
    /// Its UID, if the pod knows it.
    pub uid: Option<Arc<str>>,
    /// Which of [`Description::instances`].
    pub instance: Arc<str>,
    /// Which [`Role`].
    pub role: Arc<str>,
    /// The label or annotation in which the pod gives its gang's size, and what that says.
    pub size: Option<(&'static str, Arc<str>)>,
}

/// The gangs of one object: one for each stage of each instance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Description {
    /// The copies that it runs, such as replicas or restarts, by their numbers. Unset if there is only ever one.
    pub instances: Option<std::ops::Range<u32>>,
    /// The roles that run together. A later stage may not begin until an earlier has ended.
    pub stages: Vec<Vec<Role>>,
    /// The number of pods that is enough, if that is not all of them.
    pub enough: Option<u32>,
    /// Whether it goes on working when it loses pods.
    pub elastic: bool,
    /// Its priority class, if it has one apart from its pods'.
    pub priority_class: Option<String>,
    /// A node label whose value its pods must share, and one that they had better.
    pub topology: [Option<String>; 2],
    /// A hard constraint that Muster cannot evaluate.
    pub unsupported: Option<&'static str>,
}

/// The pods that are made from one template.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Role {
    /// As in [`Mark::role`].
    pub name: String,
    /// How many of them the gang needs now.
    pub count: u32,
    /// Whether they may not be created until others of the gang have been bound.
    pub late: bool,
    /// A JSON pointer to the template, if there is one.
    pub template: Option<String>,
}

impl Description {
    fn of(roles: impl IntoIterator<Item = Role>) -> Self {
        Self { stages: vec![roles.into_iter().collect()], ..Self::default() }
    }

    /// The pointers to its pod templates.
    pub fn templates(&self) -> impl Iterator<Item = &str> {
        self.stages.iter().flatten().filter_map(|role| role.template.as_deref())
    }
}

impl Role {
    fn new(name: &str, count: u32, template: impl Into<String>) -> Self {
        Self { name: name.into(), count, late: false, template: Some(template.into()) }
    }
}

impl Mark {
    fn naming(owner: &Arc<str>) -> Self {
        Self { owner: Arc::clone(owner), ..Self::default() }
    }

    /// From the pod's owner reference, if that is to this kind.
    fn of_controller(pod: &Meta, kind: &str) -> Option<Self> {
        let owner = pod.owner_references.iter().find(|it| it.controller && *it.kind == *kind)?;
        Some(Self { uid: Some(Arc::clone(&owner.uid)), ..Self::naming(&owner.name) })
    }
}

fn number(value: &Value) -> Option<u32> {
    value.as_i64().map(|number| number.clamp(0, i32::MAX.into()) as u32)
}

fn text(value: &Value) -> Option<String> {
    Some(value.text().to_owned()).filter(|text| !text.is_empty())
}

fn label(pod: &Meta, name: &str) -> Arc<str> {
    pod.labels.get(name).cloned().unwrap_or_default()
}
