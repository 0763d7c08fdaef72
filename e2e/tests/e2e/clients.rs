//! Programs that were written for a built-in API.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::scheduling::v1beta1::PodGroup;
use kube::runtime::watcher::{self, Event};
use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, RUNTIME, kubectl, until};
use serde_json::{Value, json};

const WORKLOAD: &str = "\u{feff}# Saved on Windows.\r
apiVersion: scheduling.k8s.io/v1alpha3\r
kind: Workload\r
metadata: {name: w}\r
spec:\r
  compositePodGroupTemplates:\r
    - name: root\r
      schedulingPolicy: {gang: {minGroupCount: 2}}\r
      podGroupTemplates:\r
        - {name: a, schedulingPolicy: &policy {gang: {minCount: 2}}}\r
        - {name: b, schedulingPolicy: *policy}\r
";

fn workload(name: &str) -> Value {
    let templates = json!([{ "name": "t", "schedulingPolicy": { "basic": {} } }]);
    object("scheduling.k8s.io/v1beta1", "Workload", name, json!({ "spec": { "podGroupTemplates": templates } }))
}

#[test]
fn kubectl_and_the_clusters_merged_openapi_work() {
    let cluster = Cluster::with_muster();
    let feed = |args: &str, stdin: &str| kubectl(&cluster.path("kubeconfig"), args, stdin);
    until("both documents have the new versions", || {
        let (v2, v3) = (cluster.get("/openapi/v2"), cluster.get("/openapi/v3"));
        ["v1", "v1alpha2", "v1alpha3", "v1beta1"].iter().all(|version| {
            let prefix = format!("/apis/scheduling.k8s.io/{version}/");
            v2["paths"].as_object().unwrap().keys().any(|path| path.starts_with(&prefix))
                && v3["paths"][prefix.trim_matches('/')].is_object()
        })
    });
    for document in cluster.get("/openapi/v3")["paths"].as_object().unwrap().values() {
        assert!(cluster.get(document["serverRelativeURL"].text())["paths"].is_object());
    }
    for output in ["plaintext", "plaintext-openapiv2"] {
        assert!(
            cluster
                .kubectl(&format!("explain podgroups.spec.schedulingPolicy.gang --output={output}"))
                .contains("How many pods must fit")
        );
        assert!(cluster.kubectl(&format!("explain priorityclass --output={output}")).contains("globalDefault"));
    }
    assert!(cluster.kubectl("explain workloads --recursive").contains("minGroupCount"));

    feed("apply -f -", WORKLOAD).unwrap();
    assert!(feed("apply -f -", WORKLOAD).unwrap().contains("unchanged"));
    let resized = WORKLOAD.replace("minCount: 2", "minCount: 3");
    assert_eq!(feed("apply -f -", &resized).unwrap(), "workload.scheduling.k8s.io/w configured\n");
    feed("apply --server-side -f -", &resized.replace("minCount: 3", "minCount: 4")).unwrap();
    assert!(feed("apply --server-side --field-manager=rival -f -", WORKLOAD).unwrap_err().contains("conflict"));
    assert!(
        feed("create -f -", &WORKLOAD.replace("minGroupCount", "minGroups")).unwrap_err().contains("unknown field")
    );

    // A List is validated on the client's side, against the merged v2 document.
    let template =
        json!({ "metadata": { "labels": { "a": "b" } }, "spec": { "containers": [container("main", "1", 0)] } });
    let deployment = object(
        "apps/v1",
        "Deployment",
        "d",
        json!({ "spec": { "selector": { "matchLabels": { "a": "b" } }, "template": template } }),
    );
    feed(
        "apply -f -",
        &json!({ "apiVersion": "v1", "kind": "List", "items": [deployment, pod_group("g", 1)] }).to_string(),
    )
    .unwrap();
    cluster.add([node("n", 8), member("g", 0, 8)]);
    cluster.kubectl("wait podgroup/g --for=condition=PodGroupInitiallyScheduled");
    cluster.kubectl("label podgroup g team=ml");
    let table: Vec<_> =
        cluster.kubectl("get podgroups -l team=ml --chunk-size=1").split_whitespace().map(String::from).collect();
    assert_eq!(table[..9], ["NAME", "POLICY", "WORKLOAD", "STATUS", "AGE", "g", "Gang", "<none>", "Scheduled"]);
    assert!(cluster.kubectl("describe podgroup g").contains("Min Count:"));

    // The finalizer keeps a group for as long as it has pods that have not ended.
    cluster.kubectl("delete podgroup g --wait=false");
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(cluster.code(&format!("{GROUPS}/g")), 200);
    cluster.finish("g-0", "Succeeded");
    cluster.kubectl("wait podgroup/g --for=delete");
}

