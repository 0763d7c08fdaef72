//! The public API, on a real control plane with the real Job controller.

use std::process::Command;

use muster_e2e::gateway::{Gateway, role, submission};
use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, Process, RUNTIME, output, until, wait_for};
use muster_proto::v1::workloads_client::WorkloadsClient as Api;
use muster_proto::v1::*;
use serde_json::{Value, json};
use tonic::{Code, Streaming};
use tonic_types::StatusExt;

const JOBS: &str = "/apis/batch/v1/jobs";
const WORKLOADS: &str = "/apis/scheduling.k8s.io/v1alpha3/workloads";

pub fn with_jobs() -> (Cluster, Gateway) {
    let mut cluster = Cluster::with_muster();
    cluster.start_controllers("job,garbagecollector");
    let gateway = cluster.gateway();
    (cluster, gateway)
}

/// Gives the guest a namespace of its own, with these verbs on everything in it.
pub fn let_guest(cluster: &Cluster, name: &str, verbs: &[&str]) {
    let (rbac, there) = ("rbac.authorization.k8s.io/v1", json!({ "metadata": { "namespace": name } }));
    let rules = json!({ "rules": [{ "apiGroups": ["*"], "resources": ["*"], "verbs": verbs }] });
    let grant =
        json!({ "roleRef": { "kind": "Role", "name": "guest" }, "subjects": [{ "kind": "User", "name": "guest" }] });
    cluster.create(&namespace(name));
    cluster.add(
        [object(rbac, "Role", "guest", rules), object(rbac, "RoleBinding", "guest", grant)]
            .map(|it| it.with(there.clone())),
    );
    let guest = cluster.connect_as(&json!({ "token": cluster.guest_token }));
    until("the grant takes effect", || guest.code(&format!("/api/v1/namespaces/{name}/pods")) == 200);
}

fn next(events: &mut Streaming<WatchEvent>) -> WatchEvent {
    let limited = async { tokio::time::timeout(std::time::Duration::from_secs(60), events.message()).await };
    RUNTIME.block_on(limited).unwrap().unwrap().unwrap()
}

fn await_phase(events: &mut Streaming<WatchEvent>, name: &str, phase: Phase) -> WatchEvent {
    let is_it = |event: &WatchEvent| event.workload.as_ref().is_some_and(|it| it.name == name && it.phase() == phase);
    std::iter::repeat_with(|| next(events)).find(is_it).unwrap()
}

#[test]
fn a_tree_is_submitted_once_explained_watched_across_a_break_and_completed() {
    let (cluster, gateway) = with_jobs();
    cluster.add([rack("a", 3), vec![pod("old", 8).with(json!({ "spec": { "nodeName": "a0" } }))]].concat());
    let team = Role { name: "team".into(), roles: vec![role("left", 1), role("right", 1)], ..Role::default() };
    let request = SubmitRequest { idempotency_key: "k".into(), ..submission("w", vec![role("head", 1), team]) };
    let forecast = wait_for("the dispatcher knows it all", || {
        let forecast = gateway.call(Api::submit, SubmitRequest { dry_run: true, ..request.clone() }).unwrap().forecast;
        forecast.filter(|it| it.nodes == 3 && !it.holders.is_empty())
    });
    assert_eq!((forecast.verdict(), cluster.list(JOBS).len()), (Verdict::NoRoom, 0));

    let mut events = gateway.call(Api::watch, WatchRequest::default()).unwrap();
    assert_eq!(next(&mut events).workload, None);
    let twins = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| gateway.call(Api::submit, request.clone()))).map(|it| it.join().unwrap())
    });
    let [first, second] = twins.map(|it| it.unwrap().workload.unwrap().uid);
    assert!(
        first == second && gateway.call(Api::submit, request.clone()).unwrap().existed && cluster.list(JOBS).len() == 3
    );
    assert_eq!(
        gateway.call(Api::submit, submission("w", vec![role("other", 1)])).unwrap_err().code(),
        Code::AlreadyExists
    );
    let explanation = wait_for("it is refused", || {
        Some(gateway.call(Api::explain, ExplainRequest { name: "w".into(), ..Default::default() }).unwrap())
            .filter(|it| it.verdict() == Verdict::NoRoom)
    });
    assert_eq!((&*explanation.holders[0].subject.as_ref().unwrap().name, explanation.members.len()), ("old", 3));

    gateway.call(Api::submit, submission("gone", vec![role("main", 9)])).unwrap();
    await_phase(&mut events, "gone", Phase::Pending);
    let resume_token = std::iter::repeat_with(|| next(&mut events).resume_token).find(|it| !it.is_empty()).unwrap();
    drop(events);
    gateway.call(Api::cancel, CancelRequest { name: "gone".into(), ..Default::default() }).unwrap();
    let mut events = gateway.call(Api::watch, WatchRequest { resume_token, ..Default::default() }).unwrap();
    await_phase(&mut events, "gone", Phase::Cancelled);
    cluster.delete(&format!("{PODS}/old"));
    await_phase(&mut events, "w", Phase::Running);
    cluster.binds("w", 3);
    cluster.placed("w").keys().for_each(|pod| cluster.finish(pod, "Succeeded"));
    assert_eq!(await_phase(&mut events, "w", Phase::Succeeded).workload.unwrap().pods.len(), 3);

    gateway.call(Api::cancel, CancelRequest { name: "w".into(), ..Default::default() }).unwrap();
    until("nothing is left", || [JOBS, WORKLOADS, GROUPS, PODS].iter().all(|path| cluster.list(path).is_empty()));
}

