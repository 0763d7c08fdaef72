//! Gangs whose binding goes wrong.

use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, until};
use serde_json::json;

/// Has admission refuse every binding to `node`.
fn forbid_binding(cluster: &Cluster, node: &str) {
    cluster.add(forbid_binding_to(node));
    let probe = json!({ "metadata": { "name": "probe" }, "target": { "name": node } });
    until("the policy is in force", || cluster.call("POST", &format!("{PODS}/probe/binding"), &probe).code == 422);
}

#[test]
fn a_gang_that_admission_refuses_is_rolled_back() {
    let cluster = Cluster::with_muster();
    forbid_binding(&cluster, "a2");
    let owner = cluster.create(&object("v1", "ConfigMap", "owner", json!({})));
    let mut deletions =
        cluster.watch(&format!("{PODS}?watch=1&resourceVersion=0"), &[]).filter(|event| event["type"] == "DELETED");
    cluster.add(rack("a", 3));
    cluster.add(gang("g", 3).into_iter().map(|object| object.with(owned_by(&owner, false))));

    for deleted in [deletions.next().unwrap(), deletions.next().unwrap()] {
        assert!(
            deleted["object"].condition("DisruptionTarget")["message"].text().contains("not that node"),
            "{deleted}"
        );
    }
    until("the Placement is gone", || cluster.list(PLACEMENTS).is_empty());
    let [survivor] = &cluster.list(PODS)[..] else { panic!("one pod was never bound, and stays") };
    cluster.waits(survivor["metadata"]["name"].text(), "not that node");
}

#[test]
fn ownerless_pods_are_not_risked() {
    let cluster = Cluster::with_muster();
    forbid_binding(&cluster, "a2");
    cluster.add([rack("a", 3), gang("g", 3)].concat());
    (0..3).for_each(|index| cluster.waits(&format!("g-{index}"), "not that node"));

    cluster.delete("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/forbid");
    cluster.binds("g", 3);
}

#[test]
fn a_placement_left_half_done_is_finished_before_anything_else() {
    let mut cluster = Cluster::bare();
    let (mut apiserver, _) = cluster.apiserver("muster", &[]);
    cluster.add(rack("a", 3));
    cluster.create(&priority_class("urgent", 100));
    let members = gang("g", 3).iter().map(|object| cluster.create(object)).collect::<Vec<_>>().split_off(1);
    let members = members
        .iter()
        .zip(["a2", "a1", "a0"])
        .map(|(pod, node)| json!({ "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"], "node": node }));
    let spec = json!({ "namespace": "default", "group": "g", "epoch": 1, "members": members.collect::<Vec<_>>() });
    cluster.create(&global("muster.sh/v1alpha1", "Placement", "left", json!({ "spec": spec })));
    cluster
        .call(
            "POST",
            &format!("{PODS}/g-0/binding"),
            &json!({ "metadata": { "name": "g-0" }, "target": { "name": "a2" } }),
        )
        .ok();
    cluster
        .create(&pod("rival", 8).with(json!({ "spec": { "priorityClassName": "urgent", "preemptionPolicy": null } })));
    apiserver.kill();

    let muster = cluster.up("muster");
    cluster.processes.push(muster);
    cluster.binds("g", 3);
    assert_eq!(cluster.placed("").into_values().collect::<Vec<_>>(), ["a2", "a1", "a0"]);
    until("the Placement is gone", || cluster.list(PLACEMENTS).is_empty());
}

#[test]
fn scheduling_goes_on_after_kube_apiserver_restarts() {
    let mut cluster = Cluster::with_muster();
    cluster.add([rack("a", 2), gang("x", 2), gang("y", 2)].concat());
    cluster.binds("", 2);
    cluster.restart_apiserver();
    cluster.placed("").keys().for_each(|pod| cluster.finish(pod, "Succeeded"));
    cluster.binds("", 4);
    until("the Placements are gone", || cluster.call("GET", PLACEMENTS, &json!(null)).json()["items"] == json!([]));
    // A restarted aggregator merges the documents anew.
    until("OpenAPI has PodGroups", || {
        cluster.get("/openapi/v2")["definitions"]["io.k8s.api.scheduling.v1beta1.PodGroup"].is_object()
    });
}

#[test]
fn a_gang_that_goes_whole_is_preempted_and_its_node_kept_until_it_has_gone() {
    let cluster = Cluster::with_muster();
    let victim = pod_group("g", 2).with(json!({ "spec": { "disruptionMode": { "all": {} } } }));
    cluster.add([priority_class("high", 100), node("n", 8), victim]);
    cluster.add(
        (0..2).map(|index| member("g", index, 4).with(json!({ "spec": { "terminationGracePeriodSeconds": 600 } }))),
    );
    cluster.binds("g", 2);
    cluster.add([pod("new", 4).with(json!({ "spec": { "priorityClassName": "high" } }))]);
    cluster.waits("new", "holds room on 1 node");
    let reason = |path: &str| cluster.get(path).condition("DisruptionTarget")["reason"].clone();
    for path in [format!("{GROUPS}/g"), format!("{PODS}/g-0"), format!("{PODS}/g-1")] {
        until("it is marked", || reason(&path) == "PreemptionByScheduler");
    }
    until("it is nominated", || cluster.get(&format!("{PODS}/new"))["status"]["nominatedNodeName"] == "n");
    (0..2).for_each(|index| _ = cluster.delete(&format!("{PODS}/g-{index}?gracePeriodSeconds=0")));
    assert_eq!(cluster.binds("new", 1), ["n"]);
}
