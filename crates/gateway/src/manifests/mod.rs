//! From a submission to the objects that stand for it. No I/O.
//!
//! A role's Job and its group are both named `WORKLOAD-ROLE`. The Workload owns the groups. Nothing owns the Jobs, so
//! that losing Muster's store deletes no pod.

mod rules;

#[cfg(test)]
mod tests;

use muster_api::meta::Lenient;
use muster_api::names::{DISRUPTION_TARGET, GPU, POD_GROUP, PREFERRED_TOPOLOGY, WORKLOAD};
use muster_proto::query::v1::Draft;
use muster_proto::v1::{Role, SubmitRequest, WorkloadSpec};
use prost::Message;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::errors::Result;
use crate::parts::Collection;

/// The annotation that tells one submission's objects from another's.
pub(crate) const SUBMISSION: &str = "muster.sh/submission";
pub(crate) const ROLE: &str = "muster.sh/role";
/// What the group of all roles is called.
const ROOT: &str = "all";

/// One object to create.
pub(crate) struct Manifest {
    pub collection: Collection,
    pub object: Value,
    /// The field of the request that it comes from.
    pub source: String,
}

pub(crate) struct Submission {
    pub namespace: String,
    pub name: String,
    pub id: String,
    pub workload: Manifest,
    /// The Jobs and the groups. The last is the root group, without which nothing is placed.
    pub parts: Vec<Manifest>,
    /// What the scheduler would be asked.
    pub draft: Draft,
}

fn name_of(role: &Role) -> &str {
    if role.name.is_empty() { "main" } else { &role.name }
}

/// The number of its pods, or of its roles.
fn size_of(role: &Role) -> u32 {
    if role.roles.is_empty() { role.count.max(1) } else { role.roles.len() as u32 }
}

fn minimum_of(role: &Role) -> u32 {
    role.policy.map(|policy| policy.minimum).filter(|minimum| *minimum > 0).unwrap_or(size_of(role))
}

fn is_rigid(role: &Role) -> bool {
    minimum_of(role) == size_of(role) && role.roles.iter().all(is_rigid)
}

impl Submission {
    pub(crate) fn new(request: &SubmitRequest, scheduler: &str) -> Result<Self> {
        let spec = &request.spec.clone().unwrap_or_default();
        rules::check(request, spec)?;
        let digest = |bytes: &[u8]| Uuid::new_v5(&Uuid::NAMESPACE_OID, bytes);
        let key = if request.idempotency_key.is_empty() {
            Uuid::new_v4()
        } else {
            digest(request.idempotency_key.as_bytes())
        };
        let name = Some(request.name.clone()).filter(|name| !name.is_empty());
        let mut builder = Builder {
            namespace: crate::service::or_default(&request.namespace),
            name: name.unwrap_or_else(|| format!("job-{:012x}", key.as_u128() >> 80)),
            id: Uuid::new_v5(&key, &spec.encode_to_vec()).to_string(),
            spec,
            scheduler,
            parts: Vec::new(),
        };
        let all = Role {
            name: ROOT.into(),
            policy: spec.policy,
            topology: spec.topology.clone(),
            roles: spec.roles.clone(),
            ..Role::default()
        };
        // One role needs no group above it.
        let (root, source) = match &spec.roles[..] {
            [only] if only.topology.is_none() || all.topology.is_none() => {
                (Role { topology: only.topology.clone().or(all.topology), ..only.clone() }, "spec.roles[0]")
            }
            _ => (all, "spec"),
        };
        let (template, draft) = builder.add(&root, None, source);
        let content = json!({ "spec": { templates_field(&root): [template] } });
        let workload = builder.manifest(Collection::Workloads, &builder.name, content, "spec");
        let Builder { namespace, name, id, parts, .. } = builder;
        Ok(Self { namespace: namespace.into(), name, id, workload, parts, draft })
    }
}

fn templates_field(role: &Role) -> &'static str {
    if role.roles.is_empty() { "podGroupTemplates" } else { "compositePodGroupTemplates" }
}

fn push(list: &mut Value, item: Value) {
    *list = list.items().iter().cloned().chain([item]).collect();
}

struct Builder<'a> {
    namespace: &'a str,
    name: String,
    id: String,
    spec: &'a WorkloadSpec,
    scheduler: &'a str,
    parts: Vec<Manifest>,
}