#[test]
fn a_submission_that_fails_leaves_nothing_and_lists_come_in_pages() {
    let cluster = Cluster::with_muster();
    let gateway = cluster.gateway();
    // Only the real create is refused, so that no dry run can know.
    let rule =
        json!({ "apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"] });
    let validations = json!([{ "expression": "object.metadata.name != 'probe' && (request.dryRun || object.metadata.name != 'w-b')" }]);
    let [policy, binding] = forbid_binding_to("");
    cluster.add([
        policy.with(json!({ "spec": { "matchConstraints": { "resourceRules": [rule] }, "validations": validations } })),
        binding,
    ]);
    cluster.admitted(&job("probe", 1, 1, 0), |reply| reply["code"] == 422);

    let template =
        |spec: Value| Some(muster_proto::json::to_struct(json!({ "spec": spec }).as_object().unwrap().clone()));
    let mut classless = submission("w", vec![role("a", 1)]);
    classless.spec.as_mut().unwrap().priority_class = "none".into();
    for (request, field) in [
        (submission("w", vec![role("a", 1), role("b", 1)]), "spec.roles[1]"),
        (
            submission("w", vec![Role { template: template(json!({ "nodeSelctor": {} })), ..role("a", 1) }]),
            "spec.roles[0]",
        ),
        (classless, "spec.priority_class"),
    ] {
        let status = gateway.call(Api::submit, request).unwrap_err();
        assert_eq!(status.get_details_bad_request().unwrap().field_violations[0].field, field, "{status}");
        until("nothing is left", || [JOBS, WORKLOADS, GROUPS].iter().all(|path| cluster.list(path).is_empty()));
    }

    (0..5)
        .for_each(|index| _ = gateway.call(Api::submit, submission(&format!("w{index}"), vec![role("a", 1)])).unwrap());
    let page = |page_token| gateway.call(Api::list, ListRequest { page_size: 3, page_token, ..Default::default() });
    let first = page(String::new()).unwrap();
    let second = page(first.next_page_token).unwrap();
    assert_eq!(
        (first.workloads.len(), &*second.workloads[1].name, second.workloads[1].roles.len(), &*second.next_page_token),
        (3, "w4", 1, "")
    );
    assert_eq!(page("nonsense".into()).unwrap_err().code(), Code::InvalidArgument);
}

#[test]
fn a_group_that_outlasts_a_failed_submission_serves_the_next_try_and_is_no_garbage() {
    let cluster = Cluster::with_muster();
    let gateway = cluster.gateway();
    let request = SubmitRequest { idempotency_key: "key".into(), ..submission("w", vec![role("a", 1)]) };
    gateway.call(Api::submit, request.clone()).unwrap();
    cluster.delete("/apis/batch/v1/namespaces/default/jobs/w-a?propagationPolicy=Background");
    cluster.delete("/apis/scheduling.k8s.io/v1alpha3/namespaces/default/workloads/w");

    let workload = gateway.call(Api::submit, request).unwrap().workload.unwrap();
    assert_eq!((workload.roles.len(), &*workload.message), (1, ""));
    let parts = [JOBS, GROUPS].map(|path| cluster.list(path)).concat();
    assert_eq!(Vec::from_iter(parts.iter().map(|part| &part["metadata"]["ownerReferences"])), [&Value::Null; 2]);
}

