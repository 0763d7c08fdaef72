//! Whether anything in the cluster could refuse a binding.

use muster_api::meta::Lenient;
use serde_json::Value;

pub(super) const RESOURCES: [&str; 3] =
    ["validatingwebhookconfigurations", "mutatingwebhookconfigurations", "validatingadmissionpolicies"];

/// Errs toward yes, which costs only a dry run.
pub(super) fn guards_bindings(object: Value) -> bool {
    let webhook_rules = object["webhooks"].items().iter().flat_map(|webhook| webhook["rules"].items());
    let mut rules = webhook_rules.chain(object["spec"]["matchConstraints"]["resourceRules"].items());
    let has = |list: &Value, wanted: &[&str]| list.items().iter().any(|item| wanted.contains(&item.text()));
    rules.any(|rule| {
        has(&rule["apiGroups"], &["", "*"])
            && has(&rule["operations"], &["CREATE", "*"])
            && has(&rule["resources"], &["pods/binding", "pods/*", "*/binding", "*/*"])
    })
}
