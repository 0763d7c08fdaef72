//! The server without its listener: requests go straight to the handler.

mod apply;
mod bodies;
mod limits;
mod patches;
mod reads;
mod responses;
mod selectors;
mod writes;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use muster_api::meta::Lenient;
use muster_e2e::objects::*;
use muster_store::{Limits, Location};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use crate::admission::Admission;
use crate::auth::{Access, Peer};
use crate::handler::{Api, Body, Response};
use crate::rest::stored;

const G: &str = "/apis/scheduling.k8s.io/v1beta1/namespaces/default/podgroups/g";
const OLD_G: &str = "/apis/scheduling.k8s.io/v1alpha2/namespaces/default/podgroups/g";

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

struct Server {
    api: Api,
    runtime: Runtime,
    _folder: tempfile::TempDir,
}

#[derive(Debug)]
struct Reply {
    code: u16,
    body: Value,
    warnings: Vec<String>,
}

impl Reply {
    #[track_caller]
    fn ok(self) -> Value {
        assert!(self.code < 300, "{self:?}");
        self.body
    }

    #[track_caller]
    fn fails(self, code: u16, words: &str) -> Value {
        assert!(
            self.code == code && self.body["code"] == code && self.body["message"].text().contains(words),
            "{self:?}"
        );
        self.body
    }
}

impl Server {
    fn new() -> Self {
        Self::with(Limits::default())
    }

    fn with(limits: Limits) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let store = runtime.block_on(Location::Folder(folder.path().into()).open(limits)).unwrap();
        let (access, admission) =
            (Access::OneUser { token: "secret".into() }, Admission::Standalone(store.clone(), Box::new(|_, _| Ok(()))));
        let api = Api::new(muster_api::kinds(), store, access, admission, CancellationToken::new());
        let server = Self { api, runtime, _folder: folder };
        server.plant("", "namespaces", &namespace("default"));
        server
    }

    /// Stores an object of a kind that this server only reads.
    fn plant(&self, group: &str, plural: &str, object: &Value) {
        let key = stored::key(group, plural, "", object["metadata"]["name"].text());
        self.runtime.block_on(self.api.store.write(&key, None, Some(object.to_string().into()))).unwrap();
    }

    fn open(&self, method: &str, path: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Response {
        let request = http::Request::builder().method(method).uri(path);
        let headers = headers.iter().chain(&[("authorization", "Bearer secret"), ("user-agent", "test/1")]);
        let request = headers.fold(request, |request, (name, value)| request.header(*name, *value));
        self.runtime.block_on(self.api.handle(&Peer::new(Vec::new()), request.body(Full::new(body.into())).unwrap()))
    }

    fn raw(&self, method: &str, path: &str, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Reply {
        let (head, body) = self.open(method, path, headers, body).into_parts();
        let body = serde_json::from_slice(&self.runtime.block_on(body.collect()).unwrap().to_bytes()).unwrap();
        let warnings = head.headers.get_all("warning").iter().map(|text| text.to_str().unwrap().into()).collect();
        Reply { code: head.status.as_u16(), body, warnings }
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> Reply {
        self.raw(method, path, &[], if body.is_null() { String::new() } else { body.to_string() })
    }

    fn get(&self, path: &str) -> Reply {
        self.call("GET", path, &Value::Null)
    }

    fn create(&self, object: &Value) -> Reply {
        self.call("POST", &collection(object), object)
    }

    /// `kind` is `merge`, `json` or `strategic-merge`.
    fn patch(&self, kind: &str, path: &str, patch: Value) -> Reply {
        self.raw("PATCH", path, &[("content-type", &format!("application/{kind}-patch+json"))], patch.to_string())
    }

    fn label(&self, path: &str, labels: Value) -> Value {
        self.patch("merge", path, json!({ "metadata": { "labels": labels } })).ok()
    }

    /// The events in the next chunk of a watch.
    fn events(&self, watch: &mut Body) -> Vec<Value> {
        let chunk =
            self.runtime.block_on(watch.frame()).map(|frame| frame.unwrap().into_data().unwrap()).unwrap_or_default();
        serde_json::Deserializer::from_slice(&chunk).into_iter().map(Result::unwrap).collect()
    }
}

fn condition(kind: &str, status: &str) -> Value {
    json!({ "type": kind, "status": status, "reason": "Because", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z" })
}

fn conditions(list: impl serde::Serialize) -> Value {
    json!({ "status": { "conditions": list } })
}
