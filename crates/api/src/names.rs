//! Names that users and other programs rely on.

/// The `spec.schedulerName` of the pods that Muster takes.
pub const SCHEDULER: &str = "muster";

/// The label or annotation that names a pod's group, on clusters that drop `spec.schedulingGroup`.
pub const POD_GROUP: &str = "muster.sh/pod-group";

/// The annotation on a group that lists the node labels whose values its members had better share, the tightest first.
pub const PREFERRED_TOPOLOGY: &str = "muster.sh/preferred-topology";

/// The annotation in which the dispatcher keeps how many members of a running gang have succeeded.
pub const SUCCEEDED: &str = "muster.sh/succeeded";

/// The API group of Workloads and their groups.
pub const SCHEDULING_GROUP: &str = "scheduling.k8s.io";

/// The API group of Muster's own kinds.
pub const MUSTER_GROUP: &str = "muster.sh";

/// Keeps a PodGroup until none of its pods is pending or running.
pub const PROTECTION_FINALIZER: &str = "scheduling.k8s.io/podgroup-protection";

/// The condition that says whether a PodGroup's minimum has been placed.
pub const GROUP_SCHEDULED: &str = "PodGroupInitiallyScheduled";

/// What v1alpha2 calls [`GROUP_SCHEDULED`].
pub const GROUP_SCHEDULED_V1ALPHA2: &str = "PodGroupScheduled";

/// [`GROUP_SCHEDULED`] for a CompositePodGroup.
pub const COMPOSITE_SCHEDULED: &str = "CompositePodGroupInitiallyScheduled";

/// The condition on a pod or group that is about to be stopped.
pub const DISRUPTION_TARGET: &str = "DisruptionTarget";

/// The annotation on a Job or another controller that makes its pods a gang.
pub const GANG: &str = "muster.sh/gang";

/// The annotation beside [`GANG`] that names a node label whose value the pods must share.
pub const TOPOLOGY: &str = "muster.sh/topology";

/// The annotation on a pod or a template that lists the policies that were applied to it.
pub const POLICIES: &str = "muster.sh/policies";

/// The annotation on a group or a lone pod that holds the W3C trace context for its scheduling.
pub const TRACE: &str = "muster.sh/traceparent";

/// The label on all parts of a workload that was submitted to the gateway, which names it.
pub const WORKLOAD: &str = "muster.sh/workload";

/// The label on what Muster makes by itself, whose value is [`SCHEDULER`].
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// The label on what registers Muster with a cluster, whose value is [`SCHEDULER`].
pub const APP_NAME: &str = "app.kubernetes.io/name";

/// The label on a Job's pods that names it.
pub const JOB_NAME: &str = "batch.kubernetes.io/job-name";

/// The one that has each pod's index.
pub const JOB_INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// The label on each namespace that has its name.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// The annotation in which `kubectl apply` keeps a copy of the object.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The node label for a rack, unless another is named.
pub const RACK: &str = "topology.kubernetes.io/rack";

/// The resource that `gpu` is short for.
pub const GPU: &str = "nvidia.com/gpu";

/// The namespace that Muster runs in.
pub const NAMESPACE: &str = "muster-system";

/// FNV-1a, for names that must come out the same in every version.
pub fn hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> u32 {
    let bytes = parts.into_iter().flat_map(str::bytes);
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// A name that starts as `stem` does, and is told from others by a hash of `parts`.
pub fn derived<'a>(stem: &str, parts: impl IntoIterator<Item = &'a str>) -> String {
    let words = stem.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let stem: String = words.flat_map(|word| word.chars().chain(['-'])).take(48).collect();
    format!("{}{:08x}", stem.to_lowercase(), hash(parts))
}
