//! The changes that might make a refused unit fit.

use std::collections::BTreeSet;

use muster_api::words::count;
use muster_engine::{Group, Outcome, Refusal, Rule, Shape, ShapeId, Text, Toleration};

use super::facts::chain;
use crate::state::Dispatcher;
use crate::state::variants::Variants;

/// What it counts for to give up a constraint, as a percentage of the job. A smaller ask counts as what it gives up.
const TOPOLOGY: u64 = 25;
const CONSTRAINT: u64 = 30;
/// Of resources, taints and node labels each.
const MOST_OF_A_SORT: usize = 3;

pub(super) struct Trial {
    cost: u64,
    /// Of those about one thing, only the smallest is told.
    about: String,
    words: String,
}

type Edit = Box<dyn Fn(&mut Shape)>;

pub(super) fn suggestions(trials: &[Trial], outcomes: &[Outcome]) -> Vec<String> {
    let mut helpful: Vec<_> = trials.iter().zip(outcomes).filter(|(_, it)| matches!(it, Outcome::Placed(_))).collect();
    helpful.sort_by_key(|(trial, _)| trial.cost);
    let mut told = BTreeSet::new();
    helpful.into_iter().filter(|(trial, _)| told.insert(&trial.about)).map(|(trial, _)| trial.words.clone()).collect()
}

/// A copy of the request, with an edit to the group at the end of `path`, which names it and those above it.
fn edited(request: &Group, path: &[&Text], edit: impl FnOnce(&mut Group)) -> Group {
    let mut copy = request.clone();
    let below =
        path.iter().skip(1).try_fold(&mut copy, |group, name| group.children.iter_mut().find(|it| it.name == **name));
    below.map(edit);
    copy
}

fn amount(resource: &str, units: i64) -> String {
    match resource {
        "cpu" => format!("{units}m"),
        _ if units >= 1 << 20 => format!("{}Mi", units >> 20),
        _ => units.to_string(),
    }
}

impl Dispatcher {
    pub(super) fn trials(
        &mut self,
        request: &Group,
        refusal: &Refusal,
        variants: &mut Variants,
    ) -> Vec<(Trial, Group)> {
        let (chain, mut path, mut trials) = (chain(request, refusal), Vec::new(), Vec::new());
        let mut add =
            |cost, about: &str, words, request| trials.push((Trial { cost, about: about.into(), words }, request));
        for (group, shortfall) in &chain {
            path.push(&group.name);
            let whose = if request.children.is_empty() { String::new() } else { format!(" for {}", group.name) };
            if let Some(key) = &group.topology {
                let words = format!("prefer one {key}{whose} instead of requiring it");
                add(
                    TOPOLOGY,
                    &words.clone(),
                    words,
                    edited(request, &path, |it| it.preferred.extend(it.topology.take())),
                );
            }
            let (needed, fits) = (shortfall.needed, shortfall.fits);
            if (1..needed).contains(&fits) {
                let members = count(fits, if group.children.is_empty() { "pod" } else { "group" });
                let words = format!("start with {members}{whose} instead of {needed}");
                add(
                    u64::from(needed - fits) * 100 / u64::from(needed),
                    &words.clone(),
                    words,
                    edited(request, &path, |it| it.minimum = fits),
                );
            }
            let Some(pod) = group.pods.first() else { continue };
            let everywhere = self.ledger.cluster().exclusions(*pod);
            let rules: BTreeSet<_> = shortfall.exclusions.iter().chain(&everywhere).map(|it| &it.rule).collect();
            let (shape, _) = self.ledger.parts(*pod);
            let (resources, others): (Vec<_>, Vec<_>) =
                rules.into_iter().partition(|rule| matches!(rule, Rule::Resource(_)));
            for rule in resources.into_iter().take(MOST_OF_A_SORT).chain(others) {
                for (cost, about, words, edit) in self.remedies(rule, pod.shape, &shape) {
                    let trial = edited(request, &path, |it| variants.vary_shapes(&mut self.ledger, &mut it.pods, edit));
                    add(cost, &about, words + &whose, trial);
                }
            }
        }
        trials
    }

    /// The edits to a pod that might get it past a rule: the cost of each, what it is about, and how to say it.
    fn remedies(&self, rule: &Rule, id: ShapeId, shape: &Shape) -> Vec<(u64, String, String, Edit)> {
        let give_up = |words: String, edit: Edit| (CONSTRAINT, words.clone(), words, edit);
        let without = |what: &str, edit: fn(&mut Shape)| vec![give_up(format!("do without {what}"), Box::new(edit))];
        match rule {
            Rule::Resource(name) if &**name != "pods" => {
                let asked = shape.requests.get(name).copied().unwrap_or(0);
                let cluster = self.ledger.cluster();
                let largest = cluster.suitable(id).filter_map(|node| cluster.node(node)?.allocatable.get(name)).max();
                let whole = i128::from(largest.map_or(0, |largest| asked.min(*largest)));
                let smaller =
                    (1..=8).map(|eighths| (whole * eighths / 8) as i64).filter(|less| (1..asked).contains(less));
                let ask = |less: i64| {
                    let (key, words) = (name.clone(), format!("ask for {} of {name} in each pod", amount(name, less)));
                    let edit =
                        move |shape: &mut Shape| _ = shape.requests.get_mut(&key).map(|own| *own = less.min(*own));
                    (
                        100 - (i128::from(less) * 100 / i128::from(asked)) as u64,
                        name.to_string(),
                        words,
                        Box::new(edit) as Edit,
                    )
                };
                smaller.collect::<BTreeSet<_>>().into_iter().map(ask).collect()
            }
            Rule::Taint => {
                let nodes = self.ledger.nodes().filter_map(|(id, _)| self.ledger.cluster().node(id));
                // Kubernetes' own taints say that a node is unwell.
                let keys = nodes
                    .flat_map(|node| &node.taints)
                    .map(|it| &it.key)
                    .filter(|key| !key.starts_with("node.kubernetes.io/"));
                let tolerate = |key: &Text| {
                    let toleration = Toleration { key: Some(key.clone()), ..Toleration::default() };
                    give_up(
                        format!("tolerate the taint {key}"),
                        Box::new(move |it| it.selection.tolerations.push(toleration.clone())),
                    )
                };
                keys.collect::<BTreeSet<_>>().into_iter().take(MOST_OF_A_SORT).map(tolerate).collect()
            }
            Rule::NodeSelector => {
                let remove = |key: Text| {
                    give_up(
                        format!("drop {key} from the nodeSelector"),
                        Box::new(move |it| _ = it.selection.node_selector.remove(&key)),
                    )
                };
                shape.selection.node_selector.keys().take(MOST_OF_A_SORT).cloned().map(remove).collect()
            }
            Rule::NodeAffinity => without("required node affinity", |it| it.selection.affinity = None),
            Rule::PodAffinity => without("required pod affinity", |it| it.affinity.clear()),
            Rule::PodAntiAffinity => without("required pod anti-affinity", |it| it.anti_affinity.clear()),
            Rule::Spread => without("required topology spread", |it| it.spread.retain(|spread| !spread.required)),
            Rule::HostPort => without("host ports", |it| it.ports.clear()),
            _ => Vec::new(),
        }
    }
}
