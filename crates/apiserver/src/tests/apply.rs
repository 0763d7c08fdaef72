use std::collections::BTreeMap;

use super::*;

fn apply(server: &Server, path: &str, manager: &str, object: &Value) -> Reply {
    server.raw(
        "PATCH",
        &format!("{path}?fieldManager={manager}"),
        &[("content-type", "application/apply-patch+yaml")],
        object.to_string(),
    )
}

fn labelled(labels: impl serde::Serialize) -> Value {
    pod_group("g", 2).with(json!({ "metadata": { "labels": labels } }))
}

fn in_v1alpha2(object: Value) -> Value {
    object.with(json!({ "apiVersion": "scheduling.k8s.io/v1alpha2" }))
}

#[test]
fn an_apply_owns_what_it_states_and_repeats_for_free() {
    let server = Server::new();
    let created = apply(&server, G, "a", &labelled(json!({ "x": "1" })));
    assert_eq!(created.code, 201);
    let fields = json!({ "f:metadata": { "f:labels": { "f:x": {} } }, "f:spec": { "f:schedulingPolicy": { "f:gang": { "f:minCount": {} } } } });
    assert_eq!(created.body["metadata"]["managedFields"][0]["fieldsV1"], fields);
    assert_eq!(apply(&server, G, "a", &labelled(json!({ "x": "1" }))).ok(), created.body);
}

#[test]
fn changing_anothers_field_conflicts_unless_forced() {
    let server = Server::new();
    server.create(&pod_group("g", 2)).ok();
    let conflict = r#"conflict with "test" using scheduling.k8s.io/v1beta1: .spec.schedulingPolicy.gang.minCount"#;
    apply(&server, G, "b", &pod_group("g", 3)).fails(409, conflict);
    apply(&server, G, "b&force=true", &pod_group("g", 3)).ok();
    apply(&server, G, "b", &pod_group("g", 4)).ok();
}

#[test]
fn managers_see_each_other_across_versions() {
    let server = Server::new();
    apply(&server, OLD_G, "old", &in_v1alpha2(pod_group("g", 2))).ok();
    apply(&server, G, "new", &pod_group("g", 3)).fails(409, "conflict with \"old\"");

    let status = |kind, value| pod_group("g", 2).with(conditions([condition(kind, value)]));
    let [path, old_path] = [G, OLD_G].map(|path| format!("{path}/status"));
    apply(&server, &old_path, "old", &in_v1alpha2(status("PodGroupScheduled", "False"))).ok();
    apply(&server, &path, "new", &status("PodGroupInitiallyScheduled", "True")).fails(409, "PodGroupScheduled");
    apply(&server, &path, "new", &status("PodGroupInitiallyScheduled", "False")).ok();
    // The condition stays while either states it.
    assert_eq!(apply(&server, &path, "new", &pod_group("g", 2)).ok()["status"]["conditions"].items().len(), 1);
    assert_eq!(apply(&server, &path, "old", &pod_group("g", 2)).ok()["status"], json!({}));
}

#[test]
fn many_updaters_are_folded_into_ten() {
    let server = Server::new();
    server.create(&pod_group("g", 2)).ok();
    let last = (0..15)
        .map(|n| server.label(&format!("{G}?fieldManager=m{n}"), json!({ format!("k{n}"): "v" })))
        .collect::<Vec<_>>()
        .pop()
        .unwrap();
    assert_eq!(last["metadata"]["managedFields"].items().len(), 10);
    apply(&server, G, "b", &labelled(json!({ "k0": "other" }))).fails(409, "ancient-changes");
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn the_object_is_the_sum_of_what_its_appliers_state(
        applies in prop::collection::vec(("[ab]", prop::collection::btree_map("[x-z]", "[12]", 0..3), any::<bool>()), 1..12),
    ) {
        let server = Server::new();
        let mut stated: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
        for (manager, labels, force) in applies {
            let differs = |key: &String, value: &String| labels.get(key).is_some_and(|wanted| wanted != value);
            let conflicts = stated.iter().any(|(other, theirs)| *other != manager && theirs.iter().any(|(key, value)| differs(key, value)));
            let reply = apply(&server, G, &format!("{manager}&force={force}"), &labelled(&labels));
            prop_assert_eq!(reply.code == 409, conflicts && !force);
            if reply.code != 409 {
                stated.values_mut().for_each(|theirs| theirs.retain(|key, value| !differs(key, value)));
                stated.insert(manager, labels);
                let expected: BTreeMap<_, _> = stated.values().flatten().collect();
                prop_assert_eq!(&reply.ok()["metadata"]["labels"], &json!(Some(expected).filter(|it| !it.is_empty())));
            }
        }
    }
}
