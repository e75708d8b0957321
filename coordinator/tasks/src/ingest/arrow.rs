//! Stages a stream of batches as pieces of Arrow IPC, which workers then read in parallel.

use std::fmt::Display;
use std::pin::pin;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use calve_proto::store::StagedFile;
use calve_worker::compact::{compact_views, used_bytes};
use futures::{Stream, StreamExt};
use sha2::{Digest, Sha256};
use tokio::task::JoinSet;

use super::staging::Staging;
use crate::{Error, Result};

const PIECE_BYTES: usize = 16 << 20;
const PIECES_IN_FLIGHT: usize = 3;

/// Gives at least one piece, so that even a stream with no rows has its schema. `digest` takes in their content.
pub(crate) async fn stage<E: Display>(
    staging: &Staging,
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch, E>>,
    digest: Option<&mut Sha256>,
) -> Result<Vec<StagedFile>> {
    let mut pieces = Pieces { staging, digest, writing: JoinSet::new(), written: Vec::new(), first_row: 0 };
    let start = || StreamWriter::try_new(Vec::new(), &schema).map_err(Error::sent);
    let (mut piece, mut rows) = (start()?, 0);
    let mut batches = pin!(batches.map(|batch| batch.map_err(Error::sent)));
    while let Some(batch) = batches.next().await {
        let batch = batch?;
        // The writer would label them with the first schema, whatever they hold.
        let types = batch.columns().iter().map(|column| column.data_type());
        if !types.eq(schema.fields().iter().map(|field| field.data_type())) {
            return Err(Error::sent("the types of its columns change along the way"));
        }
        for part in split(&batch) {
            let part = part.map_err(Error::sent)?;
            piece.write(&part).map_err(Error::sent)?;
            rows += part.num_rows() as u64;
            if piece.get_ref().len() >= PIECE_BYTES {
                pieces.add(std::mem::replace(&mut piece, start()?), rows).await?;
            }
        }
    }
    pieces.add(piece, rows).await?;
    while let Some(written) = pieces.writing.join_next().await {
        pieces.written.push(written??);
    }
    pieces.written.sort_by_key(|piece| piece.first_row);
    Ok(pieces.written)
}

struct Pieces<'a> {
    staging: &'a Staging,
    digest: Option<&'a mut Sha256>,
    writing: JoinSet<Result<StagedFile>>,
    written: Vec<StagedFile>,
    first_row: u64,
}

impl Pieces<'_> {
    async fn add(&mut self, piece: StreamWriter<Vec<u8>>, end_row: u64) -> Result<()> {
        let bytes = Bytes::from(piece.into_inner().map_err(Error::sent)?);
        if let Some(digest) = &mut self.digest {
            digest.update(&bytes);
        }
        if self.writing.len() == PIECES_IN_FLIGHT
            && let Some(written) = self.writing.join_next().await
        {
            self.written.push(written??);
        }
        let (staging, first_row) = (self.staging.clone(), std::mem::replace(&mut self.first_row, end_row));
        self.writing.spawn(async move {
            let size = bytes.len() as u64;
            Ok(StagedFile { name: "the Arrow data".to_owned(), location: staging.put(bytes).await?, size, first_row })
        });
        Ok(())
    }
}

/// Cuts a batch into parts of about a piece each. Drivers send a whole table as one batch.
fn split(batch: &RecordBatch) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> {
    // Not the capacity of its buffers, which in a decoded message every column shares.
    let parts = batch.columns().iter().map(used_bytes).sum::<usize>().div_ceil(PIECE_BYTES).max(1);
    let rows = batch.num_rows();
    let step = rows.div_ceil(parts).max(1);
    (0..rows).step_by(step).map(move |offset| {
        if parts == 1 {
            return Ok(batch.clone());
        }
        let (schema, columns, _) = batch.slice(offset, step.min(rows - offset)).into_parts();
        RecordBatch::try_new(schema, columns.into_iter().map(compact_views).collect::<Result<_, _>>()?)
    })
}
