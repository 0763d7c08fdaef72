//! What a pod takes from its node, counted as the kubelet counts it.

use serde::Deserialize;

use super::resource_list::ResourceList;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Resources {
    requests: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Container {
    name: String,
    resources: Resources,
    restart_policy: String,
    pub image: String,
    pub ports: Vec<super::pod::Port>,
}

impl Container {
    /// Whether this init container keeps running beside the main ones.
    pub(super) fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct ContainerStatus {
    name: String,
    resources: Option<Resources>,
    allocated_resources: ResourceList,
}

/// The parts of a pod that its requests depend on.
pub(super) struct Usage<'a> {
    pub containers: &'a [Container],
    pub init_containers: &'a [Container],
    pub statuses: [&'a [ContainerStatus]; 2],
    pub pod_level: &'a Resources,
    /// What the pod as a whole has, and was granted.
    pub pod_level_status: (Option<&'a Resources>, &'a ResourceList),
    pub overhead: &'a ResourceList,
    /// Whether the kubelet has refused a resize for good.
    pub resize_infeasible: bool,
}

impl Usage<'_> {
    pub(super) fn total(&self) -> ResourceList {
        let add = i128::saturating_add;
        // An init container runs alone, but for the sidecars that were started before it.
        let (mut total, mut peak) = (ResourceList::default(), ResourceList::default());
        for container in self.init_containers {
            if container.is_sidecar() {
                total.combine(&self.held_by(container), add);
            } else {
                let mut during = total.clone();
                during.combine(&container.resources.requests, add);
                peak.combine(&during, i128::max);
            }
        }
        self.containers.iter().for_each(|container| total.combine(&self.held_by(container), add));
        total.combine(&peak, i128::max);
        // The API allows only CPU, memory and huge pages at the pod's level, where they replace the containers' sum.
        let mut pod_level = self.held(self.pod_level, self.pod_level_status);
        pod_level.amounts.retain(|name, _| self.pod_level.requests.amounts.contains_key(name));
        total.combine(&pod_level, |_, pod_level| pod_level);
        total.combine(self.overhead, add);
        total
    }

    fn held_by(&self, container: &Container) -> ResourceList {
        let status = self.statuses.into_iter().flatten().find(|status| status.name == container.name);
        let asked = &container.resources;
        status.map_or_else(
            || asked.requests.clone(),
            |it| self.held(asked, (it.resources.as_ref(), &it.allocated_resources)),
        )
    }

    /// During a resize, the most of what it has, what it was granted and what it asks for.
    fn held(&self, asked: &Resources, (actual, granted): (Option<&Resources>, &ResourceList)) -> ResourceList {
        let Some(mut held) = actual.map(|actual| actual.requests.clone()) else { return asked.requests.clone() };
        held.combine(granted, i128::max);
        if !self.resize_infeasible {
            held.combine(&asked.requests, i128::max);
        }
        held
    }
}
