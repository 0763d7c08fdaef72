//! CompositePodGroups.

use muster_api::meta::Lenient;

use super::*;

fn status<'a>(world: &'a World, kind: &str, name: &str) -> [&'a str; 2] {
    let condition = &world.get(kind, name)["status"]["conditions"][0];
    [condition["reason"].text(), condition["message"].text()]
}

fn pair(minimum: usize) -> Vec<Value> {
    [vec![composite("root", minimum)], child_gang("x", 2, "root"), child_gang("y", 2, "root")].concat()
}

#[test]
fn a_tree_binds_whole_and_every_level_says_how_it_stands() {
    let mut objects = [rack("a", 2), rack("b", 1), pair(2)].concat();
    objects.push(composite("top", 1));
    objects[3] = objects[3].clone().with(child_of("top"));
    let mut world = World::with(objects);
    let message = "needs 1 group; the cluster fits 0; group root needs 2 groups; the cluster fits 1; \
                   group y needs 2 pods in one rack; the best rack fits 1: nvidia.com/gpu";
    let levels = [("CompositePodGroup", "top"), ("CompositePodGroup", "root"), ("PodGroup", "x"), ("PodGroup", "y")];
    let either = |text: &str| text.replace("group x", "group y");
    levels
        .iter()
        .for_each(|(kind, name)| assert_eq!(status(&world, kind, name).map(either), ["Unschedulable", message]));
    assert_eq!((either(world.message("x-0")).as_str(), world.placed("").len()), (message, 0));

    world.add(rack("b", 2).pop());
    world.run(1);
    assert_eq!((world.placed("").len(), world.faults()), (4, vec![]));
    levels.iter().for_each(|(kind, name)| assert_eq!(status(&world, kind, name)[0], "Scheduled"));
    assert_eq!(world.log.iter().filter(|call| matches!(call, Call::Store(..))).count(), 1);
}

#[test]
fn children_beyond_the_minimum_follow_as_room_allows() {
    let mut world = World::with([rack("a", 2), pair(1)].concat());
    let waiting = if world.placed("x").is_empty() { "x" } else { "y" };
    assert_eq!((world.placed("").len(), status(&world, "PodGroup", waiting)[0]), (2, "Unschedulable"));
    assert_eq!(status(&world, "CompositePodGroup", "root")[0], "Scheduled");
    world.add(rack("b", 2));
    world.run(0);
    assert_eq!(world.placed("").len(), 4);
}

#[test]
fn a_tree_that_is_not_all_there_says_what_is_missing() {
    let mut world = World::with([rack("a", 4), child_gang("x", 2, "root")].concat());
    assert_eq!(world.message("x-0"), "waits for the CompositePodGroup \"root\", which does not exist");
    let [group, first, second] = child_gang("y", 2, "root").try_into().unwrap();
    for (objects, message) in [
        (vec![composite("root", 2)], "needs 2 groups; only 1 exists"),
        (vec![group, first], "needs group y, which needs 2 pods; only 1 exists"),
        (vec![second], ""),
    ] {
        world.add(objects);
        world.run(10);
        assert_eq!(world.message("x-0"), message);
    }
    assert_eq!(world.placed("").len(), 4);
}

#[test]
fn cycles_deep_trees_and_mixed_workloads_are_invalid() {
    let link = |name: &str, parent: &str| composite(name, 1).with(child_of(parent));
    let stranger = composite("p", 1).with(json!({ "spec": { "workloadRef": { "workloadName": "other" } } }));
    for (parents, why) in [
        (vec![link("p", "p")], "has a cycle"),
        (vec![link("p", "q"), link("q", "r"), link("r", "q")], "has a cycle"),
        (vec![link("p", "q"), link("q", "r"), link("r", "s"), composite("s", 1)], "is more than 4 levels deep"),
        (vec![stranger], "names more than one Workload"),
    ] {
        let mut world = World::with([rack("a", 1), parents, child_gang("x", 1, "p")].concat());
        assert_eq!(status(&world, "CompositePodGroup", "p"), ["Invalid", &format!("its tree of groups {why}")]);
        assert!(world.message("x-0").ends_with(why));
        world.delete("CompositePodGroup", "p");
        world.add([composite("p", 1)]);
        world.run(0);
        assert_eq!(world.placed("x"), ["a0"]);
    }
}

#[test]
fn a_refusal_rolls_back_what_depended_on_it_and_spares_an_independent_sibling() {
    for (minimum, survivors) in [(2, 0), (1, 2)] {
        let mut world = World::with(rack("a", 4).into_iter().chain(pair(minimum).split_off(1)));
        world.interfere(binding("y-1", Written::Refused("no".into())));
        world.add([composite("root", minimum)]);
        world.run(2);
        assert_eq!(
            (world.placed("x").len(), world.placed("y").len(), world.server.placements.len()),
            (survivors, 0, 0)
        );
    }
}

#[test]
fn a_child_that_has_finished_still_counts_for_its_siblings_replacement() {
    let mut world = World::with([rack("a", 2), rack("b", 3), pair(2)].concat());
    let rack = world.placed("y")[0][..1].to_owned();
    for pod in ["x-0", "x-1"] {
        world.finish(pod, "Succeeded");
        world.delete("Pod", pod);
    }
    world.run(1);
    world.restart();
    world.finish("y-0", "Failed");
    world.add([member("y", 2, 8)]);
    world.run(1);
    assert!(world.placed("y-2")[0].starts_with(&rack));
}
