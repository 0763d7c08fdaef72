//! Small random clusters that cannot affect each other, and random pods for them.

use muster_e2e::Lenient;
use muster_e2e::objects::*;
use serde_json::{Value, json};

const NODES: usize = 4;
const ZONE: &str = "topology.kubernetes.io/zone";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub(super) fn overhead_class() -> Value {
    global(
        "node.k8s.io/v1",
        "RuntimeClass",
        "heavy",
        json!({ "handler": "none", "overhead": { "podFixed": { "cpu": "750m" } } }),
    )
}

/// Two islands with one seed are the same but for their names.
pub(super) struct Island {
    name: String,
    scheduler: &'static str,
    rng: fastrand::Rng,
}

impl Island {
    pub(super) fn new(seed: u64, scheduler: &'static str) -> Self {
        Self { name: format!("{}{seed}", &scheduler[..1]), scheduler, rng: fastrand::Rng::with_seed(seed) }
    }

    fn own(&self, suffix: impl std::fmt::Display) -> String {
        format!("{}-{suffix}", self.name)
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).unwrap()
    }

    /// `null`, most of the time.
    fn sometimes(&mut self, percent: u8, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.rng.u8(..100) < percent { make(self) } else { Value::Null }
    }

    fn several(&mut self, make: fn(&mut Self) -> Value) -> Value {
        (0..self.pick([1, 1, 2])).map(|_| make(self)).collect()
    }

    fn node_name(&mut self) -> String {
        let index = self.rng.usize(..NODES);
        self.own(index)
    }

    /// The island has topology keys of its own, so that no other's nodes are in its domains.
    fn topology_key(&mut self) -> String {
        let level = self.pick(["host", "rack"]);
        self.own(level)
    }

    fn here(&self, object: Value) -> Value {
        object.with(json!({ "metadata": { "namespace": self.name } }))
    }

    pub(super) fn namespaces(&self) -> [Value; 2] {
        [(self.name.clone(), "a"), (self.own("next-door"), "b")]
            .map(|(name, team)| namespace(&name).with(json!({ "metadata": { "labels": { "team": team } } })))
    }

    pub(super) fn furnishings(&mut self) -> Vec<Value> {
        let nodes: Vec<_> = (0..NODES).flat_map(|index| self.node(index)).collect();
        let residents: Vec<_> = (0..NODES).map(|index| self.resident(index)).collect();
        [nodes, residents, self.storage()].concat()
    }

    /// One resident may be on its way out, and another in the middle of a resize.
    pub(super) fn history(&mut self) -> Vec<(&'static str, String, Value)> {
        let pods = format!("/api/v1/namespaces/{}/pods", self.name);
        let status = json!({ "name": "main", "image": "none", "imageID": "", "ready": true, "restartCount": 0, "resources": { "requests": { "cpu": "3" } } });
        let steps = [
            ("DELETE", format!("{pods}/resident-0?gracePeriodSeconds=3600"), Value::Null),
            ("PATCH", format!("{pods}/resident-1/status"), json!({ "status": { "containerStatuses": [status] } })),
        ];
        steps.into_iter().filter(|_| self.rng.u8(..3) == 0).collect()
    }

    fn node(&mut self, index: usize) -> [Value; 2] {
        let name = self.own(index);
        let room = json!({
            "cpu": self.pick(["3", "4500m", "8"]), "memory": self.pick(["4Gi", "16Gi"]), "pods": self.pick(["2", "20", "20", "20"]),
            "hugepages-2Mi": self.pick(["0", "1Gi"]), "ephemeral-storage": self.pick(["5Gi", "50Gi"]), format!("example.com/{name}"): "99",
        });
        let labels = json!({
            self.own("host"): name,
            self.own("rack"): self.sometimes(90, |it| json!(it.pick(["r0", "r1", "r2"]))),
            ZONE: self.sometimes(80, |it| json!(it.pick(["z0", "z1"]))),
            "generation": self.sometimes(85, |it| json!(it.pick(["1", "2", "3", "new"]))),
        });
        let taint = |it: &mut Self| json!([{ "key": it.pick(["a", "b"]), "value": it.pick(["", "x"]), "effect": it.pick(["NoSchedule", "NoExecute", "PreferNoSchedule"]) }]);
        let spec = json!({ "taints": self.sometimes(15, taint), "unschedulable": self.sometimes(4, |_| json!(true)) });
        let limit = self.sometimes(60, |it| json!({ "count": it.pick([0, 1, 2]) }));
        let drivers = json!([{ "name": self.own("driver"), "nodeID": name, "allocatable": limit }]);
        let csi_node = global("storage.k8s.io/v1", "CSINode", &name, json!({ "spec": { "drivers": drivers } }));
        let status = json!({ "capacity": room, "allocatable": room });
        [
            node(&name, self.pick([0, 2]))
                .with(json!({ "metadata": { "labels": labels }, "spec": spec, "status": status })),
            csi_node,
        ]
    }

    fn labels(&mut self) -> Value {
        json!({ "app": self.pick(["x", "x", "y"]), "version": self.sometimes(70, |it| json!(it.pick(["1", "2"]))) })
    }

    fn resident(&mut self, index: usize) -> Value {
        let namespace = if index >= 2 && self.rng.bool() { self.own("next-door") } else { self.name.clone() };
        let mut main = container("main", "500m", 0);
        main.set("ports", self.sometimes(30, Self::ports));
        let anti_affinity =
            self.sometimes(15, |it| json!({ "podAntiAffinity": { REQUIRED: it.several(Self::pod_term) } }));
        let volumes = if index < 2 { self.sometimes(50, |it| it.several(Self::settled_volume)) } else { Value::Null };
        let spec = json!({ "nodeName": self.own(index), "containers": [main], "affinity": anti_affinity, "volumes": numbered(volumes) });
        pod(&format!("resident-{index}"), 0)
            .with(json!({ "metadata": { "namespace": namespace, "labels": self.labels() }, "spec": spec }))
    }

    fn storage(&mut self) -> Vec<Value> {
        let (driver, made, local) = (self.own("driver"), self.own("made"), self.own("local"));
        let racks = json!([{ "matchLabelExpressions": [{ "key": self.own("rack"), "values": ["r0", "r1"] }] }]);
        let capacity = json!({
            "storageClassName": made, "capacity": self.pick(["6Gi", "99Gi"]), "maximumVolumeSize": self.sometimes(30, |_| json!("4Gi")),
            "nodeTopology": { "matchExpressions": [{ "key": "generation", "operator": "NotIn", "values": ["1"] }] },
        });
        let mut objects = vec![
            storage_class(&made, &driver).with(json!({ "allowedTopologies": self.sometimes(50, |_| racks) })),
            storage_class(&local, "kubernetes.io/no-provisioner"),
            global(
                "storage.k8s.io/v1",
                "CSIDriver",
                &driver,
                json!({ "spec": { "storageCapacity": self.rng.bool() } }),
            ),
            self.here(object("storage.k8s.io/v1", "CSIStorageCapacity", "capacity", capacity)),
        ];
        for index in 0..3 {
            let (name, node) = (self.own(format!("bound-{index}")), self.node_name());
            let modes = json!({ "spec": { "accessModes": [self.pick(["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"])] } });
            let mut volume = local_volume(&name, "", &node)
                .with(modes.clone())
                .with(json!({ "spec": { "csi": { "driver": driver } } }));
            volume["spec"].set(
                "nodeAffinity",
                self.sometimes(30, |it| json!({ "required": { "nodeSelectorTerms": it.several(Self::label_term) } })),
            );
            let zone = self.sometimes(
                30,
                |it| json!({ it.pick([ZONE, "failure-domain.beta.kubernetes.io/zone"]): it.pick(["z0", "z1__z2"]) }),
            );
            objects.push(volume.with(json!({ "metadata": { "labels": zone } })));
            objects.push(self.here(claim(&format!("bound-{index}"), "").with(modes).with(bound_to(&name))));

            let traits = json!({ "capacity": { "storage": format!("{}Gi", 4 + 3 * index) }, "volumeMode": self.sometimes(10, |_| json!("Block")) });
            let labels = json!({ "free": self.pick(["fast", "slow"]) });
            objects.push(
                local_volume(&self.own(format!("free-{index}")), &local, &node)
                    .with(json!({ "metadata": { "labels": labels }, "spec": traits })),
            );
        }
        for round in 0..super::ROUNDS {
            let wishes = json!({
                "resources": { "requests": { "storage": self.pick(["3Gi", "5Gi", "8Gi"]) } },
                "selector": self.sometimes(15, |_| json!({ "matchLabels": { "free": "fast" } })),
            });
            let open = claim(&format!("probe-{round}"), self.pick([&made, &local])).with(json!({ "spec": wishes }));
            objects.push(self.here(open));
        }
        objects
    }

    /// A volume that no scheduler has to bind.
    fn settled_volume(&mut self) -> Value {
        match self.rng.u8(..5) {
            0 => {
                json!({ "iscsi": { "targetPortal": "127.0.0.1:1", "iqn": "iqn.2001-04.com.example:disk", "lun": 0, "readOnly": self.rng.bool() } })
            }
            _ => json!({ "persistentVolumeClaim": { "claimName": format!("bound-{}", self.rng.u8(..3)) } }),
        }
    }

    fn ports(&mut self) -> Value {
        json!([{ "containerPort": 1, "hostPort": self.pick([80, 80, 81]), "protocol": self.pick(["TCP", "TCP", "UDP"]), "hostIP": self.pick(["", "0.0.0.0", "127.0.0.1", "127.0.0.2"]) }])
    }

    fn label_term(&mut self) -> Value {
        let requirement = |it: &mut Self| match it.pick(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
            operator @ ("Exists" | "DoesNotExist") => {
                json!({ "key": it.pick(["generation", ZONE]), "operator": operator })
            }
            operator @ ("Gt" | "Lt") => {
                json!({ "key": "generation", "operator": operator, "values": [it.pick(["1", "3"])] })
            }
            operator => json!({ "key": "generation", "operator": operator, "values": ["2", it.pick(["1", "new"])] }),
        };
        json!({ "matchExpressions": self.several(requirement) })
    }

    fn node_term(&mut self) -> Value {
        match self.rng.u8(..10) {
            0 => json!({}),
            1..4 => {
                json!({ "matchFields": [{ "key": "metadata.name", "operator": self.pick(["In", "NotIn", "NotIn"]), "values": [self.node_name()] }] })
            }
            _ => self.label_term(),
        }
    }

    fn selector(&mut self) -> Value {
        let selector = match self.rng.u8(..10) {
            0 => return json!({ "labelSelector": self.sometimes(60, |_| json!({})) }),
            1..4 => {
                json!({ "matchExpressions": [{ "key": "app", "operator": self.pick(["In", "NotIn"]), "values": [self.pick(["x", "y"])] }] })
            }
            _ => json!({ "matchLabels": { "app": self.pick(["x", "x", "y", "z"]) } }),
        };
        json!({ "labelSelector": selector, "matchLabelKeys": self.sometimes(25, |_| json!(["version"])) })
    }

    fn pod_term(&mut self) -> Value {
        let mut term = json!({ "topologyKey": self.topology_key() }).with(self.selector());
        if self.rng.bool() {
            let keys = term.remove("matchLabelKeys").unwrap_or_default();
            term.set("mismatchLabelKeys", keys);
        }
        term.set("namespaces", self.sometimes(20, |it| json!([it.own("next-door")])));
        term.set(
            "namespaceSelector",
            self.sometimes(25, |it| it.pick([json!({}), json!({ "matchLabels": { "team": "b" } })])),
        );
        term
    }

    fn spread(&mut self) -> Value {
        let keys =
            [self.own("host"), self.own("rack")].into_iter().filter(|_| self.rng.u8(..3) > 0).collect::<Vec<_>>();
        let constraint = |key| {
            let mut policy = || self.sometimes(50, |it| json!(it.pick(["Honor", "Ignore"])));
            let policies = json!({ "nodeAffinityPolicy": policy(), "nodeTaintsPolicy": policy() });
            let strictness = match self.rng.u8(..8) {
                0 => json!({ "whenUnsatisfiable": "ScheduleAnyway" }),
                _ => {
                    json!({ "whenUnsatisfiable": "DoNotSchedule", "minDomains": self.sometimes(25, |it| json!(it.pick([2, 3, 5]))) })
                }
            };
            json!({ "topologyKey": key, "maxSkew": self.pick([1, 1, 2]) })
                .with(policies)
                .with(strictness)
                .with(self.selector())
        };
        keys.into_iter().map(constraint).collect()
    }

    fn toleration(&mut self) -> Value {
        let effect = self.pick(["", "NoSchedule", "NoExecute"]);
        match self.rng.u8(..6) {
            0 => json!({ "operator": "Exists", "effect": effect }),
            1..4 => {
                json!({ "key": self.pick(["a", "b", "node.kubernetes.io/unschedulable"]), "operator": "Exists", "effect": effect })
            }
            _ => json!({ "key": self.pick(["a", "b"]), "value": self.pick(["", "x"]), "effect": effect }),
        }
    }

    fn init_container(&mut self) -> Value {
        let more = json!({ "restartPolicy": self.sometimes(50, |_| json!("Always")), "ports": self.sometimes(20, Self::ports) });
        container("init", self.pick(["500m", "1", "2"]), 0).with(more)
    }

    pub(super) fn probe(&mut self, round: usize) -> Value {
        let name = format!("probe-{round}");
        let mut fixed = json!({ format!("example.com/{}", self.node_name()): "1" });
        for (resource, amount) in
            [("memory", "3Gi"), ("hugepages-2Mi", "512Mi"), ("ephemeral-storage", "6Gi"), (GPU, "1")]
        {
            fixed.set(resource, self.sometimes(if resource == "memory" { 15 } else { 5 }, |_| json!(amount)));
        }
        let is_plain = fixed["hugepages-2Mi"].is_null() && fixed["memory"].is_null();
        let init_containers = self.sometimes(15, |it| it.several(Self::init_container));
        let pod_level = if is_plain && init_containers.is_null() {
            self.sometimes(8, |_| json!({ "requests": { "cpu": "3" } }))
        } else {
            Value::Null
        };
        let resources = json!({ "resources": { "requests": fixed, "limits": fixed } });
        let main = container("main", self.pick(["0", "250m", "500m", "1"]), 0)
            .with(resources)
            .with(json!({ "ports": self.sometimes(20, Self::ports) }));
        let affinity = json!({
            "nodeAffinity": self.sometimes(15, |it| json!({ REQUIRED: { "nodeSelectorTerms": it.several(Self::node_term) } })),
            "podAffinity": self.sometimes(15, |it| json!({ REQUIRED: it.several(Self::pod_term) })),
            "podAntiAffinity": self.sometimes(15, |it| json!({ REQUIRED: it.several(Self::pod_term) })),
        });
        let open = self.sometimes(12, |_| json!([{ "persistentVolumeClaim": { "claimName": name } }]));
        let volumes = if open.is_null() { self.sometimes(20, |it| it.several(Self::settled_volume)) } else { open };
        let spec = json!({
            "schedulerName": self.scheduler, "containers": [main], "initContainers": numbered(init_containers), "resources": pod_level,
            "runtimeClassName": self.sometimes(8, |_| json!("heavy")),
            "nodeSelector": self.sometimes(6, |it| json!({ ZONE: it.pick(["z0", "z1"]) })),
            "tolerations": self.sometimes(50, |it| it.several(Self::toleration)),
            "topologySpreadConstraints": self.sometimes(35, Self::spread),
            "affinity": affinity, "volumes": numbered(volumes),
        });
        let labels = self.labels();
        self.here(pod(&name, 0).with(json!({ "metadata": { "labels": labels }, "spec": spec })))
    }
}

/// Gives the items of a list distinct names.
fn numbered(mut list: Value) -> Value {
    for (index, item) in list.as_array_mut().into_iter().flatten().enumerate() {
        item["name"] = format!("item-{index}").into();
    }
    list
}
