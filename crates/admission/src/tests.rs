use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::meta::Lenient;
use muster_api::names::{GANG, POLICIES};

use super::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Each policy is `namespace/name` or a name, and selects everything unless its spec says otherwise.
fn webhook(policies: &[(&str, Value)], all_templates: bool) -> Arc<Webhook> {
    let webhook = Webhook::new(Settings { scheduler_name: "muster".into(), all_templates });
    for (key, given) in policies {
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        let mut spec = json!({ "podSelector": {}, "namespaceSelector": {} });
        given.as_object().unwrap().iter().for_each(|(field, value)| spec.set(field, value.clone()));
        let policy = Policy::read(json!({ "metadata": { "namespace": namespace, "name": name }, "spec": spec }));
        webhook.known.write().policies.set(Key { namespace: namespace.into(), name: name.into() }, policy);
    }
    webhook
}

/// The object as the webhook's patch leaves it, unless there is none.
fn admit(webhook: &Webhook, resource: &str, object: &Value, old: &Value) -> Option<Value> {
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or("ml");
    let request = json!({ "namespace": namespace, "resource": { "group": group, "resource": resource }, "object": object, "oldObject": old });
    let reply = webhook.review(json!({ "request": request }).to_string().as_bytes()).unwrap();
    let patch = serde_json::from_slice::<Value>(&reply).unwrap()["response"]["patch"].take();
    let patch: json_patch::Patch = serde_json::from_slice(&BASE64_STANDARD.decode(patch.as_str()?).unwrap()).unwrap();
    let mut patched = object.clone();
    json_patch::patch(&mut patched, &patch).unwrap();
    Some(patched)
}

/// What policies make of a pod's spec. A second pass must change nothing.
fn steered(policies: &[(&str, Value)], spec: Value) -> Value {
    let (webhook, pod) = (webhook(policies, false), json!({ "metadata": {}, "spec": spec }));
    let mut pod = admit(&webhook, "pods", &pod, &Value::Null).unwrap_or(pod);
    assert_eq!(admit(&webhook, "pods", &pod, &Value::Null), None);
    pod["spec"].take()
}

/// Required node affinity, with a word for each term and a letter for each requirement.
fn requiring(terms: &str) -> Value {
    let requirement = |key: char| json!({ "key": key, "operator": "Exists" });
    let terms = terms.split(' ').map(|term| match term {
        "" => json!({}),
        _ => json!({ "matchExpressions": term.chars().map(requirement).collect::<Vec<_>>() }),
    });
    json!({ "affinity": { "nodeAffinity": { REQUIRED: { "nodeSelectorTerms": terms.collect::<Vec<_>>() } } } })
}

#[test]
fn what_the_pod_has_stays_and_the_rest_is_added_once() {
    let tolerating = |effect: &str| json!({ "key": "gpu", "operator": "Exists", "effect": effect });
    let mut wordy = tolerating("NoSchedule");
    wordy["value"] = "".into();
    let liking = |weights: &[i32]| {
        let terms: Vec<_> = weights.iter().map(|weight| json!({ "weight": weight, "preference": {} })).collect();
        json!({ "affinity": { "nodeAffinity": { PREFERRED: terms } } })
    };
    let near =
        json!({ "affinity": { "podAntiAffinity": { REQUIRED: [{ "labelSelector": {}, "topologyKey": "k" }] } } });
    for (spec, policy, expected) in [
        (
            json!({ "nodeSelector": { "disk": "hdd" }, "futureField": 1 }),
            json!({ "nodeSelector": { "disk": "ssd", "pool": "" } }),
            json!({ "nodeSelector": { "disk": "hdd", "pool": "" }, "futureField": 1 }),
        ),
        (
            json!({ "tolerations": [tolerating("NoSchedule")] }),
            json!({ "tolerations": [tolerating("NoExecute"), wordy] }),
            json!({ "tolerations": [tolerating("NoSchedule"), tolerating("NoExecute")] }),
        ),
        (requiring("X Y"), requiring("A B"), requiring("AX BX AY BY")),
        (json!({}), requiring("A B"), requiring("A B")),
        (liking(&[10]), liking(&[10, 50]), liking(&[10, 50])),
        (json!({}), near.clone(), near),
        (json!({}), json!({ "nodeName": "n" }), json!({ "nodeName": "n" })),
        (json!({ "nodeName": "mine" }), json!({ "nodeName": "n" }), json!({ "nodeName": "mine" })),
        (json!({}), json!({ "nodeName": "n", "namespaceSelector": null }), json!({})),
        (json!({}), json!({ "nodeName": "n", "podSelector": null }), json!({})),
        (json!({}), json!({ "nodeName": "Not Valid" }), json!({})),
    ] {
        assert_eq!(steered(&[("p", policy)], spec), expected);
    }
}

