//! Keeps web pages of other sites away from an open server, on which every caller is `admin`.
//!
//! A server that asks for credentials needs none of this: a browser never adds them to a request by itself.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use calve_identity::Authenticator;
use http::StatusCode;
use http::header::{HOST, ORIGIN, USER_AGENT};
use http::uri::Authority;

pub(crate) fn keep_out(routes: Router, authenticator: Arc<Authenticator>) -> Router {
    routes.layer(middleware::from_fn_with_state(authenticator, pass))
}

async fn pass(State(authenticator): State<Arc<Authenticator>>, request: Request, next: Next) -> Response {
    match suspicion(&request) {
        Some(reason) if authenticator.is_open().await.unwrap_or(true) => {
            (StatusCode::FORBIDDEN, reason).into_response()
        }
        _ => next.run(request).await,
    }
}

fn suspicion(request: &Request) -> Option<&'static str> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let origin = header(ORIGIN);
    // Every browser's name for itself has this word. Other programs may call the server by any name.
    if origin.is_none() && !header(USER_AGENT).is_some_and(|agent| agent.contains("Gecko")) {
        return None;
    }
    let host = request.uri().authority().map(Authority::as_str).or(header(HOST)).unwrap_or_default();
    if origin.is_some_and(|origin| origin.split_once("://").is_none_or(|(_, from)| from != host)) {
        return Some("this server has no password, so it takes no request from a page of another site");
    }
    // Another site can have its own name lead here, and is then of the same origin.
    let is_address = |name: &str| {
        name.rsplit('.').next() == Some("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    (!host.parse::<Authority>().is_ok_and(|host| is_address(host.host())))
        .then_some("this server has no password, so a browser must open it as localhost or by its IP address")
}
