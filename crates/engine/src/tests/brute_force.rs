//! The search against one that tries every assignment, and knows the rules only from their definitions.

use std::collections::BTreeSet;

use super::*;

/// What a pod asks for, in the oracle's terms.
#[derive(Clone, Copy, Debug)]
struct Ask {
    gpus: i64,
    /// It needs the rack r0.
    tied: bool,
    /// It shares a rack with no other such pod.
    shy: bool,
}

struct Case {
    world: World,
    /// The GPUs and the rack of each node. Two racks make a zone.
    nodes: Vec<(i64, usize)>,
    asks: Vec<Ask>,
    rng: fastrand::Rng,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let nodes: Vec<_> = (0..rng.usize(2..=4)).map(|_| (rng.i64(3..=8), rng.usize(..3))).collect();
        let mut world = World::default();
        for (gpus, rack) in &nodes {
            world.add(node(*gpus, &[(RACK, &format!("r{rack}")), (ZONE, &format!("z{}", rack / 2))]));
        }
        Self { world, nodes, asks: Vec::new(), rng }
    }

    /// A group with this many pods in it or below it.
    fn group(&mut self, pods: usize, depth: u32) -> Group {
        let topology = self.rng.choice([None, None, Some(RACK), Some(ZONE)]).flatten().map(Text::from);
        let preferred = self.rng.choice([vec![], vec![], vec![RACK.into(), ZONE.into()]]).unwrap();
        let mut group = Group { topology, preferred, ..Group::default() };
        let (mut left, is_leaf) = (pods, depth == 0 || self.rng.u8(..4) == 0);
        while left > 0 {
            let size = if is_leaf { 1 } else { self.rng.usize(1..=left.min(3)) };
            if is_leaf {
                group.pods.push(self.pod())
            } else {
                group.children.push(self.group(size, depth - 1))
            }
            left -= size;
        }
        let members = (group.pods.len() + group.children.len()) as u32;
        Group { minimum: members - self.rng.u32(..members) / 2, ..group }
    }

    fn pod(&mut self) -> Pod {
        let ask = Ask { gpus: self.rng.i64(1..=5), tied: self.rng.u8(..12) == 0, shy: self.rng.u8(..8) == 0 };
        self.asks.push(ask);
        let mut shape = shape(ask.gpus);
        shape.selection.node_selector = labels(&[(RACK, "r0")][..usize::from(ask.tied)]);
        shape.anti_affinity.extend(ask.shy.then(|| term("shy")));
        self.world.pod_as(shape, app(if ask.shy { "shy" } else { "x" }))
    }

    /// `places` has each pod's node, or `None`.
    fn is_valid(&self, root: &Group, places: &[Option<usize>]) -> bool {
        let placed = || self.asks.iter().zip(places).filter_map(|(ask, node)| Some((ask, (*node)?)));
        let mut shy_racks = BTreeSet::new();
        (0..self.nodes.len())
            .all(|node| placed().filter(|it| it.1 == node).map(|it| it.0.gpus).sum::<i64>() <= self.nodes[node].0)
            && placed().all(|(ask, node)| {
                (!ask.tied || self.nodes[node].1 == 0) && (!ask.shy || shy_racks.insert(self.nodes[node].1))
            })
            && self.racks_used(root, places).is_some_and(|racks| !racks.is_empty())
    }

    fn racks_used(&self, group: &Group, places: &[Option<usize>]) -> Option<Vec<usize>> {
        let own = group
            .pods
            .iter()
            .filter_map(|pod| places[pod.id.0 as usize - 1])
            .map(|node| Some(vec![self.nodes[node].1]));
        let parts: Vec<_> =
            own.chain(group.children.iter().map(|child| self.racks_used(child, places))).collect::<Option<_>>()?;
        let (members, racks) = (parts.iter().filter(|part| !part.is_empty()).count() as u32, parts.concat());
        let width = group.topology.as_deref().map_or(usize::MAX, |key| if key == ZONE { 2 } else { 1 });
        (members == 0 || (members >= group.minimum && racks.iter().all(|rack| rack / width == racks[0] / width)))
            .then_some(racks)
    }

    fn can_be_placed(&self, root: &Group) -> bool {
        let (choices, pods) = (self.nodes.len() + 1, self.asks.len() as u32);
        let decode =
            |code: usize| (0..pods).map(|pod| (code / choices.pow(pod) % choices).checked_sub(1)).collect::<Vec<_>>();
        (0..choices.pow(pods)).any(|code| self.is_valid(root, &decode(code)))
    }
}

#[test]
fn the_search_places_whatever_can_be_placed() {
    let mut placeable = 0;
    for seed in 0..1500 {
        let mut case = Case::new(seed);
        let pods = case.rng.usize(2..=6);
        let root = case.group(pods, seed as u32 % 3);
        match case.world.planner.decide(std::slice::from_ref(&root), None).remove(0) {
            Outcome::Placed(placed) => {
                let mut places = vec![None; pods];
                placed.iter().for_each(|(pod, node)| places[pod.0 as usize - 1] = Some(*node as usize));
                assert!(case.is_valid(&root, &places), "seed {seed}: {placed:?} is wrong");
                placeable += 1;
            }
            Outcome::Refused(refusal) | Outcome::Blocked(refusal, _) => {
                assert!(!case.can_be_placed(&root), "seed {seed}: {refusal:?}");
                assert!(matches!(refusal, Refusal::NoRoom(Shortfall { gave_up: false, .. })), "seed {seed}");
            }
        }
    }
    assert!((500..1200).contains(&placeable), "the cases are too easy or too hard: {placeable}");
}
