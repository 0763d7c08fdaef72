//! A small world to try the planner in.

mod gangs;

use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};

use crate::*;

pub(crate) const GPU: &str = "nvidia.com/gpu";
pub(crate) const RACK: &str = "rack";

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(crate) fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(key, value)| (Text::from(*key), Text::from(*value))).collect()
}

fn quantities(pairs: &[(&str, i64)]) -> Quantities {
    pairs.iter().filter(|(_, amount)| *amount > 0).map(|(name, amount)| (Text::from(*name), *amount)).collect()
}

pub(crate) fn node(gpus: i64, pairs: &[(&str, &str)]) -> Node {
    let allocatable = quantities(&[("cpu", 64_000), ("memory", 512 << 30), ("pods", 110), (GPU, gpus)]);
    Node { labels: labels(pairs), allocatable, ..Node::default() }
}

pub(crate) fn shape(gpus: i64) -> Shape {
    Shape { requests: quantities(&[("cpu", 1000), ("pods", 1), (GPU, gpus)]), ..Shape::default() }
}

#[derive(Default)]
pub(crate) struct World {
    pub planner: Planner,
    nodes: u32,
    shapes: Vec<Shape>,
    pods: u64,
}

impl World {
    /// 8-GPU nodes, so many in each rack.
    pub(crate) fn racks(sizes: &[usize]) -> Self {
        let mut world = Self::default();
        for (rack, size) in sizes.iter().enumerate() {
            for _ in 0..*size {
                world.add(node(8, &[(RACK, &format!("r{rack}"))]));
            }
        }
        world
    }

    pub(crate) fn add(&mut self, node: Node) -> NodeId {
        self.nodes += 1;
        self.set(self.nodes - 1, node);
        self.nodes - 1
    }

    pub(crate) fn set(&mut self, id: NodeId, node: Node) {
        self.planner.apply(&Change::PutNode(id, Arc::new(Node { name: format!("n{id}").into(), ..node })));
    }

    pub(crate) fn pod(&mut self, shape: Shape) -> Pod {
        let index = self.shapes.iter().position(|known| *known == shape).unwrap_or_else(|| {
            self.planner.apply(&Change::PutShape(ShapeId(self.shapes.len() as u64), Arc::new(shape.clone())));
            self.shapes.push(shape);
            self.shapes.len() - 1
        });
        self.pods += 1;
        Pod { id: PodId(self.pods), shape: ShapeId(index as u64) }
    }

    pub(crate) fn run(&mut self, shape: Shape, node: NodeId) -> PodId {
        let pod = self.pod(shape);
        self.planner.apply(&Change::Occupy(pod, node));
        pod.id
    }

    /// A gang whose members ask for these numbers of GPUs.
    pub(crate) fn gang(&mut self, gpus: &[i64], topology: Option<&str>) -> Group {
        let pods = gpus.iter().map(|gpus| self.pod(shape(*gpus))).collect();
        Group { pods, minimum: gpus.len() as u32, topology: topology.map(Into::into), ..Group::default() }
    }

    /// The nodes chosen, sorted.
    pub(crate) fn decide(&mut self, group: &Group) -> Result<Vec<NodeId>, Refusal> {
        match self.planner.decide(std::slice::from_ref(group), None).remove(0) {
            Outcome::Placed(placed) => {
                let mut nodes: Vec<_> = placed.into_iter().map(|(_, node)| node).collect();
                nodes.sort_unstable();
                Ok(nodes)
            }
            Outcome::Refused(refusal) => Err(refusal),
        }
    }

    pub(crate) fn shortfall(&mut self, group: &Group) -> Shortfall {
        match self.decide(group) {
            Err(Refusal::NoRoom(shortfall)) => shortfall,
            other => panic!("expected no room, got {other:?}"),
        }
    }

    pub(crate) fn lone(&mut self, shape: Shape) -> Option<NodeId> {
        let group = Group::lone(self.pod(shape));
        self.decide(&group).ok().map(|nodes| nodes[0])
    }
}
