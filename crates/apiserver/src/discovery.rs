//! The documents that describe the API: discovery in both forms, OpenAPI and the version. Made once.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH, VARY};
use http::{HeaderMap, HeaderValue, StatusCode};
use muster_api::kind::{Status, api_version};
use muster_api::{Kind, Version};
use serde_json::{Value, json};

use crate::codec::JSON;
use crate::error::{ApiError, Result};
use crate::handler::{Response, header, respond};
use crate::openapi;
use crate::route::Verb;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// The kinds of one API group in one version.
pub(crate) struct GroupVersion<'a> {
    pub group: &'static str,
    pub version: &'static str,
    pub kinds: Vec<(&'a Kind, &'a Version)>,
}

impl<'a> GroupVersion<'a> {
    /// Each group's versions come in order of preference.
    pub(crate) fn all(kinds: &'a [Kind]) -> Vec<Self> {
        let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (kind, version) in kinds.iter().flat_map(|kind| kind.versions.iter().map(move |version| (kind, version))) {
            all.entry((kind.group, -version_priority(version.name), version.name)).or_default().push((kind, version));
        }
        all.into_iter().map(|((group, _, version), kinds)| Self { group, version, kinds }).collect()
    }

    pub(crate) fn name(&self) -> String {
        api_version(self.group, self.version)
    }

    pub(crate) fn path(&self) -> String {
        format!("/{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.name())
    }
}

/// The scale of an APIService's `versionPriority`, on which kube-apiserver gives its own `v1` 15.
pub(crate) fn version_priority(version: &str) -> i32 {
    let number = |stage: &str| version.split_once(stage).map(|(_, number)| number.parse().unwrap_or(1));
    number("alpha").or_else(|| number("beta").map(|number| 8 + number)).unwrap_or(15)
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    format!("{:016X}", hasher.finish())
}

struct Document {
    /// Served if the Accept header has all of these.
    asked_by: &'static [&'static str],
    content_type: &'static str,
    body: Bytes,
    etag: String,
}

/// Each path's forms, with plain JSON last.
#[derive(Default)]
pub(crate) struct Documents(HashMap<String, Vec<Document>>);

impl Documents {
    pub(crate) fn describing(kinds: &[Kind]) -> Self {
        let mut documents = Self::default();
        let all = GroupVersion::all(kinds);
        let (core, named) = all.split_at(all.partition_point(|it| it.group.is_empty()));
        let groups: Vec<_> = named.chunk_by(|a, b| a.group == b.group).collect();

        if !core.is_empty() {
            documents.add_aggregated("/api", &[core]);
            let versions: Vec<_> = core.iter().map(|it| it.version).collect();
            documents.add_json(
                "/api",
                &json!({ "kind": "APIVersions", "versions": versions, "serverAddressByClientCIDRs": [] }),
            );
        }
        documents.add_aggregated("/apis", &groups);
        let list: Vec<_> = groups.iter().map(|versions| group(versions)).collect();
        documents.add_json("/apis", &json!({ "kind": "APIGroupList", "apiVersion": "v1", "groups": list }));
        for versions in groups {
            documents.add_json(&format!("/apis/{}", versions[0].group), &group(versions));
        }

        let mut index = json!({});
        for it in &all {
            documents.add_json(&it.path(), &resource_list(it));
            let path = format!("/openapi/v3{}", it.path());
            let hash = documents.add_json(&path, &openapi::v3(it));
            index[&it.path()[1..]] = json!({ "serverRelativeURL": format!("{path}?hash={hash}") });
        }
        documents.add_json("/openapi/v3", &json!({ "paths": index }));
        let v2 = openapi::v2(&all);
        documents.add("/openapi/v2", &["spec.v2", "+protobuf"], openapi::V2_PROTOBUF, openapi::v2_protobuf(&v2));
        documents.add_json("/openapi/v2", &v2);
        // Clients switch features by this, so it names the Kubernetes whose conventions are followed.
        let version = concat!("v1.34.0+muster-", env!("CARGO_PKG_VERSION"));
        documents.add_json("/version", &json!({
            "major": "1", "minor": "34", "gitVersion": version, "gitCommit": "", "gitTreeState": "", "buildDate": "",
            "goVersion": "", "compiler": "rustc", "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
        }));
        documents
    }

