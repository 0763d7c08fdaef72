//! What each plugin and setting of a profile does.

use super::*;

fn annotated(name: &str, value: &str) -> Value {
    super::annotated(&format!("godel.bytedance.com/{name}"), value)
}

fn plugins(role: &str, name: &str) -> Value {
    json!({ role: { "plugins": [{ "name": name }] } })
}

fn profile(set: Value, args: &[(&str, Value)]) -> Value {
    let configs: Vec<_> = args.iter().map(|(name, args)| json!({ "name": name, "args": args })).collect();
    json!({ "defaultProfile": { "baseKubeletPlugins": set, "pluginConfig": configs } })
}

fn godel(profile: Value) -> Value {
    let header =
        json!({ "apiVersion": "godelscheduler.config.kubewharf.io/v1beta1", "kind": "GodelSchedulerConfiguration" });
    header.with(json!({ "schedulerName": "muster", "defaultProfile": profile }))
}

/// Where a pod goes, of a node that is partly used, which packing prefers, and a whole one with this patch.
fn choice(config: Value, whole: Value, patch: Value) -> String {
    let objects =
        [node("used", 8), pod("old", 4).with(on("used")), node("whole", 8).with(whole), pod("p", 1).with(patch)];
    World::under(config, objects).placed("p").concat()
}

#[test]
fn only_pods_of_the_configured_name_are_taken() {
    let (config, named) = (json!({ "schedulerName": "batch" }), json!({ "spec": { "schedulerName": "batch" } }));
    assert_eq!([json!({}), named].map(|patch| choice(config.clone(), json!({}), patch)), ["", "used"]);
}

#[test]
fn each_scorer_can_overrule_packing() {
    let none = || json!({});
    let gpus = json!({ "resources": [{ "name": GPU, "weight": 1 }] });
    let cpu_and_gpus = json!({ "resources": [{ "name": GPU, "weight": 1 }, { "name": "cpu", "weight": 1 }] });
    let nic = json!({ "status": { "allocatable": { "x.io/nic": "1" } } });
    let small = json!({ "status": { "allocatable": { "cpu": "2" } } });
    let cpu = json!({ "spec": { "containers": [container("main", "1", 1)] } });
    let image = json!({ "status": { "images": [{ "names": ["docker.io/library/torch:latest"] }] } });
    let torch = json!({ "spec": { "containers": [container("main", "1", 1).with(json!({ "image": "torch" }))] } });
    let both = json!({ "spec": { "containers": [{ "name": "main", "resources": { "requests": { "cpu": "1", "memory": "1Ti" } } }] } });
    let matching = json!({ "status": { "allocatable": { "cpu": "2", "memory": "2Ti" } } });
    for (scorer, args, whole, patch) in [
        ("NodeResourcesLeastAllocated", Some(gpus), none(), none()),
        ("NodeResourcesMostAllocated", None, small, cpu),
        ("NodeResourcesBalancedAllocation", Some(cpu_and_gpus), none(), none()),
        ("NodeLabel", Some(json!({ "presentLabelsPreference": ["fast"] })), labelled("fast", ""), none()),
        ("ImageLocality", None, image, torch),
    ] {
        let args: Vec<_> = args.map(|args| (scorer, args)).into_iter().collect();
        assert_eq!(choice(none(), whole.clone(), patch.clone()), "used", "{scorer}");
        assert_eq!(choice(profile(plugins("score", scorer), &args), whole, patch), "whole", "{scorer}");
    }

    let avoid = json!({ "preferAvoidPods": [{ "podSignature": { "podController": { "uid": "web" } } }] });
    let avoiding = json!({ "metadata": { "annotations": { "scheduler.alpha.kubernetes.io/preferAvoidPods": avoid.to_string() } } });
    let replica =
        json!({ "metadata": { "ownerReferences": [{ "kind": "ReplicaSet", "uid": "web", "controller": true }] } });
    let roomy = json!({ "status": { "allocatable": { "memory": "100Ti" } } });
    for (scorer, args, packed, other, patch) in [
        ("NodePreferAvoidPods", None, avoiding, none(), replica),
        (
            "NodeResourcesAffinity",
            Some(json!({ "resources": [{ "name": "x.io/nic", "weight": 1 }] })),
            nic,
            none(),
            none(),
        ),
        ("AdaptiveCpuToMemRatio", None, roomy, matching, both),
    ] {
        let args: Vec<_> = args.map(|args| (scorer, args)).into_iter().collect();
        let objects = [node("packed", 4).with(packed), node("other", 8).with(other), pod("p", 1).with(patch)];
        let configs = [none(), profile(plugins("score", scorer), &args)];
        assert_eq!(
            configs.map(|config| World::under(config, objects.clone()).placed("p").concat()),
            ["packed", "other"],
            "{scorer}"
        );
    }
}

