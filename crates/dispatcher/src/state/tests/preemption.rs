//! Evicting for a unit, and holding nodes for one.

use muster_api::meta::Lenient;

use super::*;

fn gang_with(name: &str, size: usize, patch: &Value) -> Vec<Value> {
    gang(name, size).into_iter().map(|object| object.with(patch.clone())).collect()
}

/// A gang of two has evicted both pods of rack b, and they are terminating.
fn clearing() -> World {
    let tenants = vec![tenant("a0", 1), tenant("a1", 100), tenant("b0", 1), tenant("b1", 2)];
    let mut world = World::with([rack("a", 2), rack("b", 2), tenants].concat());
    world.server.graceful = true;
    world.add(gang_with("g", 2, &ranked(100)));
    world.run(2);
    world
}

#[test]
fn freed_room_stays_held_through_termination_and_a_restart() {
    let mut world = clearing();
    assert_eq!(evicted(&world), ["old-b0", "old-b1"]);
    assert!(world.message("g-0").ends_with("holds room on 2 nodes until the pods in its way have been deleted"));
    assert!(world.get("Pod", "g-0")["status"]["nominatedNodeName"].text().starts_with('b'));
    world.delete("Pod", "old-b0");
    world.add([pod("rival", 8).with(never(100))]);
    world.run(5);
    world.restart();
    world.run(5);
    assert_eq!((world.placed("rival").len(), world.placed("g").len()), (0, 0));
    world.delete("Pod", "old-b1");
    world.run(1);
    assert_eq!((world.placed("g").len(), evicted(&world).len(), world.faults()), (2, 2, vec![]));
}

#[test]
fn a_hold_yields_to_higher_priority_and_ends_with_its_gang() {
    let mut world = clearing();
    world.delete("Pod", "old-b0");
    world.add([pod("urgent", 8).with(never(200)), pod("small", 8)]);
    world.run(2);
    assert_eq!(world.placed("urgent"), ["b0"]);
    assert!(world.get("Pod", "g-0")["status"]["nominatedNodeName"].is_null());

    let mut world = clearing();
    world.delete("Pod", "old-b0");
    world.add([pod("small", 8)]);
    world.run(2);
    world.delete("Pod", "g-0");
    world.run(2);
    assert_eq!(world.placed("small"), ["b0"]);
}

#[test]
fn a_victim_that_will_not_go_is_passed_over_for_another() {
    for refuses in [false, true] {
        let mut world = World::with([rack("a", 2), vec![tenant("a0", 1), tenant("a1", 2)]].concat());
        world.server.graceful = true;
        world.interfere(move |call| {
            (refuses && matches!(call, Call::Evict { .. })).then(|| Written::Refused("no".into()))
        });
        world.add([pod("new", 8).with(ranked(100))]);
        world.run(110);
        assert_eq!(evicted(&world).len(), if refuses { 2 } else { 1 });
        world.run(20);
        assert_eq!(evicted(&world), ["old-a0", "old-a1"]);
    }
}

#[test]
fn nobody_is_evicted_for_equal_priority_or_under_the_policy_never() {
    let pods = vec![tenant("a0", 5), pod("equal", 8).with(ranked(5)), pod("polite", 8).with(never(9))];
    let mut world = World::with([rack("a", 1), pods].concat());
    world.run(600);
    assert!(evicted(&world).is_empty());
}

#[test]
fn the_highest_group_that_goes_whole_is_the_victim_and_is_marked_until_it_runs_again() {
    let root = composite("root", 2).with(json!({ "spec": { "disruptionMode": { "all": {} } } }));
    let mut world =
        World::with([rack("a", 2), vec![root], child_gang("x", 1, "root"), child_gang("y", 1, "root")].concat());
    world.add([pod("new", 8).with(ranked(100))]);
    world.run(2);
    assert_eq!((evicted(&world), world.placed("new").len()), (vec!["x-0", "y-0"], 1));
    let marks = |world: &World| {
        [("CompositePodGroup", "root"), ("PodGroup", "x")]
            .map(|(kind, name)| world.get(kind, name).condition("DisruptionTarget")["status"].text().to_owned())
    };
    assert_eq!(marks(&world), ["True"; 2]);
    world.delete("Pod", "new");
    world.add([member("x", 1, 8), member("y", 1, 8)]);
    world.run(2);
    assert_eq!(marks(&world), ["False"; 2]);
}

