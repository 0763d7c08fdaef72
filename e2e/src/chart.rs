//! The Helm chart on a real kube-apiserver. There is no kubelet, so this plays one.
//!
//! Each pod is a process with the chart's arguments, its volumes as folders and its service account's token. It has a
//! loopback address of its own, and a [`Relay`] stands in for each Service.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::gateway::Gateway;
use crate::objects::{With, namespace};
use crate::{Cluster, Lenient, Process, Relay, free_port, kubectl, muster, output, probe_at, until};

const SYSTEM: &str = "/api/v1/namespaces/muster-system";

/// Runs `helm template` with these values.
pub fn render(values: &Value, more: &str) -> Result<String, String> {
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart");
    let mut helm = Command::new("helm");
    helm.args(["template", "muster", chart, "--namespace=muster-system", "--kube-version=1.34.0", "--values=-"]);
    output(helm.args(more.split_whitespace()), &values.to_string())
}

/// One pod of a release.
pub struct Pod {
    /// Its loopback address.
    pub address: String,
    /// Its process, once it has been started.
    pub process: Option<Process>,
    spec: Value,
}

/// The chart's objects in a cluster, and its pods.
pub struct Release {
    /// By name, without `muster-`, such as `dispatcher-0`.
    pub pods: BTreeMap<String, Pod>,
    /// What is between the pods and kube-apiserver.
    pub to_cluster: Relay,
    /// What is before each dispatcher.
    pub to_dispatchers: Vec<Relay>,
    _to_apiservers: Relay,
    /// What the cluster's DNS would resolve, and to what.
    names: Vec<(String, String)>,
    /// The cluster.
    pub cluster: Cluster,
}

impl Release {
    /// Applies the chart, runs its Job and starts its pods.
    pub fn install(cluster: Cluster, values: &Value) -> Self {
        let restricted = json!({ "pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted" });
        cluster.call("POST", "/api/v1/namespaces", &namespace("muster-system"));
        cluster.patch(SYSTEM, &json!({ "metadata": { "labels": restricted } }));
        let root = json!({ "metadata": { "name": "kube-root-ca.crt" }, "data": { "ca.crt": cluster.authority.certificate() } });
        cluster.call("POST", &format!("{SYSTEM}/configmaps"), &root).ok();
        // kubectl would take the namespace of an object that has none from its kubeconfig.
        cluster.kubectl("config set-context --current --namespace=muster-system");
        kubectl(&cluster.path("kubeconfig"), "apply --warnings-as-errors -f -", &render(values, "").unwrap()).unwrap();

        static NEXT: AtomicU8 = AtomicU8::new(0);
        let network = format!("127.{}.{}", 2 + std::process::id() % 250, NEXT.fetch_add(1, Ordering::Relaxed));
        let mut addresses = (1..).map(|host| format!("{network}.{host}"));
        let (mut pods, owners) = (BTreeMap::new(), cluster.kubectl("get deployments,statefulsets,jobs -o json"));
        for owner in serde_json::from_str::<Value>(&owners).unwrap()["items"].items() {
            let spec = &owner["spec"]["template"]["spec"];
            let names: Vec<_> = match owner["spec"]["replicas"].as_u64() {
                Some(count) => {
                    (0..count).map(|index| format!("{}-{index}", &owner["metadata"]["name"].text()[7..])).collect()
                }
                None => vec![spec["containers"][0]["name"].text().into()],
            };
            pods.extend(
                names
                    .into_iter()
                    .zip(&mut addresses)
                    .map(|(name, address)| (name, Pod { address, process: None, spec: spec.clone() })),
            );
        }

        let near = format!("127.0.0.1:{}", free_port());
        let (to_cluster, mut names) =
            (Relay::new(&near, vec![cluster.address()]), vec![("kubernetes.default.svc".into(), near)]);
        let behind = |role: &'static str| pods.iter().filter(move |(name, _)| name.starts_with(role));
        let mut to_dispatchers = Vec::new();
        for ((name, pod), front) in behind("dispatcher").zip(&mut addresses) {
            to_dispatchers.push(Relay::new(&format!("{front}:7444"), vec![format!("{}:7444", pod.address)]));
            names.push((format!("muster-{name}"), front));
        }
        let (front, replicas) =
            (addresses.next().unwrap(), behind("apiserver").map(|(_, pod)| format!("{}:7443", pod.address)));
        let to_apiservers = Relay::new(&format!("{front}:7443"), replicas.collect());
        let alias = json!({ "spec": { "type": "ExternalName", "externalName": front } });
        cluster.patch(&format!("{SYSTEM}/services/muster-apiserver"), &alias);

        let mut release = Self { pods, to_cluster, to_dispatchers, _to_apiservers: to_apiservers, names, cluster };
        release.run_job("certificates");
        release.servers().iter().for_each(|name| release.start(name));
        release.servers().iter().for_each(|name| release.await_ready(name));
        until("the webhook is registered", || release.log("apiserver-0").contains("serving"));
        release
    }

