//! The storage that open claims can draw on, indexed by class and by the node label that it is tied to.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::Fleet;
use crate::{NodeId, NodeSet, NodeTerms, OpenClaim, Operator, Supply, Text, rules};

/// What an open claim is to be bound to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// The claim.
    pub claim: Text,
    /// The node of the first pod that uses it.
    pub node: NodeId,
    /// An existing volume, or `None` to have one made.
    pub volume: Option<Text>,
}

/// Sizes and names, so that the smallest that will do comes first.
type Shelf = BTreeSet<(i64, Text)>;

#[derive(Default)]
pub(crate) struct Supplies {
    pub all: HashMap<Text, Arc<Supply>>,
    /// By class, label key and label value. What is tied to no label is under an empty key and value.
    shelves: HashMap<Text, HashMap<Text, HashMap<Text, Shelf>>>,
    /// What the pods that are being tried out have chosen, and how many of them use each claim.
    pub chosen: HashMap<Text, (Choice, i32)>,
    taken: HashSet<Text>,
}

/// Labels of which every node that reaches the supply has one.
fn ties(supply: &Supply) -> impl Iterator<Item = (Text, Text)> {
    supply.nodes.any_of.iter().flat_map(|term| match term.labels.iter().find(|it| it.operator == Operator::In) {
        Some(tie) => tie.values.iter().map(|value| (tie.key.clone(), value.clone())).collect(),
        None => vec![Default::default()],
    })
}

impl Supplies {
    pub(super) fn set(&mut self, name: &Text, supply: Option<&Arc<Supply>>) {
        if let Some(old) = self.all.remove(name) {
            for (key, value) in ties(&old) {
                let Some(by_value) = self.shelves.get_mut(&old.class).and_then(|by_key| by_key.get_mut(&key)) else {
                    continue;
                };
                if by_value
                    .get_mut(&value)
                    .is_some_and(|shelf| shelf.remove(&(old.bytes, name.clone())) && shelf.is_empty())
                {
                    by_value.remove(&value);
                }
            }
        }
        let Some(supply) = supply else { return };
        self.all.insert(name.clone(), Arc::clone(supply));
        for (key, value) in ties(supply) {
            let by_key = self.shelves.entry(supply.class.clone()).or_default();
            by_key.entry(key).or_default().entry(value).or_default().insert((supply.bytes, name.clone()));
        }
    }

    /// What the claims that have no choice yet would choose on this node. `None` if any claim cannot be met there.
    pub(crate) fn choose(&self, fleet: &Fleet, claims: &[OpenClaim], node: NodeId) -> Option<Vec<Choice>> {
        let reaches = |terms: &NodeTerms| !rules::matching(fleet, terms, &NodeSet::from([node])).is_empty();
        let mut choices: Vec<Choice> = Vec::new();
        for claim in claims {
            let can_provision = || claim.provision.as_ref().is_some_and(reaches);
            if let Some((earlier, _)) = self.chosen.get(&claim.name) {
                // Where a volume that is still to be made can be reached is known only once it is.
                earlier
                    .volume
                    .as_ref()
                    .map_or_else(can_provision, |volume| reaches(&self.all[volume].nodes))
                    .then_some(())?;
                continue;
            }
            let is_free =
                |name: &Text| !self.taken.contains(name) && choices.iter().all(|it| it.volume.as_ref() != Some(name));
            let volume = self.smallest(fleet, claim, node, |name, supply| {
                is_free(name) && suits(supply, claim) && reaches(&supply.nodes)
            });
            let has_capacity = || {
                self.smallest(fleet, claim, node, |_, supply| supply.traits.is_none() && reaches(&supply.nodes))
                    .is_some()
            };
            if volume.is_none() && !(can_provision() && (!claim.needs_capacity || has_capacity())) {
                return None;
            }
            choices.push(Choice { claim: claim.name.clone(), node, volume });
        }
        Some(choices)
    }

    fn smallest(
        &self,
        fleet: &Fleet,
        claim: &OpenClaim,
        node: NodeId,
        test: impl Fn(&Text, &Supply) -> bool,
    ) -> Option<Text> {
        let labels = &fleet.node(node)?.labels;
        let shelves = self
            .shelves
            .get(&claim.class)?
            .iter()
            .filter_map(|(key, by_value)| by_value.get(if key.is_empty() { key } else { labels.get(key)? }));
        let best_of = |shelf: &Shelf| {
            shelf.range((claim.bytes, Text::default())..).find(|(_, name)| test(name, &self.all[name])).cloned()
        };
        shelves.filter_map(best_of).min().map(|(_, name)| name)
    }

    /// Makes a pod's choices or, given -1, unmakes them.
    pub(super) fn count(&mut self, fleet: &Fleet, claims: &[OpenClaim], node: NodeId, times: i32) {
        for choice in (times > 0).then(|| self.choose(fleet, claims, node)).flatten().unwrap_or_default() {
            self.taken.extend(choice.volume.clone());
            self.chosen.insert(choice.claim.clone(), (choice, 0));
        }
        for claim in claims {
            let Some((choice, users)) = self.chosen.get_mut(&claim.name) else { continue };
            *users += times;
            if *users == 0 {
                choice.volume.as_ref().map(|volume| self.taken.remove(volume));
                self.chosen.remove(&claim.name);
            }
        }
    }
}

fn suits(supply: &Supply, claim: &OpenClaim) -> bool {
    supply.traits.as_ref().is_some_and(|has| {
        (has.block, &has.attributes_class) == (claim.traits.block, &claim.traits.attributes_class)
            && claim.traits.access_modes.iter().all(|mode| has.access_modes.contains(mode))
            && claim.selector.selects(&supply.labels)
    })
}
