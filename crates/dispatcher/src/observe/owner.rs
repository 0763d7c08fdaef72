//! Jobs, other controllers and other schedulers' groups, and the marks that lead from a pod to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_api::meta::Lenient;
use muster_api::names::{GANG, PREFERRED_TOPOLOGY, TOPOLOGY, WORKLOAD, derived};
use muster_api::validation::Format;
use muster_client::{Key, Meta, Object};
use muster_config::Config;
use muster_frameworks::{ALL, Description, Enrolment};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{group, pod};
use crate::reason::Reason;
use crate::view::{Gangs, Lead, OwnerKey, OwnerView, PodView, Role, Terms};

/// The annotation on a group that Muster made, which names the framework and the object that it is for.
pub(crate) const MADE_FOR: &str = "muster.sh/made-for";
const MOST_GANGS: usize = 10_000;
const MOST_LATE_PODS: u32 = 16_384;

/// Most objects are not gangs, and nothing but their metadata is parsed.
pub(super) type Raw = Object<Box<RawValue>, Box<RawValue>>;

/// Fails if the pod gives a size that cannot be read.
pub(super) fn leads(pod: &Meta) -> Result<Vec<Lead>, Reason> {
    let mut leads = Vec::new();
    for (index, framework) in ALL.iter().enumerate() {
        let Some(mark) = (framework.mark)(pod) else { continue };
        let size = mark.size.map(|(key, text)| {
            let size = text.trim().parse().ok().filter(|size: &i32| *size > 0).map(i32::unsigned_abs);
            size.ok_or_else(|| Reason::Malformed(format!("{key} set to {text:?}, which is not a number of pods")))
        });
        let owner = OwnerKey { framework: index, key: Key { namespace: pod.namespace.clone(), name: mark.owner } };
        leads.push(Lead { owner, uid: mark.uid, instance: mark.instance, role: mark.role, size: size.transpose()? });
        if framework.enrolment == Enrolment::Always {
            break;
        }
    }
    Ok(leads)
}

pub(super) fn made_for(group: &Meta) -> Option<OwnerKey> {
    let (title, name) = group.annotations.get(MADE_FOR)?.split_once('/')?;
    let framework = ALL.iter().position(|framework| framework.title == title)?;
    Some(OwnerKey { framework, key: Key { namespace: group.namespace.clone(), name: name.into() } })
}

pub(super) fn read(framework: usize, version: &'static str, raw: Raw, config: &Config) -> OwnerView {
    let (metadata, owner) = (&raw.metadata, OwnerKey { framework, key: raw.metadata.key() });
    // What was only skipped over so far may yet be nested too deep.
    let whole = || {
        let [spec, status] = [&raw.spec, &raw.status].map(|part| serde_json::from_str::<Value>(part.get()));
        let spec = spec.map_err(|error| Reason::Malformed(format!("a spec that cannot be read: {error}")))?;
        let metadata = json!({ "annotations": metadata.annotations });
        Ok(Value::from_iter([("metadata", metadata), ("spec", spec), ("status", status.unwrap_or_default())]))
    };
    let flag = metadata.annotations.get(GANG).map_or(Some(false), |text| muster_admission::gang_flag(text));
    let gangs = match flag {
        Some(false) if owner.framework().enrolment != Enrolment::Always => None,
        None => Some(Err(Reason::Malformed(format!("an annotation {GANG} that is neither \"true\" nor \"false\"")))),
        _ => Some(whole().and_then(|object| gangs(&owner, metadata, &object, config))),
    };
    let is_job = owner.framework().title == "Job";
    let parent =
        is_job.then(|| leads(metadata).ok()?.into_iter().find(|lead| lead.owner.framework().title == "JobSet"));
    let submitted = (is_job && metadata.labels.contains_key(WORKLOAD)).then(whole).and_then(Result::ok);
    let owed = |job: Value| {
        (muster_frameworks::excused(&job) > 0).then(|| muster_frameworks::wave(&job["spec"], &job["status"]))
    };
    OwnerView {
        owed: submitted.and_then(owed),
        uid: metadata.uid.clone(),
        version,
        terminating: metadata.deletion_timestamp.is_some(),
        gangs: gangs.map(|gangs| gangs.map_err(Arc::new)),
        excuse: parent
            .flatten()
            .and_then(|lead| Some((lead, muster_frameworks::excused(&whole().ok()?))))
            .filter(|(_, pods)| *pods > 0),
    }
}

