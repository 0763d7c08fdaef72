//! What the API server has acknowledged, it keeps.

use std::collections::BTreeMap;
use std::fs::File;
use std::process::Command;
use std::time::Duration;

use muster_e2e::objects::*;
use muster_e2e::{Api, Cluster, Etcd, Lenient, Process, free_port, muster, output, until};
use serde_json::{Value, json};

/// Runs an API server with the data folder `api`, as the last argument of a command.
fn serve_under(cluster: &Cluster, wrapper: &[&str]) -> (Process, Api) {
    let port = free_port();
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(muster(&[]).get_program());
    command.args(["apiserver", "--kubeconfig=kubeconfig", "--data-dir=api", &format!("--listen=127.0.0.1:{port}")]);
    let process = Process::start(cluster.folder(), "api", &mut command);
    until("it serves", || process.log().contains("serving"));
    (process, cluster.connect_directly("api", port, &json!({ "token": cluster.token })))
}

fn padded(name: &str, bytes: usize) -> Value {
    pod_group(name, 1).with(annotated("padding", &"x".repeat(bytes)))
}

/// Each group's UID.
fn uids(api: &Api) -> BTreeMap<String, String> {
    api.list(GROUPS)
        .iter()
        .map(|it| (it["metadata"]["name"].text().into(), it["metadata"]["uid"].text().into()))
        .collect()
}

#[test]
fn two_hundred_kills_under_writes_lose_nothing() {
    let (cluster, mut random) = (Cluster::bare(), fastrand::Rng::with_seed(1));
    let (mut process, port) = cluster.apiserver("api", &[]);
    let api = cluster.connect_directly("api", port, &json!({ "token": cluster.token }));
    let names = Vec::from_iter((0..8).map(|writer| format!("w{writer}")));
    // Some values are large enough for sled to keep them in files of their own.
    api.add(names.iter().zip([0, 0, 0, 0, 100, 1000, 10_000, 100_000]).map(|(name, bytes)| padded(name, bytes)));
    let count = |group: &Value| group["metadata"]["labels"]["count"].text().parse().unwrap_or(0_u64);
    let mut total = 0;
    for round in 0..200 {
        let write = |name: &String| {
            let (path, mut acknowledged) = (format!("{GROUPS}/{name}"), None);
            let patch = |count: u64| api.call("PATCH", &path, &labelled("count", &count.to_string())).json();
            while let reply @ 1.. = count(&patch(acknowledged.unwrap_or(round * 1_000_000) + 1)) {
                acknowledged = Some(reply);
            }
            acknowledged
        };
        let acknowledged: Vec<_> = std::thread::scope(|scope| {
            let writers: Vec<_> = names.iter().map(|name| scope.spawn(|| write(name))).collect();
            std::thread::sleep(Duration::from_millis(random.u64(40..120)));
            process.kill();
            writers.into_iter().map(|writer| writer.join().unwrap()).collect()
        });
        process = cluster.run(
            "api",
            &["apiserver", "--kubeconfig=kubeconfig", "--data-dir=api", &format!("--listen=127.0.0.1:{port}")],
        );
        until("it serves again", || api.code(&format!("{GROUPS}/w0")) == 200);
        for (name, last) in names.iter().zip(acknowledged).filter_map(|(name, last)| Some((name, last?))) {
            // One more may have been stored, with no reply.
            let stored = count(&api.get(&format!("{GROUPS}/{name}")));
            assert!((last..=last + 1).contains(&stored), "round {round}: {name} has {stored}, after {last}");
            total += last % 1_000_000;
        }
    }
    println!("{total} acknowledged writes survived 200 kills");
    assert!(total > 200);
}

