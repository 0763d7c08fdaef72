//! Kupid's policies, through a real webhook call.

use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, crd, until};
use serde_json::{Value, json};

pub const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/muster";

pub fn to_the_pool() -> Value {
    let toleration = json!({ "key": "ml", "operator": "Exists", "effect": "NoSchedule" });
    policy("ml", json!({ "nodeSelector": { HOST: "pool" }, "tolerations": [toleration], "schedulerName": "muster" }))
}

pub fn pool() -> Value {
    node("pool", 8).with(json!({ "spec": { "taints": [{ "key": "ml", "effect": "NoSchedule" }] } }))
}

pub fn ml_pod(name: &str) -> Value {
    pod(name, 1).with(labelled("team", "ml")).with(json!({ "spec": { "schedulerName": null } }))
}

pub fn is_steered(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["muster.sh/policies"].is_string()
}

fn controller(kind: &str) -> Value {
    let template = template(0).with(labelled("team", "ml")).with(json!({ "spec": { "restartPolicy": null } }));
    object(
        "apps/v1",
        kind,
        "c",
        json!({ "spec": { "selector": { "matchLabels": { "team": "ml" } }, "template": template } }),
    )
}

#[test]
fn a_policy_steers_pods_and_daemon_sets_even_while_the_webhook_is_down() {
    let cluster = Cluster::bare();
    let mut muster = cluster.up("muster");
    let invalid = cluster.call("POST", &collection(&to_the_pool()), &policy("bad", json!({ "tolerations": [{}] })));
    assert_eq!(
        (invalid.code, invalid.json()["details"]["causes"][0]["field"].text()),
        (422, "spec.tolerations[0].operator")
    );
    cluster.add([node("plain", 2), pool(), to_the_pool()]);
    cluster.admitted(&ml_pod("in"), is_steered);
    cluster.add([ml_pod("in"), pod("out", 1)]);
    assert_eq!([cluster.binds("in", 1), cluster.binds("out", 1)], [["pool"], ["plain"]]);
    assert!(is_steered(&cluster.create(&controller("DaemonSet"))["spec"]["template"]));
    assert!(!is_steered(&cluster.create(&controller("Deployment"))["spec"]["template"]));

    muster.kill();
    let system = ml_pod("system").with(json!({ "metadata": { "namespace": "kube-system" } }));
    let plain_job = job("plain", 1, 1, 0).with(json!({ "metadata": { "annotations": null } }));
    cluster.add([pod("missed", 1).with(labelled("team", "ml")), system, plain_job]);
    assert_eq!(cluster.call("POST", &collection(&job("j", 1, 1, 0)), &job("j", 1, 1, 0)).code, 500);
    let mut muster = cluster.up("muster");
    assert_eq!(cluster.binds("missed", 1), ["pool"]);

    cluster.delete(&path(&to_the_pool()));
    until("no pod calls the webhook", || cluster.get(WEBHOOKS)["webhooks"].items().len() == 1);
    muster.terminate();
    assert_eq!(cluster.code(WEBHOOKS), 404);
}

#[test]
fn crds_that_the_cluster_has_are_used_and_templates_are_patched_by_option() {
    let cluster = Cluster::bare();
    let (trigger, sample) = (trigger("s", "Schedule"), plan("p", []));
    [&to_the_pool(), &trigger, &sample].into_iter().for_each(|sample| crd::install_for(&cluster, sample));
    let config =
        json!({ "apiVersion": "muster.sh/v1alpha1", "kind": "MusterConfiguration", "policiesOnTemplates": true });
    std::fs::write(cluster.path("config.json"), config.to_string()).unwrap();
    let _muster = cluster.run("up", &["up", "--kubeconfig=kubeconfig", "--data-dir=up", "--config=config.json"]);
    cluster.add([pool(), to_the_pool(), trigger, policy("invalid", json!({ "nodeName": "No Such" }))]);
    cluster.admitted(&controller("Deployment"), |it| is_steered(&it["spec"]["template"]));
    cluster.add([ml_pod("p").with(in_set("s"))]);
    assert_eq!(cluster.binds("p", 1), ["pool"]);
    until("the plan is written", || cluster.list(&collection(&sample)).len() == 1);
    assert!(cluster.get(&format!("{API_SERVICES}/v1alpha1.planner.ciena.io"))["spec"]["service"].is_null());
}
