//! The marks of other gang schedulers. Most name a PodGroup of their own, and some give the size on the pod.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_client::Meta;
use serde_json::Value;

use crate::{Api, Description, Enrolment, Framework, Mark, Role, number, text};

pub(crate) const COSCHEDULING: Framework =
    with_pod_group("coscheduling PodGroup", "scheduling.x-k8s.io", &["v1alpha1"], |pod| {
        first(&pod.labels, &["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"])
    });

pub(crate) const VOLCANO: Framework =
    with_pod_group("Volcano PodGroup", "scheduling.volcano.sh", &["v1beta1"], volcano);

pub(crate) const KAI: Framework = with_pod_group("KAI PodGroup", "scheduling.run.ai", &["v2alpha2"], |pod| {
    first(&pod.annotations, &["pod-group-name"])
});

pub(crate) const GODEL: Framework =
    with_pod_group("Gödel PodGroup", "scheduling.godel.kubewharf.io", &["v1alpha1"], |pod| {
        let key = ["godel.bytedance.com/pod-group-name"];
        first(&pod.annotations, &key).or_else(|| first(&pod.labels, &key))
    });

pub(crate) const KUEUE: Framework = on_pods("Kueue pod group", |pod| {
    let mark = first(&pod.labels, &["kueue.x-k8s.io/pod-group-name"])?;
    Some(sized(mark, &pod.annotations, "kueue.x-k8s.io/pod-group-total-count"))
});

pub(crate) const COSCHEDULING_BY_LABELS: Framework = on_pods("coscheduling pod group", |pod| {
    let mark = first(&pod.labels, &["pod-group.scheduling.sigs.k8s.io/name"])?;
    Some(sized(mark, &pod.labels, "pod-group.scheduling.sigs.k8s.io/min-available"))
});

/// Volcano would make a PodGroup for such a pod's controller.
pub(crate) const VOLCANO_BY_ANNOTATION: Framework = on_pods("Volcano pod group", |pod| {
    let key = Some("scheduling.volcano.sh/group-min-member").filter(|key| pod.annotations.contains_key(*key))?;
    let controller = || Some(Mark::naming(&pod.owner_references.iter().find(|it| it.controller)?.name));
    Some(sized(volcano(pod).or_else(controller)?, &pod.annotations, key))
});

fn volcano(pod: &Meta) -> Option<Mark> {
    first(&pod.annotations, &["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"])
}

type Marker = fn(&Meta) -> Option<Mark>;

const fn on_pods(title: &'static str, mark: Marker) -> Framework {
    Framework { title, api: None, enrolment: Enrolment::Always, mark, describe }
}

const fn with_pod_group(
    title: &'static str,
    group: &'static str,
    versions: &'static [&str],
    mark: Marker,
) -> Framework {
    Framework { api: Some(Api { group, versions, kind: "PodGroup", plural: "podgroups" }), ..on_pods(title, mark) }
}

fn first(marks: &BTreeMap<Arc<str>, Arc<str>>, keys: &[&str]) -> Option<Mark> {
    keys.iter().filter_map(|key| marks.get(*key)).find(|name| !name.is_empty()).map(Mark::naming)
}

fn sized(mark: Mark, marks: &BTreeMap<Arc<str>, Arc<str>>, key: &'static str) -> Mark {
    Mark { size: Some((key, marks.get(key).cloned().unwrap_or_default())), ..mark }
}

fn describe(group: &Value) -> Description {
    let spec = &group["spec"];
    let gaps = [
        (spec["networkTopology"]["mode"] == "hard", "Volcano's networkTopology"),
        (!spec["affinity"]["podGroupAffinity"]["required"].is_null(), "Gödel's required podGroupAffinity"),
    ];
    Description {
        elastic: true,
        priority_class: text(&spec["priorityClassName"]),
        topology: ["requiredTopologyLevel", "preferredTopologyLevel"].map(|it| text(&spec["topologyConstraint"][it])),
        unsupported: gaps.into_iter().find_map(|(applies, what)| applies.then_some(what)),
        ..Description::of([Role { count: number(&spec["minMember"]).unwrap_or(1), ..Role::default() }])
    }
}