#[test]
fn a_disruption_budget_turns_preemption_to_a_more_important_pod() {
    let labels = json!({ "app": "db" });
    let budget = json!({ "spec": { "selector": { "matchLabels": labels } }, "status": { "disruptionsAllowed": 0 } });
    let covered = tenant("a0", 1).with(json!({ "metadata": { "labels": labels } }));
    let others = [covered, tenant("a1", 2), object("policy/v1", "PodDisruptionBudget", "db", budget)];
    let mut world = World::with(rack("a", 2).into_iter().chain(others));
    world.add([pod("new", 8).with(ranked(100))]);
    world.run(2);
    assert_eq!(evicted(&world), ["old-a1"]);
}

#[test]
fn a_pod_that_ends_can_make_preemption_worth_another_look() {
    let halves = [("low", 1), ("high", 100)].map(|(name, priority)| pod(name, 4).with(on("a0")).with(ranked(priority)));
    let mut world = World::with(rack("a", 1).into_iter().chain(halves).chain([pod("new", 8).with(ranked(100))]));
    assert!(evicted(&world).is_empty());
    world.finish("high", "Succeeded");
    world.run(2);
    assert_eq!(world.placed("new"), ["a0"]);
}

/// Four nodes run 40-second pods, and another comes every 5 seconds. Returns when the gang started, if it did, and
/// how many small pods did.
fn under_a_stream_of_small_pods(size: usize) -> (Option<u64>, usize) {
    let mut world = World::with(rack("a", 4));
    let (mut started, mut gang_started) = (std::collections::BTreeMap::new(), None);
    for second in 0..200 {
        world.add((second % 5 == 0).then(|| pod(&format!("small-{second:03}"), 8)));
        world.add(gang("g", size).into_iter().filter(|_| second == 31));
        world.run(1);
        for pod in world.all("Pod").filter(|pod| !pod["spec"]["nodeName"].is_null()) {
            started.entry(pod["metadata"]["name"].text().to_owned()).or_insert(second);
        }
        gang_started = gang_started.or(started.get("g-0").copied());
        started.iter().filter(|(_, time)| **time + 40 == second).for_each(|(name, _)| world.delete("Pod", name));
    }
    assert!(evicted(&world).is_empty());
    (gang_started, started.keys().filter(|name| name.starts_with("small")).count())
}

#[test]
fn a_large_gang_starts_under_a_steady_stream_of_small_pods() {
    let (started, _) = under_a_stream_of_small_pods(4);
    assert!(started.is_some_and(|second| second <= 31 + 30 + 41), "{started:?}");
}

#[test]
fn a_gang_that_can_never_fit_holds_nothing() {
    assert_eq!(under_a_stream_of_small_pods(5), (None, 20));
}

#[test]
fn a_hold_for_pods_that_never_end_expires() {
    let mut world = World::with([rack("a", 2), vec![tenant("a0", 0)], gang("g", 2)].concat());
    world.run(40);
    world.add([pod("small", 8)]);
    world.run(3500);
    assert!(world.placed("small").is_empty() && world.message("g-0").ends_with("until the pods in its way end"));
    world.run(100);
    assert_eq!(world.placed("small"), ["a1"]);
}

#[test]
fn the_next_dispatcher_finishes_evicting_a_gang_that_goes_whole() {
    let group = pod_group("g", 2).with(json!({ "spec": { "disruptionMode": { "all": {} } } }));
    let mut world = World::with([node("n", 8), group, member("g", 0, 4), member("g", 1, 4)]);
    world.add([pod("new", 4).with(ranked(100))]);
    world.run_to(|call| matches!(call, Call::Evict { .. }));
    world.restart();
    world.run(2);
    assert_eq!((world.placed("g").len(), world.placed("new").len(), world.server.placements.len()), (0, 1, 0));
}

