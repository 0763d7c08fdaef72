//! Who is calling, and whether they may. Muster grants nothing itself: the cluster decides both.

mod reviews;
mod trust;

use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use muster_client::Client;
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::reviews::Reviews;
pub(crate) use self::trust::Peer;
use self::trust::Trust;
use crate::StartError;
use crate::error::{ApiError, Result, qualified};
use crate::route::Route;

/// kube-apiserver lets this group do anything without asking an authoriser.
const MASTERS: &str = "system:masters";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct User {
    username: String,
    uid: String,
    groups: Vec<String>,
    extra: BTreeMap<String, Vec<String>>,
}

pub(crate) enum Access {
    OneUser { token: String },
    Delegated { trust: watch::Receiver<Arc<Trust>>, reviews: Box<Reviews> },
}

impl Access {
    pub(crate) async fn delegated(client: &Client, shutdown: &CancellationToken) -> Result<Self, StartError> {
        let trust = Trust::follow(client, shutdown).await?;
        Ok(Self::Delegated { trust, reviews: Box::new(Reviews::new(client.clone())) })
    }

    /// Fails with 401 or 403 unless the caller may do what `route` asks.
    pub(crate) async fn check(&self, peer: &Peer, headers: &HeaderMap, route: &Route) -> Result<()> {
        match self {
            Self::OneUser { token } => {
                if !bearer_token(headers).is_some_and(|given| given.as_bytes().ct_eq(token.as_bytes()).into()) {
                    return Err(ApiError::unauthorized());
                }
            }
            Self::Delegated { trust, reviews } => {
                let certified = peer.user(&trust.borrow(), headers);
                let user = match (certified, bearer_token(headers)) {
                    (Some(user), _) => Some(Arc::new(user)),
                    (None, Some(token)) => reviews.authenticate(token).await?,
                    (None, None) => None,
                };
                let user = user.ok_or_else(ApiError::unauthorized)?;
                if !user.groups.iter().any(|group| group == MASTERS) && !reviews.authorize(&user, route).await? {
                    return Err(denial(&user, route));
                }
            }
        }
        // kube-apiserver resolves these before it forwards. To ignore them would run a request with more rights
        // than it asked for.
        if headers.contains_key("impersonate-user") {
            return Err(ApiError::forbidden("impersonation works only through kube-apiserver"));
        }
        Ok(())
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn denial(user: &User, route: &Route) -> ApiError {
    let name = &user.username;
    let target = match route {
        Route::Document { verb, path } => {
            return ApiError::forbidden(format!("forbidden: User {name:?} cannot {verb} path {path:?}"));
        }
        Route::Resource(target) => target,
    };
    let object = if target.name.is_empty() { String::new() } else { format!(" {:?}", target.name) };
    let resource = format!("{}/{}", target.plural, target.subresource);
    let scope = match target.namespace.as_str() {
        "" => "at the cluster scope".into(),
        namespace => format!("in the namespace {namespace:?}"),
    };
    ApiError::forbidden(format!(
        "{}{object} is forbidden: User {name:?} cannot {} resource {:?} in API group {:?} {scope}",
        qualified(&target.plural, &target.group),
        target.verb.name(),
        resource.trim_end_matches('/'),
        target.group,
    ))
    .about(&target.group, &target.plural, &target.name)
}
