//! TokenReviews and SubjectAccessReviews, with their answers remembered briefly.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use muster_client::{Client, Request};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::User;
use crate::error::{ApiError, Result};
use crate::route::Route;

/// How long a revoked right can last. Upstream's extension servers use the same.
const REMEMBER: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 8192;

pub(crate) struct Reviews {
    client: Client,
    tokens: Memo<String, Option<Arc<User>>>,
    grants: Memo<(Arc<User>, Route), bool>,
}

#[derive(Deserialize)]
struct Review {
    status: Verdict,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Verdict {
    authenticated: bool,
    user: User,
    allowed: bool,
}

impl Reviews {
    pub(super) fn new(client: Client) -> Self {
        Self { client, tokens: Memo::default(), grants: Memo::default() }
    }

    pub(super) async fn authenticate(&self, token: &str) -> Result<Option<Arc<User>>> {
        let ask = async || {
            let verdict = self.ask("/apis/authentication.k8s.io/v1/tokenreviews", json!({ "token": token })).await?;
            Ok(verdict.authenticated.then(|| Arc::new(verdict.user)))
        };
        self.tokens.slot(token).get_or_try_init(ask).await.cloned()
    }

    pub(super) async fn authorize(&self, user: &Arc<User>, route: &Route) -> Result<bool> {
        let ask = async || {
            let mut spec =
                json!({ "user": user.username, "uid": user.uid, "groups": user.groups, "extra": user.extra });
            match route {
                Route::Document { verb, path } => spec["nonResourceAttributes"] = json!({ "verb": verb, "path": path }),
                Route::Resource(it) => {
                    spec["resourceAttributes"] = json!({
                        "verb": it.verb.name(), "group": it.group, "version": it.version, "resource": it.plural,
                        "subresource": it.subresource, "namespace": it.namespace, "name": it.name,
                    });
                }
            }
            Ok(self.ask("/apis/authorization.k8s.io/v1/subjectaccessreviews", spec).await?.allowed)
        };
        let key = (Arc::clone(user), route.clone());
        let allowed = self.grants.slot(&key).get_or_try_init(ask).await.copied();
        // A right that has just been granted works at once, as it does on built-in kinds.
        if !matches!(allowed, Ok(true)) {
            self.grants.slots.lock().remove(&key);
        }
        allowed
    }

    async fn ask(&self, path: &str, spec: Value) -> Result<Verdict> {
        let review = self.client.call::<Review>(Request::post(path, &json!({ "spec": spec }))).await;
        review.map(|review| review.status).map_err(|error| {
            tracing::warn!(%error, path, "cannot check a caller with the cluster");
            ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "ServiceUnavailable",
                "cannot check the caller with the cluster",
            )
        })
    }
}

/// Callers who want the same answer at the same time share one question.
struct Memo<K, V> {
    slots: Mutex<HashMap<K, Slot<V>>>,
}

/// When the question was asked, and its answer.
type Slot<V> = (Instant, Arc<OnceCell<V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { slots: Mutex::default() }
    }
}

impl<K: Hash + Eq, V> Memo<K, V> {
    fn slot<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(&self, key: &Q) -> Arc<OnceCell<V>>
    where
        K: Borrow<Q>,
    {
        let mut slots = self.slots.lock();
        if let Some((_, slot)) = slots.get(key).filter(|(asked, _)| asked.elapsed() < REMEMBER) {
            return Arc::clone(slot);
        }
        if slots.len() >= MOST_REMEMBERED {
            slots.clear();
        }
        let slot = Arc::default();
        slots.insert(key.to_owned(), (Instant::now(), Arc::clone(&slot)));
        slot
    }
}
