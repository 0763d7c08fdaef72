//! What every store must do. The end-to-end tests run this file on etcd. Its parent module supplies `Site`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use muster_store::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Site;

/// sled's own threads can hold its lock for a moment after the last handle is gone.
pub async fn patiently<T>(attempt: impl AsyncFn() -> Result<T, OpenError>) -> Result<T, OpenError> {
    for _ in 0..400 {
        match attempt().await {
            Err(OpenError::Unusable(..)) => tokio::time::sleep(Duration::from_millis(5)).await,
            outcome => return outcome,
        }
    }
    attempt().await
}

pub async fn open(location: &Location) -> Store {
    patiently(async || location.open(Limits::default()).await).await.unwrap()
}

pub async fn create(store: &Store, key: &str, value: &str) -> Revision {
    store.write(key, None, Some(value.into())).await.unwrap().revision
}

#[tokio::test]
async fn one_of_many_racing_writers_wins() {
    let site = Site::new();
    let store = open(&site.location("a")).await;
    let first = create(&store, "k", "0").await;
    let mut racers = tokio::task::JoinSet::new();
    for _ in 0..50 {
        let store = store.clone();
        racers.spawn(async move { store.write("k", Some(first), Some(b"1".into())).await });
    }
    assert_eq!(racers.join_all().await.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    assert_eq!(store.revision(), first + 1);
}

#[tokio::test]
async fn a_write_happens_only_while_its_guard_is_current() {
    let site = Site::new();
    let store = open(&site.location("a")).await;
    let revision = create(&store, "fence", "1").await;
    let guard = store.get("fence");
    store.write_while(guard.clone(), "early", None, Some(Vec::new())).await.unwrap();
    store.write("fence", Some(revision), Some("2".into())).await.unwrap();
    assert_eq!(store.write_while(guard, "late", None, Some(Vec::new())).await, Err(WriteError::Conflict));
}

#[tokio::test]
async fn entries_the_revision_and_the_identity_outlive_a_restart() {
    let site = Site::new();
    let (store, large) = (open(&site.location("a")).await, "x".repeat(1 << 20));
    let kept = create(&store, "kept", &large).await;
    let gone = create(&store, "gone", "").await;
    let (last, identity) = (store.write("gone", Some(gone), None).await.unwrap().revision, store.identity().to_owned());
    drop(store);

    let store = open(&site.location("a")).await;
    let entry = store.get("kept").unwrap();
    assert_eq!((entry.revision, &*entry.value), (kept, large.as_bytes()));
    assert_eq!((store.get("gone"), store.revision(), store.identity()), (None, last, &*identity));
    assert_eq!(store.watch("", kept).next().await, Err(ReadError::Compacted { requested: kept, oldest: last }));
    assert!(matches!(site.location("b").open_existing().await, Err(OpenError::Absent(_))));
    assert_ne!(open(&site.location("b")).await.identity(), identity);
}

#[tokio::test]
async fn a_watcher_that_lags_is_told_and_holds_nobody_up() {
    let site = Site::new();
    let store = site.location("a").open(Limits { history_bytes: 1000 }).await.unwrap();
    let mut idle = store.watch("", store.revision());
    for i in 0..100 {
        create(&store, &format!("k{i}"), "v").await;
    }
    assert!(matches!(idle.next().await, Err(ReadError::Compacted { .. })));
}

#[tokio::test]
async fn a_waiting_watcher_wakes_only_for_its_prefix() {
    let site = Site::new();
    let store = open(&site.location("a")).await;
    let mut watcher = store.watch("b/", store.revision());
    let waiting = tokio::spawn(async move { watcher.next().await.unwrap() });
    create(&store, "a/1", "").await;
    let revision = create(&store, "b/1", "").await;
    assert_eq!(waiting.await.unwrap().iter().map(|event| event.revision).collect::<Vec<_>>(), [revision]);
}

#[tokio::test]
async fn a_restore_brings_everything_back_past_every_revision_that_was_ever_used() {
    let site = Site::new();
    let (location, mut last) = (site.location("a"), 0);
    let store = open(&location).await;
    create(&store, "first", "1").await;
    let mut backup = Backup::read(&*store.backup().to_bytes().unwrap()).unwrap();
    backup.values.extend((0..1500).map(|index| (format!("k{index}"), vec![7; index * index % 30_000])));
    drop(store);
    let refusal = patiently(async || location.restore(&backup, false).await).await;
    assert!(matches!(refusal, Err(OpenError::Occupied(_))), "{refusal:?}");

    for _ in 0..2 {
        location.restore(&backup, true).await.unwrap();
        let store = open(&location).await;
        assert!(store.backup().values == backup.values && store.identity() == backup.identity);
        assert!(matches!(store.watch("", last.max(backup.revision)).next().await, Err(ReadError::Compacted { .. })));
        let first = store.get("first").unwrap().revision;
        last = store.write("first", Some(first), Some("lost".into())).await.unwrap().revision;
    }
}

type Model = BTreeMap<String, (Revision, u8)>;

fn list_in_pages(store: &Store, prefix: &str, at: Revision, limit: usize) -> Model {
    let mut found = Model::new();
    loop {
        let after = found.keys().next_back().cloned();
        let page = store.list(Range { prefix, after: after.as_deref(), at: Some(at), limit: Some(limit) }).unwrap();
        found.extend(page.entries.iter().map(|entry| (entry.key.to_string(), (entry.revision, entry.value[0]))));
        if page.remaining == 0 {
            return found;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_store_agrees_with_a_map(
        writes in prop::collection::vec(("[ab]/[0-3]", any::<Option<u8>>(), prop::bool::weighted(0.2)), 1..40),
        limit in 1..4usize,
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let site = Site::new();
        let store = runtime.block_on(open(&site.location("a")));
        let start = store.revision();
        let (mut model, mut snapshots, mut events) = (Model::new(), Vec::new(), Vec::new());
        for (key, value, stale) in writes {
            let current = model.get(&key).map(|(revision, _)| *revision);
            let expected = if stale { Some(start) } else { current };
            let outcome = runtime.block_on(store.write(&key, expected, value.map(|byte| vec![byte])));
            prop_assert_eq!(outcome.is_ok(), !stale && (current.is_some() || value.is_some()));
            let Ok(event) = outcome else { continue };
            prop_assert_eq!(event.revision, start + events.len() as Revision + 1);
            match value {
                Some(byte) => model.insert(key, (event.revision, byte)),
                None => model.remove(&key),
            };
            snapshots.push((event.revision, model.clone()));
            events.push(event);
        }
        for (revision, mut snapshot) in snapshots {
            snapshot.retain(|key, _| key.starts_with("a/"));
            prop_assert_eq!(list_in_pages(&store, "a/", revision, limit), snapshot);
        }
        if !events.is_empty() {
            prop_assert_eq!(runtime.block_on(store.watch("", start).next()).unwrap(), Vec::from_iter(events.into_iter().map(Arc::new)));
        }
        let last = store.revision();
        drop(store);
        prop_assert_eq!(list_in_pages(&runtime.block_on(open(&site.location("a"))), "", last, limit), model);
    }
}
