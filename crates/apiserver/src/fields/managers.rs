//! Who owns which fields of one object, and how a write changes that.

use std::collections::HashMap;

use http::StatusCode;
use muster_api::meta::{Lenient, ManagedFieldsEntry, Time};
use muster_api::{Kind, Version};
use serde::Deserialize;
use serde_json::{Value, json};

use super::apply::{KUBECTL, left_by_client_side_apply};
use super::set::{self, FieldSet, covers};
use super::walk::{Difference, retain, stated};
use crate::error::{ApiError, Result};

const APPLY: &str = "Apply";
const UPDATE: &str = "Update";
const FIELDS_TYPE: &str = "FieldsV1";
/// Beyond this many, the oldest updaters are folded into one.
const MOST_UPDATERS: usize = 10;
pub(crate) const LONGEST_MANAGER: usize = 128;

/// Who is writing, and through what.
#[derive(Clone, Copy)]
pub(crate) struct Writer<'a> {
    pub manager: &'a str,
    pub version: &'a Version,
    pub subresource: &'a str,
}

/// An object before and after a write, in the writer's version and in the stored one. `null` is "not there".
#[derive(Clone, Copy)]
pub(crate) struct Transition<'a> {
    pub shown: [&'a Value; 2],
    pub stored: [&'a Value; 2],
}

struct Manager<'a> {
    name: String,
    applies: bool,
    version: &'a Version,
    subresource: String,
    time: Option<Time>,
    fields: FieldSet,
}

impl<'a> Manager<'a> {
    fn new(writer: Writer<'a>, applies: bool) -> Self {
        let Writer { manager, version, subresource } = writer;
        Self {
            name: manager.into(),
            applies,
            version,
            subresource: subresource.into(),
            time: None,
            fields: FieldSet::new(),
        }
    }

    /// An applier is the same in every version; an updater is not.
    fn is(&self, writer: Writer<'_>, applies: bool) -> bool {
        (self.name.as_str(), self.applies, self.subresource.as_str()) == (writer.manager, applies, writer.subresource)
            && (applies || self.version.name == writer.version.name)
    }
}

/// All that `managers` own, as `target` names it. A conversion copies the object, so there is one for each version.
fn fields_in<'a>(target: &Version, managers: impl IntoIterator<Item = &'a Manager<'a>>, stored: &Value) -> FieldSet {
    let mut by_version = HashMap::new();
    for Manager { version, fields, .. } in managers {
        by_version.entry(version.name).or_insert((*version, FieldSet::new())).1.extend(fields.iter().cloned());
    }
    let convert = |(version, fields): (&Version, FieldSet)| {
        if version.name == target.name || (version.conversion.is_none() && target.conversion.is_none()) {
            return fields;
        }
        let mut owned = version.view(stored.clone());
        retain(&version.schema, &mut owned, &|path| covers(&fields, path));
        stated(&target.schema, &target.view(version.store(owned, None)))
    };
    by_version.into_values().flat_map(convert).collect()
}

pub(crate) struct Managers<'a> {
    kind: &'a Kind,
    all: Vec<Manager<'a>>,
}

impl<'a> Managers<'a> {
    /// Reads `metadata.managedFields`, unless it is malformed. Entries in versions no longer served are dropped.
    pub(crate) fn decode(kind: &'a Kind, entries: &Value) -> Option<Self> {
        let mut all = Vec::new();
        for entry in entries.items() {
            let entry = ManagedFieldsEntry::deserialize(entry).ok()?;
            if !matches!(entry.operation.as_str(), APPLY | UPDATE)
                || entry.fields_type != FIELDS_TYPE
                || entry.manager.len() > LONGEST_MANAGER
            {
                return None;
            }
            if let Some(version) = kind.versions.iter().find(|version| kind.api_version(version) == entry.api_version) {
                let ManagedFieldsEntry { manager: name, operation, time, fields_v1, subresource, .. } = entry;
                let fields = set::decode(&fields_v1);
                all.push(Manager { name, applies: operation == APPLY, version, subresource, time, fields });
            }
        }
        Some(Self { kind, all })
    }

