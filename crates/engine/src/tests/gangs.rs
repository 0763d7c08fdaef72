use super::*;

#[test]
fn a_gang_takes_the_tightest_rack_that_fits() {
    let mut world = World::racks(&[5, 2, 3]);
    world.add(node(32, &[]));
    let gang = world.gang(&[8; 3], Some(RACK));
    assert_eq!(world.decide(&gang), Ok(vec![7, 8, 9]));
}

#[test]
fn a_refusal_names_the_best_rack_and_what_it_lacks() {
    let mut world = World::racks(&[1, 2]);
    let gang = world.gang(&[8; 3], Some(RACK));
    let expected = Shortfall {
        needed: 3,
        fits: 2,
        topology: Some(RACK.into()),
        best_domain: Some("r1".into()),
        nodes: 2,
        exclusions: vec![Exclusion { rule: Rule::Resource(GPU.into()), nodes: 2 }],
        obstacle: None,
        gave_up: false,
    };
    assert_eq!(world.shortfall(&gang), expected);
}

#[test]
fn members_above_the_minimum_choose_the_rack_that_takes_most() {
    let mut world = World::racks(&[2, 3]);
    let gang = Group { minimum: 2, ..world.gang(&[8; 5], Some(RACK)) };
    assert_eq!(world.decide(&gang), Ok(vec![2, 3, 4]));
}

#[test]
fn placed_members_fix_the_rack() {
    let mut world = World::racks(&[1, 3]);
    world.run(shape(8), 1);
    let replacement = Group { anchors: vec![1], ..world.gang(&[8], Some(RACK)) };
    assert_eq!(world.decide(&replacement), Ok(vec![2]));
    let split = Group { anchors: vec![0, 1], ..replacement };
    assert_eq!(world.decide(&split), Err(Refusal::Scattered(RACK.into())));
}

#[test]
fn groups_in_one_batch_do_not_share_room_and_leave_no_trace() {
    let mut world = World::racks(&[4]);
    let gangs = [world.gang(&[8; 3], None), world.gang(&[8; 3], None)];
    let outcomes = world.planner.decide(&gangs, None);
    assert!(matches!(outcomes[..], [Outcome::Placed(_), Outcome::Refused(_)]));
    assert_eq!(world.planner.decide(&gangs, None), outcomes);
}

#[test]
fn lanes_keep_planners_apart_until_one_runs_out() {
    let mut world = World::racks(&[2; 16]);
    let gang = [world.gang(&[8; 2], Some(RACK))];
    let [first, second] = [0, 1].map(|index| world.planner.decide(&gang, Some(Lane { index, count: 2 })));
    assert_ne!(first, second);

    let mut small = World::racks(&[2]);
    let gang = [small.gang(&[8; 2], Some(RACK))];
    let [first, second] = [0, 1].map(|index| small.planner.decide(&gang, Some(Lane { index, count: 2 })));
    assert!(first == second && matches!(first[0], Outcome::Placed(_)));
}

#[test]
fn a_node_that_lost_gpus_is_full() {
    let mut world = World::racks(&[1]);
    let [first, _] = [4, 4].map(|gpus| world.run(shape(gpus), 0));
    world.set(0, node(7, &[("changed", "yes")]));
    assert_eq!(world.lone(shape(1)), None);
    world.planner.apply(&Change::Vacate(first));
    assert_eq!((world.lone(shape(3)), world.lone(shape(4))), (Some(0), None));
}

#[test]
fn packing_keeps_gpu_nodes_whole() {
    let mut world = World::racks(&[100]);
    let plain = world.add(node(0, &[]));
    world.run(shape(2), 40);
    assert_eq!((world.lone(shape(0)), world.lone(shape(6)), world.lone(shape(7))), (Some(plain), Some(40), Some(0)));
}

#[test]
fn selectors_taints_and_cordons_follow_changes_to_nodes() {
    let mut world = World::default();
    let taint = Taint { key: "team".into(), value: "ml".into(), effect: Effect::NoSchedule };
    let mut picky = shape(0);
    picky.selection.node_selector = labels(&[("pool", "a")]);
    let mut tolerant = picky.clone();
    tolerant.selection.tolerations = vec![Toleration { key: Some("team".into()), ..Toleration::default() }];

    let id = world.add(node(0, &[("pool", "b")]));
    assert_eq!(world.lone(picky.clone()), None);
    world.set(id, Node { taints: vec![taint], ..node(0, &[("pool", "a")]) });
    assert_eq!((world.lone(picky), world.lone(tolerant.clone())), (None, Some(id)));
    world.set(id, Node { cordoned: true, ..node(0, &[("pool", "a")]) });
    assert_eq!(world.lone(tolerant), None);
}

