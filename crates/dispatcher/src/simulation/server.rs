//! An API server in memory. It carries out the dispatcher's writes, and turns each change into what a watch would say.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_api::meta::Lenient;
use muster_api::names::{DISRUPTION_TARGET, MANAGED_BY, SCHEDULER, SCHEDULING_GROUP, SUCCEEDED};
use muster_api::placement::PlacementSpec;
use muster_client::Key;
use muster_config::Config;
use muster_engine::Text;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::observe::{self, SELECTED_NODE};
use crate::state::{Call, Event, GroupEdit, Report, Seen, Subject, Written};
use crate::view::{GroupApi, GroupKind};

pub(crate) const PLAN: &str = "SchedulePlan";
pub(crate) const CLAIM: &str = "PersistentVolumeClaim";
pub(crate) const VOLUME: &str = "PersistentVolume";
const POD: &str = "Pod";
const GROUP_APIS: [GroupApi; 2] = [
    GroupApi { kind: GroupKind::Pods, version: "v1alpha3" },
    GroupApi { kind: GroupKind::Composite, version: "v1alpha3" },
];

type Reader = Box<dyn Fn(Option<&Value>) -> serde_json::Result<Seen> + Send>;

/// The dispatcher's own readers, by the collection that they are for.
#[derive(Default)]
struct Readers(BTreeMap<Text, Reader>);

impl observe::Follower for Readers {
    fn follow<T>(&mut self, path: String, _: observe::Presence, read: impl Fn(Option<T>) -> Seen + Send + 'static)
    where
        T: DeserializeOwned,
    {
        let (plural, group) = (path.rsplit('/').next().unwrap_or_default(), path.split('/').nth(2).unwrap_or_default());
        self.0.insert(
            collection(plural, group).into(),
            Box::new(move |it| it.map(T::deserialize).transpose().map(&read)),
        );
    }
}

/// Other schedulers have PodGroups too.
fn collection(plural: &str, group: &str) -> String {
    if plural == "podgroups" && group != SCHEDULING_GROUP { format!("{plural}.{group}") } else { plural.into() }
}

fn collection_of(object: &Value) -> String {
    let kind = object["kind"].text().to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None => format!("{kind}{}", if kind.ends_with('s') { "es" } else { "s" }),
    };
    collection(&plural, object["apiVersion"].text().split('/').next().unwrap_or_default())
}

/// An object's namespace and name.
pub fn key_of(object: &Value) -> Key {
    Key { namespace: object["metadata"]["namespace"].text().into(), name: object["metadata"]["name"].text().into() }
}

pub(crate) struct Server {
    /// By kind.
    objects: BTreeMap<String, BTreeMap<Key, Value>>,
    pub placements: BTreeMap<Text, PlacementSpec>,
    revision: u64,
    readers: Readers,
    /// What watches have yet to deliver, each with its collection.
    pub news: Vec<(Text, Event)>,
    /// Whether an evicted pod stays, terminating, until it is deleted.
    pub graceful: bool,
}

