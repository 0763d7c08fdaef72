//! Finding the gateway, and the token to show it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use muster_client::Profile;
use muster_proto::v1::workloads_client::WorkloadsClient;
use tonic::metadata::MetadataMap;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

#[derive(Args)]
pub(super) struct Options {
    /// [default: the kubeconfig's]
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// A token of the cluster [default: the kubeconfig's]
    #[arg(long, env = "MUSTER_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// Where the gateway is [default: what the kubeconfig says]
    #[arg(long, env = "MUSTER_GATEWAY", value_name = "HOST:PORT")]
    gateway: Option<String>,
    /// The authority of its certificate [default: what the kubeconfig says, or the system's]
    #[arg(long, env = "MUSTER_GATEWAY_CA", value_name = "FILE")]
    gateway_ca: Option<PathBuf>,
}

pub(super) type Client = WorkloadsClient<InterceptedService<Channel, Headers>>;

pub(super) struct Connection {
    pub client: Client,
    pub namespace: String,
}

#[derive(Clone)]
pub(super) struct Headers(MetadataMap);

impl Interceptor for Headers {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        *request.metadata_mut() = self.0.clone();
        Ok(request)
    }
}

impl Options {
    pub(super) async fn connect(self) -> Result<Connection> {
        let needs_no_file =
            self.token.is_some() && self.gateway.is_some() && self.kubeconfig.is_none() && self.context.is_none();
        let profile = match Profile::load(self.kubeconfig.as_deref(), self.context).await {
            Err(_) if needs_no_file => Profile::default(),
            outcome => outcome?,
        };
        let token = self
            .token
            .or(profile.token)
            .context("the kubeconfig's user has no token, and the gateway takes nothing else: give --token")?;
        let known = |field: &str| profile.gateway[field].as_str().map(String::from);
        let address = self
            .gateway
            .or(known("address"))
            .context("the kubeconfig does not say where the gateway is: give --gateway")?;
        let read =
            |path: PathBuf| std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()));
        let tls = match self.gateway_ca.map(read).transpose()?.or(known("authority")) {
            Some(authority) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        let connect = async {
            let endpoint = Endpoint::from_shared(format!("https://{}", address.trim_start_matches("https://")))?
                .tls_config(tls)?;
            let patience = Duration::from_secs(30);
            anyhow::Ok(tokio::time::timeout(patience, endpoint.http2_keep_alive_interval(patience).connect()).await??)
        };
        let channel =
            connect.await.map_err(|error| anyhow!("cannot reach the gateway at {address}: {}", error.root_cause()))?;
        let mut headers = MetadataMap::new();
        headers.insert(
            "authorization",
            format!("Bearer {}", token.trim()).parse().context("the token is not one line of text")?,
        );
        // The variable by which CI systems pass their traces on.
        if let Some(context) = std::env::var("TRACEPARENT").ok().and_then(|text| text.parse().ok()) {
            headers.insert(muster_telemetry::TRACEPARENT, context);
        }
        Ok(Connection {
            client: WorkloadsClient::with_interceptor(channel, Headers(headers))
                .max_decoding_message_size(muster_proto::MOST_MESSAGE_BYTES),
            namespace: self.namespace.or(profile.namespace).unwrap_or("default".into()),
        })
    }
}

pub(super) fn complaint(status: Status) -> anyhow::Error {
    anyhow!("{:?}: {}", status.code(), super::output::harmless(status.message()))
}
