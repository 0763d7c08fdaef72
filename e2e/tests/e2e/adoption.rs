//! Automatic gangs: Jobs under the real controller, and other kinds with pods that are made by hand.

use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, crd, until, wait_for};
use serde_json::{Value, json};

const WORKLOADS: &str = "/apis/scheduling.k8s.io/v1beta1/namespaces/default/workloads";

fn is_sent_to_muster(object: &Value) -> bool {
    object["spec"].to_string().contains(r#""schedulerName":"muster""#)
}

fn unfinished(cluster: &Cluster, count: usize) -> Vec<String> {
    wait_for(&format!("{count} pods to run"), || {
        let pods = cluster.list(&format!("{PODS}?fieldSelector=status.phase%3DPending,spec.nodeName!%3D"));
        (pods.len() == count).then(|| pods.iter().map(|pod| pod["metadata"]["name"].text().into()).collect())
    })
}

#[test]
fn a_job_runs_in_waves_through_a_suspension_and_takes_its_groups_with_it() {
    let mut cluster = Cluster::with_muster();
    cluster.start_controllers("job,garbagecollector");
    let template = json!({ "spec": { "template": { "spec": { "priorityClassName": "high" } } } });
    let train = job("train", 3, 5, 8).with(annotated("muster.sh/topology", RACK)).with(template);
    cluster.add([rack("a", 2), rack("b", 2), vec![priority_class("high", 9)]].concat());
    cluster.admitted(&train, is_sent_to_muster);
    let created = cluster.create(&train);
    let first = wait_for("a pod", || cluster.list(PODS).pop());
    cluster.waits(first["metadata"]["name"].text(), "needs 3 pods in one rack; the best rack fits 2");
    let (group, workload) = (cluster.list(GROUPS).remove(0), cluster.list(WORKLOADS).remove(0));
    assert!(
        [&group, &workload].iter().all(|it| it["metadata"]["ownerReferences"][0]["uid"] == created["metadata"]["uid"])
    );
    assert_eq!(
        (&group["spec"]["priority"], &group["spec"]["workloadRef"]["workloadName"]),
        (&json!(9), &workload["metadata"]["name"])
    );

    cluster.add(rack("c", 3));
    assert_eq!(cluster.binds("train", 3), ["c0", "c1", "c2"]);
    cluster.patch(&path(&train), &json!({ "spec": { "suspend": true } }));
    until("its pods are gone", || cluster.list(PODS).is_empty());
    cluster.patch(&path(&train), &json!({ "spec": { "suspend": false } }));
    for wave in [3, 2] {
        unfinished(&cluster, wave).iter().for_each(|pod| cluster.finish(pod, "Succeeded"));
    }
    until("it completes", || cluster.get(&path(&train)).condition("Complete")["status"] == "True");
    cluster.kubectl("delete job train");
    until("its groups are collected", || cluster.list(GROUPS).is_empty() && cluster.list(WORKLOADS).is_empty());

    let unreadable = job("odd", 1, 1, 0).with(annotated("muster.sh/gang", "yes"));
    cluster.create(&unreadable);
    until("an Event names it", || cluster.kubectl("describe job odd").contains("an annotation muster.sh/gang that"));
    assert!(cluster.placed("odd").is_empty());
}

#[test]
fn other_kinds_are_ganged_as_soon_as_their_crds_are_installed() {
    let cluster = Cluster::with_muster();
    let replicas = |count: usize| json!({ "replicas": count, "template": template(8) });
    let jobs = json!([{ "name": "w", "replicas": 2, "template": { "spec": { "template": template(8) } } }]);
    let ray = json!({ "headGroupSpec": { "template": template(8) }, "workerGroupSpecs": [replicas(9).with(json!({ "minReplicas": 1 }))] });
    let kinds = [
        (
            ganged("jobset.x-k8s.io/v1alpha2", "JobSet", "set", json!({ "replicatedJobs": jobs })),
            marked("", "jobset.sigs.k8s.io", &[("jobset-name", "set"), ("replicatedjob-name", "w")]),
        ),
        (ganged("ray.io/v1", "RayCluster", "ray", ray), marked("", "ray.io", &[("cluster", "ray")])),
        (
            ganged(
                "kubeflow.org/v1",
                "PyTorchJob",
                "torch",
                json!({ "pytorchReplicaSpecs": { "Master": replicas(1), "Worker": replicas(1) } }),
            ),
            marked("", "training.kubeflow.org", &[("job-name", "torch"), ("operator-name", "pytorchjob-controller")]),
        ),
        (
            object("scheduling.volcano.sh/v1beta1", "PodGroup", "volcano", json!({ "spec": { "minMember": 2 } })),
            pod("", 8).with(annotated("scheduling.k8s.io/group-name", "volcano")),
        ),
    ];
    for (owner, member) in kinds {
        let name = owner["metadata"]["name"].text();
        crd::install_for(&cluster, &owner);
        cluster.admitted(&owner, |it| is_sent_to_muster(it) || name == "volcano");
        cluster.add([owner.clone(), node(&format!("{name}-a"), 8)]);
        cluster
            .add([0, 1].map(|index| member.clone().with(json!({ "metadata": { "name": format!("{name}{index}") } }))));
        cluster.waits(&format!("{name}0"), "needs 2 pods; the cluster fits 1");
        cluster.add([node(&format!("{name}-b"), 8)]);
        cluster.binds(name, 2);
    }

    let set = leader_worker_set("lws", 1, 2);
    crd::install_for(&cluster, &set);
    cluster.add([set, node("x", 8)]);
    cluster.add([replica_pod("lws", 0, 0)]);
    cluster.waits("lws-0-0", "needs 2 pods; the cluster fits 1");
    cluster.add([node("y", 8)]);
    cluster.binds("lws", 1);
    cluster.add([pod("rival", 8)]);
    cluster.waits("rival", "fits none");
    cluster.add([replica_pod("lws", 0, 1)]);
    assert_eq!(cluster.binds("lws", 2), ["x", "y"]);
}
