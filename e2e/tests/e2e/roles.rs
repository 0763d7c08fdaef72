//! Processes: how they start, find each other and stop.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, Process, free_port, muster, until};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::json;

/// Starts a dispatcher and shards of these names, and waits until all have joined.
fn start_scheduler(
    cluster: &Cluster,
    shards: &[&str],
    environment: &[(&str, &str)],
) -> (Process, Vec<Process>, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let start = |name: &str, args: &[&str]| {
        Process::start(
            cluster.folder(),
            name,
            muster(args).env("RUST_LOG", "muster=debug").envs(environment.iter().copied()),
        )
    };
    let dispatcher =
        start("dispatcher", &["dispatcher", "--kubeconfig=kubeconfig", "--data-dir=dispatcher", "--listen", &address]);
    until("the dispatcher is ready", || dispatcher.log().contains("the cluster is listed"));
    let shard = |name: &&str| {
        start(name, &["shard", "--name", name, "--dispatcher", &address, "--credentials=dispatcher/shard.pem"])
    };
    let processes = shards.iter().map(shard).collect();
    until("the shards have joined", || dispatcher.log().matches("a shard joined").count() == shards.len());
    (dispatcher, processes, address)
}

#[test]
fn two_shards_in_their_own_processes_both_place_groups() {
    let mut cluster = Cluster::bare();
    let (apiserver, _) = cluster.apiserver("api", &[]);
    cluster.processes.push(apiserver);
    let (dispatcher, mut shards, _) = start_scheduler(&cluster, &["east", "west"], &[]);
    cluster.add((0..21).flat_map(|index| rack(&format!("r{index}n"), 2)));
    cluster.add((0..20).flat_map(|index| gang(&format!("g{index}"), 2)));
    cluster.binds("g", 40);
    for shard in ["east", "west"] {
        let placed = |line: &str| line.contains(&format!("decided shard=\"{shard}\"")) && !line.contains("placed=0");
        assert!(dispatcher.log().lines().any(placed), "{shard} placed nothing");
    }

    shards[0].kill();
    cluster.add(gang("late", 2));
    cluster.binds("late", 2);
}

#[test]
fn a_shard_with_other_credentials_is_not_let_in() {
    let cluster = Cluster::bare();
    let _apiserver = cluster.apiserver("api", &[]);
    let (dispatcher, _, address) = start_scheduler(&cluster, &[], &[]);
    let mut forged = muster_pki::Authority::generate().unwrap().client("shard").unwrap();
    forged.authority = muster_pki::Credentials::load(&cluster.path("dispatcher/shard.pem")).unwrap().authority;
    forged.save(&cluster.path("forged.pem")).unwrap();
    let shard = cluster.run("shard", &["shard", "--dispatcher", &address, "--credentials=forged.pem"]);
    until("the shard is turned away", || shard.log().contains("not connected"));
    assert!(!dispatcher.log().contains("a shard joined"));
}

/// Receives OTLP over HTTP, and passes on each span.
fn collect_spans() -> (String, mpsc::Receiver<Span>) {
    let (listener, (spans, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for connection in listener.incoming() {
            let mut connection = BufReader::new(connection.unwrap());
            let head: Vec<_> =
                connection.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let mut body =
                vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)];
            connection.read_exact(&mut body).ok()?;
            connection
                .get_mut()
                .write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
                .ok()?;
            let resources = ExportTraceServiceRequest::decode(&*body).unwrap().resource_spans;
            resources
                .into_iter()
                .flat_map(|it| it.scope_spans)
                .flat_map(|it| it.spans)
                .try_for_each(|span| spans.send(span).ok())?;
        }
        Some(())
    });
    (endpoint, received)
}

#[test]
fn a_trace_crosses_from_the_dispatcher_to_a_shard() {
    let cluster = Cluster::bare();
    let _apiserver = cluster.apiserver("api", &[]);
    let (endpoint, spans) = collect_spans();
    let environment = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint), ("OTEL_BSP_SCHEDULE_DELAY", "100")];
    let _scheduler = start_scheduler(&cluster, &["only"], &environment);
    cluster.create(&node("n", 8));
    cluster.create(&pod("p", 1));

    let mut first = BTreeMap::new();
    while !["dispatch", "search", "bind"].iter().all(|name| first.contains_key(*name)) {
        let span = spans.recv_timeout(Duration::from_secs(30)).expect("spans are missing");
        first.entry(span.name.clone()).or_insert(span);
    }
    let (dispatch, search) = (&first["dispatch"], &first["search"]);
    assert_eq!((&search.trace_id, &search.parent_span_id), (&dispatch.trace_id, &dispatch.span_id));
}

#[test]
fn up_leaves_another_installation_alone_and_cleans_up_after_itself() {
    let cluster = Cluster::bare();
    let registered = || cluster.list(&format!("{API_SERVICES}?labelSelector=app.kubernetes.io/name%3Dmuster")).len();
    let mut first = cluster.up("first");
    cluster.create(&pod_group("kept", 1));

    let mut second = cluster.run("second", &["up", "--kubeconfig=kubeconfig", "--data-dir=second"]);
    assert!(!second.wait().success());
    assert!(second.log().contains("another Muster installation holds"), "{}", second.log());
    assert_eq!((registered(), cluster.list(GROUPS).len()), (4, 1));

    assert!(first.terminate().success());
    assert_eq!(registered(), 0);
    let _again = cluster.up("first");
    assert_eq!(cluster.list(GROUPS).len(), 1);
}

/// No kube-apiserver that can be installed serves these kinds, so another Muster API server plays the cluster.
#[test]
fn a_version_that_the_cluster_serves_is_left_alone_and_its_groups_are_scheduled() {
    let cluster = Cluster::bare();
    let _native = cluster.apiserver("native", &["--service=native", "--serve=scheduling.k8s.io/v1alpha2"]);
    let mut muster = cluster.up("muster");
    let backend =
        || cluster.get(&format!("{API_SERVICES}/v1alpha2.scheduling.k8s.io"))["spec"]["service"]["name"].clone();
    assert_eq!(backend(), "native");

    let mut theirs = gang("theirs", 2);
    theirs[0] = theirs[0].clone().with(json!({ "apiVersion": "scheduling.k8s.io/v1alpha2" }));
    cluster.add([rack("a", 4), theirs.clone(), gang("ours", 2)].concat());
    cluster.binds("", 4);
    until("their group has its status", || {
        cluster.get(&path(&theirs[0])).condition("PodGroupScheduled")["status"] == "True"
    });
    assert_eq!(cluster.code(&format!("{GROUPS}/theirs")), 404);

    assert!(muster.terminate().success());
    assert_eq!(backend(), "native");
}
