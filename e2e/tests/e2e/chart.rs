//! The Helm chart, with each role under its own service account.

use std::time::Duration;

use muster_e2e::chart::{Release, render};
use muster_e2e::gateway::{role, submission};
use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, until, wait_within};
use muster_proto::v1::workloads_client::WorkloadsClient as Api;
use muster_proto::v1::{ExplainRequest, SurveyRequest};
use serde_json::{Value, json};

use crate::policies::{WEBHOOKS, is_steered, ml_pod, pool, to_the_pool};

#[test]
fn values_that_cannot_work_are_refused_with_the_reason() {
    for (values, more, reason) in [
        (json!({ "apiserver": { "replicas": 2 } }), "", "several API servers need store.etcd.endpoints"),
        (json!({ "dispatcher": { "replica": 3 } }), "", "replica"),
        (
            json!({ "config": { "leaderElection": { "leaderElect": false } } }),
            "",
            "several dispatchers need leaderElect",
        ),
        (json!({}), "--namespace=default", "Muster runs in muster-system"),
    ] {
        let complaint = render(&values, more).unwrap_err();
        assert!(complaint.contains(reason), "{complaint}");
    }
}

#[test]
fn the_charts_rights_are_enough_and_uninstalling_leaves_no_namespace_stuck() {
    let shards = json!({ "general": { "replicas": 1 }, "gpu": { "replicas": 1, "subClusters": ["gpu"] } });
    let mut release =
        Release::install(Cluster::bare(), &json!({ "shards": shards, "config": { "subClusterKey": "tier" } }));
    release.cluster.start_controllers("job,namespace,garbagecollector,clusterrole-aggregation");
    let cluster = &release.cluster;

    // A tenant with Kubernetes' own edit role submits a tree, and asks about it.
    let grant = json!({ "roleRef": { "kind": "ClusterRole", "name": "edit" }, "subjects": [{ "kind": "User", "name": "guest" }] });
    cluster.add([rack("a", 2), vec![object("rbac.authorization.k8s.io/v1", "RoleBinding", "guest", grant)]].concat());
    let (tenant, tree) = (release.gateway(&cluster.guest_token), submission("w", vec![role("x", 1), role("y", 1)]));
    until("the tenant may submit", || tenant.call(Api::submit, tree.clone()).is_ok());
    cluster.binds("w-", 2);
    tenant.call(Api::explain, ExplainRequest { name: "w".into(), ..Default::default() }).unwrap();
    assert_eq!(
        cluster.connect_as(&json!({ "token": cluster.guest_token })).code("/apis/muster.sh/v1alpha1/backups"),
        403
    );

    // An automatic gang preempts it. Then come a policy, a pod set and two volumes.
    let urgent = json!({ "spec": { "template": { "spec": { "priorityClassName": "high" } } } });
    cluster.create(&priority_class("high", 10));
    cluster.create(&job("j", 2, 2, 8).with(urgent));
    for victim in cluster.placed("w-").keys() {
        until("it is preempted", || {
            cluster.get(&format!("{PODS}/{victim}"))["metadata"]["deletionTimestamp"].is_string()
        });
        cluster.finish(victim, "Failed");
    }
    cluster.binds("j-", 2);
    cluster.add([pool(), to_the_pool(), trigger("s", "Planning"), pod("set", 0).with(in_set("s"))]);
    let is_applied = || is_steered(&cluster.call("POST", &format!("{PODS}?dryRun=All"), &ml_pod("in")).json());
    wait_within(Duration::from_secs(30), "the policy applies", || is_applied().then_some(()));
    until("there is a preview", || !cluster.list(&collection(&plan("", []))).is_empty());
    cluster.add([storage_class("local", "kubernetes.io/no-provisioner"), storage_class("made", "csi.example.com")]);
    cluster.add([local_volume("v", "local", "a0"), claim("c1", "local"), claim("c2", "made")]);
    cluster.patch("/api/v1/persistentvolumes/v/status", &json!({ "status": { "phase": "Available" } }));
    cluster.add([pod("m1", 0).with(mounting("c1")), pod("m2", 0).with(mounting("c2"))]);
    until("the volume is claimed", || cluster.get("/api/v1/persistentvolumes/v")["spec"]["claimRef"].is_object());
    until("the claim has a node", || cluster.get(&path(&claim("c2", "")))["metadata"]["annotations"].is_object());
    until("both shards are listed", || cluster.kubectl("get shards -o name").lines().count() == 2);
    for name in release.servers() {
        assert!(!release.log(&name).contains("forbidden"), "{name}: {}", release.log(&name));
    }
    let account = |name: &str, what: &str| {
        let args = format!("auth can-i {what} --as=system:serviceaccount:muster-system:muster-{name}");
        muster_e2e::kubectl(&cluster.path("kubeconfig"), &args, "").is_ok()
    };
    assert!(account("dispatcher", "delete pods") && !account("apiserver", "delete pods"));
    assert!(!account("dispatcher", "get secrets") && !account("apiserver", "patch apiservices/v1.apps"));

    let metrics: String = release.servers().iter().map(|name| release.probe(name, "/metrics")).collect();
    let alerts = include_str!("../../../deploy/chart/alerts.yaml").split(|it: char| it != '_' && !it.is_alphabetic());
    alerts.filter(|word| word.starts_with("muster_")).for_each(|name| assert!(metrics.contains(name), "{name}"));

    release.run_job("unregister");
    release.pods.clear();
    let cluster = &release.cluster;
    cluster.create(&namespace("brief"));
    cluster.delete("/api/v1/namespaces/brief");
    until("the namespace is gone", || cluster.code("/api/v1/namespaces/brief") == 404);
    assert_eq!([cluster.code(WEBHOOKS), cluster.code(GROUPS)], [404; 2]);
}

