//! The choice of ciphers, and the serving end of TLS with credentials that may change.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CipherSuite, DigitallySignedStruct, DistinguishedName, NamedGroup, RootCertStore, ServerConfig, SignatureScheme,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::{Credentials, Error, Live};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MOST_HANDSHAKES: usize = 4096;
/// Lets a large chunk go out in one system call.
const BUFFER_BYTES: usize = 256 << 10;

/// A connection whose handshake is done.
pub type Connection = tokio_rustls::server::TlsStream<TcpStream>;

/// What a server asks of its clients.
#[derive(Clone, Copy)]
pub enum Clients {
    /// Nothing.
    Anonymous,
    /// A certificate if they have one, which the server judges itself.
    Unjudged,
    /// A certificate from the server's own authority.
    Certified,
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but kube and tonic already build it")]
fn cryptography() -> CryptoProvider {
    let mut provider = ring::default_provider();
    // As in Go, the faster AES comes first.
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    // So does X25519. P-384 is far slower, and each bind in flight has a connection of its own.
    provider.kx_groups.sort_by_key(|group| group.name() == NamedGroup::secp384r1);
    provider
}

/// Gives every client in this process Muster's order of ciphers. Call it before the first is made.
pub fn configure_clients() {
    // Fails only if the choice has been made already.
    let _ = cryptography().install_default();
}

/// Judges client certificates by the authorities in this PEM, if it has any.
pub fn verifier(authorities: &str) -> Option<Arc<dyn ClientCertVerifier>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).filter_map(Result::ok));
    WebPkiClientVerifier::builder_with_provider(roots.into(), cryptography().into()).build().ok()
}

pub(crate) fn acceptor(credentials: &Credentials, clients: Clients) -> Result<TlsAcceptor, Error> {
    let build = || {
        let mut provider = cryptography();
        // rustls would insist on it whenever it is offered, at the cost of a round trip. TLS 1.3 requires only P-256.
        provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        let verifier = match clients {
            Clients::Anonymous => WebPkiClientVerifier::no_client_auth(),
            Clients::Unjudged => Arc::new(ProofOfKey(provider.signature_verification_algorithms)),
            Clients::Certified => verifier(&credentials.authority).ok_or("there is no authority")?,
        };
        let chain = CertificateDer::pem_slice_iter(credentials.certificate.as_bytes()).collect::<Result<_, _>>()?;
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(credentials.key.as_bytes())?)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        config.ignore_client_order = true;
        Ok(Arc::new(config).into())
    };
    build().map_err(Error::Unusable)
}

/// The connections to a listener. Each gets the credentials of its moment.
pub fn accept(
    listener: TcpListener,
    live: Live,
    clients: Clients,
) -> Result<impl Stream<Item = Connection> + Send + 'static, Error> {
    let mut credentials = live.current();
    let mut tls = acceptor(&credentials, clients)?;
    let sockets = stream::unfold(listener, async |listener| {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => return Some((socket, listener)),
                Err(error) => tracing::warn!(%error, "cannot accept a connection"),
            }
            // Most likely out of file descriptors, which only time can mend.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    let handshakes = sockets.map(move |socket| {
        let latest = live.current();
        if !Arc::ptr_eq(&latest, &credentials) {
            tls = acceptor(&latest, clients).unwrap_or(tls.clone());
            credentials = latest;
        }
        shake_hands(tls.clone(), socket)
    });
    Ok(handshakes.buffer_unordered(MOST_HANDSHAKES).filter_map(|outcome| {
        std::future::ready(outcome.inspect_err(|error| tracing::debug!(%error, "a handshake failed")).ok())
    }))
}

async fn shake_hands(tls: TlsAcceptor, socket: TcpStream) -> io::Result<Connection> {
    socket.set_nodelay(true)?;
    let handshake = tls.accept_with(socket, |connection| connection.set_buffer_limit(Some(BUFFER_BYTES)));
    tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await?
}

/// Checks only that a client holds the key of the certificate that it shows. Who signed the certificate is judged
/// for each request, against authorities that may change while the connection lasts.
#[derive(Debug)]
struct ProofOfKey(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for ProofOfKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
