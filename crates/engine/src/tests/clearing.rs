use proptest::prelude::*;

use super::*;

fn evicts() -> Mandate {
    let sorters = vec![Sorter::MinHighestPriority, Sorter::LeastVictims];
    Mandate { priority: 10, evicts: true, sorters, ..Mandate::default() }
}

fn running(priority: i32) -> Tenure {
    Tenure { priority, ..Tenure::default() }
}

impl World {
    fn tenant(&mut self, gpus: i64, node: NodeId, tenure: Tenure) -> PodId {
        let pod = self.run(shape(gpus), node);
        self.planner.apply(&Change::SetTenure(pod, Some(tenure)));
        pod
    }

    fn clearance(&mut self, group: &Group, mandate: Mandate) -> Option<Clearance> {
        match self.planner.decide(&[Group { mandate: Some(mandate), ..group.clone() }], None).remove(0) {
            Outcome::Blocked(_, mut clearance) => {
                clearance.blockers.sort();
                Some(clearance)
            }
            _ => None,
        }
    }

    fn victims(&mut self, gpus: &[i64], topology: Option<&str>) -> Option<Vec<PodId>> {
        let gang = self.gang(gpus, topology);
        self.clearance(&gang, evicts()).map(|clearance| clearance.blockers)
    }
}

#[test]
fn nobody_goes_unless_the_whole_gang_then_fits() {
    let mut world = World::racks(&[2, 2]);
    let pods = [(0, 1), (1, 10), (2, 1), (3, 10)].map(|(node, priority)| world.tenant(8, node, running(priority)));
    assert_eq!(world.victims(&[8, 8], Some(RACK)), None);
    world.planner.apply(&Change::SetTenure(pods[3], Some(running(9))));
    assert_eq!(world.victims(&[8, 8], Some(RACK)), Some(vec![pods[2], pods[3]]));
}

#[test]
fn the_least_important_go_and_then_the_fewest() {
    let mut world = World::racks(&[4]);
    world.tenant(8, 0, running(5));
    let small = [4, 4].map(|gpus| world.tenant(gpus, 1, running(1)));
    let large = world.tenant(8, 2, running(1));
    assert_eq!(world.victims(&[8, 8], None), Some(vec![large]));
    assert_eq!(world.victims(&[8, 8, 8], None), Some(vec![small[0], small[1], large]));
}

#[test]
fn pods_of_one_fate_go_together_and_are_spared_together() {
    let mut world = World::racks(&[1]);
    let pods = [1, 2, 1, 2].map(|fate| world.tenant(2, 0, Tenure { fate: Some(fate), ..running(0) }));
    assert_eq!(world.victims(&[2], None), Some(vec![pods[1], pods[3]]));
}

#[test]
fn a_budget_is_broken_only_when_nothing_else_will_do() {
    let mut world = World::racks(&[3]);
    let covered = Tenure { budget: Some(Budget { id: 1, allowed: 1 }), ..running(0) };
    let pods = [(0, covered), (1, covered), (2, running(9))].map(|(node, tenure)| world.tenant(8, node, tenure));
    assert_eq!(world.victims(&[8, 8], None), Some(vec![pods[0], pods[2]]));
    assert_eq!(world.victims(&[8, 8, 8], None), Some(pods.into()));
}

#[test]
fn a_pod_that_only_keeps_the_newcomer_away_goes_too() {
    let mut world = World::racks(&[2]);
    let rival = world.run_as(shape(0), app("rival"), 1);
    world.planner.apply(&Change::SetTenure(rival, Some(running(0))));
    world.tenant(1, 0, running(0));
    let pod = world.copies(&Shape { anti_affinity: vec![term("rival")], ..shape(1) }, 1);
    assert_eq!(world.clearance(&pod, evicts()).map(|it| it.blockers), Some(vec![rival]));
}

#[test]
fn two_pods_of_one_batch_share_a_victim_that_frees_enough_for_both() {
    let mut world = World::racks(&[2]);
    let first = world.tenant(8, 0, running(0));
    world.tenant(8, 1, running(0));
    let pods = [4, 4].map(|gpus| Group { mandate: Some(evicts()), ..world.gang(&[gpus], None) });
    let outcomes = world.planner.decide(&pods, None);
    assert!(outcomes.iter().all(|it| matches!(it, Outcome::Blocked(_, it) if it.blockers == [first])), "{outcomes:?}");
}

