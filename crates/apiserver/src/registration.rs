//! Tells a cluster to send requests here, with an APIService for each version and, unless there is one, a Service.
//!
//! An APIService is ours if it names our store, which replicas share. The Service is ours if Muster made it and no
//! APIService but ours leads to it. Nothing else is ever changed or deleted.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_api::Kind;
use muster_api::meta::Lenient;
use muster_api::names::{APP_NAME, MUSTER_GROUP, NAMESPACE, SCHEDULER, SCHEDULING_GROUP};
use muster_client::{Client, Request, segment};
use muster_store::{Revision, Store};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::discovery::{GroupVersion, version_priority};

const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const STORE: &str = "muster.sh/store";
/// How far the store had got when a server last registered.
const REVISION: &str = "muster.sh/revision";
/// How long the cluster gets to reach this server.
const PATIENCE: Duration = Duration::from_secs(30);

/// Why a cluster does not send requests here.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot register with the cluster: {0}")]
    Cluster(#[from] muster_client::Error),
    #[error(
        "the APIService {0} belongs to another store than this one. If the store has been lost, put a backup in its \
         place with `muster restore`, or run `muster unregister` to start empty. If another Muster installation holds \
         it, stop that"
    )]
    Taken(String),
    #[error(
        "another Muster installation holds the Service {service}, for the APIService {api_service}; stop it, \
         or run `muster apiserver` with another --service, \
         or if it is gone run `muster unregister`"
    )]
    ServiceTaken { service: String, api_service: String },
    #[error(
        "this is an earlier copy of the store that the APIService {0} belongs to. Use the later one, or put a backup \
         here with `muster restore --replace`"
    )]
    Outdated(String),
    #[error(transparent)]
    Store(#[from] muster_store::WriteError),
    #[error("Muster did not make the Service {0}; delete it, or run `muster apiserver` with another --service")]
    ForeignService(String),
    #[error("the cluster did not reach this server within {PATIENCE:?}: {0}")]
    Unreachable(String),
}

/// How the cluster reaches this server.
pub struct Endpoint {
    /// The Service's name.
    pub service: String,
    /// This server's host name, as kube-apiserver resolves it. Unset if the Service is not Muster's to make.
    pub host: Option<String>,
    /// The Service's port.
    pub port: u16,
    /// The identity of the store.
    pub store: String,
    /// A ClusterRole whose deletion is to take the registration with it.
    pub owner: Option<String>,
}

impl Endpoint {
    /// The name that the cluster expects in this server's certificate.
    pub fn certificate_name(&self) -> String {
        format!("{}.{NAMESPACE}.svc", self.service)
    }

    fn owns(&self, api_service: &Value) -> bool {
        api_service["metadata"]["annotations"][STORE] == self.store
    }

