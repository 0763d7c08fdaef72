//! From an AdmissionReview to its patch.

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::Kind;
use muster_api::meta::Lenient;
use muster_api::names::NAMESPACE_NAME;
use muster_api::names::{GANG, POLICIES};
use muster_api::pod::REQUIRED;
use muster_frameworks::Enrolment;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::merge::FIELDS;
use crate::{Labels, Settings, TooLarge, Webhook};

/// A pod whose annotations were too large would be refused.
const LONGEST_LIST: usize = 4096;

/// One of Kubernetes' own controllers.
pub(crate) struct Controller {
    pub group: &'static str,
    pub plural: &'static str,
    template: &'static str,
}

/// The first picks nodes by its template, so narrowing only its pods would strand them.
const CONTROLLERS: [Controller; 7] = [
    Controller { group: "apps", plural: "daemonsets", template: "/spec/template" },
    Controller { group: "apps", plural: "deployments", template: "/spec/template" },
    Controller { group: "apps", plural: "replicasets", template: "/spec/template" },
    Controller { group: "apps", plural: "statefulsets", template: "/spec/template" },
    Controller { group: "batch", plural: "cronjobs", template: "/spec/jobTemplate/spec/template" },
    Controller { group: "batch", plural: "jobs", template: "/spec/template" },
    Controller { group: "", plural: "replicationcontrollers", template: "/spec/template" },
];

impl Settings {
    /// Those whose templates policies apply to.
    pub(crate) fn controllers(&self) -> &'static [Controller] {
        &CONTROLLERS[..if self.all_templates { CONTROLLERS.len() } else { 1 }]
    }
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Request {
    uid: String,
    namespace: String,
    resource: Resource,
    object: Value,
    old_object: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    group: String,
    resource: String,
}

