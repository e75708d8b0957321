//! Turns results into Flight messages that fit gRPC's default limit of 4 MiB.
//!
//! arrow-flight's encoder cuts a batch into equal numbers of rows, which a run of wide values defeats. It also
//! rewrites some types, after which the streamed schema is not the promised one.

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::ipc::writer::{DictionaryTracker, IpcDataGenerator, IpcWriteContext, IpcWriteOptions};
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use bytes::Bytes;
use futures::stream::{self, Stream, StreamExt, TryStreamExt};

use super::{Replies, Result};
use crate::status::OrStatus;

pub(super) const TARGET_BYTES: usize = 2 << 20;
/// A larger message is halved, down to a single row.
const MAX_BYTES: usize = 3 << 20;

pub(super) fn schema(schema: &Schema) -> Result<Bytes> {
    IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default())).map(|message| message.0).or_status()
}

pub(super) fn batch(batch: RecordBatch) -> Replies<FlightData> {
    batches(&batch.schema(), stream::iter([Ok(batch)]))
}

/// The batches hold no dictionaries.
pub(super) fn batches(
    schema: &Schema,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> Replies<FlightData> {
    let header = FlightData::from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()));
    let messages = batches.map_ok(|batch| {
        let mut pending = estimate_pieces(&batch);
        stream::iter(std::iter::from_fn(move || next_message(&mut pending).or_status().transpose()))
    });
    stream::iter([Ok(header)]).chain(messages.try_flatten()).boxed()
}

/// Slices that will fit if the rows are about equally wide, the last one first.
fn estimate_pieces(batch: &RecordBatch) -> Vec<RecordBatch> {
    let size = |column: &dyn Array| column.to_data().get_slice_memory_size().unwrap_or(0);
    let bytes: usize = batch.columns().iter().map(|column| size(column)).sum();
    let rows = batch.num_rows();
    let step = rows.div_ceil(bytes.div_ceil(TARGET_BYTES).max(1)).max(1);
    (0..rows).step_by(step).rev().map(|start| batch.slice(start, step.min(rows - start))).collect()
}

fn next_message(pending: &mut Vec<RecordBatch>) -> Result<Option<FlightData>, ArrowError> {
    while let Some(piece) = pending.pop() {
        let (mut dictionaries, mut context) = (DictionaryTracker::new(false), IpcWriteContext::default());
        let (_, encoded) =
            IpcDataGenerator::default().encode(&piece, &mut dictionaries, &IpcWriteOptions::default(), &mut context)?;
        let rows = piece.num_rows();
        if rows == 1 || encoded.ipc_message.len() + encoded.arrow_data.len() <= MAX_BYTES {
            return Ok(Some(encoded.into()));
        }
        pending.extend([piece.slice(rows / 2, rows - rows / 2), piece.slice(0, rows / 2)]);
    }
    Ok(None)
}