#[test]
fn the_kube_rs_watcher_follows_upstreams_types_through_a_restart() {
    let cluster = Cluster::bare();
    let (mut apiserver, _) = cluster.apiserver("api", &[]);
    cluster.add([pod_group("a", 1), pod_group("b", 2)]);
    let api = kube::Api::<PodGroup>::default_namespaced(cluster.client.clone());
    let configs = [watcher::Config::default().page_size(1), watcher::Config::default().streaming_lists()];
    let mut watchers = configs.map(|config| watcher::watcher(api.clone(), config).boxed());
    let mut expect = |expected: &str| {
        for watcher in &mut watchers {
            let seen = watcher.by_ref().into_stream().filter_map(async |event| match event.ok()? {
                Event::Init => None,
                Event::InitDone => Some("listed".to_owned()),
                Event::InitApply(group) | Event::Apply(group) => group.metadata.name,
                Event::Delete(group) => Some(format!("-{}", group.metadata.name?)),
            });
            let seen = seen.take(expected.split(' ').count()).collect::<Vec<_>>();
            assert_eq!(
                RUNTIME
                    .block_on(async { tokio::time::timeout(Duration::from_secs(60), seen).await })
                    .unwrap()
                    .join(" "),
                expected
            );
        }
    };
    expect("a b listed");
    cluster.patch(&format!("{GROUPS}/a"), &json!({ "metadata": { "finalizers": null } }));
    cluster.delete(&format!("{GROUPS}/a"));
    expect("a -a");

    assert!(apiserver.terminate().success());
    let _apiserver = cluster.apiserver("api", &[]);
    cluster.create(&pod_group("c", 3));
    expect("c");
}

#[test]
fn the_garbage_collector_honours_all_three_policies() {
    let mut cluster = Cluster::with_muster();
    let policies = ["Background", "Foreground", "Orphan"];
    let families = policies.map(|policy| {
        let name = policy.to_lowercase();
        let owner = cluster.create(&object("v1", "ConfigMap", &name, json!({})));
        let workload = cluster.create(&workload(&name).with(owned_by(&owner, true)));
        let group = cluster.create(&pod_group(&name, 1).with(owned_by(&workload, true)));
        [owner, workload, group].map(|object| path(&object))
    });
    cluster.start_controllers("garbagecollector");
    for (policy, [owner, ..]) in policies.iter().zip(&families) {
        cluster.delete(&format!("{owner}?propagationPolicy={policy}"));
    }
    let [background, foreground, [owner, workload, group]] = &families;
    until("the dependents are collected", || {
        background.iter().chain(foreground).chain([owner]).all(|path| cluster.code(path) == 404)
    });
    assert!(cluster.get(workload)["metadata"]["ownerReferences"].is_null());

    // An owner that Muster keeps can orphan its dependents too.
    cluster.delete(&format!("{workload}?propagationPolicy=Orphan"));
    until("the Workload is gone", || cluster.code(workload) == 404);
    assert!(cluster.get(group)["metadata"]["ownerReferences"].is_null());
}

#[test]
fn the_quota_and_namespace_controllers_see_groups() {
    let mut cluster = Cluster::with_muster();
    cluster.start_controllers("namespace,resourcequota");
    let inside = json!({ "metadata": { "namespace": "team" } });
    cluster.create(&namespace("team"));
    cluster.add(
        [workload("w"), pod_group("g", 2), pod_group("h", 2), member("g", 0, 1)]
            .map(|object| object.with(inside.clone())),
    );
    let counted = "count/podgroups.scheduling.k8s.io";
    let quota = cluster.create(
        &object("v1", "ResourceQuota", "q", json!({ "spec": { "hard": { counted: "5" } } })).with(inside.clone()),
    );
    until("the groups are counted", || cluster.get(&path(&quota))["status"]["used"][counted] == "2");

    cluster.delete("/api/v1/namespaces/team");
    let late = pod_group("late", 1).with(inside);
    until("new groups are refused", || {
        cluster.call("POST", &format!("{}?dryRun=All", collection(&late)), &late).code == 403
    });
    until("the namespace is gone", || cluster.code("/api/v1/namespaces/team") == 404);
    assert!(cluster.list("/apis/scheduling.k8s.io/v1alpha2/podgroups").is_empty());
}