#[test]
fn godel_has_no_scorer_unless_the_profile_or_the_pod_names_one() {
    let term = json!({ "weight": 1, "preference": { "matchExpressions": [{ "key": "fast", "operator": "Exists" }] } });
    let fond = json!({ "spec": { "affinity": { "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [term] } } } });
    let goes = |profile, patch: Value| choice(godel(profile), labelled("fast", ""), fond.clone().with(patch));
    assert_eq!(goes(json!({}), json!({})), "used");
    assert_eq!(goes(json!({ "baseKubeletPlugins": plugins("score", "NodeAffinity") }), json!({})), "whole");
    assert_eq!(goes(json!({}), annotated("soft-constraints", "NodeAffinity:5")), "whole");
}

#[test]
fn a_filter_applies_if_the_profile_or_the_pod_names_it() {
    let args = [("NodeLabel", json!({ "presentLabels": ["fast"] }))];
    let goes = |set, patch| choice(profile(set, &args), labelled("fast", ""), patch);
    assert_eq!(goes(json!({}), json!({})), "used");
    assert_eq!(goes(plugins("filter", "NodeLabel"), json!({})), "whole");
    assert_eq!(goes(json!({}), annotated("hard-constraints", "NodePorts, NodeLabel")), "whole");
    assert_eq!(goes(json!({}), annotated("hard-constraints", "LoadAware")), "");
    assert_eq!(goes(json!({}), annotated("hard-constraints", "InterPodAffinity")), "used");
    let shunning = profile(plugins("filter", "NodeLabel"), &[("NodeLabel", json!({ "absentLabels": [HOST] }))]);
    assert_eq!(choice(shunning, json!({ "metadata": { "labels": null } }), json!({})), "whole");
}

#[test]
fn node_manager_pods_have_their_own_nodes_and_plugins() {
    let (launcher, patch) = (labelled("muster.sh/launcher", "node-manager"), annotated("pod-launcher", "node-manager"));
    assert_eq!(choice(json!({}), launcher.clone(), patch.clone()), "whole");
    let config = profile(json!({}), &[("NodeLabel", json!({ "presentLabels": ["yarn"] }))]);
    let config = config.with(json!({ "defaultProfile": { "baseNMPlugins": plugins("filter", "NodeLabel") } }));
    assert_eq!([patch, json!({})].map(|patch| choice(config.clone(), launcher.clone(), patch)), ["", "used"]);
}

#[test]
fn a_resource_is_ignored_only_while_no_node_has_it() {
    let config = profile(json!({}), &[("NodeResourcesFit", json!({ "ignoredResourceGroups": ["x.io"] }))]);
    let asks = json!({ "spec": { "overhead": { "x.io/licence": "2" } } });
    assert_eq!(choice(json!({}), json!({}), asks.clone()), "");
    assert_eq!(choice(config.clone(), json!({}), asks.clone()), "used");
    let by_name = profile(json!({}), &[("NodeResourcesFit", json!({ "ignoredResources": ["x.io/licence"] }))]);
    assert_eq!(choice(by_name, json!({}), asks.clone()), "used");
    assert_eq!(choice(config, json!({ "status": { "allocatable": { "x.io/licence": "1" } } }), asks), "");
}

#[test]
fn fewer_nodes_are_compared_under_a_percentage_or_an_expected_throughput() {
    let hits = |settings: Value, patch: Value| {
        let config =
            profile(plugins("score", "NodeLabel"), &[("NodeLabel", json!({ "presentLabelsPreference": ["fast"] }))]);
        let nodes = rack("a", 19).into_iter().chain([node("fast", 8).with(labelled("fast", ""))]);
        let pods = (0..8).map(|index| pod(&format!("p{index}"), 1).with(patch.clone()));
        let world = World::under(config.with(json!({ "defaultProfile": settings })), nodes.chain(pods));
        world.placed("p").into_iter().filter(|node| *node == "fast").count()
    };
    let sampled = json!({ "percentageOfNodesToScore": 5, "increasedPercentageOfNodesToScore": 100 });
    assert_eq!(hits(json!({}), json!({})), 8);
    assert!(hits(sampled.clone(), json!({})) < 4 && hits(json!({ "expectedThroughput": 600_000 }), json!({})) < 4);
    assert_eq!(hits(sampled, annotated("increase-percentage-of-nodes-to-score", "true")), 8);
}

/// A pod of priority 100 comes to a node that is full.
fn contest(config: Value, patch: Value, others: Vec<Value>) -> World {
    World::under(
        config,
        [vec![node("n", 8), tenant("n", 0).with(patch), pod("new", 8).with(ranked(100))], others].concat(),
    )
}

#[test]
fn godel_preempts_only_once_told_to_and_only_what_every_checker_lets_go() {
    let enabled = || godel(json!({ "disablePreemption": false }));
    let classed = json!({ "spec": { "priorityClassName": "low" } });
    let willing = classed.clone().with(annotated("can-be-preempted", "true"));
    let class = priority_class("low", 0).with(annotated("can-be-preempted", "true"));
    let budget = object("policy/v1", "PodDisruptionBudget", "all", json!({ "spec": { "selector": {} } }));
    for (config, patch, others, victims) in [
        (godel(json!({})), willing.clone(), vec![], 0),
        (enabled(), willing.clone(), vec![], 1),
        (enabled(), classed.clone(), vec![], 0),
        (enabled(), classed.clone(), vec![class.clone()], 1),
        (enabled(), classed.with(annotated("can-be-preempted", "false")), vec![class], 0),
        (enabled(), willing.clone().with(annotated("pod-launcher", "node-manager")), vec![], 0),
        (enabled(), willing, vec![budget.clone()], 0),
        (json!({}), json!({}), vec![budget], 1),
    ] {
        assert_eq!(evicted(&contest(config.clone(), patch.clone(), others)).len(), victims, "{config} {patch}");
    }
}

#[test]
fn a_pod_is_protected_for_a_while_after_it_starts() {
    let args = json!([{ "name": "NewlyStartedProtectionChecker", "args": { "preemptMinIntervalSeconds": 20 } }]);
    let config = godel(json!({ "disablePreemption": false, "preemptionPluginConfigs": args }));
    let willing = json!({ "spec": { "priorityClassName": "low" } }).with(annotated("can-be-preempted", "true"));
    for (patch, seconds) in [(json!({}), 20), (annotated("protection-duration-from-preemption", "8"), 8)] {
        let mut world = contest(config.clone(), willing.clone().with(patch), Vec::new());
        world.run(seconds - 4);
        assert!(evicted(&world).is_empty());
        world.run(30);
        assert_eq!(evicted(&world).len(), 1);
    }
}

#[test]
fn only_the_random_policy_may_pass_over_the_least_important_victims() {
    for (policy, levels) in
        [("Best", "Ascending"), ("Better", "Ascending"), ("Better", "Dichotomy"), ("Random", "Ascending")]
    {
        let config =
            json!({ "defaultProfile": { "candidatesSelectPolicy": policy, "betterSelectPolicies": [levels] } });
        let tenants = (0..10).map(|index| tenant(&format!("a{index}"), index));
        let newcomers = (0..3).map(|index| pod(&format!("new{index}"), 8).with(ranked(100)));
        let world = World::under(config, rack("a", 10).into_iter().chain(tenants).chain(newcomers));
        assert_eq!((world.placed("new").len(), evicted(&world).len()), (3, 3));
        assert_eq!(evicted(&world) == ["old-a0", "old-a1", "old-a2"], policy != "Random", "{policy}");
    }
}

#[test]
fn a_sorter_that_is_named_decides_before_the_built_in_ones() {
    let halves = ["x", "y"].map(|name| pod(name, 4).with(on("a0")).with(ranked(1)));
    let objects = [rack("a", 2), halves.into(), vec![tenant("a1", 2), pod("new", 8).with(ranked(100))]].concat();
    assert_eq!(evicted(&World::with(objects.clone())), ["x", "y"]);
    assert_eq!(evicted(&World::under(profile(plugins("sorting", "LeastVictims"), &[]), objects)), ["old-a1"]);
}

#[test]
fn a_hold_waits_for_its_victims_as_long_as_the_profile_says() {
    let config = json!({ "defaultProfile": { "maxWaitingDeletionDuration": 10 } });
    let mut world = World::under(config, [rack("a", 2), vec![tenant("a0", 1), tenant("a1", 2)]].concat());
    world.server.graceful = true;
    world.add([pod("new", 8).with(ranked(100))]);
    world.run(9);
    assert_eq!(evicted(&world).len(), 1);
    world.run(2);
    assert_eq!(evicted(&world).len(), 2);
}

#[test]
fn a_deleted_pods_room_is_kept_for_its_successor_until_the_time_is_up() {
    for (ttl, delay, taker) in [("60", 19, "heir"), ("60", 21, "rival"), ("5", 6, "rival")] {
        let keeper = tenant("n", 0).with(annotated("reservation", "true")).with(labelled("name", "db"));
        let keeper = keeper.with(annotated("reservation-ttl", ttl));
        let mut world =
            World::under(json!({ "reservationTimeOutSeconds": 20 }), [node("n", 8), keeper, pod("rival", 8)]);
        world.delete("Pod", "old-n");
        world.run(delay);
        world.add([pod("heir", 8).with(annotated("reservation-index", "db"))]);
        world.run(1);
        assert_eq!((world.placed(taker), world.placed("").len()), (vec!["n"], 1));
    }
}
