//! TLS for a listener.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::serve::Listener;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_rustls::server::TlsStream;

use super::Error;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 1024;

pub struct Tls(ServerConfig);

/// The connections of a port whose handshake has succeeded.
pub(super) struct Secured {
    pub(super) connections: BoxStream<'static, (TlsStream<TcpStream>, SocketAddr)>,
    address: SocketAddr,
}

impl Tls {
    /// Both files are PEM, and the server's own certificate is the first of the chain.
    pub fn read(chain: &Path, key: &Path) -> Result<Self, Error> {
        let unusable = |flag, cause: &dyn ToString| Error::Tls { flag, cause: cause.to_string() };
        let chain = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
        let chain = chain.map_err(|cause| unusable("--tls-cert", &cause))?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable("--tls-key", &cause))?;
        #[expect(
            deprecated,
            reason = "it has no post-quantum key exchange, but is the one that gRPC and S3 clients use"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map(Self)
            .map_err(|cause| unusable("--tls-cert with --tls-key", &cause))
    }

    pub(super) fn secure(&self, listener: TcpListener, address: SocketAddr, protocol: &str) -> Secured {
        let mut config = self.0.clone();
        config.alpn_protocols = vec![protocol.into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let accepted = stream::unfold(listener, async |mut it| Some((Listener::accept(&mut it).await, it)));
        let handshakes = accepted.map(move |(tcp, peer)| {
            let _ = tcp.set_nodelay(true);
            let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(tcp));
            async move {
                let secured = handshake.await.ok()?;
                Some((secured.inspect_err(|error| tracing::debug!(%error, %peer, "no TLS handshake")).ok()?, peer))
            }
        });
        Secured {
            connections: handshakes.buffer_unordered(HANDSHAKES_AT_ONCE).filter_map(std::future::ready).boxed(),
            address,
        }
    }
}

impl Listener for Secured {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        match self.connections.next().await {
            Some(connection) => connection,
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}
