//! A shape, made ready for matching against nodes.

use std::sync::Arc;

use super::Cluster;
use super::census::{Counts, Question};
use super::peers::Crowd;
use super::shared::Handle;
use crate::resources::{Amounts, Room};
use crate::{
    NodeTerm, NodeTerms, Operator, PodSelector, PodTerm, Requirement, Selection, Shape, Spread, Toleration, rules,
};

pub(crate) struct Needs {
    pub shape: Arc<Shape>,
    pub requests: Amounts,
    pub room: Room,
    pub eligible: Handle,
    /// A tally for each term in the shape's list of the same name.
    pub affinity: Vec<Handle>,
    pub anti_affinity: Vec<Handle>,
    pub preferred_pods: Vec<Handle>,
    pub spread: Vec<Handle>,
    /// The tallies in which the pod counts for having those terms, since they work both ways.
    pub held: Vec<Handle>,
}

impl Cluster {
    pub(super) fn prepare(&mut self, shape: &Arc<Shape>) -> Needs {
        let requests = self.catalog.amounts(&shape.requests);
        let select = || rules::select(&self.fleet, &shape.selection, self.fleet.all().clone());
        let eligible = self.eligible.acquire(&shape.selection, select);

        let mut ask = |term: &PodTerm, all_of: Vec<PodSelector>, counts| {
            let crowd = Crowd { all_of, includes_terminating: !matches!(counts, Counts::MembersOn(_)) };
            self.census.acquire(&self.fleet, &Question { crowd, key: term.key.clone(), counts })
        };
        let wanted: Vec<_> = shape.affinity.iter().map(|term| term.pods.clone()).collect();
        let affinity = shape.affinity.iter().map(|term| ask(term, wanted.clone(), Counts::Members)).collect();
        let mut ask = |term: &PodTerm, counts| ask(term, vec![term.pods.clone()], counts);
        let anti_affinity = shape.anti_affinity.iter().map(|term| ask(term, Counts::Members)).collect();
        let preferred_pods = shape.preferred_pods.iter().map(|it| ask(&it.term, Counts::Members)).collect();
        let spread = shape.spread.iter().map(|it| ask(&it.term, Counts::MembersOn(scope(shape, it).into()))).collect();
        let shunned = shape.anti_affinity.iter().map(|term| (term, Counts::Shunners));
        let sought = shape.preferred_pods.iter().map(|it| (&it.term, Counts::Seekers(it.weight)));
        let held = shunned.chain(sought).map(|(term, counts)| ask(term, counts)).collect();

        let room = self.catalog.room(&requests);
        Needs {
            shape: Arc::clone(shape),
            requests,
            room,
            eligible,
            affinity,
            anti_affinity,
            preferred_pods,
            spread,
            held,
        }
    }

    pub(super) fn discard(&mut self, needs: Needs) {
        self.eligible.release(needs.eligible);
        let Needs { affinity, anti_affinity, preferred_pods, spread, held, .. } = needs;
        [affinity, anti_affinity, preferred_pods, spread, held]
            .into_iter()
            .flatten()
            .for_each(|tally| self.census.release(tally));
    }
}

/// The nodes on which a spread constraint counts pods. They have the keys of all its fellows too.
fn scope(shape: &Shape, spread: &Spread) -> Selection {
    let fellows = shape.spread.iter().filter(|other| other.required == spread.required);
    let labels = fellows
        .map(|it| Requirement { key: it.term.key.clone(), operator: Operator::Exists, values: Vec::new() })
        .collect();
    let own = if spread.honor_affinity { shape.selection.clone() } else { Selection::default() };
    Selection {
        tolerations: if spread.honor_taints {
            shape.selection.tolerations.clone()
        } else {
            vec![Toleration::default()]
        },
        volumes: vec![NodeTerms { any_of: vec![NodeTerm { labels, names: Vec::new() }] }],
        ..own
    }
}
