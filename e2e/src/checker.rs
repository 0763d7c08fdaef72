//! Judges a cluster from its objects alone. It shares no code with the scheduler, and is written to be obviously
//! right, not fast.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::Lenient;

type Amounts = BTreeMap<String, f64>;

/// Every node that is overfull, and every gang that is partial or split, given the three lists.
pub fn faults(nodes: &Value, pods: &Value, groups: &Value) -> Vec<String> {
    let (nodes, pods) = (nodes["items"].items(), pods["items"].items());
    let is_running = |pod: &&Value| {
        !pod["spec"]["nodeName"].is_null() && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
    };
    let mut faults = Vec::new();

    let mut used: BTreeMap<&str, Amounts> = BTreeMap::new();
    for pod in pods.iter().filter(is_running) {
        add(used.entry(pod["spec"]["nodeName"].text()).or_default(), &requests(&pod["spec"]));
    }
    for node in nodes {
        let (name, allocatable) = (node["metadata"]["name"].text(), amounts(&node["status"]["allocatable"]));
        for (resource, amount) in used.get(name).into_iter().flatten() {
            if *amount > allocatable.get(resource).unwrap_or(&0.0) + 1e-6 {
                faults.push(format!("node {name} is overfull: {amount} of {resource}"));
            }
        }
    }

    for group in groups["items"].items() {
        let (metadata, name) = (&group["metadata"], group["metadata"]["name"].text());
        let members = pods.iter().filter(|pod| {
            pod["metadata"]["namespace"] == metadata["namespace"]
                && pod["metadata"]["labels"]["muster.sh/pod-group"] == name
        });
        let running: Vec<_> = members.clone().filter(is_running).collect();
        let ever_bound = members.filter(|pod| !pod["spec"]["nodeName"].is_null()).count() as u64;
        let deleted = metadata["annotations"]["muster.sh/succeeded"].text().parse().unwrap_or(0);
        if !running.is_empty()
            && group["spec"]["schedulingPolicy"]["gang"]["minCount"].as_u64() > Some(ever_bound + deleted)
        {
            faults.push(format!("gang {name} is partial: {} running", running.len()));
        }
        if let Some(key) = group["spec"]["schedulingConstraints"]["topology"][0]["key"].as_str() {
            let node_of = |pod: &Value| nodes.iter().find(|node| node["metadata"]["name"] == pod["spec"]["nodeName"]);
            let domains: BTreeSet<_> =
                running.iter().map(|pod| node_of(pod)?["metadata"]["labels"][key].as_str()).collect();
            if domains.len() > 1 || domains.contains(&None) {
                faults.push(format!("gang {name} is split: {domains:?}"));
            }
        }
    }
    faults
}

fn requests(spec: &Value) -> Amounts {
    let of = |container: &Value| amounts(&container["resources"]["requests"]);
    let mut moments = Vec::new();
    let mut lasting = Amounts::new();
    for container in spec["initContainers"].items() {
        let mut moment = lasting.clone();
        add(&mut moment, &of(container));
        if container["restartPolicy"] == "Always" {
            lasting = moment.clone();
        }
        moments.push(moment);
    }
    spec["containers"].items().iter().for_each(|container| add(&mut lasting, &of(container)));
    for (resource, amount) in moments.into_iter().flatten() {
        lasting.entry(resource).and_modify(|most| *most = most.max(amount)).or_insert(amount);
    }
    lasting.extend(of(spec));
    add(&mut lasting, &amounts(&spec["overhead"]));
    lasting.insert("pods".into(), 1.0);
    lasting
}

fn add(total: &mut Amounts, more: &Amounts) {
    more.iter().for_each(|(resource, amount)| *total.entry(resource.clone()).or_default() += amount);
}

fn amounts(list: &Value) -> Amounts {
    let number = |text: &str| {
        let (digits, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let scale = match suffix {
            "m" => 1e-3,
            "" => 1.0,
            _ => f64::powi(
                if suffix.ends_with('i') { 1024.0 } else { 1000.0 },
                1 + "KMGT".find(&suffix[..1].to_uppercase()).unwrap() as i32,
            ),
        };
        digits.parse::<f64>().unwrap() * scale
    };
    list.as_object().into_iter().flatten().map(|(resource, amount)| (resource.clone(), number(amount.text()))).collect()
}
