//! Gangs whose binding is disturbed.

use super::*;

fn is_bind(call: &Call) -> bool {
    matches!(call, Call::Bind { .. })
}

/// A gang of three, of which the last cannot be bound.
fn stuck(result: Written) -> World {
    let mut world = World::with([rack("a", 3), rack("b", 4)].concat());
    world.interfere(binding("g-2", result));
    world.add(gang("g", 3));
    world.run(1);
    world
}

#[test]
fn the_placement_is_stored_before_the_first_bind_and_deleted_after_the_last() {
    let mut world = World::with([rack("a", 2), gang("g", 2)].concat());
    world.log.retain(|call| !matches!(call, Call::Group { .. } | Call::Notify(_)));
    assert!(
        matches!(world.log[..], [Call::Store(..), Call::Bind { .. }, Call::Bind { .. }, Call::Forget(_)]),
        "{:?}",
        world.log
    );
}

#[test]
fn a_final_refusal_rolls_back_only_what_this_attempt_bound() {
    let mut world = World::with([rack("a", 4), vec![member("g", 9, 8).with(on("a0"))]].concat());
    world.interfere(binding("g-2", Written::Refused("no".into())));
    world.add((0..3).map(|index| member("g", index, 8)).chain([pod_group("g", 4)]));
    world.run(2);
    assert_eq!((world.placed("g"), world.server.placements.len()), (vec!["a0"], 0));
    assert!(world.message("g-2").ends_with(": no"), "{}", world.message("g-2"));
}

#[test]
fn a_refused_surplus_member_does_not_undo_its_gang() {
    let mut world = World::with((0..3).map(|index| member("g", index, 8)).chain(rack("a", 3)));
    world.interfere(binding("g-2", Written::Refused("no".into())));
    world.add([pod_group("g", 2)]);
    world.run(60);
    assert_eq!(world.placed("g").len(), 2);
}

#[test]
fn a_gang_that_makes_no_progress_is_rolled_back_after_thirty_seconds() {
    let mut world = stuck(failure());
    world.run(27);
    assert_eq!(world.placed("g").len(), 2);
    world.run(10);
    assert_eq!((world.placed("g").len(), world.server.placements.len()), (0, 0));
}

#[test]
fn time_in_which_the_api_is_unreachable_is_not_held_against_a_gang() {
    let mut world = stuck(failure());
    world.interfere(|_| Some(Written::Unknown));
    world.run(300);
    world.interfere(|_| None);
    world.run(10);
    assert_eq!(world.placed("g").len(), 3);
}

#[test]
fn a_lost_member_is_replaced_in_the_same_rack() {
    let mut world = stuck(failure());
    world.delete("Pod", "g-2");
    world.run(20);
    world.add([member("g", 3, 8)]);
    world.run(60);
    assert_eq!((world.placed("g"), world.server.placements.len()), (vec!["a0", "a1", "a2"], 0));
}

#[test]
fn a_lost_member_that_is_not_replaced_takes_the_rest_with_it() {
    let mut world = stuck(failure());
    world.delete("Pod", "g-2");
    world.run(35);
    assert_eq!((world.all("Pod").count(), world.server.placements.len()), (0, 0));
}

#[test]
fn a_plan_whose_room_is_taken_meanwhile_binds_nothing() {
    let mut world = World::with(rack("a", 2));
    world.add(gang("g", 2));
    world.run_to(|call| matches!(call, Call::Store(..)));
    world.stalled.push("Reply");
    world.add([pod("theirs", 8).with(on("a1"))]);
    world.run(0);
    world.stalled.clear();
    world.run(5);
    assert!(!world.log.iter().any(is_bind) && world.server.placements.is_empty(), "{:?}", world.log);
}

#[test]
fn ownerless_pods_are_rehearsed_where_admission_could_refuse_them() {
    let mut world = World::with(rack("a", 3));
    world.add(forbid_binding_to("a2").into_iter().take(1));
    world.run(0);
    world.interfere(binding("g-2", Written::Refused("no".into())));
    world.add(gang("g", 3));
    world.run(60);
    assert!(!world.log.iter().any(|call| matches!(call, Call::Bind { dry_run: false, .. })));
}

#[test]
fn the_next_dispatcher_finishes_a_half_bound_gang() {
    let mut world = World::with(rack("a", 3));
    world.add(gang("g", 3));
    world.run_to(is_bind);
    world.add([pod("rival", 8).with(json!({ "spec": { "priority": 100, "preemptionPolicy": "Never" } }))]);
    world.restart();
    world.run(2);
    assert_eq!((world.placed("g").len(), world.placed("rival").len(), world.server.placements.len()), (3, 0, 0));
}

