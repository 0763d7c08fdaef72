//! PodDisruptionBudgets.

use muster_client::Object;
use serde::Deserialize;

use super::terms::LabelSelector;
use crate::view::BudgetView;

#[derive(Default, Deserialize)]
pub(super) struct Spec {
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Status {
    disruptions_allowed: u32,
}

/// `None` for a budget without a selector, which covers no pod.
pub(super) fn read(Object { spec, status, .. }: Object<Spec, Status>) -> Option<BudgetView> {
    Some(BudgetView { selector: spec.selector?.read(), allowed: status.disruptions_allowed })
}
