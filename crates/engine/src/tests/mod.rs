//! A small world to try the planner in.

mod brute_force;
mod clearing;
mod gangs;
mod preferences;
mod rules;
mod trees;
mod volumes;

use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};

use crate::*;

pub(crate) const GPU: &str = "nvidia.com/gpu";
pub(crate) const RACK: &str = "rack";

pub(crate) const ZONE: &str = "zone";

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

pub(crate) fn app(name: &str) -> Identity {
    Identity { namespace: "default".into(), labels: labels(&[("app", name)]), ..Identity::default() }
}

pub(crate) fn requirement(key: &str, operator: Operator, values: &[&str]) -> Requirement {
    Requirement { key: key.into(), operator, values: values.iter().map(|value| Text::from(*value)).collect() }
}

pub(crate) fn in_rack(rack: &str) -> NodeTerm {
    NodeTerm { labels: vec![requirement(RACK, Operator::In, &[rack])], names: Vec::new() }
}

/// The pods of an app, by rack.
pub(crate) fn term(name: &str) -> PodTerm {
    let selector = Selector { requirements: vec![requirement("app", Operator::In, &[name])] };
    PodTerm {
        pods: PodSelector { namespaces: vec!["default".into()], namespace_selector: None, selector },
        key: RACK.into(),
    }
}

pub(crate) fn spread(name: &str) -> Spread {
    Spread { term: term(name), max_skew: 1, min_domains: 1, required: true, honor_affinity: true, honor_taints: false }
}

pub(crate) fn parent(minimum: u32, topology: Option<&str>, children: impl Into<Vec<Group>>) -> Group {
    Group { minimum, topology: topology.map(Into::into), children: children.into(), ..Group::default() }
}

#[derive(Default)]
pub(crate) struct World {
    pub planner: Planner,
    nodes: u32,
    shapes: Vec<Shape>,
    identities: Vec<Identity>,
    pods: u64,
}

impl World {
    /// 8-GPU nodes, so many in each rack, with two racks in each zone.
    pub(crate) fn racks(sizes: &[usize]) -> Self {
        let mut world = Self::default();
        for (rack, size) in sizes.iter().enumerate() {
            for _ in 0..*size {
                world.add(node(8, &[(RACK, &format!("r{rack}")), (ZONE, &format!("z{}", rack / 2))]));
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
        self.pod_as(shape, app(""))
    }

    pub(crate) fn pod_as(&mut self, shape: Shape, identity: Identity) -> Pod {
        let who = self.identities.iter().position(|known| *known == identity).unwrap_or_else(|| {
            self.planner
                .apply(&Change::PutIdentity(IdentityId(self.identities.len() as u64), Arc::new(identity.clone())));
            self.identities.push(identity);
            self.identities.len() - 1
        });
        let index = self.shapes.iter().position(|known| *known == shape).unwrap_or_else(|| {
            self.planner.apply(&Change::PutShape(ShapeId(self.shapes.len() as u64), Arc::new(shape.clone())));
            self.shapes.push(shape);
            self.shapes.len() - 1
        });
        self.pods += 1;
        Pod { id: PodId(self.pods), shape: ShapeId(index as u64), identity: IdentityId(who as u64) }
    }

    pub(crate) fn run(&mut self, shape: Shape, node: NodeId) -> PodId {
        self.run_as(shape, app(""), node)
    }

    pub(crate) fn run_as(&mut self, shape: Shape, identity: Identity, node: NodeId) -> PodId {
        let pod = self.pod_as(shape, identity);
        self.planner.apply(&Change::Occupy(pod, node));
        pod.id
    }

    /// The nodes that such a pod may use.
    pub(crate) fn allowed(&mut self, shape: Shape, identity: Identity) -> Vec<NodeId> {
        let pod = self.pod_as(shape, identity);
        let nodes: Vec<_> = (0..self.nodes).filter(|node| self.planner.cluster.admits(pod, *node)).collect();
        assert_eq!(self.decide(&Group::lone(pod)).is_ok_and(|chosen| nodes.contains(&chosen[0])), !nodes.is_empty());
        nodes
    }

    /// A gang of this many pods of the app `x`.
    pub(crate) fn copies(&mut self, shape: &Shape, count: u32) -> Group {
        Group {
            pods: (0..count).map(|_| self.pod_as(shape.clone(), app("x"))).collect(),
            minimum: count,
            ..Group::default()
        }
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
                assert!(group.is_respected_by(&placed.iter().copied().collect(), &self.planner.cluster));
                let mut nodes: Vec<_> = placed.into_iter().map(|(_, node)| node).collect();
                nodes.sort_unstable();
                Ok(nodes)
            }
            Outcome::Refused(refusal) | Outcome::Blocked(refusal, _) => Err(refusal),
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
