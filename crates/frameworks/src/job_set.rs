//! JobSet, which Kubeflow's TrainJob makes too.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::meta::Lenient;
use serde_json::Value;

use crate::{Api, Description, Enrolment, Framework, Mark, Role, job, label, number};

/// Under it, the other pods of a Job are refused until its first has a node.
const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
/// Each is compared with every other.
const MOST_JOBS: usize = 256;

pub(crate) const SET: Framework = Framework {
    title: "JobSet",
    api: Some(Api { group: "jobset.x-k8s.io", versions: &["v1alpha2"], kind: "JobSet", plural: "jobsets" }),
    enrolment: Enrolment::AtCreation,
    mark: |pod| {
        let mark = Mark::naming(pod.labels.get("jobset.sigs.k8s.io/jobset-name")?);
        let instance = pod.labels.get("jobset.sigs.k8s.io/restart-attempt").cloned().unwrap_or_else(|| "0".into());
        Some(Mark { instance, role: label(pod, "jobset.sigs.k8s.io/replicatedjob-name"), ..mark })
    },
    describe,
};

/// Jobs that wait for the same others to complete are one stage. One that waits for others to be ready is late.
fn describe(set: &Value) -> Description {
    let (spec, jobs) = (&set["spec"], set["spec"]["replicatedJobs"].items());
    let in_order = spec["startupPolicy"]["startupPolicyOrder"] == "InOrder";
    let mut awaited = BTreeMap::<&str, BTreeSet<&str>>::new();
    let mut stages = BTreeMap::<_, Vec<Role>>::new();
    for (index, job) in jobs.iter().enumerate().take(MOST_JOBS) {
        let (name, mut completions) = (job["name"].text(), BTreeSet::new());
        let is_exclusive =
            [set, &job["template"]].iter().any(|it| it["metadata"]["annotations"][EXCLUSIVE].is_string());
        let mut late = is_exclusive || (in_order && index > 0);
        for other in job["dependsOn"].items() {
            completions.extend(awaited.get(other["name"].text()).into_iter().flatten());
            completions.extend((other["status"] == "Complete").then(|| other["name"].text()));
            late |= other["status"] != "Complete";
        }
        let count =
            number(&job["replicas"]).unwrap_or(1).saturating_mul(job::wave(&job["template"]["spec"], &Value::Null));
        let role = Role::new(name, count, format!("/spec/replicatedJobs/{index}/template/spec/template"));
        stages.entry(completions.clone()).or_default().push(Role { late, ..role });
        awaited.insert(name, completions);
    }
    let restarts = number(&set["status"]["restarts"]).unwrap_or(0);
    Description {
        instances: Some(restarts..restarts + 1),
        stages: stages.into_values().collect(),
        unsupported: (jobs.len() > MOST_JOBS).then_some("a JobSet with more than 256 replicatedJobs"),
        ..Description::default()
    }
}
