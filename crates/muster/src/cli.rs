//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{ArgGroup, Args, Parser, Subcommand, value_parser};
use muster_config::Config;
use muster_pki::Live;
use muster_store::{Etcd, Location};

use crate::data::DataDir;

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
    /// Copy all that Muster stores to a file, while it runs
    Backup(Backup),
    /// Make a store from a backup, on sled or etcd
    Restore(Restore),
    /// Issue the Helm chart's certificates anew, as Secrets in muster-system
    Certificates(Certificates),
    /// Remove Muster's webhook and APIServices from a cluster. The store stays as it is
    Unregister(Cluster),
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
pub(crate) struct Cluster {
    /// The cluster
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: PathBuf,
}

#[derive(Args)]
pub(crate) struct Storage {
    /// The data folder, which has the store on sled
    #[arg(long, value_name = "DIR", group = "source")]
    pub data_dir: Option<PathBuf>,
    /// The members of an etcd that has the store instead
    #[arg(long, value_name = "URL", value_delimiter = ',', group = "source")]
    etcd: Vec<String>,
    /// What the store's keys start with there
    #[arg(long, value_name = "PREFIX", default_value = "/muster", requires = "etcd")]
    etcd_prefix: String,
    /// A folder with etcd's ca.crt and, if it wants them, a client's tls.crt and tls.key
    #[arg(long, value_name = "DIR", requires = "etcd")]
    etcd_tls: Option<PathBuf>,
    /// Leave it to others to compact etcd's history
    #[arg(long, requires = "etcd")]
    no_etcd_compaction: bool,
}

impl Storage {
    pub(crate) fn location(&self) -> anyhow::Result<Location> {
        Ok(match &self.data_dir {
            Some(folder) => DataDir::store_in(folder),
            None => Location::Etcd(Etcd {
                endpoints: self.etcd.clone(),
                prefix: self.etcd_prefix.clone(),
                tls: self.etcd_tls.as_deref().map(Live::load).transpose()?,
                compacts: !self.no_etcd_compaction,
            }),
        })
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub(crate) struct Backup {
    /// The file to write, or - for standard output
    pub file: PathBuf,
    /// Ask the Muster that serves this cluster, instead of opening the store
    #[arg(long, value_name = "FILE", group = "source")]
    pub kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub storage: Storage,
}

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub(crate) struct Restore {
    /// The backup, or - for standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub storage: Storage,
    /// Delete the store that is there
    #[arg(long)]
    pub replace: bool,
}

#[derive(Args)]
pub(crate) struct Certificates {
    #[command(flatten)]
    pub cluster: Cluster,
    /// More names or addresses for the gateway's certificate
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub advertise: Vec<String>,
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
#[command(group = ArgGroup::new("source").required(true))]
pub(crate) struct Apiserver {
    /// The cluster to extend
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
    #[command(flatten)]
    pub storage: Storage,
    /// A folder with its tls.crt, tls.key and ca.crt [default: made in the data folder]
    #[arg(long, value_name = "DIR", required_unless_present = "data_dir")]
    pub tls: Option<PathBuf>,
    /// Where to listen
    #[arg(long, value_name = "IP:PORT", default_value = API_ADDRESS)]
    pub listen: SocketAddr,
    /// The DNS name at which kube-apiserver reaches this machine
    #[arg(long, value_name = "NAME", default_value = "localhost")]
    pub advertise: String,
    /// The Service to create in muster-system for that name
    #[arg(long, value_name = "NAME", default_value = SERVICE)]
    pub service: String,
    /// That Service exists already, and leads here from this port
    #[arg(long, value_name = "PORT", conflicts_with = "advertise")]
    pub service_port: Option<u16>,
    /// A ClusterRole whose deletion is to take the APIServices and the webhook with it
    #[arg(long, value_name = "NAME")]
    pub owner: Option<String>,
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
    #[arg(long, value_name = "DIR", required_unless_present = "tls", conflicts_with = "tls")]
    pub data_dir: Option<PathBuf>,
    /// A folder with its tls.crt, tls.key and ca.crt instead
    #[arg(long, value_name = "DIR")]
    pub tls: Option<PathBuf>,
    /// Where to listen for shards
    #[arg(long, value_name = "IP:PORT", default_value = DISPATCHER_ADDRESS)]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub probes: Probes,
}

#[derive(Args)]
pub(crate) struct Shard {
    /// A dispatcher to serve. It can be repeated
    #[arg(long = "dispatcher", value_name = "HOST:PORT", default_value = DISPATCHER_ADDRESS)]
    pub dispatchers: Vec<String>,
    /// The shard.pem that the dispatcher wrote, or a folder with tls.crt, tls.key and ca.crt
    #[arg(long, value_name = "PATH")]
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
    /// The gateway.pem that the dispatcher wrote, or a folder with tls.crt, tls.key and ca.crt
    #[arg(long, value_name = "PATH")]
    pub credentials: PathBuf,
    /// Where to serve gRPC and the dashboard, over TLS
    #[arg(long, value_name = "IP:PORT", default_value = GATEWAY_ADDRESS)]
    pub listen: SocketAddr,
    /// Where to serve the dashboard in plain HTTP too. It must be a loopback address, since viewers send tokens
    #[arg(long, value_name = "IP:PORT")]
    pub dashboard: Option<SocketAddr>,
    /// Make a certificate, keep its authority here, and write gateway-ca.crt for clients
    #[arg(long, value_name = "DIR", required_unless_present = "tls", conflicts_with = "tls")]
    pub data_dir: Option<PathBuf>,
    /// The names or addresses to put in that certificate
    #[arg(long, value_name = "NAME", value_delimiter = ',', default_value = "localhost,127.0.0.1")]
    pub advertise: Vec<String>,
    /// Serve with the tls.crt and tls.key in this folder instead
    #[arg(long, value_name = "DIR")]
    pub tls: Option<PathBuf>,
    #[command(flatten)]
    pub probes: Probes,
}
