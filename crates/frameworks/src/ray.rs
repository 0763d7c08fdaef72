//! KubeRay's RayCluster, which RayJob and RayService make too.

use muster_api::meta::Lenient;
use serde_json::Value;

use crate::{Api, Description, Enrolment, Framework, Mark, Role, number};

pub(crate) const CLUSTER: Framework = Framework {
    title: "RayCluster",
    api: Some(Api { group: "ray.io", versions: &["v1"], kind: "RayCluster", plural: "rayclusters" }),
    enrolment: Enrolment::AtAnyTime,
    mark: |pod| Mark::of_controller(pod, "RayCluster").or_else(|| pod.labels.get("ray.io/cluster").map(Mark::naming)),
    describe,
};

fn describe(cluster: &Value) -> Description {
    let workers = cluster["spec"]["workerGroupSpecs"].items().iter().enumerate().map(|(index, group)| {
        // To need all replicas would make a cluster that scales all or nothing.
        let replicas = number(&group["minReplicas"]).or(number(&group["replicas"])).unwrap_or(0);
        let hosts = if group["suspend"] == true { 0 } else { number(&group["numOfHosts"]).unwrap_or(1) };
        Role::new("", replicas.saturating_mul(hosts), format!("/spec/workerGroupSpecs/{index}/template"))
    });
    let head = Role::new("", 1, "/spec/headGroupSpec/template");
    Description { elastic: true, ..Description::of([head].into_iter().chain(workers)) }
}
