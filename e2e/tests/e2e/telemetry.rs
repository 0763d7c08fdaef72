//! Traces, metrics, logs and probes, with each role in a process of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use muster_e2e::gateway::{Gateway, role, submission};
use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, Process, collector, free_port, muster, probe, until};
use muster_proto::v1::SurveyRequest;
use muster_proto::v1::workloads_client::WorkloadsClient as Api;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use serde_json::{Value, json};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn one_trace_follows_a_workload_through_four_processes() {
    let (mut cluster, (endpoint, exports)) = (Cluster::bare(), collector::collect());
    let [api, link, public, ports @ ..] = [(); 7].map(|()| free_port());
    let [api, link, public] = [api, link, public].map(|port| format!("127.0.0.1:{port}"));
    let config = json!({
        "apiVersion": "muster.sh/v1alpha1", "kind": "MusterConfiguration", "Tracer": { "ClusterName": "west", "IDCName": "hall" },
        "healthzBindAddress": format!(":{}", ports[1]), "metricsBindAddress": format!(":{}", ports[1]),
    });
    std::fs::write(cluster.path("config.json"), config.to_string()).unwrap();
    let start = |name: &str, args: String, words: &str| {
        let mut command = muster(&args.split(' ').collect::<Vec<_>>());
        command
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)
            .env("OTEL_BSP_SCHEDULE_DELAY", "100")
            .env("OTEL_METRIC_EXPORT_INTERVAL", "500");
        let process = Process::start(cluster.folder(), name, command.arg("--json-logs").env_remove("RUST_LOG"));
        until(words, || process.log().contains(words));
        process
    };
    let probes = |index: usize| format!("--probes=127.0.0.1:{}", ports[index]);
    let gateway = |credentials: &str, more: String| {
        format!(
            "gateway --kubeconfig=kubeconfig --data-dir=gateway --dispatcher={link} --credentials=d/{credentials}.pem {more}"
        )
    };
    let roles = [
        start(
            "api",
            format!("apiserver --kubeconfig=kubeconfig --data-dir=api --listen={api} {}", probes(0)),
            "serving",
        ),
        start(
            "dispatcher",
            format!("dispatcher --kubeconfig=kubeconfig --config=config.json --data-dir=d --listen={link}"),
            "is listed",
        ),
        start("shard", format!("shard --dispatcher={link} --credentials=d/shard.pem {}", probes(2)), ""),
        start("gateway", gateway("gateway", format!("--listen={public} {}", probes(3))), "serving"),
    ];
    let address = format!("127.0.0.1:{}", free_port());
    let _mistaken = start("mistaken", gateway("shard", format!("--listen={address}")), "serving");
    let refusal =
        Gateway::new(&address, &cluster.path("gateway"), &cluster.token).call(Api::survey, SurveyRequest::default());
    assert!(refusal.unwrap_err().message().contains("only the gateway may ask"));

    cluster.start_controllers("job");
    cluster.add(rack("a", 2));
    let mut gateway = Gateway::new(&public, &cluster.path("gateway"), &cluster.token);
    gateway.headers.push(("traceparent", format!("00-{TRACE}-{CALLER}-01")));
    gateway.call(Api::submit, submission("w", vec![role("main", 2)])).unwrap();

    let expected = [
        ("gateway", "Submit"),
        ("apiserver", "create PodGroup"),
        ("apiserver", "store"),
        ("dispatcher", "queue"),
        ("shard", "search"),
        ("dispatcher", "commit"),
        ("dispatcher", "placement"),
        ("dispatcher", "status"),
    ];
    let (mut spans, mut has_metrics, began) = (BTreeMap::new(), false, Instant::now());
    loop {
        let (path, body) = exports.recv_timeout(Duration::from_secs(60)).expect("the exports have stopped");
        has_metrics |= path == "/v1/metrics";
        for batch in ExportTraceServiceRequest::decode(&*body)
            .into_iter()
            .filter(|_| path == "/v1/traces")
            .flat_map(|it| it.resource_spans)
        {
            let service = format!("{:?}", batch.resource);
            let ours =
                batch.scope_spans.into_iter().flat_map(|it| it.spans).filter(|span| hex(&span.trace_id) == TRACE);
            spans.extend(ours.map(|span| (hex(&span.span_id), (service.clone(), span))));
        }
        let count = |role: &str, name: &str| {
            spans
                .values()
                .filter(|(service, it)| service.contains(&format!("muster-{role}")) && it.name == name)
                .count()
        };
        let missing: BTreeSet<_> =
            spans.values().map(|(_, it)| hex(&it.parent_span_id)).filter(|id| !spans.contains_key(id)).collect();
        let is_whole = expected.iter().all(|(role, name)| count(role, name) > 0) && count("dispatcher", "bind") == 2;
        if is_whole && has_metrics && missing == BTreeSet::from([CALLER.to_owned()]) {
            break;
        }
        assert!(
            began.elapsed().as_secs() < 60,
            "{:?} lack {missing:?}",
            spans.values().map(|it| &it.1.name).collect::<Vec<_>>()
        );
    }
    let (_, queue) = spans.values().find(|(_, span)| span.name == "queue").unwrap();
    assert!(["west", "hall"].iter().all(|name| format!("{:?}", queue.attributes).contains(name)));

    let logs: Vec<Value> = roles[3].log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(logs.iter().any(|line| line["message"] == "submitted" && line["trace_id"] == TRACE));
    for (port, metric) in
        ports.into_iter().zip(["apiserver_request", "dispatcher_write", "shard_search", "gateway_call"])
    {
        assert!(["/livez", "/readyz"].iter().all(|path| probe(port, path).ends_with("\r\nok")));
        assert!(probe(port, "/metrics").contains(&format!("\nmuster_{metric}_seconds_count")));
    }
    until("the group has an Event", || cluster.kubectl("describe podgroup w-main").contains("its minimum is bound"));

    let by_hand = cluster.create(&pod_group("by-hand", 1));
    assert!(by_hand["metadata"]["annotations"]["muster.sh/traceparent"].text().ends_with("-01"));
    let [_api, mut dispatcher, _shard, _] = roles;
    dispatcher.kill();
    until("a shard without a dispatcher is not ready", || probe(ports[2], "/readyz").contains("503"));
}
