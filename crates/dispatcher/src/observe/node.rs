//! Nodes.

use muster_client::Object;
use muster_engine::{Attachment, Effect, Node, Taint, Text};
use serde::Deserialize;

use super::resource_list::ResourceList;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    unschedulable: bool,
    taints: Vec<ApiTaint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiTaint {
    key: Text,
    value: Text,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    allocatable: ResourceList,
    #[serde(rename = "volumesAttached")]
    attached: Vec<AttachedVolume>,
}

#[derive(Deserialize)]
struct AttachedVolume {
    name: String,
}

impl AttachedVolume {
    fn read(self) -> Option<Attachment> {
        let (driver, volume) = self.name.strip_prefix("kubernetes.io/csi/")?.split_once('^')?;
        Some(Attachment { driver: driver.into(), volume: volume.into() })
    }
}

/// An effect from a later Kubernetes is taken as the one that keeps pods away.
pub(super) fn effect(name: &str) -> Effect {
    match name {
        "PreferNoSchedule" => Effect::PreferNoSchedule,
        "NoExecute" => Effect::NoExecute,
        _ => Effect::NoSchedule,
    }
}

/// A node has none of a resource whose amount cannot be read.
pub(super) fn read(Object { metadata, spec, status }: Object<Spec, Status>) -> Node {
    if let Some(problem) = &status.allocatable.problem {
        tracing::warn!(node = &*metadata.name, "the node has {problem}");
    }
    Node {
        name: metadata.name,
        labels: metadata.labels,
        taints: spec
            .taints
            .into_iter()
            .map(|it| Taint { key: it.key, value: it.value, effect: effect(&it.effect) })
            .collect(),
        cordoned: spec.unschedulable,
        allocatable: status.allocatable.whole_units(),
        attached: status.attached.into_iter().filter_map(AttachedVolume::read).collect(),
        // They are on its CSINode.
        attach_limits: Default::default(),
    }
}
