//! Handles and tickets. Each holds all that it stands for, so no coordinator has to remember one.

use std::panic::catch_unwind;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Schema, TimeUnit};
use arrow::error::ArrowError;
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_flight::FlightData;
use arrow_flight::sql::{ProstMessageExt, TicketStatementQuery};
use calve_catalog::Token;
use calve_proto::store::{StatementHandle, StatementTicket, statement_ticket};
use futures::{Stream, TryStreamExt};
use prost::Message;

use super::{Result, decode, transaction};
use crate::session::{self, VERSION};
use crate::status::{OrStatus, invalid};

/// Bound values are held in memory.
const MAX_PARAMETER_MIB: usize = 256;
/// A handle goes back to the client in one message, and ADBC accepts 16 MiB.
const MAX_HANDLE_MIB: usize = 15;
const COMPRESS_FROM_BYTES: usize = 64 << 10;

/// A statement's text, and the values bound to its parameters.
pub(super) struct Bound {
    pub(super) sql: String,
    pub(super) parameters: Option<RecordBatch>,
    /// The one that its command names, or in which it was prepared.
    pub(super) transaction: Option<Token>,
}

impl Bound {
    pub(super) fn new(sql: String, transaction_id: Option<&[u8]>) -> Result<Self> {
        Ok(Self { sql, parameters: None, transaction: transaction::named(transaction_id)? })
    }

    pub(super) fn from_bytes(handle: &[u8]) -> Result<Self> {
        Self::from_handle(decode::message("prepared statement handle", handle)?)
    }

    pub(super) fn from_handle(handle: StatementHandle) -> Result<Self> {
        check_version("prepared statement handle", handle.version)?;
        let unbound = Self::new(handle.sql, handle.transaction.as_ref().map(String::as_bytes))?;
        if handle.parameters.is_empty() {
            return Ok(unbound);
        }
        // Arrow's reader panics on some malformed input.
        match catch_unwind(|| StreamReader::try_new(&handle.parameters[..], None).ok()?.next()?.ok()) {
            Ok(parameters @ Some(_)) => Ok(Self { parameters, ..unbound }),
            _ => Err(invalid("the prepared statement handle holds malformed parameters")),
        }
    }

    pub(super) fn to_handle(&self) -> Result<StatementHandle> {
        let parameters = self.parameters.as_ref().map(to_ipc).transpose().or_status()?.unwrap_or_default();
        if parameters.len() > MAX_HANDLE_MIB << 20 {
            return Err(invalid(format_args!(
                "a query's parameters are limited to {MAX_HANDLE_MIB} MiB, compressed; run the statement as an update \
                 (executemany), or use bulk ingest"
            )));
        }
        let transaction = self.transaction.map(|id| id.to_string());
        let version = if transaction.is_some() { 2 } else { 1 };
        Ok(StatementHandle { version, sql: self.sql.clone(), parameters, transaction })
    }

    /// Replaces the bound values with those in `data`, if it has any columns.
    pub(super) async fn bind(self, data: impl Stream<Item = Result<FlightData>> + Send + 'static) -> Result<Self> {
        let mut bytes = 0;
        let data = data.and_then(move |data| {
            bytes += data.data_header.len() + data.data_body.len();
            std::future::ready(if bytes <= MAX_PARAMETER_MIB << 20 {
                Ok(data)
            } else {
                Err(invalid(format_args!("parameters are limited to {MAX_PARAMETER_MIB} MiB; use bulk ingest")))
            })
        });
        let Some((schema, batches)) = decode::batches(data).await? else { return Ok(self) };
        let batches: Vec<RecordBatch> = batches.try_collect().await?;
        if schema.fields().is_empty() {
            return Ok(self);
        }
        Ok(Self { parameters: Some(concat_batches(&schema, &batches).and_then(widen_times).map_err(invalid)?), ..self })
    }
}

/// JDBC binds times of 32 bits, which DataFusion does not compare with a column's 64.
fn widen_times(batch: RecordBatch) -> Result<RecordBatch, ArrowError> {
    const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
    let (schema, mut columns, _) = batch.into_parts();
    let mut fields = schema.fields().to_vec();
    for (field, column) in fields.iter_mut().zip(&mut columns) {
        if matches!(field.data_type(), DataType::Time32(_)) {
            (*field, *column) = (Arc::new(field.as_ref().clone().with_data_type(TIME)), cast(column, &TIME)?);
        }
    }
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)
}

fn to_ipc(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let compression = (batch.get_array_memory_size() >= COMPRESS_FROM_BYTES).then_some(CompressionType::ZSTD);
    let options = IpcWriteOptions::default().try_with_compression(compression)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), batch.schema_ref(), options)?;
    writer.write(batch)?;
    writer.into_inner()
}

pub(super) fn write_ticket(result: statement_ticket::Result) -> Vec<u8> {
    let version = match &result {
        statement_ticket::Result::Query(query) => query.session.as_ref().map_or(1, session::version_needed),
        statement_ticket::Result::IssuedToken(_) => 3,
        _ => 1,
    };
    let statement_handle = StatementTicket { version, result: Some(result) }.encode_to_vec().into();
    TicketStatementQuery { statement_handle }.as_any().encode_to_vec()
}

pub(super) fn read_ticket(ticket: &TicketStatementQuery) -> Result<statement_ticket::Result> {
    let ticket: StatementTicket = decode::message("ticket", &ticket.statement_handle)?;
    check_version("ticket", ticket.version)?;
    ticket.result.ok_or_else(|| invalid("the ticket names no result"))
}

fn check_version(what: &str, found: u32) -> Result<()> {
    match found {
        0 => Err(invalid(format_args!("the {what} is not from Calve"))),
        1..=VERSION => Ok(()),
        _ => Err(invalid(format_args!("the {what} has version {found}, and this Calve reads {VERSION}; upgrade it"))),
    }
}
