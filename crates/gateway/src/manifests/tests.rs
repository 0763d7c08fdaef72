use muster_proto::v1::{Policy, Topology};
use tonic::Code;
use tonic_types::StatusExt;

use super::*;

fn role(name: &str) -> Role {
    Role { name: name.into(), image: "trainer".into(), ..Role::default() }
}

fn team(name: &str, roles: Vec<Role>) -> Role {
    Role { name: name.into(), roles, ..Role::default() }
}

fn request(roles: Vec<Role>) -> SubmitRequest {
    SubmitRequest { name: "w".into(), spec: Some(WorkloadSpec { roles, ..Default::default() }), ..Default::default() }
}

fn with_template(template: Value) -> Role {
    Role { template: Some(muster_proto::json::to_struct(template.as_object().unwrap().clone())), ..role("a") }
}

#[test]
fn a_simple_job_is_one_group_and_one_indexed_job() {
    let resources = [("gpu", "8"), ("cpu", " 2")].map(|(name, amount)| (name.into(), amount.into())).into();
    let submission = Submission::new(&request(vec![Role { resources, count: 4, ..role("") }]), "muster").unwrap();
    let [job, group] = &submission.parts[..] else { panic!("two parts") };
    let pod = &job.object["spec"]["template"];
    assert_eq!(pod["metadata"]["labels"][POD_GROUP], group.object["metadata"]["name"]);
    assert_eq!(group.object["spec"]["schedulingPolicy"]["gang"]["minCount"], job.object["spec"]["completions"]);
    let expected = json!({ "requests": { "nvidia.com/gpu": "8", "cpu": "2" }, "limits": { "nvidia.com/gpu": "8" } });
    assert_eq!(pod["spec"]["containers"][0]["resources"], expected);
}

#[test]
fn a_key_fixes_the_name_and_the_spec_tells_submissions_apart() {
    let gist = |key: &str, count| {
        let request = SubmitRequest {
            name: String::new(),
            idempotency_key: key.into(),
            ..request(vec![Role { count, ..role("a") }])
        };
        Submission::new(&request, "muster").map(|it| (it.name, it.id)).unwrap()
    };
    assert_eq!(gist("k", 1), gist("k", 1));
    assert!(gist("k", 1).0 == gist("k", 2).0 && gist("k", 1).1 != gist("k", 2).1);
    assert_ne!(gist("", 1).0, gist("", 1).0);
}

#[test]
fn a_mistake_names_its_field() {
    let topology = Some(Topology { required: "one rack".into(), preferred: Vec::new() });
    for (roles, field) in [
        (vec![], "spec.roles"),
        (vec![Role::default()], "spec.roles[0].image"),
        (vec![role("a"), team("t", vec![role("a")])], "spec.roles[1].roles[0].name"),
        (vec![Role { policy: Some(Policy { minimum: 2 }), ..role("a") }], "spec.roles[0].policy.minimum"),
        (vec![Role { topology, ..role("a") }], "spec.roles[0].topology.required"),
        (vec![Role { resources: [("gpu".into(), "many".into())].into(), ..role("a") }], "spec.roles[0].resources[gpu]"),
        (vec![Role { roles: vec![role("b")], ..role("a") }], "spec.roles[0]"),
        (vec![with_template(json!({ "spec": { "containers": "x" } }))], "spec.roles[0].template"),
        (vec![with_template(json!({ "metadata": 1 }))], "spec.roles[0].template"),
    ] {
        let status = Submission::new(&request(roles), "muster").err().unwrap();
        assert_eq!(status.get_details_bad_request().unwrap().field_violations[0].field, field);
    }
}

#[test]
fn what_is_past_a_limit_is_exhausted() {
    let deep = (0..3).fold(role("leaf"), |inner, level| team(&format!("t{level}"), vec![inner]));
    for roles in [vec![Role { count: u32::MAX, ..role("a") }], vec![role("a"); 9], vec![deep]] {
        assert_eq!(Submission::new(&request(roles), "muster").err().unwrap().code(), Code::ResourceExhausted);
    }
}

#[test]
fn every_tree_that_is_accepted_makes_objects_that_the_api_accepts() {
    fn grow(rng: &mut fastrand::Rng, depth: u32) -> Role {
        let name = format!("r{}", rng.u32(..));
        let roles: Vec<_> = (0..if depth < 3 { rng.usize(..4) } else { 0 }).map(|_| grow(rng, depth + 1)).collect();
        let topology = rng.bool().then(|| Topology { required: "rack".into(), preferred: vec!["host".into()] });
        let policy = rng.bool().then_some(Policy { minimum: 1 });
        Role {
            topology,
            policy,
            ..if roles.is_empty() { Role { count: 3, ..role(&name) } } else { team(&name, roles) }
        }
    }
    let kinds = muster_api::kinds();
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let roles = (0..rng.usize(1..4)).map(|_| grow(&mut rng, 1)).collect();
        let Submission { workload, parts, .. } = Submission::new(&request(roles), "muster").unwrap();
        assert!(parts.last().unwrap().object["spec"]["parentCompositePodGroupName"].is_null());
        for Manifest { mut object, collection, .. } in parts.into_iter().chain([workload]) {
            let Some(kind) = kinds.iter().find(|kind| kind.name == collection.kind()) else { continue };
            let version = kind.versions.iter().find(|it| kind.api_version(it) == collection.api_version()).unwrap();
            assert_eq!(version.schema.prune(&mut object).unwrap(), ["apiVersion", "kind"]);
            version.schema.complete(&mut object);
            assert_eq!(version.validate(&object, None).unwrap(), [], "{seed}");
        }
    }
}
