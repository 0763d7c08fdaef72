//! Kubernetes' own Job.

use muster_api::meta::Lenient;
use muster_api::names::JOB_NAME;
use serde_json::Value;

use crate::{Api, Description, Enrolment, Framework, Mark, Role, number};

pub(crate) const JOB: Framework = Framework {
    title: "Job",
    api: Some(Api { group: "batch", versions: &["v1"], kind: "Job", plural: "jobs" }),
    enrolment: Enrolment::AtCreation,
    mark: |pod| {
        Mark::of_controller(pod, "Job").or_else(|| {
            let uid = pod.labels.get("batch.kubernetes.io/controller-uid").cloned();
            Some(Mark { uid, ..Mark::naming(pod.labels.get(JOB_NAME)?) })
        })
    },
    describe: |job| Description::of([Role::new("", wave(&job["spec"], &job["status"]), "/spec/template")]),
};

/// The number of pods that a Job runs at once, which falls as it nears its end.
pub fn wave(spec: &Value, status: &Value) -> u32 {
    let (parallelism, succeeded) =
        (number(&spec["parallelism"]).unwrap_or(1), number(&status["succeeded"]).unwrap_or(0));
    match number(&spec["completions"]) {
        Some(completions) => parallelism
            .min(completions.saturating_sub(succeeded).saturating_sub(indexes(status["failedIndexes"].text()))),
        // A work queue makes no more pods once one has succeeded.
        None if succeeded > 0 => 0,
        None => parallelism,
    }
}

/// How many fewer pods a Job runs than it did at first. A JobSet's own status does not say.
pub fn excused(job: &Value) -> u32 {
    wave(&job["spec"], &Value::Null) - wave(&job["spec"], &job["status"])
}

/// Counts a list such as `1,3-5`.
fn indexes(list: &str) -> u32 {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?.checked_add(1)
    };
    list.split(',').filter_map(length).fold(0, u32::saturating_add)
}
