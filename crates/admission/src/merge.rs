//! How each field of a policy is added to a pod's spec. All of it is JSON, so that no field is lost on the way.

use muster_api::meta::Lenient;
use muster_api::pod::{PREFERRED, REQUIRED};
use serde_json::{Value, json};

/// The fields of a pod's spec that a policy can change.
pub(crate) const FIELDS: [&str; 5] = ["affinity", "nodeName", "nodeSelector", "schedulerName", "tolerations"];
const REQUIREMENTS: [&str; 2] = ["matchExpressions", "matchFields"];
/// Of all the policies of one pod, and of its required node affinity, which each of them multiplies.
pub const MOST_BYTES: usize = 256 << 10;

/// A pod would grow past what is worth working out.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("its policies are larger than 256 KiB together, or would make its required node affinity so")]
pub struct TooLarge;

/// Leaves out what kube-apiserver leaves out of a pod, so that an entry that was added once compares as equal.
pub(crate) fn as_a_pod_has_it(mut spec: Value) -> Value {
    fn drop_empty(value: &mut Value) {
        if let Some(fields) = value.as_object_mut() {
            let no_labels = |name: &str, value: &Value| name == "matchLabels" && *value == json!({});
            fields.retain(|name, it| !(it.is_null() || it == "" || *it == json!([]) || no_labels(name, it)));
            // A label's value may be empty.
            let inner = fields.iter_mut().filter(|(name, _)| !matches!(name.as_str(), "matchLabels" | "nodeSelector"));
            inner.for_each(|(_, value)| drop_empty(value));
        }
        value.as_array_mut().into_iter().flatten().for_each(drop_empty);
    }
    drop_empty(&mut spec);
    spec
}

pub(crate) fn merge(spec: &mut Value, policy: &Value) -> Result<(), TooLarge> {
    for (key, value) in policy["nodeSelector"].as_object().into_iter().flatten() {
        if spec["nodeSelector"][key].is_null() {
            spec["nodeSelector"][key] = value.clone();
        }
    }
    // kube-apiserver refuses a pod that has both a node and gates.
    if spec.get("nodeName").is_none() && spec.get("schedulingGates").is_none() {
        spec.set("nodeName", policy["nodeName"].clone());
    }
    let is_unset = spec.get("schedulerName").is_none_or(|name| name == "default-scheduler");
    if let Some(name) = policy.get("schedulerName").filter(|_| is_unset) {
        spec["schedulerName"] = name.clone();
    }
    append(spec, policy, &["tolerations"]);
    append(spec, policy, &["affinity", "nodeAffinity", PREFERRED]);
    for kind in ["podAffinity", "podAntiAffinity"] {
        [REQUIRED, PREFERRED].into_iter().for_each(|list| append(spec, policy, &["affinity", kind, list]));
    }
    let path = ["affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms"];
    match (items(spec, &path), items(policy, &path)) {
        (_, []) => {}
        ([], _) => append(spec, policy, &path),
        (own, added) => *ensure(spec, &path) = both(own, added)?.into(),
    }
    Ok(())
}

fn items<'a>(value: &'a Value, path: &[&str]) -> &'a [Value] {
    path.iter().fold(value, |value, field| &value[field]).items()
}

fn ensure<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, field| &mut value[field])
}

fn append(target: &mut Value, source: &Value, path: &[&str]) {
    for item in items(source, path) {
        if !items(target, path).contains(item) {
            match ensure(target, path) {
                Value::Array(list) => list.push(item.clone()),
                absent => *absent = json!([item]),
            }
        }
    }
}

/// The terms that select the nodes which both lists select. An empty term selects none.
fn both(own: &[Value], added: &[Value]) -> Result<Vec<Value>, TooLarge> {
    let is_empty = |term: &Value| REQUIREMENTS.iter().all(|list| term[list].items().is_empty());
    let holds = |term: &Value, other: &Value| {
        REQUIREMENTS.iter().all(|list| other[list].items().iter().all(|it| term[list].items().contains(it)))
    };
    let (mut terms, mut bytes, added_bytes) = (Vec::new(), 0, json!(added).to_string().len());
    for term in own {
        if is_empty(term) || added.iter().any(|other| !is_empty(other) && holds(term, other)) {
            terms.push(term.clone());
            continue;
        }
        bytes += added_bytes + added.len() * term.to_string().len();
        if bytes > MOST_BYTES {
            return Err(TooLarge);
        }
        for mut product in added.iter().cloned() {
            if !is_empty(&product) {
                REQUIREMENTS.iter().for_each(|list| append(&mut product, term, &[list]));
            }
            terms.push(product);
        }
    }
    Ok(terms)
}
