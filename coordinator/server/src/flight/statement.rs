//! Runs statements. A query runs when its rows are fetched. Anything else runs once, when it is submitted, because
//! drivers send it through the query path too and may fetch its result never or twice.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use arrow_flight::{FlightData, FlightInfo};
use calve_proto::store::statement_ticket::{Query, Result as Ticket};
use calve_sql::{Description, Outcome, Statement};
use futures::{StreamExt, TryStreamExt};
use tonic::Status;
use uuid::Uuid;

use super::handle::{Bound, write_ticket};
use super::{FlightSql, Replies, Result, encode, flight_info};
use crate::status::{OrStatus, invalid};
use crate::{Caller, session};

impl FlightSql {
    pub(super) async fn describe(&self, caller: &Caller, bound: &Bound) -> Result<Description> {
        let statement = Statement::parse(&bound.sql).or_status()?;
        self.engine.describe(&caller.session, &statement, bound.parameters.as_ref()).await.or_status()
    }

    /// The query path, up to the ticket.
    pub(super) async fn start(&self, caller: &Caller, bound: Bound) -> Result<FlightInfo> {
        let statement = Statement::parse(&bound.sql).or_status()?;
        if statement.returns_rows() {
            let parameters = bound.parameters.as_ref();
            let schema = self.engine.describe(&caller.session, &statement, parameters).await.or_status()?.schema;
            let query = Query {
                id: Uuid::new_v4().to_string(),
                statement: Some(bound.to_handle()?),
                session: Some(session::to_state(&caller.session)),
                schema_digest: digest(&schema)?,
            };
            return flight_info(&schema, write_ticket(Ticket::Query(query)));
        }
        let (message, rows) = self.run(caller, &statement, bound).await?;
        let (row, ticket) = match rows.map(u64::cast_signed) {
            Some(rows) => (count_row(rows)?, Ticket::RowsAffected(rows)),
            None => (status_row(&message)?, Ticket::Status(message.clone())),
        };
        // ADBC reports `total_records` as the statement's row count.
        let info = flight_info(row.schema_ref(), write_ticket(ticket))?;
        Ok(info.with_total_records(rows.map_or(-1, u64::cast_signed)).with_app_metadata(message))
    }

    /// The update path. The count is never negative, which JDBC would take to announce a result set.
    pub(super) async fn update(&self, caller: &Caller, bound: Bound) -> Result<u64> {
        let statement = Statement::parse(&bound.sql).or_status()?;
        Ok(self.run(caller, &statement, bound).await?.1.unwrap_or(0))
    }

    /// Runs a statement to its end, and gives its message and the number of rows that it changed.
    async fn run(&self, caller: &Caller, statement: &Statement, bound: Bound) -> Result<(String, Option<u64>)> {
        let mut session = caller.session.clone();
        let done = match self.engine.execute(&mut session, statement, bound.parameters.as_ref()).await.or_status()? {
            Outcome::Done { message, rows } => (message, rows),
            Outcome::Rows(mut rows) => {
                while rows.batches.try_next().await.or_status()?.is_some() {}
                (String::new(), None)
            }
        };
        caller.save(&session).await?;
        Ok(done)
    }

    pub(super) async fn fetch(&self, caller: &Caller, ticket: Ticket) -> Result<Replies<FlightData>> {
        let query = match ticket {
            Ticket::Query(query) => query,
            Ticket::RowsAffected(rows) => return count_row(rows).map(encode::batch),
            Ticket::Status(message) => return status_row(&message).map(encode::batch),
        };
        let bound = Bound::from_handle(query.statement.unwrap_or_default())?;
        let statement = Statement::parse(&bound.sql).or_status()?;
        let not_a_query = || invalid("the ticket holds a statement that is not a query");
        if !statement.returns_rows() {
            return Err(not_a_query());
        }
        let mut session = session::from_state(caller.session.principal.clone(), query.session.unwrap_or_default())?;
        let outcome = tokio::select! {
            biased;
            cancelled = self.cancellations.wait(&query.id) => return Err(cancelled),
            outcome = self.engine.execute(&mut session, &statement, bound.parameters.as_ref()) => outcome.or_status()?,
        };
        let Outcome::Rows(rows) = outcome else { return Err(not_a_query()) };
        if digest(&rows.schema)? != query.schema_digest {
            return Err(Status::aborted("a table's columns changed before the query was fetched; run it again"));
        }
        let messages = encode::batches(&rows.schema, rows.batches.map(OrStatus::or_status));
        Ok(self.cancellations.until_cancelled(&query.id, messages))
    }
}

fn digest(schema: &Schema) -> Result<Vec<u8>> {
    Ok(blake3::hash(&encode::schema(schema)?).as_bytes().into())
}

fn count_row(rows: i64) -> Result<RecordBatch> {
    RecordBatch::try_from_iter([("rows_affected", Arc::new(Int64Array::from(vec![rows])) as ArrayRef)]).or_status()
}

fn status_row(message: &str) -> Result<RecordBatch> {
    RecordBatch::try_from_iter([("status", Arc::new(StringArray::from(vec![message])) as ArrayRef)]).or_status()
}
