//! Between v1alpha2 and the stored form.
//!
//! A v1alpha2 update cannot change the spec, so it keeps the stored one, and with it all that this version
//! cannot express: parents, preemption policies and composite templates.

use serde_json::{Value, json};

use crate::kind::Conversion;
use crate::meta::Lenient;
use crate::names::{GROUP_SCHEDULED, GROUP_SCHEDULED_V1ALPHA2};

pub(in crate::scheduling) const POD_GROUP: Conversion = Conversion { view: view_group, store: store_group };
pub(in crate::scheduling) const WORKLOAD: Conversion = Conversion { view: view_workload, store: store_workload };

fn view_group(group: &mut Value) {
    let spec = &mut group["spec"];
    view_settings(spec);
    spec.remove("parentCompositePodGroupName");
    if let Some(mut reference) = spec.remove("workloadRef") {
        rename(&mut reference, "templateName", "podGroupTemplateName");
        spec["podGroupTemplateRef"] = json!({ "workload": reference });
    }
    swap_condition_names(group);
}

fn store_group(group: &mut Value, previous: Option<&Value>) {
    swap_condition_names(group);
    let spec = &mut group["spec"];
    if let Some(previous) = previous {
        return spec.clone_from(&previous["spec"]);
    }
    store_settings(spec);
    if let Some(mut reference) = spec.remove("podGroupTemplateRef").and_then(|mut outer| outer.remove("workload")) {
        rename(&mut reference, "podGroupTemplateName", "templateName");
        spec["workloadRef"] = reference;
    }
}

fn view_workload(workload: &mut Value) {
    let spec = &mut workload["spec"];
    if spec.remove("compositePodGroupTemplates").is_some() {
        spec["podGroupTemplates"] = json!([]);
    }
    each(workload, "/spec/podGroupTemplates", view_settings);
}

fn store_workload(workload: &mut Value, previous: Option<&Value>) {
    match previous {
        Some(previous) => workload["spec"].clone_from(&previous["spec"]),
        None => each(workload, "/spec/podGroupTemplates", store_settings),
    }
}

fn view_settings(spec: &mut Value) {
    spec.remove("preemptionPolicy");
    if let Some(mode) = spec.get_mut("disruptionMode") {
        *mode = if mode["all"].is_null() { "Pod" } else { "PodGroup" }.into();
    }
}

fn store_settings(spec: &mut Value) {
    if let Some(mode) = spec.get_mut("disruptionMode") {
        *mode = if mode == "PodGroup" { json!({ "all": {} }) } else { json!({ "single": {} }) };
    }
}

/// A swap, unlike a rename, can be undone even if a client has written conditions under both names.
fn swap_condition_names(group: &mut Value) {
    each(group, "/status/conditions", |condition| match condition["type"].text() {
        GROUP_SCHEDULED => condition["type"] = GROUP_SCHEDULED_V1ALPHA2.into(),
        GROUP_SCHEDULED_V1ALPHA2 => condition["type"] = GROUP_SCHEDULED.into(),
        _ => {}
    });
}

fn each(object: &mut Value, list: &str, change: impl FnMut(&mut Value)) {
    object.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(change);
}

fn rename(object: &mut Value, from: &str, to: &str) {
    let value = object.remove(from).unwrap_or_default();
    object.set(to, value);
}
