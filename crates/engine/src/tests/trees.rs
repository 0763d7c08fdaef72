use super::*;

#[test]
fn children_take_their_racks_inside_their_parents_zone() {
    let mut world = World::racks(&[3, 1, 2, 2]);
    let tree = parent(2, Some(ZONE), [world.gang(&[8; 2], Some(RACK)), world.gang(&[8; 2], Some(RACK))]);
    assert_eq!(world.decide(&tree), Ok(vec![4, 5, 6, 7]));
}

#[test]
fn every_minimum_comes_before_any_surplus() {
    let mut world = World::racks(&[4]);
    let greedy = Group { minimum: 1, ..world.gang(&[8; 4], None) };
    let tree = parent(2, None, [greedy.clone(), world.gang(&[8], None), world.gang(&[8], None)]);
    let Outcome::Placed(placed) = world.planner.decide(&[tree], None).remove(0) else { panic!("it fits") };
    assert_eq!(
        (placed.len(), placed.iter().filter(|(id, _)| greedy.pods.iter().any(|pod| pod.id == *id)).count()),
        (4, 2)
    );
}

#[test]
fn a_child_gives_up_its_best_rack_to_a_sibling_that_has_no_other() {
    let mut world = World::racks(&[2, 3]);
    let tied =
        Shape { selection: Selection { node_selector: labels(&[(RACK, "r0")]), ..Selection::default() }, ..shape(8) };
    let tree = parent(2, None, [world.gang(&[8; 2], Some(RACK)), world.copies(&tied, 1)]);
    assert_eq!(world.decide(&tree), Ok(vec![0, 2, 3]));
}

#[test]
fn a_composite_that_fails_voids_all_below_it_and_names_the_child_that_did_not_fit() {
    let mut world = World::racks(&[2, 1, 1]);
    let mut named = |name: &str| Group { name: name.into(), ..world.gang(&[8; 2], Some(RACK)) };
    let pair = parent(2, None, [named("x"), named("y")]);
    let shortfall = world.shortfall(&pair);
    assert_eq!(
        (shortfall.needed, shortfall.fits, &*shortfall.obstacle.unwrap().name, shortfall.gave_up),
        (2, 1, "y", false)
    );

    let independent = parent(1, None, [pair, world.gang(&[8], Some(RACK))]);
    assert_eq!(world.decide(&independent), Ok(vec![2]));
}

#[test]
fn a_tree_of_a_thousand_groups_is_placed() {
    let place = || {
        let mut world = World::racks(&[4; 500]);
        let tree = parent(1000, None, (0..1000).map(|_| world.gang(&[8; 2], Some(RACK))).collect::<Vec<_>>());
        world.decide(&tree).unwrap().len()
    };
    assert_eq!(
        std::thread::Builder::new().stack_size(Planner::STACK_BYTES).spawn(place).unwrap().join().unwrap(),
        2000
    );
}

#[test]
fn too_few_racks_for_the_children_is_known_without_trying_every_order() {
    // There are nodes for 30 children, but no rack takes two.
    let mut world = World::racks(&[3; 20]);
    let children: Vec<_> = (0..21).map(|_| world.gang(&[8, 8], Some(RACK))).collect();
    assert!(!world.shortfall(&parent(21, None, children)).gave_up);
}

#[test]
fn a_late_child_gets_the_thorough_search_too() {
    let mut world = World::racks(&[2]);
    (0..2500).for_each(|_| _ = world.add(node(1, &[])));
    let child = world.gang(&[4, 3, 3, 2, 2, 2], None);
    assert_eq!(world.decide(&parent(0, None, [child])), Ok(vec![0, 0, 0, 1, 1, 1]));
}
