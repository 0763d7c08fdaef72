use super::*;

fn names(list: &Value) -> Vec<&str> {
    list["items"].items().iter().map(|item| item["metadata"]["name"].text()).collect()
}

fn kinds(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["type"].text()).collect()
}

#[test]
fn pages_come_from_one_snapshot() {
    let server = Server::new();
    for name in ["a", "c", "g"] {
        server.create(&pod_group(name, 1)).ok();
    }
    let first = server.get(&format!("{GROUPS}?limit=1")).ok();
    assert_eq!((names(&first), &first["metadata"]["remainingItemCount"]), (vec!["a"], &json!(2)));
    server.create(&pod_group("b", 1)).ok();
    server.label(G, json!({ "late": "yes" }));

    let rest = server.get(&format!("{GROUPS}?continue={}", first["metadata"]["continue"].text())).ok();
    assert_eq!((names(&rest), &rest["items"][1]["metadata"]["labels"]), (vec!["c", "g"], &Value::Null));
    assert_eq!(rest["metadata"], json!({ "resourceVersion": first["metadata"]["resourceVersion"] }));
}

#[test]
fn a_continue_token_opens_no_other_namespace() {
    let server = Server::new();
    server.plant("", "namespaces", &namespace("other"));
    for name in ["a", "b"] {
        server.create(&pod_group(name, 1)).ok();
    }
    let token = server.get(&format!("{GROUPS}?limit=1")).ok()["metadata"]["continue"].take();
    assert!(
        names(&server.get(&format!("{}?continue={}", GROUPS.replace("default", "other"), token.text())).ok())
            .is_empty()
    );
}

#[test]
fn a_long_list_is_whole_in_every_form() {
    let server = Server::new();
    for index in 0..150 {
        server.create(&pod_group(&format!("g{index}"), 1)).ok();
    }
    let list = |path: &str, form: &str| {
        server.raw("GET", path, &[("accept", &format!("application/json;as={form};g=meta.k8s.io;v=v1"))], "").ok()
    };
    assert_eq!(names(&server.get(&GROUPS.replace("v1beta1", "v1alpha2")).ok()).len(), 150);
    let partial = list(GROUPS, "PartialObjectMetadataList");
    assert_eq!(
        (partial["kind"].text(), names(&partial).len(), &partial["items"][0]["spec"]),
        ("PartialObjectMetadataList", 150, &Value::Null)
    );
    assert_eq!(
        list(GROUPS, "Table")["rows"][149]["cells"].items()[..4],
        [json!("g99"), json!("Gang"), json!("<none>"), json!("Pending")]
    );
    server.raw("GET", GROUPS, &[("accept", "text/html")], "").fails(406, "media types");
}

#[test]
fn an_object_enters_and_leaves_a_selection() {
    let server = Server::new();
    let start = server.create(&pod_group("g", 1)).ok()["metadata"]["resourceVersion"].take();
    server.label(G, json!({ "team": "ml" }));
    server.label(G, json!({ "other": "x" }));
    let last = server.label(G, json!({ "team": "web" }));
    let mut watch = server
        .open("GET", &format!("{GROUPS}?watch=1&labelSelector=team%3Dml&resourceVersion={}", start.text()), &[], "")
        .into_body();
    let events = server.events(&mut watch);
    assert_eq!(kinds(&events), ["ADDED", "MODIFIED", "DELETED"]);
    let gone = &events[2]["object"]["metadata"];
    assert_eq!((gone["labels"]["team"].text(), &gone["resourceVersion"]), ("ml", &last["metadata"]["resourceVersion"]));
}

#[test]
fn a_streaming_list_always_says_where_its_initial_events_end() {
    let server = Server::new();
    let path =
        format!("{GROUPS}?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true");
    for count in 0..3 {
        for (accept, kind) in [
            ("application/json", "PodGroup"),
            ("application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1", "PartialObjectMetadata"),
        ] {
            let events = server.events(&mut server.open("GET", &path, &[("accept", accept)], "").into_body());
            assert_eq!(kinds(&events), [vec!["ADDED"; count], vec!["BOOKMARK"]].concat());
            let metadata = json!({ "resourceVersion": server.api.store.revision().to_string(), "annotations": { "k8s.io/initial-events-end": "true" } });
            assert_eq!(
                (events[count]["object"]["kind"].text(), &events[count]["object"]["metadata"]),
                (kind, &metadata)
            );
        }
        server.create(&pod_group(&format!("g{count}"), 1)).ok();
    }
}

#[test]
fn a_quiet_watch_gets_bookmarks_until_its_timeout() {
    let server = Server::new();
    server.runtime.block_on(async { tokio::time::pause() });
    let mut watch =
        server.open("GET", &format!("{GROUPS}?watch=1&allowWatchBookmarks=1&timeoutSeconds=70"), &[], "").into_body();
    let events: Vec<_> = std::iter::from_fn(|| server.events(&mut watch).pop()).collect();
    assert_eq!(kinds(&events), ["BOOKMARK"; 3]);
}

#[test]
fn whoever_falls_behind_the_history_gets_410() {
    let server = Server::with(Limits { history_bytes: 4000 });
    for name in ["a", "g"] {
        server.create(&pod_group(name, 1)).ok();
    }
    let page = server.get(&format!("{GROUPS}?limit=1")).ok()["metadata"].take();
    let mut unread = server
        .open("GET", &format!("{GROUPS}?watch=1&resourceVersion={}", page["resourceVersion"].text()), &[], "")
        .into_body();
    (0..20).for_each(|round| drop(server.label(G, json!({ "round": round.to_string() }))));

    let events = server.events(&mut unread);
    assert_eq!((kinds(&events), &events[0]["object"]["code"]), (vec!["ERROR"], &json!(410)));
    assert!(server.events(&mut unread).is_empty());
    let expired = server.get(&format!("{GROUPS}?continue={}", page["continue"].text())).fails(410, "too old");
    assert_eq!(
        names(&server.get(&format!("{GROUPS}?continue={}", expired["metadata"]["continue"].text())).ok()),
        ["g"]
    );
}

#[test]
fn discovery_answers_in_the_form_that_it_says() {
    let server = Server::new();
    let aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
    for (accept, content_type, kind) in [
        (format!("{aggregated},application/json"), aggregated, "APIGroupDiscoveryList"),
        (aggregated.replace("v2", "v2beta1") + ",application/json", "application/json", "APIGroupList"),
    ] {
        assert_eq!(server.open("GET", "/apis", &[("accept", &accept)], "").headers()["content-type"], content_type);
        assert_eq!(server.raw("GET", "/apis", &[("accept", &accept)], "").ok()["kind"], kind);
    }
    let etag = server.open("GET", "/openapi/v2", &[], "").headers()["etag"].clone();
    assert_eq!(server.open("GET", "/openapi/v2", &[("if-none-match", etag.to_str().unwrap())], "").status(), 304);
}

#[test]
fn every_field_has_a_description_and_the_workload_api_has_its_protobuf_numbers() {
    for kind in muster_api::kinds() {
        for field in kind.versions.iter().flat_map(|version| &version.schema.structs).flat_map(|it| &it.fields) {
            assert!(
                !field.description.is_empty() && (field.tag.is_some() || kind.group != "scheduling.k8s.io"),
                "{}.{}",
                kind.name,
                field.name
            );
        }
    }
}