#[test]
fn policies_apply_by_name_and_a_cluster_policy_first() {
    let naming = |name: &str| json!({ "schedulerName": name });
    let policies = [("b", naming("slow")), ("ml/a", naming("fast")), ("web/0", naming("foreign"))];
    assert_eq!(steered(&policies, naming("default-scheduler")), naming("fast"));
    assert_eq!(steered(&policies, naming("mine")), naming("mine"));
    assert_eq!(steered(&[("ml/a", naming("fast")), ("a", naming("first"))], json!({})), naming("first"));

    let pod = |namespace: &str| json!({ "metadata": { "namespace": namespace }, "spec": {} });
    let admitted = |namespace| admit(&webhook(&policies, false), "pods", &pod(namespace), &Value::Null);
    assert_eq!(admitted("ml").unwrap()["metadata"]["annotations"][POLICIES], "ml/a,b");
    assert_eq!(["kube-system", "muster-system"].map(admitted), [None, None]);
}

#[test]
fn required_affinity_selects_just_the_nodes_that_the_pod_and_every_policy_select() {
    let selects = |spec: &Value, labels: u8| {
        let has = |test: &Value| labels >> (test["key"].text().as_bytes()[0] - b'A') & 1 == 1;
        let mut terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].items().iter();
        terms.any(|term| term["matchExpressions"].as_array().is_some_and(|tests| tests.iter().all(has)))
    };
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let [own, first, second] = [(); 3].map(|()| {
            let terms = (0..rng.usize(1..4)).map(|_| ('A'..='E').filter(|_| rng.u8(..3) == 0).collect::<String>());
            requiring(&terms.collect::<Vec<_>>().join(" "))
        });
        let merged = steered(&[("a", first.clone()), ("b", second.clone())], own.clone());
        for labels in 0..32 {
            assert_eq!(
                selects(&merged, labels),
                [&own, &first, &second].iter().all(|it| selects(it, labels)),
                "{seed}"
            );
        }
    }
}

#[test]
fn a_product_that_is_too_large_is_refused() {
    let policies = [("a", "A B C D E F G"), ("b", "H I J K L M N"), ("c", "O P Q R S T U"), ("d", "V W X Y Z")];
    let webhook = webhook(&policies.map(|(name, terms)| (name, requiring(terms))), false);
    let pods = muster_api::Kind::new("", "Pod", "pods", Vec::new());
    assert_eq!(webhook.mutate(&pods, &mut json!({ "metadata": { "namespace": "ml" }, "spec": {} })), Err(TooLarge));
}

#[test]
fn what_is_no_pod_gets_no_patch() {
    let mut policy = requiring("A");
    policy["nodeSelector"] = json!({ "a": "b" });
    for odd in [
        json!({ "nodeSelector": 1 }),
        json!({ "affinity": [] }),
        json!({ "affinity": { "nodeAffinity": { REQUIRED: "x" } } }),
    ] {
        assert_eq!(steered(&[("p", policy.clone())], odd.clone()), odd);
    }
}

