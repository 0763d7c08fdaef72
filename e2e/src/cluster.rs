//! One control plane.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use muster_pki::Authority;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::gateway::Gateway;
use crate::objects::GROUPS;
use crate::process::tool;
use crate::{Api, Process, checker, free_port, kubectl, muster, until};

/// An etcd and a kube-apiserver with the aggregation layer and RBAC on. As an [`Api`], it is its administrator.
///
/// When it is dropped, [the checker](checker) confirms that no node is overfull and no gang partial or split.
pub struct Cluster {
    admin: Api,
    /// The administrator's bearer token.
    pub token: String,
    /// The bearer token of the user `guest`, who has no rights.
    pub guest_token: String,
    /// Signs the aggregator's client certificate, whose name is `proxy`.
    pub proxy_authority: Authority,
    /// Signs kube-apiserver's certificate, and users'.
    pub authority: Authority,
    /// Whether the checker looks at it in the end.
    pub is_checked: bool,
    port: u16,
    etcd_port: u16,
    /// In the order started. They end in the opposite one.
    pub processes: Vec<Process>,
    folder: TempDir,
}

impl std::ops::Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.admin
    }
}

impl Cluster {
    /// Starts a control plane without Muster.
    pub fn bare() -> Self {
        let (folder, port, etcd_port) = (tempfile::tempdir().unwrap(), free_port(), free_port());
        let [authority, proxy_authority] = [(); 2].map(|()| Authority::generate().unwrap());
        let [token, guest_token] =
            [(); 2].map(|()| std::iter::repeat_with(fastrand::alphanumeric).take(32).collect::<String>());
        let kubeconfig = kubeconfig(port, authority.certificate(), &json!({ "token": token }));
        let (server, proxy) = (authority.server(&["127.0.0.1"]).unwrap(), proxy_authority.client("proxy").unwrap());
        let tokens = format!("{token},admin,1,system:masters\n{guest_token},guest,2\n");
        for (name, text) in [
            ("kubeconfig", &kubeconfig),
            ("tokens.csv", &tokens),
            ("ca.crt", &server.authority),
            ("server.crt", &server.certificate),
            ("server.key", &server.key),
            ("proxy-ca.crt", &proxy.authority),
            ("proxy.crt", &proxy.certificate),
            ("proxy.key", &proxy.key),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let admin = Api::new(&kubeconfig);
        let mut cluster = Self {
            admin,
            token,
            guest_token,
            proxy_authority,
            authority,
            is_checked: true,
            port,
            etcd_port,
            processes: Vec::new(),
            folder,
        };
        let (client, peer) = (format!("http://127.0.0.1:{etcd_port}"), format!("http://127.0.0.1:{}", free_port()));
        let flags = format!(
            "--data-dir=etcd --listen-client-urls={client} --advertise-client-urls={client} --listen-peer-urls={peer} \
             --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        cluster.start_tool("etcd", &flags);
        let apiserver = cluster.start_apiserver();
        cluster.processes.push(apiserver);
        cluster
    }

    /// Starts a control plane, and `muster up` on it.
    pub fn with_muster() -> Self {
        let mut cluster = Self::bare();
        let muster = cluster.up("muster");
        cluster.processes.push(muster);
        cluster
    }

    /// The administrator's client of the gateway, in a cluster that was started [with Muster](Cluster::with_muster).
    pub fn gateway(&self) -> Gateway {
        Gateway::of(&self.processes[2], &self.path("muster"), &self.token)
    }

    /// Runs `muster up` with the data folder `name`, and waits until it schedules.
    pub fn up(&self, name: &str) -> Process {
        let _ = std::fs::remove_file(self.path(&format!("{name}.log")));
        let process = self.run(name, &["up", "--kubeconfig=kubeconfig", "--data-dir", name]);
        until("Muster schedules", || process.log().contains("the cluster is listed"));
        process
    }

    /// Runs `muster apiserver` with the data folder `name`, and waits until it serves. Returns its port too.
    pub fn apiserver(&self, name: &str, more: &[&str]) -> (Process, u16) {
        let _ = std::fs::remove_file(self.path(&format!("{name}.log")));
        let port = free_port();
        let args = ["apiserver", "--kubeconfig=kubeconfig", "--data-dir", name, &format!("--listen=127.0.0.1:{port}")];
        let process = self.run(name, &[&args, more].concat());
        until("Muster's API server serves", || process.log().contains("serving"));
        (process, port)
    }

    /// Runs `muster` in the cluster's folder, where `kubeconfig` is the administrator's.
    pub fn run(&self, name: &str, args: &[&str]) -> Process {
        Process::start(self.folder.path(), name, muster(args).env("RUST_LOG", "warn,muster=debug,kube_client=off"))
    }

    /// Adds kube-controller-manager, with these controllers.
    pub fn start_controllers(&mut self, controllers: &str) {
        until("discovery has PodGroups", || self.kubectl("api-resources").contains("podgroups"));
        let flags =
            "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --kube-api-qps=5000 --kube-api-burst=5000";
        self.start_tool("kube-controller-manager", &format!("{flags} --controllers={controllers}"));
    }

    /// Runs kube-scheduler under this name, with its rate limit lifted.
    pub fn kube_scheduler(&self, name: &str) -> Process {
        let config = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
            "leaderElection": { "leaderElect": false }, "profiles": [{ "schedulerName": name }],
            "clientConnection": { "kubeconfig": "kubeconfig", "qps": 5000, "burst": 5000 },
        });
        std::fs::write(self.path("scheduler.json"), config.to_string()).unwrap();
        Process::start(
            self.folder(),
            "kube-scheduler",
            tool("kube-scheduler").args(["--config=scheduler.json", "--secure-port=0"]),
        )
    }

