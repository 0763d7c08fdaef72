//! Clusters and backlogs for benchmarks. `MUSTER_SEED` repeats a run; without it, each has new sizes.

use std::sync::LazyLock;

use muster_api::pod::REQUIRED;
use serde_json::{Value, json};

use crate::objects::*;

/// The node label for a zone.
pub const ZONE: &str = "topology.kubernetes.io/zone";
const RACK_SIZE: usize = 20;
const JOB_SIZE: usize = 16;

/// The same numbers throughout a run.
pub fn random() -> fastrand::Rng {
    static SEED: LazyLock<u64> = LazyLock::new(|| {
        let seed = std::env::var("MUSTER_SEED").map_or(fastrand::u64(..1_000_000), |seed| seed.parse().unwrap());
        println!("MUSTER_SEED={seed}");
        seed
    });
    fastrand::Rng::with_seed(*SEED)
}

/// A sort of work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    /// Lone pods, in jobs of 16.
    Plain,
    /// Gangs of 16, each in one rack.
    Gangs,
    /// Jobs of 16 with zone spread and host anti-affinity.
    Spread,
    /// Gangs of 2 to 2,048, each in one rack or, if it is too large, one zone.
    MixedGangs,
    /// Every pod has another shape.
    Distinct,
    /// Pods of 10 KB, much of it `managedFields`.
    Large,
    /// A cluster that the backlog fills to 98% of its GPUs.
    NearlyFull,
}

impl Load {
    /// All of them.
    pub const ALL: [Self; 7] =
        [Self::Plain, Self::Gangs, Self::Spread, Self::MixedGangs, Self::Distinct, Self::Large, Self::NearlyFull];

    /// What is in the cluster, and the backlog.
    pub fn objects(self, nodes: usize, pods: usize) -> [Vec<Value>; 2] {
        let place =
            |index| json!({ RACK: format!("r{}", index / RACK_SIZE), ZONE: format!("z{}", index / RACK_SIZE % 3) });
        let new_node = |index| node(&format!("n{index}"), 8).with(json!({ "metadata": { "labels": place(index) } }));
        let (mut cluster, mut backlog, mut random) = (Vec::from_iter((0..nodes).map(new_node)), Vec::new(), random());
        if self == Self::NearlyFull {
            let mut free = vec![0; nodes];
            while let unplaced @ 1.. = (pods + nodes * 8 / 50).saturating_sub(free.iter().sum()) {
                (0..unplaced).map(|_| random.usize(..nodes)).for_each(|node| free[node] = (free[node] + 1).min(8));
            }
            let resident = |(index, free)| {
                pod(&format!("old{index}"), 8 - free as u32)
                    .with(json!({ "spec": { "nodeName": format!("n{index}") } }))
            };
            cluster.extend(free.into_iter().enumerate().map(resident));
        }
        let mut left = pods;
        while left > 0 {
            let size = if self == Self::MixedGangs { 2 << random.usize(..11) } else { JOB_SIZE }.min(left).min(nodes);
            backlog.extend(self.job(&format!("j{left}"), size, &mut random));
            left -= size;
        }
        [cluster, backlog]
    }

    fn job(self, name: &str, size: usize, random: &mut fastrand::Rng) -> Vec<Value> {
        let is_gang = matches!(self, Self::Gangs | Self::MixedGangs);
        let (cpu, gpus) = (random.usize(500..4000), u32::from(is_gang || self == Self::NearlyFull));
        let peers = json!({ "matchLabels": { "job": name } });
        let extra = match self {
            _ if is_gang => labelled("muster.sh/pod-group", name),
            Self::Spread => json!({ "spec": {
                "topologySpreadConstraints": [{ "maxSkew": 1, "topologyKey": ZONE, "labelSelector": peers, "whenUnsatisfiable": "DoNotSchedule" }],
                "affinity": { "podAntiAffinity": { REQUIRED: [{ "topologyKey": HOST, "labelSelector": peers }] } },
            } }),
            _ => json!({}),
        };
        let member = |index| {
            let mut main = container("main", &format!("{cpu}m"), gpus);
            match self {
                Self::Distinct => {
                    main["resources"]["requests"]["memory"] = random.u64(1 << 28..1 << 33).to_string().into()
                }
                Self::Large => {
                    main["env"] = (0..72)
                        .map(|n| json!({ "name": format!("SETTING_NUMBER_{n}"), "value": "x".repeat(24) }))
                        .collect()
                }
                _ => {}
            }
            let content = json!({ "metadata": { "labels": { "job": name } }, "spec": { "containers": [main] } });
            pod(&format!("{name}-{index}"), 0).with(content).with(extra.clone())
        };
        let group = is_gang.then(|| pod_group(name, size).with(in_one(if size > 4 * RACK_SIZE { ZONE } else { RACK })));
        group.into_iter().chain((0..size).map(member)).collect()
    }
}
