//! The same requests to Muster and to a CRD on kube-apiserver.

use muster_api::names::{PROTECTION_FINALIZER, SCHEDULING_GROUP};
use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, crd};
use serde_json::{Value, json};

/// Each case in which the two are meant to differ: why, Muster's code and the CRD's.
const INTENDED: [(&str, u16, u16); 6] = [
    // Built-in kinds are decoded into types, and a CRD is validated against a schema.
    ("create: wrong type", 400, 422),
    // A built-in kind takes these from the URL.
    ("create: no kind", 201, 400),
    // Only built-in kinds have it.
    ("patch: strategic", 200, 415),
    // A built-in kind has no such route.
    ("create: at a name", 405, 201),
    // A mistake in the request is the client's, not an internal error.
    ("create: with a resourceVersion", 400, 500),
    // An apply follows fieldValidation, as every other write does.
    ("apply: unknown field", 200, 500),
];

const APPLY: &str = "application/apply-patch+yaml";

struct Case {
    name: &'static str,
    method: &'static str,
    /// Follows the collection's path. `$rv` stands for the current resourceVersion of `g`, here and in the body.
    path: &'static str,
    content_type: Option<&'static str>,
    body: String,
}

fn case(name: &'static str, request: &'static str, body: impl ToString) -> Case {
    let mut words = request.split(' ');
    let (method, path) = (words.next().unwrap(), words.next().unwrap_or_default());
    Case { name, method, path, content_type: words.next(), body: body.to_string() }
}

/// It has the finalizer that Muster would add, so that both sides delete alike.
fn group(name: &str, min_count: usize) -> Value {
    pod_group(name, min_count).with(metadata(json!({ "finalizers": [PROTECTION_FINALIZER] })))
}

fn metadata(fields: Value) -> Value {
    json!({ "metadata": fields })
}

fn creates() -> Vec<Case> {
    let with = |fields| group("x", 1).with(metadata(fields));
    let odd = group("odd", 1).with(json!({ "spec": { "colour": "red" } }));
    vec![
        case("create", "POST", group("g", 2).with(metadata(json!({ "labels": { "team": "ml" } })))),
        case("create: again", "POST", group("g", 2)),
        case("create: another", "POST", group("h", 2)),
        case("create: dry run", "POST ?dryRun=All", group("dry", 2)),
        case("create: dry run of a name in use", "POST ?dryRun=All", group("g", 2)),
        case("create: bad dry run", "POST ?dryRun=Some", group("dry", 2)),
        case("create: generateName", "POST ?dryRun=All", group("", 1).with(metadata(json!({ "generateName": "x-" })))),
        case("create: no name", "POST", group("", 1)),
        case("create: bad name", "POST", group("Bad_Name", 1)),
        case("create: bad label", "POST", with(json!({ "labels": { "a b": "c" } }))),
        case("create: huge annotation", "POST", with(json!({ "annotations": { "a": "x".repeat(300_000) } }))),
        case(
            "create: owner without a UID",
            "POST",
            with(json!({ "ownerReferences": [{ "apiVersion": "v1", "kind": "A", "name": "a" }] })),
        ),
        case("create: other namespace", "POST", with(json!({ "namespace": "kube-system" }))),
        case("create: with a resourceVersion", "POST", with(json!({ "resourceVersion": "5" }))),
        case("create: invalid", "POST", group("x", 0)),
        case("create: wrong type", "POST", group("x", 1).with(json!({ "spec": { "priority": "high" } }))),
        case("create: other version", "POST", group("x", 1).with(json!({ "apiVersion": "v1" }))),
        case("create: no kind", "POST ?dryRun=All", group("x", 1).with(json!({ "kind": null }))),
        case("create: unknown field", "POST", &odd),
        case("create: unknown field, strictly", "POST ?fieldValidation=Strict", &odd),
        case("create: bad fieldValidation", "POST ?fieldValidation=Maybe", &odd),
        case("create: cut short", "POST", "{\"kind\": "),
        case("create: YAML", "POST ?dryRun=All application/yaml", group("x", 1)),
        case("create: unknown format", "POST  text/plain", group("x", 1)),
        case("create: too large", "POST", " ".repeat(4 << 20)),
        case("create: at a name", "POST /x?dryRun=All", group("x", 1)),
    ]
}

