use super::*;

#[test]
fn a_create_fills_in_what_the_server_owns_and_discards_status() {
    let server = Server::new();
    let sent =
        pod_group("g", 2).with(conditions([condition("Ready", "True")])).with(json!({ "metadata": { "uid": "mine" } }));
    let group = server.create(&sent).ok();
    assert_eq!(group["metadata"]["uid"].text().len(), 36);
    assert_eq!(group["metadata"]["finalizers"], json!(["scheduling.k8s.io/podgroup-protection"]));
    let defaults =
        json!({ "disruptionMode": { "single": {} }, "priority": 0, "preemptionPolicy": "PreemptLowerPriority" });
    assert_eq!((&group["spec"], &group["status"]), (&sent["spec"].clone().with(defaults), &json!({})));
    assert_eq!(server.get(G).ok(), group);
}

#[test]
fn an_invalid_object_is_refused_with_every_field_and_nothing_is_stored() {
    let server = Server::new();
    let before = server.api.store.revision();
    let status = server.create(&pod_group("Bad_Name", 0)).fails(422, "is invalid");
    let fields: Vec<_> = status["details"]["causes"].items().iter().map(|cause| cause["field"].text()).collect();
    assert_eq!(fields, ["metadata.name", "spec.schedulingPolicy.gang.minCount"]);
    server
        .create(&pod_group("g", 1).with(json!({ "spec": { "priority": "high" } })))
        .fails(400, "spec.priority: expected");
    server.call("POST", &format!("{GROUPS}?dryRun=All"), &pod_group("g", 1)).ok();
    assert_eq!(server.api.store.revision(), before);
}

#[test]
fn only_the_one_token_gets_in() {
    Server::new().raw("GET", GROUPS, &[("authorization", "Bearer secre")], "").fails(401, "Unauthorized");
}

#[test]
fn spec_and_status_are_written_apart_and_only_spec_counts_as_a_generation() {
    let server = Server::new();
    let both = json!({ "metadata": { "labels": { "a": "b" } }, "spec": { "schedulingPolicy": { "gang": { "minCount": 5 } } } });
    let sent = server.create(&pod_group("g", 2)).ok().with(both).with(conditions([condition("Ready", "True")]));
    let summary = |group: &Value| {
        let (spec, metadata) = (&group["spec"], &group["metadata"]);
        json!([
            spec["schedulingPolicy"]["gang"]["minCount"],
            metadata["labels"],
            group.condition("Ready")["status"],
            metadata["generation"]
        ])
    };
    let stored = server.call("PUT", &format!("{G}/status"), &sent).ok();
    assert_eq!(summary(&stored), json!([2, null, "True", 1]));

    server.call("PUT", G, &sent).fails(409, "has been modified");
    let at = |version: &Value| {
        sent.clone().with(json!({ "metadata": { "resourceVersion": version, "managedFields": null }, "status": null }))
    };
    server.call("PUT", G, &at(&Value::Null)).fails(422, "must be specified for an update");
    assert_eq!(
        summary(&server.call("PUT", G, &at(&stored["metadata"]["resourceVersion"])).ok()),
        json!([5, { "a": "b" }, "True", 2])
    );
}

#[test]
fn a_write_that_changes_nothing_makes_no_revision() {
    let server = Server::new();
    let group = server.create(&pod_group("g", 2)).ok();
    assert_eq!(server.call("PUT", G, &group).ok(), group);
    assert_eq!(server.label(G, json!({})), group);
    server.call("PUT", OLD_G, &server.get(OLD_G).ok()).ok();
    assert_eq!(server.get(G).ok(), group);
}

