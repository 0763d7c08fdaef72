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
