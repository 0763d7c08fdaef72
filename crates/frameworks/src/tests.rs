use serde_json::json;

use super::*;

/// Each stage's roles as `name:count`, with a `*` on those that are late.
fn stages(framework: &Framework, object: Value) -> Vec<String> {
    let role = |it: &Role| format!("{}:{}{}", it.name, it.count, if it.late { "*" } else { "" });
    let stages = (framework.describe)(&object).stages;
    stages.iter().map(|roles| roles.iter().map(role).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn a_job_needs_only_the_pods_that_it_still_owes() {
    for (completions, status, count) in [
        (json!(5), json!({}), 3),
        (json!(2), json!({}), 2),
        (json!(5), json!({ "succeeded": 3 }), 2),
        (json!(6), json!({ "succeeded": 1, "failedIndexes": "0,2-4" }), 1),
        (json!(null), json!({}), 3),
        (json!(null), json!({ "succeeded": 1 }), 0),
    ] {
        let job = json!({ "spec": { "parallelism": 3, "completions": completions }, "status": status });
        assert_eq!(stages(&job::JOB, job), [format!(":{count}")]);
    }
}

#[test]
fn a_job_set_counts_pods_and_has_a_stage_for_each_completion_that_it_waits_for() {
    let job = |name: &str, after: Value| json!({ "name": name, "replicas": 2, "dependsOn": after, "template": { "spec": { "parallelism": 4, "completions": 3 } } });
    let after = |name: &str, status: &str| json!([{ "name": name, "status": status }]);
    let jobs =
        [job("data", json!([])), job("node", after("data", "Complete")), job("launcher", after("node", "Ready"))];
    assert_eq!(stages(&job_set::SET, json!({ "spec": { "replicatedJobs": jobs } })), ["data:6", "node:6 launcher:6*"]);
    let jobs = ["a", "b"].map(|name| job(name, json!([])));
    let in_order = json!({ "spec": { "replicatedJobs": jobs, "startupPolicy": { "startupPolicyOrder": "InOrder" } } });
    assert_eq!(stages(&job_set::SET, in_order), ["a:6 b:6*"]);
}

#[test]
fn elastic_jobs_need_their_least() {
    let groups = [
        json!({ "replicas": 9, "minReplicas": 2, "numOfHosts": 4 }),
        json!({ "replicas": 3, "minReplicas": 0 }),
        json!({ "replicas": 3, "suspend": true }),
    ];
    assert_eq!(stages(&ray::CLUSTER, json!({ "spec": { "workerGroupSpecs": groups } })), [":1 :8 :3 :0"]);
    let replicas = json!({ "Master": {}, "Worker": { "replicas": 8 } });
    let job = json!({ "spec": { "pytorchReplicaSpecs": replicas, "elasticPolicy": { "minReplicas": 2 } } });
    assert_eq!(stages(&kubeflow::PYTORCH, job), ["master:1 worker:2"]);
}

#[test]
fn an_object_of_the_wrong_shape_is_described_without_a_panic() {
    let odd = [json!(null), json!("x"), json!([1]), json!(-1), json!(u64::MAX), json!(i64::MAX), json!({ "a": [] })];
    for (framework, value) in ALL.iter().flat_map(|framework| odd.iter().map(move |value| (framework, value))) {
        let fields = ["parallelism", "replicas", "replicatedJobs", "workerGroupSpecs", "mpiReplicaSpecs", "restarts"];
        let spec = Value::from_iter(fields.map(|field| (field, value.clone())));
        let description = (framework.describe)(&json!({ "spec": spec, "status": spec }));
        assert!(description.templates().all(|pointer| pointer.starts_with("/spec/")));
    }
}
