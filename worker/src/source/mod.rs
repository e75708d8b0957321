//! Readers of users' files, which give batches in the types of the table that is being loaded.
//!
//! A coordinator calls [`describe`], [`plan`] and, for a new table, [`Inference`]; workers call [`open`].

mod columns;
mod describe;
mod error;
mod infer;
mod ipc;
mod object;
mod parquet;
mod text;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use calve_iceberg::Field;
use calve_proto::plan::{FileTask, SourceFile, file_task};
use calve_proto::v1::Format;
use calve_storage::Storage;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
pub use describe::{check_options, check_options_apply, describe};
pub use error::{Error, Problem, is_bad_cut};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
pub use infer::{Inference, Sample, sample};

use self::columns::Columns;
use self::object::Object;
use crate::external;

type Result<T, E = Error> = std::result::Result<T, E>;

/// A file to load.
#[derive(Clone, Debug)]
pub struct Source {
    pub location: String,
    pub size: u64,
    pub file: SourceFile,
}

impl Source {
    fn task(&self, start: u64, end: u64, file: SourceFile) -> FileTask {
        let kind = Some(file_task::Kind::Source(file));
        FileTask { location: self.location.clone(), size: self.size, start, end, kind }
    }
}

/// The work of reading one file.
#[derive(Debug)]
pub struct Plan {
    pub tasks: Vec<FileTask>,
    /// If the file says so in advance.
    pub rows: Option<u64>,
}

/// Splits a file into tasks. Parquet has several, and so has CSV if it `cuts_text`.
pub async fn plan(storage: &Storage, source: &Source, cuts_text: bool) -> Result<Plan> {
    match format(&source.file) {
        Format::Parquet => reading(&source.file, parquet::plan(storage, source)).await,
        Format::Csv if cuts_text => Ok(Plan { tasks: text::parts::tasks(source), rows: None }),
        _ => Ok(Plan { tasks: vec![source.task(0, source.size, source.file.clone())], rows: None }),
    }
}

/// The rows that a Parquet file's footer counts or, `by_reading`, that its pages decode to.
pub async fn parquet_rows(storage: &Storage, location: &str, size: u64, by_reading: bool) -> Result<u64> {
    reading(&SourceFile::default(), parquet::count(Object::new(storage, location, size)?, by_reading)).await
}

/// Reads a task's rows as `columns`, in their storage types.
pub async fn open(
    storage: &Storage,
    task: &FileTask,
    file: &SourceFile,
    columns: &[Field],
    batch_size: usize,
) -> Result<BoxStream<'static, Result<RecordBatch, DataFusionError>>, DataFusionError> {
    let named = {
        let file = file.clone();
        move |error: Error| external(error.in_file(&file))
    };
    let columns = Columns::new(columns, file).map_err(&named)?;
    let object = Object::new(storage, &task.location, task.size).map_err(&named)?;
    object.check_unchanged(file).await.map_err(&named)?;
    if format(file) == Format::Parquet {
        let batches = reading(file, parquet::read(object, file, columns, batch_size)).await.map_err(external)?;
        let batches = AssertUnwindSafe(batches).catch_unwind().map(unless_panicked);
        return Ok(batches.map_err(named).boxed());
    }

    // The other readers pull their bytes, so they get a thread, which ends when the stream is dropped.
    let (file, bytes) = (file.clone(), task.start..task.end);
    let mut stream = RecordBatchReceiverStreamBuilder::new(Arc::new(Schema::empty()), 1);
    let sender = stream.tx();
    stream.spawn_blocking(move || {
        let mut emit = |batch| sender.blocking_send(Ok(batch)).is_ok();
        let read = || match format(&file) {
            Format::Csv => text::csv::read(object, &file, bytes, &columns, batch_size, &mut emit),
            Format::Json => text::json::read(object, &file, &columns, batch_size, &mut emit),
            _ => ipc::read(object, &file, &columns, batch_size, &mut emit),
        };
        unless_panicked(catch_unwind(AssertUnwindSafe(read))).map_err(named)
    });
    Ok(stream.build().boxed())
}

/// Names the file in whatever goes wrong while it is read.
async fn reading<T>(file: &SourceFile, read: impl Future<Output = Result<T>>) -> Result<T> {
    unless_panicked(AssertUnwindSafe(read).catch_unwind().await).map_err(|error| error.in_file(file))
}

/// Arrow's and Parquet's decoders panic on some corrupt files.
fn unless_panicked<T>(outcome: std::thread::Result<Result<T>>) -> Result<T> {
    outcome.unwrap_or_else(|_| Err(Problem::Corrupt.into()))
}

/// Takes a batch, and says whether more are wanted.
type Emit<'a> = &'a mut dyn FnMut(RecordBatch) -> bool;

fn format(file: &SourceFile) -> Format {
    file.options.as_ref().map(|options| options.format()).unwrap_or_default()
}
