//! A client of the gateway.

use std::path::{Path, PathBuf};

use muster_proto::v1::workloads_client::WorkloadsClient;
use muster_proto::v1::{Role, SubmitRequest, Topology, WorkloadSpec};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Response, Status};

use crate::{Process, RUNTIME, wait_for};

/// One gateway, as one caller.
#[derive(Clone)]
pub struct Gateway {
    /// Its `host:port`.
    pub address: String,
    /// The file of its certificate's authority.
    pub authority: PathBuf,
    /// What every call carries.
    pub headers: Vec<(&'static str, String)>,
    client: WorkloadsClient<Channel>,
}

impl Gateway {
    /// Connects with a token to one that made its certificate in this data folder.
    pub fn new(address: &str, data: &Path, token: &str) -> Self {
        Self::trusting(address, data.join("gateway-ca.crt"), token)
    }

    /// Connects with a token to one whose certificate the authority in this file has signed.
    pub fn trusting(address: &str, authority: PathBuf, token: &str) -> Self {
        let tls = ClientTlsConfig::new()
            .domain_name("localhost")
            .ca_certificate(Certificate::from_pem(std::fs::read(&authority).unwrap()));
        let endpoint = Endpoint::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap();
        let client = WorkloadsClient::new(RUNTIME.block_on(async { endpoint.connect_lazy() }));
        Self { address: address.into(), authority, headers: Vec::new(), client }.with_token(token)
    }

    /// Connects to the one that `muster up` has announced.
    pub fn of(up: &Process, data: &Path, token: &str) -> Self {
        Self::new(&announced(up, "MUSTER_GATEWAY="), data, token)
    }

    /// The same gateway, as another caller.
    pub fn with_token(&self, token: &str) -> Self {
        Self { headers: vec![("authorization", format!("Bearer {token}"))], ..self.clone() }
    }

    /// Makes a call, such as `WorkloadsClient::get`.
    pub fn call<I, O>(
        &self,
        method: impl AsyncFnOnce(&mut WorkloadsClient<Channel>, Request<I>) -> Result<Response<O>, Status>,
        message: I,
    ) -> Result<O, Status> {
        let mut request = Request::new(message);
        self.headers.iter().for_each(|(name, value)| _ = request.metadata_mut().insert(*name, value.parse().unwrap()));
        RUNTIME.block_on(method(&mut self.client.clone(), request)).map(Response::into_inner)
    }
}

/// The rest of the line that a process has printed after these words.
pub fn announced(process: &Process, words: &str) -> String {
    wait_for(words, || Some(process.log().split_once(words)?.1.split_once('\n')?.0.to_owned()))
}

/// Pods of 8 GPUs.
pub fn role(name: &str, count: u32) -> Role {
    let resources = [("gpu".into(), "8".into())].into();
    Role { name: name.into(), count, image: "none".into(), resources, ..Role::default() }
}

/// A workload whose roles need one rack.
pub fn submission(name: &str, roles: Vec<Role>) -> SubmitRequest {
    let topology = Some(Topology { required: crate::objects::RACK.into(), preferred: Vec::new() });
    SubmitRequest {
        name: name.into(),
        spec: Some(WorkloadSpec { roles, topology, ..Default::default() }),
        ..Default::default()
    }
}
