//! The data folder.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_pki::{Authority, Credentials, DISPATCHER_NAME, GATEWAY_NAME};
use muster_store::{Limits, Location, Store};

pub(crate) struct DataDir(PathBuf);

impl DataDir {
    /// Creates the folder if need be, for its owner alone.
    pub(crate) fn ensure(path: &Path) -> Result<Self> {
        let create = || DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| path.canonicalize());
        create().map(Self).with_context(|| format!("cannot use the data folder {}", path.display()))
    }

    pub(crate) fn store_in(folder: &Path) -> Location {
        Location::Folder(folder.join("store"))
    }

    /// Open this first: its lock keeps a second process from touching anything else here.
    pub(crate) async fn store(&self) -> Result<Store> {
        Ok(Self::store_in(&self.0).open(Limits::default()).await?)
    }

    pub(crate) fn api_credentials(&self, names: &[&str]) -> Result<Credentials> {
        Ok(Authority::ensure(&self.0.join("apiserver-ca.pem"))?.server(names)?)
    }

    /// The credentials of the dispatcher, a shard and the gateway. The last two are written out for other processes.
    pub(crate) fn link_credentials(&self) -> Result<[Credentials; 3]> {
        let authority = Authority::ensure(&self.0.join("dispatcher-ca.pem"))?;
        let client = |name: &str| {
            let credentials = authority.client(name)?;
            credentials.save(&self.0.join(format!("{name}.pem"))).map(|()| credentials)
        };
        Ok([authority.server(&[DISPATCHER_NAME])?, client("shard")?, client(GATEWAY_NAME)?])
    }

    /// What the gateway serves with. The certificate that its clients have to trust is written out.
    pub(crate) fn gateway_credentials(&self, names: &[&str]) -> Result<Credentials> {
        let authority = Authority::ensure(&self.0.join("gateway-ca.pem"))?;
        muster_pki::write_private(&self.gateway_authority(), authority.certificate())?;
        Ok(authority.server(names)?)
    }

    pub(crate) fn gateway_authority(&self) -> PathBuf {
        self.0.join("gateway-ca.crt")
    }

    /// Names this installation in elections, so that a restart need not wait for its own Lease to run out. Only the
    /// holder of the store's lock may use it.
    pub(crate) fn identity(&self) -> Result<String> {
        let path = self.0.join("identity");
        if !path.exists() {
            muster_pki::write_private(&path, uuid::Uuid::new_v4().to_string())?;
        }
        std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }
}