    pub(crate) fn none(kind: &'a Kind) -> Self {
        Self { kind, all: Vec::new() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// `null` if nobody owns anything.
    pub(crate) fn encode(mut self) -> Value {
        self.all.retain(|manager| !manager.fields.is_empty());
        self.all.sort_by(|a, b| (!a.applies, &a.time, &a.name).cmp(&(!b.applies, &b.time, &b.name)));
        let entries = self.all.into_iter().map(|manager| {
            let mut entry = json!(ManagedFieldsEntry {
                manager: manager.name,
                operation: if manager.applies { APPLY } else { UPDATE }.into(),
                api_version: self.kind.api_version(manager.version),
                time: manager.time,
                fields_type: FIELDS_TYPE.into(),
                fields_v1: Value::Null,
                subresource: manager.subresource,
            });
            entry["fieldsV1"] = set::encode(&manager.fields);
            entry
        });
        Some(entries.collect::<Vec<_>>()).filter(|entries| !entries.is_empty()).into()
    }

    /// Records a create, a replace or a patch.
    pub(crate) fn record_update(&mut self, writer: Writer<'a>, change: Transition<'_>, now: Time) {
        let mut differences = self.differences(writer, change);
        self.disown(&differences);
        if let Some(Difference { mut written, .. }) = differences.remove(writer.version.name)
            && !written.is_empty()
        {
            let manager = self.entry(writer, false);
            manager.fields.append(&mut written);
            manager.time = Some(now);
            self.fold_old_updaters(change.stored[1]);
        }
    }

    /// Removes from `merged` what the applier used to state, no longer does, and shares with nobody.
    pub(crate) fn prune(&mut self, writer: Writer<'a>, config: &Value, stored: &Value, merged: &mut Value) {
        let schema = &writer.version.schema;
        if self.all.is_empty() && !stored.is_null() {
            let fields = Difference::between(schema, &Value::Null, &writer.version.view(stored.clone())).written;
            self.entry(Writer { manager: "before-first-apply", ..writer }, false).fields = fields;
        }
        let Some(applier) = self.all.iter().find(|manager| manager.is(writer, true)) else { return };
        let former = fields_in(writer.version, [applier], stored);
        let mut owned = stated(schema, config);
        let others = self.all.iter().filter(|manager| !manager.is(writer, true));
        owned.extend(fields_in(writer.version, others, stored));
        retain(schema, merged, &|path| !covers(&former, path) || covers(&owned, path));
    }

    /// Records an apply of `config`, unless it changes what others own and is not forced.
    pub(crate) fn record_apply(
        &mut self,
        writer: Writer<'a>,
        config: &Value,
        force: bool,
        change: Transition<'_>,
        now: Time,
    ) -> Result<()> {
        let differences = self.differences(writer, change);
        if !force {
            self.check_conflicts(writer, change.stored[0], &differences)?;
        }
        let fields = stated(&writer.version.schema, config);
        let same_fields = self.all.iter().any(|manager| manager.is(writer, true) && manager.fields == fields);
        self.disown(&differences);
        let manager = self.entry(writer, true);
        if !same_fields || differences.values().any(|it| !it.written.is_empty() || !it.removed.is_empty()) {
            manager.time = Some(now);
        }
        (manager.fields, manager.version) = (fields, writer.version);
        Ok(())
    }

    fn check_conflicts(
        &self,
        writer: Writer<'_>,
        stored: &Value,
        differences: &HashMap<&str, Difference>,
    ) -> Result<()> {
        let mut conflicts = Vec::new();
        let mut left_by_version = HashMap::new();
        for manager in self.all.iter().filter(|manager| !manager.is(writer, true)) {
            let mut taken = &manager.fields & &differences[manager.version.name].written;
            if !taken.is_empty() && writer.manager == KUBECTL {
                let version = manager.version;
                let left = left_by_version
                    .entry(version.name)
                    .or_insert_with(|| left_by_client_side_apply(&version.schema, &version.view(stored.clone())));
                taken.retain(|path| !left.contains(path));
            }
            let using = if manager.applies {
                String::new()
            } else {
                format!(" using {}", self.kind.api_version(manager.version))
            };
            conflicts.extend(
                taken.iter().map(|path| (format!("conflict with {:?}{using}", manager.name), set::display(path))),
            );
        }
        if conflicts.is_empty() {
            return Ok(());
        }
        let (count, plural) = (conflicts.len(), if conflicts.len() == 1 { "" } else { "s" });
        let lines: Vec<_> = conflicts.iter().map(|(owner, field)| format!("{owner}: {field}")).collect();
        let causes = conflicts
            .iter()
            .map(|(owner, field)| json!({ "reason": "FieldManagerConflict", "message": owner, "field": field }));
        let message = format!("Apply failed with {count} conflict{plural}: {}", lines.join("\n"));
        Err(ApiError::new(StatusCode::CONFLICT, "Conflict", message).because(causes.collect()))
    }

    /// What changed, as each version in use sees it.
    fn differences(&self, writer: Writer<'a>, change: Transition<'_>) -> HashMap<&'a str, Difference> {
        let [old, new] = change.shown;
        let mut by_version =
            HashMap::from([(writer.version.name, Difference::between(&writer.version.schema, old, new))]);
        for version in self.all.iter().map(|manager| manager.version) {
            by_version.entry(version.name).or_insert_with(|| {
                let [old, new] = change.stored.map(|stored| version.view(stored.clone()));
                Difference::between(&version.schema, &old, &new)
            });
        }
        by_version
    }

    fn disown(&mut self, differences: &HashMap<&str, Difference>) {
        for manager in &mut self.all {
            let Difference { written, removed } = &differences[manager.version.name];
            manager.fields.retain(|path| !written.contains(path) && !removed.contains(path));
        }
    }

    fn entry(&mut self, writer: Writer<'a>, applies: bool) -> &mut Manager<'a> {
        let index = self.all.iter().position(|manager| manager.is(writer, applies)).unwrap_or(self.all.len());
        if index == self.all.len() {
            self.all.push(Manager::new(writer, applies));
        }
        &mut self.all[index]
    }

    fn fold_old_updaters(&mut self, stored: &Value) {
        self.all.retain(|manager| !manager.fields.is_empty());
        self.all.sort_by(|a, b| (a.applies, &a.time).cmp(&(b.applies, &b.time)));
        let excess = self.all.iter().filter(|manager| !manager.applies).count().saturating_sub(MOST_UPDATERS);
        if excess > 0 {
            let folded: Vec<_> = self.all.drain(1..=excess).collect();
            let oldest = &mut self.all[0];
            oldest.fields.extend(fields_in(oldest.version, &folded, stored));
            (oldest.name, oldest.time) = ("ancient-changes".into(), folded[excess - 1].time.clone());
        }
    }
}
