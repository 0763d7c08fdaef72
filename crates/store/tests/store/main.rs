//! The store on sled.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod suite;

use std::fs;

use muster_store::{Backup, Limits, Location, OpenError};
use suite::{create, open, patiently};

struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn location(&self, name: &str) -> Location {
        Location::Folder(self.0.path().join(name))
    }

    async fn complaint(&self, name: &str) -> Option<OpenError> {
        patiently(async || self.location(name).open(Limits::default()).await).await.err()
    }
}

#[tokio::test]
async fn a_store_in_use_is_neither_opened_nor_replaced() {
    let site = Site::new();
    let first = open(&site.location("a")).await;
    assert!(matches!(site.complaint("a").await, Some(OpenError::Locked(_))));
    assert!(matches!(site.location("a").restore(&first.backup(), true).await, Err(OpenError::Locked(_))));
}

#[tokio::test]
async fn a_newer_format_and_an_unfinished_restore_are_refused() {
    for (format, advice) in [("2", "run a newer one"), ("restoring", "run `muster restore` again")] {
        let site = Site::new();
        sled::open(site.0.path().join("a")).unwrap().insert("format", format).unwrap();
        assert!(site.complaint("a").await.unwrap().to_string().contains(advice));
    }
}

#[tokio::test]
async fn a_damaged_store_opens_whole_or_not_at_all() {
    let (site, mut refused) = (Site::new(), 0);
    for seed in 0..24 {
        let (name, mut random) = (seed.to_string(), fastrand::Rng::with_seed(seed));
        let store = open(&site.location(&name)).await;
        for index in 0..60 {
            create(&store, &format!("k{}", index * 7 % 60), &"v".repeat(random.usize(..3000))).await;
        }
        let backup = store.backup();
        drop(store);
        drop(open(&site.location(&name)).await);
        let log = site.0.path().join(&name).join("db");
        let mut bytes = fs::read(&log).unwrap();
        let at = random.usize(..bytes.iter().rposition(|byte| *byte == b'v').unwrap());
        match seed % 3 {
            0 => bytes[at] ^= 0x10,
            1 => bytes.truncate(at),
            _ => bytes.clear(),
        }
        fs::write(log, bytes).unwrap();
        if let Some(error) = site.complaint(&name).await {
            assert!(matches!(error, OpenError::Damaged(..)), "{error}");
            site.location(&name).restore(&backup, true).await.unwrap();
            refused += 1;
        }
        assert!(open(&site.location(&name)).await.backup().values == backup.values, "seed {seed}");
    }
    assert!(refused >= 16, "{refused}");
}

#[tokio::test]
async fn a_backup_that_is_cut_short_or_changed_is_refused() {
    let site = Site::new();
    let store = open(&site.location("a")).await;
    create(&store, "key", "value").await;
    let file = store.backup().to_bytes().unwrap();
    for at in 0..file.len() {
        assert!(Backup::read(&file[..at]).is_err());
        let mut changed = file.clone();
        changed[at] ^= 1;
        assert!(Backup::read(&*changed).ok().is_none_or(|read| read == store.backup()));
    }
}

#[tokio::test]
async fn after_a_disk_error_it_takes_no_more_writes_and_says_why() {
    let site = Site::new();
    let store = open(&site.location("a")).await;
    fs::remove_dir(site.0.path().join("a/blobs")).unwrap();
    assert!(store.write("k", None, Some(Vec::new())).await.is_err());
    assert!(store.failure().await.contains("No such file"));
    fs::create_dir(site.0.path().join("a/blobs")).unwrap();
    assert!(store.write("k", None, Some(Vec::new())).await.is_err());
}
