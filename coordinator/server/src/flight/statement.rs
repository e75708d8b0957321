//! Runs statements. A query runs when its rows are fetched, unless that is to be from the workers. Anything else runs once,
//! when it is submitted, because drivers send it through the query path too and may fetch its result never or twice.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use arrow::ipc::writer::StreamWriter;
use arrow_flight::FlightInfo;
use arrow_flight::sql::Command;
use calve_proto::store::statement_ticket::{IssuedToken, Merged, Query, Report, Result as Ticket};
use calve_sql::{Counts, Description, Outcome, Statement};
use futures::{StreamExt, TryStreamExt};
use tonic::Status;
use uuid::Uuid;

use super::client::Client;
use super::encode::Message;
use super::handle::{Bound, write_ticket};
use super::{FlightSql, Replies, Result, columns, decode, encode, flight_info};
use crate::session::{self, Caller};
use crate::status::{OrStatus, invalid};

impl FlightSql {
    pub(super) async fn describe(&self, caller: &Caller, bound: &Bound) -> Result<Description> {
        let statement = self.engine.parse(&caller.session, &bound.sql).or_status()?;
        let session = caller.session_in(bound.transaction)?;
        self.engine.describe(&session, &statement, bound.parameters.as_ref()).await.or_status()
    }

    /// The statement of a command that runs one through the query path.
    pub(super) async fn of_query(&self, caller: &Caller, command: &Command) -> Result<Option<Bound>> {
        Ok(Some(match command {
            Command::CommandStatementQuery(query) => Bound::new(query.query.clone(), query.transaction_id.as_deref())?,
            Command::CommandPreparedStatementQuery(query) => {
                self.prepared(caller, &query.prepared_statement_handle).await?
            }
            _ => return Ok(None),
        }))
    }

    pub(super) async fn prepared(&self, caller: &Caller, handle: &[u8]) -> Result<Bound> {
        let bound = Bound::from_bytes(handle)?;
        Ok(Bound { transaction: self.successor(caller, bound.transaction).await?, ..bound })
    }

    /// The query path, up to the ticket.
    pub(super) async fn start(&self, caller: &Caller, client: Client, bound: Bound) -> Result<FlightInfo> {
        let statement = self.engine.parse(&caller.session, &bound.sql).or_status()?;
        if statement.returns_rows() {
            let (session, parameters) = (caller.session_in(bound.transaction)?, bound.parameters.as_ref());
            if let Some(delivery) = self.engine.deliver(&session, &statement, parameters).await.or_status()? {
                return self.hand_out(client, delivery);
            }
            let schema = self.engine.describe(&session, &statement, parameters).await.or_status()?.schema;
            let store = self.engine.catalog().store();
            let query = Query {
                id: Uuid::new_v4().to_string(),
                statement: Some(bound.to_handle()?),
                session: Some(session::to_state(&session)),
                as_of: if session.principal.in_transaction() { store.revision().await.or_status()? } else { 0 },
                schema_digest: digest(&schema)?,
            };
            return flight_info(&columns::of_result(client, &schema), write_ticket(Ticket::Query(query)));
        }
        let (message, ticket) = self.run(caller, &statement, bound).await?;
        let (row, rows) = (outcome_row(&ticket)?, rows_affected(&ticket));
        // ADBC reports `total_records` as the statement's row count.
        let info = flight_info(row.schema_ref(), write_ticket(ticket))?;
        Ok(info.with_total_records(rows.unwrap_or(-1)).with_app_metadata(message))
    }

    /// The update path. The count is never negative, which JDBC would take to announce a result set.
    pub(super) async fn update(&self, caller: &Caller, bound: Bound) -> Result<u64> {
        let statement = self.engine.parse(&caller.session, &bound.sql).or_status()?;
        Ok(rows_affected(&self.run(caller, &statement, bound).await?.1).unwrap_or(0).cast_unsigned())
    }

