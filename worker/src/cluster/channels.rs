//! Connections to workers, from coordinators and from other workers.

use std::time::Duration;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest, WorkerChannel};
use http_body_util::BodyExt;
use moka::sync::Cache;
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tower::ServiceExt;
use url::Url;

use crate::{external, metrics};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A worker that answers no ping for this long is taken for dead, and the streams from it fail.
const PING_TIMEOUT: Duration = Duration::from_secs(30);
const STREAM_WINDOW: u32 = 4 << 20;

#[derive(Clone)]
pub struct Channels(Cache<Url, Channel>);

impl Default for Channels {
    fn default() -> Self {
        Self(Cache::builder().time_to_idle(Duration::from_mins(10)).build())
    }
}

impl Channels {
    /// Whether a worker answers now.
    pub async fn answers(&self, url: &Url) -> bool {
        let ask = async { self.get_worker_client_for_url(url).await?.get_worker_info(GetWorkerInfoRequest {}).await };
        matches!(tokio::time::timeout(2 * CONNECT_TIMEOUT, ask).await, Ok(Ok(_)))
    }
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        // Streams that wait for their consumer keep their part of the connection's window. Were that used up, the
        // streams that the consumer is waiting for would stall, so only each stream's own window is a limit.
        let endpoint = Endpoint::from_shared(url.to_string())
            .map_err(external)?
            .connect_timeout(CONNECT_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(i32::MAX as u32)
            .http2_keep_alive_interval(PING_TIMEOUT / 6)
            .keep_alive_timeout(PING_TIMEOUT);
        let counted =
            self.0.get_with_by_ref(url, || endpoint.connect_lazy()).map_response(|response: http::Response<Body>| {
                response.map(|body| {
                    Body::new(body.map_frame(|frame| {
                        metrics::RECEIVED.add(frame.data_ref().map_or(0, |data| data.len() as u64));
                        frame
                    }))
                })
            });
        Ok(create_worker_client(BoxCloneSyncChannel::new(counted)))
    }
}