impl Webhook {
    /// Answers an AdmissionReview.
    pub fn review(&self, body: &[u8]) -> serde_json::Result<Vec<u8>> {
        let Review { mut request } = serde_json::from_slice(body)?;
        let mut response = json!({ "uid": request.uid, "allowed": true });
        match self.patch(&mut request) {
            Ok(patch) if patch.is_empty() => {}
            Ok(patch) => {
                response["patchType"] = "JSONPatch".into();
                response["patch"] = BASE64_STANDARD.encode(Value::from(patch).to_string()).into();
            }
            Err(error) => {
                (response["allowed"], response["status"]) = (false.into(), json!({ "message": error.to_string() }))
            }
        }
        serde_json::to_vec(
            &json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }),
        )
    }

    /// Changes a new object in place, for an API server in this process.
    pub fn mutate(&self, kind: &Kind, object: &mut Value) -> Result<(), TooLarge> {
        let (namespace, resource) = (
            object["metadata"]["namespace"].text().into(),
            Resource { group: kind.group.into(), resource: kind.plural.into() },
        );
        let mut request = Request { namespace, resource, object: object.take(), ..Request::default() };
        let outcome = self.patch(&mut request);
        *object = request.object;
        outcome.map(drop)
    }

    fn patch(&self, request: &mut Request) -> Result<Vec<Value>, TooLarge> {
        let mut patch = self.claim(request);
        if let Some(template) = self.template(request) {
            patch.extend(self.steer(&request.namespace, &mut request.object, template)?);
        }
        Ok(patch)
    }

    /// Sends an annotated job's pods to Muster, even if the annotation cannot be read: Muster then says so.
    fn claim(&self, Request { resource, object, old_object, .. }: &mut Request) -> Vec<Value> {
        let is_annotated =
            object["metadata"]["annotations"][GANG].as_str().is_some_and(|it| gang_flag(it) != Some(false));
        let framework = muster_frameworks::ALL.iter().filter(|_| is_annotated).find(|framework| {
            framework.api.is_some_and(|api| api.group == resource.group && api.plural == resource.resource)
                && (framework.enrolment == Enrolment::AtAnyTime || old_object.is_null())
        });
        let (description, mut patch) = (framework.map(|it| (it.describe)(object)).unwrap_or_default(), Vec::new());
        for path in description.templates().map(|template| format!("{template}/spec")) {
            let name = json!(self.settings.scheduler_name);
            if let Some(spec) = object.pointer_mut(&path).filter(|it| it.is_object() && it["schedulerName"] != name) {
                patch.push(add(&path, "schedulerName", &name));
                spec["schedulerName"] = name;
            }
        }
        patch
    }

    /// Where the pod or template is that policies apply to, if there is one.
    fn template(&self, Request { resource, object, old_object, .. }: &Request) -> Option<&'static str> {
        let metadata = &object["metadata"];
        let controller = metadata["ownerReferences"].items().iter().find(|owner| owner["controller"] == true);
        if resource.resource == "pods" {
            let is_mirror = !metadata["annotations"]["kubernetes.io/config.mirror"].is_null();
            let is_daemon = controller.is_some_and(|owner| owner["kind"] == "DaemonSet");
            return (old_object.is_null() && !is_mirror && !is_daemon).then_some("");
        }
        let controllers = self.settings.controllers();
        let Controller { plural, template, .. } =
            controllers.iter().find(|it| it.group == resource.group && it.plural == resource.resource)?;
        let applies = match *plural {
            "jobs" => old_object.is_null(),
            // It would no longer match its Deployment.
            "replicasets" if controller.is_some() => false,
            // Otherwise any edit, even of a label, would roll the pods once a policy has changed.
            _ => object.pointer(template) != old_object.pointer(template),
        };
        applies.then_some(template)
    }

    fn steer(&self, namespace: &str, object: &mut Value, path: &str) -> Result<Vec<Value>, TooLarge> {
        let Some(pod) = object.pointer_mut(path).filter(|pod| is_a_pod(pod)) else { return Ok(Vec::new()) };
        let (known, labels) = (self.known.read(), Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default());
        let brand_new = Labels::from([(NAMESPACE_NAME.into(), namespace.into())]);
        let policies =
            known.policies.selecting(namespace, known.namespaces.get(namespace).unwrap_or(&brand_new), &labels);
        if policies.is_empty() {
            return Ok(Vec::new());
        }
        let before = FIELDS.map(|field| pod["spec"].get(field).cloned());
        crate::apply(&policies, &mut pod["spec"])?;
        let (spec, spec_path) = (&pod["spec"], format!("{path}/spec"));
        let changed = FIELDS.iter().zip(before).filter(|(field, before)| spec.get(field) != before.as_ref());
        let mut patch: Vec<_> = changed.map(|(field, _)| add(&spec_path, field, &spec[field])).collect();

        let mut names = policies.iter().map(|(key, _)| key.to_string()).collect::<Vec<_>>().join(",");
        if names.len() > LONGEST_LIST {
            names.replace_range(names[..LONGEST_LIST].rfind(',').unwrap_or(0).., ",...");
        }
        if pod["metadata"]["annotations"][POLICIES] != names {
            pod["metadata"]["annotations"][POLICIES] = names.into();
            patch.push(add(&format!("{path}/metadata"), "annotations", &pod["metadata"]["annotations"]));
        }
        Ok(patch)
    }
}

/// Whether all that a policy writes into is a map or absent, as it is in whatever kube-apiserver sends.
fn is_a_pod(pod: &Value) -> bool {
    let (spec, affinity) = (&pod["spec"], &pod["spec"]["affinity"]);
    let [nodes, near, far] = ["nodeAffinity", "podAffinity", "podAntiAffinity"].map(|field| &affinity[field]);
    let maps = [
        &pod["metadata"],
        &pod["metadata"]["annotations"],
        &spec["nodeSelector"],
        affinity,
        nodes,
        near,
        far,
        &nodes[REQUIRED],
    ];
    spec.is_object() && maps.iter().all(|map| map.is_object() || map.is_null())
}

/// What the annotation that makes a gang says, if it can be read.
pub fn gang_flag(text: &str) -> Option<bool> {
    text.trim().to_ascii_lowercase().parse().ok()
}

/// On a field that exists, `add` replaces.
fn add(parent: &str, field: &str, value: &Value) -> Value {
    json!({ "op": "add", "path": format!("{parent}/{field}"), "value": value })
}
