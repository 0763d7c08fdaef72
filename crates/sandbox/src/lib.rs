//! A cluster in a process: Kubernetes' core kinds on Muster's own API server, with a simulated GPU fleet.
//!
//! To the dispatcher it is only another API server. Its nodes have no addresses, and its pods run nothing.

mod fleet;
mod kinds;
mod kubelet;
mod namespaces;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_client::Client;
use serde_json::json;

pub use crate::fleet::{Fleet, GPU, RACK, ZONE, populate};
pub use crate::kinds::kinds;
pub use crate::kubelet::{EXIT_CODE, RUN_FOR};

/// Plays the kubelets and the namespace controller until the future is dropped.
pub async fn simulate(client: Client) {
    tokio::join!(kubelet::run(&client), namespaces::run(&client));
}

/// A kubeconfig for the sandbox at `server`, whose certificate `authority` signed.
pub fn kubeconfig(server: &str, authority: &str, token: &str) -> String {
    let name = "muster-sandbox";
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{ "name": name, "cluster": { "server": server, "certificate-authority-data": BASE64_STANDARD.encode(authority) } }],
        "users": [{ "name": name, "user": { "token": token } }],
        "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
    });
    format!("{config:#}\n")
}
