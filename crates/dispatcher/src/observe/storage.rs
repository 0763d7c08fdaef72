//! Claims, volumes, storage classes, and what CSI drivers publish.

use std::collections::BTreeMap;

use muster_api::meta::Lenient;
use muster_client::{Key, Meta, Object};
use muster_engine::{
    Attachment, Lock, NodeTerm, NodeTerms, OpenClaim, Operator, Quantities, Requirement, Storage, Supply, Text,
    VolumeTraits,
};
use serde::Deserialize;
use serde_json::Value;

use super::resource_list::ResourceList;
use super::terms::{ApiNodeTerm, LabelSelector, NodeSelector, one_of};
use crate::view::{ClaimUse, ClaimView, ClassView, VolumeView};

/// Tells a provisioner which node to make a claim's volume for.
pub(crate) const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
/// Older than `storageClassName`, and still ahead of it.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

/// Labels that confine a volume, each with the node label that stands in for it.
const ZONE_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

/// Kinds of disk that CSI drivers have taken over: the source, its id, the old provisioner, and the driver.
const MIGRATED: [(&str, &str, &str, &str); 6] = [
    ("awsElasticBlockStore", "volumeID", "kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("azureDisk", "diskURI", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("cinder", "volumeID", "kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("gcePersistentDisk", "pdName", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("portworxVolume", "volumeID", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("vsphereVolume", "volumePath", "kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];

/// Volume sources by their field names.
type Sources = BTreeMap<String, Value>;

fn migrated_attachment(sources: &Sources) -> Option<Attachment> {
    let attachment = |(source, id, _, driver): (&str, &str, &str, &str)| {
        Some(Attachment { driver: driver.into(), volume: sources.get(source)?[id].text().into() })
    };
    MIGRATED.into_iter().find_map(attachment)
}

/// A pod's claims, and what its other volumes ask.
pub(super) fn mounts(pod: &Meta, volumes: &[Sources]) -> (Vec<ClaimUse>, Storage) {
    let (mut claims, mut storage) = (Vec::new(), Storage::default());
    for volume in volumes {
        storage.attachments.extend(migrated_attachment(volume));
        for (kind, source) in volume {
            let mut claim = |name: &str, ephemeral| {
                claims.push(ClaimUse { claim: Key { namespace: pod.namespace.clone(), name: name.into() }, ephemeral })
            };
            let mut lock = |id: &str, shared| storage.disks.push(Lock { name: format!("{kind}/{id}").into(), shared });
            let read_only = source["readOnly"] == true;
            match kind.as_str() {
                "persistentVolumeClaim" => claim(source["claimName"].text(), false),
                "ephemeral" => claim(&format!("{}-{}", pod.name, volume.get("name").map_or("", Lenient::text)), true),
                "awsElasticBlockStore" => lock(source["volumeID"].text(), false),
                "gcePersistentDisk" => lock(source["pdName"].text(), read_only),
                "iscsi" => lock(source["iqn"].text(), read_only),
                "rbd" => source["monitors"].items().iter().for_each(|monitor| {
                    lock(&format!("{monitor}/{}/{}", source["pool"], source["image"]), read_only);
                }),
                _ => {}
            }
        }
    }
    claims.sort();
    claims.dedup();
    storage.attachments.sort();
    storage.attachments.dedup();
    (claims, storage)
}

/// The fields that the specs of claims and volumes share, and the others of both.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Spec {
    storage_class_name: Text,
    access_modes: Vec<Text>,
    volume_mode: String,
    volume_attributes_class_name: Text,

    volume_name: Text,
    selector: LabelSelector,
    resources: BTreeMap<String, ResourceList>,

    capacity: ResourceList,
    claim_ref: Option<Meta>,
    node_affinity: BTreeMap<String, NodeSelector>,
    #[serde(flatten)]
    sources: Sources,
}

impl Spec {
    fn class(&self, metadata: &Meta) -> Text {
        metadata.annotations.get(CLASS_ANNOTATION).unwrap_or(&self.storage_class_name).clone()
    }

    fn traits(&self) -> VolumeTraits {
        let (access_modes, attributes_class) = (self.access_modes.clone(), self.volume_attributes_class_name.clone());
        VolumeTraits { access_modes, block: self.volume_mode == "Block", attributes_class }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    phase: String,
}

fn bytes(list: ResourceList) -> i64 {
    list.whole_units().get("storage").copied().unwrap_or(0)
}

pub(super) fn claim(Object { metadata, mut spec, status }: Object<Spec, Status>) -> ClaimView {
    let troubles =
        [(metadata.deletion_timestamp.is_some(), "is being deleted"), (status.phase == "Lost", "has lost its volume")];
    ClaimView {
        controller: metadata.owner_references.iter().find(|owner| owner.controller).map(|owner| owner.uid.clone()),
        bound: !spec.volume_name.is_empty() && metadata.annotations.contains_key(BIND_COMPLETED),
        volume: Some(spec.volume_name.clone()).filter(|name| !name.is_empty()),
        trouble: troubles.into_iter().find(|(applies, _)| *applies).map(|(_, what)| what),
        selected_node: metadata.annotations.get(SELECTED_NODE).cloned(),
        asks: OpenClaim {
            name: metadata.key().to_string().into(),
            class: spec.class(&metadata),
            bytes: spec.resources.remove("requests").map_or(0, bytes),
            traits: spec.traits(),
            selector: spec.selector.read(),
            ..OpenClaim::default()
        },
        uid: metadata.uid,
        version: metadata.resource_version,
    }
}

pub(super) fn volume(Object { metadata, mut spec, status }: Object<Spec, Status>) -> VolumeView {
    let mut nodes = spec.node_affinity.remove("required").map_or_else(NodeTerms::everywhere, NodeSelector::read);
    // kube-scheduler tests a volume against a node's labels alone.
    nodes.any_of.iter_mut().for_each(|term| term.names.clear());
    let csi = spec
        .sources
        .get("csi")
        .map(|csi| Attachment { driver: csi["driver"].text().into(), volume: csi["volumeHandle"].text().into() });
    VolumeView {
        claim: spec.claim_ref.as_ref().map(|claim| (claim.key(), claim.uid.clone())),
        available: status.phase == "Available" && metadata.deletion_timestamp.is_none(),
        zones: ZONE_LABELS
            .into_iter()
            .filter_map(|(key, stand_in)| Some(zone_terms(key, stand_in, metadata.labels.get(key)?)))
            .collect(),
        attachment: csi.or_else(|| migrated_attachment(&spec.sources)),
        supply: Supply {
            class: spec.class(&metadata),
            traits: Some(spec.traits()),
            bytes: bytes(spec.capacity),
            nodes,
            labels: metadata.labels,
        },
        uid: metadata.uid,
        version: metadata.resource_version,
    }
}

/// A node with none of the zone labels is taken to be in a cluster of one zone.
fn zone_terms(key: &str, stand_in: &str, zones: &str) -> NodeTerms {
    let among = |key: &str| one_of(key, zones.split("__").map(|zone| zone.trim().into()).collect::<Vec<_>>());
    let absent = |key: &str| Requirement { key: key.into(), operator: Operator::DoesNotExist, values: Vec::new() };
    let ways = [vec![among(key)], vec![absent(key), among(stand_in)], ZONE_LABELS.map(|(key, _)| absent(key)).into()];
    NodeTerms { any_of: ways.map(|labels| NodeTerm { labels, names: Vec::new() }).into() }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Class {
    provisioner: String,
    volume_binding_mode: String,
    allowed_topologies: Vec<ApiNodeTerm>,
}

pub(super) fn class(Class { provisioner, volume_binding_mode, allowed_topologies }: Class) -> ClassView {
    let migrated = MIGRATED.into_iter().find(|(_, _, old, _)| *old == provisioner);
    let provision = match provisioner.as_str() {
        "" | "kubernetes.io/no-provisioner" => None,
        _ if allowed_topologies.is_empty() => Some(NodeTerms::everywhere()),
        _ => Some(NodeSelector { node_selector_terms: allowed_topologies }.read()),
    };
    let driver = migrated.map_or(provisioner.as_str(), |(.., driver)| driver).into();
    ClassView { waits_for_consumer: volume_binding_mode == "WaitForFirstConsumer", driver, provision }
}

pub(super) fn tracks_capacity(driver: Value) -> bool {
    driver["spec"]["storageCapacity"] == true
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Capacity {
    storage_class_name: Text,
    node_topology: Option<LabelSelector>,
    capacity: Option<Value>,
    maximum_volume_size: Option<Value>,
}

pub(super) fn capacity(it: Capacity) -> Option<Supply> {
    let largest = ResourceList::from(BTreeMap::from([("storage".into(), it.maximum_volume_size.or(it.capacity)?)]));
    let nodes =
        NodeTerms { any_of: vec![NodeTerm { labels: it.node_topology?.read().requirements, names: Vec::new() }] };
    Some(Supply { class: it.storage_class_name, bytes: bytes(largest), nodes, ..Supply::default() })
}

pub(super) fn attach_limits(csi_node: Value) -> Quantities {
    let drivers = csi_node["spec"]["drivers"].items().iter();
    drivers
        .filter_map(|driver| Some((driver["name"].text().into(), driver["allocatable"]["count"].as_i64()?)))
        .collect()
}
