//! Muster and the real kube-scheduler, asked the same question 2,000 times: may this pod go on this node?
//!
//! Each small random cluster exists twice on one control plane, once for each scheduler. A pod is steered to one
//! node by a resource that only that node has, which no other rule notices. A pod that gets on stays, so later
//! questions meet what earlier ones left.

mod generator;

use std::collections::BTreeMap;

use muster_e2e::objects::*;
use muster_e2e::{Cluster, Lenient, wait_for};
use serde_json::{Value, json};

use self::generator::{Island, overhead_class};

const ISLANDS: u64 = 200;
const ROUNDS: usize = 10;
const SCHEDULERS: [&str; 2] = ["muster", "default-scheduler"];

/// For each namespace's probe of this round, `None` if it may go on its node, or else why not.
fn verdicts(cluster: &Cluster, round: usize) -> Option<BTreeMap<String, Option<String>>> {
    let name = format!("probe-{round}");
    let pods = cluster.list(&format!("/api/v1/pods?fieldSelector=metadata.name%3D{name}"));
    // With no volume controller, a pod with an open claim gets no further than the scheduler's first write.
    let claims = cluster.list(&format!("/api/v1/persistentvolumeclaims?fieldSelector=metadata.name%3D{name}"));
    let selected = claims
        .iter()
        .filter(|claim| claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_string());
    let volumes = cluster.list("/api/v1/persistentvolumes?labelSelector=free");
    let holders = volumes.iter().map(|volume| &volume["spec"]["claimRef"]).filter(|holder| holder["name"] == name);
    let started: Vec<_> = selected.map(|claim| &claim["metadata"]).chain(holders).map(|it| &it["namespace"]).collect();
    let verdict = |pod: &Value| {
        let (namespace, condition) = (&pod["metadata"]["namespace"], pod.condition("PodScheduled"));
        let refusal = match condition["reason"].text() {
            "Unschedulable" => Some(condition["message"].text().into()),
            _ if pod["spec"]["nodeName"].is_string() || started.contains(&namespace) => None,
            _ => return None,
        };
        Some((namespace.text().into(), refusal))
    };
    pods.iter().map(verdict).collect()
}

#[test]
fn muster_and_kube_scheduler_agree_on_where_a_pod_may_go() {
    let offset: u64 = std::env::var("MUSTER_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut cluster = Cluster::bare();
    let mut islands: Vec<_> = (0..ISLANDS)
        .flat_map(|seed| SCHEDULERS.map(|scheduler| Island::new(offset * ISLANDS + seed, scheduler)))
        .collect();
    cluster.add(islands.iter().flat_map(Island::namespaces).chain([overhead_class()]));
    cluster.add(islands.iter_mut().flat_map(Island::furnishings));
    for (method, path, body) in islands.iter_mut().flat_map(Island::history) {
        cluster.call(method, &path, &body).ok();
    }

    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "leaderElection": { "leaderElect": false },
        "clientConnection": { "kubeconfig": "kubeconfig", "qps": 5000, "burst": 5000 },
    });
    std::fs::write(cluster.path("scheduler.json"), config.to_string()).unwrap();
    cluster.start_tool("kube-scheduler", "--config=scheduler.json --secure-port=0");
    let muster = cluster.up("muster");
    cluster.processes.push(muster);

    let (mut disagreements, mut refusals) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let probes: Vec<_> = islands.iter_mut().map(|island| island.probe(round)).collect();
        cluster.add(probes.clone());
        let verdicts = wait_for("every probe has its verdict", || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            verdicts(&cluster, round)
        });
        let verdict = |probe: &Value| &verdicts[probe["metadata"]["namespace"].text()];
        for [ours, theirs] in probes.as_chunks().0 {
            if verdict(ours).is_some() != verdict(theirs).is_some() {
                disagreements.push(format!(
                    "{ours}\n  Muster: {:?}\n  kube-scheduler: {:?}",
                    verdict(ours),
                    verdict(theirs)
                ));
            }
            refusals.extend(verdict(ours).clone());
        }
        assert!(disagreements.is_empty(), "{} disagreements:\n{}", disagreements.len(), disagreements.join("\n"));
        probes.iter().filter(|probe| verdict(probe).is_some()).for_each(|probe| drop(cluster.delete(&path(probe))));
    }

    // The cases are worth something only if both answers are common, and every rule has had its say.
    println!("{} of {} refused", refusals.len(), ISLANDS as usize * ROUNDS);
    assert!((500..1500).contains(&refusals.len()));
    let rules = "cpu,memory,pods,hugepages-2Mi,ephemeral-storage,nvidia.com/gpu,cordon,node selector,node affinity,untolerated taint,host port in use,\
                 pod affinity,pod anti-affinity,another pod's anti-affinity,topology spread,volume out of reach,volume in use,volume attach limit,\
                 no volume to bind or provision";
    for rule in rules.split(',') {
        let decisive = refusals.iter().filter(|message| message.contains(&format!(" {rule} ("))).count();
        assert!(decisive > 0, "no case was about {rule}");
    }
}
