//! `scheduling.k8s.io`: Workload, PodGroup and CompositePodGroup.
//!
//! v1beta1 and v1alpha3 share one shape, which is also the stored one. [`v1alpha2`] converts to and from it.

mod composite;
mod pod_group;
mod policy;
pub mod v1alpha2;
mod workload;

#[cfg(test)]
mod tests;

pub use composite::*;
pub use pod_group::*;
pub use policy::*;
use serde_json::Value;
pub use workload::*;

use crate::kind::{Column, Status};
use crate::meta::Lenient;
use crate::names::{COMPOSITE_SCHEDULED, DISRUPTION_TARGET, GROUP_SCHEDULED, PROTECTION_FINALIZER, SCHEDULING_GROUP};
use crate::{Kind, Version};

/// The declaration of Workload.
pub fn workload() -> Kind {
    let versions = vec![
        Version::of::<Workload>("v1beta1"),
        Version::of::<Workload>("v1alpha3"),
        Version::of::<v1alpha2::Workload>("v1alpha2").converted(v1alpha2::WORKLOAD),
    ];
    Kind::new(SCHEDULING_GROUP, "Workload", "workloads", versions)
}

/// The declaration of PodGroup.
pub fn pod_group() -> Kind {
    let versions = vec![
        Version::of::<PodGroup>("v1beta1"),
        Version::of::<PodGroup>("v1alpha3"),
        Version::of::<v1alpha2::PodGroup>("v1alpha2").converted(v1alpha2::POD_GROUP),
    ];
    Kind { finalizer: Some(PROTECTION_FINALIZER), ..group("PodGroup", "podgroups", versions) }
}

/// The declaration of CompositePodGroup.
pub fn composite_pod_group() -> Kind {
    group("CompositePodGroup", "compositepodgroups", vec![Version::of::<CompositePodGroup>("v1alpha3")])
}

fn group(name: &'static str, plural: &'static str, versions: Vec<Version>) -> Kind {
    Kind {
        status: Status::Subresource,
        update_needs_version: true,
        resolves_priority: true,
        traced: true,
        columns: GROUP_COLUMNS,
        ..Kind::new(SCHEDULING_GROUP, name, plural, versions)
    }
}

const GROUP_COLUMNS: &[Column] = &[
    Column {
        name: "Policy",
        description: "Whether members are placed together or one by one.",
        wide: false,
        cell: |group| if group["spec"]["schedulingPolicy"]["gang"].is_null() { "Basic" } else { "Gang" }.into(),
    },
    Column {
        name: "Workload",
        description: "The Workload that the group was made from.",
        wide: false,
        cell: |group| group["spec"]["workloadRef"]["workloadName"].as_str().unwrap_or("<none>").into(),
    },
    Column { name: "Status", description: "How far scheduling has got.", wide: false, cell: status_cell },
    Column {
        name: "Message",
        description: "Why the group waits.",
        wide: true,
        cell: |group| scheduled(group)["message"].text().into(),
    },
];

fn scheduled(group: &Value) -> &Value {
    let condition = group.condition(GROUP_SCHEDULED);
    if condition.is_null() { group.condition(COMPOSITE_SCHEDULED) } else { condition }
}

fn status_cell(group: &Value) -> String {
    let disruption = group.condition(DISRUPTION_TARGET);
    match scheduled(group)["status"].as_str() {
        _ if disruption["status"] == "True" => disruption["reason"].text(),
        None => "Pending",
        Some("True") => "Scheduled",
        Some(_) => "Unschedulable",
    }
    .into()
}

/// A Workload or a PodGroup in its stored form, as a manifest of this version.
pub fn shown_as(version: &str, mut object: serde_json::Value) -> serde_json::Value {
    if version == "v1alpha2" {
        let conversion = if object["kind"] == "Workload" { v1alpha2::WORKLOAD } else { v1alpha2::POD_GROUP };
        (conversion.view)(&mut object);
    }
    object["apiVersion"] = crate::kind::api_version(SCHEDULING_GROUP, version).into();
    object
}
