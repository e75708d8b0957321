//! Turns results into Flight messages that fit gRPC's default limit of 4 MiB, without copying their columns.
//!
//! arrow-flight's encoder cuts a batch into equal numbers of rows, which a run of wide values defeats. It also
//! rewrites some types, after which the streamed schema is not the promised one. And it copies each batch into one
//! buffer, which gRPC's own encoder copies again.

use arrow::array::{Array, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::{IpcWriteOptions, StreamEncoder};
use arrow_flight::{FlightData, IpcMessage, SchemaAsIpc};
use bytes::{BufMut, Bytes, BytesMut};
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use prost::Message as _;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::{Replies, Result};
use crate::status::OrStatus;

pub(super) const TARGET_BYTES: usize = 2 << 20;
/// A larger message is halved, down to a single row.
const MAX_BYTES: usize = 3 << 20;
/// A smaller buffer is quicker to copy than to send by itself.
const SHARED_FROM_BYTES: usize = 8 << 10;
/// The number of `FlightData.data_body`.
const BODY_FIELD: u32 = 1000;

/// A `FlightData` as gRPC frames it, in pieces.
pub(super) type Message = Vec<Bytes>;

pub(super) fn schema(schema: &Schema) -> Result<Bytes> {
    IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default())).map(|message| message.0).or_status()
}

pub(super) fn batch(batch: RecordBatch) -> Result<Replies<Message>> {
    batches(batch.schema(), stream::iter([Ok(batch)]))
}

/// The batches hold no dictionaries. They may differ from the schema in their fields' names and metadata.
pub(super) fn batches(
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> Result<Replies<Message>> {
    let header = FlightData::from(SchemaAsIpc::new(&schema, &IpcWriteOptions::default()));
    let mut encoder = StreamEncoder::try_new(&schema).or_status()?;
    // It puts the schema before its first batch.
    encoder.encode(&RecordBatch::new_empty(schema)).or_status()?;
    let messages = batches.map(move |batch| messages(&mut encoder, &batch?).or_status());
    let messages = messages.map_ok(|messages| stream::iter(messages).map(Ok)).try_flatten();
    Ok(stream::iter([frame(&header, Vec::new()).or_status()]).chain(messages).boxed())
}

/// Slices that will fit if the rows are about equally wide, the last one first.
fn estimate_pieces(batch: &RecordBatch) -> Vec<RecordBatch> {
    let size = |column: &dyn Array| column.to_data().get_slice_memory_size().unwrap_or(0);
    let bytes: usize = batch.columns().iter().map(|column| size(column)).sum();
    let rows = batch.num_rows();
    let step = rows.div_ceil(bytes.div_ceil(TARGET_BYTES).max(1)).max(1);
    (0..rows).step_by(step).rev().map(|start| batch.slice(start, step.min(rows - start))).collect()
}

fn messages(encoder: &mut StreamEncoder, batch: &RecordBatch) -> Result<Vec<Message>, ArrowError> {
    let (mut pending, mut messages) = (estimate_pieces(batch), Vec::new());
    while let Some(piece) = pending.pop() {
        let (rows, buffers) = (piece.num_rows(), encoder.encode(&piece)?);
        if rows == 1 || length(&buffers) <= MAX_BYTES {
            let (header, body) = split(buffers)?;
            messages.push(frame(&FlightData::new().with_data_header(header), body)?);
        } else {
            pending.extend([piece.slice(rows / 2, rows - rows / 2), piece.slice(0, rows / 2)]);
        }
    }
    Ok(messages)
}

fn length(buffers: &[Buffer]) -> usize {
    buffers.iter().map(Buffer::len).sum()
}

/// In a stream, a message is a marker, the length of its header, that header, and its body. Flight wants the last two.
fn split(buffers: Vec<Buffer>) -> Result<(Vec<u8>, Vec<Buffer>), ArrowError> {
    let (mut buffers, mut start) = (buffers.into_iter(), Vec::new());
    while let Some(buffer) = buffers.next() {
        start.extend_from_slice(&buffer);
        if let [0xff, 0xff, 0xff, 0xff, a, b, c, d, header @ ..] = &start[..]
            && header.len() == u32::from_le_bytes([*a, *b, *c, *d]) as usize
        {
            return Ok((header.to_vec(), buffers.collect()));
        }
    }
    Err(ArrowError::IpcError("an encoded batch has no header of its own".to_owned()))
}

fn frame(header: &FlightData, body: Vec<Buffer>) -> Result<Message, ArrowError> {
    struct Shared(Buffer);
    impl AsRef<[u8]> for Shared {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    let (mut fields, body_length) = (header.encode_to_vec(), length(&body));
    if body_length > 0 {
        encode_key(BODY_FIELD, WireType::LengthDelimited, &mut fields);
        encode_varint(body_length as u64, &mut fields);
    }
    let too_large = |_| ArrowError::IpcError("a row is larger than the 4 GiB that gRPC can send".to_owned());
    let (mut pieces, mut copied) = (Vec::new(), BytesMut::new());
    // Not compressed.
    copied.put_u8(0);
    copied.put_u32(u32::try_from(fields.len() + body_length).map_err(too_large)?);
    copied.put_slice(&fields);
    for buffer in body {
        if buffer.len() < SHARED_FROM_BYTES {
            copied.put_slice(&buffer);
        } else {
            pieces.extend([copied.split().freeze(), Bytes::from_owner(Shared(buffer))]);
        }
    }
    pieces.push(copied.freeze());
    pieces.retain(|piece| !piece.is_empty());
    Ok(pieces)
}
