//! The entries of the MutatingWebhookConfiguration: the least that catches every object that could be patched.

use std::collections::{BTreeMap, BTreeSet};

use muster_api::names::GANG;
use muster_api::names::NAMESPACE_NAME;
use muster_frameworks::Enrolment;
use serde_json::{Value, json};

use crate::policies::{EXEMPT, Test};

use crate::{Policies, Settings};

/// kube-apiserver tests each entry for each pod.
const MOST_NETS: usize = 16;
/// Of all values together, so that no tenant can make the configuration too large to store. Past it, a label only has
/// to exist.
const MOST_VALUE_BYTES: usize = 128 << 10;

/// The values of one label that some policies ask for. Unset if one takes any.
type Values<'a> = Option<BTreeSet<&'a str>>;

pub(crate) fn webhooks(policies: &Policies, settings: &Settings, client_config: &Value) -> Vec<Value> {
    let mut entries = vec![("gangs".into(), gangs())];
    let nets = nets(policies);
    if !nets.is_empty() {
        let controllers = settings.controllers();
        let rules: Vec<_> =
            controllers.iter().map(|it| rule(it.group, &["v1"], it.plural, it.plural != "jobs")).collect();
        // An objectSelector would test the controller's labels, not its template's.
        entries.push(("templates".into(), for_policies(rules, [Vec::new(), Vec::new()])));
    }
    for (index, net) in nets.into_iter().enumerate() {
        entries.push((format!("pods-{index}"), for_policies(vec![rule("", &["v1"], "pods", false)], net)));
    }
    let complete = |(name, mut entry): (String, Value)| {
        (entry["name"], entry["clientConfig"]) = (format!("{name}.muster.sh").into(), client_config.clone());
        (entry["sideEffects"], entry["admissionReviewVersions"]) = ("None".into(), json!(["v1"]));
        (entry["reinvocationPolicy"], entry["timeoutSeconds"]) = ("IfNeeded".into(), 5.into());
        entry
    };
    entries.into_iter().map(complete).collect()
}

fn rule(group: &str, versions: &[&str], plural: &str, updates: bool) -> Value {
    let operations = &["CREATE", "UPDATE"][..1 + usize::from(updates)];
    json!({ "apiGroups": [group], "apiVersions": versions, "resources": [plural], "operations": operations })
}

/// Only annotated jobs are sent, and they are refused while Muster is down: another scheduler would split them.
fn gangs() -> Value {
    let frameworks = muster_frameworks::ALL.iter().filter(|it| it.enrolment != Enrolment::Always);
    let rules = frameworks.filter_map(|framework| {
        let api = framework.api?;
        Some(rule(api.group, api.versions, api.plural, framework.enrolment == Enrolment::AtAnyTime))
    });
    let annotated = |object: &str| {
        format!("{object}.metadata.?annotations[?'{GANG}'].orValue('false').trim().lowerAscii() != 'false'")
    };
    let is_news = format!("oldObject == null || !({}) || object.?spec != oldObject.?spec", annotated("oldObject"));
    json!({
        "rules": rules.collect::<Vec<_>>(), "failurePolicy": "Fail",
        "matchConditions": [{ "name": "annotated", "expression": annotated("object") }, { "name": "news", "expression": is_news }],
    })
}

fn for_policies(rules: Vec<Value>, [pods, mut namespaces]: [Vec<Value>; 2]) -> Value {
    namespaces.push(json!({ "key": NAMESPACE_NAME, "operator": "NotIn", "values": EXEMPT }));
    json!({
        "rules": rules, "failurePolicy": "Ignore",
        "objectSelector": { "matchExpressions": pods }, "namespaceSelector": { "matchExpressions": namespaces },
    })
}

/// Pairs of selectors, for pods and for namespaces, that between them catch every pod that a policy selects.
///
/// A selector cannot say "or", but it can list values. So each policy gives one label that a pod must have and one
/// that its namespace must, and the policies that give the same two share a net.
fn nets(policies: &Policies) -> Vec<[Vec<Value>; 2]> {
    let mut nets = BTreeMap::<[Option<&str>; 2], [Values<'_>; 2]>::new();
    let mut bytes = 0;
    for policy in policies.all() {
        let needs = [&policy.pods, &policy.namespaces].map(|tests| tests.iter().find(|test| test.wanted));
        let net =
            nets.entry(needs.map(|test| Some(&*test?.key))).or_insert([Some(BTreeSet::new()), Some(BTreeSet::new())]);
        for (values, need) in net.iter_mut().zip(needs) {
            match (values.as_mut(), need) {
                (Some(all), Some(Test { values: Some(more), .. })) if bytes < MOST_VALUE_BYTES => {
                    bytes += more.iter().filter(|value| all.insert(value)).map(|value| value.len() + 3).sum::<usize>();
                }
                _ => *values = None,
            }
        }
    }
    if nets.len() > MOST_NETS || nets.contains_key(&[None, None]) {
        return vec![Default::default()];
    }
    let requirement = |key: Option<&str>, values: &Values<'_>| match values {
        Some(values) => Some(json!({ "key": key?, "operator": "In", "values": values })),
        None => Some(json!({ "key": key?, "operator": "Exists" })),
    };
    nets.iter()
        .map(|(keys, values)| [0, 1].map(|side| Vec::from_iter(requirement(keys[side], &values[side]))))
        .collect()
}
