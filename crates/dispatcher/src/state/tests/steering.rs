//! Policies that the webhook missed.

use super::*;

/// Where a pod that was created at this time goes, of a plain node and one with this taint.
fn destination(spec: Value, effect: &str, created: &str, patch: Value) -> String {
    let at = |time: &str| json!({ "metadata": { "creationTimestamp": format!("2026-01-01T{time}Z") } });
    let taint = json!({ "spec": { "taints": [{ "key": "ml", "effect": effect }] } });
    let spec = spec.with(json!({ "tolerations": [{ "key": "ml", "operator": "Exists" }] }));
    let pod = pod("p", 1).with(labelled("team", "ml")).with(at(created)).with(patch);
    World::with([node("plain", 1), node("ml", 8).with(taint), policy("ml", spec).with(at("12:00:00")), pod])
        .placed("p")
        .concat()
}

#[test]
fn a_pod_that_missed_a_policy_is_placed_within_it() {
    let term = json!({ "matchExpressions": [{ "key": HOST, "operator": "In", "values": ["ml"] }] });
    let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term] } });
    for spec in [
        json!({ "nodeSelector": { HOST: "ml" } }),
        json!({ "nodeName": "ml" }),
        json!({ "affinity": { "nodeAffinity": required } }),
    ] {
        assert_eq!(destination(spec.clone(), "NoSchedule", "13:00:00", json!({})), "ml");
        assert_eq!(destination(spec.clone(), "NoExecute", "13:00:00", json!({})), "", "its kubelet would evict it");
        assert_eq!(destination(spec.clone(), "NoSchedule", "11:00:00", json!({})), "plain", "it is older");
        assert_eq!(
            destination(spec, "NoSchedule", "13:00:00", annotated("muster.sh/policies", "a,default/ml")),
            "plain"
        );
    }
}