#[test]
fn the_registration_stays_small_whatever_the_policies() {
    let policy = |index: usize| {
        let values: Vec<_> = (0..1024).map(|value| format!("{index:031}{value:031}")).collect();
        let test = json!({ "key": format!("k{}", index / 2), "operator": "In", "values": values });
        (format!("ml/p{index}"), json!({ "podSelector": { "matchExpressions": [test] } }))
    };
    let policies: Vec<_> = (0..30).map(policy).collect();
    let webhook = webhook(&policies.iter().map(|(name, spec)| (&**name, spec.clone())).collect::<Vec<_>>(), false);
    let entries = hooks::webhooks(&webhook.known.read().policies, &webhook.settings, &Value::Null);
    assert!(json!(entries).to_string().len() < 300_000);
}

#[test]
fn a_template_is_patched_only_where_that_does_no_harm() {
    let owned = |kind: &str| json!({ "ownerReferences": [{ "kind": kind, "controller": true }] });
    let object = |metadata: Value, image: &str| json!({ "metadata": metadata, "spec": { "template": { "metadata": {}, "spec": { "image": image } } } });
    let (plain, older, relabelled) =
        (object(json!({}), "new"), object(json!({}), "old"), object(json!({ "labels": {} }), "new"));
    let none = Value::Null;
    for (resource, object, old, by_default, by_option) in [
        ("daemonsets.apps", &plain, &none, true, true),
        ("daemonsets.apps", &plain, &older, true, true),
        ("daemonsets.apps", &plain, &relabelled, false, false),
        ("pods", &object(owned("DaemonSet"), ""), &none, false, false),
        ("deployments.apps", &plain, &none, false, true),
        ("replicasets.apps", &plain, &none, false, true),
        ("replicasets.apps", &object(owned("Deployment"), ""), &none, false, false),
        ("jobs.batch", &plain, &none, false, true),
        ("jobs.batch", &plain, &older, false, false),
    ] {
        let patches = |all| admit(&webhook(&[("p", json!({ "nodeName": "n" }))], all), resource, object, old).is_some();
        assert_eq!([false, true].map(patches), [by_default, by_option], "{resource} {object} {old}");
    }
}

#[test]
fn every_template_of_an_annotated_job_is_sent_to_muster() {
    let template = |scheduler: &str| json!({ "template": { "spec": { "schedulerName": scheduler } } });
    let cluster = |flag: &str, head: &str, worker: &str| {
        let spec = json!({ "headGroupSpec": template(head), "workerGroupSpecs": [template(worker), {}] });
        json!({ "metadata": { "annotations": { GANG: flag } }, "spec": spec })
    };
    for (flag, is_sent) in [("true", true), ("yes", true), ("False", false)] {
        let admitted = admit(&webhook(&[], false), "rayclusters.ray.io", &cluster(flag, "", "volcano"), &Value::Null);
        assert_eq!(admitted, is_sent.then(|| cluster(flag, "muster", "muster")));
    }
}

#[test]
fn only_pods_that_a_policy_could_select_are_asked_for() {
    let selectors = |policies: &[(&str, Value)]| {
        let webhook = webhook(policies, false);
        let entries = hooks::webhooks(&webhook.known.read().policies, &webhook.settings, &Value::Null);
        let first = |selector: &Value| {
            Some(selector["matchExpressions"].get(0)?).filter(|it| it["operator"] != "NotIn").cloned()
        };
        let for_pods = entries.iter().filter(|entry| entry["name"].text().starts_with("pods"));
        for_pods.map(|it| [first(&it["objectSelector"]), first(&it["namespaceSelector"])]).collect::<Vec<_>>()
    };
    let team = |name: &str| json!({ "podSelector": { "matchLabels": { "team": name } } });
    let among = |key: &str, values: &[&str]| Some(json!({ "key": key, "operator": "In", "values": values }));
    assert!(selectors(&[]).is_empty());
    assert_eq!(
        selectors(&[("a", team("a")), ("b", team("b")), ("ml/all", json!({}))]),
        [[None, among(muster_api::names::NAMESPACE_NAME, &["ml"])], [among("team", &["a", "b"]), None]]
    );
    assert_eq!(selectors(&[("a", team("a")), ("all", json!({}))]), [[None, None]]);
}
