use std::collections::BTreeMap;

use super::*;

fn strategic(mut object: Value, patch: Value) -> Value {
    crate::patch::strategic_merge(&muster_api::scheduling::pod_group().versions[0].schema, &mut object, &patch)
        .unwrap();
    object
}

#[test]
fn directives_steer_a_strategic_merge() {
    let [a, b, c] = ["A", "B", "C"].map(|kind| json!({ "type": kind }));
    let merged = |patch| strategic(conditions([&a, &b]), json!({ "status": patch }));
    assert_eq!(merged(json!({ "conditions": [c] })), conditions([&c, &a, &b]));
    assert_eq!(
        merged(json!({ "$setElementOrder/conditions": [b, a, c], "conditions": [c] })),
        conditions([&b, &a, &c])
    );
    assert_eq!(merged(json!({ "conditions": [{ "type": "A", "$patch": "delete" }] })), conditions([&b]));
    assert_eq!(merged(json!({ "conditions": [c, { "$patch": "replace" }] })), conditions([&c]));
    assert_eq!(merged(json!({ "$retainKeys": [] })), json!({ "status": {} }));

    let finalizers = |list| json!({ "metadata": { "finalizers": list } });
    let patch = json!({ "metadata": { "finalizers": ["z"], "$deleteFromPrimitiveList/finalizers": ["x"] } });
    assert_eq!(strategic(finalizers(json!(["x", "y"])), patch), finalizers(json!(["z", "y"])));
    assert_eq!(strategic(in_one("a"), in_one("b")), in_one("b"));
}

#[test]
fn a_json_patch_applies_whole_or_not_at_all() {
    let server = Server::new();
    let group = server.create(&pod_group("g", 2)).ok();
    let resize = json!({ "op": "replace", "path": "/spec/schedulingPolicy/gang/minCount", "value": 3 });
    server
        .patch("json", G, json!([resize, { "op": "test", "path": "/metadata/name", "value": "h" }]))
        .fails(422, "operation 1");
    assert_eq!(server.get(G).ok(), group);
    assert_eq!(server.patch("json", G, json!([resize])).ok()["spec"]["schedulingPolicy"]["gang"]["minCount"], 3);
}

#[test]
fn a_json_patch_cannot_blow_an_object_up() {
    let server = Server::new();
    server.create(&pod_group("g", 2)).ok();
    let doubling = (0..60).map(|round| json!({ "op": "copy", "from": "/spec", "path": format!("/spec/{round}") }));
    server.patch("json", G, doubling.collect()).fails(413, "too large");
    let wrap = [
        json!({ "op": "add", "path": "/x", "value": {} }),
        json!({ "op": "move", "from": "/spec", "path": "/x/y" }),
        json!({ "op": "move", "from": "/x", "path": "/spec" }),
    ];
    server.patch("json", G, wrap.iter().cycle().take(9000).cloned().collect()).fails(413, "nested");
}

fn as_list(by_type: &BTreeMap<String, Option<String>>) -> Value {
    let item = |(kind, reason): (&String, &Option<String>)| match reason {
        Some(reason) => json!({ "type": kind, "reason": reason }),
        None => json!({ "type": kind, "$patch": "delete" }),
    };
    conditions(by_type.iter().map(item).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_keyed_list_merges_like_a_map(
        before in prop::collection::btree_map("[A-E]", "[xy]".prop_map(Some), 0..5),
        patch in prop::collection::btree_map("[A-E]", prop::option::of("[xy]"), 0..5),
    ) {
        let mut merged = strategic(as_list(&before), as_list(&patch));
        prop_assert_eq!(&strategic(merged.clone(), as_list(&patch)), &merged);
        merged["status"]["conditions"].as_array_mut().unwrap().sort_by_key(|item| item["type"].to_string());
        let mut model = before;
        model.extend(patch);
        model.retain(|_, reason| reason.is_some());
        prop_assert_eq!(merged, as_list(&model));
    }

    #[test]
    fn on_maps_a_strategic_merge_is_a_merge_patch(
        before in prop::collection::btree_map("[a-d]", "[xy]", 0..4),
        patch in prop::collection::btree_map("[a-d]", prop::option::of("[xy]"), 0..4),
    ) {
        let [mut object, patch] = [json!(before), json!(patch)].map(|labels| json!({ "metadata": { "labels": labels } }));
        let merged = strategic(object.clone(), patch.clone());
        json_patch::merge(&mut object, &patch);
        prop_assert_eq!(merged, object);
    }
}
