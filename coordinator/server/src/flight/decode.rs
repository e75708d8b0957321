//! Reads the messages and record batches that clients send.

use std::future::ready;
use std::panic::AssertUnwindSafe;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use arrow_flight::FlightData;
use arrow_flight::decode::{DecodedFlightData, DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use futures::{Stream, StreamExt, TryStreamExt};
use prost::Message;

use super::{Replies, Result};
use crate::status::invalid;

pub(super) fn message<M: Message + Default>(what: &str, bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(|error| invalid(format_args!("malformed {what}: {error}")))
}

pub(super) fn messages(data: impl Stream<Item = Result<FlightData>> + Send + 'static) -> Replies<DecodedFlightData> {
    // Arrow's decoder panics on some malformed messages. The stream ends after it does.
    let decoded =
        AssertUnwindSafe(FlightDataDecoder::new(data.map_err(FlightError::from))).catch_unwind().map(|decoded| {
            match decoded {
                Ok(Ok(data)) => Ok(data),
                Ok(Err(FlightError::Tonic(status))) => Err(*status),
                Ok(Err(error)) => Err(invalid(format_args!("malformed Arrow data: {error}"))),
                Err(_) => Err(invalid("malformed Arrow data")),
            }
        });
    decoded.boxed()
}

/// The schema and batches of an upload, or nothing if it holds no Arrow data.
pub(crate) async fn batches(
    data: impl Stream<Item = Result<FlightData>> + Send + 'static,
) -> Result<Option<(SchemaRef, Replies<RecordBatch>)>> {
    // A message may hold only the descriptor, or only metadata.
    let decoded = messages(data.try_filter(|data| ready(!data.data_header.is_empty()))).map_ok(|data| data.payload);
    let mut payloads = decoded.try_filter(|payload| ready(!matches!(payload, DecodedPayload::None))).boxed();
    let schema = match payloads.try_next().await? {
        Some(DecodedPayload::Schema(schema)) => schema,
        Some(_) => return Err(invalid("Arrow data must start with its schema")),
        None => return Ok(None),
    };
    let batches = payloads.and_then(|payload| {
        ready(match payload {
            DecodedPayload::RecordBatch(batch) => Ok(batch),
            _ => Err(invalid("a stream of Arrow data may have only one schema")),
        })
    });
    Ok(Some((schema, batches.boxed())))
}

/// One step of decoding an Arrow IPC stream, whose decoder panics on some malformed messages.
pub(crate) fn ipc<T>(step: impl FnOnce() -> Result<T, ArrowError>) -> Result<T> {
    let decoded =
        std::panic::catch_unwind(AssertUnwindSafe(step)).map_err(|_| invalid("the Arrow stream is corrupt"))?;
    decoded.map_err(|error| invalid(format_args!("the data is not a whole Arrow IPC stream: {error}")))
}

/// The batches of one whole Arrow IPC stream.
pub(crate) fn stream(bytes: Vec<u8>) -> Result<Vec<RecordBatch>> {
    let (mut decoder, mut buffer, mut batches) = (StreamDecoder::new(), Buffer::from_vec(bytes), Vec::new());
    while let Some(batch) = ipc(|| decoder.decode(&mut buffer))? {
        batches.push(batch);
    }
    ipc(|| decoder.finish()).map(|()| batches)
}
