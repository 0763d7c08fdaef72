//! Resources as integers.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::{Quantities, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ResourceId(u32);

pub(crate) const CPU: ResourceId = ResourceId(0);
pub(crate) const MEMORY: ResourceId = ResourceId(1);
pub(crate) const PODS: ResourceId = ResourceId(2);

/// Whether a resource is a GPU or the like: the scarce kind, which packing puts first.
pub fn is_accelerator(resource: &str) -> bool {
    const OTHERS: [&str; 5] =
        ["google.com/tpu", "aws.amazon.com/neuron", "habana.ai/gaudi", "gpu.intel.com/i915", "gpu.intel.com/xe"];
    resource.ends_with("/gpu") || resource.starts_with("nvidia.com/mig-") || OTHERS.contains(&resource)
}

/// The names of all resources seen so far.
pub(crate) struct Catalog {
    ids: HashMap<Text, ResourceId>,
    names: Vec<Text>,
    accelerators: Vec<ResourceId>,
}

impl Default for Catalog {
    fn default() -> Self {
        let mut catalog = Self { ids: HashMap::default(), names: Vec::new(), accelerators: Vec::new() };
        for name in ["cpu", "memory", "pods"] {
            catalog.intern(&name.into());
        }
        catalog
    }
}

impl Catalog {
    fn intern(&mut self, name: &Text) -> ResourceId {
        *self.ids.entry(name.clone()).or_insert_with(|| {
            let id = ResourceId(self.names.len() as u32);
            self.names.push(name.clone());
            self.accelerators.extend(is_accelerator(name).then_some(id));
            id
        })
    }

    pub(crate) fn amounts(&mut self, quantities: &Quantities) -> Amounts {
        Amounts(quantities.iter().map(|(name, amount)| (self.intern(name), i128::from(*amount))).collect())
    }

    pub(crate) fn id(&self, name: &str) -> Option<ResourceId> {
        self.ids.get(name).copied()
    }

    pub(crate) fn name(&self, id: ResourceId) -> &Text {
        &self.names[id.0 as usize]
    }

    pub(crate) fn room(&self, amounts: &Amounts) -> Room {
        let clamp = |amount: i128| amount.clamp(0, Room::MOST.into()) as i64;
        Room {
            accelerators: clamp(self.accelerators.iter().map(|id| amounts.get(*id).max(0)).sum()),
            cpu: clamp(amounts.get(CPU)),
            memory: clamp(amounts.get(MEMORY) >> 20),
        }
    }
}

/// An amount of each resource. Wide enough that no sum of requests overflows, and signed, because a node can
/// lose a device that is in use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Amounts(SmallVec<[(ResourceId, i128); 4]>);

impl Amounts {
    pub(crate) fn get(&self, id: ResourceId) -> i128 {
        self.0.iter().find(|(other, _)| *other == id).map_or(0, |(_, amount)| *amount)
    }

    pub(crate) fn add(&mut self, other: &Self, times: i128) {
        for (id, amount) in &other.0 {
            match self.0.iter_mut().find(|(mine, _)| mine == id) {
                Some((_, total)) => *total += amount * times,
                None => self.0.push((*id, amount * times)),
            }
        }
    }

    /// The resources of which `requests` wants more than there is.
    pub(crate) fn lacking(&self, requests: &Self) -> impl Iterator<Item = ResourceId> {
        requests.0.iter().filter(|(id, amount)| self.get(*id) < *amount).map(|(id, _)| *id)
    }

    /// Whether any of the resources in `requests` is used beyond what there is.
    pub(crate) fn is_overdrawn(&self, requests: &Self) -> bool {
        requests.0.iter().any(|(id, _)| self.get(*id) < 0)
    }

    /// How many times `requests` fits.
    pub(crate) fn copies(&self, requests: &Self) -> u32 {
        // What is free never exceeds what one node has, so 64-bit division will do, and it is much faster.
        let each = requests.0.iter().map(|(id, amount)| (self.get(*id).max(0) as u64).checked_div(*amount as u64));
        each.flatten().min().map_or(u32::MAX, |copies| copies.try_into().unwrap_or(u32::MAX))
    }
}

/// The three amounts that the indexes order and prune by. Rounding only ever lets a node through to the exact check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Room {
    pub accelerators: i64,
    pub cpu: i64,
    /// In MiB.
    pub memory: i64,
}

impl Room {
    /// Leaves space to add up millions of nodes.
    const MOST: i64 = 1 << 38;

    pub(crate) fn covers(self, need: Self) -> bool {
        self.accelerators >= need.accelerators && self.cpu >= need.cpu && self.memory >= need.memory
    }

    /// No `count` of these rooms add up to less, in any respect.
    pub(crate) fn of_smallest(rooms: &[Self], count: usize) -> Self {
        let sum = |part: fn(&Self) -> i64| {
            let mut amounts: Vec<_> = rooms.iter().map(part).collect();
            amounts.sort_unstable();
            amounts.iter().take(count).sum()
        };
        Self { accelerators: sum(|room| room.accelerators), cpu: sum(|room| room.cpu), memory: sum(|room| room.memory) }
    }

    pub(crate) fn zip(self, other: Self, combine: impl Fn(i64, i64) -> i64) -> Self {
        Self {
            accelerators: combine(self.accelerators, other.accelerators),
            cpu: combine(self.cpu, other.cpu),
            memory: combine(self.memory, other.memory),
        }
    }
}
