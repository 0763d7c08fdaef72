//! The queue, the shards and the reports.

use muster_api::meta::Lenient;

use super::*;

fn ranked(pod: Value, priority: i32) -> Value {
    pod.with(json!({ "spec": { "priority": priority, "preemptionPolicy": "Never" } }))
}

#[test]
fn higher_priority_goes_first_and_no_group_ranks_above_its_pods() {
    let boastful = pod_group("g", 1).with(json!({ "spec": { "priorityClassName": "top", "priority": 1000 } }));
    let world = World::with([
        boastful,
        ranked(member("g", 0, 8), 1),
        ranked(pod("low", 8), 0),
        ranked(pod("high", 8), 5),
        node("n", 8),
    ]);
    assert_eq!((world.placed("").len(), world.placed("high").len()), (1, 1));
}

#[test]
fn room_that_comes_while_a_shard_decides_is_not_missed() {
    let mut world = World::with([node("n", 8), pod("old", 8).with(on("n"))]);
    world.stalled.push("Answer");
    world.add([pod("new", 8)]);
    world.run(0);
    world.delete("Pod", "old");
    world.run(0);
    world.stalled.clear();
    world.run(0);
    assert_eq!(world.placed("new"), ["n"]);
}

#[test]
fn only_what_could_help_wakes_a_waiting_unit() {
    let waiting = (0..100).map(|index| pod(&format!("big-{index}"), 8));
    let mut world = World::with(waiting.chain([node("small", 4), pod("old", 4).with(on("small"))]));
    let (decided, written) = (world.decided, world.log.len());
    world.finish("old", "Succeeded");
    world.edit("Node", "small", json!({ "status": { "conditions": [] } }));
    world.run(200);
    assert_eq!((world.decided, world.log.len()), (decided, written));

    world.add([node("large", 40)]);
    world.run(0);
    assert_eq!(world.placed("big").len(), 5);
    assert!(world.decided - decided <= 2 * 5 + 1, "{} were tried", world.decided - decided);
}

#[test]
fn a_restart_rewrites_nothing() {
    let mut world = World::with([rack("a", 2), gang("fits", 2), gang("waits", 3)].concat());
    world.run(400);
    world.log.clear();
    world.restart();
    world.run(400);
    assert_eq!(world.log, []);
}

#[test]
fn a_silent_shards_units_go_to_another() {
    let mut world = World::with([node("n", 8)]);
    world.stalled.push("Shard");
    world.add([pod("p", 1)]);
    world.run(6);
    world.stalled.clear();
    world.add_shard();
    world.run(0);
    assert_eq!(world.placed("p"), ["n"]);
}

#[test]
fn a_gang_says_which_member_holds_it_up() {
    let gated = member("g", 0, 1).with(json!({ "spec": { "schedulingGates": [{ "name": "quota" }] } }));
    let mut world = World::with([node("n", 8), pod_group("g", 2), gated, member("g", 1, 1)]);
    assert_eq!((world.message("g-0"), world.message("g-1")), ("", "needs pod g-0, which has scheduling gates"));
    world.edit("Pod", "g-0", json!({ "spec": { "schedulingGates": null } }));
    world.run(0);
    assert_eq!(world.placed("g").len(), 2);
}

#[test]
fn a_group_shared_with_another_scheduler_is_an_error() {
    let theirs = member("g", 0, 1).with(json!({ "spec": { "schedulerName": "other" } }));
    let world = World::with([node("n", 8), pod_group("g", 1), theirs, member("g", 1, 1)]);
    assert_eq!(world.get("PodGroup", "g")["status"]["conditions"][0]["reason"], "SchedulerError");
    assert!(world.placed("").is_empty());
}

#[test]
fn lowering_min_count_lets_a_waiting_gang_in() {
    let mut world = World::with([rack("a", 2), gang("g", 3)].concat());
    world.edit("PodGroup", "g", json!({ "spec": { "schedulingPolicy": { "gang": { "minCount": 2 } } } }));
    world.run(0);
    assert_eq!(world.placed("g").len(), 2);
}

/// Gangs and lone pods arrive and finish while writes fail, shards die and the dispatcher restarts.
fn storm(seed: u64, priorities: i32) {
    let mut world = World::new(seed);
    let mut luck = fastrand::Rng::with_seed(seed);
    world.interfere(move |_| luck.choice([Some(failure()), Some(Written::Unknown), None, None, None, None]).flatten());
    world.add([rack("a", 3), rack("b", 2)].concat());
    (0..6).for_each(|_| world.add_shard());
    for round in 0..12 {
        let ranked = json!({ "spec": { "priority": world.rng.i32(0..priorities) } });
        let whole = json!({ "spec": { "disruptionMode": { "all": {} } } });
        let (name, size, gpus) = (format!("g{round}"), world.rng.usize(1..=3), world.rng.u32(1..=8));
        world.add((0..size).map(|index| member(&name, index, gpus).with(ranked.clone())));
        world.add([
            pod_group(&name, size).with(in_one(RACK)).with(whole),
            pod(&format!("lone{round}"), gpus).with(ranked),
        ]);
        for _ in 0..world.rng.usize(..40) {
            world.step();
        }
        match world.rng.u8(..6) {
            0 => {
                world.restart();
                (0..6).for_each(|_| world.add_shard());
            }
            1 => (world.kill_shard(), world.add_shard()).0,
            2 => world.run(1),
            _ => {}
        }
        assert!(!world.faults().iter().any(|fault| fault.contains("overfull")), "seed {seed}: {:?}", world.faults());
    }
    world.interfere(|_| None);
    loop {
        world.run(10);
        assert_eq!((world.faults(), world.server.placements.len()), (vec![], 0), "seed {seed}");
        let running =
            world.all("Pod").filter(|pod| !pod["spec"]["nodeName"].is_null() && pod["status"]["phase"].is_null());
        let running: Vec<String> = running.map(|pod| pod["metadata"]["name"].text().into()).collect();
        if running.is_empty() {
            return assert_eq!(world.placed("").len(), world.all("Pod").count(), "seed {seed}: a unit was forgotten");
        }
        running.iter().for_each(|pod| world.finish(pod, "Succeeded"));
    }
}

