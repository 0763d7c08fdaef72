use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn open(folder: &tempfile::TempDir) -> Store {
    Store::open(folder.path(), Limits::default()).unwrap()
}

/// sled's own threads can hold its lock for a moment after the last handle is gone.
fn reopen(folder: &tempfile::TempDir) -> Store {
    let attempts = (0..200).map(|_| Store::open(folder.path(), Limits::default()));
    let mut opened = attempts.inspect(|_| std::thread::sleep(std::time::Duration::from_millis(5)));
    opened.find_map(Result::ok).unwrap()
}

async fn create(store: &Store, key: &str, value: &str) -> Revision {
    store.write(key, None, Some(value.into())).await.unwrap().revision
}

#[tokio::test]
async fn one_of_many_racing_writers_wins() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder);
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
async fn entries_and_the_revision_outlive_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder);
    let large = "x".repeat(1 << 20);
    let kept = create(&store, "kept", &large).await;
    let gone = create(&store, "gone", "").await;
    let last = store.write("gone", Some(gone), None).await.unwrap().revision;
    drop(store);

    let store = reopen(&folder);
    let entry = store.get("kept").unwrap();
    assert_eq!((entry.revision, &*entry.value), (kept, large.as_bytes()));
    assert_eq!((store.get("gone"), store.revision()), (None, last));
    assert_eq!(store.watch("", kept).next().await, Err(ReadError::Compacted { requested: kept, oldest: last }));
}

#[test]
fn a_store_in_use_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let _first = open(&folder);
    assert!(matches!(Store::open(folder.path(), Limits::default()), Err(OpenError::Locked(_))));
}

#[tokio::test]
async fn a_watcher_that_lags_is_told_and_holds_nobody_up() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), Limits { history_bytes: 1000 }).unwrap();
    let mut idle = store.watch("", store.revision());
    for i in 0..100 {
        create(&store, &format!("k{i}"), "v").await;
    }
    assert!(matches!(idle.next().await, Err(ReadError::Compacted { .. })));
}

#[tokio::test]
async fn a_waiting_watcher_wakes_only_for_its_prefix() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&folder);
    let mut watcher = store.watch("b/", store.revision());
    let waiting = tokio::spawn(async move { watcher.next().await.unwrap() });
    create(&store, "a/1", "").await;
    let revision = create(&store, "b/1", "").await;
    assert_eq!(waiting.await.unwrap().iter().map(|event| event.revision).collect::<Vec<_>>(), [revision]);
}

/// Commits `count` deletions of a little over 10 kB each, and returns how many events the history then holds.
fn commit_large(state: &mut State, count: Revision, now: Instant) -> usize {
    let before = Arc::new(Entry::new("k".into(), 0, &[0; 10_000]));
    let event = |revision| Event { revision, key: "k".into(), before: Some(Arc::clone(&before)), after: None };
    state.apply((1..=count).map(|index| event(state.revision() + index)).collect(), now);
    (0..).find_map(|after| Some(state.since(after).ok()?.count())).unwrap()
}

#[test]
fn the_latest_commit_is_kept_whatever_its_size() {
    let mut state = State::new(0, Vec::new(), Limits { history_bytes: 21_000 });
    assert_eq!(commit_large(&mut state, 128, Instant::now()), 128);
}

#[test]
fn a_burst_overfills_the_history_only_so_far_and_so_long() {
    let (mut state, start) = (State::new(0, Vec::new(), Limits { history_bytes: 21_000 }), Instant::now());
    let held = [(5, 0), (1, 1), (5, 2), (1, 5)]
        .map(|(count, second)| commit_large(&mut state, count, start + Duration::from_secs(second)));
    assert_eq!(held, [5, 4, 5, 2]);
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
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_store_agrees_with_a_map(
        writes in prop::collection::vec(("[ab]/[0-3]", any::<Option<u8>>(), prop::bool::weighted(0.2)), 1..40),
        limit in 1..4usize,
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let store = open(&folder);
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
        prop_assert_eq!(list_in_pages(&reopen(&folder), "", last, limit), model);
    }
}
