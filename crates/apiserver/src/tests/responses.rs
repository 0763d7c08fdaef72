use http::StatusCode;

use super::*;
use crate::handler::respond;

#[test]
fn the_probes_fail_once_the_disk_has() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = Server::new();
    server.api.store = Store::open(folder.path(), Limits::default()).unwrap();
    let probe = |path| {
        let (head, body) = server.open("GET", path, &[], "").into_parts();
        (head.status.as_u16(), server.runtime.block_on(body.collect()).unwrap().to_bytes())
    };
    assert_eq!(probe("/livez"), (200, "ok".into()));

    std::fs::remove_dir_all(folder.path().join("blobs")).unwrap();
    let failure = server.runtime.block_on(server.api.store.write("k", None, Some(Vec::new()))).unwrap_err();
    for path in ["/healthz", "/livez", "/readyz"] {
        assert_eq!(probe(path), (500, failure.to_string().into()));
    }
}

#[tokio::test]
async fn a_large_response_goes_out_whole_in_chunks() {
    let whole: Vec<u8> = (0..(1 << 20) + 5).map(|index| (index % 251) as u8).collect();
    let (mut body, mut chunks) = (respond(StatusCode::OK, "text/plain", whole.clone()).into_body(), Vec::new());
    while let Some(frame) = body.frame().await {
        chunks.push(frame.unwrap().into_data().unwrap());
    }
    assert_eq!(chunks.len(), 17);
    assert!(chunks.concat() == whole);
}