#[test]
fn no_storm_overfills_a_node_splits_a_gang_or_loses_a_unit() {
    let seeds = std::env::var("MUSTER_STORMS").map_or(300, |count| count.parse().unwrap());
    (0..seeds).for_each(|seed| storm(seed, if seed % 2 == 0 { 1 } else { 4 }));
}

fn with_peers(pod: Value, kind: &str, app: &str) -> Value {
    let term = json!({ "topologyKey": RACK, "labelSelector": { "matchLabels": { "app": app } }, "namespaceSelector": { "matchLabels": { "open": "yes" } } });
    pod.with(json!({ "spec": { "affinity": { kind: { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } } }))
}

fn labelled(object: Value, key: &str, value: &str) -> Value {
    object.with(json!({ "metadata": { "labels": { key: value } } }))
}

#[test]
fn a_change_on_one_node_wakes_a_pod_that_it_helps_onto_another() {
    let rival = labelled(pod("rival", 8), "app", "rival").with(on("a0"));
    let shy = with_peers(pod("shy", 8), "podAntiAffinity", "rival");
    let mut world =
        World::with([rack("a", 3), vec![labelled(namespace("default"), "open", "yes"), rival, shy]].concat());
    world.add([with_peers(pod("fond", 8), "podAffinity", "friend")]);
    world.run(2);
    assert!(world.message("shy").contains("pod anti-affinity (2 nodes)"), "{}", world.message("shy"));

    world.edit("Pod", "rival", json!({ "metadata": { "labels": { "app": "friend" } } }));
    world.run(0);
    assert_eq!(world.placed("").len(), 3);
}

#[test]
fn relabelling_a_namespace_changes_which_pods_a_term_selects() {
    let friend = labelled(pod("friend", 1), "app", "friend").with(on("a0"));
    let mut world = World::with(
        [rack("a", 1), vec![namespace("default"), friend, with_peers(pod("fond", 1), "podAffinity", "friend")]]
            .concat(),
    );
    assert!(world.placed("fond").is_empty());
    world.edit("Namespace", "default", labelled(json!({}), "open", "yes"));
    world.run(0);
    assert_eq!(world.placed("fond"), ["a0"]);
}

#[test]
fn every_member_of_a_blocked_gang_tells_the_autoscaler() {
    let mut world = World::with([rack("a", 1), gang("g", 3)].concat());
    assert!(world.all("Pod").all(|pod| pod.condition("PodScheduled")["reason"] == "Unschedulable"));
    world.add(rack("a", 3).split_off(1));
    world.run(0);
    assert_eq!(world.placed("g").len(), 3);
}

#[test]
fn a_gang_with_device_claims_waits_and_leaves_nothing_behind() {
    let claims = json!({ "spec": { "resourceClaims": [{ "name": "d", "resourceClaimName": "d" }] } });
    let mut world = World::with(
        [rack("a", 2), vec![pod_group("d", 2).with(claims), member("d", 0, 8), member("d", 1, 8)]].concat(),
    );
    assert!(world.message("d-0").contains("device claims"));
    world.add(gang("g", 2));
    world.run(0);
    assert_eq!((world.placed("d").len(), world.placed("g").len()), (0, 2));
}

#[test]
fn preferred_topology_is_read_from_the_annotation_and_a_bad_one_is_named() {
    let preferring = |keys: &str| json!({ "metadata": { "annotations": { "muster.sh/preferred-topology": keys } } });
    let group = pod_group("g", 2).with(preferring("rack; zone"));
    let mut world =
        World::with([rack("a", 1), rack("b", 2), vec![group, member("g", 0, 8), member("g", 1, 8)]].concat());
    assert!(world.message("g-0").contains("muster.sh/preferred-topology"));
    world.edit("PodGroup", "g", preferring(&format!(" {RACK} , zone,")));
    world.run(0);
    assert_eq!(world.placed("g"), ["b0", "b1"]);
}

#[test]
fn a_gang_that_is_woken_and_refused_over_and_over_does_not_hold_up_the_line() {
    let urgent = |pod: Value| pod.with(json!({ "spec": { "priority": 100, "preemptionPolicy": "Never" } }));
    let members = (0..3).map(|index| urgent(member("g", index, 8)));
    let mut world = World::with(members.chain(rack("a", 2)).chain([pod_group("g", 3)]));
    world.stalled.push("Answer");
    for round in 0..4 {
        // Each answer comes too late for a pod that has ended meanwhile.
        world.add([pod("passing", 0).with(on("a0"))]);
        world.delete("Pod", "passing");
        world.run(0);
        world.add((round == 0).then(|| pod("small", 1)));
        world.run(1);
        world.stalled.clear();
        let asked = world.decided;
        while world.decided == asked && world.step() {}
        world.stalled.push("Answer");
    }
    world.run(0);
    assert_eq!(world.placed("small").len(), 1);
}
