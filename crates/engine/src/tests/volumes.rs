use super::*;

fn with(storage: Storage) -> Shape {
    Shape { storage, ..shape(1) }
}

fn claim(name: &str, bytes: i64) -> OpenClaim {
    OpenClaim { name: name.into(), class: "local".into(), bytes, ..OpenClaim::default() }
}

fn claiming(claim: OpenClaim) -> Shape {
    with(Storage { open_claims: vec![claim], ..Storage::default() })
}

fn supply(world: &mut World, name: &str, rack: &str, bytes: i64, traits: Option<VolumeTraits>) {
    let supply = Supply {
        class: "local".into(),
        bytes,
        nodes: NodeTerms { any_of: vec![in_rack(rack)] },
        traits,
        ..Supply::default()
    };
    world.planner.apply(&Change::PutSupply(name.into(), Arc::new(supply)));
}

#[test]
fn each_claim_of_a_gang_gets_its_own_smallest_volume() {
    let mut world = World::racks(&[1, 1, 1]);
    for (name, rack, bytes) in [("tiny", "r0", 5), ("large", "r1", 50), ("snug", "r1", 10), ("far", "r2", 10)] {
        supply(&mut world, name, rack, bytes, Some(VolumeTraits::default()));
    }
    let pods: Vec<_> = ["a", "b", "c", "d"].map(|name| world.pod(claiming(claim(name, 10)))).into();
    assert_eq!(world.decide(&Group { pods: pods[..3].into(), minimum: 3, ..Group::default() }), Ok(vec![1, 1, 2]));
    assert_eq!(
        world.shortfall(&Group { pods: pods.clone(), minimum: 4, ..Group::default() }).exclusions[0].rule,
        Rule::VolumeBinding
    );
    let choices = world.planner.cluster.admit_all(&[(pods[0], 1), (pods[1], 1)]).unwrap();
    assert_eq!(
        choices.into_iter().map(|choice| choice.volume.unwrap().to_string()).collect::<Vec<_>>(),
        ["snug", "large"]
    );
}

#[test]
fn pods_that_share_a_claim_share_its_volume() {
    let mut world = World::racks(&[1, 2]);
    ["r0", "r1"].into_iter().for_each(|rack| supply(&mut world, rack, rack, 10, Some(VolumeTraits::default())));
    let gang = world.copies(&Shape { storage: claiming(claim("shared", 10)).storage, ..shape(8) }, 2);
    assert_eq!(world.decide(&gang), Ok(vec![1, 2]));
}

#[test]
fn a_new_volume_needs_its_topology_and_any_capacity_that_is_tracked() {
    let mut world = World::racks(&[1, 1, 1]);
    supply(&mut world, "small", "r0", 5, None);
    ["r1", "r2"].into_iter().for_each(|rack| supply(&mut world, rack, rack, 50, None));
    let made =
        OpenClaim { provision: Some(NodeTerms { any_of: vec![in_rack("r0"), in_rack("r1")] }), ..claim("a", 10) };
    assert_eq!(world.allowed(claiming(claim("a", 10)), app("x")), []);
    assert_eq!(world.allowed(claiming(made.clone()), app("x")), [0, 1]);
    assert_eq!(world.allowed(claiming(OpenClaim { needs_capacity: true, ..made }), app("x")), [1]);
}

#[test]
fn attach_limits_count_each_volume_once_and_those_left_behind() {
    let volume = |name: &str| Attachment { driver: "csi".into(), volume: name.into() };
    let using = |names: &[&str]| {
        with(Storage { attachments: names.iter().map(|name| volume(name)).collect(), ..Storage::default() })
    };
    let mut world = World::default();
    world.add(Node { attach_limits: quantities(&[("csi", 2)]), attached: vec![volume("stale")], ..node(8, &[]) });
    world.add(node(8, &[]));
    world.run(using(&["a"]), 0);
    assert_eq!(
        (world.allowed(using(&["a", "stale"]), app("x")), world.allowed(using(&["b"]), app("x"))),
        (vec![0, 1], vec![1])
    );
}

#[test]
fn a_read_write_once_pod_claim_has_one_user_in_the_whole_cluster() {
    let mut world = World::racks(&[2]);
    let sole = with(Storage { sole_claims: vec!["default/data".into()], ..Storage::default() });
    let (first, second) = (world.run(sole.clone(), 0), world.pod(sole.clone()));
    assert_eq!(world.allowed(sole.clone(), app("x")), []);
    let then = world.planner.cluster.clock();
    world.planner.apply(&Change::Vacate(first));
    assert!(world.planner.cluster.stirred_since(second, then));
    assert_eq!(world.allowed(sole, app("x")), [0, 1]);
}
