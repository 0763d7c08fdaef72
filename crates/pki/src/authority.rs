//! Issuing certificates.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

use crate::{Credentials, Error, split_certificate, write_private};

const DAY: Duration = Duration::from_hours(24);
const YEAR: Duration = DAY.saturating_mul(365);

/// A certificate authority.
pub struct Authority {
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
    /// What the holders of its certificates are to trust, and for when they are issued. Unset, itself and for ever.
    terms: Option<(String, Range<SystemTime>)>,
}

impl Authority {
    /// Makes an authority that lives only in memory.
    pub fn generate() -> Result<Self, Error> {
        Self::generate_for(None)
    }

    fn generate_for(validity: Option<&Range<SystemTime>>) -> Result<Self, Error> {
        let key = new_key()?;
        let certificate = valid_for(authority_params(), validity).self_signed(&key)?.pem();
        Ok(Self { certificate, issuer: Issuer::new(authority_params(), key), terms: None })
    }

    /// Reads the authority kept at `path`, making it first if there is none.
    pub fn ensure(path: &Path) -> Result<Self, Error> {
        match std::fs::read_to_string(path) {
            Ok(text) => Self::from_pem(&text).ok_or_else(|| Error::Malformed(path.into())),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let authority = Self::generate()?;
                write_private(path, authority.to_pem()).map(|()| authority)
            }
            Err(error) => Err(Error::File(path.into(), error)),
        }
    }

    fn from_pem(text: &str) -> Option<Self> {
        let (certificate, key) = split_certificate(text)?;
        Some(Self { certificate, issuer: Issuer::new(authority_params(), KeyPair::from_pem(key).ok()?), terms: None })
    }

    fn to_pem(&self) -> String {
        [&*self.certificate, &self.issuer.key().serialize_pem()].concat()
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
        params: CertificateParams,
        name: &str,
        usage: ExtendedKeyUsagePurpose,
    ) -> Result<Credentials, Error> {
        let (trusted, validity) = self.terms.as_ref().map(|(trusted, validity)| (trusted, validity)).unzip();
        let mut params = valid_for(params, validity);
        params.distinguished_name.push(DnType::CommonName, name);
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Credentials {
            authority: trusted.unwrap_or(&self.certificate).clone(),
            certificate,
            key: key.serialize_pem(),
        })
    }
}

/// Authorities that succeed each other, the oldest first.
///
/// Each lasts five years. Its successor is trusted for a year before it signs anything, so that everyone has heard
/// of it by then.
#[derive(Default)]
pub struct Authorities(Vec<Authority>);

impl Authorities {
    /// Reads what [`Authorities::to_pem`] gave.
    pub fn from_pem(text: &str) -> Option<Self> {
        text.split_inclusive("-----END PRIVATE KEY-----\n").map(Authority::from_pem).collect::<Option<_>>().map(Self)
    }

    /// Their certificates and keys.
    pub fn to_pem(&self) -> String {
        self.0.iter().map(Authority::to_pem).collect()
    }

    /// Drops and adds authorities as their ages ask, and returns the one to sign with. What it signs lasts 90 days.
    pub fn rotate(&mut self, now: SystemTime) -> Result<&Authority, Error> {
        let lasts = |authority: &Authority, time: Duration| {
            let end = Duration::from_secs(crate::expiry(&authority.certificate).unwrap_or(0).unsigned_abs());
            SystemTime::UNIX_EPOCH + end > now + time
        };
        self.0.retain(|authority| lasts(authority, Duration::ZERO));
        // Clocks differ, so everything is valid from the day before.
        if !self.0.iter().any(|authority| lasts(authority, 2 * YEAR)) {
            self.0.push(Authority::generate_for(Some(&(now - DAY..now + 5 * YEAR)))?);
        }
        let trusted = self.0.iter().map(Authority::certificate).collect();
        let signer = self.0.iter().position(|authority| lasts(authority, YEAR)).unwrap_or_default();
        self.0[signer].terms = Some((trusted, now - DAY..now + 90 * DAY));
        Ok(&self.0[signer])
    }
}

fn valid_for(mut params: CertificateParams, validity: Option<&Range<SystemTime>>) -> CertificateParams {
    if let Some(validity) = validity {
        (params.not_before, params.not_after) = (validity.start.into(), validity.end.into());
    }
    params
}

/// Every handshake uses it, and P-256 is much faster than rcgen's own choice.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "muster authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}
