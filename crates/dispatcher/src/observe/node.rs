//! Nodes.

use muster_api::meta::Lenient;
use muster_client::Object;
use muster_engine::{Attachment, Effect, Node, Taint, Text};
use serde::Deserialize;

use super::plugins::{AVOIDS, image_label};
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
    images: Vec<Image>,
}

#[derive(Deserialize)]
struct Image {
    names: Option<Vec<String>>,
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
pub(super) fn read(Object { mut metadata, spec, status }: Object<Spec, Status>, with_images: bool) -> Node {
    let images = status.images.iter().filter(|_| with_images).flat_map(|image| image.names.iter().flatten());
    let avoided = metadata.annotations.get("scheduler.alpha.kubernetes.io/preferAvoidPods");
    let avoided: serde_json::Value = avoided.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let avoided = avoided["preferAvoidPods"]
        .items()
        .iter()
        .map(|it| format!("{AVOIDS}{}", it["podSignature"]["podController"]["uid"].text()));
    metadata
        .labels
        .extend(images.map(|name| image_label(name)).chain(avoided).map(|key| (key.into(), Text::default())));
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
