//! Stored objects as a client asked to see them: whole, as metadata or as a table, in JSON or YAML.

mod table;

use std::sync::Arc;

use http::StatusCode;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use muster_api::kind::Column;
use muster_api::meta::Lenient;
use muster_api::{Kind, Version};
use muster_store::{Entry, Revision};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::codec::{JSON, YAML};
use crate::error::{ApiError, Result};
use crate::handler::{Response, respond, respond_with};
use crate::query::Query;
use crate::rest::stored;
use crate::route::Verb;

/// Long replies are rendered as they are sent, about this much at a time.
pub(crate) const CHUNK_BYTES: usize = 64 << 10;

const META_VERSION: &str = "meta.k8s.io/v1";
const PARTIAL: &str = "PartialObjectMetadata";

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Whole,
    Metadata,
}

#[derive(Clone)]
pub(crate) struct Renderer {
    /// The form of each object. In a table that is the object beside a row, if it has one.
    form: Option<Form>,
    columns: Option<&'static [Column]>,
    yaml: bool,
    kind: &'static str,
    api_version: String,
    view: Option<fn(&mut Value)>,
}

impl Renderer {
    /// Takes the first choice in `accept` that can be met.
    pub(crate) fn negotiate(kind: &Kind, version: &Version, verb: Verb, accept: &str, query: &Query) -> Result<Self> {
        let whole = Self {
            form: Some(Form::Whole),
            columns: None,
            yaml: false,
            kind: kind.name,
            api_version: kind.api_version(version),
            view: version.conversion.as_ref().map(|conversion| conversion.view),
        };
        for choice in accept.split(',') {
            let mut parts = choice.split(';').map(str::trim);
            let yaml = match parts.next() {
                Some(JSON | "application/*" | "*/*" | "") => false,
                Some(YAML) if verb != Verb::Watch => true,
                _ => continue,
            };
            let parameter = |name: &str| parts.clone().find_map(|part| part.strip_prefix(name));
            let (form, columns) = match (parameter("as="), parameter("g="), parameter("v=")) {
                (None, ..) => (Some(Form::Whole), None),
                (Some(PARTIAL | "PartialObjectMetadataList"), Some("meta.k8s.io"), Some("v1")) => {
                    (Some(Form::Metadata), None)
                }
                (Some("Table"), Some("meta.k8s.io"), Some("v1")) => match query.text("includeObject") {
                    "" | "Metadata" => (Some(Form::Metadata), Some(kind.columns)),
                    "Object" => (Some(Form::Whole), Some(kind.columns)),
                    "None" => (None, Some(kind.columns)),
                    other => return Err(ApiError::bad_request(format!("invalid includeObject: {other:?}"))),
                },
                _ => continue,
            };
            return Ok(match form {
                Some(Form::Metadata) => {
                    Self { form, columns, yaml, kind: PARTIAL, api_version: META_VERSION.into(), ..whole }
                }
                _ => Self { form, columns, yaml, ..whole },
            });
        }
        let message = format!("only the following media types are accepted: {JSON}, {YAML}");
        Err(ApiError::new(StatusCode::NOT_ACCEPTABLE, "NotAcceptable", message))
    }

    pub(crate) fn object(&self, code: StatusCode, entry: &Entry) -> Result<Response> {
        let mut json = Vec::with_capacity(entry.value.len() + 128);
        self.write_alone(&mut json, entry, entry.revision)?;
        self.respond(code, json)
    }

    pub(crate) fn list(&self, metadata: &Value, entries: Vec<Arc<Entry>>) -> Result<Response> {
        let (media_type, opening) = if self.yaml {
            (YAML, self.yaml_opening(metadata, entries.is_empty())?)
        } else {
            (JSON, self.opening(metadata))
        };
        let chunks = ListChunks { renderer: self.clone(), opening: Some(opening), entries: entries.into_iter() };
        if chunks.entries.len() <= 64 {
            return Ok(respond(StatusCode::OK, media_type, chunks.collect::<Result<Vec<_>>>()?.concat()));
        }
        // Too late for a Status. YAML that is merely cut short would pass for a shorter list, so leave a bracket open.
        let frames = chunks.map(|chunk| {
            Ok(Frame::data(chunk.inspect_err(|error| tracing::error!(%error)).unwrap_or_else(|_| b"[".into()).into()))
        });
        Ok(respond_with(StatusCode::OK, media_type, StreamBody::new(futures::stream::iter(frames)).boxed_unsync()))
    }

    /// Appends one line of a watch.
    pub(crate) fn event(&self, out: &mut Vec<u8>, change: &str, entry: &Entry, revision: Revision) -> Result<()> {
        append(out, ["{\"type\":\"", change, "\",\"object\":"]);
        self.write_alone(out, entry, revision)?;
        append(out, ["}\n"]);
        Ok(())
    }

    pub(crate) fn bookmark(&self, out: &mut Vec<u8>, revision: Revision, ends_initial_events: bool) {
        let mut object = match self.columns {
            Some(_) => json!({ "kind": "Table", "apiVersion": META_VERSION }),
            None => json!({ "kind": self.kind, "apiVersion": self.api_version }),
        };
        object["metadata"]["resourceVersion"] = revision.to_string().into();
        if ends_initial_events {
            object["metadata"]["annotations"]["k8s.io/initial-events-end"] = "true".into();
        }
        append(out, ["{\"type\":\"BOOKMARK\",\"object\":", &object.to_string(), "}\n"]);
    }

