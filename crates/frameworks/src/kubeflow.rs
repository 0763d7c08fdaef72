//! Kubeflow's training jobs, which differ in little but their names.

use muster_api::meta::Lenient;
use muster_client::Meta;
use serde_json::Value;

use crate::{Api, Description, Enrolment, Framework, Mark, Role, label, number, text};

macro_rules! training_job {
    ($kind:literal, $plural:literal, $versions:expr, $operator:literal, $replicas:literal) => {
        Framework {
            title: $kind,
            api: Some(Api { group: "kubeflow.org", versions: $versions, kind: $kind, plural: $plural }),
            enrolment: Enrolment::AtCreation,
            mark: |pod| mark(pod, $kind, $operator),
            describe: |job| describe(job, $replicas),
        }
    };
}

pub(crate) const PYTORCH: Framework =
    training_job!("PyTorchJob", "pytorchjobs", &["v1"], "pytorch", "pytorchReplicaSpecs");
pub(crate) const TENSORFLOW: Framework = training_job!("TFJob", "tfjobs", &["v1"], "tf", "tfReplicaSpecs");
pub(crate) const MPI: Framework = training_job!("MPIJob", "mpijobs", &["v2beta1", "v1"], "mpi", "mpiReplicaSpecs");
pub(crate) const XGBOOST: Framework = training_job!("XGBoostJob", "xgboostjobs", &["v1"], "xgboost", "xgbReplicaSpecs");
pub(crate) const JAX: Framework = training_job!("JAXJob", "jaxjobs", &["v1"], "jax", "jaxReplicaSpecs");

/// An MPIJob's launcher belongs to a Job, so only its labels say whose it is.
fn mark(pod: &Meta, kind: &str, operator: &str) -> Option<Mark> {
    let name = pod.labels.get("training.kubeflow.org/job-name")?;
    let is_labelled = label(pod, "training.kubeflow.org/operator-name").starts_with(operator);
    let mark = Mark::of_controller(pod, kind).or_else(|| is_labelled.then(|| Mark::naming(name)))?;
    let role =
        pod.labels.get("training.kubeflow.org/replica-type").or(pod.labels.get("training.kubeflow.org/job-role"));
    Some(Mark { role: role.map(|role| role.to_lowercase()).unwrap_or_default().into(), ..mark })
}

fn describe(job: &Value, field: &str) -> Description {
    let (spec, policy) = (&job["spec"], &job["spec"]["runPolicy"]["schedulingPolicy"]);
    let least_workers = number(&spec["elasticPolicy"]["minReplicas"]);
    let roles = spec[field].as_object().into_iter().flatten().map(|(name, replicas)| {
        let wanted = number(&replicas["replicas"]).unwrap_or(1);
        let wanted = wanted.min(least_workers.filter(|_| name == "Worker").unwrap_or(wanted));
        let count = wanted.saturating_sub(number(&job["status"]["replicaStatuses"][name]["succeeded"]).unwrap_or(0));
        let role = Role::new(&name.to_lowercase(), count, format!("/spec/{field}/{name}/template"));
        // It may be made only once the workers are ready.
        Role { late: name == "Launcher" && job.condition("Failed")["status"] != "True", ..role }
    });
    let enough = number(&policy["minAvailable"]);
    Description {
        enough,
        elastic: enough.or(least_workers).is_some(),
        priority_class: text(&policy["priorityClass"]),
        ..Description::of(roles)
    }
}
