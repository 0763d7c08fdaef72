//! A blocking client that shows exactly what a server answered.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::HeaderMap;
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::objects::{PODS, collection};
use crate::{Lenient, PATIENCE, wait_for};

/// The runtime behind every blocking call.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A server's answer.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status, or 0 if there was no answer.
    pub code: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub bytes: Bytes,
}

impl Reply {
    /// The body as JSON, or `null`.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap_or_default()
    }

    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!((200..300).contains(&self.code), "{}: {:?}", self.code, self.bytes);
        self.json()
    }
}

/// One server, as one user.
#[derive(Clone)]
pub struct Api {
    /// The client underneath.
    pub client: kube::Client,
}

impl Api {
    /// Connects as a kubeconfig says.
    pub fn new(kubeconfig: &str) -> Self {
        RUNTIME.block_on(async {
            let file = Kubeconfig::from_yaml(kubeconfig).unwrap();
            let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
            config.default_retry = false;
            Self { client: config.try_into().unwrap() }
        })
    }

    /// Starts a request. A body is JSON, or a merge patch, unless `headers` say otherwise.
    pub async fn open(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Option<http::Response<Body>> {
        let usual = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let defaults = [("content-type", usual), ("user-agent", "test")];
        let headers: BTreeMap<_, _> = defaults.iter().chain(headers).copied().collect();
        let request = http::Request::builder().method(method).uri(path);
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        self.client.send(request.body(body.into()).unwrap()).await.ok()
    }

    /// Makes a request, and reads the whole reply.
    pub async fn fetch(&self, method: &str, path: &str, headers: &[(&str, &str)], body: Vec<u8>) -> Reply {
        let Some((head, body)) = self.open(method, path, headers, body).await.map(http::Response::into_parts) else {
            return Reply { code: 0, headers: HeaderMap::new(), bytes: Bytes::new() };
        };
        Reply {
            code: head.status.as_u16(),
            headers: head.headers,
            bytes: body.collect_bytes().await.unwrap_or_default(),
        }
    }

    /// [`Api::fetch`], blocking.
    pub fn raw(&self, method: &str, path: &str, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Reply {
        RUNTIME.block_on(self.fetch(method, path, headers, body.into()))
    }

    /// A request with a JSON body, or with none given `null`.
    pub fn call(&self, method: &str, path: &str, body: &Value) -> Reply {
        self.raw(method, path, &[], if body.is_null() { String::new() } else { body.to_string() })
    }

    /// The status of a GET.
    pub fn code(&self, path: &str) -> u16 {
        self.call("GET", path, &Value::Null).code
    }

    /// An object or list that must exist.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, &Value::Null).ok()
    }

    /// The items of a collection.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].items().to_vec()
    }

    /// Creates one object, and returns it as stored.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.call("POST", &collection(object), object).ok()
    }

    /// Creates objects, several at a time.
    pub fn add(&self, objects: impl IntoIterator<Item = Value>) {
        RUNTIME.block_on(stream::iter(objects).for_each_concurrent(16, async |object| {
            self.fetch("POST", &collection(&object), &[], object.to_string().into()).await.ok();
        }));
    }

    /// Applies a merge patch that must succeed.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.call("PATCH", path, patch).ok()
    }

    /// Deletes an object that must exist.
    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.call("DELETE", path, &Value::Null).ok()
    }

    /// Starts a watch.
    pub fn watch(&self, path: &str, headers: &[(&str, &str)]) -> Watch {
        let response = RUNTIME.block_on(self.open("GET", path, headers, Vec::new())).unwrap();
        assert_eq!(response.status(), 200, "{path}");
        Watch { body: response.into_body(), unread: Vec::new() }
    }

    /// The node of each bound pod whose name starts with `prefix`.
    pub fn placed(&self, prefix: &str) -> BTreeMap<String, String> {
        let pods = self.list(PODS);
        let pairs = pods.iter().map(|pod| (pod["metadata"]["name"].text(), pod["spec"]["nodeName"].text()));
        pairs
            .filter(|(name, node)| name.starts_with(prefix) && !node.is_empty())
            .map(|(name, node)| (name.into(), node.into()))
            .collect()
    }

    /// Waits for exactly `count` pods whose names start with `prefix` to be bound, and returns their nodes, sorted.
    #[track_caller]
    pub fn binds(&self, prefix: &str, count: usize) -> Vec<String> {
        let placed = wait_for(&format!("{count} of {prefix}* bound"), || {
            Some(self.placed(prefix)).filter(|it| it.len() >= count)
        });
        assert_eq!(placed.len(), count, "{placed:?}");
        let mut nodes: Vec<_> = placed.into_values().collect();
        nodes.sort();
        nodes
    }

    /// Waits for a pod to say that it is not scheduled, in words that include `expected`.
    #[track_caller]
    pub fn waits(&self, pod: &str, expected: &str) {
        crate::until(&format!("{pod} says {expected:?}"), || {
            let pod = self.get(&format!("{PODS}/{pod}"));
            assert!(pod["spec"]["nodeName"].is_null(), "it was bound to {}", pod["spec"]["nodeName"]);
            pod.condition("PodScheduled")["message"].text().contains(expected)
        });
    }

    /// Waits until admission gives a new object like this one something, and returns it as it would be stored.
    #[track_caller]
    pub fn admitted(&self, object: &Value, is_changed: impl Fn(&Value) -> bool) -> Value {
        let path = format!("{}?dryRun=All", collection(object));
        wait_for("admission changes it", || Some(self.call("POST", &path, object).json()).filter(&is_changed))
    }

    /// Ends a pod, as its kubelet would.
    pub fn finish(&self, pod: &str, phase: &str) {
        self.patch(&format!("{PODS}/{pod}/status"), &serde_json::json!({ "status": { "phase": phase } }));
    }
}

/// The events of a watch, until it ends.
pub struct Watch {
    body: Body,
    unread: Vec<u8>,
}

impl Iterator for Watch {
    type Item = Value;

    fn next(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return Some(serde_json::from_slice(self.unread.drain(..=end).as_slice()).unwrap());
            }
            let frame = RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, self.body.frame()).await });
            self.unread.extend(frame.expect("the watch is silent")?.ok()?.into_data().unwrap_or_default());
        }
    }
}
