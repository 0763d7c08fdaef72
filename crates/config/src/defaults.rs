//! What each flavour means by a field that is left out.

use std::net::{IpAddr, SocketAddr};

use muster_api::names::{NAMESPACE, SCHEDULER};
use serde_json::{Value, json};

use crate::Kind;

const PROBE_PORT: u16 = 10251;

impl Kind {
    pub(crate) fn api_version(self) -> &'static str {
        self.pick("muster.sh/v1alpha1", "godelscheduler.config.kubewharf.io/v1beta1")
    }

    pub(crate) fn pick<T>(self, muster: T, godel: T) -> T {
        if self == Self::Muster { muster } else { godel }
    }
}

fn defaults(kind: Kind) -> Value {
    let (name, probes) = (kind.pick(SCHEDULER, "godel-scheduler"), kind.pick(None, Some("0.0.0.0")));
    json!({
        "godelSchedulerName": name, "schedulerName": name, "subClusterKey": "",
        "schedulerRenewIntervalSeconds": 30, "reservationTimeOutSeconds": 60,
        "policiesOnTemplates": false, "plannerNamespaces": [NAMESPACE],
        "leaderElection": {
            "leaderElect": true, "leaseDuration": kind.pick("15s", "45s"), "renewDeadline": kind.pick("10s", "30s"),
            "retryPeriod": "2s", "resourceLock": "leases",
            "resourceNamespace": kind.pick(NAMESPACE, "godel-system"), "resourceName": name,
        },
        "clientConnection": { "kubeconfig": "", "qps": 10_000, "burst": 10_000, "contentType": "", "acceptContentTypes": "" },
        "enableProfiling": false, "enableContentionProfiling": false,
        "healthzBindAddress": probes, "metricsBindAddress": probes,
        "Tracer": { "Tracer": "noop", "ClusterName": "default", "IDCName": kind.pick("", "lq") },
        "defaultProfile": {
            "percentageOfNodesToScore": kind.pick(100, 0), "increasedPercentageOfNodesToScore": 0, "expectedThroughput": 0,
            "unitInitialBackoffSeconds": kind.pick(1, 10), "unitMaxBackoffSeconds": kind.pick(10, 300),
            "backOffWhenIdle": kind.pick(false, true), "blockQueue": false,
            "unitQueueSortPlugin": { "name": kind.pick("FCFS", "DefaultUnitQueueSort") },
            "attemptImpactFactorOnPriority": kind.pick(0, 10),
            "disablePreemption": kind.pick(false, true), "candidatesSelectPolicy": kind.pick("Best", "Random"),
            "betterSelectPolicies": ["Ascending", "Dichotomy"], "maxWaitingDeletionDuration": 120,
            "baseKubeletPlugins": {}, "baseNMPlugins": {}, "pluginConfig": [], "preemptionPluginConfigs": [],
        },
        "subClusterProfiles": [],
    })
}

/// Fills in a file that is a mapping. Whatever has the wrong type is left for the parser to name.
pub(crate) fn fill(kind: Kind, mut given: Value) -> Value {
    let mut file = defaults(kind);
    drop_unset(&mut given, &file);
    // Two schedulers with different names do not stand by for each other.
    if let Some(name) = given.get("schedulerName").filter(|name| kind == Kind::Muster && name.is_string()) {
        file["leaderElection"]["resourceName"] = name.clone();
    }
    given.get_mut("defaultProfile").into_iter().for_each(imply_strict_backoff);
    merge(&mut file, given);
    let mut base = file["defaultProfile"].clone();
    base.as_object_mut().map(|fields| fields.remove("subClusterName"));
    for profile in file["subClusterProfiles"].as_array_mut().into_iter().flatten() {
        let mut inherited = base.clone();
        drop_unset(profile, &base);
        imply_strict_backoff(profile);
        let sets = ["baseKubeletPlugins", "baseNMPlugins"];
        if let Some(fields) = inherited.as_object_mut().filter(|_| sets.iter().any(|set| profile.get(set).is_some())) {
            fields.extend(sets.map(|set| (set.into(), json!({}))));
        }
        merge(&mut inherited, profile.take());
        *profile = inherited;
    }
    for field in ["healthzBindAddress", "metricsBindAddress"] {
        if let Some(address) = file[field].as_str().and_then(|text| complete(kind, text)) {
            file[field] = address.to_string().into();
        }
    }
    file
}

/// Whoever sets the backoff means it to be kept.
fn imply_strict_backoff(profile: &mut Value) {
    if let Some(fields) = profile.as_object_mut().filter(|fields| fields.contains_key("unitInitialBackoffSeconds")) {
        fields.entry("backOffWhenIdle").or_insert(true.into());
    }
}

/// Go cannot tell these from fields that are left out. A field that `known` lacks stays, for the parser to name.
fn drop_unset(value: &mut Value, known: &Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|name, value| match name.as_str() {
            _ if known.as_object().is_some_and(|known| !known.is_empty() && !known.contains_key(name)) => true,
            "schedulerRenewIntervalSeconds" | "maxWaitingDeletionDuration" | "qps" | "burst" if *value == 0.0 => false,
            "reservationTimeOutSeconds" if value.as_i64().is_some_and(|seconds| seconds <= 0) => false,
            "healthzBindAddress" | "metricsBindAddress" | "schedulerName" | "godelSchedulerName" if *value == "" => {
                false
            }
            _ => !value.is_null(),
        });
        for (name, value) in fields.iter_mut().filter(|(name, _)| *name != "subClusterProfiles") {
            drop_unset(value, &known[name]);
        }
    }
    value.as_array_mut().into_iter().flatten().for_each(|item| drop_unset(item, &Value::Null));
}

fn merge(base: &mut Value, given: Value) {
    match (base, given) {
        (Value::Object(base), Value::Object(given)) => {
            given.into_iter().for_each(|(name, value)| merge(base.entry(name).or_insert(Value::Null), value))
        }
        (base, given) => *base = given,
    }
}

/// An address that has only its IP, or only its port.
fn complete(kind: Kind, text: &str) -> Option<SocketAddr> {
    let by_ip = text.parse::<IpAddr>().ok().map(|ip| SocketAddr::new(ip, PROBE_PORT));
    by_ip.or_else(|| Some(SocketAddr::from((kind.pick([127, 0, 0, 1], [0; 4]), text.strip_prefix(':')?.parse().ok()?))))
}