    fn add(
        &mut self,
        path: &str,
        asked_by: &'static [&'static str],
        content_type: &'static str,
        body: Vec<u8>,
    ) -> String {
        let hash = digest(&body);
        let document = Document { asked_by, content_type, body: body.into(), etag: format!("\"{hash}\"") };
        self.0.entry(path.into()).or_default().push(document);
        hash
    }

    fn add_json(&mut self, path: &str, document: &Value) -> String {
        self.add(path, &[], JSON, document.to_string().into())
    }

    fn add_aggregated(&mut self, path: &str, groups: &[&[GroupVersion<'_>]]) {
        let describe = |versions: &&[GroupVersion<'_>]| {
            let described: Vec<_> = versions.iter().map(aggregated_version).collect();
            json!({ "metadata": { "name": versions[0].group }, "versions": described })
        };
        let items: Vec<_> = groups.iter().map(describe).collect();
        let list = json!({ "kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items });
        self.add(
            path,
            &["g=apidiscovery.k8s.io", "v=v2;", "as=APIGroupDiscoveryList"],
            AGGREGATED,
            list.to_string().into(),
        );
    }

    pub(crate) fn serve(&self, path: &str, headers: &HeaderMap) -> Result<Response> {
        let choices: Vec<_> = header(headers, ACCEPT).split(',').map(|choice| format!("{choice};")).collect();
        let wanted = |it: &&Document| choices.iter().any(|choice| it.asked_by.iter().all(|part| choice.contains(part)));
        let document = self.0.get(path).into_iter().flatten().find(wanted).ok_or_else(ApiError::no_such_path)?;
        let mut response = if header(headers, IF_NONE_MATCH) == document.etag {
            respond(StatusCode::NOT_MODIFIED, document.content_type, "")
        } else {
            respond(StatusCode::OK, document.content_type, document.body.clone())
        };
        response.headers_mut().insert(ETAG, document.etag.parse().map_err(ApiError::internal)?);
        response.headers_mut().insert(VARY, HeaderValue::from_static("Accept"));
        Ok(response)
    }
}

fn group(versions: &[GroupVersion<'_>]) -> Value {
    let named: Vec<_> = versions.iter().map(|it| json!({ "groupVersion": it.name(), "version": it.version })).collect();
    json!({ "kind": "APIGroup", "apiVersion": "v1", "name": versions[0].group, "preferredVersion": named[0], "versions": named })
}

/// The name, kind and verbs of each subresource.
fn subresources(kind: &Kind) -> impl Iterator<Item = (&str, &str, Vec<&str>)> {
    let status = (kind.status != Status::None).then(|| ("status", kind.name, Verb::ON_STATUS.map(Verb::name).into()));
    kind.actions.iter().map(|action| (action.name, action.kind, vec![Verb::Create.name()])).chain(status)
}

fn resource_list(it: &GroupVersion<'_>) -> Value {
    let mut resources = Vec::new();
    for (kind, _) in &it.kinds {
        resources.push(json!({
            "name": kind.plural, "singularName": kind.name.to_lowercase(), "namespaced": kind.namespaced,
            "kind": kind.name, "verbs": Verb::ALL.map(Verb::name), "shortNames": kind.short_names,
        }));
        resources.extend(subresources(kind).map(|(name, body, verbs)| {
            let name = format!("{}/{name}", kind.plural);
            json!({ "name": name, "singularName": "", "namespaced": kind.namespaced, "kind": body, "verbs": verbs })
        }));
    }
    json!({ "kind": "APIResourceList", "apiVersion": "v1", "groupVersion": it.name(), "resources": resources })
}

fn aggregated_version(it: &GroupVersion<'_>) -> Value {
    let named = |kind: &str| json!({ "group": it.group, "version": it.version, "kind": kind });
    let resources = it.kinds.iter().map(|(kind, _)| {
        let subresources = subresources(kind)
            .map(|(name, body, verbs)| json!({ "subresource": name, "responseKind": named(body), "verbs": verbs }));
        json!({
            "resource": kind.plural, "singularResource": kind.name.to_lowercase(), "responseKind": named(kind.name),
            "scope": if kind.namespaced { "Namespaced" } else { "Cluster" }, "verbs": Verb::ALL.map(Verb::name),
            "shortNames": kind.short_names, "subresources": subresources.collect::<Value>(),
        })
    });
    json!({ "version": it.version, "resources": resources.collect::<Value>(), "freshness": "Current" })
}
