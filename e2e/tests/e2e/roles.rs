//! Processes: how they start, find each other and stop.

use std::time::Duration;

use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, Process, free_port, probe, until};
use serde_json::{Value, json};

/// Starts a dispatcher and shards of these names, and waits until all have joined.
fn start_scheduler(cluster: &Cluster, shards: &[&str]) -> (Process, Vec<Process>, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let dispatcher = cluster
        .run("dispatcher", &["dispatcher", "--kubeconfig=kubeconfig", "--data-dir=dispatcher", "--listen", &address]);
    until("the dispatcher is ready", || dispatcher.log().contains("the cluster is listed"));
    let shard = |name: &&str| {
        cluster.run(name, &["shard", "--name", name, "--dispatcher", &address, "--credentials=dispatcher/shard.pem"])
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
    let (dispatcher, mut shards, _) = start_scheduler(&cluster, &["east", "west"]);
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
    let (dispatcher, _, address) = start_scheduler(&cluster, &[]);
    let mut forged = muster_pki::Authority::generate().unwrap().client("shard").unwrap();
    forged.authority = muster_pki::Credentials::load(&cluster.path("dispatcher/shard.pem")).unwrap().authority;
    forged.save(&cluster.path("forged.pem")).unwrap();
    let shard = cluster.run("shard", &["shard", "--dispatcher", &address, "--credentials=forged.pem"]);
    until("the shard is turned away", || shard.log().contains("not connected"));
    assert!(!dispatcher.log().contains("a shard joined"));
}

#[test]
fn up_leaves_another_installation_alone_and_cleans_up_after_itself() {
    let cluster = Cluster::bare();
    let registered = || cluster.list(&format!("{API_SERVICES}?labelSelector=app.kubernetes.io/name%3Dmuster")).len();
    let mut first = cluster.up("first");
    cluster.create(&pod_group("kept", 1));

    let mut second = cluster.run("second", &["up", "--kubeconfig=kubeconfig", "--data-dir=second"]);
    assert!(!second.wait().success());
    assert!(second.log().contains("belongs to another store"), "{}", second.log());
    assert_eq!((registered(), cluster.list(GROUPS).len()), (6, 1));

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

#[test]
fn one_dispatcher_leads_and_shows_its_shards_and_another_takes_over() {
    let cluster = Cluster::bare();
    let _apiserver = cluster.apiserver("api", &[]);
    let start = |name: &str| {
        let [link, health, metrics] = [(); 3].map(|()| free_port());
        let config = json!({
            "apiVersion": "muster.sh/v1alpha1", "kind": "MusterConfiguration", "godelSchedulerName": name,
            "subClusterKey": "pool", "schedulerRenewIntervalSeconds": 1, "clientConnection": { "kubeconfig": "kubeconfig" },
            "healthzBindAddress": format!(":{health}"), "metricsBindAddress": format!(":{metrics}"),
            "leaderElection": { "leaseDuration": "5s", "renewDeadline": "4s", "retryPeriod": "200ms", "resourceNamespace": "fresh" },
        });
        std::fs::write(cluster.path(&format!("{name}.json")), config.to_string()).unwrap();
        let address = format!("127.0.0.1:{link}");
        let dispatcher = cluster
            .run(name, &["dispatcher", &format!("--config={name}.json"), "--data-dir", name, "--listen", &address]);
        until("it leads or stands by", || {
            ["is listed", "standing by"].iter().any(|text| dispatcher.log().contains(text))
        });
        let args = [
            "shard",
            "--name",
            name,
            "--dispatcher",
            &address,
            &format!("--credentials={name}/shard.pem"),
            "--sub-cluster=",
        ];
        (dispatcher, cluster.run(&format!("{name}-shard"), &args), health, metrics)
    };
    let (mut first, _shard, health, metrics) = start("first");
    let (_second, _its_shard, _, second_metrics) = start("second");
    cluster.add([node("n", 8), pod("early", 1)]);
    cluster.binds("early", 1);
    let holder =
        || cluster.get("/apis/coordination.k8s.io/v1/namespaces/fresh/leases/muster")["spec"]["holderIdentity"].take();
    assert!(holder().text().starts_with("first_"));
    assert!(probe(health, "/healthz").ends_with("ok") && probe(health, "/metrics").contains("404"));
    until("the bind is counted", || probe(metrics, "/metrics").contains("\nmuster_pods_bound_total 1\n"));
    assert!(probe(second_metrics, "/metrics").contains("\nmuster_scheduling 0\n"));
    let row = || cluster.kubectl("get shards --no-headers").split_whitespace().map(String::from).collect::<Vec<_>>();
    until("the shard and its load show", || {
        row().get(..4).is_some_and(|cells| cells[..2] == ["first", "<default>"] && cells[3] != "0")
    });
    let beat = row()[4].clone();
    until("its heartbeat moves on", || row()[4] != beat);

    first.kill();
    cluster.add([pod("late", 1)]);
    cluster.binds("late", 1);
    assert!(holder().text().starts_with("second_"));
    until("only the new shard shows", || row().first().is_some_and(|name| name == "second"));
}

#[test]
fn a_leader_that_loses_its_lease_stops_until_it_wins_again_and_gives_it_up_on_exit() {
    let cluster = Cluster::bare();
    let up = |election: Value| {
        let config =
            json!({ "apiVersion": "muster.sh/v1alpha1", "kind": "MusterConfiguration", "leaderElection": election });
        std::fs::write(cluster.path("config.json"), config.to_string()).unwrap();
        cluster.run("up", &["up", "--kubeconfig=kubeconfig", "--data-dir=up", "--config=config.json"])
    };
    let lease = "/apis/coordination.k8s.io/v1/namespaces/muster-system/leases/chosen";
    let hand_to = |holder: Value| {
        cluster.patch(lease, &json!({ "spec": { "holderIdentity": holder, "leaseDurationSeconds": 3600 } }))
    };
    let mut muster = up(json!({ "resourceName": "chosen", "retryPeriod": "100ms" }));
    cluster.add([node("n", 8), pod("first", 1)]);
    cluster.binds("first", 1);

    hand_to(json!("another"));
    until("it stands by", || muster.log().contains("another dispatcher leads"));
    cluster.add([pod("second", 1)]);
    std::thread::sleep(Duration::from_secs(1));
    assert!(cluster.placed("second").is_empty());
    hand_to(Value::Null);
    cluster.binds("second", 1);
    muster.terminate();
    assert!(cluster.get(lease)["spec"]["holderIdentity"].is_null());

    hand_to(json!("another"));
    let _unelected = up(json!({ "resourceName": "chosen", "leaderElect": false }));
    cluster.add([pod("third", 1)]);
    cluster.binds("third", 1);
}