#[test]
fn the_order_of_a_mixed_gangs_members_does_not_matter() {
    for turn in 0..6 {
        let mut world = World::racks(&[2]);
        let mut sizes = [4, 3, 3, 2, 2, 2];
        sizes.rotate_left(turn);
        let gang = world.gang(&sizes, None);
        assert_eq!(world.decide(&gang), Ok(vec![0, 0, 0, 1, 1, 1]));

        world.run(shape(4), turn as u32 % 2);
        let pair = world.gang(if turn < 3 { &[4, 8] } else { &[8, 4] }, Some(RACK));
        assert_eq!(world.decide(&pair), Ok(vec![0, 1]));
    }
}

#[test]
fn a_search_that_gives_up_says_so_and_one_that_is_sure_does_not() {
    let mut world = World::racks(&[2]);
    let small = world.gang(&[5, 5, 6], None);
    assert!(!world.shortfall(&small).gave_up);

    // Every pod is an even size and every node an odd one, which no bound sees.
    let mut world = World::default();
    (0..12).for_each(|index| _ = world.add(node(101 + 2 * index, &[])));
    let hard = world.gang(&(0..42).map(|index| 12 + 2 * (index % 21)).collect::<Vec<_>>(), None);
    assert!(world.shortfall(&hard).gave_up);
}

#[test]
fn racks_that_are_hard_to_rule_out_hide_no_easy_one() {
    let mut world = World::default();
    for rack in 0..300 {
        (0..12).for_each(|index| _ = world.add(node(101 + 2 * index, &[(RACK, &rack.to_string())])));
    }
    let roomy = world.add(node(10_000, &[(RACK, "roomy")]));
    let hard = world.gang(&(0..42).map(|index| 12 + 2 * (index % 21)).collect::<Vec<_>>(), Some(RACK));
    assert_eq!(world.decide(&hard), Ok(vec![roomy; 42]));
}

#[test]
fn pods_of_several_sizes_that_need_a_node_each_are_refused_for_certain() {
    let apart = Shape { anti_affinity: vec![PodTerm { key: "host".into(), ..term("x") }], ..Shape::default() };
    let listening = Shape { ports: vec![Lock { name: "TCP/80".into(), shared: false }], ..Shape::default() };
    for rule in [apart, listening] {
        let mut world = World::default();
        (0..18).for_each(|index| _ = world.add(node(8, &[(RACK, "r"), ("host", &index.to_string())])));
        let member =
            |index: i64| world.pod_as(Shape { requests: shape(1 + index % 4).requests, ..rule.clone() }, app("x"));
        let gang = Group { pods: (0..19).map(member).collect(), topology: Some(RACK.into()), ..parent(19, None, []) };
        assert!(!world.shortfall(&gang).gave_up);
        world.add(node(8, &[(RACK, "r"), ("host", "last")]));
        assert_eq!(world.decide(&gang), Ok((0..19).collect()));
    }
}

#[test]
fn preferred_topology_takes_the_tightest_level_that_fits_and_else_the_fewest_domains() {
    // Racks of nodes 0-1, 2-4 | 5-8, 9-12 | 13, 14.
    let mut world = World::racks(&[2, 3, 4, 4, 1, 1]);
    let mut place = |size: usize| {
        let gang = Group { preferred: vec![RACK.into(), ZONE.into()], ..world.gang(&vec![8; size], None) };
        world.decide(&gang).unwrap()
    };
    assert_eq!(place(3), [2, 3, 4]);
    assert_eq!(place(5), [0, 1, 2, 3, 4]);
    assert_eq!(place(9), [5, 6, 7, 8, 9, 10, 11, 12, 13]);
    assert_eq!(place(15).len(), 15);
}

#[test]
fn a_replacement_prefers_the_domains_that_its_gang_is_in() {
    let mut world = World::racks(&[1, 3, 3]);
    world.run(shape(8), 4);
    let replacement = Group { preferred: vec![RACK.into()], anchors: vec![4], ..world.gang(&[8], None) };
    assert_eq!(world.decide(&replacement), Ok(vec![5]));
}

#[test]
fn pods_that_want_only_each_other_find_the_one_rack_that_fits_them_all() {
    let mut world = World::racks(&[[6; 200].as_slice(), &[8]].concat());
    let gang = world.copies(&Shape { affinity: vec![term("x")], ..shape(8) }, 8);
    assert_eq!(world.decide(&gang), Ok((1200..1208).collect()));
}
