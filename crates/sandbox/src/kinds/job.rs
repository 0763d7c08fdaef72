//! Jobs.

use k8s_openapi::api::batch::v1 as batch;
use muster_api::Kind;
use muster_api::kind::{Column, Status};
use muster_api::meta::{Lenient, ObjectMeta};
use muster_api::validation::{Checks, Format, Validate};
use schemars::JsonSchema;
use serde::Deserialize;

use super::v1;

/// Pods that run to completion.
#[derive(Deserialize, JsonSchema)]
struct Job {
    /// The object's identity.
    #[serde(default)]
    metadata: ObjectMeta,
    /// What it runs, and how many.
    spec: batch::JobSpec,
    /// How it is getting on.
    #[allow(dead_code, reason = "only its schema is used")]
    status: Option<batch::JobStatus>,
}

impl Validate for Job {
    fn validate(&self, old: Option<&Self>, checks: &mut Checks) {
        checks.text_at("metadata.name", &self.metadata.name, Format::LabelValue);
        checks.at("spec", |checks| {
            for (field, count) in [("parallelism", self.spec.parallelism), ("completions", self.spec.completions)] {
                checks.optional(field, &count, |checks, count| match count {
                    0..=100_000 => {}
                    _ => checks.invalid(count, "must be from 0 to 100000"),
                });
            }
            if self.spec.template.spec.as_ref().is_none_or(|pod| pod.containers.is_empty()) {
                checks.at("template.spec.containers", |checks| checks.required(""));
            }
            old.into_iter().for_each(|old| checks.immutable("template", &self.spec.template, &old.spec.template));
        });
    }
}

pub(super) fn kind() -> Kind {
    Kind {
        status: Status::Subresource,
        columns: &[
            Column {
                name: "Status",
                description: "Whether it has ended.",
                wide: false,
                cell: |job| {
                    ["Complete", "Failed"]
                        .into_iter()
                        .find(|end| job.condition(end)["status"] == "True")
                        .unwrap_or("Running")
                        .into()
                },
            },
            Column {
                name: "Completions",
                description: "The pods that have succeeded, of those that must.",
                wide: false,
                cell: |job| {
                    format!(
                        "{}/{}",
                        job["status"]["succeeded"].as_i64().unwrap_or(0),
                        job["spec"]["completions"].as_i64().unwrap_or(1)
                    )
                },
            },
        ],
        ..Kind::new("batch", "Job", "jobs", v1::<Job>())
    }
}
