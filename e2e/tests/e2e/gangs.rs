//! What gets placed, and what the rest is told.

use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, until};
use serde_json::json;

#[test]
fn a_gang_waits_with_a_reason_and_then_takes_one_rack() {
    let cluster = Cluster::with_muster();
    cluster.add([rack("a", 2), rack("b", 1), vec![node("unlabelled", 32)]].concat());
    let [group, pods @ ..] = &gang("g", 3)[..] else { unreachable!() };
    cluster.add(pods[..2].to_vec());
    cluster.waits("g-0", "waits for its PodGroup \"g\"");
    cluster.create(group);
    cluster.waits("g-0", "needs 3 pods; only 2 exist");
    cluster.create(&pods[2]);

    let message = "needs 3 pods in one rack; the best rack fits 2: nvidia.com/gpu";
    (0..3).for_each(|index| cluster.waits(&format!("g-{index}"), message));
    let condition = || cluster.get(&path(group)).condition("PodGroupInitiallyScheduled").clone();
    until("the group says so too", || condition()["message"] == message);
    assert_eq!((condition()["reason"].text(), condition()["observedGeneration"].as_i64()), ("Unschedulable", Some(1)));

    cluster.add(rack("a", 3).pop());
    assert_eq!(cluster.binds("g", 3), ["a0", "a1", "a2"]);
    until("the group is scheduled", || condition()["status"] == "True");
    until("its Placement is gone", || cluster.list(PLACEMENTS).is_empty());
}

#[test]
fn rival_gangs_take_turns() {
    let cluster = Cluster::with_muster();
    cluster.add(gang("x", 3).into_iter().zip(gang("y", 3)).flat_map(<[_; 2]>::from));
    cluster.add(rack("a", 4));
    cluster.binds("", 3);
    cluster.placed("").keys().for_each(|pod| cluster.finish(pod, "Succeeded"));
    cluster.binds("", 6);
}

#[test]
fn surplus_members_and_basic_groups_take_what_room_there_is() {
    let cluster = Cluster::with_muster();
    cluster.add(rack("a", 3));
    cluster.add((0..4).map(|index| member("elastic", index, 8)));
    cluster.create(&pod_group("elastic", 2));
    cluster.binds("elastic", 3);
    cluster.add(rack("b", 2));
    cluster.binds("elastic", 4);

    cluster.add((0..3).map(|index| member("loose", index, 4)));
    cluster
        .create(&pod_group("loose", 1).with(json!({ "spec": { "schedulingPolicy": { "gang": null, "basic": {} } } })));
    cluster.binds("loose", 2);
}

#[test]
fn a_pod_that_is_being_deleted_is_no_member() {
    let cluster = Cluster::with_muster();
    cluster.add(rack("a", 2));
    let lingering =
        cluster.create(&member("g", 0, 8).with(json!({ "metadata": { "finalizers": ["example.com/hold"] } })));
    cluster.delete(&path(&lingering));
    cluster.add([member("g", 1, 8), pod_group("g", 2)]);
    cluster.waits("g-1", "needs 2 pods; only 1 exists");
}

#[test]
fn lone_pods_respect_selectors_taints_cordons_and_other_schedulers() {
    let cluster = Cluster::with_muster();
    cluster.add([
        node("tainted", 8).with(json!({ "spec": { "taints": [{ "key": "team", "effect": "NoSchedule" }] } })),
        node("cordoned", 8).with(json!({ "spec": { "unschedulable": true } })),
        node("full", 8),
        pod("theirs", 8).with(json!({ "spec": { "schedulerName": "default-scheduler", "nodeName": "full" } })),
        pod("not-ours", 0).with(json!({ "spec": { "schedulerName": "default-scheduler" } })),
    ]);
    cluster.create(&pod("picky", 0).with(json!({ "spec": { "nodeSelector": { "pool": "a" } } })));
    cluster.waits("picky", "fits none of 3 nodes: node selector (3 nodes)");
    cluster.create(&pod("plain", 1));
    cluster.waits("plain", "nvidia.com/gpu (1 node), cordon (1 node), untolerated taint (1 node)");
    cluster.create(
        &pod("device", 0).with(json!({ "spec": { "resourceClaims": [{ "name": "d", "resourceClaimName": "d" }] } })),
    );
    cluster.waits("device", "device claims");

    cluster.create(
        &pod("tolerant", 1).with(json!({ "spec": { "tolerations": [{ "key": "team", "operator": "Exists" }] } })),
    );
    assert_eq!(cluster.binds("tolerant", 1), ["tainted"]);
    cluster.finish("theirs", "Succeeded");
    assert_eq!(cluster.binds("plain", 1), ["full"]);
    assert!(cluster.placed("not-ours").is_empty());
}