#[test]
fn work_that_a_waiting_gang_could_preempt_may_use_its_nodes_meanwhile() {
    let mut world = World::with([rack("a", 2), vec![tenant("a0", 100)], gang_with("g", 2, &ranked(100))].concat());
    world.run(40);
    world.add([pod("peer", 8).with(ranked(100)), pod("filler", 8)]);
    world.run(2);
    assert_eq!((world.placed("peer"), world.placed("filler")), (vec![], vec!["a1"]));
    world.finish("old-a0", "Succeeded");
    world.run(2);
    assert_eq!((world.placed("g").len(), evicted(&world)), (2, vec!["filler"]));
}

#[test]
fn a_running_pod_cannot_shelter_in_another_group() {
    let haven = pod_group("haven", 1).with(json!({ "spec": { "disruptionMode": { "all": {} } } }));
    let mut world =
        World::with([rack("a", 2), vec![tenant("a0", 0), haven, member("haven", 0, 8).with(ranked(100))]].concat());
    world.edit("Pod", "old-a0", json!({ "metadata": { "labels": { "muster.sh/pod-group": "haven" } } }));
    world.add([pod("new", 8).with(ranked(50))]);
    world.run(2);
    assert_eq!(evicted(&world), ["old-a0"]);
}

#[test]
fn preemptors_share_one_disruption_budget() {
    let labels = json!({ "app": "db" });
    let budget = json!({ "spec": { "selector": { "matchLabels": labels } }, "status": { "disruptionsAllowed": 1 } });
    let covered = ["a0", "a1", "a2"].map(|node| tenant(node, 1).with(json!({ "metadata": { "labels": labels } })));
    let others = vec![tenant("a3", 2), tenant("a4", 2), object("policy/v1", "PodDisruptionBudget", "db", budget)];
    let together = ["p", "q"].map(|name| pod(name, 8).with(ranked(100)));
    let mut world = World::with([rack("a", 5), covered.into(), others, together.into()].concat());
    world.add([pod("later", 8).with(ranked(100))]);
    world.run(2);
    assert_eq!(evicted(&world)[1..], ["old-a3", "old-a4"]);
}

#[test]
fn a_gang_above_its_minimum_keeps_all_the_room_that_it_evicted_for() {
    let mut world = World::with([rack("a", 2), vec![tenant("a0", 1), tenant("a1", 1)]].concat());
    world.server.graceful = true;
    world.add((0..2).map(|index| member("g", index, 8).with(ranked(100))).chain([pod_group("g", 1)]));
    world.restart();
    world.run(2);
    world.add([pod("rival", 8).with(never(100))]);
    for victim in ["old-a0", "old-a1"] {
        world.delete("Pod", victim);
        world.add([pod(&format!("passing-{victim}"), 0).with(on("a0"))]);
        world.delete("Pod", &format!("passing-{victim}"));
        world.run(2);
    }
    assert_eq!((world.placed("g").len(), world.placed("rival").len()), (2, 0));
}

#[test]
fn a_victim_is_let_off_if_its_preemptor_goes_first() {
    let mut world = World::with([node("n", 8), tenant("n", 1)]);
    world.interfere(|call| matches!(call, Call::Evict { .. }).then(failure));
    world.add([pod("new", 8).with(ranked(100))]);
    world.run(2);
    world.delete("Pod", "new");
    world.run(0);
    world.interfere(|_| None);
    world.run(20);
    assert_eq!(world.placed("old"), ["n"]);
}

#[test]
fn a_hold_that_can_no_longer_work_is_given_up() {
    let mut world = World::with([rack("a", 2), vec![tenant("a0", 0)], gang("g", 2)].concat());
    world.run(40);
    world.add([pod("small", 8)]);
    world.edit("Node", "a0", json!({ "spec": { "unschedulable": true } }));
    world.run(301);
    assert_eq!(world.placed("small"), ["a1"]);
}
