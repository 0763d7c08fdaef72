//! A cluster in a process: Kubernetes' core kinds on Muster's own API server, with a simulated GPU fleet.
//!
//! To the dispatcher it is only another API server. Its nodes have no addresses, and its pods run nothing.

mod fleet;
mod jobs;
mod kinds;
mod kubelet;
mod namespaces;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_client::{Client, GATEWAY_EXTENSION};
use serde_json::json;

pub use crate::fleet::{Fleet, populate};
pub use crate::kinds::kinds;
pub use crate::kubelet::{EXIT_CODE, RUN_FOR};

/// Plays the kubelets and the controllers of Jobs and namespaces until the future is dropped.
pub async fn simulate(client: Client) {
    tokio::join!(kubelet::run(&client), jobs::run(&client), namespaces::run(&client));
}

/// A kubeconfig for a sandbox, given the address and the certificate authority of its API server and of its gateway.
pub fn kubeconfig([server, authority]: [&str; 2], gateway: [&str; 2], token: &str) -> String {
    let extension =
        json!({ "name": GATEWAY_EXTENSION, "extension": { "address": gateway[0], "authority": gateway[1] } });
    let name = "muster-sandbox";
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{ "name": name, "cluster": { "server": server, "certificate-authority-data": BASE64_STANDARD.encode(authority), "extensions": [extension] } }],
        "users": [{ "name": name, "user": { "token": token } }],
        "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
    });
    format!("{config:#}\n")
}