/// An owner that is only a name on its pods.
pub(crate) fn imply(owner: &OwnerKey, config: &Config) -> OwnerView {
    let gangs = Some(gangs(owner, &Meta::default(), &Value::Null, config).map_err(Arc::new));
    OwnerView { uid: Default::default(), version: "", terminating: false, gangs, excuse: None, owed: None }
}

fn gangs(owner: &OwnerKey, metadata: &Meta, object: &Value, config: &Config) -> Result<Gangs, Reason> {
    let description = (owner.framework().describe)(object);
    let classes =
        description.templates().map(|it| object.pointer(it).unwrap_or_default()["spec"]["priorityClassName"].text());
    let shared_class = match Vec::from_iter(classes.collect::<BTreeSet<_>>())[..] {
        [class] if !class.is_empty() => Some(class.to_owned()),
        _ => None,
    };
    let Description {
        instances,
        stages,
        enough,
        elastic,
        priority_class,
        topology: [required, preferred],
        unsupported,
    } = description;
    let annotation = |name: &str| metadata.annotations.get(name).map(|text| text.trim().to_owned());
    let (topology, preferred) = (annotation(TOPOLOGY).or(required), annotation(PREFERRED_TOPOLOGY).or(preferred));
    if topology.as_ref().is_some_and(|key| !Format::QualifiedName.accepts(key)) {
        return Err(Reason::Malformed(format!("an annotation {TOPOLOGY} that is not one node label key")));
    }
    let preferred =
        Some(group::preferred_levels(&preferred.unwrap_or_default())?.join(",")).filter(|it| !it.is_empty());
    let too_many = instances.as_ref().map_or(1, ExactSizeIterator::len).saturating_mul(stages.len()) > MOST_GANGS;
    let too_late = stages.iter().flatten().any(|role| role.late && role.count > MOST_LATE_PODS);
    let excess =
        too_many.then_some("more than 10,000 replicas").or(too_late.then_some("a later stage of over 16,384 pods"));
    if let Some(what) = unsupported.or(excess) {
        return Err(Reason::Unsupported(what));
    }
    let (priority_class, goes_whole) = (priority_class.or(shared_class), !elastic);
    let optional = [&topology, &priority_class].map(|text| text.as_deref().unwrap_or("?"));
    let fixed = [owner.framework().title, &owner.key.name, &metadata.uid, if goes_whole { "!" } else { "?" }];
    let name = derived(&owner.key.name, fixed.into_iter().chain(optional)).into();
    let role = |role: muster_frameworks::Role| {
        let template = role.template.filter(|_| role.late).and_then(|pointer| object.pointer(&pointer));
        let late = template.and_then(|template| forecast(template, &owner.key.namespace, config));
        // The claims of a later stage may not exist yet either.
        let late = late.map(|view| Arc::new(PodView { claims: Vec::new(), ..view }));
        Role { name: role.name.into(), count: role.count, late }
    };
    Ok(Gangs {
        terms: Arc::new(Terms { name, topology, priority_class, goes_whole }),
        preferred: preferred.map(Into::into),
        instances,
        stages: stages.into_iter().map(|roles| roles.into_iter().map(role).collect()).collect(),
        enough,
    })
}

/// What a template's pods will ask of their nodes.
pub(crate) fn forecast(template: &Value, namespace: &str, config: &Config) -> Option<PodView> {
    let metadata = json!({ "namespace": namespace, "labels": template["metadata"]["labels"].as_object().cloned().unwrap_or_default() });
    let mut pod = json!({ "metadata": metadata, "spec": template["spec"].as_object()? });
    pod["spec"]["schedulerName"] = config.scheduler_name.as_str().into();
    pod["spec"].remove("nodeName");
    muster_api::pod::request_limits(&mut pod);
    let view = pod::read(Object::deserialize(&pod).ok()?, config);
    Some(PodView {
        owned: true,
        leads: Vec::new(),
        set: None,
        claims: view.claims.iter().filter(|claim| !claim.ephemeral).cloned().collect(),
        obstacle: view.obstacle.clone().filter(|reason| **reason != Reason::Gated),
        reservation: None,
        ..view
    })
}
