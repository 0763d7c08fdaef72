//! Queues, and the shards that serve them.

use super::*;

fn in_pool(name: &str, object: Value) -> Value {
    let labels = json!({ "pool": name });
    object.clone().with(if object["kind"] == "Node" {
        json!({ "metadata": { "labels": labels } })
    } else {
        json!({ "spec": { "nodeSelector": labels } })
    })
}

fn pools(config: Value) -> World {
    World::under(
        json!({ "subClusterKey": "pool" }).with(config),
        [in_pool("a", node("a0", 8)), in_pool("b", node("b0", 8))],
    )
}

fn binds(world: &World) -> Vec<&str> {
    world
        .log
        .iter()
        .filter_map(|call| if let Call::Bind { pod, .. } = call { Some(&*pod.key.name) } else { None })
        .collect()
}

#[test]
fn a_shard_serves_only_the_sub_clusters_that_it_names() {
    let mut world = pools(json!({}));
    (0..2).for_each(|_| world.kill_shard());
    world.add_shard_for(&["a"]);
    world.add([in_pool("a", pod("a", 1)), in_pool("b", pod("b", 1)), pod("default", 1)]);
    world.run(2);
    assert_eq!((binds(&world), world.message("b")), (vec!["a"], ""));
    world.run(10);
    assert_eq!(world.message("b"), "no shard serves its sub-cluster, b");
    assert_eq!(world.message("default"), "no shard serves the default sub-cluster");
    world.add_shard_for(&["b", ""]);
    world.run(0);
    assert_eq!(binds(&world).len(), 3);
}

#[test]
fn a_blocked_queue_waits_for_its_head_and_holds_up_no_other() {
    let mut world = pools(json!({ "subClusterProfiles": [{ "subClusterName": "a", "blockQueue": true }] }));
    for pool in ["a", "b"] {
        world.add([in_pool(pool, pod(&format!("huge-{pool}"), 9)), in_pool(pool, pod(pool, 1))]);
    }
    world.add([in_pool("a", member("incomplete", 0, 1)).with(ranked(9)), pod_group("incomplete", 2)]);
    world.run(100);
    assert_eq!(binds(&world), ["b"]);
    world.delete("Pod", "huge-a");
    world.run(0);
    assert_eq!(binds(&world), ["b", "a"]);
}

#[test]
fn writes_keep_to_the_clients_limits_and_one_backlog_delays_no_other_sub_cluster() {
    let mut world = pools(json!({ "clientConnection": { "qps": 2, "burst": 5 } }));
    world.add((0..40).map(|index| {
        in_pool(
            "a",
            pod(&format!("a{index}"), 0)
                .with(json!({ "spec": { "priority": 9, "containers": [container("main", "1m", 0)] } })),
        )
    }));
    world.run(0);
    assert_eq!(binds(&world).len(), 5);
    world.add([in_pool("b", pod("b", 1))]);
    world.run(1);
    assert!(binds(&world).len() == 7 && binds(&world).contains(&"b"), "{:?}", binds(&world));
}

#[test]
fn gangs_that_starve_in_one_sub_cluster_leave_another_its_holds() {
    let mut world = pools(json!({}));
    for (gang, pool) in [("a1", "a"), ("a2", "a"), ("a3", "a"), ("a4", "a"), ("a5", "a"), ("b1", "b")] {
        let name = format!("node-{gang}");
        world.add([in_pool(pool, node(&name, 8)), tenant(&name, 0), pod_group(gang, 2)]);
        let there = json!({ "spec": { "nodeSelector": { HOST: name } } });
        world.add((0..2).map(|index| in_pool(pool, member(gang, index, 4)).with(there.clone())));
        world.run(40);
    }
    let holds = |gang: &str| world.message(&format!("{gang}-0")).contains("holds room");
    assert_eq!(["a1", "a4", "a5", "b1"].map(holds), [true, true, false, true]);
}

#[test]
fn the_sort_puts_the_oldest_or_the_largest_first() {
    for (sort, first) in [("FCFS", "old"), ("DefaultUnitQueueSort", "large")] {
        let pods = [("old", "1", "2026-01-01T00:00:00Z"), ("large", "2", "2026-01-02T00:00:00Z")].map(|(name, cpu, created)| {
            pod(name, 8).with(json!({ "metadata": { "creationTimestamp": created }, "spec": { "containers": [container("main", cpu, 8)] } }))
        });
        let config = json!({ "defaultProfile": { "unitQueueSortPlugin": { "name": sort } } });
        assert_eq!(binds(&World::under(config, pods.into_iter().chain(rack("a", 1)))), [first]);
    }
}

#[test]
fn a_unit_that_has_been_refused_sinks_by_the_attempt_impact() {
    for (impact, first) in [(0, "refused"), (10, "fresh")] {
        let config = json!({ "defaultProfile": { "attemptImpactFactorOnPriority": impact } });
        let mut world = World::under(config, [node("n", 8), tenant("n", 9), pod("refused", 8).with(never(5))]);
        (0..2).for_each(|_| world.kill_shard());
        world.add([pod("fresh", 8)]);
        world.delete("Pod", "old-n");
        world.run(0);
        world.add_shard();
        world.run(0);
        assert_eq!(binds(&world), [first]);
    }
}

#[test]
fn a_backoff_that_is_set_is_waited_out() {
    for (more, waits) in [(json!({}), true), (json!({ "backOffWhenIdle": false }), false)] {
        let profile = json!({ "unitInitialBackoffSeconds": 20, "unitMaxBackoffSeconds": 20 }).with(more);
        let mut world = World::under(json!({ "defaultProfile": profile }), [node("n", 8), tenant("n", 0), pod("p", 8)]);
        world.delete("Pod", "old-n");
        world.run(17);
        assert_eq!(binds(&world).is_empty(), waits);
        world.run(2);
        assert_eq!(binds(&world), ["p"]);
    }
}
