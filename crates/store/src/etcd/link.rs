//! Calls to an etcd cluster, one member at a time. Keys are relative to the store's prefix.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Response, Status, Streaming};

use super::Etcd;
use super::wire::kv_client::KvClient;
use super::wire::watch_client::WatchClient;
use super::wire::*;

pub(super) const TIMEOUT: Duration = Duration::from_secs(7);
/// etcd hangs up on a client that pings more often than every 5 s.
const PING: Duration = Duration::from_secs(6);
const PAGE: i64 = 1000;

pub(super) type Result<T> = std::result::Result<T, Status>;

pub(super) struct Link {
    config: Etcd,
    prefix: String,
    /// How many connections have been given up, and the one in use.
    member: Mutex<(usize, Channel)>,
}

impl Link {
    pub(super) fn new(config: &Etcd) -> Result<Arc<Self>> {
        let (prefix, member) = (format!("{}/", config.prefix.trim_end_matches('/')), (0, connect(config, 0)?).into());
        Ok(Arc::new(Self { config: config.clone(), prefix, member }))
    }

    /// Moves on to the next member, with the latest certificates.
    pub(super) fn rotate(&self) {
        let mut member = self.member.lock();
        member.0 += 1;
        if let Ok(channel) = connect(&self.config, member.0) {
            member.1 = channel;
        }
    }

    fn channel(&self) -> Channel {
        self.member.lock().1.clone()
    }

    fn kv(&self) -> KvClient<Channel> {
        KvClient::new(self.channel()).max_decoding_message_size(usize::MAX)
    }

    fn key(&self, key: &str) -> Vec<u8> {
        [&self.prefix, key].concat().into()
    }

    /// The first key past all that start with this. No UTF-8 has the byte 0xff.
    fn end_of(&self, prefix: &str) -> Vec<u8> {
        [self.key(prefix), vec![0xff]].concat()
    }

    pub(super) fn name_of<'a>(&self, pair: &'a KeyValue) -> &'a str {
        str::from_utf8(&pair.key[self.prefix.len()..]).unwrap_or_default()
    }

    pub(super) async fn get(&self, key: &str) -> Result<Option<KeyValue>> {
        let request = RangeRequest { key: self.key(key), ..RangeRequest::default() };
        Ok(in_time(self.kv().range(request)).await?.kvs.pop())
    }

    /// Reads at etcd's `revision`, or at the latest given 0. Returns that too.
    pub(super) async fn list(&self, prefix: &str, mut revision: i64) -> Result<(Vec<KeyValue>, i64)> {
        let mut pairs: Vec<KeyValue> = Vec::new();
        loop {
            let key = pairs.last().map_or(self.key(prefix), |last| [&*last.key, &[0]].concat());
            let request = RangeRequest { key, range_end: self.end_of(prefix), limit: PAGE, revision };
            let page = in_time(self.kv().range(request)).await?;
            revision = if revision == 0 { page.header.unwrap_or_default().revision } else { revision };
            pairs.extend(page.kvs);
            if !page.more {
                return Ok((pairs, revision));
            }
        }
    }

    /// Does all of `success` if each key was last changed at that revision, where 0 means that it is absent. Returns
    /// the revision that it made.
    pub(super) async fn commit(&self, expected: &[(&str, i64)], success: Vec<RequestOp>) -> Result<Option<i64>> {
        let compare = |(key, revision): &(&str, i64)| Compare {
            target: compare::Target::Mod.into(),
            key: self.key(key),
            mod_revision: Some(*revision),
        };
        let reply =
            in_time(self.kv().txn(TxnRequest { compare: expected.iter().map(compare).collect(), success })).await?;
        Ok(reply.header.filter(|_| reply.succeeded).map(|header| header.revision))
    }

    pub(super) fn put(&self, key: &str, value: impl Into<Vec<u8>>) -> RequestOp {
        RequestOp { request_put: Some(PutRequest { key: self.key(key), value: value.into() }), ..RequestOp::default() }
    }

    pub(super) fn delete(&self, key: &str) -> RequestOp {
        self.delete_range(key, Vec::new())
    }

    pub(super) fn delete_all(&self, prefix: &str) -> RequestOp {
        self.delete_range(prefix, self.end_of(prefix))
    }

    fn delete_range(&self, key: &str, range_end: Vec<u8>) -> RequestOp {
        let request = DeleteRangeRequest { key: self.key(key), range_end };
        RequestOp { request_delete_range: Some(request), ..RequestOp::default() }
    }

    pub(super) async fn compact(&self, revision: i64) -> Result<()> {
        in_time(self.kv().compact(CompactionRequest { revision })).await.map(drop)
    }

    pub(super) async fn watch(&self, after: i64) -> Result<Streaming<WatchResponse>> {
        let create = WatchCreateRequest { key: self.key(""), range_end: self.end_of(""), start_revision: after + 1 };
        let mut request =
            Request::new(stream::iter([WatchRequest { create_request: Some(create) }]).chain(stream::pending()));
        // A member that is cut off from the others then ends the watch, instead of falling silent.
        request.metadata_mut().insert("hasleader", tonic::metadata::MetadataValue::from_static("true"));
        in_time(WatchClient::new(self.channel()).max_decoding_message_size(usize::MAX).watch(request)).await
    }
}

fn connect(config: &Etcd, attempt: usize) -> Result<Channel> {
    let url = config.endpoints.iter().cycle().nth(attempt).ok_or_else(|| Status::invalid_argument("no endpoint"))?;
    let unusable = |why: &dyn std::fmt::Display| Status::invalid_argument(format!("{url}: {why}"));
    let endpoint = Endpoint::from_shared(url.clone()).map_err(|error| unusable(&error))?;
    let endpoint = match (endpoint.uri().scheme_str(), config.tls.as_ref().map(muster_pki::Live::current)) {
        (Some("http"), None) => Ok(endpoint),
        (Some("https"), None) => endpoint.tls_config(ClientTlsConfig::new().with_native_roots()),
        (Some("https"), Some(ours)) => {
            let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&ours.authority));
            let identity = Identity::from_pem(&ours.certificate, &ours.key);
            endpoint.tls_config(if ours.key.is_empty() { tls } else { tls.identity(identity) })
        }
        _ => return Err(unusable(&"it must start with https:// or, with no certificates, http://")),
    };
    let endpoint = endpoint.map_err(|error| unusable(&error))?;
    Ok(endpoint.connect_timeout(TIMEOUT / 2).http2_keep_alive_interval(PING).keep_alive_timeout(PING).connect_lazy())
}

async fn in_time<T>(call: impl Future<Output = Result<Response<T>>>) -> Result<T> {
    let reply = tokio::time::timeout(TIMEOUT, call).await.map_err(|_| Status::deadline_exceeded("no answer in time"));
    Ok(reply??.into_inner())
}
