//! A user's kubeconfig, read as kubectl reads it, for what a command needs to call the gateway.

use std::path::Path;

use http::header::AUTHORIZATION;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tower::{Layer, ServiceExt};

use crate::ConfigError;

/// The extension of a kubeconfig's cluster that says where its gateway is: `address`, and `authority` in PEM.
pub const GATEWAY_EXTENSION: &str = "muster.sh/gateway";

/// One context of a kubeconfig.
#[derive(Default)]
pub struct Profile {
    /// Its namespace.
    pub namespace: Option<String>,
    /// Its user's bearer token, from whichever file or plugin has it.
    pub token: Option<String>,
    /// See [`GATEWAY_EXTENSION`].
    pub gateway: Value,
}

impl Profile {
    /// Reads this file, or else those of `$KUBECONFIG`, or else `~/.kube/config`.
    pub async fn load(path: Option<&Path>, context: Option<String>) -> Result<Self, ConfigError> {
        let load = async {
            let file = path.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
            let name = context.as_ref().or(file.current_context.as_ref());
            let chosen = file.contexts.iter().find(|it| Some(&it.name) == name).and_then(|it| it.context.as_ref());
            let cluster = file.clusters.iter().find(|it| chosen.is_some_and(|chosen| chosen.cluster == it.name));
            let mut extensions = cluster.and_then(|it| it.cluster.as_ref()?.extensions.as_ref()).into_iter().flatten();
            let gateway = extensions.find(|it| it.name == GATEWAY_EXTENSION).map(|it| it.extension.clone());
            let config =
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions { context, ..Default::default() })
                    .await?;
            // kube gives up a token only by putting it on a request.
            let catch = tower::service_fn(|request: http::Request<String>| {
                let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
                let token = header.and_then(|text| text.strip_prefix("Bearer ")).map(String::from);
                std::future::ready(Ok::<_, tower::BoxError>(http::Response::new(token)))
            });
            let token = match config.auth_layer()? {
                Some(layer) => layer.layer(catch).oneshot(http::Request::new(String::new())).await?.into_body(),
                None => None,
            };
            Ok(Self { namespace: Some(config.default_namespace), token, gateway: gateway.unwrap_or_default() })
        };
        let name = path.map_or("of this shell".into(), |path| path.display().to_string());
        load.await.map_err(|error: tower::BoxError| ConfigError::new(&name, &*error))
    }
}
