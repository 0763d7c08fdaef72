//! Scalars in the core kinds that Go reads in one notation only.

use muster_api::schema::Mismatch;
use serde_json::{Value, json};

fn pruned(kind: &str, mut object: Value) -> Result<Value, Mismatch> {
    let kinds = muster_sandbox::kinds();
    let kind = kinds.iter().find(|it| it.name == kind).expect("the sandbox serves it");
    kind.versions[0].schema.prune(&mut object).map(|_| object)
}

#[test]
fn a_quantity_must_parse_and_a_port_need_not() {
    let pod = |cpu: Value| {
        let probe = json!({ "httpGet": { "port": "web" } });
        json!({ "spec": { "containers": [{ "resources": { "requests": { "cpu": cpu } }, "livenessProbe": probe }] } })
    };
    for cpu in [json!("500m"), json!("-1"), json!("+2Gi"), json!("1e3"), json!(2), json!(0.5)] {
        assert_eq!(pruned("Pod", pod(cpu.clone())), Ok(pod(cpu)));
    }
    for cpu in [json!("lots"), json!(""), json!("-+1"), json!("1GB"), json!(true)] {
        assert_eq!(pruned("Pod", pod(cpu)).unwrap_err().path, "spec.containers[0].resources.requests.cpu");
    }
    let volume = json!({ "spec": { "volumes": [{ "emptyDir": { "sizeLimit": "lots" } }] } });
    assert_eq!(pruned("Pod", volume).unwrap_err().path, "spec.volumes[0].emptyDir.sizeLimit");
}

#[test]
fn a_micro_time_has_six_digits_and_a_time_has_none() {
    for (given, kept) in [("00Z", "00.000000Z"), ("00.1234567Z", "00.123456Z")] {
        let [given, kept] = [given, kept].map(|seconds| format!("2030-01-01T00:00:{seconds}"));
        assert_eq!(
            pruned("Event", json!({ "eventTime": given, "metadata": { "creationTimestamp": given } })),
            Ok(json!({ "eventTime": kept, "metadata": { "creationTimestamp": "2030-01-01T00:00:00Z" } }))
        );
    }
}