impl Server {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        let mut readers = Readers::default();
        observe::collections(config, &GROUP_APIS, &mut readers);
        let (objects, placements, news) = Default::default();
        Self { objects, placements, revision: 0, readers, news, graceful: false }
    }

    pub(crate) fn next_revision(&mut self) -> u64 {
        self.revision += 1;
        self.revision
    }

    /// Starts every watch again from a list. Returns the event that a dispatcher needs before any of that.
    pub(crate) fn list(&mut self) -> Event {
        let placements = Text::from("placements");
        let collections: Vec<_> = self.readers.0.keys().chain([&placements]).cloned().collect();
        let objects = self.objects.values().flat_map(BTreeMap::values);
        self.news = objects.filter_map(|object| self.news_of(object, Some(object)).ok()?).collect();
        for (name, spec) in self.placements.clone() {
            let seen = Event::Seen(Key { name, ..Key::default() }, Box::new(Seen::Placement(Some(spec))));
            self.news.push((placements.clone(), seen));
        }
        self.news.extend(collections.iter().map(|it| (it.clone(), Event::Listed(it.to_string()))));
        Event::Following(collections.iter().map(ToString::to_string).collect(), GROUP_APIS.into())
    }

    /// None for a kind that the dispatcher does not follow.
    fn news_of(&self, object: &Value, now: Option<&Value>) -> serde_json::Result<Option<(Text, Event)>> {
        let Some((collection, read)) = self.readers.0.get_key_value(&*collection_of(object)) else { return Ok(None) };
        Ok(Some((collection.clone(), Event::Seen(key_of(object), Box::new(read(now)?)))))
    }

    pub(crate) fn get(&self, kind: &str, key: &Key) -> &Value {
        self.objects.get(kind).and_then(|objects| objects.get(key)).unwrap_or_default()
    }

    #[cfg(test)]
    pub(crate) fn all(&self, kind: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.objects.get(kind).into_iter().flat_map(BTreeMap::values)
    }

    /// Returns false, and does nothing, for a kind that the dispatcher does not follow.
    pub(crate) fn create(&mut self, mut object: Value) -> serde_json::Result<bool> {
        let metadata = &mut object["metadata"];
        if metadata["uid"].is_null() {
            metadata["uid"] = format!("uid-{}", self.revision).into();
        }
        metadata["generation"] = 1.into();
        self.put(object)
    }

    fn put(&mut self, mut object: Value) -> serde_json::Result<bool> {
        object["metadata"]["resourceVersion"] = self.next_revision().to_string().into();
        let Some(news) = self.news_of(&object, Some(&object))? else { return Ok(false) };
        self.news.push(news);
        self.objects.entry(object["kind"].text().into()).or_default().insert(key_of(&object), object);
        Ok(true)
    }

    /// Applies a merge patch.
    pub(crate) fn edit(&mut self, kind: &str, key: &Key, patch: &Value) {
        let Some(mut object) = self.objects.get_mut(kind).and_then(|objects| objects.remove(key)) else { return };
        if patch.get("spec").is_some() {
            object["metadata"]["generation"] = self.revision.into();
        }
        json_patch::merge(&mut object, patch);
        let _ = self.put(object);
    }

    pub(crate) fn delete(&mut self, kind: &str, key: &Key) {
        let object = self.objects.get_mut(kind).and_then(|objects| objects.remove(key));
        self.news.extend(object.and_then(|object| self.news_of(&object, None).ok()?));
    }

    fn is_stale(&self, call: &Call) -> bool {
        let has_changed =
            |kind, it: &Subject| self.get(kind, &it.key)["metadata"]["resourceVersion"].text() != it.version;
        match call {
            Call::Bind { pod, .. } | Call::Evict { pod, .. } => self.get(POD, &pod.key)["metadata"]["uid"] != *pod.uid,
            Call::ReportPod { pod, .. } | Call::Nominate { pod, .. } => has_changed(POD, pod),
            Call::Group { api, group, .. } => has_changed(api.kind.name(), group),
            Call::ClaimVolume { volume, .. } => has_changed(VOLUME, volume),
            Call::SelectNode { claim, .. } => has_changed(CLAIM, claim),
            Call::Plan { plan, .. } => has_changed(PLAN, plan),
            Call::LookUp(owner, _) => owner.framework().api.is_none_or(|api| self.get(api.kind, &owner.key).is_null()),
            _ => false,
        }
    }

    pub(crate) fn carry_out(&mut self, call: &Call) -> Written {
        if self.is_stale(call) {
            return Written::Stale;
        }
        let annotation = |name: &str, value: &str| json!({ "metadata": { "annotations": { name: value } } });
        match call {
            Call::Bind { pod, dry_run, .. } if *dry_run || !self.get(POD, &pod.key)["spec"]["nodeName"].is_null() => {}
            Call::Bind { pod, node, .. } => {
                self.edit(POD, &pod.key, &json!({ "spec": { "nodeName": node }, "status": null }))
            }
            Call::Evict { pod, .. } if self.graceful => {
                self.edit(POD, &pod.key, &json!({ "metadata": { "deletionTimestamp": jiff::Timestamp::UNIX_EPOCH } }))
            }
            Call::Evict { pod, .. } => self.delete(POD, &pod.key),
            Call::Nominate { pod, node } => {
                self.edit(POD, &pod.key, &json!({ "status": { "nominatedNodeName": node } }))
            }
            Call::ReportPod { pod, report } => self.report(POD, &pod.key, "PodScheduled", report),
            Call::ClaimVolume { claim, volume } => {
                let holder = json!({ "namespace": claim.key.namespace, "name": claim.key.name, "uid": claim.uid });
                self.edit(VOLUME, &volume.key, &json!({ "spec": { "claimRef": holder } }));
            }
            Call::SelectNode { claim, node } => self.edit(CLAIM, &claim.key, &annotation(SELECTED_NODE, node)),
            Call::Store(name, spec) => _ = self.placements.insert(name.clone(), spec.clone()),
            Call::Forget(name) => _ = self.placements.remove(name),
            Call::Group { api, group: Subject { key, .. }, edit } => match edit {
                GroupEdit::Report(report) => self.report(api.kind.name(), key, api.condition(), report),
                GroupEdit::Disrupt(report) => self.report(api.kind.name(), key, DISRUPTION_TARGET, report),
                GroupEdit::Remember(count) => {
                    self.edit(api.kind.name(), key, &annotation(SUCCEEDED, &count.to_string()))
                }
                GroupEdit::Release => self.delete(api.kind.name(), key),
            },
            Call::Make { api, name, group, .. } => {
                let [_, group] = crate::perform::manifests(*api, name, group);
                self.apply(group);
            }
            Call::Unmake { api, group, .. } => self.delete(api.kind.name(), &group.key),
            Call::Trigger(it) => self.edit("ScheduleTrigger", &it.key, &json!({ "spec": { "state": "Schedule" } })),
            Call::Plan { plan, entries, .. } if entries.is_empty() => self.delete(PLAN, &plan.key),
            Call::Plan { plan: Subject { key, uid, .. }, entries, .. } => {
                let entries = Value::from_iter(entries.iter().map(|(pod, node)| json!({ "pod": pod, "node": node })));
                let mut metadata = json!({ "namespace": key.namespace, "name": key.name });
                metadata.set("labels", uid.is_empty().then(|| json!({ MANAGED_BY: SCHEDULER })).into());
                self.apply(json!({ "kind": PLAN, "metadata": metadata, "spec": { "plan": entries } }));
            }
            Call::LookUp(..) | Call::Notify(_) => {}
        }
        Written::Done
    }

    fn apply(&mut self, object: Value) {
        match self.get(object["kind"].text(), &key_of(&object)) {
            Value::Null => drop(self.create(object)),
            _ => self.edit(object["kind"].text(), &key_of(&object), &object),
        }
    }

    fn report(&mut self, kind: &str, key: &Key, condition: &str, Report { condition: it, .. }: &Report) {
        let status = if it.holds { "True" } else { "False" };
        let reported = json!({
            "type": condition, "status": status, "reason": it.reason, "message": it.message, "observedGeneration": it.generation,
        });
        let others =
            self.get(kind, key)["status"]["conditions"].items().iter().filter(|other| other["type"] != condition);
        self.edit(
            kind,
            key,
            &json!({ "status": { "conditions": Value::from_iter(others.cloned().chain([reported])) } }),
        );
    }
}
