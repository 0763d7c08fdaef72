//! The store alone, on sled and on etcd. Run it with `just bench store`.

#![allow(clippy::unwrap_used, reason = "a panic is how a benchmark fails")]

use std::time::Instant;

use futures::{StreamExt, stream};
use muster_e2e::{Etcd, RUNTIME};
use muster_store::{Backup, Limits, Location};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

async fn measure(name: &str, location: Location) {
    let (store, mut random) = (location.open(Limits::default()).await.unwrap(), muster_e2e::loads::random());
    for (writers, count) in [(1, 2000), (64, 98_000)] {
        let value = |index| (index, std::iter::repeat_with(|| random.lowercase() as u8).take(1000).collect());
        let (values, began) = (Vec::from_iter((0..count).map(value)), Instant::now());
        let write =
            async |(index, value)| drop(store.write(&format!("{writers}/{index}"), None, Some(value)).await.unwrap());
        stream::iter(values).for_each_concurrent(writers, write).await;
        println!(
            "{name}: {:.0} durable writes/s of 1 KB, {writers} at a time",
            f64::from(count) / began.elapsed().as_secs_f64()
        );
    }
    let began = Instant::now();
    let file = store.backup().to_bytes().unwrap();
    let backed_up = began.elapsed();
    drop(store);
    location.restore(&Backup::read(&*file).unwrap(), true).await.unwrap();
    println!(
        "{name}: 100,000 keys are backed up in {backed_up:.1?}, and restored in {:.1?}",
        began.elapsed() - backed_up
    );
}

fn main() {
    let (folder, etcd) = (tempfile::tempdir().unwrap(), Etcd::start(""));
    RUNTIME.block_on(measure("sled", Location::Folder(folder.path().into())));
    let (endpoints, tls) = (vec![etcd.url.clone()], Some(muster_pki::Live::load(&etcd.client_tls()).unwrap()));
    RUNTIME.block_on(measure(
        "etcd",
        Location::Etcd(muster_store::Etcd { endpoints, prefix: "/muster".into(), tls, compacts: true }),
    ));
}
