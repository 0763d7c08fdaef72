use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

fn version(kind: Kind, name: &str) -> Version {
    kind.versions.into_iter().find(|version| version.name == name).unwrap()
}

fn object(version: &Version, spec: Value) -> Value {
    let mut object = json!({ "metadata": { "name": "x" }, "spec": spec });
    assert_eq!(version.schema.prune(&mut object), Ok(vec![]));
    version.schema.complete(&mut object);
    object
}

/// The paths of the broken rules.
fn broken(version: &Version, spec: Value, old: Option<Value>) -> Vec<String> {
    let old = old.map(|old| object(version, old));
    version.validate(&object(version, spec), old.as_ref()).unwrap().into_iter().map(|error| error.field).collect()
}

fn gang(min_count: i32, more: Value) -> Value {
    let mut spec = more;
    spec["schedulingPolicy"] = json!({ "gang": { "minCount": min_count } });
    spec
}

fn leaf(name: &str) -> Value {
    gang(1, json!({ "name": name }))
}

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!({ "podGroupTemplates": [leaf("leaf")] }), |mut children, level| {
        children["name"] = format!("level-{level}").into();
        children["schedulingPolicy"] = json!({ "basic": {} });
        json!({ "compositePodGroupTemplates": [children] })
    })
}

#[test]
fn each_broken_rule_of_a_group_names_its_field() {
    let claim = json!({ "name": "a", "resourceClaimName": "b" });
    let cases = [
        (json!({}), "spec.schedulingPolicy"),
        (json!({ "schedulingPolicy": { "basic": {}, "gang": { "minCount": 1 } } }), "spec.schedulingPolicy"),
        (json!({ "schedulingPolicy": { "gang": {} } }), "spec.schedulingPolicy.gang.minCount"),
        (gang(1, json!({ "parentCompositePodGroupName": "p" })), "spec.workloadRef"),
        (
            gang(1, json!({ "workloadRef": { "workloadName": "w", "templateName": "a.b" } })),
            "spec.workloadRef.templateName",
        ),
        (
            gang(1, json!({ "schedulingConstraints": { "topology": [{ "key": "a b" }] } })),
            "spec.schedulingConstraints.topology[0].key",
        ),
        (
            gang(1, json!({ "schedulingConstraints": { "topology": [{ "key": "a" }, { "key": "b" }] } })),
            "spec.schedulingConstraints.topology",
        ),
        (gang(1, json!({ "resourceClaims": [claim, claim] })), "spec.resourceClaims[1]"),
        (gang(1, json!({ "resourceClaims": [{ "name": "a" }] })), "spec.resourceClaims[0]"),
        (gang(1, json!({ "disruptionMode": {} })), "spec.disruptionMode"),
        (gang(1, json!({ "priority": 1_000_000_001 })), "spec.priority"),
        (gang(1, json!({ "preemptionPolicy": "Sometimes" })), "spec.preemptionPolicy"),
    ];
    let version = version(pod_group(), "v1beta1");
    for (spec, field) in cases {
        assert_eq!(broken(&version, spec.clone(), None), [field], "{spec}");
    }
}

#[test]
fn min_count_can_change_from_v1alpha3_on_and_nothing_else_can() {
    let edit = |name, new| broken(&version(pod_group(), name), new, Some(gang(2, json!({}))));
    assert!(edit("v1alpha3", gang(3, json!({}))).is_empty());
    assert_eq!(edit("v1alpha2", gang(3, json!({}))), ["spec.schedulingPolicy"]);
    assert_eq!(edit("v1beta1", json!({ "schedulingPolicy": { "basic": {} } })), ["spec.schedulingPolicy.basic"]);
    assert_eq!(edit("v1beta1", gang(2, json!({ "disruptionMode": { "all": {} } }))), ["spec.disruptionMode"]);
}

#[test]
fn a_tree_of_templates_has_four_levels_unique_names_and_one_priority() {
    let version = version(workload(), "v1beta1");
    assert!(broken(&version, nested(3), None).is_empty());
    assert_eq!(broken(&version, nested(4), None), [format!("spec{}", ".compositePodGroupTemplates[0]".repeat(4))]);

    let mut twins = nested(1);
    twins["compositePodGroupTemplates"][0]["name"] = "leaf".into();
    assert_eq!(broken(&version, twins, None), ["spec.compositePodGroupTemplates[0].podGroupTemplates[0].name"]);

    let mixed = json!({ "podGroupTemplates": [leaf("a"), gang(1, json!({ "name": "b", "priority": 1 }))] });
    assert_eq!(broken(&version, mixed, None), ["spec.podGroupTemplates[1].priority"]);
    assert_eq!(broken(&version, json!({}), None), ["spec"]);
}

#[test]
fn templates_can_be_resized_but_not_added() {
    let version = version(workload(), "v1beta1");
    let edit =
        |new| broken(&version, json!({ "podGroupTemplates": new }), Some(json!({ "podGroupTemplates": [leaf("a")] })));
    assert!(edit(json!([gang(5, json!({ "name": "a" }))])).is_empty());
    assert_eq!(edit(json!([leaf("a"), leaf("b")])), ["spec.podGroupTemplates"]);
}

#[test]
fn v1alpha2_shows_a_composite_workload_empty_and_keeps_it_through_a_write() {
    let stored = object(&version(workload(), "v1beta1"), nested(2));
    let old = version(workload(), "v1alpha2");
    let shown = old.view(stored.clone());
    assert_eq!(shown["spec"], json!({ "podGroupTemplates": [] }));
    assert_eq!(old.validate(&shown, Some(&shown)).unwrap(), []);
    assert_eq!(old.store(shown, Some(&stored)), stored);
}

fn any_group() -> impl Strategy<Value = Value> {
    let condition = prop::sample::select(vec![GROUP_SCHEDULED, "PodGroupScheduled", DISRUPTION_TARGET]);
    (1..9i32, any::<[bool; 4]>(), prop::collection::btree_set(condition, 0..3)).prop_map(
        |(min_count, has, conditions)| {
            let mut spec = gang(min_count, json!({}));
            let fields = [
                ("workloadRef", json!({ "workloadName": "w", "templateName": "t" })),
                ("disruptionMode", json!({ "all": {} })),
                ("parentCompositePodGroupName", json!("parent")),
                ("preemptionPolicy", json!("Never")),
            ];
            fields.into_iter().zip(has).filter(|(_, has)| *has).for_each(|((name, value), _)| spec[name] = value);
            let conditions: Vec<_> = conditions.into_iter().map(|kind| json!({ "type": kind })).collect();
            let mut group = json!({ "metadata": {}, "spec": spec, "status": { "conditions": conditions } });
            version(pod_group(), "v1beta1").schema.complete(&mut group);
            group
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_group_read_and_written_in_any_version_is_unchanged(stored in any_group()) {
        for version in pod_group().versions {
            let mut shown = version.view(stored.clone());
            prop_assert_eq!(version.schema.prune(&mut shown), Ok(vec![]));
            prop_assert_eq!(&version.store(shown.clone(), Some(&stored)), &stored);
            prop_assert_eq!(version.view(version.store(shown.clone(), None)), shown);
        }
    }
}