#[test]
fn the_sync_comes_between_the_write_and_the_reply() {
    let cluster = Cluster::bare();
    let calls = "trace=pwrite64,fdatasync,write,writev,sendto,sendmsg";
    let (_process, api) = serve_under(&cluster, &["strace", "-D", "-f", "-yy", "-s4096", "-o", "trace", "-e", calls]);
    api.create(&pod_group("warm", 1));
    api.create(&pod_group("remembered", 1));
    let trace = || std::fs::read_to_string(cluster.path("trace")).unwrap();
    // A reply is a record of several hundred bytes, on a connection that the server accepted.
    let port = cluster.get(&format!("{API_SERVICES}/v1alpha1.muster.sh"))["spec"]["service"]["port"].take();
    let is_reply = |line: &&str| line.contains(&format!("<TCP:[127.0.0.1:{port}->")) && line.len() > 1000;
    let after_write = || trace().split_once("/remembered").map(|(_, after)| after.to_owned()).unwrap_or_default();
    until("the reply is traced", || after_write().lines().any(|line| is_reply(&line)));
    let before_reply = after_write().lines().take_while(|line| !is_reply(line)).collect::<Vec<_>>().join("\n");
    let sync =
        before_reply.split_once("/store/db>").map(|_| &before_reply).filter(|calls| calls.contains("fdatasync("));
    let is_synced = |line: &str| line.contains("fdatasync") && line.ends_with("= 0");
    assert!(sync.is_some_and(|calls| calls.lines().any(is_synced)), "{before_reply}");
}

#[test]
fn a_full_disk_refuses_writes_until_there_is_room_again() {
    let cluster = Cluster::bare();
    let mount = r#"mkdir -p api/store && mount -t tmpfs -o size=64m tmpfs api/store && exec "$@""#;
    let (process, api) = serve_under(&cluster, &["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]);
    api.create(&pod_group("before", 1));
    let ballast = format!("/proc/{}/cwd/api/store/ballast", process.id());
    std::io::copy(&mut std::io::repeat(1), &mut File::create(&ballast).unwrap()).unwrap_err();

    let refusal = cluster.call("POST", GROUPS, &pod_group("during", 1));
    assert_eq!((refusal.code, refusal.json()["message"].text()), (507, "the store has no room left"));
    assert!(uids(&api).keys().eq(["before"]));
    let ballast = File::options().write(true).open(ballast).unwrap();
    ballast.set_len(48 << 20).unwrap();
    assert_eq!(api.call("POST", GROUPS, &pod_group("during", 1)).code, 507);
    api.patch(&format!("{GROUPS}/before"), &labelled("still", "changeable"));
    ballast.set_len(0).unwrap();
    api.create(&padded("after", 100_000));
    assert!(uids(&api).keys().eq(["after", "before"]));
}

#[test]
fn a_lost_store_stops_start_up_and_backups_move_it_to_etcd_and_back() {
    let mut cluster = Cluster::bare();
    let mut up = cluster.up("api");
    cluster.start_controllers("garbagecollector");
    cluster.add([rack("a", 2), gang("runs", 2), gang("waits", 2)].concat());
    let (running, groups) = (cluster.binds("", 2).len(), uids(&cluster));
    let run = |args: &str| output(muster(&args.split(' ').collect::<Vec<_>>()).current_dir(cluster.folder()), "");
    run("backup first.bak --kubeconfig=kubeconfig").unwrap();
    let lost = cluster.create(&pod_group("lost", 1))["metadata"]["resourceVersion"].take();
    up.kill();
    std::fs::rename(cluster.path("api/store"), cluster.path("earlier")).unwrap();
    assert!(run("up --kubeconfig=kubeconfig --data-dir=api").unwrap_err().contains("`muster restore`"));

    let etcd = Etcd::start("");
    let on_etcd = format!("--etcd={} --etcd-tls={}", etcd.url, etcd.client_tls().display());
    run(&format!("restore first.bak {on_etcd}")).unwrap();
    assert!(run(&format!("restore first.bak {on_etcd}")).unwrap_err().contains("give --replace"));
    run(&format!("backup second.bak {on_etcd}")).unwrap();
    run("restore second.bak --data-dir=api").unwrap();
    let mut up = cluster.up("api");
    assert_eq!((uids(&cluster), cluster.placed("").len()), (groups, running));
    let first = cluster.watch(&format!("{GROUPS}?watch=1&resourceVersion={}", lost.text()), &[]).next().unwrap();
    assert_eq!(first["object"]["code"], 410);
    cluster.placed("").keys().for_each(|pod| cluster.finish(pod, "Succeeded"));
    cluster.binds("", 4);

    up.kill();
    std::fs::remove_dir_all(cluster.path("api/store")).unwrap();
    std::fs::rename(cluster.path("earlier"), cluster.path("api/store")).unwrap();
    assert!(run("up --kubeconfig=kubeconfig --data-dir=api").unwrap_err().contains("an earlier copy"));
}
