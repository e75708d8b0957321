//! Binds a process's ports, and serves them until it is told to stop.

mod gather;
mod tls;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use futures::{FutureExt, StreamExt};
use tokio::net::{TcpListener, lookup_host};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;

use self::gather::Gathered;
pub use self::tls::Tls;

/// HTTP/2's default windows of 64 KiB would stall every record batch for several round trips.
pub const STREAM_WINDOW: u32 = 8 << 20;
pub const CONNECTION_WINDOW: u32 = 64 << 20;
/// How often a silent peer is pinged, and how long it has to answer. Its calls end when it does not.
pub const KEEP_ALIVE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; choose another HOST:PORT with {flag}")]
    Listen { flag: &'static str, address: String, cause: io::Error },
    #[error("cannot use {flag}: {cause}")]
    Tls { flag: &'static str, cause: String },
    #[error("the gRPC server failed: {0}")]
    Grpc(#[from] tonic::transport::Error),
    #[error("the HTTP server failed: {0}")]
    Http(io::Error),
    #[error("cannot describe the gRPC services: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error(transparent)]
    Store(#[from] calve_store::Error),
}

pub struct Listeners {
    grpc: TcpListener,
    http: Option<TcpListener>,
    tls: Option<Tls>,
    pub grpc_address: SocketAddr,
    pub http_address: Option<SocketAddr>,
}

impl Listeners {
    /// Whether `address` can be reached only from this machine.
    pub async fn is_loopback(flag: &'static str, address: &str) -> Result<bool, Error> {
        let mut resolved = lookup_host(address).await.map_err(cannot_listen(flag, address))?;
        Ok(resolved.all(|resolved| resolved.ip().to_canonical().is_loopback()))
    }

    pub async fn bind(grpc: &str, http: Option<&str>, tls: Option<Tls>) -> Result<Self, Error> {
        let (grpc, grpc_address) = bind("--listen", grpc).await?;
        let (http, http_address) = match http {
            Some(address) => Some(bind("--http", address).await?).unzip(),
            None => (None, None),
        };
        Ok(Self { grpc, http, tls, grpc_address, http_address })
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Serves the routes, and gRPC health beside them, which needs no credentials. After `stop` it takes no new call,
    /// and returns when the others have ended.
    pub async fn serve(self, grpc: Routes, http: Router, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (health, health_service) = tonic_health::server::health_reporter();
        let stopping = CancellationToken::new();
        let grpc = Server::builder()
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(1 << 20)
            .http2_keepalive_interval(Some(KEEP_ALIVE))
            .http2_keepalive_timeout(Some(KEEP_ALIVE))
            // A query that ends early resets many streams at once, which the default takes for an attack.
            .http2_max_pending_accept_reset_streams(Some(4096))
            .add_routes(grpc.add_service(health_service));
        let stopped = || stopping.clone().cancelled_owned();
        let grpc = match &self.tls {
            Some(tls) => {
                let secured = tls.secure(self.grpc, self.grpc_address, "h2").connections;
                let incoming = secured.map(|(it, _)| io::Result::Ok(Gathered::new(it)));
                grpc.serve_with_incoming_shutdown(incoming, stopped()).left_future()
            }
            None => {
                let incoming = TcpIncoming::from(self.grpc).with_nodelay(Some(true)).map(|it| it.map(Gathered::new));
                grpc.serve_with_incoming_shutdown(incoming, stopped()).right_future()
            }
        };
        let http = async {
            match (self.http.zip(self.http_address), &self.tls) {
                (None, _) => Ok(()),
                (Some((listener, address)), Some(tls)) => {
                    axum::serve(tls.secure(listener, address, "http/1.1"), http).with_graceful_shutdown(stopped()).await
                }
                (Some((listener, _)), None) => {
                    let listener = listener.tap_io(|tcp| _ = tcp.set_nodelay(true));
                    axum::serve(listener, http).with_graceful_shutdown(stopped()).await
                }
            }
            .map_err(Error::Http)
        };
        let close = async {
            stop.await;
            health.set_service_status("", ServingStatus::NotServing).await;
            stopping.cancel();
            Ok(())
        };
        tokio::try_join!(async { Ok(grpc.await?) }, http, close).map(drop)
    }
}

async fn bind(flag: &'static str, address: &str) -> Result<(TcpListener, SocketAddr), Error> {
    let listener = TcpListener::bind(address).await.map_err(cannot_listen(flag, address))?;
    let bound = listener.local_addr().map_err(cannot_listen(flag, address))?;
    Ok((listener, bound))
}

fn cannot_listen(flag: &'static str, address: &str) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Listen { flag, address: address.to_owned(), cause }
}