    /// Adds a program of the control plane.
    pub fn start_tool(&mut self, name: &str, flags: &str) {
        self.processes.push(Process::start(self.folder.path(), name, tool(name).args(flags.split_whitespace())));
    }

    /// Kills kube-apiserver and starts it again.
    pub fn restart_apiserver(&mut self) {
        self.processes[1].kill();
        self.processes[1] = self.start_apiserver();
    }

    fn start_apiserver(&self) -> Process {
        // Services get loopback addresses, and nodes none, so nothing is ever dialled beyond this machine.
        // There is no kubelet to report nodes ready, and no controller to make service accounts.
        let flags = format!(
            "--etcd-servers=http://127.0.0.1:{} --secure-port={} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --endpoint-reconciler-type=none --service-cluster-ip-range=127.1.0.0/16 \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt \
             --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=https://localhost \
             --service-account-key-file=server.crt --service-account-signing-key-file=server.key \
             --requestheader-client-ca-file=proxy-ca.crt --requestheader-allowed-names=proxy \
             --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group \
             --requestheader-extra-headers-prefix=X-Remote-Extra- \
             --proxy-client-cert-file=proxy.crt --proxy-client-key-file=proxy.key \
             --disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            self.etcd_port, self.port
        );
        let process =
            Process::start(self.folder.path(), "kube-apiserver", tool("kube-apiserver").args(flags.split_whitespace()));
        let ready = [
            "/readyz",
            "/api/v1/namespaces/default",
            "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
        ];
        until("kube-apiserver is ready", || ready.iter().all(|path| self.code(path) == 200));
        process
    }

    /// kube-apiserver's `host:port`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The folder that processes run in.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A file in that folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// kube-apiserver, as the user that this kubeconfig entry describes.
    pub fn connect_as(&self, user: &Value) -> Api {
        Api::new(&kubeconfig(self.port, self.authority.certificate(), user))
    }

    /// Muster's API server with the data folder `name`, without the aggregator in between.
    pub fn connect_directly(&self, name: &str, port: u16, user: &Value) -> Api {
        let authority = Authority::ensure(&self.path(name).join("apiserver-ca.pem")).unwrap();
        Api::new(&kubeconfig(port, authority.certificate(), user))
    }

    /// The same for one at any address with a certificate for its Service, as the administrator.
    pub fn connect_to_replica(&self, address: &str, authority: &Path) -> Api {
        let text = kubeconfig(0, &std::fs::read_to_string(authority).unwrap(), &json!({ "token": self.token }));
        Api::new(&text.replace(
            r#"127.0.0.1:0""#,
            &format!(r#"{address}","tls-server-name":"muster-apiserver.muster-system.svc""#),
        ))
    }

    /// Runs a kubectl command that must succeed.
    #[track_caller]
    pub fn kubectl(&self, args: &str) -> String {
        kubectl(&self.path("kubeconfig"), args, "").unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // A gang that is being bound just now is partial for a moment.
        let mut faults = Vec::new();
        for _ in (0..50).take_while(|_| self.is_checked && !std::thread::panicking()) {
            let groups = self.call("GET", &GROUPS.replace("/namespaces/default", ""), &Value::Null).json();
            faults = checker::faults(&self.get("/api/v1/nodes"), &self.get("/api/v1/pods"), &groups);
            if faults.is_empty() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        assert!(faults.is_empty(), "the checker found: {faults:#?}");
        while self.processes.pop().is_some() {}
    }
}

fn kubeconfig(port: u16, authority: &str, user: &Value) -> String {
    let cluster = json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": BASE64_STANDARD.encode(authority) });
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "e2e",
        "clusters": [{ "name": "e2e", "cluster": cluster }],
        "users": [{ "name": "e2e", "user": user }],
        "contexts": [{ "name": "e2e", "context": { "cluster": "e2e", "user": "e2e" } }],
    })
    .to_string()
}
