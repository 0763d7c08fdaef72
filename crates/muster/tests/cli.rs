//! The binary, as far as it goes without a cluster.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Output};

fn muster(folder: &Path, args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_muster")).args(args).current_dir(folder).env_remove("RUST_LOG").output().unwrap()
}

#[track_caller]
fn assert_fails_in_one_line(output: &Output, cause: &str) {
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && text.lines().count() == 1 && text.contains(cause), "{text}");
}

#[test]
fn the_demo_places_two_gangs_and_then_the_third() {
    let folder = tempfile::tempdir().unwrap();
    let output = muster(folder.path(), &["demo"]);
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(text.contains("needs 3 pods in one rack; the best rack fits 2: nvidia.com/gpu"), "{text}");
    assert_eq!((text.matches("[tttttttt]").count(), text.matches("[ssssssss]").count()), (3, 3), "{text}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_busy_port_is_named() {
    let (folder, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap().to_string();
    for role in ["apiserver", "dispatcher"] {
        let output = muster(folder.path(), &[role, "--kubeconfig=none", "--data-dir=data", "--listen", &address]);
        assert_fails_in_one_line(&output, &format!("cannot listen on {address}: Address already in use"));
    }
}

#[tokio::test]
async fn a_locked_data_folder_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let _holder =
        muster_store::Location::Folder(folder.path().join("data/store")).open(Default::default()).await.unwrap();
    assert_fails_in_one_line(
        &muster(folder.path(), &["up", "--data-dir=data"]),
        "data/store is locked by another process",
    );
}

#[test]
fn an_unusable_cluster_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let up = || muster(folder.path(), &["up", "--kubeconfig=config", "--data-dir=data"]);
    assert_fails_in_one_line(&up(), "cannot use the kubeconfig config");

    let server = format!("https://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let authority = muster_pki::Authority::generate().unwrap();
    std::fs::write(
        folder.path().join("config"),
        muster_sandbox::kubeconfig([&server, authority.certificate()], ["", ""], "t"),
    )
    .unwrap();
    assert_fails_in_one_line(&up(), &format!("cannot reach the cluster at {server}: Connection refused"));
}

#[test]
fn a_configuration_is_printed_whole_or_its_mistake_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let printed = String::from_utf8(muster(folder.path(), &["config"]).stdout).unwrap();
    assert!(printed.contains("leaseDuration: 15s"), "{printed}");
    std::fs::write(folder.path().join("c.yaml"), printed.replace("Best", "Worst")).unwrap();
    for command in ["config", "up"] {
        let output = muster(folder.path(), &[command, "--config=c.yaml"]);
        assert_fails_in_one_line(&output, "c.yaml: defaultProfile.candidatesSelectPolicy: unknown variant `Worst`");
    }
}
