//! LeaderWorkerSet. Each replica is a gang.

use serde_json::Value;

use crate::{Api, Description, Enrolment, Framework, Mark, Role, label, number, text};

/// During a rollout, the replicas that are still old have the size that their pods say.
const SIZE: &str = "leaderworkerset.sigs.k8s.io/size";

pub(crate) const SET: Framework = Framework {
    title: "LeaderWorkerSet",
    api: Some(Api {
        group: "leaderworkerset.x-k8s.io",
        versions: &["v1"],
        kind: "LeaderWorkerSet",
        plural: "leaderworkersets",
    }),
    enrolment: Enrolment::AtAnyTime,
    mark: |pod| {
        let mark = Mark::naming(pod.labels.get("leaderworkerset.sigs.k8s.io/name")?);
        let leads = &*label(pod, "leaderworkerset.sigs.k8s.io/worker-index") == "0";
        Some(Mark {
            instance: label(pod, "leaderworkerset.sigs.k8s.io/group-index"),
            role: if leads { "leader" } else { "worker" }.into(),
            size: pod.annotations.get(SIZE).map(|size| (SIZE, size.clone())),
            ..mark
        })
    },
    describe,
};

fn describe(set: &Value) -> Description {
    let replica = &set["spec"]["leaderWorkerTemplate"];
    let template = |name: &str| format!("/spec/leaderWorkerTemplate/{name}");
    let leader = if replica["leaderTemplate"].is_null() { "workerTemplate" } else { "leaderTemplate" };
    let workers =
        Role::new("worker", number(&replica["size"]).unwrap_or(1).saturating_sub(1), template("workerTemplate"));
    // Workers wait for the leader to be ready under LeaderReady, and to have a node under exclusive placement.
    let roles = [Role::new("leader", 1, template(leader)), Role { late: true, ..workers }];
    let exclusive = text(&set["metadata"]["annotations"]["leaderworkerset.sigs.k8s.io/exclusive-topology"]);
    Description {
        topology: [exclusive, None],
        instances: Some(0..number(&set["spec"]["replicas"]).unwrap_or(1)),
        ..Description::of(roles)
    }
}
