//! Steady submissions to the Helm chart, while everything that can break does.
//!
//! `MUSTER_SEED` picks the order of the faults, and `MUSTER_CHAOS_MINUTES` makes it go on for longer.

mod faults;
mod kubelets;
mod pipeline;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use muster_e2e::chart::Release;
use muster_e2e::objects::*;
use muster_e2e::{Api, Cluster, until};
use serde_json::json;

use self::faults::Fault;
use self::kubelets::Kubelets;

/// Muster gives a gang 30 s, which start again after each outage.
const LONGEST_PARTIAL: Duration = Duration::from_secs(90);

fn variable(name: &str) -> u64 {
    std::env::var(name).map_or(0, |text| text.parse().unwrap())
}

/// Stops the other threads, even if this one panics.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn nothing_is_lost_overfilled_left_partial_or_forgotten() {
    let election = json!({ "leaseDuration": "4s", "renewDeadline": "3s", "retryPeriod": "500ms" });
    let mut release = Release::install(Cluster::bare(), &json!({ "config": { "leaderElection": election } }));
    release.cluster.start_controllers("job,garbagecollector");
    let kubelets = Kubelets::new(Api::clone(&release.cluster), ["a", "b", "c", "d"].map(|name| rack(name, 3)).concat());
    let (gateway, seed) = (release.gateway(&release.cluster.token), variable("MUSTER_SEED"));
    let (mut random, half) =
        (fastrand::Rng::with_seed(seed), Duration::from_secs(30 * variable("MUSTER_CHAOS_MINUTES")));
    let [calm, over] = [(); 2].map(|()| AtomicBool::new(false));
    let memory = |release: &mut Release| -> Vec<_> {
        release.servers().into_iter().map(|name| (release.process(&name).memory("VmRSS"), name)).collect()
    };

    std::thread::scope(|scope| {
        let ending = [Ending(&calm), Ending(&over)];
        let watchman = scope.spawn(|| kubelets.run(&over));
        let submitter = scope.spawn(|| pipeline::run(&gateway, seed, &calm, &over));
        let mut faults = 0;
        // Nothing is killed in the second half, so that a leak would show.
        let [earlier, later] = [true, false].map(|kills| {
            let deadline = Instant::now() + half;
            loop {
                let mut deck = Fault::deck(&release, kills);
                random.shuffle(&mut deck);
                faults += deck.len();
                deck.into_iter().for_each(|fault| fault.inflict(&mut release, &kubelets, &mut random));
                if Instant::now() > deadline || watchman.is_finished() || submitter.is_finished() {
                    return memory(&mut release);
                }
            }
        });
        calm.store(true, Ordering::Relaxed);
        let workloads = submitter.join().unwrap();
        until("no Placement or group is left", || {
            [PLACEMENTS, GROUPS].iter().all(|it| release.cluster.list(it).is_empty())
        });
        drop(ending);
        let longest = watchman.join().unwrap();
        println!("seed {seed}: {faults} faults, {workloads} workloads, no gang partial for over {longest:.0?}");
        for ((earlier, name), (later, _)) in earlier.into_iter().zip(later) {
            println!("{name}: {earlier:.0} MiB halfway, and {later:.0} at the end");
            assert!(later < earlier + 64.0);
        }
    });
}
