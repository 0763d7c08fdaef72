//! KubeRay's RayCluster, which RayJob and RayService make too.

use muster_api::meta::Lenient;
use serde_json::Value;

use crate::{Api, Description, Enrolment, Framework, Mark, Role, label, number};

pub(crate) const CLUSTER: Framework = Framework {
    title: "RayCluster",
    api: Some(Api { group: "ray.io", versions: &["v1"], kind: "RayCluster", plural: "rayclusters" }),
    enrolment: Enrolment::AtAnyTime,
    mark: |pod| {
        let mark =
            Mark::of_controller(pod, "RayCluster").or_else(|| pod.labels.get("ray.io/cluster").map(Mark::naming));
        // That pod is a copy of the head, which runs alone once the cluster has gone.
        mark.filter(|_| &*label(pod, "ray.io/node-type") != "redis-cleanup")
    },
    describe,
};

fn describe(cluster: &Value) -> Description {
    let workers = cluster["spec"]["workerGroupSpecs"].items().iter().enumerate().map(|(index, group)| {
        // To need all replicas would make a cluster that scales all or nothing. The CRD fills in a minimum of 0.
        let least =
            number(&group["minReplicas"]).filter(|it| *it > 0 || cluster["spec"]["enableInTreeAutoscaling"] == true);
        let replicas = least.or(number(&group["replicas"])).unwrap_or(0);
        let hosts = if group["suspend"] == true { 0 } else { number(&group["numOfHosts"]).unwrap_or(1) };
        Role::new("", replicas.saturating_mul(hosts), format!("/spec/workerGroupSpecs/{index}/template"))
    });
    let head = Role::new("", 1, "/spec/headGroupSpec/template");
    Description { elastic: true, ..Description::of([head].into_iter().chain(workers)) }
}
