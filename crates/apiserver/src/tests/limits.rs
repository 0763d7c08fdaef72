use muster_api::schema::{Notation, Type};

use super::*;
use crate::codec::{self, MOST_BYTES};

const RESERVED: &str = "$serde_json::private::RawValue";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

fn group(metadata: Value) -> Value {
    pod_group("g", 2).with(json!({ "metadata": metadata }))
}

fn updater(name: &str, version: &str, fields: Value) -> Value {
    let api_version = format!("scheduling.k8s.io/{version}");
    json!({ "manager": name, "operation": "Update", "apiVersion": api_version, "fieldsType": "FieldsV1", "fieldsV1": fields })
}

fn apply_as_kubectl(server: &Server, object: &Value) -> Reply {
    let headers = [("content-type", "application/apply-patch+yaml")];
    server.raw("PATCH", &format!("{G}?fieldManager=kubectl"), &headers, object.to_string())
}

#[test]
fn the_key_that_serde_json_reserves_cannot_get_in() {
    let server = Server::new();
    let smuggler = group(json!({ "managedFields": [updater("m", "v1beta1", json!({ RESERVED: "{}" }))] }));
    server.create(&smuggler).fails(400, "is reserved");
    apply_as_kubectl(&server, &group(json!({ "labels": { RESERVED: "{}" } }))).fails(400, "is reserved");

    server.create(&pod_group("g", 2)).ok();
    let path = format!("/metadata/managedFields/0/fieldsV1/{RESERVED}");
    for operation in ["add", "copy", "move"] {
        let patch = json!([{ "op": operation, "path": path, "from": "/kind", "value": "{}" }]);
        server.patch("json", G, patch).fails(422, "is reserved");
    }

    let field = |tag: u8, content: &[u8]| [&[(tag << 3) | 2, content.len() as u8], content].concat();
    let labels = field(11, &field(1, RESERVED.as_bytes()));
    let body = [b"k8s\0".to_vec(), field(2, &field(1, &labels))].concat();
    server.raw("POST", GROUPS, &[("content-type", codec::PROTOBUF)], body).fails(400, "is reserved");
}

#[test]
fn the_last_applied_annotation_is_read_like_a_body() {
    let server = Server::new();
    let manifest = pod_group("g", 2).to_string();
    let annotate = |text: String| json!({ "metadata": { "annotations": { LAST_APPLIED: text } } });
    server.create(&pod_group("g", 2).with(annotate(json!({ RESERVED: manifest }).to_string()))).ok();
    apply_as_kubectl(&server, &pod_group("g", 3)).fails(409, "minCount");
    server.patch("merge", G, annotate(manifest)).ok();
    apply_as_kubectl(&server, &pod_group("g", 3)).ok();
}

#[test]
fn the_last_applied_annotation_goes_when_it_no_longer_fits() {
    let server = Server::new();
    server.create(&group(json!({ "annotations": { LAST_APPLIED: "{}" } }))).ok();
    let annotations = json!({ "big": "x".repeat(200 << 10) });
    let applied = apply_as_kubectl(&server, &group(json!({ "annotations": annotations }))).ok();
    assert!(applied["metadata"]["annotations"] == annotations);
    assert_eq!(server.label(G, json!({ "a": "b" }))["metadata"]["labels"]["a"], "b");
}

#[test]
fn small_writes_cannot_grow_an_object_without_end() {
    let server = Server::new();
    let owner = json!({ "apiVersion": "v1", "kind": "Pod", "uid": "u", "name": "x".repeat(MOST_BYTES - 1500) });
    server.create(&group(json!({ "ownerReferences": [owner], "finalizers": ["example.com/hold"] }))).ok();
    let pad = |bytes| server.patch("merge", G, json!({ "metadata": { "annotations": { "pad": "x".repeat(bytes) } } }));
    assert_eq!([700, 1400, 2100, 2800].map(|bytes| pad(bytes).code), [200, 200, 413, 413]);

    let key = stored::key("scheduling.k8s.io", "podgroups", "default", "g");
    let room = MOST_BYTES + 1024 - server.api.store.get(&key).unwrap().value.len();
    assert_eq!([pad(1400 + room + 1).code, pad(1400 + room).code], [413, 200]);
    assert_eq!(server.call("DELETE", G, &Value::Null).code, 200);
    assert_eq!(server.patch("merge", G, json!({ "metadata": { "finalizers": null } })).code, 200);
    assert_eq!(server.get(G).code, 404);
}

#[test]
fn overlong_paths_and_manager_names_own_nothing() {
    let server = Server::new();
    server.create(&pod_group("g", 2)).ok();
    let rewrite = |entry: Value| {
        let patched = server.patch("merge", G, json!({ "metadata": { "managedFields": [entry] } })).ok();
        patched["metadata"]["managedFields"].clone()
    };
    let [fits, too_long] = [2043, 2044].map(|length| format!("f:{}", "x".repeat(length)));
    let kept = json!([updater("m", "v1beta1", json!({ &fits: { "f:a": {} } }))]);
    assert_eq!(rewrite(updater("m", "v1beta1", json!({ fits: { "f:a": {} }, too_long: { "f:a": {} } }))), kept);
    assert_eq!(rewrite(updater(&"m".repeat(129), "v1beta1", json!({ "f:spec": {} }))), kept);
}

