//! What counts against a node.

use super::*;

fn small_node() -> Value {
    node("n", 0).with(json!({ "status": { "allocatable": { "cpu": "8" } } }))
}

/// The whole cores that are left beside a running pod with this spec and status.
fn cores_left(running: Value) -> usize {
    let probes = (0..8).map(|index| {
        pod(&format!("probe-{index}"), 0).with(json!({ "spec": { "containers": [container("main", "1", 0)] } }))
    });
    World::with([small_node(), pod("running", 0).with(running).with(on("n"))].into_iter().chain(probes))
        .placed("probe")
        .len()
}

#[test]
fn an_init_container_runs_beside_the_sidecars_before_it() {
    let (sidecar, init) =
        (container("side", "2", 0).with(json!({ "restartPolicy": "Always" })), container("init", "5", 0));
    let with = |init_containers| json!({ "spec": { "containers": [container("main", "1", 0)], "initContainers": init_containers } });
    assert_eq!(cores_left(with([&sidecar, &init])), 1);
    assert_eq!(cores_left(with([&init, &sidecar])), 3);
    assert_eq!(cores_left(with([&init, &sidecar]).with(json!({ "spec": { "overhead": { "cpu": "1" } } }))), 2);
}

#[test]
fn pod_level_requests_replace_the_containers() {
    assert_eq!(cores_left(json!({ "spec": { "resources": { "requests": { "cpu": "6" } } } })), 2);
}

#[test]
fn a_resize_holds_the_larger_size_unless_it_is_infeasible() {
    let resizing = |wanted: &str, actual: &str| {
        let status = json!({ "name": "main", "resources": { "requests": { "cpu": actual } }, "allocatedResources": { "cpu": actual } });
        json!({ "spec": { "containers": [container("main", wanted, 0)] }, "status": { "containerStatuses": [status] } })
    };
    let infeasible = json!({ "status": { "conditions": [{ "type": "PodResizePending", "reason": "Infeasible" }] } });
    assert_eq!(
        [resizing("2", "5"), resizing("5", "2"), resizing("50", "2").with(infeasible)].map(cores_left),
        [3, 3, 6]
    );
}

#[test]
fn terminating_pods_and_other_schedulers_nominations_count() {
    let leaving =
        pod("leaving", 8).with(on("a0")).with(json!({ "metadata": { "deletionTimestamp": "2030-01-01T00:00:00Z" } }));
    let nominated = pod("nominated", 8)
        .with(json!({ "spec": { "schedulerName": "other" }, "status": { "nominatedNodeName": "a1" } }));
    let mut world = World::with([rack("a", 2), vec![leaving, nominated, pod("new", 1)]].concat());
    assert!(world.placed("new").is_empty());
    world.delete("Pod", "nominated");
    world.run(0);
    assert_eq!(world.placed("new"), ["a1"]);
}

#[test]
fn nothing_is_decided_before_every_list_is_in() {
    for late in ["nodes", "pods", "podgroups", "placements", "persistentvolumeclaims"] {
        let mut world = World::new(1);
        world.add([rack("a", 2), vec![pod("new", 8), pod("old", 8).with(on("a0"))]].concat());
        world.restart();
        world.stalled.push(late);
        world.run(60);
        assert_eq!(world.log, []);
        world.stalled.clear();
        world.run(0);
        assert_eq!(world.placed("new"), ["a1"]);
    }
}

#[test]
fn a_bind_with_an_unknown_outcome_keeps_its_room_for_as_long_as_that_lasts() {
    let mut world = World::with(rack("a", 1));
    world.interfere(|call| {
        matches!(call, Call::Bind { pod, .. } if &*pod.key.name == "first").then_some(Written::Unknown)
    });
    world.add([pod("first", 8)]);
    world.run_to(|call| matches!(call, Call::Bind { .. }));
    world.add([pod("second", 8)]);
    world.run(600);
    assert_eq!((world.placed("first"), world.placed("second")), (vec!["a0"], vec![]));
}

#[test]
fn a_bind_is_counted_once_whether_its_reply_or_its_watch_event_comes_first() {
    for late in ["Reply", "pods"] {
        let mut world = World::with([node("n", 8)]);
        world.add([pod("p", 1)]);
        world.run_to(|call| matches!(call, Call::Bind { .. }));
        world.stalled = vec![late];
        world.run(1);
        world.stalled.clear();
        world.run(1);
        assert_eq!(world.dispatcher.overview().totals.bound, 1, "{late}");
    }
}