fn reads() -> Vec<Case> {
    [
        ("get", "GET /g"),
        ("get: status", "GET /g/status"),
        ("get: missing", "GET /missing"),
        ("get: unknown subresource", "GET /g/scale"),
        ("list", "GET"),
        ("list: page", "GET ?limit=2"),
        ("list: by label", "GET ?labelSelector=team+in+(ml,web)"),
        ("list: by absent label", "GET ?labelSelector=!team"),
        ("list: by name", "GET ?fieldSelector=metadata.name%3Dh"),
        ("list: by other names", "GET ?fieldSelector=metadata.name!%3Dh"),
        ("list: bad label selector", "GET ?labelSelector=a+b"),
        ("list: unknown field selector", "GET ?fieldSelector=spec.priority%3D0"),
        ("list: bad token", "GET ?continue=nonsense"),
        ("list: bad limit", "GET ?limit=many"),
        ("list: exactly then", "GET ?resourceVersion=$rv&resourceVersionMatch=Exact"),
        ("list: match without a version", "GET ?resourceVersionMatch=Exact"),
        ("list: from the future", "GET ?resourceVersion=99999999&resourceVersionMatch=NotOlderThan"),
        ("list: unreadable resourceVersion", "GET ?resourceVersion=abc"),
        ("list: initial events", "GET ?sendInitialEvents=true"),
        ("watch: initial events without a match", "GET ?watch=1&sendInitialEvents=true"),
    ]
    .map(|(name, request)| case(name, request, ""))
    .into()
}

