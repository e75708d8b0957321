//! Connections to workers, from coordinators and from other workers.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest, WorkerChannel};
use http_body_util::BodyExt;
use moka::sync::Cache;
use tonic::body::Body;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use url::Url;

use super::ClusterKey;
use crate::external;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A worker that answers no ping for this long is taken for dead, and the streams from it fail.
const PING_TIMEOUT: Duration = Duration::from_secs(30);
const STREAM_WINDOW: u32 = 4 << 20;

#[derive(Clone)]
pub struct Channels {
    open: Cache<Url, Channel>,
    cluster: Arc<OnceLock<(ClusterKey, ClientTlsConfig)>>,
}

impl Default for Channels {
    fn default() -> Self {
        Self { open: Cache::builder().time_to_idle(Duration::from_mins(10)).build(), cluster: Arc::default() }
    }
}

impl Channels {
    /// Before this, no worker can be called. `tls` says whom to trust among those that serve it.
    pub fn join(&self, key: ClusterKey, tls: ClientTlsConfig) {
        self.cluster.get_or_init(|| (key, tls));
    }

    /// Whether a worker answers now.
    pub async fn answers(&self, url: &Url) -> bool {
        let ask = async { self.get_worker_client_for_url(url).await?.get_worker_info(GetWorkerInfoRequest {}).await };
        matches!(tokio::time::timeout(2 * CONNECT_TIMEOUT, ask).await, Ok(Ok(_)))
    }

    pub(super) fn to(&self, url: &Url) -> Result<BoxCloneSyncChannel> {
        let (key, tls) = self.cluster.get().ok_or_else(|| internal_datafusion_err!("this process is in no cluster"))?;
        // Streams that wait for their consumer keep their part of the connection's window. Were that used up, the
        // streams that the consumer is waiting for would stall, so only each stream's own window is a limit.
        let endpoint = Endpoint::from_shared(url.to_string())
            .map_err(external)?
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(i32::MAX as u32)
            .http2_keep_alive_interval(PING_TIMEOUT / 6)
            .keep_alive_timeout(PING_TIMEOUT);
        let connect = || match url.scheme() {
            "https" => endpoint.tls_config(tls.clone()).map(|endpoint| endpoint.connect_lazy()),
            _ => Ok(endpoint.connect_lazy()),
        };
        let (channel, key) = (self.open.try_get_with_by_ref(url, connect).map_err(external)?, key.clone());
        let keyed = channel.map_request(move |mut request: http::Request<Body>| {
            key.add_to(request.headers_mut());
            request
        });
        let counted = keyed.map_response(|response: http::Response<Body>| {
            let received = metrics::counter!("calve_exchange_received_bytes_total");
            response.map(|body| {
                Body::new(body.map_frame(move |frame| {
                    received.increment(frame.data_ref().map_or(0, |data| data.len() as u64));
                    frame
                }))
            })
        });
        Ok(BoxCloneSyncChannel::new(counted))
    }
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        self.to(url).map(create_worker_client)
    }
}
