//! Which versions to read groups in.

use std::time::Duration;

use muster_api::meta::Lenient;
use muster_api::names::{COMPOSITE_SCHEDULED, GROUP_SCHEDULED, GROUP_SCHEDULED_V1ALPHA2, SCHEDULING_GROUP};
use muster_client::{Client, Error};
use serde_json::Value;

use crate::view::{GroupApi, GroupKind};

/// The most stable first.
const VERSIONS: [&str; 3] = ["v1beta1", "v1alpha3", "v1alpha2"];

impl GroupApi {
    pub(crate) fn plural(self) -> &'static str {
        match self.kind {
            GroupKind::Pods => "podgroups",
            GroupKind::Composite => "compositepodgroups",
        }
    }

    /// The condition that says whether a group has been scheduled.
    pub(crate) fn condition(self) -> &'static str {
        match (self.kind, self.version) {
            (GroupKind::Composite, _) => COMPOSITE_SCHEDULED,
            (GroupKind::Pods, "v1alpha2") => GROUP_SCHEDULED_V1ALPHA2,
            (GroupKind::Pods, _) => GROUP_SCHEDULED,
        }
    }
}

pub(super) async fn await_group_apis(client: &Client) -> Vec<GroupApi> {
    let mut tries = 0_u64;
    loop {
        tries += 1;
        match group_apis(client).await {
            Ok(apis) if !apis.is_empty() => return apis,
            _ if tries % 50 != 10 => {}
            Ok(_) => tracing::warn!("the cluster serves no PodGroups; waiting"),
            Err(error) => tracing::warn!(%error, "cannot find out which PodGroup versions are served; retrying"),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// For each kind, one version from each server that has it. There are two servers if the cluster has some versions
/// itself and Muster adds the others, and each has groups of its own. Muster's registers Placements last, so by now
/// all are there.
async fn group_apis(client: &Client) -> Result<Vec<GroupApi>, Error> {
    let (mut apis, mut taken) = (Vec::new(), Vec::new());
    for version in VERSIONS {
        let resources: Value = client.find(&format!("/apis/{SCHEDULING_GROUP}/{version}")).await?.unwrap_or_default();
        let registration = format!("/apis/apiregistration.k8s.io/v1/apiservices/{version}.{SCHEDULING_GROUP}");
        let server = client.find::<Value>(&registration).await?.unwrap_or_default()["spec"]["service"].clone();
        for api in [GroupKind::Pods, GroupKind::Composite].map(|kind| GroupApi { kind, version }) {
            let is_served = resources["resources"].items().iter().any(|resource| resource["name"] == api.plural());
            if is_served && !taken.contains(&(api.kind, server.clone())) {
                taken.push((api.kind, server.clone()));
                apis.push(api);
            }
        }
    }
    Ok(apis)
}
