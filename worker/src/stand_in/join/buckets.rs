//! One side of a join on disk, divided by the hash of its keys.
//!
//! All buckets share one file that has no name, so a join takes few descriptors, and a killed process leaves nothing.

use std::fs::File;
use std::io::Cursor;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::metrics::Count;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Rows, TABLE_BYTES_PER_ROW, rows};
use crate::compact::compact_views;
use crate::{batch_of, external};

pub(super) const BUCKETS: usize = 64;
/// So that a piece of evenly spread rows is no longer than a usual batch.
const MOST_BUFFERED_ROWS: usize = BUCKETS * 8192;

/// How to divide rows. Both sides of a join must have the same `depth`.
pub(super) struct Division {
    pub(super) keys: Vec<Arc<dyn PhysicalExpr>>,
    /// How often the rows have been divided before.
    pub(super) depth: u64,
    /// A key with a null that can match nothing may go anywhere, so many of them need not fill one bucket.
    pub(super) spreads_nulls: bool,
    pub(super) folder: PathBuf,
    pub(super) buffer_bytes: usize,
    pub(super) memory: MemoryReservation,
    pub(super) spilled_bytes: Count,
}

pub(super) struct Buckets {
    pub(super) depth: u64,
    schema: SchemaRef,
    file: Arc<File>,
    size: u64,
    pieces: Vec<Vec<Piece>>,
}

/// One batch, as an Arrow IPC stream.
#[derive(Clone, Copy)]
struct Piece {
    offset: u64,
    bytes: usize,
    rows: usize,
}

impl Buckets {
    pub(super) async fn write(mut input: Rows, division: Division) -> Result<Self> {
        let (schema, depth, division) = (input.schema(), division.depth, Arc::new(division));
        let how = Arc::clone(&division);
        let file = blocking(move || tempfile::tempfile_in(&how.folder).map_err(|error| how.failed(error))).await?;
        let mut buckets = Self { depth, schema, file: Arc::new(file), size: 0, pieces: vec![Vec::new(); BUCKETS] };
        loop {
            let (mut batches, mut counter, mut count) = (Vec::new(), RecordBatchMemoryCounter::new(), 0);
            let is_last = loop {
                let Some(batch) = input.try_next().await? else { break true };
                division.memory.grow(counter.count_batch(&batch));
                count += batch.num_rows();
                batches.push(batch);
                if counter.memory_usage() >= division.buffer_bytes || count >= MOST_BUFFERED_ROWS {
                    break false;
                }
            };
            let how = Arc::clone(&division);
            buckets = blocking(move || buckets.append(&batches, &how).map(|()| buckets)).await?;
            division.memory.free();
            if is_last {
                return Ok(buckets);
            }
        }
    }

    fn append(&mut self, batches: &[RecordBatch], division: &Division) -> Result<()> {
        let mut places = vec![Vec::new(); BUCKETS];
        for (number, batch) in batches.iter().enumerate() {
            for (row, bucket) in division.buckets_of(batch)?.into_iter().enumerate() {
                places[bucket].push((number, row));
            }
        }
        let columns: Vec<Vec<&dyn Array>> = (0..self.schema.fields().len())
            .map(|column| batches.iter().map(|batch| batch.column(column).as_ref()).collect())
            .collect();
        for (bucket, places) in places.iter().enumerate().filter(|(_, places)| !places.is_empty()) {
            let taken = columns.iter().map(|parts| compact_views(interleave(parts, places)?));
            let taken = taken.collect::<Result<_, _>>()?;
            let mut writer = StreamWriter::try_new(Vec::new(), &self.schema)?;
            writer.write(&batch_of(Arc::clone(&self.schema), taken, places.len())?)?;
            let bytes = writer.into_inner()?;
            self.file.write_all_at(&bytes, self.size).map_err(|error| division.failed(error))?;
            self.pieces[bucket].push(Piece { offset: self.size, bytes: bytes.len(), rows: places.len() });
            self.size += bytes.len() as u64;
            division.spilled_bytes.add(bytes.len());
        }
        Ok(())
    }

    /// The memory that a bucket takes as a build side.
    pub(super) fn cost(&self, bucket: usize) -> usize {
        self.pieces[bucket].iter().map(|piece| piece.bytes + piece.rows * TABLE_BYTES_PER_ROW).sum()
    }

    pub(super) fn used(&self) -> usize {
        self.pieces.iter().filter(|pieces| !pieces.is_empty()).count()
    }

    pub(super) fn read(&self, buckets: Range<usize>) -> Rows {
        let file = Arc::clone(&self.file);
        let read = move |Piece { offset, bytes, .. }| {
            let file = Arc::clone(&file);
            blocking(move || {
                let mut buffer = vec![0; bytes];
                file.read_exact_at(&mut buffer, offset)?;
                let batch = StreamReader::try_new(Cursor::new(buffer), None)?.next().transpose()?;
                batch.ok_or_else(|| internal_datafusion_err!("a join's spilled rows are missing"))
            })
        };
        rows(&self.schema, stream::iter(self.pieces[buckets].concat()).map(read).buffered(2))
    }
}

impl Division {
    fn buckets_of(&self, batch: &RecordBatch) -> Result<Vec<usize>> {
        let keys = self.keys.iter().map(|key| key.evaluate(batch)?.into_array(batch.num_rows()));
        let (keys, mut hashes) = (keys.collect::<Result<Vec<_>>>()?, vec![0; batch.num_rows()]);
        // The rows of a partition agree in one hash already, and those of a bucket in another.
        create_hashes(&keys, &RandomState::with_seed(0x6a6f_696e + self.depth), &mut hashes)?;
        let mix = |hash: u64| (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKETS.ilog2())) as usize;
        let mut buckets: Vec<usize> = hashes.into_iter().map(mix).collect();
        for nulls in keys.iter().filter(|_| self.spreads_nulls).filter_map(|key| key.logical_nulls()) {
            (0..nulls.len()).filter(|&row| nulls.is_null(row)).for_each(|row| buckets[row] = row % BUCKETS);
        }
        Ok(buckets)
    }

    fn failed(&self, error: std::io::Error) -> DataFusionError {
        DataFusionError::IoError(error).context(format!("cannot spill a join to {}", self.folder.display()))
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    SpawnedTask::spawn_blocking(work).join_unwind().await.map_err(external)?
}
