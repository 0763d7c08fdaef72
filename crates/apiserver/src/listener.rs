//! TLS and HTTP connections.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::rt::Executor;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use muster_pki::Credentials;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CipherSuite, DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::auth::Peer;
use crate::handler::Api;
use crate::render::CHUNK_BYTES;
use crate::stall::{self, Cancellable};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
/// The aggregator sends every client's watches down one connection.
const STREAMS_PER_CONNECTION: u32 = 1000;

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but kube and tonic already build it")]
pub(crate) fn cryptography() -> Arc<CryptoProvider> {
    let mut provider = ring::default_provider();
    // As in Go, the faster AES comes first.
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

pub(crate) fn acceptor(credentials: &Credentials) -> Result<TlsAcceptor, Box<dyn std::error::Error + Send + Sync>> {
    let provider = cryptography();
    let verifier = Arc::new(ProofOfKey(provider.signature_verification_algorithms));
    let chain = CertificateDer::pem_slice_iter(credentials.certificate.as_bytes()).collect::<Result<_, _>>()?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, PrivateKeyDer::from_pem_slice(credentials.key.as_bytes())?)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    config.ignore_client_order = true;
    Ok(Arc::new(config).into())
}

pub(crate) async fn serve(listener: TcpListener, tls: TlsAcceptor, api: Arc<Api>) {
    let connections = GracefulShutdown::new();
    while let Some(accepted) = api.shutdown.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, _)) => {
                let connection = converse(socket, tls.clone(), Arc::clone(&api), connections.watcher());
                Cancellable.execute(async {
                    if let Err(error) = connection.await {
                        tracing::debug!(%error, "a connection failed");
                    }
                });
            }
            Err(error) => {
                // Most likely out of file descriptors, which only time can mend.
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    let _ = timeout(DRAIN_TIMEOUT, connections.shutdown()).await;
}

async fn converse(
    socket: TcpStream,
    tls: TlsAcceptor,
    api: Arc<Api>,
    drain: Watcher,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    socket.set_nodelay(true)?;
    // A whole chunk goes out in one system call.
    let handshake = tls.accept_with(socket, |connection| connection.set_buffer_limit(Some(4 * CHUNK_BYTES)));
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
    let peer = Arc::new(Peer::new(stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec()));
    let service = service_fn(move |request| {
        let (api, peer) = (Arc::clone(&api), Arc::clone(&peer));
        async move { Ok::<_, Infallible>(api.handle(&peer, request).await.map(stall::guard)) }
    });
    let mut http = auto::Builder::new(Cancellable);
    http.http1().timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(120));
    http.http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(Duration::from_secs(60))
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        // A user in hundreds of groups arrives with a header for each.
        .max_header_list_size(1 << 20);
    drain.watch(http.serve_connection(TokioIo::new(stream), service)).await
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
