//! Ciena's triggers and plans, and external planners over real gRPC.

use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, RUNTIME, free_port, until, wait_for};
use muster_proto::planner::schedule_planner_server::{SchedulePlanner, SchedulePlannerServer};
use muster_proto::planner::{SchedulePlanRequest, SchedulePlanResponse};
use serde_json::json;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

/// It never answers about the set `stuck`. Any other pod gets its last eligible node.
struct Planner;

#[tonic::async_trait]
impl SchedulePlanner for Planner {
    async fn build_schedule_plan(
        &self,
        request: Request<SchedulePlanRequest>,
    ) -> Result<Response<SchedulePlanResponse>, Status> {
        let SchedulePlanRequest { pod_set, scheduled_pod, eligible_nodes, .. } = request.into_inner();
        if pod_set == "stuck" {
            std::future::pending::<()>().await;
        }
        let assignments = eligible_nodes.into_iter().max().map(|node| (scheduled_pod, node)).into_iter().collect();
        Ok(Response::new(SchedulePlanResponse { assignments }))
    }
}

#[test]
fn a_preview_can_be_edited_and_quiet_time_releases_the_set() {
    let cluster = Cluster::with_muster();
    let (trigger, plans) = (trigger("s", "Planning"), collection(&plan("", [])));
    assert_eq!(cluster.call("POST", &collection(&trigger), &self::trigger("s", "Go")).code, 422);
    assert_eq!(cluster.call("POST", &plans, &plan("twice", [("p", "a"), ("p", "b")])).code, 422);
    cluster.add([rack("a", 3), vec![trigger.clone(), pod("p", 8).with(in_set("s"))]].concat());
    cluster.waits("p", "waits for a ScheduleTrigger");
    let preview = wait_for("a preview", || cluster.list(&plans).pop());
    let other = if preview["spec"]["plan"][0]["node"] == "a1" { "a2" } else { "a1" };
    cluster.patch(&path(&preview), &json!({ "spec": { "plan": [{ "pod": "p", "node": other }] } }));
    cluster.patch(&path(&trigger), &labelled("planner.ciena.io/quiet-time", "3s"));
    assert_eq!(cluster.binds("p", 1), [other]);
    assert!(cluster.kubectl("get st").contains("Schedule"));
    assert!(cluster.kubectl("get sp -o wide").contains(&format!("p={other}")));
    cluster.delete(&format!("{PODS}/p"));
    until("the plan goes with its last pod", || cluster.list(&plans).is_empty());
}

#[test]
fn external_planners_are_asked_only_in_configured_namespaces_and_one_that_hangs_delays_only_its_set() {
    let (cluster, port) = (Cluster::with_muster(), free_port());
    let server = RUNTIME.spawn(async move {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], port).into()).unwrap();
        tonic::transport::Server::builder().serve_with_incoming(SchedulePlannerServer::new(Planner), incoming).await
    });
    let tenants = planner("tenant", "s", free_port()).with(json!({ "metadata": { "namespace": "default" } }));
    cluster.add([planner("dead", "default", free_port()), planner("live", "default", port), tenants]);
    cluster.add([rack("a", 9), vec![trigger("stuck", "Schedule")]].concat());
    cluster.add([pod("s0", 8).with(in_set("s")), pod("s1", 8).with(in_set("s"))]);
    cluster.waits("s0", "waits for a ScheduleTrigger");
    cluster.add([pod("held", 1).with(in_set("stuck")), trigger("s", "Schedule")]);
    assert_eq!(cluster.binds("s", 2), ["a7", "a8"]);
    cluster.waits("held", "waits for its pod set to be planned");
    assert!(cluster.list(&collection(&plan("", []))).iter().all(|it| it["metadata"]["name"].text().starts_with("s-")));
    server.abort();
}
