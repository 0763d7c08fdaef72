use super::*;

#[test]
fn node_affinity_has_every_operator_and_matches_names() {
    let mut world = World::default();
    for pairs in [&[("gen", "1")][..], &[("gen", "3")], &[("gen", "new")], &[]] {
        world.add(node(0, pairs));
    }
    let mut allowed = |any_of| {
        world.allowed(
            Shape { selection: Selection { affinity: Some(NodeTerms { any_of }), ..Selection::default() }, ..shape(0) },
            app("x"),
        )
    };
    let label = |operator, values| NodeTerm { labels: vec![requirement("gen", operator, values)], names: vec![] };
    let name = |operator| NodeTerm { labels: vec![], names: vec![requirement("", operator, &["n1"])] };
    assert_eq!(allowed(vec![label(Operator::In, &["1", "new"])]), [0, 2]);
    assert_eq!(allowed(vec![label(Operator::NotIn, &["1"])]), [1, 2, 3]);
    assert_eq!(allowed(vec![label(Operator::Exists, &[])]), [0, 1, 2]);
    assert_eq!(allowed(vec![label(Operator::DoesNotExist, &[]), label(Operator::Gt, &["1"])]), [1, 3]);
    assert_eq!(allowed(vec![label(Operator::Lt, &["3"]), name(Operator::In)]), [0, 1]);
    assert_eq!(allowed(vec![name(Operator::NotIn)]), [0, 2, 3]);
    assert_eq!(allowed(vec![]), []);
}

#[test]
fn a_gang_with_a_host_port_takes_a_node_for_each_pod() {
    let mut world = World::racks(&[3]);
    let listening = Shape { ports: vec![Lock { name: "TCP/80".into(), shared: false }], ..shape(1) };
    let (three, four) = (world.copies(&listening, 3), world.copies(&listening, 4));
    assert_eq!(world.decide(&three), Ok(vec![0, 1, 2]));
    let shortfall = world.shortfall(&four);
    assert_eq!((shortfall.exclusions, shortfall.gave_up), (vec![Exclusion { rule: Rule::HostPort, nodes: 3 }], false));
}

#[test]
fn anti_affinity_works_both_ways_and_follows_a_relabelled_node() {
    let mut world = World::racks(&[2, 1]);
    let shy = Shape { anti_affinity: vec![term("loud")], ..shape(0) };
    let hermit = world.run_as(shy.clone(), app("shy"), 0);
    assert_eq!((world.allowed(shape(0), app("loud")), world.allowed(shape(0), app("quiet"))), (vec![2], vec![0, 1, 2]));
    world.set(0, node(8, &[(RACK, "r1")]));
    assert_eq!(world.allowed(shape(0), app("loud")), [1]);

    world.planner.apply(&Change::Vacate(hermit));
    world.run_as(shape(0), app("loud"), 1);
    world.run_as(shape(0), Identity { namespace: "other".into(), ..app("loud") }, 2);
    assert_eq!(world.allowed(shy, app("shy")), [0, 2]);
}

#[test]
fn pods_that_want_only_each_other_can_start_and_others_cannot() {
    let mut world = World::racks(&[1, 2]);
    let sociable = Shape { affinity: vec![term("x")], ..shape(8) };
    assert_eq!(world.allowed(sociable.clone(), app("y")), []);
    let pair = world.copies(&sociable, 2);
    assert_eq!(world.decide(&pair), Ok(vec![1, 2]));

    let follower = world.pod_as(sociable, app("y"));
    let gang = Group { pods: vec![follower, world.pod_as(shape(1), app("x"))], minimum: 2, ..Group::default() };
    assert_eq!(world.decide(&gang), Ok(vec![1, 2]));
}

#[test]
fn spread_counts_living_pods_on_the_nodes_in_scope() {
    let mut world = World::racks(&[1, 1, 1]);
    world.add(node(8, &[]));
    world.run_as(shape(0), app("x"), 0);
    world.run_as(shape(0), app("x"), 1);
    world.run_as(shape(0), Identity { terminating: true, ..app("x") }, 2);
    let selection = Selection { node_selector: labels(&[(ZONE, "z0")]), ..Selection::default() };
    let mut allowed = |spread, selection: &Selection| {
        world.allowed(Shape { spread: vec![spread], selection: selection.clone(), ..shape(0) }, app("x"))
    };
    assert_eq!(allowed(spread("x"), &Selection::default()), [2]);
    assert_eq!(allowed(spread("x"), &selection), [0, 1]);
    assert_eq!(allowed(Spread { honor_affinity: false, ..spread("x") }, &selection), []);
    assert_eq!(allowed(Spread { min_domains: 3, ..spread("x") }, &selection), []);
    assert_eq!(allowed(Spread { max_skew: 2, ..spread("x") }, &Selection::default()), [0, 1, 2]);
}

#[test]
fn a_gang_spreads_as_it_is_placed() {
    let mut world = World::racks(&[1, 1, 1]);
    let gang = world.copies(&Shape { spread: vec![spread("x")], ..shape(1) }, 6);
    assert_eq!(world.decide(&gang), Ok(vec![0, 0, 1, 1, 2, 2]));
}