    /// Runs a statement to its end, and gives its message and the ticket that holds its outcome.
    async fn run(&self, caller: &Caller, statement: &Statement, bound: Bound) -> Result<(String, Ticket)> {
        let (_, outcome) =
            caller.execute(&self.engine, bound.transaction, statement, bound.parameters.as_ref()).await?;
        match outcome.or_status()? {
            Outcome::Done { message, rows: Some(rows) } => Ok((message, Ticket::RowsAffected(rows.cast_signed()))),
            Outcome::Done { message, rows: None } => Ok((message.clone(), Ticket::Status(message))),
            Outcome::Merged(counts @ Counts { inserted, updated, deleted }) => {
                Ok((counts.to_string(), Ticket::Merged(Merged { inserted, updated, deleted })))
            }
            // Without a message, clients fetch the row.
            Outcome::Token(calve_sql::IssuedToken { name, secret }) => {
                Ok((String::new(), Ticket::IssuedToken(IssuedToken { name, secret })))
            }
            Outcome::Report(report, rows) => {
                let mut writer = StreamWriter::try_new(Vec::new(), &report.schema()).or_status()?;
                writer.write(&report).or_status()?;
                let report = Report { rows: writer.into_inner().or_status()?, rows_affected: rows.cast_signed() };
                Ok((String::new(), Ticket::Report(report)))
            }
            Outcome::Rows(mut rows) => {
                while rows.batches.try_next().await.or_status()?.is_some() {}
                Ok((String::new(), Ticket::Status(String::new())))
            }
        }
    }

    /// An outcome is in its ticket, so showing it needs no caller.
    pub(super) async fn fetch(
        &self,
        caller: Result<Caller>,
        client: Client,
        ticket: Ticket,
    ) -> Result<Replies<Message>> {
        let query = match ticket {
            Ticket::Query(query) => query,
            Ticket::Part(_) => {
                return Err(invalid(
                    "the ticket is for the worker that its endpoint names; fetch it there, or UNSET DIRECT_FETCH",
                ));
            }
            outcome => return encode::batch(outcome_row(&outcome)?),
        };
        let caller = caller?;
        let bound = Bound::from_handle(query.statement.unwrap_or_default())?;
        let statement = self.engine.parse(&caller.session, &bound.sql).or_status()?;
        let not_a_query = || invalid("the ticket holds a statement that is not a query");
        if !statement.returns_rows() {
            return Err(not_a_query());
        }
        let mut session = session::from_state(caller.session.principal.clone(), query.session.unwrap_or_default())?;
        session.principal = session.principal.as_of(query.as_of);
        let outcome = tokio::select! {
            biased;
            cancelled = self.cancellations.wait(&query.id) => return Err(cancelled),
            outcome = self.engine.execute(&mut session, &statement, bound.parameters.as_ref()) => outcome.or_status()?,
        };
        let Outcome::Rows(rows) = outcome else { return Err(not_a_query()) };
        if digest(&rows.schema)? != query.schema_digest {
            return Err(Status::aborted("a table's columns changed before the query was fetched; run it again"));
        }
        let messages = columns::rows(client, rows.schema, rows.batches.map(OrStatus::or_status))?;
        Ok(self.cancellations.until_cancelled(&query.id, messages))
    }
}

fn digest(schema: &Schema) -> Result<Vec<u8>> {
    Ok(blake3::hash(&encode::schema(schema)?).as_bytes().into())
}

fn rows_affected(outcome: &Ticket) -> Option<i64> {
    match *outcome {
        Ticket::RowsAffected(rows) | Ticket::Report(Report { rows_affected: rows, .. }) => Some(rows),
        Ticket::Merged(Merged { inserted, updated, deleted }) => {
            Some(inserted.wrapping_add(updated).wrapping_add(deleted).cast_signed())
        }
        Ticket::Query(_) | Ticket::Part(_) | Ticket::Status(_) | Ticket::IssuedToken(_) => None,
    }
}

/// What a statement gives when it is not a query.
fn outcome_row(outcome: &Ticket) -> Result<RecordBatch> {
    let count = |name, rows: i64| (name, Arc::new(Int64Array::from(vec![rows])) as ArrayRef);
    let mut columns = Vec::from_iter(rows_affected(outcome).map(|rows| count("rows_affected", rows)));
    match outcome {
        Ticket::Status(message) => columns.push(("status", Arc::new(StringArray::from(vec![message.as_str()])))),
        Ticket::Merged(Merged { inserted, updated, deleted }) => {
            let counts = [("rows_inserted", inserted), ("rows_updated", updated), ("rows_deleted", deleted)];
            columns.extend(counts.map(|(name, rows)| count(name, rows.cast_signed())));
        }
        Ticket::IssuedToken(IssuedToken { name, secret }) => {
            return calve_sql::IssuedToken { name: name.clone(), secret: secret.clone() }.to_row().or_status();
        }
        Ticket::Report(report) => {
            return decode::stream(report.rows.clone())?.pop().ok_or_else(|| invalid("the ticket has no report"));
        }
        Ticket::Query(_) | Ticket::Part(_) | Ticket::RowsAffected(_) => (),
    }
    RecordBatch::try_from_iter(columns).or_status()
}
