//! Pod sets, their triggers, their plans and their planners.

use muster_api::meta::Lenient;
use muster_api::plan::{QUIET_TIME, plan_name};

use super::super::Event;
use super::world::PLAN;
use super::*;

fn member(name: &str) -> Value {
    pod(name, 8).with(in_set("s"))
}

fn name() -> String {
    plan_name("default", "s")
}

/// The nodes in the plan, in the order of their pods' names.
fn planned(world: &World) -> Vec<&str> {
    world.get(PLAN, &name())["spec"]["plan"].items().iter().map(|entry| entry["node"].text()).collect()
}

fn release(world: &mut World) {
    world.edit("ScheduleTrigger", "s", json!({ "spec": { "state": "Schedule" } }));
    world.run(1);
}

fn answer(world: &mut World, entries: Option<&[(&str, &str)]>) {
    let (set, ..) = world.questions.remove(0);
    let entries = entries.map(|entries| entries.iter().map(|(pod, node)| ((*pod).into(), (*node).into())).collect());
    world.tell(Event::Advised(set, entries.ok_or("no planner answers".into())));
    world.run(1);
}

#[test]
fn a_set_waits_for_its_trigger_shows_a_preview_and_follows_it_as_edited() {
    let mut world = World::with([rack("a", 3), vec![member("p0"), member("p1")]].concat());
    assert_eq!(world.message("p0"), "waits for a ScheduleTrigger to release the pod set \"s\"");
    assert!(planned(&world).is_empty());
    world.add([trigger("s", "Planning")]);
    world.run(1);
    assert_eq!((planned(&world).len(), world.placed("p").len()), (2, 0));
    world.edit(PLAN, &name(), plan(&name(), [("p0", "a2"), ("p1", "a0")]));
    world.add([member("p2")]);
    world.run(2);
    assert_eq!(planned(&world), ["a2", "a0", "a1"]);
    release(&mut world);
    assert_eq!(world.placed("p"), ["a2", "a0", "a1"]);
}

#[test]
fn a_set_is_planned_as_a_whole_but_is_no_gang() {
    let picky = member("p1").with(json!({ "spec": { "nodeSelector": { HOST: "small" } } }));
    let objects = [node("small", 8), node("large", 9), trigger("s", "Schedule"), member("p0"), picky];
    let mut world = World::with(objects);
    assert_eq!(world.placed("p"), ["large", "small"]);
    world.add([member("p2"), member("p3"), node("late", 8)]);
    world.run(2);
    assert_eq!((world.placed("p").len(), planned(&world)), (3, world.placed("p")));
}

#[test]
fn an_entry_that_does_not_fit_is_corrected_and_entries_go_with_their_pods() {
    let wishes = plan(&name(), [("p0", "full"), ("p1", "absent"), ("p2", "a2")]);
    let objects = vec![node("full", 0), wishes, trigger("s", "Schedule"), member("p0"), member("p1"), member("p2")];
    let mut world = World::with([rack("a", 9), objects].concat());
    assert_eq!((world.placed("p").len(), planned(&world)), (3, world.placed("p")));
    world.delete("Pod", "p0");
    world.run(1);
    assert_eq!(planned(&world), world.placed("p"));
    ["p1", "p2"].iter().for_each(|pod| world.delete("Pod", pod));
    world.run(1);
    assert!(world.get(PLAN, &name()).is_null());
}

#[test]
fn a_pod_that_was_deleted_while_the_dispatcher_was_down_loses_its_entry() {
    let mut world = World::with([rack("a", 2), vec![trigger("s", "Schedule"), member("p0"), member("p1")]].concat());
    world.delete("Pod", "p0");
    world.restart();
    world.run(1);
    assert_eq!(planned(&world), world.placed("p"));
}

#[test]
fn a_set_that_is_a_gang_binds_whole_and_in_one_rack_whatever_its_plan_says() {
    let gang = gang("g", 2).into_iter().map(|it| if it["kind"] == "Pod" { it.with(in_set("s")) } else { it });
    let wishes = plan(&name(), [("g-0", "a0"), ("g-1", "b0")]);
    let mut world =
        World::with([rack("a", 1), rack("b", 1), vec![wishes, trigger("s", "Schedule")], gang.collect()].concat());
    assert!(world.placed("g").is_empty());
    world.add(rack("c", 2));
    world.run(1);
    assert_eq!((world.placed("g"), planned(&world)), (vec!["c0", "c1"], vec!["c0", "c1"]));
}

#[test]
fn a_gangs_plan_is_followed_though_it_lists_only_some_members() {
    let objects =
        vec![pod_group("g", 2), plan(&name(), [("g-0", "a7")]), planner("own", "s", 1), trigger("s", "Schedule")];
    let members = vec![super::member("g", 0, 8).with(in_set("s")), super::member("g", 1, 8)];
    let world = World::with([rack("a", 9), objects, members].concat());
    assert_eq!((world.placed("g").len(), world.placed("g-0"), world.questions.len()), (2, vec!["a7"], 0));
}

#[test]
fn a_pod_that_is_not_yet_bound_stays_back_when_its_trigger_is_reset() {
    let mut world = World::with([node("n", 8), trigger("s", "Schedule")]);
    world.interfere(binding("p", failure()));
    world.add([member("p")]);
    world.run(2);
    world.edit("ScheduleTrigger", "s", json!({ "spec": { "state": "Planning" } }));
    world.run(1);
    world.interfere(|_| None);
    world.run(30);
    assert!(world.placed("p").is_empty());
}

#[test]
fn quiet_time_counts_from_the_newest_member() {
    for (text, releases) in [("1m0s", true), ("soon", false)] {
        let mut world = World::with(
            [rack("a", 2), vec![trigger("s", "Planning").with(labelled(QUIET_TIME, text)), member("p0")]].concat(),
        );
        world.run(40);
        world.add([member("p1")]);
        world.run(59);
        assert!(world.placed("p").is_empty());
        world.run(2);
        assert_eq!(world.placed("p").len(), if releases { 2 } else { 0 });
    }
}

#[test]
fn an_external_planner_is_obeyed_only_where_it_is_right_and_delays_only_its_own_set() {
    let planners = vec![planner("own", "s", 1), planner("other", "unused", 2), node("full", 0)];
    let sets = vec![
        trigger("s", "Schedule"),
        member("p0"),
        member("p1"),
        trigger("t", "Schedule"),
        pod("q", 0).with(in_set("t")),
    ];
    let mut world = World::with([rack("a", 3), planners, sets].concat());
    world.run(20);
    assert_eq!((world.placed("p").len(), world.placed("q").len(), world.questions.len()), (0, 1, 1));
    let (_, addresses, question) = &world.questions[0];
    assert_eq!(
        (&addresses[..], &*question.pod_set, question.eligible_nodes.len()),
        (&["localhost:1".to_owned()][..], "s", 3)
    );

    assert_eq!(world.message("p0"), "waits for its pod set to be planned");
    answer(&mut world, None);
    world.run(5);
    assert_eq!(world.message("p0"), "waits for its pod set to be planned: no planner answers");
    answer(&mut world, Some(&[("p0", "a2"), ("p1", "full"), ("stranger", "a0")]));
    assert_eq!((world.placed("p"), planned(&world)), (vec!["a2"], vec!["a2"]));
    world.run(5);
    answer(&mut world, Some(&[("p0", "a0"), ("p1", "a1")]));
    assert_eq!((world.placed("p"), planned(&world), world.questions.len()), (vec!["a2", "a1"], vec!["a2", "a1"], 0));
}
