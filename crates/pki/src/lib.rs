//! The certificates that Muster's roles present to each other and to the cluster.
//!
//! An installation is known by its [`Authority`], which is kept in its data folder. Everything that the authority
//! signs is made anew at each start.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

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
}

/// A certificate authority.
pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

/// What one end of a TLS connection needs, in PEM.
#[derive(Clone)]
pub struct Credentials {
    /// The authority that signed both ends.
    pub authority: String,
    /// This end's certificate.
    pub certificate: String,
    /// This end's private key.
    pub key: String,
}

impl Authority {
    /// Makes an authority that lives only in memory.
    pub fn generate() -> Result<Self, Error> {
        let key = KeyPair::generate()?;
        let certificate = authority_params().self_signed(&key)?.pem();
        Ok(Self { certificate, issuer: Issuer::new(authority_params(), key) })
    }

    /// Reads the authority kept at `path`, making it first if there is none.
    pub fn ensure(path: &Path) -> Result<Self, Error> {
        match std::fs::read_to_string(path) {
            Ok(text) => {
                let malformed = || Error::Malformed(path.into());
                let (certificate, key) = split_certificate(&text).ok_or_else(malformed)?;
                let key = KeyPair::from_pem(key).map_err(|_| malformed())?;
                Ok(Self { certificate, issuer: Issuer::new(authority_params(), key) })
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let authority = Self::generate()?;
                write_private(path, &[&*authority.certificate, &authority.issuer.key().serialize_pem()].concat())?;
                Ok(authority)
            }
            Err(error) => Err(Error::File(path.into(), error)),
        }
    }

    /// The authority's certificate, in PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// Credentials for a server with these DNS names or IP addresses.
    pub fn server(&self, names: &[&str]) -> Result<Credentials, Error> {
        let params = CertificateParams::new(names.iter().map(|name| name.to_string()).collect::<Vec<_>>())?;
        self.issue(params, "muster", ExtendedKeyUsagePurpose::ServerAuth)
    }

    /// Credentials for a client of this name.
    pub fn client(&self, name: &str) -> Result<Credentials, Error> {
        self.issue(CertificateParams::default(), name, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        name: &str,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<Credentials, Error> {
        params.distinguished_name.push(DnType::CommonName, name);
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Credentials { authority: self.certificate.clone(), certificate, key: key.serialize_pem() })
    }
}

impl Credentials {
    /// Writes one file that only its owner can read.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        write_private(path, &[&*self.authority, &self.certificate, &self.key].concat())
    }

    /// Reads what [`Credentials::save`] wrote.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(path).map_err(|error| Error::File(path.into(), error))?;
        let parts = split_certificate(&text).and_then(|(authority, rest)| Some((authority, split_certificate(rest)?)));
        let (authority, (certificate, key)) = parts.ok_or_else(|| Error::Malformed(path.into()))?;
        Ok(Self { authority, certificate, key: key.into() })
    }
}

/// The name that a client's certificate was issued to.
pub fn client_name(der: &[u8]) -> Option<String> {
    let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
    certificate.subject().iter_common_name().next()?.as_str().ok().map(String::from)
}

/// Replaces the file at `path`, whole and durably, with one of mode 0600.
pub fn write_private(path: &Path, text: &str) -> Result<(), Error> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|error| Error::File(path.into(), error))
}

fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "muster authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// The first certificate of a PEM file, and the rest.
fn split_certificate(text: &str) -> Option<(String, &str)> {
    let (first, rest) = text.split_once(END_OF_CERTIFICATE)?;
    Some((format!("{first}{END_OF_CERTIFICATE}\n"), rest.trim_start()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn an_authority_is_made_once_and_kept_private() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ca.pem");
        let first = Authority::ensure(&path).unwrap();
        assert_eq!(Authority::ensure(&path).unwrap().certificate(), first.certificate());
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);

        std::fs::write(&path, "oops").unwrap();
        assert!(matches!(Authority::ensure(&path), Err(Error::Malformed(_))));
    }
}
