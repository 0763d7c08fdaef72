//! Gangs that Muster makes for jobs, and for other schedulers' groups.

use muster_api::meta::Lenient;

use super::*;

fn job_pod(job: &str, index: usize) -> Value {
    marked(&format!("{job}-{index}"), "batch.kubernetes.io", &[("job-name", job)])
}

fn minimums(world: &World) -> Vec<u64> {
    let groups = world.all("PodGroup").filter(|group| group["apiVersion"].text().starts_with("scheduling.k8s.io"));
    groups.map(|group| group["spec"]["schedulingPolicy"]["gang"]["minCount"].as_u64().unwrap()).collect()
}

fn warnings(world: &World) -> Vec<String> {
    let notice =
        |call: &Call| if let Call::Notify(it) = call { Some(format!("{}: {}", it.kind, it.message)) } else { None };
    world.log.iter().filter_map(notice).collect()
}

#[test]
fn no_pod_slips_out_before_its_job_is_seen() {
    let mut world = World::with(rack("a", 2));
    world.stalled = vec!["jobs"];
    world.add([job("j", 3, 3, 8), job_pod("j", 0), job_pod("j", 1), job_pod("j", 2)]);
    world.run(30);
    world.stalled.clear();
    world.run(2);
    assert_eq!(
        (world.placed("j").len(), world.message("j-0")),
        (0, "needs 3 pods; the cluster fits 2: nvidia.com/gpu")
    );
    world.add(rack("b", 1));
    world.run(0);
    assert_eq!(world.placed("j").len(), 3);
}

#[test]
fn the_pods_of_a_job_that_is_no_gang_or_is_gone_go_alone() {
    let plain = job("plain", 9, 9, 8).with(json!({ "metadata": { "annotations": null } }));
    let world = World::with([rack("a", 2), vec![plain, job_pod("plain", 0), job_pod("gone", 0)]].concat());
    assert_eq!((world.placed("").len(), minimums(&world)), (2, vec![]));
}

#[test]
fn a_smaller_last_wave_starts_and_so_does_a_resumed_job() {
    let mut world =
        World::with([rack("a", 3), vec![job("j", 3, 5, 8)], (0..3).map(|it| job_pod("j", it)).collect()].concat());
    (0..3).for_each(|index| world.delete("Pod", &format!("j-{index}")));
    world.add((3..5).map(|index| job_pod("j", index)));
    world.run(2);
    assert!(world.placed("j").is_empty(), "a resumed job needs all of its pods");
    world.add([job_pod("j", 5)]);
    world.run(0);
    (3..6).for_each(|index| world.finish(&format!("j-{index}"), "Succeeded"));
    world.run(1);
    world.add((6..8).map(|index| job_pod("j", index)));
    world.edit("Job", "j", json!({ "status": { "succeeded": 3 } }));
    world.run(1);
    assert_eq!((world.placed("j").len(), minimums(&world)), (5, vec![2]));
}

#[test]
fn an_annotation_that_cannot_be_read_is_named_until_it_is_mended() {
    for (key, wrong, right) in [
        ("muster.sh/gang", "yes", " True"),
        ("muster.sh/topology", "one rack", RACK),
        ("muster.sh/preferred-topology", "a;b", RACK),
    ] {
        let mut world =
            World::with([rack("a", 1), vec![job("j", 1, 1, 8).with(annotated(key, wrong)), job_pod("j", 0)]].concat());
        assert!(world.message("j-0").starts_with(&format!("belongs to the Job \"j\", which has an annotation {key} ")));
        assert!(warnings(&world).iter().any(|it| it.starts_with("Job: ") && it.contains(key)), "{key}");
        world.edit("Job", "j", annotated(key, right));
        world.run(0);
        assert_eq!(world.placed("j"), ["a0"]);
    }
}

#[test]
fn a_new_topology_makes_a_new_group_and_the_old_one_goes() {
    let typo = job("j", 2, 2, 8).with(annotated("muster.sh/topology", "rakc"));
    let mut world = World::with([rack("a", 1), rack("b", 2), vec![typo, job_pod("j", 0), job_pod("j", 1)]].concat());
    assert!(world.message("j-0").contains("no node has the label rakc"));
    world.edit("Job", "j", annotated("muster.sh/topology", RACK));
    world.run(0);
    assert_eq!((world.placed("j"), minimums(&world)), (vec!["b0", "b1"], vec![2]));
}

