//! Policies that the webhook missed, because it was down when the pod was created. The pod cannot be changed any
//! more, so it is placed as if it had been.

use std::sync::Arc;

use muster_admission::Policy;
use muster_api::meta::Lenient;
use muster_client::Key;
use muster_engine::{Effect, NodeTerm, NodeTerms, Operator, Requirement, Selection, Shape, Text, Toleration};

use super::Dispatcher;
use crate::observe;
use crate::view::PodView;

const LARGEST_PRODUCT: usize = 1 << 16;

impl Dispatcher {
    pub(super) fn observe_policy(&mut self, key: Key, mut policy: Option<Policy>) {
        // The pods that exist have not missed an edit.
        if let Some(policy) = policy.as_mut().filter(|policy| policy.is_edited && self.is_ready()) {
            policy.created = self.wall_clock(self.now);
        }
        self.steer_since = self.steer_since.into_iter().chain(policy.as_ref().map(|it| it.created)).min();
        self.policies.set(key, policy);
    }

    /// Passes new policies on to the pods that were seen before them.
    pub(super) fn review_policies(&mut self) {
        let Some(since) = self.steer_since.take() else { return };
        let pods = self.pods.iter().filter(|(_, pod)| pod.view.policies.is_some() && pod.view.created >= since);
        let pods: std::collections::BTreeSet<_> = pods.map(|(id, _)| *id).collect();
        pods.into_iter().for_each(|id| self.reshape(id, false));
    }

    /// Narrows a pod's shape by the policies that it should have been given.
    pub(super) fn steer(&self, pod: &PodView, shape: &mut Option<Arc<Shape>>) {
        let (Some(applied), identity) = (pod.policies.as_ref().filter(|it| !it.ends_with("...")), &pod.identity) else {
            return;
        };
        let mut missed = self.policies.selecting(&identity.namespace, &identity.namespace_labels, &identity.labels);
        missed.retain(|(key, policy)| {
            policy.created <= pod.created && applied.split(',').all(|it| *it != key.to_string())
        });
        if missed.is_empty() {
            return;
        }
        let (mut spec, shape) =
            (serde_json::json!({}), Arc::make_mut(shape.get_or_insert_with(|| Arc::clone(&pod.shape))));
        if muster_admission::apply(&missed, &mut spec).is_err() {
            return narrow(&mut shape.selection, &NodeTerms::default());
        }
        let Shape { selection, preferred_nodes, affinity, anti_affinity, preferred_pods, .. } =
            observe::constraints(&spec, identity);
        for (key, value) in selection.node_selector {
            shape.selection.node_selector.entry(key).or_insert(value);
        }
        selection.affinity.inspect(|terms| narrow(&mut shape.selection, terms));
        if !spec["nodeName"].is_null() {
            pin(&mut shape.selection, spec["nodeName"].text().into());
        }
        // A pod that does not itself tolerate a NoExecute taint would be evicted.
        for effect in [Effect::NoSchedule, Effect::PreferNoSchedule] {
            let tolerations = selection.tolerations.iter().filter(|it| it.effect.is_none_or(|own| own == effect));
            shape.selection.tolerations.extend(tolerations.map(|it| Toleration { effect: Some(effect), ..it.clone() }));
        }
        shape.preferred_nodes.extend(preferred_nodes);
        shape.affinity.extend(affinity);
        shape.anti_affinity.extend(anti_affinity);
        shape.preferred_pods.extend(preferred_pods);
    }
}

/// Leaves a pod only this node.
pub(super) fn pin(selection: &mut Selection, node: Text) {
    let name = Requirement { key: Text::default(), operator: Operator::In, values: vec![node] };
    narrow(selection, &NodeTerms { any_of: vec![NodeTerm { labels: Vec::new(), names: vec![name] }] });
}

/// Where that would take too many terms, the pod gets no node.
fn narrow(selection: &mut Selection, terms: &NodeTerms) {
    let mut own = selection.affinity.take().map_or(vec![NodeTerm::default()], |own| own.any_of);
    let size =
        |terms: &[NodeTerm]| -> usize { terms.iter().map(|term| 1 + term.labels.len() + term.names.len()).sum() };
    if size(&own).saturating_mul(size(&terms.any_of)) > LARGEST_PRODUCT {
        own.clear();
    }
    let both = |a: &NodeTerm, b: &NodeTerm| NodeTerm {
        labels: [&a.labels[..], &b.labels].concat(),
        names: [&a.names[..], &b.names].concat(),
    };
    let any_of = own.iter().flat_map(|a| terms.any_of.iter().map(|b| both(a, b))).collect();
    selection.affinity = Some(NodeTerms { any_of });
}
