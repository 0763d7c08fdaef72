//! A request as it would be if its pods asked for something else.

use std::sync::Arc;

use muster_engine::{Group, Pod, Shape};

use super::ledger::Ledger;

/// Shapes that no pod has, which exist until they are released.
#[derive(Default)]
pub(super) struct Variants(Vec<Pod>);

impl Variants {
    /// Gives each pod of a request the shape that `edit` makes of its own. `edit` returns whether it changed it.
    pub(super) fn vary(
        &mut self,
        ledger: &mut Ledger,
        request: &mut Group,
        edit: &impl Fn(Pod, &mut Arc<Shape>) -> bool,
    ) {
        for pod in &mut request.pods {
            let (mut shape, mut identity) = ledger.parts(*pod);
            if edit(*pod, &mut shape) {
                *pod = self.keep(ledger.acquire(pod.id, &mut shape, &mut identity));
            }
        }
        request.children.iter_mut().for_each(|child| self.vary(ledger, child, edit));
    }

    /// The same for an edit that is alike for all pods of one shape, which is then made once.
    pub(super) fn vary_shapes(&mut self, ledger: &mut Ledger, pods: &mut [Pod], edit: impl Fn(&mut Shape)) {
        let mut made = std::collections::BTreeMap::new();
        for pod in pods {
            pod.shape = *made.entry(pod.shape).or_insert_with(|| {
                let (mut shape, mut identity) = ledger.parts(*pod);
                edit(Arc::make_mut(&mut shape));
                self.keep(ledger.acquire(pod.id, &mut shape, &mut identity)).shape
            });
        }
    }

    /// Takes over a pod that has been acquired.
    pub(super) fn keep(&mut self, pod: Pod) -> Pod {
        self.0.push(pod);
        pod
    }

    pub(super) fn release(self, ledger: &mut Ledger) {
        self.0.into_iter().for_each(|pod| ledger.release(pod));
    }
}
