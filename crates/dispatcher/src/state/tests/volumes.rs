//! Claims. The tests play the volume controller and the provisioner.

use muster_api::meta::Lenient;

use super::world::{CLAIM, VOLUME};
use super::*;
use crate::observe::SELECTED_NODE;

fn bind(world: &mut World, claim: &str, volume: &str) {
    world.edit(CLAIM, claim, bound_to(volume));
    world.run(0);
}

/// A gang of two, each with a claim of its name.
fn stateful() -> Vec<Value> {
    let members = (0..2).flat_map(|index| {
        [claim(&format!("g-{index}"), "fast"), member("g", index, 8).with(mounting(&format!("g-{index}")))]
    });
    members.chain([pod_group("g", 2)]).collect()
}

fn selected<'a>(world: &'a World, claim: &str) -> &'a str {
    world.get(CLAIM, claim)["metadata"]["annotations"][SELECTED_NODE].text()
}

#[test]
fn a_pod_waits_for_its_claim_and_then_follows_its_volume() {
    let mut world = World::with([rack("a", 2), vec![pod("p", 1).with(mounting("data"))]].concat());
    assert_eq!(world.message("p"), "waits for the PersistentVolumeClaim \"data\", which does not exist");
    world.add([claim("data", "")]);
    world.run(10);
    assert!(world.message("p").ends_with("is not bound yet"));
    world.add([local_volume("v", "", "a1")]);
    bind(&mut world, "data", "v");
    assert_eq!(world.placed("p"), ["a1"]);
}

#[test]
fn no_member_binds_until_every_volume_of_its_gang_is_ready() {
    let storage = vec![
        storage_class("fast", "kubernetes.io/no-provisioner"),
        local_volume("v1", "fast", "a1"),
        local_volume("v2", "fast", "a2"),
    ];
    let mut world = World::with([rack("a", 3), storage, stateful()].concat());
    let holder = |world: &World, volume| world.get(VOLUME, volume)["spec"]["claimRef"]["name"].text().to_owned();
    let [first, second] = ["v1", "v2"].map(|volume| holder(&world, volume));
    bind(&mut world, &first, "v1");
    world.run(120);
    assert!(world.placed("g").is_empty());
    bind(&mut world, &second, "v2");
    assert_eq!((world.placed(&first), world.placed(&second)), (vec!["a1"], vec!["a2"]));
}

#[test]
fn two_pods_never_choose_the_same_volume() {
    let pods = ["p", "q"].into_iter().flat_map(|name| [claim(name, "fast"), pod(name, 1).with(mounting(name))]);
    let mut world = World::with(pods.chain([
        node("n", 8),
        storage_class("fast", "kubernetes.io/no-provisioner"),
        local_volume("v", "fast", "n"),
    ]));
    assert_eq!(world.log.iter().filter(|call| matches!(call, Call::ClaimVolume { .. })).count(), 1);
    assert!(["p", "q"].iter().any(|pod| world.message(pod).contains("no volume to bind or provision")));
    world.add([local_volume("w", "fast", "n")]);
    world.run(0);
    assert!(!world.get(VOLUME, "w")["spec"]["claimRef"].is_null());
}

#[test]
fn a_gang_is_planned_again_when_a_provisioner_gives_up_or_its_volume_lands_elsewhere() {
    let mut world = World::with([rack("a", 3), vec![storage_class("fast", "csi.example.com")], stateful()].concat());
    assert!(!selected(&world, "g-0").is_empty());
    world.edit(CLAIM, "g-0", json!({ "metadata": { "annotations": null } }));
    world.run(0);
    assert_eq!(selected(&world, "g-0"), "");
    world.run(15);
    assert!(!selected(&world, "g-0").is_empty());

    let other = selected(&world, "g-1").to_owned();
    world.add([local_volume("v0", "fast", "a2"), local_volume("v1", "fast", &other)]);
    bind(&mut world, "g-0", "v0");
    bind(&mut world, "g-1", "v1");
    assert_eq!(world.placed("g"), ["a2", &other]);
}

#[test]
fn a_volume_that_never_comes_frees_its_room_in_the_end() {
    let mut world = World::with([
        node("n", 8),
        storage_class("fast", "csi.example.com"),
        claim("c", "fast"),
        pod("slow", 8).with(mounting("c")),
    ]);
    world.add([pod("next", 8)]);
    world.run(590);
    assert!(world.placed("next").is_empty());
    world.run(20);
    assert_eq!(world.placed("next"), ["n"]);
}

#[test]
fn a_gang_can_share_one_claim_that_is_still_to_be_provisioned() {
    let members = (0..2).map(|index| member("g", index, 8).with(mounting("shared")));
    let mut world = World::with(members.chain(rack("a", 2)).chain([
        storage_class("fast", "csi.example.com"),
        claim("shared", "fast"),
        pod_group("g", 2),
    ]));
    world.add([local_volume("v", "fast", "")
        .with(json!({ "spec": { "nodeAffinity": null, "claimRef": { "namespace": "default", "name": "shared" } } }))]);
    bind(&mut world, "shared", "v");
    assert_eq!(world.placed("g").len(), 2);
}

#[test]
fn an_ephemeral_volume_must_be_the_pods_own() {
    let scratch = json!({ "spec": { "volumes": [{ "name": "tmp", "ephemeral": {} }] } });
    let mut world = World::with([
        node("n", 8),
        pod("p", 1).with(scratch),
        local_volume("v", "", "n"),
        claim("p-tmp", "").with(bound_to("v")),
    ]);
    assert!(world.message("p").ends_with("was not made for this pod"));
    let owner = json!([{ "uid": world.get("Pod", "p")["metadata"]["uid"], "controller": true }]);
    world.edit(CLAIM, "p-tmp", json!({ "metadata": { "ownerReferences": owner } }));
    world.run(0);
    assert_eq!(world.placed("p"), ["n"]);
}

#[test]
fn a_replacement_whose_gang_ends_while_it_waits_for_its_volume_is_not_bound() {
    let storage = vec![storage_class("fast", "kubernetes.io/no-provisioner"), local_volume("v", "fast", "a2")];
    let mut world = World::with([rack("a", 3), storage, gang("g", 2)].concat());
    world.finish("g-0", "Failed");
    world.add([claim("data", "fast"), member("g", 2, 8).with(mounting("data"))]);
    world.run(1);
    assert_eq!(world.get(VOLUME, "v")["spec"]["claimRef"]["name"], "data");
    world.finish("g-1", "Failed");
    world.run(1);
    bind(&mut world, "data", "v");
    assert!(world.placed("g-2").is_empty());
}