    fn respond(&self, code: StatusCode, json: Vec<u8>) -> Result<Response> {
        if !self.yaml {
            return Ok(respond(code, JSON, json));
        }
        Ok(respond(code, YAML, to_yaml(&parse(&json)?)?))
    }

    /// A list or a table, up to its first item.
    fn opening(&self, metadata: &Value) -> Vec<u8> {
        let Self { kind, api_version, .. } = self;
        match self.columns.map(table::definitions) {
            Some(columns) => {
                format!(r#"{{"kind":"Table","apiVersion":"{META_VERSION}","metadata":{metadata},"columnDefinitions":{columns},"rows":["#)
            }
            None => format!(r#"{{"kind":"{kind}List","apiVersion":"{api_version}","metadata":{metadata},"items":["#),
        }
        .into()
    }

    fn yaml_opening(&self, metadata: &Value, empty: bool) -> Result<Vec<u8>> {
        let items = if self.columns.is_some() { "rows" } else { "items" };
        let mut head = parse(&[&self.opening(metadata), b"]}".as_slice()].concat())?;
        head.remove(items);
        Ok([to_yaml(&head)?.as_str(), items, if empty { ": []\n" } else { ":\n" }].concat().into())
    }

    fn write_list_item(&self, out: &mut Vec<u8>, entry: &Entry, is_last: bool) -> Result<()> {
        let start = out.len();
        self.write_item(out, entry, entry.revision)?;
        if self.yaml {
            let item = parse(&out[start..])?;
            out.truncate(start);
            append(out, [&to_yaml(&Value::Array(vec![item]))?]);
        } else if !is_last {
            out.push(b',');
        }
        Ok(())
    }

    fn write_alone(&self, out: &mut Vec<u8>, entry: &Entry, revision: Revision) -> Result<()> {
        if self.columns.is_none() {
            return self.write_item(out, entry, revision);
        }
        out.extend(self.opening(&json!({ "resourceVersion": revision.to_string() })));
        self.write_item(out, entry, revision)?;
        append(out, ["]}"]);
        Ok(())
    }

    fn write_item(&self, out: &mut Vec<u8>, entry: &Entry, revision: Revision) -> Result<()> {
        let Some(columns) = self.columns else { return self.write_object(out, entry, revision) };
        append(out, ["{\"cells\":", &table::cells(columns, &stored::decode(entry)?).to_string(), ",\"object\":"]);
        self.write_object(out, entry, revision)?;
        append(out, ["}"]);
        Ok(())
    }

    fn write_object(&self, out: &mut Vec<u8>, entry: &Entry, revision: Revision) -> Result<()> {
        let Some(form) = self.form else {
            append(out, ["null"]);
            return Ok(());
        };
        append(out, ["{\"kind\":\"", self.kind, "\",\"apiVersion\":\"", &self.api_version, "\",\"metadata\":{"]);
        // Only a create that was a dry run has no revision.
        if revision != 0 {
            append(out, ["\"resourceVersion\":\"", itoa::Buffer::new().format(revision), "\","]);
        }
        let rest = stored::after_opening(&entry.value);
        if form == Form::Whole && self.view.is_none() {
            out.extend_from_slice(rest);
            return Ok(());
        }
        let (metadata, rest) = rest.split_at(stored::metadata::<&RawValue>(&entry.value)?.get().len() - 1);
        out.extend_from_slice(metadata);
        match (form, self.view, rest) {
            (Form::Whole, Some(view), [b',', fields @ ..]) => {
                let mut content = parse(&[b"{", fields].concat())?;
                view(&mut content);
                let brace = out.len();
                serde_json::to_writer(&mut *out, &content).map_err(ApiError::internal)?;
                out[brace] = b',';
            }
            _ => out.push(b'}'),
        }
        Ok(())
    }
}

fn parse(json: &[u8]) -> Result<Value> {
    serde_json::from_slice(json).map_err(ApiError::internal)
}

fn to_yaml(value: &Value) -> Result<String> {
    serde_saphyr::to_string(value).map_err(ApiError::internal)
}

fn append<const N: usize>(out: &mut Vec<u8>, parts: [&str; N]) {
    parts.into_iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
}

struct ListChunks {
    renderer: Renderer,
    /// What the next chunk starts with, or `None` after the last.
    opening: Option<Vec<u8>>,
    entries: std::vec::IntoIter<Arc<Entry>>,
}

impl Iterator for ListChunks {
    type Item = Result<Vec<u8>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut chunk = self.opening.take()?;
        while let Some(entry) = self.entries.next() {
            if let Err(error) = self.renderer.write_list_item(&mut chunk, &entry, self.entries.len() == 0) {
                return Some(Err(error));
            }
            if chunk.len() >= CHUNK_BYTES {
                self.opening = Some(Vec::with_capacity(CHUNK_BYTES + 4096));
                return Some(Ok(chunk));
            }
        }
        if !self.renderer.yaml {
            chunk.extend_from_slice(b"]}\n");
        }
        Some(Ok(chunk))
    }
}
