//! The objects that make up a submitted workload, and what they say of it together.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use muster_api::names::{COMPOSITE_SCHEDULED, DISRUPTION_TARGET, GROUP_SCHEDULED, WORKLOAD};
use muster_client::{Client, Error, Key, Meta, Object, Request, segment};
use muster_proto::v1::{Phase, Pod, RoleStatus, Workload};
use serde::Deserialize;

use crate::manifests::ROLE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Collection {
    Workloads,
    Composites,
    Groups,
    Jobs,
    Pods,
}

impl Collection {
    pub(crate) const ALL: [Self; 5] = [Self::Workloads, Self::Composites, Self::Groups, Self::Jobs, Self::Pods];

    pub(crate) fn api_version(self) -> &'static str {
        match self {
            // The one version that has all three.
            Self::Workloads | Self::Composites | Self::Groups => "scheduling.k8s.io/v1alpha3",
            Self::Jobs => "batch/v1",
            Self::Pods => "v1",
        }
    }

    pub(crate) fn kind(self) -> &'static str {
        ["Workload", "CompositePodGroup", "PodGroup", "Job", "Pod"][self as usize]
    }

    /// Across all namespaces, given none.
    pub(crate) fn path(self, namespace: &str) -> String {
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{}", segment(namespace)) };
        let root = if self == Self::Pods { "api" } else { "apis" };
        format!("/{root}/{}{scope}/{}s", self.api_version(), self.kind().to_lowercase())
    }

    pub(crate) fn item(self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.path(namespace), segment(name))
    }

    /// The parts of these workloads, or of all given none.
    pub(crate) fn selecting(self, namespace: &str, names: &[&str]) -> String {
        let selector = match names {
            [] => WORKLOAD.into(),
            names => format!("{WORKLOAD} in ({})", names.join(",")),
        };
        format!("{}?labelSelector={}", self.path(namespace), segment(&selector))
    }
}

/// An object of any of the collections.
pub(crate) type Part = Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Spec {
    parent_composite_pod_group_name: Option<String>,
    completions: u32,
    node_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    conditions: Vec<Condition>,
    phase: String,
    ready: u32,
    succeeded: u32,
    failed: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    message: String,
}

#[derive(Deserialize)]
pub(crate) struct Page {
    pub metadata: Place,
    pub items: Vec<Part>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct Place {
    pub resource_version: String,
    #[serde(rename = "continue")]
    pub token: String,
}

/// The parts of workloads, by the workload's key.
#[derive(Default)]
pub(crate) struct Inventory(pub BTreeMap<Key, Parts>);

#[derive(Default)]
pub(crate) struct Parts(BTreeMap<(Collection, Key), Part>);

impl Inventory {
    /// Adds what these collections have, and returns the version of each.
    pub(crate) async fn read(
        &mut self,
        client: &Client,
        collections: &[Collection],
        namespace: &str,
        names: &[&str],
    ) -> Result<Vec<String>, Error> {
        let lists: Vec<_> =
            collections.iter().map(|it| client.call::<Page>(Request::get(it.selecting(namespace, names)))).collect();
        let mut versions = Vec::new();
        for (collection, page) in collections.iter().zip(try_join_all(lists).await?) {
            page.items.into_iter().for_each(|part| self.put(*collection, part));
            versions.push(page.metadata.resource_version);
        }
        Ok(versions)
    }

    pub(crate) fn put(&mut self, collection: Collection, part: Part) {
        self.0.entry(owner(&part.metadata)).or_default().0.insert((collection, part.metadata.key()), part);
    }

    pub(crate) fn remove(&mut self, collection: Collection, part: &Meta) {
        let key = owner(part);
        if self
            .0
            .get_mut(&key)
            .is_some_and(|parts| parts.0.remove(&(collection, part.key())).is_some() && parts.0.is_empty())
        {
            self.0.remove(&key);
        }
    }
}

/// The key of the workload that something is part of.
pub(crate) fn owner(part: &Meta) -> Key {
    Key { namespace: part.namespace.clone(), name: part.labels.get(WORKLOAD).cloned().unwrap_or_default() }
}

fn condition<'a>(part: &'a Part, kinds: &[&str]) -> Option<&'a Condition> {
    part.status.conditions.iter().find(|it| kinds.contains(&&*it.kind))
}

fn holds<'a>(part: &'a Part, kinds: &[&str]) -> Option<&'a Condition> {
    condition(part, kinds).filter(|it| it.status == "True")
}

