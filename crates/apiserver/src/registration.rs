//! Tells a cluster to send requests here, with an ExternalName Service and an APIService for each version.
//!
//! An APIService is ours if it trusts our certificate authority. No other is ever changed or deleted.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::Kind;
use muster_api::meta::Lenient;
use muster_api::names::{MUSTER_GROUP, SCHEDULING_GROUP};
use muster_client::{Client, Request};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::discovery::{GroupVersion, version_priority};

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
/// How long the cluster gets to reach this server.
const PATIENCE: Duration = Duration::from_secs(30);

/// Why a cluster does not send requests here.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot register with the cluster: {0}")]
    Cluster(#[from] muster_client::Error),
    #[error(
        "another Muster installation holds the APIService {0}; stop it, or start from its data folder, \
         or if it is gone delete the APIServices labelled app.kubernetes.io/name=muster"
    )]
    Taken(String),
    #[error("the cluster did not reach this server within {PATIENCE:?}: {0}")]
    Unreachable(String),
}

/// How the cluster reaches this server.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// The Service's namespace, which is created if need be.
    pub namespace: String,
    /// The Service's name.
    pub service: String,
    /// This server's host name, as kube-apiserver resolves it.
    pub host: String,
    /// This server's port.
    pub port: u16,
    /// The authority that signed this server's certificate, in PEM.
    pub authority: String,
}

impl Endpoint {
    /// The name that the cluster expects in this server's certificate.
    pub fn certificate_name(&self) -> String {
        format!("{}.{}.svc", self.service, self.namespace)
    }
}

/// The API versions that are this server's to register.
pub struct Registration {
    client: Client,
    endpoint: Endpoint,
    versions: Vec<(&'static str, &'static str)>,
}

impl Registration {
    /// Takes out of `kinds` the versions that the cluster already serves by other means. Changes nothing there.
    pub async fn plan(client: &Client, endpoint: Endpoint, kinds: &mut Vec<Kind>) -> Result<Self, Error> {
        let mut registration = Self { client: client.clone(), endpoint, versions: Vec::new() };
        let existing: Value = client.call(Request::get(API_SERVICES)).await?;
        for GroupVersion { group, version, .. } in GroupVersion::all(kinds) {
            let name = format!("{version}.{group}");
            match existing["items"].items().iter().find(|it| it["metadata"]["name"] == name) {
                Some(other) if !registration.owns(other) && group == MUSTER_GROUP => return Err(Error::Taken(name)),
                Some(other) if !registration.owns(other) => {
                    tracing::info!("the cluster serves {group}/{version} itself")
                }
                _ => registration.versions.push((group, version)),
            }
        }
        for kind in kinds.iter_mut() {
            kind.versions.retain(|version| registration.versions.contains(&(kind.group, version.name)));
        }
        kinds.retain(|kind| !kind.versions.is_empty());
        Ok(registration)
    }

    /// Registers, and returns once requests get through.
    pub async fn register(&self) -> Result<(), Error> {
        let Endpoint { namespace, service, host, port, authority } = &self.endpoint;
        if self.client.find::<Value>(&format!("/api/v1/namespaces/{namespace}")).await?.is_none() {
            self.client
                .send(Request::post("/api/v1/namespaces", &json!({ "metadata": { "name": namespace } })))
                .await?;
        }
        let spec = json!({ "type": "ExternalName", "externalName": host });
        self.ensure(&self.services(), service, spec, |it| it["spec"]["type"] == "ExternalName").await?;
        let register = async |(group, version): &(&str, &str)| {
            // The cluster ranks a group by its highest entry, and its own for this one is 16600.
            let group_priority = if *group == SCHEDULING_GROUP { 16_600 } else { 1000 };
            let spec = json!({
                "group": group, "version": version, "caBundle": BASE64_STANDARD.encode(authority),
                "service": { "namespace": namespace, "name": service, "port": port },
                "groupPriorityMinimum": group_priority, "versionPriority": version_priority(version),
            });
            self.ensure(API_SERVICES, &format!("{version}.{group}"), spec, |it| self.owns(it)).await?;
            self.await_traffic(group, version).await
        };
        // A dispatcher takes Muster's own group as the sign that the others are there.
        let (own, others): (Vec<_>, Vec<_>) = self.versions.iter().partition(|(group, _)| *group == MUSTER_GROUP);
        for versions in [others, own] {
            let registrations: Vec<_> = versions.into_iter().map(&register).collect();
            futures::future::try_join_all(registrations).await?;
        }
        Ok(())
    }

    /// Removes the APIServices, and then their Service.
    pub async fn unregister(&self) -> Result<(), Error> {
        for (group, version) in &self.versions {
            self.remove(&format!("{API_SERVICES}/{version}.{group}"), |it| self.owns(it)).await?;
        }
        self.remove(&format!("{}/{}", self.services(), self.endpoint.service), |it| {
            it["spec"]["externalName"] == self.endpoint.host
        })
        .await
    }

    fn services(&self) -> String {
        format!("/api/v1/namespaces/{}/services", self.endpoint.namespace)
    }

    fn owns(&self, api_service: &Value) -> bool {
        api_service["spec"]["caBundle"] == BASE64_STANDARD.encode(&self.endpoint.authority)
    }

    async fn ensure(
        &self,
        collection: &str,
        name: &str,
        spec: Value,
        is_ours: impl Fn(&Value) -> bool,
    ) -> Result<(), Error> {
        let path = format!("{collection}/{name}");
        let mut object =
            json!({ "metadata": { "name": name, "labels": { "app.kubernetes.io/name": "muster" } }, "spec": spec });
        let request = match self.client.find::<Value>(&path).await? {
            None => Request::post(collection, &object),
            Some(existing) if is_ours(&existing) => {
                object["metadata"]["uid"] = existing["metadata"]["uid"].clone();
                Request::merge(path, &object)
            }
            Some(_) => return Err(Error::Taken(name.into())),
        };
        self.client.send(request).await?;
        Ok(())
    }

    async fn remove(&self, path: &str, is_ours: impl Fn(&Value) -> bool) -> Result<(), Error> {
        if let Some(existing) = self.client.find::<Value>(path).await?.filter(is_ours) {
            self.client.send(Request::delete(path, existing["metadata"]["uid"].as_str())).await?;
        }
        Ok(())
    }

    async fn await_traffic(&self, group: &str, version: &str) -> Result<(), Error> {
        let deadline = Instant::now() + PATIENCE;
        let probe = async {
            while self.client.send(Request::get(format!("/apis/{group}/{version}"))).await.is_err() {
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        if tokio::time::timeout_at(deadline, probe).await.is_ok() {
            return Ok(());
        }
        let api_service: Value = self.client.call(Request::get(format!("{API_SERVICES}/{version}.{group}"))).await?;
        Err(Error::Unreachable(api_service.condition("Available")["message"].text().into()))
    }
}
