//! The writes for gangs that Muster makes.

use muster_api::meta::Lenient;
use muster_api::names::{MANAGED_BY, PREFERRED_TOPOLOGY, SCHEDULER, SCHEDULING_GROUP};
use muster_api::scheduling;
use muster_client::{Client, Key, Object, Request};
use muster_engine::Text;
use serde_json::{Value, json};

use super::{judge, namespaced};
use crate::observe::MADE_FOR;
use crate::state::{Subject, Written};
use crate::view::{GroupApi, Made, OwnerKey};

const TEMPLATE: &str = "gang";

pub(super) async fn look_up(client: &Client, owner: &OwnerKey, uid: Option<&Text>) -> Written {
    let Some(api) = owner.framework().api else { return Written::Stale };
    for version in api.versions {
        let path = namespaced(&format!("/apis/{}/{version}", api.group), api.plural, &owner.key);
        match client.call::<Object>(Request::get(path).metadata_only()).await {
            Ok(found) if uid.is_none_or(|uid| *uid == found.metadata.uid) => return Written::Done,
            Err(error) if error.code() != Some(404) => return judge::<()>(Err(error)),
            _ => {}
        }
    }
    Written::Stale
}

fn path(api: GroupApi, plural: &str, namespace: &Text, name: &Text) -> String {
    let key = Key { namespace: namespace.clone(), name: name.clone() };
    namespaced(&format!("/apis/{SCHEDULING_GROUP}/{}", api.version), plural, &key)
}

pub(super) async fn make(client: &Client, api: GroupApi, name: &Text, group: &Made, with_workload: bool) -> Written {
    let (namespace, [workload, object]) = (&group.owner.key.namespace, manifests(api, name, group));
    let write = async {
        if with_workload {
            client
                .send(Request::apply(&path(api, "workloads", namespace, &group.terms.name), &workload).metadata_only())
                .await?;
        }
        client.send(Request::apply(&path(api, "podgroups", namespace, name), &object).metadata_only()).await
    };
    judge(write.await)
}

/// A group's Workload, and the group.
pub(crate) fn manifests(
    api: GroupApi,
    name: &Text,
    Made { owner, reference, terms, preferred, minimum }: &Made,
) -> [Value; 2] {
    let mut metadata = json!({
        "name": terms.name, "namespace": owner.key.namespace, "labels": { MANAGED_BY: SCHEDULER },
        "annotations": { MADE_FOR: format!("{}/{}", owner.framework().title, owner.key.name) },
    });
    let mode = if terms.goes_whole { "all" } else { "single" };
    let mut spec = json!({ "schedulingPolicy": { "gang": { "minCount": minimum } }, "disruptionMode": { mode: {} } });
    spec.set(
        "schedulingConstraints",
        terms.topology.as_ref().map(|key| json!({ "topology": [{ "key": key }] })).into(),
    );
    spec.set("priorityClassName", terms.priority_class.clone().into());
    let mut workload = json!({ "kind": "Workload", "spec": { "podGroupTemplates": [spec] } });
    workload["spec"]["podGroupTemplates"][0]["name"] = TEMPLATE.into();
    if let Some(((version, uid), kind)) = reference.as_ref().zip(owner.framework().api) {
        let (name, api_version) = (&owner.key.name, format!("{}/{version}", kind.group));
        metadata["ownerReferences"] =
            json!([{ "apiVersion": api_version, "kind": kind.kind, "name": name, "uid": uid, "controller": true }]);
        workload["spec"]["controllerRef"] = json!({ "apiGroup": kind.group, "kind": kind.kind, "name": name });
    }
    workload["metadata"] = metadata.clone();
    metadata["name"] = json!(name);
    metadata["annotations"].set(PREFERRED_TOPOLOGY, json!(preferred));
    spec["workloadRef"] = json!({ "workloadName": terms.name, "templateName": TEMPLATE });
    [workload, json!({ "kind": "PodGroup", "metadata": metadata, "spec": spec })]
        .map(|it| scheduling::shown_as(api.version, it))
}

pub(super) async fn unmake(client: &Client, api: GroupApi, group: &Subject, workload: Option<&Text>) -> Written {
    let Key { namespace, name } = &group.key;
    // The group goes last, since it is what brings a retry.
    if let Some(workload) = workload {
        let outcome = judge(client.send(Request::delete(path(api, "workloads", namespace, workload), None)).await);
        if !matches!(outcome, Written::Done | Written::Stale) {
            return outcome;
        }
    }
    judge(client.send(Request::delete(path(api, "podgroups", namespace, name), Some(&group.uid))).await)
}
