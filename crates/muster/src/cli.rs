//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Parser, Subcommand, value_parser};
use muster_config::Config;

pub(crate) const API_ADDRESS: &str = "127.0.0.1:7443";
pub(crate) const DISPATCHER_ADDRESS: &str = "127.0.0.1:7444";
pub(crate) const GATEWAY_ADDRESS: &str = "127.0.0.1:7445";
pub(crate) const DASHBOARD_ADDRESS: &str = "127.0.0.1:7446";
pub(crate) const PROBE_ADDRESS: &str = "127.0.0.1:10251";

pub(crate) const SERVICE: &str = "muster-apiserver";

/// A gang scheduler for Kubernetes
#[derive(Parser)]
#[command(version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Write logs as JSON, one object to a line
    #[arg(long, global = true, env = "MUSTER_JSON_LOGS", help_heading = "Logs")]
    pub json_logs: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    #[command(flatten)]
    User(crate::commands::Command),
    /// Schedule an example workload in a sandbox, show where it went, and exit
    Demo,
    /// Run every role in one process, on a sandbox or on a cluster
    Up(Up),
    /// Serve the Workload API, policies, plans and the webhook, and register them with a cluster
    Apiserver(Apiserver),
    /// Watch a cluster, hand its pending pods to shards, and bind what they propose
    Dispatcher(Dispatcher),
    /// Search for placements on behalf of a dispatcher
    Shard(Shard),
    /// Serve the public gRPC API and the dashboard
    Gateway(Gateway),
    /// Check a configuration, and print it with its defaults filled in
    Config(Settings),
    /// Print a script that makes a shell complete these commands
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct Probes {
    /// Where to serve /livez, /readyz and /metrics [default: 127.0.0.1:10251, or a free port]
    #[arg(long, value_name = "IP:PORT")]
    pub probes: Option<SocketAddr>,
}

#[derive(Args)]
pub(crate) struct Settings {
    /// A MusterConfiguration or a GodelSchedulerConfiguration [default: Muster's defaults]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Settings {
    pub(crate) fn load(&self) -> anyhow::Result<Arc<Config>> {
        let config = self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        config.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(Arc::new(config))
    }
}

/// The cluster that the command line names, or else the configuration.
pub(crate) fn kubeconfig(given: Option<PathBuf>, config: &Config) -> Option<PathBuf> {
    given.or_else(|| Some(&config.client_connection.kubeconfig).filter(|path| !path.is_empty()).map(PathBuf::from))
}

#[derive(Args)]
pub(crate) struct Up {
    /// Where to keep the store and the keys, and to write the sandbox's kubeconfig
    #[arg(long, value_name = "DIR", default_value = "muster-data")]
    pub data_dir: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
    /// How many shards to run
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u16).range(1..=256))]
    pub shards: u16,
    /// Schedule this cluster instead of a sandbox. Its kube-apiserver must run on this machine
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The number of racks in a new sandbox
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(..=10_000), conflicts_with = "kubeconfig")]
    pub racks: u32,
    /// The number of 8-GPU nodes in each
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u32).range(..=100), conflicts_with = "kubeconfig")]
    pub nodes_per_rack: u32,
}

#[derive(Args)]
pub(crate) struct Apiserver {
    /// The cluster to extend
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
    /// Where to keep the store and the keys
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Where to listen
    #[arg(long, value_name = "IP:PORT", default_value = API_ADDRESS)]
    pub listen: SocketAddr,
    /// The DNS name at which kube-apiserver reaches this machine
    #[arg(long, value_name = "NAME", default_value = "localhost")]
    pub advertise: String,
    /// The Service to create in muster-system for that name
    #[arg(long, value_name = "NAME", default_value = SERVICE)]
    pub service: String,
    /// Serve only these API versions, such as scheduling.k8s.io/v1beta1 [default: all that the cluster lacks]
    #[arg(long, value_name = "GROUP/VERSION", value_delimiter = ',')]
    pub serve: Vec<String>,
    #[command(flatten)]
    pub probes: Probes,
}

#[derive(Args)]
pub(crate) struct Dispatcher {
    /// The cluster to schedule [default: the configuration's clientConnection.kubeconfig]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Settings,
    /// Where to keep the keys, and to write shard.pem and gateway.pem
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Where to listen for shards
    #[arg(long, value_name = "IP:PORT", default_value = DISPATCHER_ADDRESS)]
    pub listen: SocketAddr,
}

#[derive(Args)]
pub(crate) struct Shard {
    /// The dispatcher to serve
    #[arg(long, value_name = "HOST:PORT", default_value = DISPATCHER_ADDRESS)]
    pub dispatcher: String,
    /// The shard.pem that the dispatcher wrote
    #[arg(long, value_name = "FILE")]
    pub credentials: PathBuf,
    /// What the dispatcher calls this shard
    #[arg(long, env = "HOSTNAME", default_value = "shard")]
    pub name: String,
    /// Serve only this sub-cluster, where '' is the default one. It can be repeated [default: all]
    #[arg(long = "sub-cluster", value_name = "NAME")]
    pub sub_clusters: Vec<String>,
    #[command(flatten)]
    pub probes: Probes,
}

#[derive(Args)]
pub(crate) struct Gateway {
    /// The cluster. Its user is not used
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
    /// The dispatcher to ask. It can be repeated
    #[arg(long = "dispatcher", value_name = "HOST:PORT", default_value = DISPATCHER_ADDRESS)]
    pub dispatchers: Vec<String>,
    /// The gateway.pem that the dispatcher wrote
    #[arg(long, value_name = "FILE")]
    pub credentials: PathBuf,
    /// Where to serve gRPC and the dashboard, over TLS
    #[arg(long, value_name = "IP:PORT", default_value = GATEWAY_ADDRESS)]
    pub listen: SocketAddr,
    /// Where to serve the dashboard in plain HTTP too. It must be a loopback address, since viewers send tokens
    #[arg(long, value_name = "IP:PORT")]
    pub dashboard: Option<SocketAddr>,
    /// Make a certificate, keep its authority here, and write gateway-ca.crt for clients
    #[arg(long, value_name = "DIR", required_unless_present = "tls_cert", conflicts_with = "tls_cert")]
    pub data_dir: Option<PathBuf>,
    /// The names or addresses to put in that certificate
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "localhost,127.0.0.1")]
    pub advertise: Vec<String>,
    /// Serve with this certificate instead
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub probes: Probes,
}
