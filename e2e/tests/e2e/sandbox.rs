//! The sandbox, through the real kubectl.

use std::os::unix::fs::PermissionsExt;

use muster_e2e::gateway::announced;
use muster_e2e::objects::*;
use muster_e2e::{Api, Lenient, Process, kubectl, muster, output, until};
use serde_json::{Value, json};

const RUN_FOR: &str = "sandbox.muster.sh/run-for";
const EXIT_CODE: &str = "sandbox.muster.sh/exit-code";

struct Sandbox {
    process: Process,
    api: Api,
    folder: tempfile::TempDir,
}

impl Sandbox {
    fn start() -> Self {
        Self::start_in(tempfile::tempdir().unwrap())
    }

    fn start_in(folder: tempfile::TempDir) -> Self {
        let kubeconfig = folder.path().join("data/kubeconfig");
        let _ = std::fs::remove_file(&kubeconfig);
        let process = Process::start(folder.path(), "muster", &mut muster(&["up", "--data-dir=data"]));
        until("the sandbox is up", || kubeconfig.exists());
        assert_eq!(kubeconfig.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        Self { process, api: Api::new(&std::fs::read_to_string(kubeconfig).unwrap()), folder }
    }

    #[track_caller]
    fn feed(&self, args: &str, stdin: &str) -> String {
        kubectl(&self.folder.path().join("data/kubeconfig"), args, stdin).unwrap()
    }

    #[track_caller]
    fn kubectl(&self, args: &str) -> String {
        self.feed(args, "")
    }
}

#[test]
fn the_example_runs_to_its_end() {
    let sandbox = Sandbox::start();
    let example = include_str!("../../../deploy/examples/gang.yaml").replace("run-for: 60s", "run-for: 3s");
    sandbox.feed("apply -f -", &example);
    sandbox.kubectl("wait podgroup/train --for=condition=PodGroupInitiallyScheduled");
    sandbox.kubectl("wait pods --all --for=jsonpath={.status.phase}=Succeeded");
    assert!(sandbox.kubectl("get pods -o wide").contains("r0-n2"));
    assert!(sandbox.kubectl("get podgroups").contains("Scheduled"));
    sandbox.feed("delete -f -", &example);
    assert!(sandbox.api.list(GROUPS).is_empty());
}

#[test]
fn kubectl_manages_the_core_kinds() {
    let sandbox = Sandbox::start();
    sandbox.kubectl("create namespace team");
    sandbox.kubectl("create priorityclass high --value=10");
    let first = pod("p", 8).with(json!({ "metadata": { "namespace": "team" }, "spec": { "nodeSelector": { HOST: "extra" }, "terminationGracePeriodSeconds": 30 } }));
    sandbox.feed(
        "apply -f -",
        &json!({ "apiVersion": "v1", "kind": "List", "items": [node("extra", 8), first] }).to_string(),
    );
    sandbox.kubectl("-n team wait pod/p --for=condition=Ready");

    let mut second = first.clone();
    second["spec"]["containers"][0]["image"] = "newer".into();
    assert!(sandbox.feed("apply -f -", &second.to_string()).contains("configured"));
    assert!(sandbox.feed("apply -f -", &second.to_string()).contains("unchanged"));
    sandbox.feed("apply --server-side -f -", &second.to_string());
    assert!(sandbox.kubectl("-n team describe pod p").contains("newer"));
    assert!(sandbox.kubectl("describe node extra").contains("Non-terminated Pods:"));
    assert!(sandbox.kubectl("describe namespace team").contains("Active"));
    assert!(sandbox.kubectl("explain pod.spec.schedulerName").contains("string"));

    sandbox.kubectl("cordon extra");
    sandbox.kubectl("taint node extra team=a:NoSchedule");
    assert!(sandbox.kubectl("get nodes -o wide").contains("SchedulingDisabled"));
    sandbox.kubectl("delete namespace team");
    sandbox.kubectl("delete node extra");
    assert!(sandbox.kubectl("get pods -A").contains("No resources found"));
}

#[test]
fn a_malformed_pod_or_node_is_refused_and_a_crash_loses_nothing() {
    let mut sandbox = Sandbox::start();
    let odd_node = node("odd", 8).with(json!({ "status": { "allocatable": { "cpu": "plenty" } } }));
    for odd in [odd_node, pod("odd", 0).with(json!({ "spec": { "containers": [container("main", "lots", 0)] } }))] {
        let reply = sandbox.api.call("POST", &collection(&odd), &odd);
        assert!(reply.code == 422 && reply.json()["message"].to_string().contains("cpu"), "{reply:?}");
    }
    sandbox.api.add(gang("g", 4));
    let nodes = sandbox.api.binds("g", 4);

    sandbox.process.kill();
    let sandbox = Sandbox::start_in(sandbox.folder);
    assert_eq!(sandbox.api.binds("g", 4), nodes);
}

#[test]
fn policies_and_triggers_work_there_too() {
    use crate::policies::{is_steered, ml_pod, pool, to_the_pool};
    let sandbox = Sandbox::start();
    sandbox.api.add([pool(), to_the_pool(), trigger("s", "Schedule")]);
    sandbox.api.admitted(&ml_pod("p"), is_steered);
    sandbox.api.add([ml_pod("p").with(in_set("s"))]);
    assert_eq!(sandbox.api.binds("p", 1), ["pool"]);
}

#[test]
fn the_commands_run_a_workload_to_its_end_and_the_link_shows_the_dashboard() {
    let sandbox = Sandbox::start();
    let run = |args: &str, stdin: &str| {
        let mut command = muster(&args.split(' ').collect::<Vec<_>>());
        output(command.env("KUBECONFIG", sandbox.folder.path().join("data/kubeconfig")), stdin)
    };
    let example = include_str!("../../../deploy/examples/workload.yaml");
    assert!(run("submit -f - --dry-run", example).unwrap().contains("1 pod of launcher"));
    assert_eq!(
        run("submit -f - --wait=running", example).unwrap(),
        "workload/train submitted\nworkload/train running\n"
    );

    let brief = |code: u8| {
        format!("image: x\ncount: 2\ntemplate: {{metadata: {{annotations: {{{RUN_FOR}: 1s, {EXIT_CODE}: '{code}'}}}}}}")
    };
    let last: serde_json::Value = serde_json::from_str(&run("submit -f - --wait -o json", &brief(0)).unwrap()).unwrap();
    assert_eq!((&last["phase"], &last["roles"][0]["succeeded"]), (&json!("PHASE_SUCCEEDED"), &json!(2)));
    assert!(run("submit -f - --wait", &brief(1)).unwrap_err().contains("did not succeed"));

    let big = format!("submit big --image x --count 5 --gpu 8 --topology {RACK}");
    assert!(run(&format!("{big} --dry-run"), "").unwrap_err().contains("start with 4 pods instead of 5"));
    assert!(run(&format!("{big} --wait --timeout 1s"), "").unwrap_err().contains("timed out"));
    until("the list says why", || run("list -o wide", "").unwrap().contains("the best rack fits 4"));
    assert!(run("explain job/big-main", "").unwrap().contains("fits 4 of 5"));
    assert!(run("top", "").unwrap().contains("24/128"));
    assert!(
        crate::dashboard::page(&announced(&sandbox.process, "Its dashboard: "), "default/big-main")
            .contains("A map of 16 nodes")
    );
    assert!(run("cancel big train absent", "").unwrap_err().contains("NotFound"));
    until("their pods go", || !sandbox.kubectl("get pods").contains("train-"));
    assert!(run("completions bash", "").unwrap().contains("--dry-run"));

    sandbox.api.create(&job("ganged", 2, 2, 8));
    sandbox.api.binds("ganged", 2);
    sandbox.kubectl("delete job ganged");
    until("its group goes with it", || !sandbox.kubectl("get podgroups,workloads").contains("ganged"));
}

/// Promise: what a released version has stored, every later one opens. Never make these files again.
#[test]
fn the_store_and_the_backup_of_format_1_open_whole() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1");
    let expected: Value = serde_json::from_str(include_str!("../../fixtures/format-1/objects.json")).unwrap();
    let mut unpack = std::process::Command::new("tar");
    unpack.args(["-xzf", &format!("{fixtures}/store.tar.gz")]);
    for mut command in [unpack, muster(&["restore", &format!("{fixtures}/backup"), "--data-dir=data"])] {
        let folder = tempfile::tempdir().unwrap();
        output(command.current_dir(folder.path()), "").unwrap();
        let sandbox = Sandbox::start_in(folder);
        for object in expected["items"].items() {
            let found = sandbox.api.get(&path(object));
            assert_eq!([&found["metadata"]["uid"], &found["spec"]], [&object["metadata"]["uid"], &object["spec"]]);
        }
    }
}
