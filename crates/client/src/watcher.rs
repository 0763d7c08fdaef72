//! Follows a collection for ever: lists it, watches it, and recovers from whatever goes wrong.

use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::sync::watch;

use crate::{Client, Error, Events, Request, decode, segment};

const PAGE: usize = 500;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const ABSENT_PAUSE: Duration = Duration::from_secs(60);
const INSTALL_PAUSE: Duration = Duration::from_secs(1);

/// Names an object within its kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// Empty for cluster-scoped objects.
    pub namespace: Arc<str>,
    /// The object's name.
    pub name: Arc<str>,
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}

/// The parts of `metadata` that Muster reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub struct Meta {
    pub name: Arc<str>,
    pub namespace: Arc<str>,
    pub uid: Arc<str>,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    pub labels: BTreeMap<Arc<str>, Arc<str>>,
    pub annotations: BTreeMap<Arc<str>, Arc<str>>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Owner>,
}

/// One of `metadata.ownerReferences`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub struct Owner {
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub kind: Arc<str>,
    pub controller: bool,
}

impl Meta {
    /// The object's key.
    pub fn key(&self) -> Key {
        Key { namespace: Arc::clone(&self.namespace), name: Arc::clone(&self.name) }
    }
}

/// An object of any kind, with as much of its `spec` and `status` as the reader wants.
#[derive(Clone, Debug, Deserialize)]
#[allow(missing_docs, reason = "named as in Kubernetes")]
pub struct Object<Spec = IgnoredAny, Status = IgnoredAny> {
    pub metadata: Meta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

/// What happened to a collection.
#[derive(Clone, Debug, PartialEq)]
pub enum Change<T> {
    /// An object is new, or may have changed.
    Put(Key, T),
    /// An object is gone.
    Delete(Key),
    /// A list is complete: the changes so far add up to the whole collection.
    Listed,
}

impl<T> Change<T> {
    /// Converts the object, if there is one.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Change<U> {
        match self {
            Self::Put(key, object) => Change::Put(key, convert(object)),
            Self::Delete(key) => Change::Delete(key),
            Self::Listed => Change::Listed,
        }
    }
}

enum Phase {
    Listing { token: String },
    Connecting,
    Streaming(Events),
}

