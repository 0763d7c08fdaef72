//! Workload files: YAML or JSON, with a workload in each document.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use muster_proto::v1::{Policy, Role, SubmitRequest, Topology, WorkloadSpec};
use serde::Deserialize;
use serde::de::{Deserializer, Error};
use serde_json::{Map, Value};

/// The text of a file, or of standard input given `-`.
pub(super) fn text(path: &Path, most_mib: u64) -> Result<String> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let text = std::io::read_to_string(source.take((most_mib << 20) + 1))?;
    ensure!(text.len() as u64 <= most_mib << 20, "it is larger than {most_mib} MiB");
    Ok(text)
}

/// A workload or one of its roles. A workload with no roles is its one role.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(super) struct Entry {
    pub name: Option<Word>,
    pub namespace: Option<Word>,
    pub key: Option<Word>,
    pub priority_class: Option<Word>,
    pub retries: Option<Count>,
    pub count: Option<Count>,
    pub minimum: Option<Count>,
    pub topology: Option<Word>,
    pub preferred_topology: Vec<Word>,
    pub image: Option<Word>,
    pub command: Vec<Word>,
    pub resources: BTreeMap<String, Word>,
    pub env: BTreeMap<String, Word>,
    pub template: Option<Map<String, Value>>,
    pub roles: Vec<Entry>,
}

/// Any scalar, as it is written: `8` and `"8"` are alike, and `1.10` keeps its zero.
type Word = String;

/// A whole number, quoted or not.
#[derive(Clone, Copy)]
pub(super) struct Count(pub u32);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.trim().parse().map(Self).map_err(|_| D::Error::custom(format!("{text:?} is not a whole number")))
    }
}

pub(super) fn read(text: &str) -> Result<Vec<SubmitRequest>> {
    let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
    let entries: Vec<Entry> = serde_saphyr::from_multiple_with_options(text, options)?;
    ensure!(!entries.is_empty(), "it has no workload");
    entries.into_iter().map(Entry::into_request).collect()
}

impl Entry {
    pub(super) fn into_request(mut self) -> Result<SubmitRequest> {
        let [name, namespace, idempotency_key, priority_class] =
            [&mut self.name, &mut self.namespace, &mut self.key, &mut self.priority_class]
                .map(|it| it.take().unwrap_or_default());
        let mut spec = WorkloadSpec {
            priority_class,
            retries: self.retries.take().map_or(0, |it| it.0),
            ..WorkloadSpec::default()
        };
        let mut top = self.into_role()?;
        if top.roles.is_empty() {
            spec.roles = vec![top];
        } else {
            (spec.roles, spec.policy, spec.topology) =
                (std::mem::take(&mut top.roles), top.policy.take(), top.topology.take());
            ensure!(
                top == Role::default(),
                "a workload with roles has its count, image, command, resources, env and template in those"
            );
        }
        Ok(SubmitRequest { namespace, name, spec: Some(spec), idempotency_key, dry_run: false })
    }

    fn into_role(self) -> Result<Role> {
        let Self {
            name,
            namespace,
            key,
            priority_class,
            retries,
            count,
            minimum,
            topology,
            preferred_topology,
            image,
            command,
            resources,
            env,
            template,
            roles,
        } = self;
        let name = name.unwrap_or_default();
        let is_whole = namespace.or(key).or(priority_class).is_none() && retries.is_none();
        ensure!(
            is_whole,
            "the role {name:?} has namespace, key, priorityClass or retries, which only its workload may"
        );
        // To the API, 0 means that it is unset.
        ensure!([count, minimum].iter().flatten().all(|it| it.0 > 0), "count and minimum must be at least 1");
        let topology = Topology { required: topology.unwrap_or_default(), preferred: preferred_topology };
        Ok(Role {
            name,
            count: count.map_or(0, |it| it.0),
            policy: minimum.map(|it| Policy { minimum: it.0 }),
            topology: Some(topology).filter(|it| *it != Topology::default()),
            image: image.unwrap_or_default(),
            command,
            resources,
            env,
            template: template.map(muster_proto::json::to_struct),
            roles: roles.into_iter().map(Self::into_role).collect::<Result<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "name: train\ncount: 4\nimage: trainer\ncommand: [run, 1.10, true]\nresources:\n  gpu: 8\n";

    #[test]
    fn a_file_reads_alike_however_it_was_saved() {
        let clean = read(CLEAN).unwrap();
        let role = &clean[0].spec.as_ref().unwrap().roles[0];
        assert_eq!((role.count, &*role.resources["gpu"], role.command.join(" ")), (4, "8", "run 1.10 true".into()));
        let json = r#"{"name": "train", "count": 4, "image": "trainer", "command": ["run", "1.10", "true"], "resources": {"gpu": 8}}"#;
        let quoted = CLEAN.replace('8', "\"8\"").replace('4', "'4'");
        for saved in [
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
            format!("# mine\n---\n{CLEAN}---\n"),
            quoted,
            json.into(),
        ] {
            assert_eq!(read(&saved).unwrap(), clean, "{saved}");
        }
        assert_eq!(read(&format!("{CLEAN}---\n{CLEAN}")).unwrap().len(), 2);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, words) in [
            (format!("{CLEAN}---\nroles:\n  - name: a\n    imgae: x\n"), ["imgae", "line 10"]),
            (CLEAN.replace('4', "four"), ["\"four\" is not a whole number", "line 2"]),
            (format!("{CLEAN}count: 5\n"), ["count", "line 7"]),
        ] {
            let error = read(&text).err().unwrap().to_string();
            assert!(words.iter().all(|word| error.contains(word)), "{error}");
        }
    }
}
