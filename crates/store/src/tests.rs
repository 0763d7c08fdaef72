use std::time::{Duration, Instant};

use super::*;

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
