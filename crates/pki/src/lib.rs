//! The certificates that Muster's roles present to each other and to the cluster.
//!
//! An [`Authority`] issues [`Credentials`]. A role holds them as [`Live`], which follows their files as they change.

mod authority;
mod credentials;
pub mod tls;

#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub use crate::authority::{Authorities, Authority};
pub use crate::credentials::{Credentials, Live};

/// The name in the dispatcher's certificate, whatever address shards reach it at.
pub const DISPATCHER_NAME: &str = "dispatcher.muster";

/// The name in the gateway's certificate, when it calls the dispatcher.
pub const GATEWAY_NAME: &str = "gateway";

const END_OF_CERTIFICATE: &str = "-----END CERTIFICATE-----";

/// Why there is no certificate.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot use {0}: {1}")]
    File(PathBuf, io::Error),
    #[error("{0} does not hold the certificates that Muster wrote there")]
    Malformed(PathBuf),
    #[error("cannot make a certificate: {0}")]
    Generate(#[from] rcgen::Error),
    #[error("cannot use the certificate and key: {0}")]
    Unusable(Box<dyn std::error::Error + Send + Sync>),
}

/// The name that a client's certificate was issued to.
pub fn client_name(der: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    certificate.subject().iter_common_name().next()?.as_str().ok().map(String::from)
}

/// When the first certificate in this PEM expires, in seconds since 1970.
fn expiry(pem: &str) -> Option<i64> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?;
    Some(pem.parse_x509().ok()?.validity().not_after.timestamp())
}

/// Replaces the file at `path`, whole and durably, with one of mode 0600.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Error> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(content.as_ref())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|error| Error::File(path.into(), error))
}

/// The first certificate of a PEM file, and the rest.
fn split_certificate(text: &str) -> Option<(String, &str)> {
    let (first, rest) = text.split_once(END_OF_CERTIFICATE)?;
    Some((format!("{first}{END_OF_CERTIFICATE}\n"), rest.trim_start()))
}
