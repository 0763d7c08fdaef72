//! `spec.nodeSelector`

use crate::cluster::Fleet;
use crate::{NodeSet, Selection};

pub(super) fn narrow(fleet: &Fleet, selection: &Selection, nodes: &mut NodeSet) {
    for (key, value) in &selection.node_selector {
        *nodes &= fleet.labelled(key, value);
    }
}