impl Builder<'_> {
    fn manifest(&self, collection: Collection, name: &str, mut object: Value, source: &str) -> Manifest {
        (object["apiVersion"], object["kind"]) = (collection.api_version().into(), collection.kind().into());
        let metadata = &mut object["metadata"];
        (metadata["name"], metadata["namespace"]) = (name.into(), self.namespace.into());
        (metadata["labels"][WORKLOAD], metadata["annotations"][SUBMISSION]) = (json!(self.name), json!(self.id));
        Manifest { collection, object, source: source.into() }
    }

    /// Adds a role's objects, its group last. Returns its template in the Workload, and its draft.
    fn add(&mut self, role: &Role, parent: Option<&str>, source: &str) -> (Value, Draft) {
        let (name, minimum, topology) =
            (format!("{}-{}", self.name, name_of(role)), minimum_of(role), role.topology.clone().unwrap_or_default());
        let (collection, field) = match role.roles.is_empty() {
            true => (Collection::Groups, "minCount"),
            false => (Collection::Composites, "minGroupCount"),
        };
        let required = Some(topology.required).filter(|key| !key.is_empty());
        let mode = if is_rigid(role) { "all" } else { "single" };
        let mut spec = json!({ "schedulingPolicy": { "gang": { field: minimum } }, "disruptionMode": { mode: {} } });
        spec.set("schedulingConstraints", required.as_ref().map(|key| json!({ "topology": [{ "key": key }] })).into());
        spec.set("priorityClassName", self.priority_class());
        let mut template = spec.clone();
        template["name"] = name_of(role).into();
        spec["workloadRef"] = json!({ "workloadName": self.name, "templateName": name_of(role) });
        spec.set("parentCompositePodGroupName", parent.into());

        let mut group = json!({ "spec": spec });
        if !topology.preferred.is_empty() {
            group["metadata"]["annotations"][PREFERRED_TOPOLOGY] = topology.preferred.join(",").into();
        }
        let (namespace, preferred) = (self.namespace.into(), topology.preferred);
        let mut draft =
            Draft { namespace, name: name_of(role).into(), minimum, topology: required, preferred, ..Draft::default() };
        for (index, child) in role.roles.iter().enumerate() {
            let (below, child_draft) = self.add(child, Some(&name), &format!("{source}.roles[{index}]"));
            push(&mut template[templates_field(child)], below);
            draft.children.push(child_draft);
        }
        if role.roles.is_empty() {
            let job = self.job(role, &name);
            (draft.count, draft.template) = (size_of(role), job["spec"]["template"].to_string());
            self.parts.push(self.manifest(Collection::Jobs, &name, job, source));
        }
        self.parts.push(self.manifest(collection, &name, group, source));
        (template, draft)
    }

    fn priority_class(&self) -> Value {
        Some(&*self.spec.priority_class).filter(|name| !name.is_empty()).into()
    }

    fn job(&self, role: &Role, group: &str) -> Value {
        let mut template = role.template.as_ref().map(muster_proto::json::from_struct).unwrap_or_default();
        for (label, value) in [(WORKLOAD, &*self.name), (ROLE, name_of(role)), (POD_GROUP, group)] {
            template["metadata"]["labels"][label] = value.into();
        }
        let pod = &mut template["spec"];
        pod["schedulerName"] = self.scheduler.into();
        if !self.spec.priority_class.is_empty() {
            pod["priorityClassName"] = self.priority_class();
        }
        if pod["restartPolicy"].is_null() {
            pod["restartPolicy"] = "Never".into();
        }
        if pod["containers"].items().is_empty() {
            pod["containers"] = json!([{}]);
        }
        fill_container(&mut pod["containers"][0], role);
        let count = size_of(role);
        let mut spec = json!({ "completionMode": "Indexed", "parallelism": count, "completions": count, "backoffLimit": self.spec.retries });
        if pod["restartPolicy"] == "Never" {
            spec["podFailurePolicy"] =
                json!({ "rules": [{ "action": "Ignore", "onPodConditions": [{ "type": DISRUPTION_TARGET }] }] });
        }
        spec["template"] = template;
        json!({ "metadata": { "labels": { ROLE: name_of(role) } }, "spec": spec })
    }
}

fn fill_container(container: &mut Value, role: &Role) {
    if container["name"].is_null() {
        container["name"] = "main".into();
    }
    if !role.image.is_empty() {
        container["image"] = json!(role.image);
    }
    if !role.command.is_empty() {
        container["command"] = json!(role.command);
    }
    if !role.env.is_empty() {
        let others = container["env"].items().iter().filter(|it| !role.env.contains_key(it["name"].text())).cloned();
        container["env"] =
            others.chain(role.env.iter().map(|(name, value)| json!({ "name": name, "value": value }))).collect();
    }
    for (name, amount) in &role.resources {
        let name = if name == "gpu" { GPU } else { name };
        container["resources"]["requests"][name] = amount.trim().into();
        // Kubernetes wants a limit on whatever it cannot overcommit.
        if name.contains('/') || name.starts_with("hugepages-") {
            container["resources"]["limits"][name] = amount.trim().into();
        }
    }
}
