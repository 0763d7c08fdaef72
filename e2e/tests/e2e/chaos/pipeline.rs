//! Submits workloads as a pipeline would, and sees each through to its end.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use muster_e2e::gateway::{Gateway, role, submission};
use muster_proto::v1::workloads_client::WorkloadsClient as Api;
use muster_proto::v1::{CancelRequest, GetRequest, Phase, SubmitRequest};
use tonic::Code;

/// A little more than the cluster has room for.
const AT_ONCE: usize = 8;
/// The Job controller waits up to several minutes before it replaces a pod that has failed again and again.
const LONGEST_LIFE: Duration = Duration::from_secs(900);

/// Submits until it is `calm`, and returns how many it has submitted once all have succeeded.
pub fn run(gateway: &Gateway, seed: u64, calm: &AtomicBool, over: &AtomicBool) -> usize {
    let (mut random, mut submitted, mut open) = (fastrand::Rng::with_seed(seed), 0, BTreeMap::new());
    let (mut unsure, mut succeeded) = (None::<SubmitRequest>, Vec::new());
    while !over.load(Relaxed) && (!calm.load(Relaxed) || unsure.is_some() || open.len() + succeeded.len() > 0) {
        std::thread::sleep(Duration::from_millis(300));
        if unsure.is_none() && open.len() < AT_ONCE && !calm.load(Relaxed) {
            submitted += 1;
            let mut role = role("main", random.u32(2..=3));
            role.resources.insert("gpu".into(), random.choice(["4", "8"]).unwrap().into());
            let mut request = submission(&format!("w{submitted}"), vec![role]);
            (request.idempotency_key, request.spec.as_mut().unwrap().retries) = (request.name.clone(), 1000);
            unsure = Some(request);
        }
        if let Some(Ok(reply)) = unsure.clone().map(|request| gateway.call(Api::submit, request)) {
            open.insert(unsure.take().unwrap().name, (reply.workload.unwrap().uid, Instant::now()));
        }
        open.retain(|name: &String, (uid, since)| {
            let found = gateway.call(Api::get, GetRequest { name: name.clone(), ..Default::default() });
            let is_lost = found.as_ref().map_or_else(|status| status.code() == Code::NotFound, |it| it.uid != *uid);
            assert!(!is_lost && since.elapsed() < LONGEST_LIFE, "{name}: {found:?}");
            let has_succeeded = found.is_ok_and(|workload| workload.phase() == Phase::Succeeded);
            succeeded.extend(has_succeeded.then(|| name.clone()));
            !has_succeeded
        });
        succeeded.retain(|name| {
            let outcome = gateway.call(Api::cancel, CancelRequest { name: name.clone(), ..Default::default() });
            outcome.is_err_and(|status| status.code() != Code::NotFound)
        });
    }
    submitted
}
