use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{ClientConfig, NamedGroup, RootCertStore};
use tokio_rustls::TlsConnector;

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

#[test]
fn through_twelve_years_of_rotation_each_issue_and_the_one_before_trust_each_other() {
    let (mut stored, mut previous, mut bundles) = (String::new(), None, Vec::new());
    for month in 0..144 {
        let since_1970 = Duration::from_hours(24 * (20_000 + 30 * month));
        let mut authorities = Authorities::from_pem(&stored).unwrap();
        let issued = authorities.rotate(SystemTime::UNIX_EPOCH + since_1970).unwrap().client("shard").unwrap();
        let before = previous.replace(issued.clone()).unwrap_or(issued.clone());
        for (judge, holder) in [(&before, &issued), (&issued, &before)] {
            let leaf = CertificateDer::from_pem_slice(holder.certificate.as_bytes()).unwrap();
            let verifier = tls::verifier(&judge.authority).unwrap();
            verifier.verify_client_cert(&leaf, &[], UnixTime::since_unix_epoch(since_1970)).unwrap();
        }
        stored = authorities.to_pem();
        bundles.push(issued.authority.matches(END_OF_CERTIFICATE).count());
    }
    bundles.dedup();
    assert_eq!(bundles, [1, 2, 1, 2, 1, 2, 1]);
}

#[test]
fn a_renewal_is_taken_up_once_it_is_whole() {
    let (folder, authority) = (tempfile::tempdir().unwrap(), Authority::generate().unwrap());
    let [old, new] = [(); 2].map(|()| authority.server(&["localhost"]).unwrap());
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    assert!(Live::load(folder.path()).is_err());
    write("tls.crt", &old.certificate);
    write("tls.key", &old.key);
    let live = Live::load(folder.path()).unwrap();
    for (name, text, expected) in [("tls.crt", &new.certificate, &old), ("tls.key", &new.key, &new)] {
        write(name, text);
        std::thread::sleep(Duration::from_secs(1));
        assert_eq!(live.current().certificate, expected.certificate);
    }
}

#[tokio::test]
async fn a_handshake_uses_the_quick_curves() {
    tls::configure_clients();
    let credentials = Authority::generate().unwrap().server(&["localhost"]).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(credentials.authority.as_bytes()).unwrap()).unwrap();
    let installed = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let config = ClientConfig::builder_with_provider(installed)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let (near, far) = tokio::io::duplex(1 << 16);
    let (client, _server) = tokio::try_join!(
        TlsConnector::from(std::sync::Arc::new(config)).connect("localhost".try_into().unwrap(), near),
        tls::acceptor(&credentials, tls::Clients::Anonymous).unwrap().accept(far),
    )
    .unwrap();
    assert_eq!(client.get_ref().1.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519);
    assert_eq!(rcgen::KeyPair::from_pem(&credentials.key).unwrap().algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
}