#[test]
fn thousands_of_managers_in_another_version_fold_at_once() {
    let server = Server::new();
    let labels = Value::from_iter((0..10_000).map(|n| (format!("k{n}"), "v")));
    server.create(&group(json!({ "labels": labels }))).ok();
    let manager = |n: usize| {
        let fields = json!({ "f:metadata": { "f:labels": { format!("f:k{n}"): {} } } });
        updater(&format!("m{n}"), if n == 0 { "v1beta1" } else { "v1alpha2" }, fields)
    };
    let patch =
        json!({ "metadata": { "labels": { "new": "v" }, "managedFields": Value::from_iter((0..4000).map(manager)) } });
    let patched = server.patch("merge", G, patch).ok();
    let managers = patched["metadata"]["managedFields"].items();
    assert_eq!((managers.len(), managers[0]["manager"].text()), (10, "ancient-changes"));
    assert_eq!(managers[0]["fieldsV1"]["f:metadata"]["f:labels"].as_object().unwrap().len(), 3992);
}

#[test]
fn a_merge_key_may_repeat_but_not_rescan_without_end() {
    let server = Server::new();
    server.create(&pod_group("g", 2)).ok();
    let patch =
        |owners: Vec<Value>| server.patch("strategic-merge", G, json!({ "metadata": { "ownerReferences": owners } }));
    let halves = vec![json!({ "uid": "u", "apiVersion": "v1", "kind": "Pod" }), json!({ "uid": "u", "name": "p" })];
    let whole = json!([{ "uid": "u", "apiVersion": "v1", "kind": "Pod", "name": "p" }]);
    assert_eq!(patch(halves).ok()["metadata"]["ownerReferences"], whole);

    let mut rescans = vec![json!({ "uid": "u", "$deleteFromPrimitiveList/n": [1] }); 20_000];
    rescans[0] = json!({ "uid": "u", "n": vec![0; 100_000] });
    patch(rescans).fails(400, "repeats a merge key too often");
}

#[test]
fn a_bad_quantity_is_invalid_at_its_path() {
    let mut server = Server::new();
    let mut kind = muster_api::scheduling::pod_group();
    let fields = kind.versions[0].schema.structs.iter_mut().flat_map(|it| &mut it.fields);
    for field in fields.filter(|field| field.name == "priority") {
        (field.ty, field.notation) = (Type::NumberOrString, Some(Notation::Quantity));
    }
    let store = server.api.store.clone();
    let (access, admission) =
        (Access::OneUser { token: "secret".into() }, Admission::Standalone(store.clone(), Box::new(|_, _| Ok(()))));
    server.api = Api::new(vec![kind], store, access, admission, CancellationToken::new());
    let refusal = server.create(&pod_group("g", 2).with(json!({ "spec": { "priority": "lots" } })));
    assert_eq!(refusal.fails(422, "must be a quantity")["details"]["causes"][0]["field"], "spec.priority");
}

#[test]
fn a_yaml_list_comes_in_chunks_and_says_what_the_json_says() {
    let server = Server::new();
    let compare = |path: &str, form: &str| {
        let mut body = server.open("GET", path, &[("accept", &format!("application/yaml{form}"))], "").into_body();
        let frames = std::iter::from_fn(|| server.runtime.block_on(body.frame()));
        let chunks: Vec<_> = frames.map(|frame| frame.unwrap().into_data().unwrap()).collect();
        let json = server.raw("GET", path, &[("accept", &format!("application/json{form}"))], "").ok();
        assert_eq!(codec::yaml(&chunks.concat()).unwrap().value, json);
        chunks.len()
    };
    assert_eq!(compare(GROUPS, ""), 1);
    let note = json!({ "metadata": { "annotations": { "note": "a line\n".repeat(100) + "\n" } } });
    (0..70).for_each(|n| drop(server.create(&pod_group(&format!("g{n}"), 2).with(note.clone())).ok()));
    assert!(compare(GROUPS, "") > 1);
    assert_eq!(compare(&format!("{GROUPS}?fieldSelector=metadata.name%3Dg1"), ""), 1);
    assert_eq!(compare(&format!("{GROUPS}?includeObject=None"), ";as=Table;g=meta.k8s.io;v=v1"), 1);
}

#[test]
fn one_watch_too_many_is_told_when_to_come_back_and_other_requests_go_on() {
    let server = Server::new();
    let watch = || server.open("GET", &format!("{GROUPS}?watch=1"), &[], "");
    let mut open: Vec<_> = std::iter::repeat_with(watch).take_while(|it| it.status() == 200).take(20_000).collect();
    let refused = watch();
    assert_eq!((open.len(), refused.status().as_u16()), (16_384, 429));
    assert_eq!(refused.headers()["retry-after"], "1");
    server.create(&pod_group("g", 1)).ok();
    open.pop();
    assert_eq!(watch().status(), 200);
}

#[test]
fn placements_of_an_epoch_that_has_ended_are_refused() {
    let server = Server::new();
    let store = |name: &str, scheduler: &str, epoch: i64| {
        let spec = json!({ "namespace": "default", "group": "g", "scheduler": scheduler, "epoch": epoch });
        server.create(&global("muster.sh/v1alpha1", "Placement", name, json!({ "spec": spec })))
    };
    store("a", "muster", 5).ok();
    store("b", "muster", 7).ok();
    server.call("DELETE", &format!("{PLACEMENTS}/b"), &Value::Null).ok();
    store("c", "muster", 5).fails(410, "the latest is 7");
    store("a", "muster", 5).fails(410, "the latest is 7");
    store("c", "muster", 7).ok();
    store("d", "another", 1).ok();
}
