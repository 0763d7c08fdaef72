//! Client certificates: the aggregator's, whose headers name the user, and users' own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderMap;
use muster_client::{Change, Client, Request, Watcher};
use muster_pki::tls::verifier;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use serde::Deserialize;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

use super::User;
use crate::StartError;

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const CONFIG_MAP: &str = "extension-apiserver-authentication";
const AUTHENTICATED: &str = "system:authenticated";
/// Lets a certificate expire on a connection that stays open.
const RECHECK: Duration = Duration::from_secs(60);

/// What kube-apiserver publishes for its extensions.
pub(crate) struct Trust {
    proxy_authority: Option<Arc<dyn ClientCertVerifier>>,
    client_authority: Option<Arc<dyn ClientCertVerifier>>,
    /// Empty allows any name, as in kube-apiserver.
    proxy_names: Vec<String>,
    username_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMap {
    data: BTreeMap<String, String>,
}

impl Trust {
    pub(super) async fn follow(
        client: &Client,
        shutdown: &CancellationToken,
    ) -> Result<watch::Receiver<Arc<Self>>, StartError> {
        let first = client.call(Request::get(format!("{CONFIG_MAPS}/{CONFIG_MAP}"))).await;
        let first = Self::read(&first.map_err(|error| StartError::Cluster(CONFIG_MAP, error))?);
        if first.proxy_authority.is_none() {
            return Err(StartError::NoAggregation);
        }
        let (publish, trust) = watch::channel(Arc::new(first));
        let mut watcher = Watcher::new(client, &format!("{CONFIG_MAPS}?fieldSelector=metadata.name%3D{CONFIG_MAP}"));
        tokio::spawn(shutdown.clone().run_until_cancelled_owned(async move {
            loop {
                for change in watcher.next().await {
                    if let Change::Put(_, config) = change {
                        publish.send_replace(Arc::new(Self::read(&config)));
                    }
                }
            }
        }));
        Ok(trust)
    }

    fn read(config: &ConfigMap) -> Self {
        let list = |key: &str| config.data.get(key).map_or(Some(Vec::new()), |json| serde_json::from_str(json).ok());
        let headers =
            |key: &str| list(key).unwrap_or_default().iter().map(|name: &String| name.to_lowercase()).collect();
        let authority = |key: &str| config.data.get(key).and_then(|pem| verifier(pem));
        let proxy_names = list("requestheader-allowed-names");
        Self {
            // A list of names that cannot be read must not pass for "any name".
            proxy_authority: authority("requestheader-client-ca-file").filter(|_| proxy_names.is_some()),
            client_authority: authority("client-ca-file"),
            proxy_names: proxy_names.unwrap_or_default(),
            username_headers: headers("requestheader-username-headers"),
            uid_headers: headers("requestheader-uid-headers"),
            group_headers: headers("requestheader-group-headers"),
            extra_prefixes: headers("requestheader-extra-headers-prefix"),
        }
    }

    fn identify(&self, chain: &[CertificateDer<'_>]) -> Option<Holder> {
        let (leaf, intermediates) = chain.split_first()?;
        let signed_by = |authority: &Option<Arc<dyn ClientCertVerifier>>| {
            authority.as_ref().is_some_and(|it| it.verify_client_cert(leaf, intermediates, UnixTime::now()).is_ok())
        };
        let (_, certificate) = X509Certificate::from_der(leaf).ok()?;
        let text = |attribute: &AttributeTypeAndValue<'_>| attribute.as_str().ok().map(String::from);
        let name = certificate.subject().iter_common_name().filter_map(text).last().unwrap_or_default();
        if signed_by(&self.proxy_authority) && (self.proxy_names.is_empty() || self.proxy_names.contains(&name)) {
            return Some(Holder::Proxy);
        }
        let groups = certificate.subject().iter_organization().filter_map(text).chain([AUTHENTICATED.into()]);
        (signed_by(&self.client_authority) && !name.is_empty())
            .then(|| Holder::User(User { username: name, groups: groups.collect(), ..User::default() }))
    }

    fn forwarded_user(&self, headers: &HeaderMap) -> Option<User> {
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |names: &[String]| -> Vec<String> {
            names.iter().flat_map(|name| headers.get_all(name)).filter(|value| !value.is_empty()).map(text).collect()
        };
        let mut extra: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (name, value) in headers {
            if let Some(key) = self.extra_prefixes.iter().find_map(|prefix| name.as_str().strip_prefix(prefix)) {
                extra.entry(percent_decode_str(key).decode_utf8_lossy().into()).or_default().push(text(value));
            }
        }
        let (username, mut groups) = (values(&self.username_headers).into_iter().next()?, values(&self.group_headers));
        // The aggregator fetches OpenAPI as a user with no groups, and counts on this, as kube-apiserver does it too.
        if username != "system:anonymous"
            && !groups.iter().any(|it| it == AUTHENTICATED || it == "system:unauthenticated")
        {
            groups.push(AUTHENTICATED.into());
        }
        Some(User { username, uid: values(&self.uid_headers).into_iter().next().unwrap_or_default(), groups, extra })
    }
}

enum Holder {
    Proxy,
    User(User),
}

/// The other end of one connection.
pub(crate) struct Peer {
    chain: Vec<CertificateDer<'static>>,
    judged: Mutex<Option<Judgement>>,
}

struct Judgement {
    under: Arc<Trust>,
    at: Instant,
    holder: Option<Holder>,
}

impl Peer {
    pub(crate) fn new(chain: Vec<CertificateDer<'static>>) -> Self {
        Self { chain, judged: Mutex::new(None) }
    }

    /// The user whom the peer's certificate vouches for.
    pub(super) fn user(&self, trust: &Arc<Trust>, headers: &HeaderMap) -> Option<User> {
        let mut judged = self.judged.lock();
        judged.take_if(|judgement| !Arc::ptr_eq(&judgement.under, trust) || judgement.at.elapsed() > RECHECK);
        let judge = || Judgement { under: Arc::clone(trust), at: Instant::now(), holder: trust.identify(&self.chain) };
        match judged.get_or_insert_with(judge).holder.as_ref()? {
            Holder::Proxy => trust.forwarded_user(headers),
            Holder::User(user) => Some(user.clone()),
        }
    }
}
