//! The operations in an OpenAPI document. kubectl reads them to learn which patches and options it may use.

use muster_api::kind::Status;
use serde_json::{Value, json};

use super::{Dialect, Subject};
use crate::route::Verb;
use crate::{codec, patch};

/// A name, a type and a description.
type Parameter = (&'static str, &'static str, &'static str);

const DRY_RUN: Parameter = ("dryRun", "string", "All, to check the request and change nothing.");
const WRITING: &[Parameter] = &[
    DRY_RUN,
    ("fieldManager", "string", "The name under which the fields written are owned."),
    ("fieldValidation", "string", "What unknown and repeated fields get: Ignore, Warn (the default) or Strict."),
];
const FORCING: &[Parameter] = &[("force", "boolean", "In an apply, take over the fields that conflict.")];
const DELETING: &[Parameter] = &[
    DRY_RUN,
    ("gracePeriodSeconds", "integer", "The seconds to allow for a graceful end, for kinds that have one."),
    ("propagationPolicy", "string", "What happens to dependents: Background, Foreground or Orphan."),
];
const SELECTING: &[Parameter] = &[
    ("fieldSelector", "string", "Only objects with these field values."),
    ("labelSelector", "string", "Only objects with these labels."),
];
const LISTING: &[Parameter] = &[
    ("allowWatchBookmarks", "boolean", "In a watch, also send the revision reached from time to time."),
    ("continue", "string", "The token from the previous page."),
    ("limit", "integer", "The most objects on a page."),
    ("resourceVersion", "string", "The revision to read at, or to watch from."),
    ("resourceVersionMatch", "string", "Exact or NotOlderThan."),
    ("sendInitialEvents", "boolean", "Start a watch with the current objects, then a bookmark."),
    ("timeoutSeconds", "integer", "End a watch after this long."),
    ("watch", "boolean", "Stream changes instead of listing."),
];

impl Subject<'_> {
    pub(super) fn paths(&self) -> Vec<(String, Value)> {
        let (base, plural) = (self.api.path(), self.kind.plural);
        let (scope, scoped) = if self.kind.namespaced { ("/namespaces/{namespace}", "Namespaced") } else { ("", "") };
        let collection = format!("{base}{scope}/{plural}");
        let mut paths = vec![
            self.path(collection.clone(), [scoped, ""], &[Verb::List, Verb::Create, Verb::DeleteCollection]),
            self.path(
                format!("{collection}/{{name}}"),
                [scoped, ""],
                &[Verb::Get, Verb::Update, Verb::Patch, Verb::Delete],
            ),
        ];
        if self.kind.status != Status::None {
            paths.push(self.path(format!("{collection}/{{name}}/status"), [scoped, "Status"], &Verb::ON_STATUS));
        }
        if self.kind.namespaced {
            paths.push(self.path(format!("{base}/{plural}"), ["", "ForAllNamespaces"], &[Verb::List]));
        }
        paths
    }

    fn path(&self, path: String, [before, after]: [&str; 2], verbs: &[Verb]) -> (String, Value) {
        let in_path = [("name", "string", "The object's name."), ("namespace", "string", "The namespace.")];
        let in_path = in_path.iter().filter(|(name, ..)| path.contains(&format!("{{{name}}}")));
        let mut item = json!({ "parameters": in_path.map(|it| self.parameter(it, "path")).collect::<Value>() });
        let capital = |word: &str| word.get(..1).unwrap_or_default().to_uppercase() + word.get(1..).unwrap_or_default();
        let group: String = self.api.group.trim_end_matches(".k8s.io").split('.').map(capital).collect();
        for verb in verbs {
            let (method, mut operation) = self.operation(*verb);
            let id = [verb.name(), &group, &capital(self.api.version), before, self.kind.name, after].concat();
            operation["operationId"] = id.into();
            item[method] = operation;
        }
        (path, item)
    }

    fn operation(&self, verb: Verb) -> (&'static str, Value) {
        let (object, list) = (self.reference(self.kind.name), self.reference(&format!("{}List", self.kind.name)));
        let any = json!({ "type": "object" });
        let (method, action, parameters, reply): (_, _, &[&[Parameter]], _) = match verb {
            Verb::Get => ("get", "get", &[], &object),
            Verb::List | Verb::Watch => ("get", "list", &[SELECTING, LISTING], &list),
            Verb::Create => ("post", "post", &[WRITING], &object),
            Verb::Update => ("put", "put", &[WRITING], &object),
            Verb::Patch => ("patch", "patch", &[WRITING, FORCING], &object),
            Verb::Delete => ("delete", "delete", &[DELETING], &any),
            Verb::DeleteCollection => ("delete", "deletecollection", &[DELETING, SELECTING], &list),
        };
        let body = match verb {
            Verb::Create | Verb::Update => Some((&codec::MEDIA_TYPES[..], &object)),
            Verb::Patch => Some((&patch::MEDIA_TYPES[..], &any)),
            _ => None,
        };
        let mut parameters: Vec<_> = parameters.concat().iter().map(|it| self.parameter(it, "query")).collect();
        let mut operation = json!({
            "description": format!("{} {}", verb.name(), self.kind.plural),
            "x-kubernetes-action": action,
            "x-kubernetes-group-version-kind": self.group_version_kind(self.kind.name),
        });
        let content = |types: &[&str], schema: &Value| {
            Value::from_iter(types.iter().map(|it| (*it, json!({ "schema": schema }))))
        };
        let replies = [codec::JSON, codec::YAML];
        let code = if verb == Verb::Create { "201" } else { "200" };
        if self.dialect == Dialect::V2 {
            operation["produces"] = json!(replies);
            operation["responses"][code] = json!({ "description": "OK", "schema": reply });
            if let Some((types, schema)) = body {
                operation["consumes"] = json!(types);
                parameters.push(json!({ "name": "body", "in": "body", "required": true, "schema": schema }));
            }
        } else {
            operation["responses"][code] = json!({ "description": "OK", "content": content(&replies, reply) });
            if let Some((types, schema)) = body {
                operation["requestBody"] = json!({ "required": true, "content": content(types, schema) });
            }
        }
        operation["parameters"] = parameters.into();
        (method, operation)
    }

    fn parameter(&self, (name, ty, description): &Parameter, place: &str) -> Value {
        let mut parameter =
            json!({ "name": name, "in": place, "description": description, "required": place == "path" });
        match self.dialect {
            Dialect::V2 => parameter["type"] = json!(ty),
            Dialect::V3 => parameter["schema"] = json!({ "type": ty }),
        }
        parameter
    }
}