#[test]
fn a_gang_waits_only_for_room_that_would_be_enough() {
    let mut world = World::racks(&[2]);
    let pod = world.tenant(8, 0, running(99));
    let [pair, three] = [2, 3].map(|size| world.gang(&vec![8; size], None));
    let waits = Mandate { waits: true, ..evicts() };
    assert_eq!(world.clearance(&pair, waits.clone()).map(|it| (it.blockers, it.patient)), Some((vec![pod], true)));
    assert_eq!(world.clearance(&three, waits), None);
}

#[test]
fn every_search_for_the_lowest_priority_finds_it() {
    for survey in [Survey::Galloping, Survey::Ascending, Survey::Halving] {
        let mut world = World::racks(&[9]);
        let pods: Vec<_> = (0..9).map(|node| world.tenant(8, node, running(9 - node as i32))).collect();
        let gang = world.gang(&[8; 4], None);
        let mandate = Mandate { survey, sorters: Vec::new(), ..evicts() };
        assert_eq!(world.clearance(&gang, mandate).unwrap().blockers, pods[5..]);
    }
}

#[test]
fn each_sorter_has_its_own_favourite() {
    let mut world = World::racks(&[4]);
    let nodes: [&[(i32, i64)]; 4] = [&[(1, 0), (1, 0)], &[(5, 0)], &[(4, 0)], &[(6, 50), (6, 60)]];
    for (node, tenants) in (0..).zip(nodes) {
        for (priority, started) in tenants.iter().copied() {
            world.tenant(8 / tenants.len() as i64, node, Tenure { started, ..running(priority) });
        }
    }
    let sorters =
        [Sorter::MinHighestPriority, Sorter::LeastVictims, Sorter::MinPrioritySum, Sorter::LatestEarliestStartTime];
    for (node, sorter) in (0..).zip(sorters) {
        let (pod, mandate) =
            (world.gang(&[8], None), Mandate { survey: Survey::Everywhere, sorters: vec![sorter], ..evicts() });
        assert_eq!(world.clearance(&pod, mandate).unwrap().nodes, [node], "{sorter:?}");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn room_is_cleared_whenever_it_can_be_and_no_victim_could_be_spared(
        tenants in prop::collection::vec((1..=4i64, 0..4u32, 7..12i32), 0..16),
        gpus in prop::collection::vec(1..=8i64, 1..4),
        topology in prop::option::of(Just(RACK)),
    ) {
        let [mut world, mut emptied] = [(); 2].map(|()| World::racks(&[2, 2]));
        for (gpus, node, priority) in tenants {
            world.tenant(gpus, node, running(priority));
            if priority >= evicts().priority {
                emptied.run(shape(gpus), node);
            }
        }
        let [gang, twin] = [&mut world, &mut emptied].map(|world| world.gang(&gpus, topology));
        let (fits, clearance) = (world.decide(&gang).is_ok(), world.clearance(&gang, evicts()));
        prop_assert_eq!(fits || clearance.is_some(), emptied.decide(&twin).is_ok());
        prop_assert_eq!(world.decide(&gang).is_ok(), fits);
        if let Some(Clearance { pods, nodes, blockers, .. }) = clearance {
            let pods = pods.iter().map(|id| *gang.pods.iter().find(|pod| pod.id == *id).unwrap());
            let (placed, cluster): (Vec<_>, _) = (pods.zip(nodes).collect(), &mut world.planner.cluster);
            prop_assert!(cluster.without(&blockers, |it| it.admit_all(&placed)).is_some());
            for spared in &blockers {
                prop_assert!(cluster.tenure(*spared).unwrap().priority < evicts().priority);
                let others: Vec<_> = blockers.iter().copied().filter(|pod| pod != spared).collect();
                prop_assert!(cluster.without(&others, |it| it.admit_all(&placed)).is_none());
            }
        }
    }
}
