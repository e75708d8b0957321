//! Readers of users' files, which give batches in the types of the table that is being loaded.
//!
//! A coordinator calls [`describe`], [`plan`] and, for a new table, [`Inference`]; the scan calls `open`.

mod adopt;
mod avro;
mod columns;
mod describe;
mod error;
mod infer;
mod ipc;
mod message;
mod object;
mod parquet;
mod sink;
mod text;

use std::future::ready;
use std::panic::AssertUnwindSafe;

pub use adopt::adopt;
use arrow::array::RecordBatch;
use calve_iceberg::Field;
use calve_proto::plan::{FileTask, SourceFile, file_task};
use calve_proto::v1::Format;
use calve_storage::Storage;
use datafusion::error::DataFusionError;
pub use describe::{check_options, check_options_apply, describe, is_timestamp_format};
pub use error::{Error, Problem, in_sql_terms, is_bad_cut};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
pub use infer::{Inference, Sample, infer};
pub use message::Message;
pub(crate) use object::codec;
pub(crate) use sink::schema;
pub use sink::{file_columns, load_columns, numbers_rows};
use tokio_stream::wrappers::ReceiverStream;

use self::columns::Columns;
use self::object::Object;
use self::sink::Sink;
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
    fn object(&self, storage: &Storage) -> Result<Object> {
        Object::new(&storage.with_access(self.file.access.as_ref()), &self.location, self.size)
    }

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

/// Footers and samples that are read at once.
const LOOKS_AT_ONCE: usize = 8;

/// Splits files into tasks. Parquet has several, and so has a text that may be `cut`.
pub async fn plan(storage: &Storage, sources: &[Source], cut: &(dyn Fn(&Source) -> bool + Sync)) -> Vec<Result<Plan>> {
    let looks: Vec<_> = sources.iter().map(|source| plan_one(storage, source, cut(source)).boxed()).collect();
    stream::iter(looks).buffered(LOOKS_AT_ONCE).collect().await
}

async fn plan_one(storage: &Storage, source: &Source, is_cut: bool) -> Result<Plan> {
    match format(&source.file) {
        Format::Parquet => reading(&source.file, parquet::plan(storage, source)).await,
        Format::Csv | Format::Json if is_cut => Ok(Plan { tasks: text::parts::tasks(source), rows: None }),
        _ => Ok(Plan { tasks: vec![source.task(0, source.size, source.file.clone())], rows: None }),
    }
}

/// The rows that a Parquet file's footer counts or, `by_reading`, that its pages decode to.
pub async fn parquet_rows(storage: &Storage, location: &str, size: u64, by_reading: bool) -> Result<u64> {
    reading(&SourceFile::default(), parquet::count(Object::new(storage, location, size)?, by_reading)).await
}

/// Reads a task's rows as `columns`, in their storage types.
pub(crate) async fn open(
    storage: &Storage,
    task: &FileTask,
    file: &SourceFile,
    columns: &[Field],
    batch_size: usize,
) -> Result<BoxStream<'static, Result<RecordBatch, DataFusionError>>, DataFusionError> {
    let mut sink = Sink::new(columns, file).map_err(external)?;
    let read = read(storage, task, file, sink::own_columns(columns), sink.clone(), batch_size);
    let batches = reading(file, read).await.unwrap_or_else(|error| stream::iter([Err(error)]).boxed());
    let (file, mut has_ended) = (file.clone(), false);
    let batches = AssertUnwindSafe(batches).catch_unwind().map(unless_panicked);
    let batches = batches.take_while(move |batch| ready(!std::mem::replace(&mut has_ended, batch.is_err())));
    Ok(batches.map(move |batch| batch.or_else(|error| sink.give_up(error.in_file(&file))).map_err(external)).boxed())
}

type Batches = BoxStream<'static, Result<RecordBatch>>;

async fn read(
    storage: &Storage,
    task: &FileTask,
    file: &SourceFile,
    columns: &[Field],
    mut sink: Sink,
    batch_size: usize,
) -> Result<Batches> {
    let columns = Columns::new(columns, file)?;
    let object = Object::new(&storage.with_access(file.access.as_ref()), &task.location, task.size)?;
    object.check_unchanged(file).await?;
    let typed = match format(file) {
        Format::Parquet => Some(parquet::read(object.clone(), file, batch_size).await?),
        Format::Avro => Some(avro::read(&object, batch_size).await?),
        _ => None,
    };
    if let Some((schema, batches)) = typed {
        let positions = columns.positions_in(&schema)?;
        return Ok(batches.map(move |batch| columns.convert(&batch?, &positions, &mut sink)).boxed());
    }

    // The other readers pull their bytes, so they get a thread, which ends when the stream is dropped.
    let (file, bytes, (sender, receiver)) = (file.clone(), task.start..task.end, tokio::sync::mpsc::channel(1));
    let thread = tokio::task::spawn_blocking(move || {
        let mut emit = |batch| sender.blocking_send(Ok(batch)).is_ok();
        match format(&file) {
            Format::Csv => text::csv::read(object, &file, bytes, &columns, batch_size, &mut sink, &mut emit),
            Format::Json => text::json::read(object, &file, bytes, &columns, batch_size, &mut sink, &mut emit),
            _ => ipc::read(object, &file, &columns, batch_size, &mut sink, &mut emit),
        }
    });
    let end = stream::once(thread).filter_map(|end| ready(end.unwrap_or(Err(Problem::Corrupt.into())).err().map(Err)));
    Ok(ReceiverStream::new(receiver).chain(end).boxed())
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
