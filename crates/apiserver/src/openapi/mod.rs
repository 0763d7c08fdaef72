//! OpenAPI v2 and v3, generated from the kinds' schemas.

mod definitions;
mod gnostic;
mod paths;

pub(crate) use gnostic::{V2_PROTOBUF, v2_protobuf};
use serde_json::{Map, Value, json};

use crate::discovery::GroupVersion;

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    V2,
    V3,
}

impl Dialect {
    fn reference(self, name: &str) -> Value {
        let section = if self == Self::V2 { "definitions" } else { "components/schemas" };
        json!({ "$ref": format!("#/{section}/{name}") })
    }
}

pub(crate) fn v2(all: &[GroupVersion<'_>]) -> Value {
    let (paths, definitions) = describe(all, Dialect::V2);
    json!({ "swagger": "2.0", "info": info(), "paths": paths, "definitions": definitions })
}

pub(crate) fn v3(one: &GroupVersion<'_>) -> Value {
    let (paths, schemas) = describe(std::slice::from_ref(one), Dialect::V3);
    json!({ "openapi": "3.0.0", "info": info(), "paths": paths, "components": { "schemas": schemas } })
}

fn info() -> Value {
    json!({ "title": "Muster", "version": env!("CARGO_PKG_VERSION") })
}

fn describe(all: &[GroupVersion<'_>], dialect: Dialect) -> (Map<String, Value>, Map<String, Value>) {
    let (mut paths, mut definitions) = (Map::new(), Map::new());
    for api in all {
        for (kind, version) in &api.kinds {
            let subject = Subject { api, kind, version, dialect };
            paths.extend(subject.paths());
            definitions.extend(subject.definitions());
        }
    }
    (paths, definitions)
}

/// One kind in one version.
struct Subject<'a> {
    api: &'a GroupVersion<'a>,
    kind: &'a muster_api::Kind,
    version: &'a muster_api::Version,
    dialect: Dialect,
}

impl Subject<'_> {
    /// Each version has its own copy of every type. None can then clash with the cluster's when it merges them.
    fn definition_name(&self, name: &str) -> String {
        let package = match self.api.group {
            "" => "io.k8s.api.core".into(),
            group if let Some(short) = group.strip_suffix(".k8s.io") => format!("io.k8s.api.{short}"),
            group => group.rsplit('.').collect::<Vec<_>>().join("."),
        };
        format!("{package}.{}.{name}", self.api.version)
    }

    fn reference(&self, name: &str) -> Value {
        self.dialect.reference(&self.definition_name(name))
    }

    fn group_version_kind(&self, kind: &str) -> Value {
        json!({ "group": self.api.group, "version": self.api.version, "kind": kind })
    }
}
