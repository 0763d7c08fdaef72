//! What the Helm chart's Jobs do.

use std::time::SystemTime;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::meta::Lenient;
use muster_api::names::{APP_NAME, NAMESPACE, SCHEDULER};
use muster_client::{Client, Request};
use muster_pki::{Authorities, Credentials, DISPATCHER_NAME, GATEWAY_NAME};
use serde_json::{Value, json};

use crate::cli;
use crate::roles::connect;

const AUTHORITIES: &str = "muster-authorities";
const KEYS: &str = "authorities.pem";

pub(crate) async fn certificates(args: cli::Certificates) -> Result<()> {
    let client = connect(&args.cluster.kubeconfig).await?;
    let found: Value = client.find(&secret_path(AUTHORITIES)).await?.unwrap_or_default();
    let stored = String::from_utf8(BASE64_STANDARD.decode(found["data"][KEYS].text())?)?;
    let mut authorities = Authorities::from_pem(&stored)
        .with_context(|| format!("the Secret {AUTHORITIES} is damaged; delete it to start with a new authority"))?;
    let signer = authorities.rotate(SystemTime::now())?;

    let gateway = format!("muster-gateway.{NAMESPACE}.svc");
    let gateway_names = [&*gateway, "localhost", "127.0.0.1"].into_iter().chain(args.advertise.iter().map(|it| &**it));
    let issued = [
        ("muster-apiserver-tls", signer.server(&[&format!("{}.{NAMESPACE}.svc", cli::SERVICE)])?),
        ("muster-dispatcher-tls", signer.server(&[DISPATCHER_NAME])?),
        ("muster-gateway-tls", signer.server(&Vec::from_iter(gateway_names))?),
        ("muster-gateway-client-tls", signer.client(GATEWAY_NAME)?),
        ("muster-shard-tls", signer.client("shard")?),
    ];
    let unchanged = json!({ "metadata": { "resourceVersion": found["metadata"]["resourceVersion"].text() } });
    save(&client, AUTHORITIES, unchanged, [(KEYS, authorities.to_pem())]).await?;
    for (name, Credentials { authority, certificate, key }) in issued {
        let files = Credentials::FILES.into_iter().zip([authority, certificate, key]);
        save(&client, name, json!({ "type": "kubernetes.io/tls" }), files).await?;
        println!("secret/{name} issued");
    }
    Ok(())
}

fn secret_path(name: &str) -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/secrets/{name}")
}

async fn save(
    client: &Client,
    name: &str,
    mut secret: Value,
    files: impl IntoIterator<Item = (&str, String)>,
) -> Result<()> {
    (secret["apiVersion"], secret["kind"]) = ("v1".into(), "Secret".into());
    secret["metadata"]["name"] = name.into();
    secret["metadata"]["labels"] = json!({ APP_NAME: SCHEDULER });
    secret["data"] = files.into_iter().map(|(file, text)| (file, BASE64_STANDARD.encode(text))).collect();
    let reply = client.send(Request::apply(&secret_path(name), &secret).metadata_only()).await;
    reply.map(drop).with_context(|| format!("cannot write the Secret {name}"))
}

pub(crate) async fn unregister(args: cli::Cluster) -> Result<()> {
    let client = connect(&args.kubeconfig).await?;
    muster_admission::unregister(&client, None).await.context("cannot remove the webhook")?;
    for name in muster_apiserver::registration::unregister_all(&client).await? {
        println!("apiservice/{name} removed");
    }
    Ok(())
}
