//! Results that clients fetch from the workers: the endpoints that a coordinator gives, and a worker's side of them.

use std::sync::Arc;

use arrow_flight::sql::Command;
use arrow_flight::{FlightEndpoint, FlightInfo, Ticket};
use axum::routing::post;
use calve_proto::plan::delivery;
use calve_proto::store::statement_ticket::{Part, Result as Named};
use calve_sql::{Delivery, present};
use calve_worker::cluster::{Outlets, Undelivered};
use futures::stream::{self, StreamExt};
use tonic::service::Routes;
use tonic::{Request, Status};
use uuid::Uuid;

use super::client::Client;
use super::download::{self, SERVICE};
use super::encode::{self, Message};
use super::{FlightSql, Replies, Result, columns, command, handle};
use crate::status::{OrStatus, invalid, status};

const MAX_TICKET_BYTES: usize = 4 << 10;

impl FlightSql {
    /// Leaves the query running, and names a worker for each of its parts.
    pub(super) fn hand_out(&self, client: Client, Delivery { schema, parts, running }: Delivery) -> Result<FlightInfo> {
        let id = Uuid::new_v4().to_string();
        // An expiration time would tell clients that they may fetch a part again.
        let endpoint = |delivery::Part { location, ticket, .. }| {
            let ticket = Ticket::new(handle::write_ticket(Named::Part(Part { id: id.clone(), signed: ticket })));
            FlightEndpoint::new().with_ticket(ticket).with_location(location)
        };
        let schema = encode::schema(&columns::of_result(client, &schema))?;
        let info = FlightInfo { schema, ordered: parts.len() == 1, ..FlightInfo::new() };
        let cancelled = self.cancellations.wait(&id);
        tokio::spawn(async move {
            tokio::select! { _ = cancelled => (), () = running => () }
        });
        Ok(FlightInfo { endpoint: parts.into_iter().map(endpoint).collect(), ..info })
    }
}

/// Adds the little of Flight that a worker speaks. A ticket is all that it asks of a client.
pub fn serve_parts(routes: Routes, outlets: Arc<Outlets>) -> Routes {
    let routes = download::add_route(routes, MAX_TICKET_BYTES, move |request| {
        Box::pin(std::future::ready(fetch(&outlets, &request)))
    });
    // A driver that has a password offers it wherever it connects.
    let greet = async || download::respond(stream::empty().boxed());
    routes.into_axum_router().route(&format!("{SERVICE}/Handshake"), post(greet)).into()
}

fn fetch(outlets: &Outlets, request: &Request<Ticket>) -> Result<Replies<Message>> {
    let client = Client::of(request)?;
    let named = match command(&request.get_ref().ticket)? {
        Command::TicketStatementQuery(ticket) => Some(handle::read_ticket(&ticket)?),
        _ => None,
    };
    let Some(Named::Part(Part { signed, .. })) = named else {
        return Err(invalid("this is a worker, and the ticket is for a coordinator"));
    };
    let part = outlets.claim(&signed).map_err(|refusal| match refusal {
        Undelivered::Gone => Status::not_found(refusal.to_string()),
        _ => Status::unauthenticated(refusal.to_string()),
    })?;
    let schema = Arc::clone(&part.schema);
    columns::rows(
        client,
        part.schema,
        part.batches.map(move |batch| present(&batch.map_err(interrupted)?, &schema).or_status()),
    )
}

fn interrupted(cause: Undelivered) -> Status {
    match cause {
        Undelivered::Failed(error) => {
            let error = calve_sql::Error::from(error);
            status(error.kind(), error)
        }
        other => Status::aborted(other.to_string()),
    }
}
