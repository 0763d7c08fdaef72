//! A request as it would be if its pods asked for something else.

use std::sync::Arc;

use muster_engine::{Group, Pod, Shape};

use super::ledger::Ledger;

/// Shapes that exist only until the batch that uses them has been sent.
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
                *pod = ledger.acquire(pod.id, &mut shape, &mut identity);
                self.0.push(*pod);
            }
        }
        request.children.iter_mut().for_each(|child| self.vary(ledger, child, edit));
    }

    pub(super) fn release(self, ledger: &mut Ledger) {
        self.0.into_iter().for_each(|pod| ledger.release(pod));
    }
}
