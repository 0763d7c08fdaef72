//! The dashboard, in headless Chromium.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use muster_e2e::gateway::announced;
use muster_e2e::objects::*;
use muster_e2e::{Cluster, output, wait_for};
use serde_json::json;

use crate::gateway::let_guest;

/// The page's HTML, once its script has made it contain these words.
#[track_caller]
pub fn page(url: &str, awaited: &str) -> String {
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --no-proxy-server --virtual-time-budget=1500 --dump-dom";
    wait_for(awaited, || {
        let (profile, mut command) = (tempfile::tempdir().unwrap(), Command::new("chromium"));
        command.args(flags.split_whitespace()).arg(format!("--user-data-dir={}", profile.path().display()));
        command.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        // It does not start as root otherwise.
        command.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        Some(output(command.arg(url), "").unwrap()).filter(|html| html.contains(awaited))
    })
}

#[test]
fn a_viewer_sees_what_its_token_may_read_and_users_text_stays_text() {
    let cluster = Cluster::with_muster();
    let_guest(&cluster, "mine", &["get", "list"]);
    let markup = labelled("kueue.x-k8s.io/pod-group-name", "g")
        .with(annotated("kueue.x-k8s.io/pod-group-total-count", "<i id=x>"));
    let in_mine = |pod: serde_json::Value| pod.with(json!({ "metadata": { "namespace": "mine" } }));
    cluster.add([rack("a", 2), gang("secret", 2)].concat());
    cluster.binds("secret", 2);
    cluster.add([in_mine(pod("odd", 1).with(markup)), in_mine(pod("late", 8))]);

    let url = announced(&cluster.processes[2], "token of the cluster: ");
    let signed_out = page(&url, "<form id=\"enter\" class=\"card\">");
    assert!(signed_out.contains("<main></main>"));
    let admin = page(&format!("{url}#token={}", cluster.token), "&lt;i id=x&gt;");
    assert!(
        ["A map of 2 nodes", "default/secret", "shard-1"].iter().all(|words| admin.contains(words))
            && !admin.contains("<i id")
    );

    let as_guest = |route: &str, awaited| page(&format!("{url}#token={}&{route}", cluster.guest_token), awaited);
    let overview = as_guest("", "mine/late");
    let explanation = as_guest("namespace=mine&name=late", "What holds the room");
    assert!([overview, explanation].iter().all(|html| !html.contains("secret") && !html.contains("shard-1")));
    assert!(as_guest("namespace=default&name=secret", "is forbidden").contains("<main></main>"));
}
