//! Lists, watches and writes against a Kubernetes API server.
//!
//! kube supplies the connection and the credentials. Objects are decoded into the caller's own types, which
//! name only the fields that the caller reads.

mod events;
mod profile;
mod request;
mod watcher;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use http::header::{AUTHORIZATION, RETRY_AFTER};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use crate::events::Events;
pub use crate::profile::{GATEWAY_EXTENSION, Profile};
pub use crate::request::{Request, segment};
pub use crate::watcher::{Change, Key, Meta, Object, Owner, Watcher};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A little over kube-apiserver's own limit, so that a request given up here has ended there too.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(65);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

/// Why a request did not succeed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The server said no.
    #[error("{message}")]
    Refused {
        /// The HTTP status.
        code: u16,
        /// The server's explanation.
        message: String,
        /// How long the server asked us to wait.
        retry_after: Option<Duration>,
    },
    /// There was no usable answer, so a write may or may not have happened.
    #[error("{0}")]
    Unanswered(String),
}

impl Error {
    /// The HTTP status, if there was an answer.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            Self::Unanswered(_) => None,
        }
    }

    /// Whether it is the kind that was not found, and not an object. For a moment after it starts, kube-apiserver says
    /// that of aggregated kinds.
    pub fn is_unserved(&self) -> bool {
        let words = ["the server could not find the requested resource", "404 Not Found"];
        matches!(self, Self::Refused { code: 404, message, .. } if words.contains(&message.as_str()))
    }

    /// How long the server asked us to wait.
    pub fn retry_after(&self) -> Duration {
        match self {
            Self::Refused { retry_after: Some(wait), .. } => LONGEST_RETRY_AFTER.min(*wait),
            _ => Duration::ZERO,
        }
    }

    /// Whether the same request may yet succeed. A 401 can: tokens are renewed.
    pub fn is_transient(&self) -> bool {
        self.code().is_none_or(|code| matches!(code, 401 | 408 | 429 | 500..))
    }

    /// Keeps the innermost cause, such as "Connection refused": the outer ones only name layers.
    fn unanswered(error: &dyn std::error::Error) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::Unanswered(cause.to_string())
    }
}

/// A kubeconfig that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the kubeconfig {path}: {cause}")]
pub struct ConfigError {
    path: String,
    cause: String,
}

impl ConfigError {
    fn new(path: &str, error: &dyn std::error::Error) -> Self {
        Self { path: path.into(), cause: error.to_string().lines().next().unwrap_or_default().into() }
    }
}

/// A connection pool to one API server. Clones share it.
#[derive(Clone)]
pub struct Client {
    inner: kube::Client,
    config: Arc<kube::Config>,
    authorization: Option<HeaderValue>,
}

/// A connection pool with no credentials, which can act only for someone who shows a token.
#[derive(Clone)]
pub struct Proxy(Client);

impl Proxy {
    /// Takes from a kubeconfig where the cluster is, and nothing of its user.
    pub async fn from_kubeconfig(path: &Path) -> Result<Self, ConfigError> {
        Client::new(Kubeconfig::read_from(path), &path.display().to_string(), false).await.map(Self)
    }

    /// The same, for one that is not in a file.
    pub async fn from_kubeconfig_text(text: &str) -> Result<Self, ConfigError> {
        Client::new(Kubeconfig::from_yaml(text), "in memory", false).await.map(Self)
    }

    /// A client with this bearer token. None if it could not be one.
    pub fn acting_for(&self, token: &str) -> Option<Client> {
        let mut header = HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| !token.trim().is_empty())?;
        header.set_sensitive(true);
        Some(Client { authorization: Some(header), ..self.0.clone() })
    }
}

impl Client {
    /// Connects as the current context of this file says. The environment is never consulted for another.
    pub async fn from_kubeconfig(path: &Path) -> Result<Self, ConfigError> {
        Self::new(Kubeconfig::read_from(path), &path.display().to_string(), true).await
    }

    /// Connects as the current context of a kubeconfig that is not in a file says.
    pub async fn from_kubeconfig_text(text: &str) -> Result<Self, ConfigError> {
        Self::new(Kubeconfig::from_yaml(text), "in memory", true).await
    }

    async fn new(
        kubeconfig: Result<Kubeconfig, KubeconfigError>,
        path: &str,
        as_its_user: bool,
    ) -> Result<Self, ConfigError> {
        let load = async {
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig?, &KubeConfigOptions::default()).await?;
            if !as_its_user {
                config.auth_info = Default::default();
            }
            config.connect_timeout = Some(CONNECT_TIMEOUT);
            // Callers know which requests are safe to repeat, and what to do between tries.
            config.default_retry = false;
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(Self {
                inner: config.clone().try_into()?,
                config: config.into(),
                authorization: None,
            })
        };
        load.await.map_err(|error| ConfigError::new(path, &*error))
    }

    /// Another pool to the same server. A pool's connections are driven by the runtime that made it.
    pub fn on_this_runtime(&self) -> Result<Self, ConfigError> {
        let inner = kube::Config::clone(&self.config).try_into().map_err(|error| ConfigError::new("again", &error))?;
        Ok(Self { inner, ..self.clone() })
    }

    /// The server's URL.
    pub fn server(&self) -> String {
        self.config.cluster_url.to_string().trim_end_matches('/').into()
    }

    /// Makes one attempt at `request`, and decodes the reply.
    pub async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        serde_json::from_slice(&self.send(request).await?).map_err(|error| Error::unanswered(&error))
    }

    /// Reads an object or a list that may not exist.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        match self.call(Request::get(path)).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Makes one attempt at `request`, and returns the reply as it came.
    pub async fn send(&self, request: Request) -> Result<Bytes, Error> {
        within_timeout(async { collect(self.open(request).await?).await }).await
    }

    async fn open(&self, request: Request) -> Result<Body, Error> {
        let mut request = request.into_http().map_err(|error| Error::unanswered(&error))?;
        request.headers_mut().extend(self.authorization.clone().map(|header| (AUTHORIZATION, header)));
        if let Some(context) = muster_telemetry::outgoing_traceparent().and_then(|text| text.try_into().ok()) {
            request.headers_mut().insert(muster_telemetry::TRACEPARENT, context);
        }
        let (head, body) = self.inner.send(request).await.map_err(|error| Error::unanswered(&error))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let status: Status = serde_json::from_slice(&collect(body).await?).unwrap_or_default();
        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Error::Refused {
            code: head.status.as_u16(),
            message: status.message.unwrap_or_else(|| head.status.to_string()),
            retry_after: seconds.map(Duration::from_secs),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
    message: Option<String>,
}

/// Reads the object of an event, or of a list.
pub fn decode<T: DeserializeOwned>(json: &serde_json::value::RawValue) -> Result<T, Error> {
    serde_json::from_str(json.get()).map_err(|error| Error::unanswered(&error))
}

async fn collect(body: Body) -> Result<Bytes, Error> {
    body.collect_bytes().await.map_err(|error| Error::unanswered(&error))
}

async fn within_timeout<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(REQUEST_TIMEOUT, work).await.map_err(|_| Error::Unanswered("no answer in time".into()))?
}