    /// The names of the pods that are not Jobs'.
    pub fn servers(&self) -> Vec<String> {
        self.pods
            .iter()
            .filter(|(_, pod)| pod.spec["restartPolicy"] == "Always")
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// Runs a Job's pod to its end.
    pub fn run_job(&mut self, name: &str) {
        self.start(name);
        assert!(self.process(name).wait().success());
    }

    /// Starts a pod's process, or starts it again.
    pub fn start(&mut self, name: &str) {
        self.pods.get_mut(name).unwrap().process = None;
        self.mount(name);
        let Pod { address, spec, .. } = &self.pods[name];
        let args = spec["containers"][0]["args"].items().iter();
        let args: Vec<_> =
            args.map(|arg| self.localise(name, arg.text()).replace("$(BIND_ADDRESS)", address)).collect();
        let mut command = muster(&args.iter().map(String::as_str).collect::<Vec<_>>());
        let process = Process::start(self.cluster.folder(), name, command.env("HOSTNAME", name).env_remove("RUST_LOG"));
        self.pods.get_mut(name).unwrap().process = Some(process);
    }

    /// Waits for its readiness probe.
    #[track_caller]
    pub fn await_ready(&self, name: &str) {
        until(&format!("{name} is ready"), || self.probe(name, "/readyz").ends_with("\nok"));
    }

    /// What a pod's probes answer.
    pub fn probe(&self, name: &str, path: &str) -> String {
        probe_at(&format!("{}:10251", self.pods[name].address), path)
    }

    /// The dispatcher that schedules.
    pub fn leader(&self) -> String {
        let leads = |name: &String| {
            name.starts_with("dispatcher") && self.probe(name, "/metrics").contains("\nmuster_scheduling 1")
        };
        crate::wait_for("a dispatcher leads", || self.servers().into_iter().find(leads))
    }

    /// A pod's process.
    pub fn process(&mut self, name: &str) -> &mut Process {
        self.pods.get_mut(name).and_then(|pod| pod.process.as_mut()).unwrap()
    }

    /// All that a pod has printed.
    pub fn log(&self, name: &str) -> String {
        self.pods[name].process.as_ref().map(Process::log).unwrap_or_default()
    }

    /// A client of the gateway, which trusts what its Secret now says.
    pub fn gateway(&self, token: &str) -> Gateway {
        let authority = self.path("gateway-0", "/etc/muster/tls/ca.crt");
        Gateway::trusting(&format!("{}:7445", self.pods["gateway-0"].address), authority, token)
    }

    /// Where a pod's path is on this machine.
    pub fn path(&self, name: &str, path: &str) -> PathBuf {
        self.cluster.path(name).join(&path[1..])
    }

    fn localise(&self, name: &str, text: &str) -> String {
        let paths =
            ["/etc/muster", "/var/lib/muster"].map(|path| (path.into(), self.path(name, path).display().to_string()));
        paths.iter().chain(&self.names).fold(text.into(), |text, (theirs, ours)| text.replace(theirs, ours))
    }

    /// Brings a pod's volumes up to date, as its kubelet does from time to time.
    pub fn mount(&self, name: &str) {
        let spec = &self.pods[name].spec;
        for mount in spec["containers"][0]["volumeMounts"].items() {
            let volume = spec["volumes"].items().iter().find(|volume| volume["name"] == mount["name"]).unwrap();
            let folder = self.path(name, mount["mountPath"].text());
            std::fs::create_dir_all(&folder).unwrap();
            for source in volume["projected"]["sources"].items().iter().chain([volume]) {
                self.write_files(name, source, &folder);
            }
        }
    }

    fn write_files(&self, name: &str, source: &Value, folder: &Path) {
        let read = |kind, object: &str| self.cluster.get(&format!("{SYSTEM}/{kind}/{object}"))["data"].take();
        let (files, is_secret) = if let Some(object) = source["configMap"]["name"].as_str() {
            (read("configmaps", object), false)
        } else if let Some(object) = source["secret"]["secretName"].as_str() {
            (read("secrets", object), true)
        } else if let Some(file) = source["serviceAccountToken"]["path"].as_str() {
            let account = self.pods[name].spec["serviceAccountName"].text();
            let issued =
                self.cluster.call("POST", &format!("{SYSTEM}/serviceaccounts/{account}/token"), &json!({})).ok();
            (json!({}).with(json!({ file: issued["status"]["token"] })), false)
        } else {
            return;
        };
        for (file, text) in files.as_object().unwrap() {
            let content = if is_secret {
                BASE64_STANDARD.decode(text.text()).unwrap()
            } else {
                self.localise(name, text.text()).into()
            };
            muster_pki::write_private(&folder.join(file), content).unwrap();
        }
    }
}
