//! The whole cluster at a glance.

use std::collections::BTreeMap;

use muster_engine::{Quantities, is_accelerator};
use muster_proto::v1::{self, Amounts, Overview, QueuePlace, Share};

use crate::state::{Dispatcher, ShardOverview, Unit};

const MOST_WAITING: usize = 2000;

/// Returns the GPUs among them.
fn add(total: &mut Amounts, quantities: &Quantities) -> f64 {
    let before = total.gpus;
    for (name, units) in quantities {
        match &**name {
            "cpu" => total.cpus += *units as f64 / 1000.0,
            "memory" => total.memory += *units as f64,
            name if is_accelerator(name) => total.gpus += *units as f64,
            _ => {}
        }
    }
    total.gpus - before
}

impl Dispatcher {
    pub(super) fn survey(&self, topology_key: &str) -> Overview {
        let mut waiting = BTreeMap::<Unit, u32>::new();
        for (id, _) in self.pods.iter().filter(|(_, pod)| pod.is_unplaced()) {
            *waiting.entry(self.unit_of(*id)).or_default() += 1;
        }
        let (mut units, mut ids) = (Vec::new(), BTreeMap::new());
        let mut list = |unit: Unit, queue: Option<QueuePlace>| {
            *ids.entry(unit).or_insert_with(|| {
                let (id, waiting) = (units.len() as u32, waiting.get(&unit).copied().unwrap_or(0));
                let (subject, message) =
                    (self.reference(unit), if waiting > 0 { self.message(unit) } else { String::new() });
                let priority = subject.as_ref().map_or(0, |_| self.unit_priority(unit));
                units.push(v1::Unit { id, subject, priority, waiting, queue, message });
                id
            })
        };
        for (sub_cluster, ranks) in self.queue.order() {
            for (rank, position) in ranks.iter().zip(1..).take(MOST_WAITING) {
                list(
                    rank.unit,
                    Some(QueuePlace { sub_cluster: sub_cluster.to_string(), position, length: ranks.len() as u32 }),
                );
            }
        }
        waiting.keys().filter(|unit| !self.queue.has(**unit)).take(MOST_WAITING).for_each(|unit| _ = list(*unit, None));

        let (cluster, mut nodes) = (self.ledger.cluster(), Vec::new());
        for (id, node) in self.ledger.nodes().filter_map(|(id, _)| Some((id, cluster.node(id)?))) {
            let (mut capacity, mut used, mut shares) =
                (Amounts::default(), Amounts::default(), BTreeMap::<u32, f64>::new());
            add(&mut capacity, &node.allocatable);
            for (id, pod) in cluster.residents(id).iter().filter_map(|pod| self.pods.get_key_value(&pod.id)) {
                let gpus = add(&mut used, &pod.view.shape.requests);
                if gpus > 0.0 {
                    *shares.entry(list(self.unit_of(*id), None)).or_default() += gpus;
                }
            }
            let label = |key: &str| node.labels.get(key).map(ToString::to_string).unwrap_or_default();
            nodes.push(v1::Node {
                name: node.name.to_string(),
                sub_cluster: label(&self.config.sub_cluster_key),
                rack: label(topology_key),
                cordoned: node.cordoned,
                capacity: Some(capacity),
                used: Some(used),
                shares: shares.into_iter().map(|(unit, gpus)| Share { unit, gpus }).collect(),
            });
        }
        let shard = |ShardOverview { name, sub_clusters, deciding, decided, .. }| v1::Shard {
            name: name.to_string(),
            sub_clusters: sub_clusters.iter().map(ToString::to_string).collect(),
            deciding: deciding as u32,
            decided,
        };
        Overview { nodes, units, shards: self.shard_overviews().into_iter().map(shard).collect() }
    }
}