#[test]
fn a_write_in_v1alpha2_keeps_what_that_version_cannot_say() {
    let server = Server::new();
    let child =
        json!({ "parentCompositePodGroupName": "root", "workloadRef": { "workloadName": "w", "templateName": "t" } });
    let created = server.create(&pod_group("g", 2).with(json!({ "spec": child }))).ok();
    let old = server.get(OLD_G).ok();
    assert_eq!(
        old["spec"]["podGroupTemplateRef"],
        json!({ "workload": { "workloadName": "w", "podGroupTemplateName": "t" } })
    );
    assert_eq!(old["spec"]["disruptionMode"], "Pod");
    server
        .call("PUT", &format!("{OLD_G}/status"), &old.with(conditions([condition("PodGroupScheduled", "True")])))
        .ok();
    server.label(OLD_G, json!({ "a": "b" }));

    let now = server.get(G).ok();
    assert_eq!(
        (&now["spec"], now.condition("PodGroupInitiallyScheduled")["status"].text()),
        (&created["spec"], "True")
    );
}

#[test]
fn priority_comes_from_the_named_class_or_the_lowest_default() {
    let server = Server::new();
    let default = json!({ "globalDefault": true });
    for class in [
        priority_class("a", 7).with(default.clone()),
        priority_class("b", 3).with(default),
        priority_class("system", 2_000_000_000),
    ] {
        server.plant("scheduling.k8s.io", "priorityclasses", &class);
    }
    server.plant(
        "scheduling.k8s.io",
        "priorityclasses",
        &priority_class("meek", 9).with(json!({ "preemptionPolicy": "Never" })),
    );
    let create =
        |spec| server.call("POST", &format!("{GROUPS}?dryRun=All"), &pod_group("g", 1).with(json!({ "spec": spec })));
    let resolved = |spec| {
        ["priorityClassName", "priority", "preemptionPolicy"]
            .map(|field| create(json!(spec)).ok()["spec"][field].clone())
    };
    assert_eq!(json!(resolved(json!({}))), json!(["b", 3, "PreemptLowerPriority"]));
    assert_eq!(json!(resolved(json!({ "priorityClassName": "meek", "priority": 9 }))), json!(["meek", 9, "Never"]));
    create(json!({ "priorityClassName": "missing" })).fails(403, "no PriorityClass with name missing");
    create(json!({ "priorityClassName": "a", "priority": 8 })).fails(403, "spec.priority");
    create(json!({ "priorityClassName": "system" })).fails(422, "spec.priority");
}

#[test]
fn a_namespace_must_exist_and_not_be_terminating() {
    let server = Server::new();
    server.plant(
        "",
        "namespaces",
        &namespace("dying").with(json!({ "metadata": { "deletionTimestamp": "2030-01-01T00:00:00Z" } })),
    );
    let create = |namespace| server.create(&pod_group("g", 1).with(json!({ "metadata": { "namespace": namespace } })));
    create("missing").fails(404, "namespaces \"missing\" not found");
    assert_eq!(
        create("dying").fails(403, "being terminated")["details"]["causes"][0]["reason"],
        "NamespaceTerminating"
    );
}

#[test]
fn a_deleted_object_stays_until_its_last_finalizer_goes() {
    let server = Server::new();
    server.create(&pod_group("g", 1)).ok();
    server.call("DELETE", G, &json!({ "preconditions": { "uid": "other" } })).fails(409, "UID");
    let marked = server.call("DELETE", G, &json!({ "propagationPolicy": "Foreground" })).ok();
    assert_eq!(
        marked["metadata"]["finalizers"],
        json!(["scheduling.k8s.io/podgroup-protection", "foregroundDeletion"])
    );
    let finalizers = |list| server.patch("merge", G, json!({ "metadata": { "finalizers": list } }));
    finalizers(json!(["example.com/late"])).fails(422, "no new finalizers");
    finalizers(json!(["foregroundDeletion"])).ok();
    server.get(G).ok();
    finalizers(json!([])).ok();
    server.get(G).fails(404, "not found");
}

#[test]
fn a_client_cannot_delete_an_object_by_editing_it() {
    let server = Server::new();
    server.create(&pod_group("g", 1).with(json!({ "metadata": { "deletionGracePeriodSeconds": 0 } }))).ok();
    server
        .patch("merge", G, json!({ "metadata": { "finalizers": null, "deletionGracePeriodSeconds": 0 } }))
        .fails(422, "immutable");
}
