//! A made-up fleet, and made-up training jobs.

use std::time::Duration;

use muster_api::names::{GPU, POD_GROUP, RACK, SCHEDULING_GROUP};
use muster_sandbox::Fleet;
use serde_json::json;

use crate::{Arrival, Lifetime, Scenario};

/// What to make up.
pub struct Synthetic {
    /// The number of jobs.
    pub jobs: u32,
    /// The share of the fleet's GPUs that they ask for over time.
    pub load: f64,
    /// The same seed gives the same jobs.
    pub seed: u64,
}

impl Scenario {
    /// Adds nodes like the sandbox's.
    pub fn add_fleet(&mut self, fleet: Fleet) {
        let arrival = |object| Arrival { at: Duration::ZERO, object, lifetime: Lifetime::Endless };
        self.arrivals.extend(fleet.nodes().map(arrival));
    }

    /// Adds jobs for that fleet, which come at random and run for 10 minutes to 8 hours. Seven in ten are one pod of 1,
    /// 2 or 4 GPUs. The others are gangs of whole nodes that need one rack.
    pub fn add_jobs(&mut self, fleet: Fleet, Synthetic { jobs, load, seed }: Synthetic) {
        let mut random = fastrand::Rng::with_seed(seed);
        let job = |_| {
            let (pods, gpus) = match random.f64() < 0.7 {
                true => (1, 1 << random.u32(0..3)),
                false => (1 << random.u32(0..=fleet.nodes_per_rack.max(1).ilog2()), 8),
            };
            (pods, gpus, 600.0 * 48_f64.powf(random.f64()), -(1.0 - random.f64()).ln())
        };
        let jobs: Vec<(u32, u32, f64, f64)> = (0..jobs).map(job).collect();
        let work: f64 = jobs.iter().map(|(pods, gpus, seconds, _)| f64::from(pods * gpus) * seconds).sum();
        let mean_gap = work / (load * f64::from(8 * fleet.racks * fleet.nodes_per_rack)) / jobs.len() as f64;
        let mut at = Duration::ZERO;
        for (index, (pods, gpus, seconds, gap)) in jobs.into_iter().enumerate() {
            at += Duration::from_secs_f64(gap * mean_gap);
            let name = format!("job-{index}");
            let mut metadata = json!({ "namespace": "default", "name": name });
            if pods > 1 {
                let spec = json!({ "schedulingPolicy": { "gang": { "minCount": pods } }, "schedulingConstraints": { "topology": [{ "key": RACK }] } });
                let object = json!({ "apiVersion": format!("{SCHEDULING_GROUP}/v1beta1"), "kind": "PodGroup", "metadata": metadata, "spec": spec });
                self.arrivals.push(Arrival { at, object, lifetime: Lifetime::Endless });
                metadata["labels"] = json!({ POD_GROUP: name });
            }
            let requests =
                json!({ "cpu": (8 * gpus).to_string(), "memory": format!("{}Gi", 64 * gpus), GPU: gpus.to_string() });
            for member in 0..pods {
                metadata["name"] = format!("{name}-{member}").into();
                let object = json!({ "kind": "Pod", "metadata": metadata, "spec": { "containers": [{ "resources": { "requests": requests } }] } });
                self.arrivals.push(Arrival { at, object, lifetime: Lifetime::Runs(Duration::from_secs_f64(seconds)) });
            }
        }
    }
}
