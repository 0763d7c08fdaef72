//! A first look: three gangs on a small fleet, of which one has to wait.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_api::meta::Lenient;
use muster_api::names::{GPU, GROUP_SCHEDULED, POD_GROUP, RACK, SCHEDULER};
use muster_client::{Client, Request};
use muster_sandbox::Fleet;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::data::DataDir;
use crate::up::{Scheduler, on_sandbox};

const FLEET: Fleet = Fleet { racks: 2, nodes_per_rack: 4 };
const GPUS_PER_NODE: usize = 8;
const PODS: &str = "/api/v1/namespaces/default/pods";
const GROUPS: &str = "/apis/scheduling.k8s.io/v1beta1/namespaces/default/podgroups";

struct Gang {
    name: &'static str,
    pods: usize,
    gpus: usize,
}

const GANGS: [Gang; 3] = [
    Gang { name: "train", pods: 3, gpus: 8 },
    Gang { name: "eval", pods: 5, gpus: 2 },
    Gang { name: "sweep", pods: 3, gpus: 8 },
];

pub(crate) async fn run(stop: CancellationToken) -> Result<()> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let tour = async |client: &Client, _: &str| stop.run_until_cancelled(tour(client)).await.unwrap_or(Ok(()));
    let data = DataDir::ensure(folder.path())?;
    on_sandbox(&data, data.store().await?, FLEET, Scheduler::new(&data, Default::default(), 2, Vec::new()).await?, tour)
        .await
}

async fn tour(client: &Client) -> Result<()> {
    println!("A sandbox of {} racks, each with {} nodes of {GPUS_PER_NODE} GPUs.\n", FLEET.racks, FLEET.nodes_per_rack);
    for gang in &GANGS {
        submit(client, gang).await?;
        let verdict = verdict(client, gang, |condition| !condition.is_null()).await?;
        println!("  {:<6} {} pods of {} GPUs in one rack: {verdict}", gang.name, gang.pods, gang.gpus);
    }
    draw(client).await?;

    let [first, .., last] = &GANGS;
    for index in 0..first.pods {
        let finished = json!({ "status": { "phase": "Succeeded" } });
        client.send(Request::merge(format!("{PODS}/{}-{index}/status", first.name), &finished)).await?;
    }
    let verdict = verdict(client, last, |condition| condition["status"] == "True").await?;
    println!("When {} has finished, {} is {verdict}.", first.name, last.name);
    draw(client).await?;
    println!("To try your own with kubectl, run: muster up");
    Ok(())
}

async fn submit(client: &Client, gang: &Gang) -> Result<()> {
    for index in 0..gang.pods {
        let container =
            json!({ "name": "main", "image": "example", "resources": { "limits": { GPU: gang.gpus.to_string() } } });
        let metadata = json!({ "name": format!("{}-{index}", gang.name), "labels": { POD_GROUP: gang.name } });
        let pod = json!({ "metadata": metadata, "spec": { "schedulerName": SCHEDULER, "containers": [container] } });
        client.send(Request::post(PODS, &pod)).await?;
    }
    let spec = json!({ "schedulingPolicy": { "gang": { "minCount": gang.pods } }, "schedulingConstraints": { "topology": [{ "key": RACK }] } });
    client.send(Request::post(GROUPS, &json!({ "metadata": { "name": gang.name }, "spec": spec }))).await?;
    Ok(())
}

/// What the gang's scheduled condition says, once it is `awaited`.
async fn verdict(client: &Client, gang: &Gang, awaited: impl Fn(&Value) -> bool) -> Result<String> {
    let poll = async {
        loop {
            let group: Value = client.call(Request::get(format!("{GROUPS}/{}", gang.name))).await?;
            match group.condition(GROUP_SCHEDULED) {
                condition if !awaited(condition) => tokio::time::sleep(Duration::from_millis(10)).await,
                condition if condition["status"] == "True" => return Ok("placed".into()),
                condition => return Ok(format!("waits, and holds nothing\n         {}", condition["message"])),
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(30), poll).await.with_context(|| format!("no verdict on {}", gang.name))?
}

/// A line for each rack, a box for each node, and for each GPU the initial of the gang that uses it.
async fn draw(client: &Client) -> Result<()> {
    let running = "fieldSelector=status.phase!%3DSucceeded";
    let pods: Value = client.call(Request::get(format!("{PODS}?{running}"))).await?;
    let nodes: Value = client.call(Request::get("/api/v1/nodes")).await?;
    let mut racks: BTreeMap<&str, String> = BTreeMap::new();
    for node in nodes["items"].items() {
        let here = pods["items"].items().iter().filter(|pod| pod["spec"]["nodeName"] == node["metadata"]["name"]);
        let gangs = here.filter_map(|pod| GANGS.iter().find(|gang| pod["metadata"]["labels"][POD_GROUP] == gang.name));
        let used: String = gangs.map(|gang| gang.name[..1].repeat(gang.gpus)).collect();
        *racks.entry(node["metadata"]["labels"][RACK].text()).or_default() += &format!(" [{used:·<GPUS_PER_NODE$}]");
    }
    println!();
    racks.iter().for_each(|(rack, nodes)| println!("  rack {rack}{nodes}"));
    println!();
    Ok(())
}
