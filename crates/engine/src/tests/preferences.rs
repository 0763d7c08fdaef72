use super::*;

#[test]
fn preferences_outrank_packing_and_yield_when_they_cannot_be_met() {
    let mut world = World::racks(&[100, 1, 1]);
    world.run(shape(1), 0);
    let wishes = [("r1", 10), ("r2", 20)].map(|(rack, weight)| PreferredNodes { weight, term: in_rack(rack) });
    let choosy = Shape { preferred_nodes: wishes.into(), ..shape(7) };
    for expected in [101, 100, 0] {
        assert_eq!(world.lone(choosy.clone()), Some(expected));
        world.run(shape(7), expected);
    }
}

#[test]
fn a_gangs_preferences_choose_its_rack() {
    let mut world = World::racks(&[2, 5]);
    let choosy = Shape { preferred_nodes: vec![PreferredNodes { weight: 1, term: in_rack("r1") }], ..shape(8) };
    let gang = Group { topology: Some(RACK.into()), ..world.copies(&choosy, 2) };
    assert_eq!(world.decide(&gang), Ok(vec![2, 3]));
}

#[test]
fn a_soft_taint_is_the_last_resort() {
    let mut world = World::racks(&[2]);
    let taint = Taint { key: "draining".into(), value: "".into(), effect: Effect::PreferNoSchedule };
    world.set(0, Node { taints: vec![taint], ..node(8, &[]) });
    assert_eq!(world.lone(shape(8)), Some(1));
    world.run(shape(8), 1);
    assert_eq!(world.lone(shape(8)), Some(0));
}

#[test]
fn preferred_pod_affinity_works_both_ways() {
    let mut world = World::racks(&[1, 1, 1]);
    let wishing = |weight, name| Shape { preferred_pods: vec![PreferredPods { weight, term: term(name) }], ..shape(1) };
    world.run_as(shape(1), app("near"), 0);
    world.run_as(wishing(5, ""), app("fond"), 2);
    assert_eq!(world.lone(shape(1)), Some(2));
    let pod = world.pod_as(wishing(-5, "near"), app("x"));
    assert_eq!(world.decide(&Group::lone(pod)), Ok(vec![2]));
}

#[test]
fn soft_spread_evens_out_what_it_can() {
    let mut world = World::racks(&[1, 1]);
    world.add(node(8, &[]));
    world.run(shape(6), 1);
    let gang = world.copies(&Shape { spread: vec![Spread { required: false, ..spread("x") }], ..shape(2) }, 6);
    assert_eq!(world.decide(&gang), Ok(vec![0, 0, 0, 0, 1, 2]));
}

#[test]
fn each_strategy_has_its_favourite() {
    let using = |cores: i64, gibibytes: i64| Shape {
        requests: quantities(&[("cpu", cores * 1000), ("memory", gibibytes << 30), ("pods", 1)]),
        ..Shape::default()
    };
    for (taste, expected) in [(Taste::Least, 0), (Taste::Most, 1), (Taste::Balanced, 2)] {
        let mut world = World::default();
        let fills = vec![Fill { taste, weight: 1, resources: quantities(&[("cpu", 1), ("memory", 1)]) }];
        for (cores, gibibytes) in [(8, 0), (48, 256), (8, 128)] {
            let id = world.add(node(0, &[]));
            world.run(using(cores, gibibytes), id);
        }
        assert_eq!(
            world.lone(Shape { scoring: Scoring { fills, ..Scoring::default() }, ..using(8, 0) }),
            Some(expected),
            "{taste:?}"
        );
    }
}

#[test]
fn packing_does_not_starve_the_gpus_that_it_leaves() {
    let mut world = World::racks(&[2]);
    let hungry = |cores: i64, gpus| Shape {
        requests: quantities(&[("cpu", cores * 1000), ("pods", 1), (GPU, gpus)]),
        ..Shape::default()
    };
    world.run(hungry(40, 2), 0);
    world.run(hungry(1, 1), 1);
    assert_eq!(world.lone(hungry(20, 1)), Some(1));
}
