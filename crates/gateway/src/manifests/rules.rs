//! What a submission must be like.

use std::collections::HashSet;

use muster_api::scheduling::{DEEPEST_TREE, MOST_TEMPLATES};
use muster_api::validation::{Checks, Format};
use muster_proto::v1::{Policy, Role, SubmitRequest, Topology, WorkloadSpec};
use prost::Message;

use super::{ROOT, name_of, size_of};
use crate::errors::{Result, exhausted, validate};

const MOST_BYTES: usize = 1 << 20;
const MOST_PODS: u64 = 16_384;
const MOST_SIBLINGS: usize = MOST_TEMPLATES;
/// The workload itself is a level of the tree.
const DEEPEST: usize = DEEPEST_TREE - 1;
const MOST_ROLES: usize = 64;
/// With a role's name and an index, it has to make a host name.
const LONGEST_NAME: usize = 36;
const LONGEST_ROLE: usize = 20;

pub(super) fn check(request: &SubmitRequest, spec: &WorkloadSpec) -> Result<()> {
    let (mut level, mut all) = (Vec::from_iter(&spec.roles), Vec::new());
    let mut is_too_wide = level.len() > MOST_SIBLINGS;
    for _ in 0..DEEPEST {
        is_too_wide |= level.iter().any(|role| role.roles.len() > MOST_SIBLINGS);
        all.extend(level.iter().copied());
        level = level.into_iter().flat_map(|role| &role.roles).collect();
    }
    let pods: u64 = all.iter().filter(|role| role.roles.is_empty()).map(|role| u64::from(size_of(role))).sum();
    for (is_past, subject, limit) in [
        (request.encoded_len() > MOST_BYTES, "the request", "may have 1 MiB"),
        (is_too_wide || all.len() > MOST_ROLES, "spec.roles", "may have 8 roles in a list, and 64 in all"),
        (!level.is_empty(), "spec.roles", "may be nested 3 deep"),
        (pods > MOST_PODS, "spec.roles", "may have 16,384 pods in all"),
    ] {
        if is_past {
            return Err(exhausted(subject, limit));
        }
    }
    validate(|checks| {
        unless_empty(checks, "namespace", &request.namespace, Format::DnsLabel);
        unless_empty(checks, "name", &request.name, Format::DnsLabel);
        checks.at("name", |checks| checks.bytes_at_most(request.name.len(), LONGEST_NAME));
        checks.at("idempotency_key", |checks| checks.bytes_at_most(request.idempotency_key.len(), 256));
        checks.at("spec", |checks| {
            if spec.roles.is_empty() {
                checks.at("roles", |checks| checks.required("a workload needs a role"));
            }
            unless_empty(checks, "priority_class", &spec.priority_class, Format::DnsSubdomain);
            if i32::try_from(spec.retries).is_err() {
                checks.at("retries", |checks| checks.invalid(spec.retries, "is too large"));
            }
            grouping(checks, &spec.policy, &spec.topology, spec.roles.len().max(1) as u32);
            roles(checks, &spec.roles, &mut HashSet::from([ROOT]));
        });
    })
}

fn unless_empty(checks: &mut Checks, field: &str, value: &str, format: Format) {
    if !value.is_empty() {
        checks.text_at(field, value, format);
    }
}

fn grouping(checks: &mut Checks, policy: &Option<Policy>, topology: &Option<Topology>, size: u32) {
    if let Some(Policy { minimum }) = policy.filter(|policy| policy.minimum > size) {
        checks.at("policy.minimum", |checks| checks.invalid(minimum, &format!("must be at most {size}")));
    }
    checks.optional("topology", topology, |checks, topology| {
        unless_empty(checks, "required", &topology.required, Format::QualifiedName);
        checks.list("preferred", &topology.preferred, 8, |checks, key| checks.text(key, Format::QualifiedName));
    });
}

fn roles<'a>(checks: &mut Checks, list: &'a [Role], names: &mut HashSet<&'a str>) {
    checks.list("roles", list, MOST_SIBLINGS, |checks, role| {
        checks.at("name", |checks| {
            checks.text(name_of(role), Format::DnsLabel);
            checks.bytes_at_most(role.name.len(), LONGEST_ROLE);
            checks.unique(name_of(role), names);
        });
        grouping(checks, &role.policy, &role.topology, size_of(role));
        if role.roles.is_empty() {
            return pods(checks, role);
        }
        let Role { name, policy, topology, roles: below, .. } = role.clone();
        if *role != (Role { name, policy, topology, roles: below, ..Role::default() }) {
            checks.forbidden("a role that has roles has no count, image, command, resources, env or template");
        }
        roles(checks, &role.roles, names);
    });
}

fn pods(checks: &mut Checks, role: &Role) {
    let template = role.template.as_ref().map(muster_proto::json::from_struct).unwrap_or_default();
    let (metadata, spec) = (&template["metadata"], &template["spec"]);
    let container = &spec["containers"][0];
    if role.image.is_empty() && container["image"].is_null() {
        checks.at("image", |checks| checks.required("give it, or a template with a container"));
    }
    // These are written into.
    let resources = &container["resources"];
    let maps =
        [metadata, &metadata["labels"], spec, container, resources, &resources["requests"], &resources["limits"]];
    let lists = [&spec["containers"], &container["env"]];
    if !maps.iter().all(|it| it.is_null() || it.is_object()) || !lists.iter().all(|it| it.is_null() || it.is_array()) {
        checks.at("template", |checks| checks.forbidden("it is not shaped like a PodTemplateSpec"));
    }
    if !spec["nodeName"].is_null() {
        checks.at("template.spec.nodeName", |checks| checks.forbidden("such a pod is never scheduled"));
    }
    for (name, amount) in &role.resources {
        checks.at(&format!("resources[{}]", &name[..name.floor_char_boundary(64)]), |checks| {
            checks.text(name, Format::QualifiedName);
            if muster_api::quantity::parse(amount.trim()).is_none() {
                checks.invalid(amount, "must be a quantity, such as 8, 500m or 2Gi");
            }
        });
    }
}