/// Turns a collection into a series of [`Change`]s.
///
/// A watch that ends is resumed where it stopped. Only when the server has forgotten that place is the collection
/// listed again, and then whatever went missing meanwhile is reported as deleted. An object that does not decode
/// is logged and skipped.
pub struct Watcher<T> {
    client: Client,
    /// Ends in `?` or `&`.
    url: String,
    optional: bool,
    /// Set for a kind of someone else's. It tells of changes to the kinds that are installed.
    installs: Option<watch::Receiver<()>>,
    metadata_only: bool,
    phase: Phase,
    version: String,
    /// Each object, with the number of the list that was the latest when it was last seen.
    known: HashMap<Key, u32>,
    lists: u32,
    pause: Duration,
    objects: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Watcher<T> {
    /// Watches the collection at `path`, which may carry selectors.
    pub fn new(client: &Client, path: &str) -> Self {
        Self {
            client: client.clone(),
            url: format!("{path}{}", if path.contains('?') { '&' } else { '?' }),
            optional: false,
            installs: None,
            metadata_only: false,
            phase: Phase::Listing { token: String::new() },
            version: String::new(),
            known: HashMap::new(),
            lists: 0,
            pause: Duration::ZERO,
            objects: PhantomData,
        }
    }

    /// Treats a kind that the server does not have as an empty collection.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// The same for a kind that someone else may install. While it is absent, it is asked for only when `installs`
    /// changes. Nobody is kept waiting for it: a first list that is refused counts as complete.
    pub fn foreign(self, installs: watch::Receiver<()>) -> Self {
        Self { installs: Some(installs), ..self.optional() }
    }

    /// Asks for nothing of an object but its metadata.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Waits for one or more changes. Not cancel-safe.
    pub async fn next(&mut self) -> Vec<Change<T>> {
        let mut changes = Vec::new();
        while changes.is_empty() {
            if let Some(installs) = self.installs.as_mut().filter(|_| self.pause == ABSENT_PAUSE)
                && installs.changed().await.is_ok()
            {
                // A kind is served a moment after its definition says so.
                self.pause = INSTALL_PAUSE;
            }
            if !self.pause.is_zero() && !matches!(self.phase, Phase::Streaming(_)) {
                tokio::time::sleep(self.pause).await;
            }
            if let Err(error) = self.step(&mut changes).await {
                self.recover(&error, &mut changes);
            }
        }
        changes
    }

    async fn step(&mut self, changes: &mut Vec<Change<T>>) -> Result<(), Error> {
        match std::mem::replace(&mut self.phase, Phase::Connecting) {
            Phase::Listing { token } => {
                self.phase = Phase::Listing { token: token.clone() };
                self.read_page(&token, changes).await
            }
            Phase::Connecting => {
                let version = segment(&self.version);
                let url = format!("{}watch=1&allowWatchBookmarks=true&resourceVersion={version}", self.url);
                self.phase = Phase::Streaming(Events::open(&self.client, self.get(url, false)).await?);
                // Keeps a server that closes every watch at once from being hammered.
                self.pause = self.pause.max(FIRST_PAUSE);
                Ok(())
            }
            Phase::Streaming(mut events) => {
                if events.read(|kind, object| self.handle(kind, object, changes)).await? {
                    self.phase = Phase::Streaming(events);
                }
                Ok(())
            }
        }
    }

    fn get(&self, url: String, is_list: bool) -> Request {
        match (self.metadata_only, is_list) {
            (false, _) => Request::get(url),
            (true, false) => Request::get(url).metadata_only(),
            (true, true) => Request::get(url).list_of_metadata(),
        }
    }

    fn recover(&mut self, error: &Error, changes: &mut Vec<Change<T>>) {
        if self.installs.is_some() && self.lists == 0 && error.code().is_some_and(|code| !matches!(code, 404 | 429)) {
            changes.push(Change::Listed);
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE).max(error.retry_after().min(ABSENT_PAUSE / 2));
        match error.code() {
            // Objects are not given up for a moment's absence, such as when kube-apiserver starts.
            Some(404) if self.optional && (self.known.is_empty() || self.pause >= LONGEST_PAUSE) => {
                self.lists += 1;
                self.finish_list(changes);
                self.pause = if self.installs.is_some() { ABSENT_PAUSE } else { self.pause };
            }
            // Our place is too old, or from the future because the server's store was replaced.
            Some(410) => {}
            Some(504) if error.to_string().contains("Too large resource version") => {}
            _ => return tracing::warn!(collection = self.url.trim_end_matches('?'), %error, "cannot watch; retrying"),
        }
        self.phase = Phase::Listing { token: String::new() };
    }

    async fn read_page(&mut self, token: &str, changes: &mut Vec<Change<T>>) -> Result<(), Error> {
        let url = format!("{}limit={PAGE}&continue={}", self.url, segment(token));
        let bytes = self.client.send(self.get(url, true)).await?;
        let page: Page<'_> = serde_json::from_slice(&bytes).map_err(|error| Error::unanswered(&error))?;
        self.lists += u32::from(token.is_empty());
        for item in page.items.unwrap_or_default() {
            self.put(Place::of(item)?.key(), item, changes);
        }
        (self.version, self.pause) = (page.metadata.resource_version, Duration::ZERO);
        if page.metadata.token.is_empty() {
            self.finish_list(changes);
            self.phase = Phase::Connecting;
        } else {
            self.phase = Phase::Listing { token: page.metadata.token };
        }
        Ok(())
    }

    fn finish_list(&mut self, changes: &mut Vec<Change<T>>) {
        changes.extend(self.known.extract_if(|_, seen| *seen != self.lists).map(|(key, _)| Change::Delete(key)));
        changes.push(Change::Listed);
    }

    fn handle(&mut self, kind: &str, object: &RawValue, changes: &mut Vec<Change<T>>) -> Result<(), Error> {
        let metadata = Place::of(object)?;
        match kind {
            "ADDED" | "MODIFIED" => self.put(metadata.key(), object, changes),
            "DELETED" => changes.extend(self.known.remove_entry(&metadata.key()).map(|(key, _)| Change::Delete(key))),
            _ => {}
        }
        (self.version, self.pause) = (metadata.resource_version, Duration::ZERO);
        Ok(())
    }

    fn put(&mut self, key: Key, object: &RawValue, changes: &mut Vec<Change<T>>) {
        self.known.insert(key.clone(), self.lists);
        match decode(object) {
            Ok(object) => changes.push(Change::Put(key, object)),
            Err(error) => tracing::warn!(collection = self.url, object = %key, %error, "skipping a malformed object"),
        }
    }
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Place,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// Takes an object's `metadata`, and reads no further.
struct Peek<'a>(&'a mut Option<Place>);

impl<'de> Visitor<'de> for Peek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while fields.next_key::<&str>()?.is_some_and(|name| name != "metadata") {
            fields.next_value::<IgnoredAny>()?;
        }
        fields.next_value().map(|place| *self.0 = Some(place))
    }
}

/// The metadata that the server itself writes, on an object or a list.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Place {
    name: Arc<str>,
    namespace: Arc<str>,
    resource_version: String,
    #[serde(rename = "continue")]
    token: String,
}

impl Place {
    fn of(object: &RawValue) -> Result<Self, Error> {
        let mut place = None;
        // This fails if anything follows, which by then does not matter.
        let _ = object.deserialize_map(Peek(&mut place));
        place.ok_or_else(|| Error::Unanswered("an object has no metadata".into()))
    }

    fn key(&self) -> Key {
        Key { namespace: Arc::clone(&self.namespace), name: Arc::clone(&self.name) }
    }
}