    /// Fails unless the Service, which may not exist, is ours to make, change and delete.
    fn check_service(&self, service: Option<&Value>, api_services: &[Value]) -> Result<(), Error> {
        let name = format!("{NAMESPACE}/{}", self.service);
        let made_by_muster =
            |it: &Value| it["spec"]["type"] == "ExternalName" && it["metadata"]["labels"][APP_NAME] == "muster";
        if !service.is_none_or(made_by_muster) {
            return Err(Error::ForeignService(name));
        }
        let is_service = |it: &Value| it["namespace"] == NAMESPACE && it["name"] == self.service;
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
    revision: Revision,
    owner: Option<Value>,
    versions: Vec<(&'static str, &'static str)>,
}

impl Registration {
    /// Takes out of `kinds` the versions that the cluster already serves by other means. Changes nothing there.
    pub async fn plan(
        client: &Client,
        endpoint: Endpoint,
        store: &Store,
        kinds: &mut Vec<Kind>,
    ) -> Result<Self, Error> {
        let existing: Value = client.call(Request::get(API_SERVICES)).await?;
        store.catch_up().await?;
        let owner = match &endpoint.owner {
            Some(name) => {
                Some(client.call::<Value>(Request::get(format!("/apis/{RBAC}/clusterroles/{}", segment(name)))).await?)
            }
            None => None,
        };
        let revision = store.revision();
        let mut registration = Self { client: client.clone(), endpoint, revision, owner, versions: Vec::new() };
        for GroupVersion { group, version, .. } in GroupVersion::all(kinds) {
            let name = format!("{version}.{group}");
            match existing["items"].items().iter().find(|it| it["metadata"]["name"] == name) {
                Some(other) if !registration.endpoint.owns(other) && group == MUSTER_GROUP => {
                    return Err(Error::Taken(name));
                }
                Some(other) if !registration.endpoint.owns(other) => {
                    tracing::info!("the cluster serves {group}/{version} itself")
                }
                Some(own) if own["metadata"]["annotations"][REVISION].text().parse().ok() > Some(revision) => {
                    return Err(Error::Outdated(name));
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

    /// Registers this server, whose certificate this authority has signed. Returns once requests get through.
    pub async fn register(&self, authority: &str) -> Result<(), Error> {
        let Endpoint { service, host, port, store, .. } = &self.endpoint;
        if let Some(host) = host {
            if self.client.find::<Value>(&format!("/api/v1/namespaces/{NAMESPACE}")).await?.is_none() {
                self.ensure("/api/v1/namespaces", NAMESPACE, json!({ "apiVersion": "v1", "kind": "Namespace" }), None)
                    .await?;
            }
            let spec = json!({ "type": "ExternalName", "externalName": host });
            let object = json!({ "apiVersion": "v1", "kind": "Service", "spec": spec });
            self.ensure(&services(), service, object, self.own_service().await?).await?;
        }
        let register = async |(group, version): &(&str, &str)| {
            // The cluster ranks a group by its highest entry, and its own for this one is 16600.
            let group_priority = if *group == SCHEDULING_GROUP { 16_600 } else { 1000 };
            let spec = json!({
                "group": group, "version": version, "caBundle": BASE64_STANDARD.encode(authority),
                "service": { "namespace": NAMESPACE, "name": service, "port": port },
                "groupPriorityMinimum": group_priority, "versionPriority": version_priority(version),
            });
            let name = format!("{version}.{group}");
            let existing = self.client.find::<Value>(&format!("{API_SERVICES}/{name}")).await?;
            if existing.as_ref().is_some_and(|it| !self.endpoint.owns(it)) {
                return Err(Error::Taken(name));
            }
            let object = json!({
                "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService",
                "metadata": { "annotations": { STORE: store, REVISION: self.revision.to_string() } }, "spec": spec,
            });
            self.ensure(API_SERVICES, &name, object, existing).await?;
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

    /// Has the cluster trust another authority. What has been unregistered stays so.
    pub async fn retrust(&self, authority: &str) -> Result<(), Error> {
        for (path, found) in self.own_api_services().await? {
            let spec = json!({ "caBundle": BASE64_STANDARD.encode(authority) });
            let patch = json!({ "metadata": { "uid": found["metadata"]["uid"] }, "spec": spec });
            self.client.send(Request::merge(path, &patch)).await?;
        }
        Ok(())
    }

    /// What marks an object as part of the registration.
    pub fn metadata(&self) -> Value {
        let owner = self.owner.as_ref().map(|role| {
            let (name, uid) = (&role["metadata"]["name"], &role["metadata"]["uid"]);
            json!([{ "apiVersion": RBAC, "kind": "ClusterRole", "name": name, "uid": uid }])
        });
        let mut metadata = json!({ "labels": { APP_NAME: SCHEDULER } });
        metadata.set("ownerReferences", owner.into());
        metadata
    }

    /// Whether this is the server of the cluster's Muster installation, and not one that only adds some kinds.
    pub fn is_principal(&self) -> bool {
        self.versions.iter().any(|(group, _)| *group == MUSTER_GROUP)
    }

    /// How a webhook configuration reaches a path of this server.
    pub fn client_config(&self, path: &str, authority: &str) -> Value {
        let Endpoint { service, port, .. } = &self.endpoint;
        let service = json!({ "namespace": NAMESPACE, "name": service, "port": port, "path": path });
        json!({ "service": service, "caBundle": BASE64_STANDARD.encode(authority) })
    }

    /// Removes the APIServices, and then their Service.
    pub async fn unregister(&self) -> Result<(), Error> {
        for (_, found) in self.own_api_services().await? {
            remove(&self.client, API_SERVICES, &found).await?;
        }
        let service = match self.own_service().await {
            Err(Error::ServiceTaken { .. } | Error::ForeignService(_)) => None,
            service => service?,
        };
        match service.filter(|it| it["spec"]["externalName"].as_str() == self.endpoint.host.as_deref()) {
            Some(service) => remove(&self.client, &services(), &service).await,
            None => Ok(()),
        }
    }

    /// Those that exist, with their paths.
    async fn own_api_services(&self) -> Result<Vec<(String, Value)>, Error> {
        let mut own = Vec::new();
        for path in self.versions.iter().map(|(group, version)| format!("{API_SERVICES}/{version}.{group}")) {
            own.extend(self.client.find(&path).await?.filter(|it| self.endpoint.owns(it)).map(|it| (path, it)));
        }
        Ok(own)
    }

    /// The Service that Muster makes, if it exists. Fails if it is not ours.
    async fn own_service(&self) -> Result<Option<Value>, Error> {
        let service = match self.endpoint.host {
            Some(_) => self.client.find::<Value>(&format!("{}/{}", services(), self.endpoint.service)).await?,
            None => None,
        };
        let api_services: Value = self.client.call(Request::get(API_SERVICES)).await?;
        self.endpoint.check_service(service.as_ref(), api_services["items"].items())?;
        Ok(service)
    }

    /// By server-side apply, since RBAC can then name the objects that may be created.
    async fn ensure(
        &self,
        collection: &str,
        name: &str,
        mut object: Value,
        existing: Option<Value>,
    ) -> Result<(), Error> {
        let metadata = &mut object["metadata"];
        json_patch::merge(metadata, &self.metadata());
        metadata["name"] = name.into();
        metadata.set("uid", existing.unwrap_or_default()["metadata"]["uid"].take());
        self.client.send(Request::apply(&format!("{collection}/{name}"), &object)).await?;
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

/// Removes the APIServices of any Muster installation, and returns their names.
pub async fn unregister_all(client: &Client) -> Result<Vec<String>, Error> {
    let list: Value =
        client.call(Request::get(format!("{API_SERVICES}?labelSelector={APP_NAME}%3D{SCHEDULER}"))).await?;
    let mut removed = Vec::new();
    for found in list["items"].items() {
        remove(client, API_SERVICES, found).await?;
        removed.push(found["metadata"]["name"].text().into());
    }
    Ok(removed)
}

fn services() -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/services")
}

async fn remove(client: &Client, collection: &str, found: &Value) -> Result<(), Error> {
    let path = format!("{collection}/{}", found["metadata"]["name"].text());
    client.send(Request::delete(path, found["metadata"]["uid"].as_str())).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks the Service `muster`, given the store of each APIService and the Service that it leads to.
    fn check(service: Option<&Value>, api_services: &[(&str, &str)]) -> Result<(), Error> {
        let api_service = |(store, name): &(&str, &str)| {
            let metadata = json!({ "name": "v1beta1.scheduling.k8s.io", "annotations": { STORE: store } });
            json!({ "metadata": metadata, "spec": { "service": { "namespace": NAMESPACE, "name": name } } })
        };
        let api_services: Vec<_> = api_services.iter().map(api_service).collect();
        Endpoint { service: "muster".into(), host: None, port: 1, store: "ours".into(), owner: None }
            .check_service(service, &api_services)
    }

    #[test]
    fn the_service_is_ours_unless_another_made_it_or_depends_on_it() {
        let made = json!({ "metadata": { "labels": { APP_NAME: "muster" } }, "spec": { "type": "ExternalName" } });
        for service in [None, Some(&made)] {
            assert!(check(service, &[]).is_ok());
            assert!(check(service, &[("ours", "muster"), ("theirs", "native")]).is_ok());
            let error = check(service, &[("theirs", "muster")]).unwrap_err().to_string();
            assert!(
                error.contains("Service muster-system/muster, for the APIService v1beta1.scheduling.k8s.io"),
                "{error}"
            );
        }
        let unlabelled = json!({ "spec": { "type": "ExternalName" } });
        assert!(matches!(check(Some(&unlabelled), &[]), Err(Error::ForeignService(_))));
    }
}