#[test]
fn a_gang_that_is_finishing_normally_is_left_alone() {
    let mut world = World::with(rack("a", 3));
    // Even its Placement is still there.
    world.interfere(|call| matches!(call, Call::Forget(_)).then(failure));
    world.add(gang("g", 3));
    world.run(1);
    world.finish("g-0", "Succeeded");
    world.delete("Pod", "g-0");
    world.run(1);
    world.interfere(|_| None);
    world.restart();
    world.run(600);
    assert_eq!((world.placed("g").len(), world.server.placements.len()), (2, 0));

    world.finish("g-1", "Failed");
    world.add([member("g", 3, 8)]);
    world.run(1);
    assert_eq!(world.placed("g-3").len(), 1);

    // Once none runs, a new attempt needs the full minimum.
    ["g-2", "g-3"].into_iter().for_each(|pod| world.finish(pod, "Failed"));
    world.add([member("g", 4, 8), member("g", 5, 8)]);
    world.run(2);
    assert_eq!(world.message("g-4"), "needs 3 pods; only 2 exist");
}

#[test]
fn raising_the_minimum_while_a_gang_is_bound_evicts_nobody() {
    let mut world = stuck(failure());
    world.edit("PodGroup", "g", json!({ "spec": pod_group("g", 5)["spec"] }));
    world.run(1);
    world.interfere(|_| None);
    world.run(120);
    assert_eq!((world.placed("g").len(), world.server.placements.len()), (3, 0));
}

#[test]
fn a_child_that_has_started_may_shrink_while_its_sibling_is_still_being_bound() {
    let mut world = World::with(rack("a", 4));
    world.interfere(binding("y-1", failure()));
    world.add([vec![composite("root", 1)], child_gang("x", 2, "root"), child_gang("y", 2, "root")].concat());
    world.restart();
    world.run(1);
    world.finish("x-0", "Failed");
    world.run(120);
    assert_eq!((world.placed("x-1").len(), world.placed("y").len()), (1, 0));
}

#[test]
fn a_plan_that_loses_a_member_while_its_binds_are_throttled_binds_nothing() {
    let mut world = World::with(rack("a", 2));
    world.interfere(|call| is_bind(call).then(failure));
    world.add(gang("g", 2));
    world.run(1);
    world.add([pod("theirs", 8).with(on("a1"))]);
    world.run(0);
    world.interfere(|_| None);
    world.run(120);
    assert_eq!((world.placed("g").len(), world.all("Pod").count()), (0, 3));
}

#[test]
fn time_spent_waiting_to_write_is_not_held_against_a_gang() {
    let mut world = World::with(rack("a", 2));
    world.interfere(binding("g-1", failure()));
    world.add(gang("g", 2));
    world.run_to(|call| matches!(call, Call::Bind { pod, .. } if &*pod.key.name == "g-1"));
    world.stalled.push("Reply");
    world.run(60);
    world.interfere(|_| None);
    world.stalled.clear();
    world.run(20);
    assert_eq!(world.placed("g").len(), 2);
}

#[test]
fn a_gang_whose_member_the_kubelet_rejects_is_repaired_or_released() {
    for (delay, replaced, running) in [(0, true, 2), (0, false, 0), (600, false, 1)] {
        let mut world = World::with([rack("a", 2), gang("g", 2)].concat());
        world.run(delay);
        world.edit("Pod", "g-1", json!({ "status": { "phase": "Failed", "reason": "OutOfnvidia.com/gpu" } }));
        world.run(5);
        world.delete("Pod", "g-1");
        world.add(replaced.then(|| member("g", 2, 8)));
        world.run(30);
        assert_eq!(world.placed("g").len(), running);
    }
}

#[test]
fn a_restart_counts_only_the_succeeded_members_of_the_current_run() {
    for (ended, replaced) in [("2026-01-01T11:00:00Z", 0), ("2026-01-01T13:00:00Z", 1)] {
        let ready = json!({ "type": "Ready", "status": "False", "lastTransitionTime": ended });
        let done = member("g", 0, 8).with(json!({ "status": { "phase": "Succeeded", "conditions": [ready] } }));
        let running = member("g", 1, 8).with(json!({ "metadata": { "creationTimestamp": "2026-01-01T12:00:00Z" } }));
        let pods = vec![done.with(on("a0")), running.with(on("a1")), member("g", 2, 8), pod_group("g", 3)];
        assert_eq!(World::with([rack("a", 3), pods].concat()).placed("g-2").len(), replaced);
    }
}