#[test]
fn a_leader_starts_only_with_room_for_its_workers_which_nothing_else_takes() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        let set = leader_worker_set("s", 2, 3).with(annotated("muster.sh/topology", RACK));
        world.add([rack("a", 2), rack("b", 3), vec![set, replica_pod("s", 0, 0), replica_pod("s", 1, 0)]].concat());
        world.run(2);
        let first = usize::from(world.placed("s-0").is_empty());
        assert!(matches!(world.placed("s")[..], [node] if node.starts_with('b')), "{seed}");
        if seed % 2 == 0 {
            world.restart();
            world.run(2);
        }
        world.add((0..3).map(|index| pod(&format!("other{index}"), 8)));
        world.run(2);
        world.add([replica_pod("s", first, 1), replica_pod("s", first, 2)]);
        world.run(2);
        assert_eq!((world.placed("s").len(), world.placed("other").len(), world.faults()), (3, 2, vec![]), "{seed}");
        assert!(world.server.placements.is_empty());
    }
}

#[test]
fn kept_room_is_freed_when_the_leader_goes_or_is_preempted() {
    for preempted in [false, true] {
        let mut world =
            World::with([rack("a", 2), vec![leader_worker_set("s", 1, 2), replica_pod("s", 0, 0)]].concat());
        if !preempted {
            world.delete("Pod", "s-0-0");
        }
        world.add((0..2).map(|index| pod(&format!("other{index}"), 8).with(ranked(preempted.into()))));
        world.run(5);
        assert_eq!((world.placed("other").len(), evicted(&world).len()), (2, preempted.into()));
    }
}

#[test]
fn a_launcher_that_waits_for_its_workers_has_room_when_it_comes() {
    let replicas =
        json!({ "Launcher": { "template": template(8) }, "Worker": { "replicas": 2, "template": template(8) } });
    let job = ganged("kubeflow.org/v2beta1", "MPIJob", "m", json!({ "mpiReplicaSpecs": replicas }));
    let member = |name: &str, role| {
        marked(
            name,
            "training.kubeflow.org",
            &[("job-name", "m"), ("operator-name", "mpi-operator"), ("job-role", role)],
        )
    };
    let mut world = World::with([rack("a", 2), vec![job, member("m0", "worker"), member("m1", "worker")]].concat());
    assert!(world.placed("m").is_empty());
    world.add(rack("b", 1));
    world.run(0);
    world.add([pod("other", 8)]);
    world.run(0);
    world.add([member("m2", "launcher")]);
    world.run(0);
    assert_eq!((world.placed("m").len(), world.placed("other").len()), (3, 0));
}

#[test]
fn a_minimum_that_the_workers_meet_is_not_met_by_a_launcher_to_come() {
    let replicas =
        json!({ "Launcher": { "template": template(0) }, "Worker": { "replicas": 2, "template": template(8) } });
    let spec = json!({ "mpiReplicaSpecs": replicas, "runPolicy": { "schedulingPolicy": { "minAvailable": 2 } } });
    let worker = |name| marked(name, "training.kubeflow.org", &[("job-name", "m"), ("operator-name", "mpi-operator")]);
    let world =
        World::with([node("n", 8), ganged("kubeflow.org/v2beta1", "MPIJob", "m", spec), worker("m0"), worker("m1")]);
    assert!(world.placed("m").is_empty());
}

#[test]
fn a_group_that_is_refused_is_made_once_it_can_be() {
    let mut world = World::with([node("n", 8)]);
    world.interfere(|call| matches!(call, Call::Make { .. }).then(|| Written::Refused("quota".into())));
    world.add([job("j", 1, 1, 8), job_pod("j", 0)]);
    world.run(2);
    assert!(warnings(&world).iter().any(|it| it.ends_with("cannot make their PodGroup: quota")));
    world.interfere(|_| None);
    world.run(10);
    assert_eq!(world.placed("j"), ["n"]);
}

#[test]
fn a_job_that_is_nested_too_deep_waits_and_harms_nothing() {
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let world = World::with([node("n", 8), job("j", 1, 1, 8).with(json!({ "spec": { "x": deep } })), job_pod("j", 0)]);
    assert!(world.message("j-0").contains("has a spec that cannot be read"));
}

