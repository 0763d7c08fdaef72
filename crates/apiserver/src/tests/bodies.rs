use prost::encoding::{WireType, encode_key, encode_varint};

use super::*;
use crate::codec;

const MANIFEST: &str = "\
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata:
  name: g
  labels: {team: ml}
  annotations: {team: ml}
spec:
  schedulingPolicy:
    gang:
      minCount: 2
";

fn post(server: &Server, query: &str, media_type: &str, body: impl Into<Bytes>) -> Reply {
    server.raw(
        "POST",
        &format!("{GROUPS}?dryRun=All&{query}"),
        &[("content-type", &format!("application/{media_type}"))],
        body,
    )
}

#[test]
fn manifests_as_people_save_them_read_like_clean_ones() {
    let clean = codec::yaml(MANIFEST.as_bytes()).unwrap();
    let anchored = MANIFEST.replace("labels: {team: ml}", "labels: &mine {team: ml}");
    for variant in [
        MANIFEST.replace('\n', "\r\n"),
        format!("\u{feff}{MANIFEST}"),
        format!("# a gang\n---\n{}", MANIFEST.replace("minCount: 2", "minCount: 2  # both")),
        format!("{MANIFEST}---\n"),
        anchored.replace("annotations: {team: ml}", "annotations: *mine"),
        anchored.replace("annotations: {team: ml}", "annotations: {<<: *mine}"),
        clean.value.to_string(),
    ] {
        assert_eq!(codec::yaml(variant.as_bytes()).unwrap(), clean, "{variant}");
    }
    assert_eq!(codec::json(format!("\u{feff}{:#}", clean.value).replace('\n', "\r\n").as_bytes()).unwrap(), clean);
    assert!(
        codec::yaml(format!("{MANIFEST}---\n{MANIFEST}").as_bytes()).is_err(),
        "a second object must not be dropped in silence"
    );
}

#[test]
fn unknown_and_repeated_fields_are_dealt_with_as_asked() {
    let server = Server::new();
    let json = r#"{"metadata": {"name": "x", "name": "g"}, "spec": {"schedulingPolicy": {"basic": {}}, "colour": 1}}"#;
    for media_type in ["json", "yaml"] {
        let warned = post(&server, "", media_type, json);
        assert_eq!(
            warned.warnings,
            [r#"299 - "duplicate field \"metadata.name\"""#, r#"299 - "unknown field \"spec.colour\"""#]
        );
        assert_eq!((warned.body["metadata"]["name"].text(), &warned.body["spec"]["colour"]), ("g", &Value::Null));
        assert!(post(&server, "fieldValidation=Ignore", media_type, json).warnings.is_empty());
        post(&server, "fieldValidation=Strict", media_type, json).fails(400, "unknown field \"spec.colour\"");
    }
}

#[test]
fn bodies_past_the_limits_are_refused() {
    let server = Server::new();
    post(&server, "", "json", vec![b' '; codec::MOST_BYTES + 1]).fails(413, "limit is 3145728");
    post(&server, "", "json", "[".repeat(100_000)).fails(400, "nested more than 64");
    post(&server, "", "yaml", "[".repeat(100_000)).fails(400, "YAML");
    post(&server, "", "json", format!("[{}0]", "0,".repeat(codec::MOST_VALUES))).fails(400, "more than 250000 values");
    post(&server, "", "xml", "<a/>").fails(415, "application/yaml");

    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    post(&server, "", "yaml", format!("a0: &a0 x\n{}", (1..12).map(level).collect::<String>())).fails(400, "YAML");
    post(&server, "", "yaml", format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), ["*a"; 1000].join(",")))
        .fails(400, "YAML");
}

fn field(tag: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut bytes);
    encode_varint(content.len() as u64, &mut bytes);
    [&bytes, content].concat()
}

fn number(tag: u32, value: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(tag, WireType::Varint, &mut bytes);
    encode_varint(value as u64, &mut bytes);
    bytes
}

fn envelope(kind: &str, object: &[u8]) -> Vec<u8> {
    let type_meta = [field(1, b"scheduling.k8s.io/v1beta1"), field(2, kind.as_bytes())].concat();
    [b"k8s\0".to_vec(), field(1, &type_meta), field(2, object), field(3, b""), field(4, b"")].concat()
}

#[test]
fn protobuf_is_read_as_go_writes_it() {
    let label = field(11, &[field(1, b"team"), field(2, b"ml")].concat());
    let metadata = [field(1, b"g"), field(2, b""), number(7, 0), field(8, b""), label, number(99, 1)].concat();
    let spec = [field(3, &field(1, b"")), field(7, b""), number(8, -5)].concat();
    let body = envelope("PodGroup", &[field(1, &metadata), field(2, &spec)].concat());
    let expected = json!({
        "apiVersion": "scheduling.k8s.io/v1beta1", "kind": "PodGroup", "metadata": { "name": "g", "labels": { "team": "ml" } },
        "spec": { "schedulingPolicy": { "basic": {} }, "priority": -5 },
    });
    let schema = &muster_api::scheduling::pod_group().versions[0].schema;
    assert_eq!(codec::protobuf(&body, schema).unwrap().value, expected);
    assert!(codec::protobuf(&body[..body.len() - 8], schema).is_err());
}

#[test]
fn delete_options_come_as_protobuf_too() {
    let server = Server::new();
    server.create(&pod_group("g", 1)).ok();
    let delete = |options: Vec<u8>| {
        server.raw("DELETE", G, &[("content-type", codec::PROTOBUF)], envelope("DeleteOptions", &options))
    };
    delete(field(2, &field(1, b"other"))).fails(409, "UID in the precondition (other)");
    assert_eq!(delete(field(4, b"Orphan")).ok()["metadata"]["finalizers"][1], "orphan");
}

#[test]
fn protobuf_cannot_nest_without_end() {
    let templates = (0..2000).fold(Vec::new(), |inner, _| field(9, &inner));
    let schema = &muster_api::scheduling::workload().versions[0].schema;
    let error = codec::protobuf(&envelope("Workload", &field(2, &field(3, &templates))), schema).unwrap_err();
    assert!(error.to_string().contains("nested more than 64"), "{error}");
}
