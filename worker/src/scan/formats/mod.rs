//! The formats of data and delete files. Each gives a file's own columns, and knows nothing of the table.

pub(super) mod avro;
mod footer;
mod input;
mod leaves;
pub(super) mod orc;
mod parquet;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::common::Result;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::path::Path;

use self::footer::Footer;
pub(crate) use self::footer::Footers;
pub(super) use self::parquet::{Group, OnDecoded, ParquetFile, Selection, has_nanoseconds};
use super::meter::Meter;

/// A file in storage. Its size is not given, because the one in its manifest may be stale.
#[derive(Clone)]
pub(super) struct Object {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) path: Path,
    /// Told of every byte that is fetched.
    pub(super) meter: Meter,
}

/// Rows that follow each other in their file.
pub(super) struct Run {
    /// The position of the first, counted from the file's first row.
    pub(super) position: u64,
    pub(super) batch: RecordBatch,
}

/// An opened file whose rows are read in order, with none skipped: Avro or ORC.
pub(super) trait Sequential: Send {
    /// The top-level columns. At every depth, a field whose id the file records has it as `PARQUET:field_id`.
    fn fields(&self) -> &Fields;

    /// The rows in the whole file, if that is known without reading them.
    fn rows(&self) -> Option<u64>;

    /// Reads the parts of the file that start in `bytes`. A batch has the given columns, which ascend and may be none.
    /// Their arrays have the shape of [`Self::fields`], and need not carry the ids.
    fn read(
        self: Box<Self>,
        columns: &[usize],
        bytes: Range<u64>,
        batch_size: usize,
    ) -> BoxStream<'static, Result<Run>>;
}

/// All rows of an Avro file that belongs to no table, and its columns.
pub(crate) async fn read_avro(
    store: Arc<dyn ObjectStore>,
    path: Path,
    batch_size: usize,
) -> Result<(SchemaRef, BoxStream<'static, Result<RecordBatch>>)> {
    let file = avro::open(Object { store, path, meter: Meter::default() }).await?;
    let (schema, columns) = (Schema::new(file.fields().clone()), Vec::from_iter(0..file.fields().len()));
    Ok((Arc::new(schema), file.read(&columns, 0..u64::MAX, batch_size).map_ok(|run| run.batch).boxed()))
}