#[test]
fn a_caller_can_do_and_see_only_what_its_token_can() {
    let (cluster, admin) = with_jobs();
    let_guest(&cluster, "mine", &["*"]);
    let_guest(&cluster, "viewed", &["get", "list", "watch"]);
    cluster.add(rack("a", 1));
    admin.call(Api::submit, submission("secret", vec![role("main", 1)])).unwrap();
    cluster.binds("secret", 1);

    let within =
        |namespace: &str| SubmitRequest { namespace: namespace.into(), ..submission("w", vec![role("main", 1)]) };
    let (guest, name) = (admin.with_token(&cluster.guest_token), || "secret".to_owned());
    for (caller, code) in [
        (&guest, Code::PermissionDenied),
        (&admin.with_token("wrong"), Code::Unauthenticated),
        (&admin.with_token(""), Code::Unauthenticated),
    ] {
        let codes = [
            caller.call(Api::submit, within("viewed")).err(),
            caller.call(Api::submit, SubmitRequest { dry_run: true, ..within("default") }).err(),
            caller.call(Api::get, GetRequest { name: name(), ..Default::default() }).err(),
            caller.call(Api::list, ListRequest::default()).err(),
            caller.call(Api::watch, WatchRequest { namespace: "default".into(), ..Default::default() }).err(),
            caller.call(Api::cancel, CancelRequest { name: name(), ..Default::default() }).err(),
            caller.call(Api::explain, ExplainRequest { name: name(), ..Default::default() }).err(),
        ];
        assert_eq!(codes.map(|status| status.map(|it| it.code())), [Some(code); 7]);
    }
    assert_eq!((cluster.list(JOBS).len(), cluster.list(WORKLOADS).len()), (1, 1));
    assert_eq!(
        admin.with_token("wrong").call(Api::survey, SurveyRequest::default()).unwrap_err().code(),
        Code::Unauthenticated
    );

    guest.call(Api::submit, within("mine")).unwrap();
    let explain = |caller: &Gateway| {
        caller
            .call(Api::explain, ExplainRequest { namespace: "mine".into(), name: "w".into(), kind: String::new() })
            .unwrap()
    };
    let seen = wait_for("it is refused", || Some(explain(&guest)).filter(|it| it.verdict() == Verdict::NoRoom));
    assert_eq!(seen.holders, [Holder { pods: 1, ..Holder::default() }]);
    assert_eq!(explain(&admin).holders[0].subject.as_ref().unwrap().name, "secret-main");
    let overview = guest.call(Api::survey, SurveyRequest::default()).unwrap();
    assert!(
        overview.units.len() == 1 && overview.nodes.is_empty() && !format!("{overview:?}{seen:?}").contains("secret")
    );
}

#[test]
fn grpcurl_and_a_generated_python_client_each_submit_and_watch_it_bind() {
    let (cluster, gateway) = with_jobs();
    cluster.add(rack("a", 4));
    let grpcurl = |body: Value, method: &str| {
        let mut command = Command::new("grpcurl");
        command
            .arg("-cacert")
            .arg(&gateway.authority)
            .args(["-H", &format!("authorization: Bearer {}", cluster.token)]);
        command.args(["-d", &body.to_string(), &gateway.address, method]);
        command
    };
    assert!(output(&mut grpcurl(json!({}), "grpc.health.v1.Health/Check"), "").unwrap().contains("SERVING"));
    let template = json!({ "spec": { "terminationGracePeriodSeconds": 0 } });
    let request = json!({ "name": "curled", "spec": { "roles": [{ "count": 2, "image": "none", "resources": { "gpu": "8" }, "template": template }] } });
    output(&mut grpcurl(request, "muster.v1.Workloads/Submit"), "").unwrap();
    let watch = Process::start(
        cluster.folder(),
        "grpcurl",
        &mut grpcurl(json!({ "name": "curled" }), "muster.v1.Workloads/Watch"),
    );
    until("grpcurl sees it bind", || {
        ["PHASE_RUNNING", "\"node\": \"a"].iter().all(|words| watch.log().contains(words))
    });

    let python = |args: &[&str]| {
        let mut command = Command::new("python3");
        command.args(args).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).env("PYTHONPATH", cluster.folder());
        command
            .env("MUSTER_GATEWAY", &gateway.address)
            .env("MUSTER_GATEWAY_CA", &gateway.authority)
            .env("MUSTER_TOKEN", &cluster.token);
        output(&mut command, "").unwrap()
    };
    let [messages, stubs] =
        ["python", "grpc_python"].map(|kind| format!("--{kind}_out={}", cluster.folder().display()));
    python(&[
        "-m",
        "grpc_tools.protoc",
        "-Iproto",
        &messages,
        &stubs,
        "proto/muster/v1/workloads.proto",
        "proto/muster/v1/insight.proto",
    ]);
    assert!(python(&["deploy/examples/submit.py"]).contains("is bound to a"));
    assert!(cluster.list(PODS).iter().all(|pod| !pod["spec"]["nodeName"].text().is_empty()));
}
