//! What the ports of a server and of a backend process share: TLS, and the reading of a client's request body.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use quayside_types::{Result, error};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// How long the sender of a refused body may pause before we hang up.
const DRAIN_PATIENCE: Duration = Duration::from_secs(30);

/// From the PEM files of a certificate chain and its key. `protocols` are for ALPN, the preferred one first.
pub fn tls_acceptor(chain: &Path, key: &Path, protocols: &[&str]) -> Result<TlsAcceptor> {
    let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
    let certificates =
        certificates.map_err(|cause| error!(Invalid, "tls_certificate {}: {cause}", chain.display()))?;
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|cause| error!(Invalid, "tls_key {}: {cause}", key.display()))?;
    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it is the provider that every dependency uses"
    )]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    let builder =
        ServerConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions();
    let config =
        builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, key));
    let mut config = config.map_err(|cause| error!(Invalid, "tls_certificate and tls_key: {cause}"))?;
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Ok(Arc::new(config).into())
}

/// Reads a body ahead of its load. If the load gives up, the rest is still read and thrown away:
/// a client that is busy sending would otherwise get a broken pipe instead of the reason.
pub fn read_ahead<E: Display + Send + 'static>(
    mut pieces: impl Stream<Item = Result<Bytes, E>> + Send + Unpin + 'static,
) -> impl Stream<Item = Result<Bytes>> + Send + 'static {
    let (sender, receiver) = mpsc::channel(8);
    tokio::spawn(async move {
        loop {
            let piece = tokio::select! {
                piece = pieces.next() => piece.transpose(),
                () = sender.closed() => break,
            };
            let is_last = !matches!(piece, Ok(Some(_)));
            _ = sender.send(piece).await;
            if is_last {
                return;
            }
        }
        while let Ok(Some(Ok(_))) = tokio::time::timeout(DRAIN_PATIENCE, pieces.next()).await {}
    });
    // Only an explicit `None` is the body's end. A channel that just closes is a body cut short.
    stream::try_unfold(receiver, |mut receiver| async move {
        match receiver.recv().await {
            Some(Ok(piece)) => Ok(piece.map(|piece| (piece, receiver))),
            Some(Err(cause)) => Err(error!(Io, "the body ended early: {cause}")),
            None => Err(error!(Io, "the body ended early")),
        }
    })
}
