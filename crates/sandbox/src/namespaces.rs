//! The namespace controller: a deleted namespace goes once all that was in it has.

use std::time::Duration;

use muster_api::meta::Lenient;
use muster_client::{Client, Error, Request, segment};
use serde_json::{Value, json};

use crate::kinds::{NAMESPACE_FINALIZER, kinds};

pub(crate) async fn run(client: &Client) {
    let namespaced = kinds().into_iter().filter(|kind| kind.namespaced);
    let collections: Vec<_> = namespaced.map(|kind| (kind.api_version(&kind.versions[0]), kind.plural)).collect();
    loop {
        if let Err(error) = sweep(client, &collections).await {
            tracing::debug!(%error, "cannot empty a namespace; retrying");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn sweep(client: &Client, collections: &[(String, &str)]) -> Result<(), Error> {
    let namespaces: Value = client.call(Request::get("/api/v1/namespaces")).await?;
    for namespace in namespaces["items"].items().iter().filter(|it| !it["metadata"]["deletionTimestamp"].is_null()) {
        let (name, mut empty) = (segment(namespace["metadata"]["name"].text()).to_string(), true);
        let path = format!("/api/v1/namespaces/{name}");
        client.send(Request::merge(format!("{path}/status"), &json!({ "status": { "phase": "Terminating" } }))).await?;
        for (api_version, plural) in collections {
            let root = if api_version == "v1" { "api" } else { "apis" };
            let found: Value =
                client.call(Request::delete(format!("/{root}/{api_version}/namespaces/{name}/{plural}"), None)).await?;
            empty &= found["items"].items().is_empty();
        }
        if empty {
            let patch = json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [NAMESPACE_FINALIZER] } });
            client.send(Request::strategic(path, &patch)).await?;
        }
    }
    Ok(())
}