#[test]
fn a_member_that_succeeded_and_was_deleted_still_counts_after_a_restart() {
    let mut cluster = Cluster::bare();
    let mut muster = cluster.up("muster");
    cluster.add([rack("a", 3), rack("b", 1), gang("g", 3)].concat());
    cluster.binds("g", 3);
    cluster.finish("g-0", "Succeeded");
    cluster.delete(&format!("{PODS}/g-0"));
    until("it is written down", || {
        cluster.get(&format!("{GROUPS}/g"))["metadata"]["annotations"]["muster.sh/succeeded"] == "1"
    });
    muster.kill();
    let restarted = cluster.up("muster");
    cluster.processes.push(restarted);

    cluster.finish("g-1", "Failed");
    cluster.create(&member("g", 3, 8));
    assert!(cluster.binds("g-3", 1)[0].starts_with('a'));
}

#[test]
fn a_tree_is_placed_whole_with_each_child_in_a_rack_of_its_parents_zone() {
    let cluster = Cluster::with_muster();
    let in_zone = |zone: &str, nodes: Vec<serde_json::Value>| {
        nodes
            .into_iter()
            .map(|node| node.with(json!({ "metadata": { "labels": { "zone": zone } } })))
            .collect::<Vec<_>>()
    };
    cluster.add(
        [
            in_zone("east", rack("a", 3)),
            in_zone("west", rack("b", 2)),
            child_gang("x", 2, "root"),
            child_gang("y", 2, "root"),
        ]
        .concat(),
    );
    let root = cluster.create(&composite("root", 2).with(in_one("zone")));
    cluster.waits("x-0", "needs 2 groups in one zone; the best zone fits 1; group ");

    cluster.add(in_zone("west", rack("c", 2)));
    assert_eq!(cluster.binds("", 4), ["b0", "b1", "c0", "c1"]);
    until("the root is scheduled", || {
        cluster.get(&path(&root)).condition("CompositePodGroupInitiallyScheduled")["status"] == "True"
    });
}

#[test]
fn a_gangs_volumes_are_bound_and_provisioned_before_any_member() {
    let mut cluster = Cluster::with_muster();
    cluster.start_controllers("persistentvolume-binder,ephemeral-volume");
    cluster.add(
        [
            rack("a", 3),
            vec![storage_class("local", "kubernetes.io/no-provisioner"), storage_class("made", "csi.example.com")],
        ]
        .concat(),
    );
    let scratch =
        json!([{ "name": "tmp", "ephemeral": { "volumeClaimTemplate": { "spec": claim("", "made")["spec"] } } }]);
    cluster.add([local_volume("existing", "local", "a2"), claim("data", "local"), pod_group("g", 2)]);
    cluster.add([
        member("g", 0, 8).with(mounting("data")),
        member("g", 1, 8).with(json!({ "spec": { "volumes": scratch } })),
    ]);

    let claim = |name| cluster.call("GET", &path(&claim(name, "")), &json!(null)).json();
    until("the existing volume is bound", || claim("data")["status"]["phase"] == "Bound");
    let selected =
        || claim("g-1-tmp")["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].as_str().map(String::from);
    let node = muster_e2e::wait_for("a node is named for the provisioner", selected);
    assert!(cluster.placed("g").is_empty());

    let holder = json!({ "namespace": "default", "name": "g-1-tmp", "uid": claim("g-1-tmp")["metadata"]["uid"] });
    cluster.create(&local_volume("new", "made", &node).with(json!({ "spec": { "claimRef": holder } })));
    assert_eq!(cluster.binds("g", 2), [node.as_str(), "a2"]);
}