fn updates() -> Vec<Case> {
    let current =
        |size| group("g", size).with(metadata(json!({ "resourceVersion": "$rv", "labels": { "team": "ml" } })));
    let ready = json!({ "type": "Ready", "status": "True", "reason": "Yes", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z" });
    let status = json!({ "status": { "conditions": [ready] } });
    let applied = |size, labels| group("applied", size).with(metadata(json!({ "labels": labels })));
    vec![
        case("update", "PUT /g", current(3)),
        case("update: no change", "PUT /g", current(3)),
        case("update: stale", "PUT /g", current(4).with(metadata(json!({ "resourceVersion": "1" })))),
        case("update: no version", "PUT /g", group("g", 4)),
        case("update: other UID", "PUT /g", current(4).with(metadata(json!({ "uid": "other" })))),
        case("update: other name", "PUT /h", current(4)),
        case("update: missing", "PUT /missing", group("missing", 1)),
        case(
            "update: missing, with a UID",
            "PUT /missing",
            group("missing", 1).with(metadata(json!({ "uid": "other" }))),
        ),
        case("update: immutable", "PUT /g", current(3).with(json!({ "spec": { "priority": 1 } }))),
        case("update: status by the wrong door", "PUT /g", current(3).with(status.clone())),
        case("update: status", "PUT /g/status", current(9).with(status)),
        case("update: dry run", "PUT /g?dryRun=All", current(8)),
        case("patch: out of the selection", "PATCH /g", metadata(json!({ "labels": { "team": "web" } }))),
        case("patch: back in", "PATCH /g", metadata(json!({ "labels": { "team": "ml" } }))),
        case("patch: nothing", "PATCH /g", "{}"),
        case("patch: stale", "PATCH /g", metadata(json!({ "resourceVersion": "1", "labels": { "a": "b" } }))),
        case("patch: UID", "PATCH /g", metadata(json!({ "uid": "other" }))),
        case("patch: name", "PATCH /g", metadata(json!({ "name": "other" }))),
        case(
            "patch: server's fields",
            "PATCH /g",
            metadata(json!({ "generation": 50, "creationTimestamp": "2000-01-01T00:00:00Z" })),
        ),
        case("patch: deletionTimestamp", "PATCH /g", metadata(json!({ "deletionTimestamp": "2000-01-01T00:00:00Z" }))),
        case("patch: wrong type", "PATCH /g", json!({ "spec": { "priority": "high" } })),
        case(
            "patch: unknown field, strictly",
            "PATCH /g?fieldValidation=Strict",
            json!({ "spec": { "colour": "red" } }),
        ),
        case("patch: cut short", "PATCH /g", "{"),
        case("patch: missing", "PATCH /missing", "{}"),
        case("patch: forced", "PATCH /g?force=true", "{}"),
        case("patch: plain JSON", "PATCH /g application/json", "{}"),
        case("patch: strategic", "PATCH /g application/strategic-merge-patch+json", "{}"),
        case(
            "patch: JSON",
            "PATCH /g application/json-patch+json",
            json!([{ "op": "add", "path": "/metadata/labels/a", "value": "b" }]),
        ),
        case(
            "patch: failed test",
            "PATCH /g application/json-patch+json",
            json!([{ "op": "test", "path": "/kind", "value": "Pod" }]),
        ),
        case(
            "patch: no such path",
            "PATCH /g application/json-patch+json",
            json!([{ "op": "remove", "path": "/spec/none" }]),
        ),
        case("patch: not a list", "PATCH /g application/json-patch+json", "{}"),
    ]
    .into_iter()
    .chain(
        [
            case("apply: create", "PATCH /applied?fieldManager=a", applied(1, json!({ "x": "1", "y": "1" }))),
            case("apply: same", "PATCH /applied?fieldManager=a", applied(1, json!({ "x": "1", "y": "1" }))),
            case("apply: share", "PATCH /applied?fieldManager=b", applied(1, json!({ "x": "1" }))),
            case("apply: drop", "PATCH /applied?fieldManager=a", applied(1, json!({ "z": "1" }))),
            case("apply: conflict", "PATCH /applied?fieldManager=a", applied(2, json!({ "x": "2" }))),
            case("apply: force", "PATCH /applied?fieldManager=a&force=true", applied(2, json!({ "x": "2" }))),
            case("apply: no manager", "PATCH /applied", applied(2, json!({}))),
            case(
                "apply: no kind",
                "PATCH /applied?fieldManager=a",
                applied(2, json!({})).with(json!({ "kind": null })),
            ),
            case(
                "apply: managedFields",
                "PATCH /applied?fieldManager=a",
                applied(2, json!({})).with(metadata(json!({ "managedFields": [{}] }))),
            ),
            case(
                "apply: unknown field",
                "PATCH /applied?fieldManager=a&dryRun=All",
                applied(2, json!({})).with(json!({ "colour": 1 })),
            ),
            case("apply: status of nothing", "PATCH /missing/status?fieldManager=a", group("missing", 1)),
        ]
        .map(|case| Case { content_type: Some(APPLY), ..case }),
    )
    .collect()
}

fn deletes() -> Vec<Case> {
    let options = |fields| json!({ "apiVersion": "v1", "kind": "DeleteOptions" }).with(fields);
    let finalizers = |list| metadata(json!({ "finalizers": list }));
    vec![
        case("delete: missing", "DELETE /missing", ""),
        case("delete: other UID", "DELETE /g", options(json!({ "preconditions": { "uid": "other" } }))),
        case("delete: stale", "DELETE /g", options(json!({ "preconditions": { "resourceVersion": "1" } }))),
        case("delete: bad policy", "DELETE /g?propagationPolicy=Sideways", ""),
        case("delete: dry run", "DELETE /g", options(json!({ "dryRun": ["All"] }))),
        case("delete: status", "DELETE /g/status", ""),
        case("delete: foreground", "DELETE /g", options(json!({ "propagationPolicy": "Foreground" }))),
        case("delete: again", "DELETE /g", ""),
        case("delete: now orphaning", "DELETE /g?propagationPolicy=Orphan", ""),
        case("delete: in the old words", "DELETE /g?orphanDependents=false", ""),
        case("create: while being deleted", "POST", group("g", 1)),
        case("patch: a late finalizer", "PATCH /g", finalizers(json!([PROTECTION_FINALIZER, "example.com/late"]))),
        case("patch: the last finalizer", "PATCH /g", finalizers(json!(null))),
        case("get: gone", "GET /g", ""),
        case("patch: no finalizer", "PATCH /h", finalizers(json!(null))),
        case("delete: at once", "DELETE /h", ""),
        case("delete: collection", "DELETE ?labelSelector=x", ""),
        case("create: the end", "POST", group("end", 1).with(metadata(json!({ "labels": { "team": "ml" } })))),
    ]
}

/// What must be the same of an object, a list or a Status.
fn essence(body: &Value) -> Value {
    let metadata = &body["metadata"];
    match body["kind"].text() {
        "Status" => json!([body["status"], body["reason"]]),
        "PodGroupList" => {
            json!([
                body["items"].items().iter().map(essence).collect::<Value>(),
                !metadata["continue"].text().is_empty()
            ])
        }
        _ => {
            let appliers = metadata["managedFields"].items().iter().filter(|entry| entry["operation"] == "Apply");
            let mut appliers: Vec<_> =
                appliers.map(|entry| json!([entry["manager"], entry["fieldsV1"]]).to_string()).collect();
            appliers.sort();
            let name = metadata.get("generateName").unwrap_or(&metadata["name"]);
            let deleted = [!metadata["deletionTimestamp"].is_null(), metadata["deletionGracePeriodSeconds"] == 0];
            json!([
                name,
                metadata["labels"],
                metadata["generation"],
                metadata["finalizers"],
                deleted,
                appliers,
                body["spec"],
                body["status"]["conditions"]
            ])
        }
    }
}

/// The code, essence and number of warnings of each reply, and what two watches saw.
fn play(cluster: &Cluster, api_group: &str, cases: &[Case]) -> (Vec<(u16, Value)>, [Vec<Value>; 2]) {
    let collection = GROUPS.replace(SCHEDULING_GROUP, api_group);
    let watches = ["", "&labelSelector=team%3Dml"]
        .map(|selector| cluster.watch(&format!("{collection}?watch=1&resourceVersion=0{selector}"), &[]));
    let replies = cases.iter().map(|case| {
        let current = cluster.call("GET", &format!("{collection}/g"), &Value::Null).json();
        let fill = |text: &str| text.replace("$rv", current["metadata"]["resourceVersion"].text());
        let body = fill(&case.body).replace("scheduling.k8s.io/v1beta1", &format!("{api_group}/v1beta1"));
        let headers: Vec<_> = case.content_type.map(|it| ("content-type", it)).into_iter().collect();
        let reply = cluster.raw(case.method, &format!("{collection}{}", fill(case.path)), &headers, body);
        (reply.code, json!([essence(&reply.json()), reply.headers.get_all("warning").iter().count()]))
    });
    let replies = replies.collect();
    let events = watches.map(|watch| {
        let before_the_end = watch.take_while(|event| event["object"]["metadata"]["name"] != "end");
        before_the_end.map(|event| json!([event["type"], essence(&event["object"])])).collect()
    });
    (replies, events)
}

#[test]
fn muster_answers_as_kube_apiserver_does() {
    let cluster = Cluster::bare();
    // No dispatcher: it would release the finalizers.
    let _apiserver = cluster.apiserver("api", &[]);
    crd::install(&cluster);
    let cases: Vec<_> = [creates(), reads(), updates(), deletes()].into_iter().flatten().collect();
    let ((ours, our_events), (theirs, their_events)) =
        (play(&cluster, SCHEDULING_GROUP, &cases), play(&cluster, crd::GROUP, &cases));

    let mut surprises = Vec::new();
    for ((case, ours), theirs) in cases.iter().zip(ours).zip(theirs) {
        let as_intended = match INTENDED.iter().find(|(name, ..)| *name == case.name) {
            Some((_, our_code, their_code)) => (ours.0, theirs.0) == (*our_code, *their_code),
            None => ours == theirs,
        };
        if !as_intended {
            surprises
                .push(format!("{}\n  Muster: {} {}\n  CRD:    {} {}", case.name, ours.0, ours.1, theirs.0, theirs.1));
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    assert_eq!(our_events, their_events);
    assert_eq!(
        our_events[1].iter().filter(|event| event[0] == "DELETED").count(),
        2,
        "it left the selection, and then went"
    );
}
