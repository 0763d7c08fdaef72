//! Places one group: chooses its domain, packs its pods, and says what stopped it if they do not fit.

use std::cmp::Reverse;

use crate::cluster::DomainId;
use crate::resources::Room;
use crate::{Group, Lane, NodeSet, Outcome, Planner, Pod, Refusal, Shortfall, Text, rules};

pub(crate) struct Search<'a> {
    planner: &'a mut Planner,
    lane: Option<Lane>,
}

impl<'a> Search<'a> {
    pub(crate) fn new(planner: &'a mut Planner, lane: Option<Lane>) -> Self {
        Self { planner, lane }
    }

    pub(crate) fn decide(&mut self, group: &Group) -> Outcome {
        let mut pods = group.pods.clone();
        pods.sort_by_key(|pod| (Reverse(self.planner.cluster.needs(pod.shape).room), pod.shape));
        let start = self.planner.trail.len();
        let needed = group.minimum.max(1);

        let (within, best_domain) = match &group.topology {
            Some(key) if !self.planner.cluster.is_one_domain(key, group.anchors.iter().copied()) => {
                return Outcome::Refused(Refusal::Scattered(key.clone()));
            }
            Some(key) => {
                let fixed = group.anchors.first().and_then(|node| self.planner.cluster.fleet.domain_of(*node, key));
                let domain = fixed.or_else(|| self.best_domain(key, &pods));
                let topology = self.planner.cluster.fleet.topology(key);
                let domain = topology.zip(domain).map(|(topology, id)| topology.domain(id));
                (Some(domain.map(|it| it.nodes.clone()).unwrap_or_default()), domain.map(|it| it.value.clone()))
            }
            None => (self.lane_that_fits(&pods), None),
        };
        let left_out = self.pack(&pods, within.as_ref());
        let placed = &self.planner.trail[start..];
        if placed.len() >= needed as usize {
            return Outcome::Placed(placed.iter().map(|(pod, node)| (pod.id, *node)).collect());
        }

        let fits = placed.len() as u32;
        let nodes = within.unwrap_or_else(|| self.planner.cluster.fleet.all().clone());
        let exclusions = left_out.map(|pod| rules::exclusions(&self.planner.cluster, pod, nodes.clone()));
        self.planner.undo(start);
        Outcome::Refused(Refusal::NoRoom(Shortfall {
            needed,
            fits,
            topology: group.topology.clone(),
            best_domain,
            nodes: nodes.len() as u32,
            exclusions: exclusions.unwrap_or_default(),
            gave_up: self.capacity(&pods, &nodes) >= needed as usize,
        }))
    }

    /// The tightest domain that takes all of `pods`, or else the one that takes most.
    fn best_domain(&mut self, key: &Text, pods: &[Pod]) -> Option<DomainId> {
        let rooms = pods.iter().map(|pod| self.planner.cluster.needs(pod.shape).room);
        let total = rooms.fold(Room::default(), |sum, room| sum.zip(room, i64::saturating_add));
        let mut roomy = self.planner.domains(key, total, usize::MAX);
        roomy.sort_by_key(|domain| self.lane.is_some_and(|lane| !lane.has(*domain)));
        if let Some(domain) =
            roomy.into_iter().find(|domain| self.trial(pods, &self.nodes_of(key, *domain)) == pods.len())
        {
            return Some(domain);
        }
        let all = self.planner.cluster.fleet.topology(key)?.domains();
        let mut bounds: Vec<_> = all.map(|(id, domain)| (Reverse(self.capacity(pods, &domain.nodes)), id)).collect();
        bounds.sort_unstable();
        let mut best = None;
        for (Reverse(bound), domain) in bounds {
            if best.is_some_and(|(fits, _)| fits >= bound) {
                break;
            }
            let fits = self.trial(pods, &self.nodes_of(key, domain));
            best = best.filter(|(most, _)| *most >= fits).or(Some((fits, domain)));
        }
        best.map(|(_, domain)| domain)
    }

    fn lane_that_fits(&mut self, pods: &[Pod]) -> Option<NodeSet> {
        let lane = self.lane.filter(|_| pods.len() > 1)?;
        let nodes = self.planner.cluster.fleet.all().iter().filter(|node| lane.has(*node)).collect();
        (self.trial(pods, &nodes) == pods.len()).then_some(nodes)
    }

    fn nodes_of(&self, key: &Text, domain: DomainId) -> NodeSet {
        self.planner
            .cluster
            .fleet
            .topology(key)
            .map(|topology| topology.domain(domain).nodes.clone())
            .unwrap_or_default()
    }

    /// No arrangement fits more of `pods` than this. For pods that are all alike, one fits exactly this many.
    fn capacity(&self, pods: &[Pod], within: &NodeSet) -> usize {
        let cluster = &self.planner.cluster;
        let each = pods.chunk_by(|a, b| a.shape == b.shape).map(|alike| {
            let needs = cluster.needs(alike[0].shape);
            let copies = (within & cluster.eligible(needs))
                .into_iter()
                .map(|node| cluster.usage(node).free.copies(&needs.requests));
            copies.map(|copies| copies as usize).sum::<usize>().min(alike.len())
        });
        each.sum()
    }

    /// How many of `pods` packing would place.
    fn trial(&mut self, pods: &[Pod], within: &NodeSet) -> usize {
        let start = self.planner.trail.len();
        self.pack(pods, Some(within));
        let placed = self.planner.trail.len() - start;
        self.planner.undo(start);
        placed
    }

    /// Places what fits, filling each node before the next. Returns the first pod that does not.
    fn pack(&mut self, pods: &[Pod], within: Option<&NodeSet>) -> Option<Pod> {
        let mut left_out = None;
        for mut alike in pods.chunk_by(|a, b| a.shape == b.shape) {
            let cluster = &self.planner.cluster;
            let allowed = within.map(|within| within & cluster.eligible(cluster.needs(alike[0].shape)));
            for node in self.planner.candidates(alike[0], allowed.as_ref(), alike.len()) {
                while let [pod, rest @ ..] = alike
                    && self.planner.cluster.admits(*pod, node)
                {
                    self.planner.place(*pod, node);
                    alike = rest;
                }
            }
            left_out = left_out.or(alike.first().copied());
        }
        left_out
    }
}
