//! Flight SQL: routes each call by the command or action that it carries.
//!
//! This implements Flight itself, because arrow-flight's Flight SQL adapter cannot answer GetSchema.

mod actions;
mod cancel;
mod channel;
mod client;
mod columns;
pub(crate) mod decode;
mod download;
mod encode;
mod handle;
mod ingest;
mod metadata;
mod options;
mod parts;
mod resolve;
mod sql_info;
mod statement;
mod transaction;
mod type_info;

use std::sync::Arc;

use arrow::datatypes::Schema;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::sql::{Any, Command, DoPutPreparedStatementResult, DoPutUpdateResult};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use calve_sql::Engine;
use calve_tasks::Jobs;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, StreamExt};
use prost::Message;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use self::cancel::Cancellations;
use self::client::{Arrival, Client};
use self::handle::Bound;
pub use self::parts::serve_parts;
use crate::MAX_MESSAGE_BYTES;
use crate::session::Caller;
use crate::status::{OrStatus, invalid, unsupported};

type Result<T, E = Status> = std::result::Result<T, E>;
type Replies<T> = BoxStream<'static, Result<T>>;

pub(crate) struct FlightSql {
    engine: Arc<Engine>,
    jobs: Arc<Jobs>,
    cancellations: Cancellations,
}

impl FlightSql {
    pub(crate) async fn routes(engine: Arc<Engine>, jobs: Arc<Jobs>) -> Result<Routes, calve_store::Error> {
        let catalog = engine.catalog();
        let cancellations = Cancellations::watch(catalog.store().clone(), catalog.storage().io()).await?;
        let this = Arc::new(Self { engine, jobs, cancellations });
        let service = FlightServiceServer::from_arc(this.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(download::add_route(Routes::new(service), MAX_MESSAGE_BYTES, move |request| this.clone().get(request)))
    }
}

#[tonic::async_trait]
impl FlightService for FlightSql {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    /// Credentials and the token travel in headers, as on any other call.
    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Result<Response<Self::HandshakeStream>> {
        Ok(replies([HandshakeResponse::default()]))
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Result<Response<FlightInfo>> {
        self.info(request).await
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Result<Response<PollInfo>> {
        let info = self.get_flight_info(request).await?.into_inner();
        Ok(Response::new(PollInfo { info: Some(info), progress: Some(1.0), ..PollInfo::default() }))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Result<Response<SchemaResult>> {
        self.schema(request).await
    }

    async fn do_get(&self, _: Request<Ticket>) -> Result<Response<Self::DoGetStream>> {
        Err(Status::internal("DoGet has a route of its own"))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Result<Response<Self::DoPutStream>> {
        self.put(request).await
    }

    async fn do_action(&self, request: Request<Action>) -> Result<Response<Self::DoActionStream>> {
        self.action(request).await
    }

    async fn list_actions(&self, _: Request<Empty>) -> Result<Response<Self::ListActionsStream>> {
        Ok(replies(actions::list()))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Result<Response<Self::ListFlightsStream>> {
        Err(unsupported("ListFlights"))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Result<Response<Self::DoExchangeStream>> {
        Err(unsupported("DoExchange"))
    }
}

/// Their futures' types are erased. Within the trait's methods the compiler cannot reuse its proofs that a future is
/// `Send`, and making them anew takes minutes.
impl FlightSql {
    fn info(&self, request: Request<FlightDescriptor>) -> BoxFuture<'_, Result<Response<FlightInfo>>> {
        Box::pin(async move {
            let caller = Arrival::of(&request)?.caller(self.engine.catalog()).await?;
            let (client, descriptor) = (Client::of(&request)?, request.into_inner());
            let command = command(&descriptor.cmd)?;
            let info = match self.of_query(&caller, &command).await? {
                Some(bound) => self.start(&caller, client, bound).await?,
                None => flight_info(&*metadata::schema(&command)?, descriptor.cmd.clone())?,
            };
            // The ticket repeats a large command, and both together might be more than the client accepts.
            let is_small = descriptor.cmd.len() < encode::TARGET_BYTES / 2;
            Ok(Response::new(FlightInfo { flight_descriptor: is_small.then_some(descriptor), ..info }))
        })
    }

    fn schema(&self, request: Request<FlightDescriptor>) -> BoxFuture<'_, Result<Response<SchemaResult>>> {
        Box::pin(async move {
            let caller = Arrival::of(&request)?.caller(self.engine.catalog()).await?;
            let command = command(&request.get_ref().cmd)?;
            let schema = match self.of_query(&caller, &command).await? {
                Some(bound) => columns::of_result(Client::of(&request)?, &self.describe(&caller, &bound).await?.schema),
                None => metadata::schema(&command)?,
            };
            Ok(Response::new(SchemaResult { schema: encode::schema(&schema)? }))
        })
    }

    fn get(self: Arc<Self>, request: Request<Ticket>) -> download::Download {
        Box::pin(async move {
            let (catalog, client) = (self.engine.catalog(), Client::of(&request)?);
            match command(&request.get_ref().ticket)? {
                // The ticket has the session as it was.
                Command::TicketStatementQuery(ticket) => {
                    self.fetch(Caller::of(&request), client, handle::read_ticket(&ticket)?).await
                }
                other => {
                    let caller = Arrival::of(&request)?.caller(catalog).await?;
                    let session = self.session_for_metadata(&caller).await?;
                    let _attendance = self.engine.attend(&session).await.or_status()?;
                    let schema = metadata::schema(&other)?;
                    let rows = metadata::rows(catalog, &session.principal, client, other).await?;
                    encode::batches(schema, stream::iter([Ok(rows)]))
                }
            }
        })
    }

    fn put(&self, request: Request<Streaming<FlightData>>) -> BoxFuture<'_, Result<Response<Replies<PutResult>>>> {
        Box::pin(async move {
            let caller = Arrival::of(&request)?.caller(self.engine.catalog()).await?;
            let options = ingest::header_options(request.metadata());
            let mut rest = request.into_inner();
            let mut first = rest.message().await?.ok_or_else(|| {
                invalid(
                    "the upload is empty: ADBC sends nothing for data with no record batch, so give it one of no rows",
                )
            })?;
            let descriptor =
                first.flight_descriptor.take().ok_or_else(|| invalid("DoPut must start with a descriptor"))?;
            let data = stream::iter([Ok(first)]).chain(rest);
            if !descriptor.path.is_empty() {
                return self.write_channel(&caller, &descriptor.path, data).await.map(Response::new);
            }
            let count = |rows: u64| DoPutUpdateResult { record_count: rows.cast_signed() }.encode_to_vec();
            let result = match command(&descriptor.cmd)? {
                Command::CommandStatementUpdate(update) => {
                    count(self.update(&caller, Bound::new(update.query, update.transaction_id.as_deref())?).await?)
                }
                Command::CommandPreparedStatementUpdate(update) => {
                    let bound = self.prepared(&caller, &update.prepared_statement_handle).await?.bind(data).await?;
                    count(self.update(&caller, bound).await?)
                }
                Command::CommandPreparedStatementQuery(query) => {
                    let bound = Bound::from_bytes(&query.prepared_statement_handle)?.bind(data).await?;
                    let handle = bound.to_handle()?.encode_to_vec().into();
                    DoPutPreparedStatementResult { prepared_statement_handle: Some(handle) }.encode_to_vec()
                }
                Command::CommandStatementIngest(ingest) => count(self.ingest(&caller, ingest, options, data).await?),
                other => return Err(unsupported_command(&other)),
            };
            Ok(replies([PutResult { app_metadata: result.into() }]))
        })
    }

    fn action(&self, request: Request<Action>) -> BoxFuture<'_, Result<Response<Replies<arrow_flight::Result>>>> {
        Box::pin(async move {
            let (arrival, client) = (Arrival::of(&request)?, Client::of(&request)?);
            Ok(replies(self.act(arrival, client, request.into_inner()).await?.map(arrow_flight::Result::new)))
        })
    }
}

fn replies<T: Send + 'static>(items: impl IntoIterator<Item = T>) -> Response<Replies<T>> {
    Response::new(stream::iter(items.into_iter().map(Ok).collect::<Vec<_>>()).boxed())
}

fn command(bytes: &[u8]) -> Result<Command> {
    Command::try_from(decode::message::<Any>("Flight SQL command", bytes)?).map_err(invalid)
}

fn unsupported_command(command: &Command) -> Status {
    match command.type_url().rsplit_once('.') {
        Some((_, name)) => unsupported(format_args!("{name} in this call")),
        None => invalid("the call holds no Flight SQL command"),
    }
}

/// One endpoint keeps the rows in order for every client. It names no location, so they go on through their proxy.
fn flight_info(schema: &Schema, ticket: impl Into<bytes::Bytes>) -> Result<FlightInfo> {
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(ticket));
    Ok(FlightInfo { schema: encode::schema(schema)?, ..FlightInfo::new().with_endpoint(endpoint).with_ordered(true) })
}