impl Parts {
    /// Those of one workload that these collections have.
    pub(crate) async fn read(
        client: &Client,
        collections: &[Collection],
        namespace: &str,
        name: &str,
    ) -> Result<Self, Error> {
        let mut inventory = Inventory::default();
        inventory.read(client, collections, namespace, &[name]).await?;
        Ok(inventory.0.into_values().next().unwrap_or_default())
    }

    /// Those that are not being deleted.
    pub(crate) fn of(&self, collection: Collection) -> impl Iterator<Item = &Part> + Clone {
        let is_there = move |((other, _), part): &(&(Collection, Key), &Part)| {
            *other == collection && part.metadata.deletion_timestamp.is_none()
        };
        self.0.iter().filter(is_there).map(|(_, part)| part)
    }

    /// None if there is no Workload.
    pub(crate) fn workload(&self) -> Option<Workload> {
        let metadata = &self.of(Collection::Workloads).next()?.metadata;
        let role = |part: &Part| part.metadata.labels.get(ROLE).map(ToString::to_string).unwrap_or_default();
        let status = |job: &Part| {
            let Status { ready, succeeded, failed, .. } = job.status;
            RoleStatus { name: role(job), count: job.spec.completions, ready, succeeded, failed }
        };
        let pod = |pod: &Part| {
            let (name, node) = (pod.metadata.name.to_string(), pod.spec.node_name.clone());
            Pod { name, role: role(pod), node, phase: pod.status.phase.clone() }
        };
        let (phase, message) = self.phase();
        Some(Workload {
            namespace: metadata.namespace.to_string(),
            name: metadata.name.to_string(),
            uid: metadata.uid.to_string(),
            created: metadata.creation_timestamp.as_ref().and_then(|time| time.parse().ok()),
            phase: phase.into(),
            message,
            roles: self.of(Collection::Jobs).map(status).collect(),
            pods: self.of(Collection::Pods).map(pod).collect(),
        })
    }

    /// The group that is created last.
    pub(crate) fn root(&self) -> Option<&Part> {
        let mut groups = self.of(Collection::Composites).chain(self.of(Collection::Groups));
        groups.find(|group| group.spec.parent_composite_pod_group_name.is_none())
    }

    fn phase(&self) -> (Phase, String) {
        let jobs = self.of(Collection::Jobs);
        let all_complete = jobs.clone().all(|job| holds(job, &["Complete"]).is_some());
        let lacks_jobs = jobs.clone().count() < self.of(Collection::Groups).count().max(1);
        let failure =
            jobs.clone().find_map(|job| Some(format!("{}: {}", job.metadata.name, holds(job, &["Failed"])?.message)));
        let Some(root) = self.root() else {
            return (Phase::Pending, "it is not yet submitted in full".into());
        };
        match (failure, condition(root, &[GROUP_SCHEDULED, COMPOSITE_SCHEDULED])) {
            (Some(message), _) => (Phase::Failed, message),
            (_, Some(_)) if all_complete && lacks_jobs => (Phase::Unspecified, "Jobs of it have been deleted".into()),
            _ if all_complete && !lacks_jobs => (Phase::Succeeded, String::new()),
            _ if holds(root, &[DISRUPTION_TARGET]).is_some() => (Phase::Pending, "it was preempted".into()),
            (_, Some(scheduled)) if scheduled.status == "True" => (Phase::Running, String::new()),
            (_, waiting) => (Phase::Pending, waiting.map(|it| it.message.clone()).unwrap_or_default()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_has_succeeded_only_if_the_job_of_every_role_has() {
        let mut inventory = Inventory::default();
        let mut put = |collection, name: &str, condition: &str| {
            let status = json!({ "conditions": [{ "type": condition, "status": "True" }] });
            inventory
                .put(collection, Part::deserialize(json!({ "metadata": { "name": name }, "status": status })).unwrap());
            inventory.0.values().next().unwrap().phase().0
        };
        put(Collection::Groups, "prepare", GROUP_SCHEDULED);
        put(Collection::Groups, "train", GROUP_SCHEDULED);
        assert_eq!(put(Collection::Jobs, "prepare", "Complete"), Phase::Unspecified);
        assert_eq!(put(Collection::Jobs, "train", ""), Phase::Running);
        assert_eq!(put(Collection::Jobs, "train", "Complete"), Phase::Succeeded);
    }
}
