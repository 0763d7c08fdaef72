//! Tells a cluster to send requests here, with an ExternalName Service and an APIService for each version.
//!
//! An APIService is ours if it trusts our certificate authority. The Service is ours if Muster made it and no
//! APIService but ours leads to it. Nothing else is ever changed or deleted.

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
const NAME_LABEL: &str = "app.kubernetes.io/name";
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
    #[error(
        "another Muster installation holds the Service {service}, for the APIService {api_service}; stop it, \
         or run `muster apiserver` with another --service, \
         or if it is gone delete the APIServices labelled app.kubernetes.io/name=muster"
    )]
    ServiceTaken { service: String, api_service: String },
    #[error("Muster did not make the Service {0}; delete it, or run `muster apiserver` with another --service")]
    ForeignService(String),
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

    fn owns(&self, api_service: &Value) -> bool {
        api_service["spec"]["caBundle"] == BASE64_STANDARD.encode(&self.authority)
    }

    /// Fails unless the Service, which may not exist, is ours to make, change and delete.
    fn check_service(&self, service: Option<&Value>, api_services: &[Value]) -> Result<(), Error> {
        let name = format!("{}/{}", self.namespace, self.service);
        let made_by_muster =
            |it: &Value| it["spec"]["type"] == "ExternalName" && it["metadata"]["labels"][NAME_LABEL] == "muster";
        if !service.is_none_or(made_by_muster) {
            return Err(Error::ForeignService(name));
        }
        let is_service = |it: &Value| it["namespace"] == self.namespace && it["name"] == self.service;
        match api_services.iter().find(|it| is_service(&it["spec"]["service"]) && !self.owns(it)) {
            Some(other) => {
                Err(Error::ServiceTaken { service: name, api_service: other["metadata"]["name"].text().into() })
            }
            None => Ok(()),
        }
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
                Some(other) if !registration.endpoint.owns(other) && group == MUSTER_GROUP => {
                    return Err(Error::Taken(name));
                }
                Some(other) if !registration.endpoint.owns(other) => {
                    tracing::info!("the cluster serves {group}/{version} itself")
                }
                _ => registration.versions.push((group, version)),
            }
        }
        registration.own_service().await?;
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
        self.ensure(&self.services(), service, spec, self.own_service().await?).await?;
        let register = async |(group, version): &(&str, &str)| {
            // The cluster ranks a group by its highest entry, and its own for this one is 16600.
            let group_priority = if *group == SCHEDULING_GROUP { 16_600 } else { 1000 };
            let spec = json!({
                "group": group, "version": version, "caBundle": BASE64_STANDARD.encode(authority),
                "service": { "namespace": namespace, "name": service, "port": port },
                "groupPriorityMinimum": group_priority, "versionPriority": version_priority(version),
            });
            let name = format!("{version}.{group}");
            let existing = self.client.find::<Value>(&format!("{API_SERVICES}/{name}")).await?;
            if existing.as_ref().is_some_and(|it| !self.endpoint.owns(it)) {
                return Err(Error::Taken(name));
            }
            self.ensure(API_SERVICES, &name, spec, existing).await?;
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

    /// Whether this is the server of the cluster's Muster installation, and not one that only adds some kinds.
    pub fn is_principal(&self) -> bool {
        self.versions.iter().any(|(group, _)| *group == MUSTER_GROUP)
    }

    /// How a webhook configuration reaches a path of this server.
    pub fn client_config(&self, path: &str) -> Value {
        let Endpoint { namespace, service, port, authority, .. } = &self.endpoint;
        let service = json!({ "namespace": namespace, "name": service, "port": port, "path": path });
        json!({ "service": service, "caBundle": BASE64_STANDARD.encode(authority) })
    }

    /// Removes the APIServices, and then their Service.
    pub async fn unregister(&self) -> Result<(), Error> {
        for (group, version) in &self.versions {
            let existing = self.client.find::<Value>(&format!("{API_SERVICES}/{version}.{group}")).await?;
            self.remove(API_SERVICES, existing.filter(|it| self.endpoint.owns(it))).await?;
        }
        let service = match self.own_service().await {
            Err(Error::ServiceTaken { .. } | Error::ForeignService(_)) => None,
            service => service?,
        };
        self.remove(&self.services(), service.filter(|it| it["spec"]["externalName"] == self.endpoint.host)).await
    }

    fn services(&self) -> String {
        format!("/api/v1/namespaces/{}/services", self.endpoint.namespace)
    }

    /// The Service as it is now, if it exists. Fails if it is not ours.
    async fn own_service(&self) -> Result<Option<Value>, Error> {
        let service = self.client.find::<Value>(&format!("{}/{}", self.services(), self.endpoint.service)).await?;
        let api_services: Value = self.client.call(Request::get(API_SERVICES)).await?;
        self.endpoint.check_service(service.as_ref(), api_services["items"].items())?;
        Ok(service)
    }

    async fn ensure(&self, collection: &str, name: &str, spec: Value, existing: Option<Value>) -> Result<(), Error> {
        let mut object = json!({ "metadata": { "name": name, "labels": { NAME_LABEL: "muster" } }, "spec": spec });
        let request = match existing {
            None => Request::post(collection, &object),
            Some(existing) => {
                object["metadata"]["uid"] = existing["metadata"]["uid"].clone();
                Request::merge(format!("{collection}/{name}"), &object)
            }
        };
        self.client.send(request).await?;
        Ok(())
    }

    async fn remove(&self, collection: &str, existing: Option<Value>) -> Result<(), Error> {
        if let Some(existing) = existing {
            let path = format!("{collection}/{}", existing["metadata"]["name"].text());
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks the Service `muster`, given the authority of each APIService and the Service that it leads to.
    fn check(service: Option<&Value>, api_services: &[(&str, &str)]) -> Result<(), Error> {
        let [namespace, name, host, authority] = ["system", "muster", "localhost", "ours"].map(String::from);
        let api_service = |(authority, name): &(&str, &str)| {
            let service = json!({ "namespace": namespace, "name": name });
            let spec = json!({ "caBundle": BASE64_STANDARD.encode(authority), "service": service });
            json!({ "metadata": { "name": "v1beta1.scheduling.k8s.io" }, "spec": spec })
        };
        let api_services: Vec<_> = api_services.iter().map(api_service).collect();
        Endpoint { namespace, service: name, host, port: 1, authority }.check_service(service, &api_services)
    }

    #[test]
    fn the_service_is_ours_unless_another_made_it_or_depends_on_it() {
        let made = json!({ "metadata": { "labels": { NAME_LABEL: "muster" } }, "spec": { "type": "ExternalName" } });
        for service in [None, Some(&made)] {
            assert!(check(service, &[]).is_ok());
            assert!(check(service, &[("ours", "muster"), ("theirs", "native")]).is_ok());
            let error = check(service, &[("theirs", "muster")]).unwrap_err().to_string();
            assert!(error.contains("Service system/muster, for the APIService v1beta1.scheduling.k8s.io"), "{error}");
        }
        let unlabelled = json!({ "spec": { "type": "ExternalName" } });
        assert!(matches!(check(Some(&unlabelled), &[]), Err(Error::ForeignService(_))));
    }
}
