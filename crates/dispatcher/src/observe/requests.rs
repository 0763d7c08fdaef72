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
        total.combine(&self.pod_level.requests, |_, pod_level| pod_level);
        total.combine(self.overhead, add);
        total
    }

    /// During a resize a container holds the most of what it has, what it was granted and what it asks for.
    fn held_by(&self, container: &Container) -> ResourceList {
        let status = self.statuses.into_iter().flatten().find(|status| status.name == container.name);
        let Some((status, actual)) = status.and_then(|status| Some((status, status.resources.as_ref()?))) else {
            return container.resources.requests.clone();
        };
        let mut held = actual.requests.clone();
        held.combine(&status.allocated_resources, i128::max);
        if !self.resize_infeasible {
            held.combine(&container.resources.requests, i128::max);
        }
        held
    }
}