#[test]
fn a_job_sets_restarts_do_not_mix_and_its_jobs_may_shrink() {
    let jobs =
        json!([{ "name": "w", "replicas": 2, "template": { "spec": { "parallelism": 2, "template": template(8) } } }]);
    let set = ganged("jobset.x-k8s.io/v1alpha2", "JobSet", "s", json!({ "replicatedJobs": jobs }));
    let member = |attempt: &str, index: usize| {
        let labels = [("jobset-name", "s"), ("replicatedjob-name", "w"), ("restart-attempt", attempt)];
        marked(&format!("s{attempt}-{index}"), "jobset.sigs.k8s.io", &labels)
    };
    let mut world = World::with([rack("a", 8), vec![set], (0..4).map(|it| member("0", it)).collect()].concat());
    world.edit("JobSet", "s", json!({ "status": { "restarts": 1 } }));
    world.add((0..2).map(|index| member("1", index)));
    world.run(2);
    assert_eq!((world.placed("s0").len(), world.placed("s1").len()), (4, 0));
    (0..4).for_each(|index| world.delete("Pod", &format!("s0-{index}")));
    let done = json!({ "metadata": { "annotations": null, "labels": member("1", 0)["metadata"]["labels"] }, "status": { "succeeded": 2 } });
    world.add([job("s-w-0", 2, 2, 8).with(done)]);
    world.run(2);
    assert_eq!((world.placed("s1").len(), minimums(&world)), (2, vec![2]));
}

#[test]
fn other_schedulers_marks_make_gangs() {
    let group = |api: &str| Some(object(api, "PodGroup", "g", json!({ "spec": { "minMember": 2 } })));
    let old = "pod-group.scheduling.sigs.k8s.io";
    for (mark, group) in [
        (labelled("scheduling.x-k8s.io/pod-group", "g"), group("scheduling.x-k8s.io/v1alpha1")),
        (labelled(old, "g"), group("scheduling.x-k8s.io/v1alpha1")),
        (labelled(&format!("{old}/name"), "g").with(labelled(&format!("{old}/min-available"), "2")), None),
        (annotated("scheduling.k8s.io/group-name", "g"), group("scheduling.volcano.sh/v1beta1")),
        (
            annotated("scheduling.k8s.io/group-name", "g")
                .with(annotated("scheduling.volcano.sh/group-min-member", "2")),
            None,
        ),
        (annotated("pod-group-name", "g"), group("scheduling.run.ai/v2alpha2")),
        (annotated("godel.bytedance.com/pod-group-name", "g"), group("scheduling.godel.kubewharf.io/v1alpha1")),
        (
            labelled("kueue.x-k8s.io/pod-group-name", "g").with(annotated("kueue.x-k8s.io/pod-group-total-count", "2")),
            None,
        ),
    ] {
        let mut world = World::with([node("a", 8), pod("p0", 8).with(mark.clone()), pod("p1", 8).with(mark.clone())]);
        assert_eq!(world.message("p0").contains("PodGroup \"g\", which Muster has not seen"), group.is_some());
        world.add(group.clone());
        world.run(10);
        assert!(world.placed("p").is_empty() && world.message("p0").starts_with("needs 2 pods"), "{mark}");
        world.add([node("b", 8)]);
        world.run(0);
        assert_eq!(world.placed("p").len(), 2, "{mark}");
        ["p0", "p1"].iter().for_each(|pod| world.delete("Pod", pod));
        world.run(0);
        assert_eq!(minimums(&world).len(), group.iter().count(), "one that nothing owns goes with its pods");
    }
}

#[test]
fn a_size_that_cannot_be_read_is_named_in_an_event() {
    let mark =
        labelled("kueue.x-k8s.io/pod-group-name", "g").with(annotated("kueue.x-k8s.io/pod-group-total-count", "two"));
    let world = World::with([node("a", 8), pod("p", 1).with(mark)]);
    let expected = "Pod: has kueue.x-k8s.io/pod-group-total-count set to \"two\", which is not a number of pods";
    assert_eq!((world.placed("p"), warnings(&world)), (vec![], vec![expected.into()]));
}