#[test]
fn new_certificates_a_new_authority_and_new_tokens_need_no_restart() {
    let mut release = Release::install(Cluster::bare(), &json!({ "dispatcher": { "replicas": 1 } }));
    let bundle = |release: &Release| {
        release.cluster.get(&format!("{API_SERVICES}/v1alpha1.muster.sh"))["spec"]["caBundle"].take()
    };
    let (old_bundle, old_client) = (bundle(&release), release.gateway(&release.cluster.token));
    release.cluster.kubectl("delete secret muster-authorities");
    for account in ["muster-apiserver", "muster-dispatcher"] {
        release.cluster.kubectl(&format!("delete serviceaccount {account}"));
        release.cluster.kubectl(&format!("create serviceaccount {account}"));
    }
    release.run_job("certificates");
    release.servers().iter().for_each(|name| release.mount(name));
    // The old tokens are now void. A file's token is read again after a minute, as Kubernetes' own clients do.
    let (cluster, patience) = (&release.cluster, Duration::from_secs(120));
    wait_within(patience, "the cluster trusts the new authority", || (bundle(&release) != old_bundle).then_some(()));
    std::thread::sleep(Duration::from_secs(12));
    release.to_dispatchers[0].cut();

    cluster.add(rack("a", 2));
    let job = job("j", 1, 1, 0);
    let is_admitted = || cluster.call("POST", &format!("{}?dryRun=All", collection(&job)), &job).code == 201;
    wait_within(patience, "the webhook and the API answer", || {
        (is_admitted() && cluster.code(GROUPS) == 200).then_some(())
    });
    cluster.add(gang("g", 2));
    wait_within(patience, "the gang is bound", || (cluster.placed("g").len() == 2).then_some(()));
    let gateway = release.gateway(&cluster.token);
    until("the gateway reaches the dispatcher", || gateway.call(Api::survey, SurveyRequest::default()).is_ok());
    assert!(old_client.call(Api::survey, SurveyRequest::default()).is_err());
    let available: Value = cluster.get(&format!("{API_SERVICES}/v1alpha1.muster.sh"));
    assert_eq!(available.condition("Available")["status"], "True");
}
