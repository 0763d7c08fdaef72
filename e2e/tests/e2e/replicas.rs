//! Several of each role: API servers on etcd, and dispatchers that take over from each other.

use std::sync::atomic::{AtomicBool, Ordering};

use muster_e2e::chart::Release;
use muster_e2e::objects::*;
use muster_e2e::{Cluster, Etcd, Lenient, until};
use serde_json::json;

fn on_etcd(etcd: &Etcd) -> Release {
    let cluster = Cluster::bare();
    cluster.create(&namespace("muster-system"));
    cluster
        .kubectl(&format!("create secret generic etcd -n muster-system --from-file={}", etcd.client_tls().display()));
    let store = json!({ "etcd": { "endpoints": [etcd.url], "secret": "etcd" } });
    Release::install(cluster, &json!({ "apiserver": { "replicas": 2 }, "store": store }))
}

#[test]
fn replicas_serve_as_one_and_namespaces_wait_only_while_all_are_down() {
    let mut etcd = Etcd::start("");
    let mut release = on_etcd(&etcd);
    release.cluster.start_controllers("namespace,garbagecollector");
    let [one, two] = ["apiserver-0", "apiserver-1"].map(|name| {
        let address = format!("{}:7443", release.pods[name].address);
        release.cluster.connect_to_replica(&address, &release.path(name, "/etc/muster/tls/ca.crt"))
    });
    let start = one.get(GROUPS)["metadata"]["resourceVersion"].text().to_owned();
    let names: Vec<_> = (0..20).map(|index| format!("g{index}")).collect();
    for (name, [writer, reader]) in names.iter().zip([[&one, &two], [&two, &one]].iter().cycle()) {
        let uid = writer.create(&pod_group(name, 1))["metadata"]["uid"].take();
        assert_eq!(reader.get(&format!("{GROUPS}/{name}"))["metadata"]["uid"], uid);
    }
    let added = two.watch(&format!("{GROUPS}?watch=1&resourceVersion={start}"), &[]).filter(|it| it["type"] == "ADDED");
    assert!(added.map(|it| it["object"]["metadata"]["name"].text().to_owned()).take(20).eq(names));

    etcd.process.kill();
    assert_eq!(one.code(GROUPS), 500);
    etcd.restart();
    until("both serve again", || [&one, &two].iter().all(|replica| replica.code(GROUPS) == 200));

    let remove = |release: &Release, name: &str| {
        release.cluster.create(&namespace(name));
        release.cluster.delete(&format!("/api/v1/namespaces/{name}"));
    };
    release.process("apiserver-0").kill();
    remove(&release, "first");
    until("one replica is enough", || release.cluster.code("/api/v1/namespaces/first") == 404);
    release.process("apiserver-1").kill();
    remove(&release, "second");
    until("none is not", || release.cluster.get("/api/v1/namespaces/second")["status"]["conditions"].is_array());
    release.start("apiserver-0");
    until("it goes on recovery", || release.cluster.code("/api/v1/namespaces/second") == 404);

    // As when the chart is removed without its hook.
    release.cluster.kubectl("delete clusterrole muster-apiserver");
    let registered = || {
        release
            .cluster
            .kubectl("get apiservices,mutatingwebhookconfigurations -l app.kubernetes.io/name=muster -o name")
    };
    until("the registration goes too", || registered().is_empty());
}

#[test]
fn a_rolling_restart_of_every_role_loses_nothing() {
    let etcd = Etcd::start("");
    let mut release = on_etcd(&etcd);
    let (api, done) = (muster_e2e::Api::clone(&release.cluster), AtomicBool::new(false));
    let gangs = std::thread::scope(|scope| {
        let submitter = scope.spawn(|| {
            let submit = |index| {
                for object in [rack(&format!("r{index}n"), 3), gang(&format!("g{index}"), 3)].concat() {
                    until("it is made", || matches!(api.call("POST", &collection(&object), &object).code, 201 | 409));
                }
                std::thread::sleep(std::time::Duration::from_millis(100));
            };
            (0..300).take_while(|_| !done.load(Ordering::Relaxed)).map(submit).count()
        });
        for name in [release.servers(), vec!["dispatcher-0".into()]].concat() {
            assert!(release.process(&name).terminate().success(), "{name}");
            release.start(&name);
            release.await_ready(&name);
        }
        done.store(true, Ordering::Relaxed);
        submitter.join().unwrap()
    });
    release.cluster.binds("g", 3 * gangs);
    assert_eq!(release.cluster.list(GROUPS).len(), gangs);
    until("no Placement is left", || release.cluster.list(PLACEMENTS).is_empty());
}

#[test]
fn a_leader_that_wakes_up_deposed_is_fenced_out() {
    let election = json!({ "leaseDuration": "5s", "renewDeadline": "4s", "retryPeriod": "500ms" });
    let mut release = Release::install(Cluster::bare(), &json!({ "config": { "leaderElection": election } }));
    let first = release.leader();
    let lease = release.cluster.get("/apis/coordination.k8s.io/v1/namespaces/muster-system/leases/muster");
    let epoch: i64 = lease["metadata"]["annotations"]["muster.sh/epoch"].text().parse().unwrap();
    release.process(&first).signal("STOP");
    release.cluster.add([rack("a", 2), gang("g", 2)].concat());
    release.cluster.binds("g", 2);
    let store = |release: &Release, epoch: i64| {
        let spec = json!({ "spec": { "namespace": "default", "group": "none", "epoch": epoch } });
        release.cluster.call("POST", PLACEMENTS, &global("muster.sh/v1alpha1", "Placement", "late", spec)).code
    };
    assert_eq!(store(&release, epoch), 410);
    release.process(&first).signal("CONT");
    until("it stands by", || release.log(&first).contains("the Lease is lost"));

    // As if a dispatcher whose clock was a year ahead had led, and the Lease had been deleted since.
    assert_eq!(store(&release, epoch + 365 * 86_400_000), 201);
    release.cluster.add([rack("b", 2), gang("h", 2)].concat());
    release.cluster.binds("h", 2);
    until("no Placement is left", || release.cluster.list(PLACEMENTS).is_empty());
}
