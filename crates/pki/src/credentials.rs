//! Credentials in files, which may change.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::tls::{Clients, acceptor};
use crate::{Error, split_certificate, write_private};

const REREAD_AFTER: Duration = Duration::from_secs(1);

/// What one end of a TLS connection needs, in PEM. What it has no use for may be empty.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    /// The authorities that sign both ends.
    pub authority: String,
    /// This end's certificate.
    pub certificate: String,
    /// This end's private key.
    pub key: String,
}

impl Credentials {
    /// The names of the three in a Secret of the type `kubernetes.io/tls`.
    pub const FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

    /// Writes one file that only its owner can read.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        write_private(path, [&*self.authority, &self.certificate, &self.key].concat())
    }

    /// Reads a folder with those [files](Self::FILES), or what [`Credentials::save`] wrote.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let read = |path: &Path| std::fs::read_to_string(path).map_err(|error| Error::File(path.into(), error));
        let credentials = if path.is_dir() {
            let [authority, certificate, key] = Self::FILES.map(|name| match read(&path.join(name)) {
                Err(Error::File(_, error)) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
                outcome => outcome,
            });
            Self { authority: authority?, certificate: certificate?, key: key? }
        } else {
            let text = read(path)?;
            let parts = split_certificate(&text).and_then(|(first, rest)| Some((first, split_certificate(rest)?)));
            let (authority, (certificate, key)) = parts.ok_or_else(|| Error::Malformed(path.into()))?;
            Self { authority, certificate, key: key.into() }
        };
        let only_trusts =
            !credentials.authority.is_empty() && credentials.certificate.is_empty() && credentials.key.is_empty();
        match acceptor(&credentials, Clients::Anonymous) {
            Err(Error::Unusable(why)) if !only_trusts => Err(Error::File(
                path.into(),
                std::io::Error::other(format!("it needs a tls.crt and its tls.key: {why}")),
            )),
            _ => Ok(credentials),
        }
    }

    /// When the certificate expires, in seconds since 1970.
    pub fn expiry(&self) -> Option<i64> {
        crate::expiry(&self.certificate)
    }
}

/// The latest usable credentials at a path.
#[derive(Clone)]
pub struct Live {
    path: Option<PathBuf>,
    latest: Arc<Mutex<(Arc<Credentials>, Instant)>>,
}

impl From<Credentials> for Live {
    fn from(credentials: Credentials) -> Self {
        Self { path: None, latest: Arc::new((credentials.into(), Instant::now()).into()) }
    }
}

impl Live {
    /// Follows whatever [`Credentials::load`] finds there.
    pub fn load(path: &Path) -> Result<Self, Error> {
        Ok(Self { path: Some(path.into()), ..Credentials::load(path)?.into() })
    }

    /// The same pointer, until they change.
    pub fn current(&self) -> Arc<Credentials> {
        let (credentials, read_at) = &mut *self.latest.lock();
        if let Some(path) = self.path.as_ref().filter(|_| read_at.elapsed() >= REREAD_AFTER) {
            *read_at = Instant::now();
            match Credentials::load(path) {
                Ok(found) if found == **credentials || (found.key.is_empty() && !credentials.key.is_empty()) => {}
                Ok(found) => {
                    tracing::info!(path = %path.display(), "the certificates have changed");
                    *credentials = found.into();
                }
                Err(error) => tracing::warn!(%error, "keeping the earlier certificates"),
            }
        }
        Arc::clone(credentials)
    }
}
