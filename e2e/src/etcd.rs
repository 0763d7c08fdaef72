//! An etcd for Muster's store, which wants TLS and a client certificate.

use std::path::PathBuf;
use std::process::Command;

use muster_pki::{Authority, Credentials};
use tempfile::TempDir;

use crate::process::tool;
use crate::{Process, free_port, output, until};

/// One member.
pub struct Etcd {
    /// Where clients reach it.
    pub url: String,
    /// Its process.
    pub process: Process,
    flags: String,
    folder: TempDir,
}

impl Etcd {
    /// Starts it, with more flags.
    pub fn start(more: &str) -> Self {
        let (folder, authority) = (tempfile::tempdir().unwrap(), Authority::generate().unwrap());
        for (name, issued) in [("server", authority.server(&["127.0.0.1"])), ("client", authority.client("muster"))] {
            let Credentials { authority, certificate, key } = issued.unwrap();
            std::fs::create_dir(folder.path().join(name)).unwrap();
            for (file, text) in Credentials::FILES.into_iter().zip([authority, certificate, key]) {
                std::fs::write(folder.path().join(name).join(file), text).unwrap();
            }
        }
        let (url, peer) = (format!("https://127.0.0.1:{}", free_port()), format!("http://127.0.0.1:{}", free_port()));
        let flags = format!(
            "--data-dir=data --listen-client-urls={url} --advertise-client-urls={url} --listen-peer-urls={peer} \
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer} --heartbeat-interval=20 \
             --election-timeout=100 --enable-grpc-gateway=false --client-cert-auth --trusted-ca-file=server/ca.crt \
             --cert-file=server/tls.crt --key-file=server/tls.key {more}"
        );
        let process = Process::start(folder.path(), "etcd", tool("etcd").args(flags.split_whitespace()));
        let etcd = Self { url, process, flags, folder };
        etcd.control("endpoint health");
        etcd
    }

    /// Starts it again, once it has been killed.
    pub fn restart(&mut self) {
        self.process = Process::start(self.folder.path(), "etcd", tool("etcd").args(self.flags.split_whitespace()));
        self.control("endpoint health");
    }

    /// The folder of a client's certificates.
    pub fn client_tls(&self) -> PathBuf {
        self.folder.path().join("client")
    }

    /// Runs etcdctl until it succeeds.
    pub fn control(&self, args: &str) {
        let mut command: Command = tool("etcdctl");
        command.current_dir(self.client_tls()).args(["--cacert=ca.crt", "--cert=tls.crt", "--key=tls.key"]);
        command.args(["--dial-timeout=500ms", "--command-timeout=2s", "--endpoints", &self.url]).args(args.split(' '));
        until(args, || output(&mut command, "").is_ok());
    }
}
