//! The store on a real etcd, over TLS.

#[path = "../../../crates/store/tests/store/suite.rs"]
mod suite;

use muster_e2e::{Etcd, Relay, free_port};
use muster_store::{Location, OpenError, ReadError, WriteError};
use suite::{create, open};

struct Site(Etcd);

impl Site {
    fn new() -> Self {
        Self(Etcd::start(""))
    }

    fn location(&self, name: &str) -> Location {
        self.through(vec![self.0.url.clone()], name)
    }

    fn through(&self, endpoints: Vec<String>, name: &str) -> Location {
        let tls = Some(muster_pki::Live::load(&self.0.client_tls()).unwrap());
        Location::Etcd(muster_store::Etcd { endpoints, prefix: format!("/{name}"), tls, compacts: true })
    }
}

#[tokio::test]
async fn replicas_agree_and_only_one_of_their_writes_wins() {
    let site = Site::new();
    let location = site.location("a");
    let (one, two) = tokio::join!(open(&location), open(&location));
    assert_eq!(one.identity(), two.identity());
    let mut revision = create(&one, "k", "").await;
    for _ in 0..100 {
        two.catch_up().await.unwrap();
        one.catch_up().await.unwrap();
        assert_eq!([&one, &two].map(|store| store.get("k").unwrap().revision), [revision; 2]);
        let [first, second] = [&one, &two].map(|store| store.write("k", Some(revision), Some(Vec::new())));
        revision = match tokio::join!(first, second) {
            (Ok(won), Err(WriteError::Conflict)) | (Err(WriteError::Conflict), Ok(won)) => won.revision,
            other => panic!("{other:?}"),
        };
    }
}

#[test]
fn a_replica_that_was_cut_off_past_a_compaction_reloads_and_its_watchers_start_again() {
    let (site, near) = (Site::new(), format!("127.0.0.1:{}", free_port()));
    let relay = || Relay::new(&near, vec![site.0.url.replace("https://", "")]);
    let endpoints = [format!("127.0.0.1:{}", free_port()), near.clone()].map(|address| format!("https://{address}"));
    let (runtime, first) = (&muster_e2e::RUNTIME, relay());
    let [far, close] = [site.through(endpoints.into(), "a"), site.location("a")].map(|it| runtime.block_on(open(&it)));
    let mut watcher = far.watch("", far.revision());
    drop(first);
    runtime.block_on(async { while far.catch_up().await.is_ok() {} });
    let revisions = ["x", "y", "z"].map(|key| runtime.block_on(create(&close, key, "")));
    site.0.control(&format!("compact {}", revisions[2]));

    let _second = relay();
    muster_e2e::until("it has caught up", || runtime.block_on(far.catch_up()).is_ok());
    assert!(far.backup() == close.backup());
    assert!(matches!(runtime.block_on(watcher.next()), Err(ReadError::Compacted { .. })));
}

#[tokio::test]
async fn etcds_limits_have_errors_of_their_own_and_a_store_that_is_deleted_fails() {
    let site = Site(Etcd::start("--quota-backend-bytes=4000000"));
    let store = open(&site.location("a")).await;
    for size in [1_700_000, 3_000_000] {
        assert_eq!(store.write("large", None, Some(vec![0; size])).await, Err(WriteError::TooLarge));
    }
    let mut backup = store.backup();
    backup.values.insert("large".into(), vec![0; 1_700_000]);
    assert!(site.location("a").restore(&backup, true).await.unwrap_err().to_string().contains("does not take large"));
    let mut keys = (0..100).map(|index| index.to_string());
    let refusal = loop {
        if let Err(refusal) = store.write(&keys.next().unwrap(), None, Some(vec![0; 1 << 20])).await {
            break refusal;
        }
    };
    assert_eq!(refusal, WriteError::Full);

    site.0.control("del /a/meta/identity");
    assert!(store.failure().await.contains("deleted"));
    assert!(matches!(site.location("a").open_existing().await, Err(OpenError::Damaged(..))));
}
