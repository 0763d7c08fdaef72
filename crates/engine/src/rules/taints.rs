//! Taints, and cordons, which a pod tolerates in the same way.

use std::sync::LazyLock;

use crate::cluster::Fleet;
use crate::{Effect, NodeSet, Selection, Taint};

static CORDON: LazyLock<Taint> = LazyLock::new(|| Taint {
    key: "node.kubernetes.io/unschedulable".into(),
    value: "".into(),
    effect: Effect::NoSchedule,
});

pub(super) fn narrow(fleet: &Fleet, selection: &Selection, nodes: &mut NodeSet) {
    for (taint, tainted) in fleet.taints() {
        if taint.effect != Effect::PreferNoSchedule && !selection.tolerates(taint) {
            *nodes -= tainted;
        }
    }
}

pub(super) fn cordon(fleet: &Fleet, selection: &Selection, nodes: &mut NodeSet) {
    if !selection.tolerates(&CORDON) {
        *nodes -= fleet.cordoned();
    }
}

impl Selection {
    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| {
            toleration.key.as_ref().is_none_or(|key| *key == taint.key)
                && toleration.value.as_ref().is_none_or(|value| *value == taint.value)
                && toleration.effect.is_none_or(|effect| effect == taint.effect)
        })
    }
}
