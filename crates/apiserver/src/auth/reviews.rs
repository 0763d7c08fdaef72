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
use crate::load::Lane;
use crate::route::Route;

/// How long a revoked right can last. Upstream's extension servers use the same.
const REMEMBER: Duration = Duration::from_secs(10);
const MOST_IN_FLIGHT: usize = 600;
const MOST_REMEMBERED: usize = 8192;
/// Callers choose the questions, and so their size.
const MOST_REMEMBERED_BYTES: usize = 16 << 20;
const LONGEST_TOKEN: usize = 16 << 10;

pub(crate) struct Reviews {
    client: Client,
    /// Anyone can cause a review of a token, so those cannot crowd out the others.
    token_reviews: Lane,
    access_reviews: Lane,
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
        let [token_reviews, access_reviews] = [(); 2].map(|()| Lane::new("callers to check", MOST_IN_FLIGHT));
        Self { client, token_reviews, access_reviews, tokens: Memo::default(), grants: Memo::default() }
    }

    pub(super) async fn authenticate(&self, token: &str) -> Result<Option<Arc<User>>> {
        if token.len() > LONGEST_TOKEN {
            return Ok(None);
        }
        let ask = async || {
            let _permit = self.token_reviews.enter()?;
            let verdict = self.ask("/apis/authentication.k8s.io/v1/tokenreviews", json!({ "token": token })).await?;
            Ok(verdict.authenticated.then(|| Arc::new(verdict.user)))
        };
        self.tokens.slot(token, || token.len()).get_or_try_init(ask).await.cloned()
    }

    pub(super) async fn authorize(&self, user: &Arc<User>, route: &Route) -> Result<bool> {
        let ask = async || {
            let _permit = self.access_reviews.enter()?;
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
        let allowed = self.grants.slot(&key, || weight(user, route)).get_or_try_init(ask).await.copied();
        // A right that has just been granted works at once, as it does on built-in kinds.
        if !matches!(allowed, Ok(true)) {
            self.grants.slots.lock().by_key.remove(&key);
        }
        allowed
    }

    async fn ask(&self, path: &str, spec: Value) -> Result<Verdict> {
        let review = self.client.call::<Review>(Request::post(path, &json!({ "spec": spec }))).await;
        review.map(|review| review.status).map_err(|error| {
            if error.code() == Some(429) {
                return ApiError::too_many("requests to the cluster");
            }
            tracing::warn!(%error, path, "cannot check a caller with the cluster");
            ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "ServiceUnavailable",
                "cannot check the caller with the cluster",
            )
        })
    }
}

/// About how much memory a question about access takes.
fn weight(user: &User, route: &Route) -> usize {
    let asked = match route {
        Route::Document { verb, path } => vec![verb, path],
        Route::Resource(it) => vec![&it.group, &it.version, &it.namespace, &it.plural, &it.name, &it.subresource],
    };
    let extra = user.extra.keys().chain(user.extra.values().flatten());
    let texts = [&user.username, &user.uid].into_iter().chain(&user.groups).chain(extra).chain(asked);
    texts.map(|text| size_of::<String>() + text.len()).sum()
}

/// Callers who want the same answer at the same time share one question.
struct Memo<K, V> {
    slots: Mutex<Slots<K, V>>,
}

struct Slots<K, V> {
    by_key: HashMap<K, Slot<V>>,
    /// The size of all keys added since the map was last cleared.
    bytes: usize,
}

/// When the question was asked, and its answer.
type Slot<V> = (Instant, Arc<OnceCell<V>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self { slots: Mutex::new(Slots { by_key: HashMap::new(), bytes: 0 }) }
    }
}

impl<K: Hash + Eq, V> Memo<K, V> {
    fn slot<Q: Hash + Eq + ToOwned<Owned = K> + ?Sized>(
        &self,
        key: &Q,
        weigh: impl FnOnce() -> usize,
    ) -> Arc<OnceCell<V>>
    where
        K: Borrow<Q>,
    {
        let mut slots = self.slots.lock();
        if let Some((_, slot)) = slots.by_key.get(key).filter(|(asked, _)| asked.elapsed() < REMEMBER) {
            return Arc::clone(slot);
        }
        let bytes = weigh();
        if slots.by_key.len() >= MOST_REMEMBERED || slots.bytes + bytes > MOST_REMEMBERED_BYTES {
            slots.by_key.clear();
            slots.bytes = 0;
        }
        slots.bytes += bytes;
        let slot = Arc::default();
        slots.by_key.insert(key.to_owned(), (Instant::now(), Arc::clone(&slot)));
        slot
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_overlong_token_is_neither_reviewed_nor_remembered() {
        let cluster = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let kubeconfig = json!({
            "current-context": "it",
            "contexts": [{ "name": "it", "context": { "cluster": "it" } }],
            "clusters": [{ "name": "it", "cluster": { "server": format!("http://{}", cluster.local_addr().unwrap()) } }],
        });
        let reviews = Reviews::new(Client::from_kubeconfig_text(&kubeconfig.to_string()).await.unwrap());
        let answer = futures::FutureExt::now_or_never(reviews.authenticate(&"x".repeat((16 << 10) + 1)));
        assert!(matches!(answer, Some(Ok(None))));
        assert!(reviews.tokens.slots.lock().by_key.is_empty());
    }

    #[test]
    fn large_questions_are_forgotten_sooner() {
        let grants = Memo::<(Arc<User>, Route), bool>::default();
        let user = Arc::new(User { groups: vec!["g".repeat(1 << 19)], ..User::default() });
        let remembered = (0..40).map(|index| {
            let route = Route::Document { verb: "get".into(), path: format!("/{index}{}", "p".repeat(1 << 19)) };
            grants.slot(&(Arc::clone(&user), route.clone()), || weight(&user, &route));
            grants.slots.lock().by_key.len()
        });
        assert_eq!(remembered.max(), Some(15));
    }
}
