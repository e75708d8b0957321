//! Answers `DoGet` with messages that are encoded already, which the generated service cannot.

use std::convert::Infallible;

use arrow_flight::Ticket;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use axum::routing::post;
use futures::future::BoxFuture;
use futures::stream::{self, StreamExt};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::codec::Codec;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::service::Routes;
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;

use super::encode::Message;
use super::{Replies, Result};
use crate::status::invalid;

pub(super) const SERVICE: &str = "/arrow.flight.protocol.FlightService";

pub(super) type Download = BoxFuture<'static, Result<Replies<Message>>>;

/// `most_bytes` is the size of the largest ticket.
pub(super) fn add_route(
    routes: Routes,
    most_bytes: usize,
    get: impl Fn(tonic::Request<Ticket>) -> Download + Clone + Send + Sync + 'static,
) -> Routes {
    let handle = move |request: Request| async move {
        let download = async move {
            let request = ticket(request, most_bytes).await?;
            get(request).await
        };
        download.await.map_or_else(Status::into_http, respond)
    };
    routes.into_axum_router().route(&format!("{SERVICE}/DoGet"), post(handle)).into()
}

async fn ticket(request: Request, most_bytes: usize) -> Result<tonic::Request<Ticket>> {
    let (metadata, extensions, body) = tonic::Request::from_http(request).into_parts();
    let decoder = ProstCodec::<Ticket, Ticket>::default().decoder();
    let ticket = Streaming::new_request(decoder, body, None, Some(most_bytes)).message().await?;
    Ok(tonic::Request::from_parts(metadata, extensions, ticket.ok_or_else(|| invalid("DoGet needs a ticket"))?))
}

/// The status is the last thing sent, so a client cannot take a response that breaks off for a whole one.
pub(super) fn respond(messages: Replies<Message>) -> Response {
    let frames = stream::unfold(Some(messages), async |messages: Option<Replies<Message>>| {
        let mut messages = messages?;
        let status = match messages.next().await {
            Some(Ok(pieces)) => return Some((pieces.into_iter().map(Frame::data).collect(), Some(messages))),
            Some(Err(status)) => status,
            None => Status::ok(""),
        };
        let mut trailers = HeaderMap::new();
        if let Err(unsendable) = status.add_header(&mut trailers) {
            drop(unsendable.add_header(&mut trailers));
        }
        Some((vec![Frame::trailers(trailers)], None))
    });
    let mut response =
        Response::new(Body::new(StreamBody::new(frames.flat_map(stream::iter).map(Ok::<_, Infallible>))));
    response.headers_mut().insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    response
}
