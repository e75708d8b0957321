//! The gRPC channel to a server, which carries the user's credentials and then the session's token.

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::Empty;
use arrow_flight::flight_service_client::FlightServiceClient;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use calve_server::{CONNECTION_WINDOW, KEEP_ALIVE, STREAM_WINDOW};
use http::header::AUTHORIZATION;
use http::uri::Authority;
use http::{HeaderValue, Request, Response};
use parking_lot::Mutex;
use tonic::body::Body;
use tonic::transport::{self, Endpoint};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::error::{Error, Result, Usage};
use crate::options::secret;
use crate::tls::Trust;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) type Channel = BoxCloneSyncService<Request<Body>, Response<Body>, transport::Error>;

#[derive(Debug, Clone)]
pub(crate) struct Remote {
    /// HOST:PORT.
    pub(crate) address: String,
    pub(crate) user: Option<String>,
    pub(crate) tls: Option<Trust>,
}

/// The address, and whether it serves TLS. The error does not repeat the URL, which might hold a password.
pub(crate) fn parse_url(url: &str) -> Result<(String, bool), &'static str> {
    match url.split_once("://").map(|(scheme, address)| (scheme, parse_address(address.trim_end_matches('/')))) {
        Some(("grpc" | "grpc+tcp", Ok(address))) => Ok((address, false)),
        Some(("grpc+tls", Ok(address))) => Ok((address, true)),
        _ => Err("--url is spelled grpc://HOST:PORT, or grpc+tls://HOST:PORT"),
    }
}

/// An address that can be dialled.
pub(crate) fn parse_address(text: &str) -> Result<String, &'static str> {
    match text.parse::<Authority>() {
        Ok(parsed)
            if parsed.port_u16().is_some_and(|port| port > 0) && !parsed.host().is_empty() && !text.contains('@') =>
        {
            Ok(text.to_owned())
        }
        _ => Err("give HOST:PORT"),
    }
}

pub(crate) async fn connect(remote: &Remote) -> Result<Channel> {
    let authorization = Arc::new(Mutex::new(credentials(remote.user.as_deref())?));
    let (shown, scheme) = if remote.tls.is_some() { ("grpc+tls", "https") } else { ("grpc", "http") };
    let unreachable = |cause| Error::Connect { url: format!("{shown}://{}", remote.address), cause };
    let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", remote.address))
        .map_err(unreachable)?
        .connect_timeout(CONNECT_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .http2_keep_alive_interval(KEEP_ALIVE)
        .keep_alive_timeout(KEEP_ALIVE);
    if let Some(trust) = &remote.tls {
        endpoint = endpoint.tls_config(trust.read()?).map_err(unreachable)?;
    }
    let transport = endpoint.connect().await.map_err(unreachable)?;
    let channel = Channel::new(tower::service_fn(move |mut request: Request<Body>| {
        let (transport, authorization) = (transport.clone(), authorization.clone());
        request.headers_mut().extend(authorization.lock().clone().map(|value| (AUTHORIZATION, value)));
        async move {
            let response = transport.oneshot(request).await?;
            if let Some(token) = response.headers().get(AUTHORIZATION) {
                *authorization.lock() = Some(token.clone());
            }
            Ok(response)
        }
    }));
    // Any call checks the credentials and opens the session.
    FlightServiceClient::new(channel.clone()).list_actions(Empty {}).await?;
    Ok(channel)
}

fn credentials(user: Option<&str>) -> Result<Option<HeaderValue>> {
    let header = match (user, secret("CALVE_PASSWORD")?, secret("CALVE_TOKEN")?) {
        (None, _, Some(token)) => format!("Bearer {token}"),
        (user, Some(password), _) => {
            format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{password}", user.unwrap_or("admin"))))
        }
        (None | Some("admin"), None, None) => return Ok(None),
        (Some(_), None, _) => return Err(Usage::NoPassword.into()),
    };
    let mut header = HeaderValue::try_from(header).map_err(|_| Usage::MalformedSecret("CALVE_TOKEN".into()))?;
    header.set_sensitive(true);
    Ok(Some(header))
}
