//! Explanations, forecasts, surveys and Events.

use muster_proto::v1::{Explanation, Reference, Verdict};

use super::super::{Answer, Draft, Event, Query};
use super::*;

fn ask(world: &mut World, query: Query) -> Answer {
    world.tell(Event::Asked(0, Box::new(query)));
    world.run(0);
    world.answers.remove(0)
}

fn explanation(world: &mut World, query: Query) -> Explanation {
    let Answer::Explanation(explanation) = ask(world, query) else { panic!("no explanation") };
    *explanation
}

fn explain(world: &mut World, kind: &str, name: &str) -> Explanation {
    explanation(world, Query::Explain(Reference { kind: kind.into(), namespace: "default".into(), name: name.into() }))
}

#[test]
fn a_gang_that_does_not_fit_is_told_where_it_comes_nearest_who_is_in_the_way_and_what_would_help() {
    let ahead = vec![pod("first", 9).with(never(5)), pod("old", 2).with(on("b0"))];
    let mut world = World::with([rack("a", 1), rack("b", 4), ahead, gang("g", 4)].concat());
    let found = explain(&mut world, "Pod", "g-1");
    assert_eq!((found.verdict(), &*found.subject.unwrap().name, found.nodes), (Verdict::NoRoom, "g", 5));
    assert_eq!(found.queue.map(|it| (it.position, it.length)), Some((2, 2)));
    assert_eq!(found.exclusions.iter().map(|it| (&*it.rule, it.nodes)).collect::<Vec<_>>(), [(GPU, 1)]);
    assert_eq!(found.nearest.map(|it| (it.value, it.needed, it.fits)), Some(("b".into(), 4, 3)));
    assert_eq!(found.holders.iter().map(|it| &*it.subject.as_ref().unwrap().name).collect::<Vec<_>>(), ["old"]);
    let expected = [
        "prefer one topology.kubernetes.io/rack instead of requiring it",
        "start with 3 pods instead of 4",
        "ask for 6 of nvidia.com/gpu in each pod",
    ];
    assert_eq!(found.suggestions, expected);
    assert!(world.placed("g").is_empty(), "asking changes nothing");
}

#[test]
fn only_changes_that_would_work_are_suggested() {
    let tainted = |name: &str, gpus| {
        node(name, gpus).with(json!({ "spec": { "taints": [{ "key": name, "effect": "NoSchedule" }] } }))
    };
    let picky = pod("picky", 0).with(json!({ "spec": { "nodeSelector": { "disk": "ssd" } } }));
    let mut world = World::with([tainted("roomy", 8), tainted("small", 0), node("plain", 0), pod("p", 8), picky]);
    assert_eq!(explain(&mut world, "Pod", "p").suggestions, ["tolerate the taint roomy"]);
    assert_eq!(explain(&mut world, "Pod", "picky").suggestions, ["drop disk from the nodeSelector"]);
}

#[test]
fn a_pod_larger_than_any_node_is_told_the_most_that_it_could_have() {
    let mut world = World::with([node("n", 8), pod("nine", 9), pod("many", 128)]);
    for name in ["nine", "many"] {
        assert_eq!(explain(&mut world, "Pod", name).suggestions, ["ask for 8 of nvidia.com/gpu in each pod"]);
    }
}

#[test]
fn what_needs_no_search_is_answered_without_one() {
    let mut world =
        World::with([rack("a", 2), gang("runs", 2), vec![pod_group("short", 3), member("short", 0, 1)]].concat());
    let decided = world.decided;
    let [runs, short, none] = ["runs", "short", "none"].map(|name| explain(&mut world, "PodGroup", name));
    assert_eq!((runs.verdict(), runs.placements.len()), (Verdict::Placed, 2));
    assert_eq!(
        (short.verdict(), short.members[0].missing, &*short.message),
        (Verdict::Blocked, 2, "needs 3 pods; only 1 exists")
    );
    assert_eq!((none.verdict(), world.decided), (Verdict::Unspecified, decided));
}

#[test]
fn a_forecast_places_nothing() {
    let mut world = World::with([rack("a", 1), rack("b", 2)].concat());
    let mut forecast = |count: u32| {
        let view = crate::observe::forecast(&template(8), "default", &Default::default()).unwrap();
        let (name, topology, pods) = ("main".into(), Some(RACK.into()), Some((Box::new(view), count)));
        let draft = Draft { name, minimum: count, topology, preferred: Vec::new(), pods, children: Vec::new() };
        explanation(&mut world, Query::Forecast(draft))
    };
    assert_eq!(forecast(2).placements.iter().map(|it| &*it.node).collect::<Vec<_>>(), ["b0", "b1"]);
    assert_eq!(forecast(3).message, "needs 3 pods in one rack; the best rack fits 2: nvidia.com/gpu");
    world.add(gang("g", 2));
    world.run(0);
    assert_eq!(world.placed("g"), ["b0", "b1"]);
}

#[test]
fn a_survey_shows_who_has_each_gpu_and_who_waits() {
    let mut world =
        World::with([rack("a", 2), gang("g", 2), vec![pod("late", 8).with(ranked(-1)), member("lost", 0, 1)]].concat());
    let Answer::Overview(overview) = ask(&mut world, Query::Survey(RACK.into())) else { panic!("no overview") };
    let units = overview.units.iter().map(|it| (&*it.subject.as_ref().unwrap().name, it.waiting, it.queue.is_some()));
    assert_eq!(units.collect::<Vec<_>>(), [("late", 1, true), ("lost", 1, false), ("g", 0, false)]);
    assert!(overview.nodes.iter().all(|it| it.rack == "a" && it.used.unwrap().gpus == 8.0 && it.shares[0].unit == 2));
    assert_eq!((overview.nodes.len(), overview.shards.len()), (2, 2));
}

#[test]
fn a_gang_has_events_and_its_members_and_binds_have_none() {
    let mut world = World::with([rack("a", 1), gang("g", 2)].concat());
    world.add(rack("b", 2));
    world.run(2);
    let events =
        world.log.iter().filter_map(|call| if let Call::Notify(it) = call { Some((it.kind, it.reason)) } else { None });
    assert_eq!(events.collect::<Vec<_>>(), [("PodGroup", "FailedScheduling"), ("PodGroup", "Scheduled")]);
}

#[test]
fn a_submitted_role_whose_last_pods_are_made_again_needs_no_more_than_those() {
    let job = job("g", 3, 3, 8).with(json!({ "metadata": { "annotations": null }, "status": { "succeeded": 1 } }));
    let objects =
        vec![job.with(labelled("muster.sh/workload", "w")), pod_group("g", 3), member("g", 0, 8), member("g", 1, 8)];
    assert_eq!(World::with([rack("a", 2), objects].concat()).placed("g").len(), 2);
}
