//! Writes a query's rows as plain files, in a folder from which the coordinator moves them once all are whole.

mod encode;

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, RecordBatch, StringArray, UInt64Array};
use arrow::compute::{cast, partition};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use calve_proto::plan::Unload;
use calve_storage::Storage;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};
use itertools::izip;
use object_store::buffered::BufWriter;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use uuid::Uuid;

use self::encode::Encoder;
use crate::{Operator, Runtime, UnaryExec, external, source};

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let fields = [("location", DataType::Utf8), ("partition", DataType::Utf8), ("rows", DataType::UInt64)];
    Arc::new(Schema::new(fields.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec()))
});

/// A file's size is looked at after so many rows.
const ROWS_AT_ONCE: usize = 1024;

/// A file that is whole.
#[derive(Debug, Clone)]
pub struct Unloaded {
    pub location: String,
    pub partition: Option<String>,
    pub rows: u64,
}

impl Unloaded {
    pub fn from_batch(batch: &RecordBatch) -> Vec<Self> {
        let (text, rows) = (|at| batch.column(at).as_string::<i32>(), batch.column(2).as_primitive::<UInt64Type>());
        let file = |(location, partition, rows): (Option<&str>, Option<&str>, &u64)| Self {
            location: location.unwrap_or_default().to_owned(),
            partition: partition.map(str::to_owned),
            rows: *rows,
        };
        izip!(text(0), text(1), rows.values()).map(file).collect()
    }
}

/// Each stream of its input has one file open at a time.
pub type UnloadExec = UnaryExec<Unload>;

impl Operator for Unload {
    const NAME: &str = "UnloadExec";

    fn schema(&self, _: &Schema) -> SchemaRef {
        Arc::clone(&SCHEMA)
    }

    fn execute(node: &UnloadExec, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let storage = Runtime::of(&context)?.storage().with_access(node.operator.access.as_ref());
        let files = unload(node.input.execute(partition, context)?, node.operator.clone(), storage);
        Ok(Box::pin(RecordBatchStreamAdapter::new(node.schema(), stream::once(files))))
    }
}

struct File {
    done: Unloaded,
    encoder: Encoder,
    output: Box<dyn AsyncWrite + Send + Unpin>,
    bytes: u64,
}

impl File {
    fn create(storage: &Storage, how: &Unload, columns: &Schema, partition: Option<String>) -> Result<Self> {
        // Names sort in the order of their making.
        let location = format!("{}/{}", how.folder, Uuid::now_v7());
        let (store, path) = storage.resolve(&location).map_err(external)?;
        let output = source::codec(how.compression())
            .convert_async_writer(BufWriter::new(store, path).with_max_concurrency(2))?;
        Ok(Self {
            done: Unloaded { location, partition, rows: 0 },
            encoder: Encoder::new(how, columns)?,
            output,
            bytes: 0,
        })
    }

    async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let bytes = self.encoder.encode(rows)?;
        (self.done.rows, self.bytes) = (self.done.rows + rows.num_rows() as u64, self.bytes + bytes.len() as u64);
        Ok(self.output.write_all(&bytes).await?)
    }

    async fn finish(mut self) -> Result<Unloaded> {
        self.output.write_all(&self.encoder.finish()?).await?;
        self.output.shutdown().await?;
        Ok(self.done)
    }
}

async fn unload(mut input: SendableRecordBatchStream, how: Unload, storage: Storage) -> Result<RecordBatch> {
    let (own, mut done, mut open) = (Vec::from_iter(0..how.names.len()), Vec::new(), None::<File>);
    while let Some(batch) = input.try_next().await? {
        let folders =
            batch.columns().last().filter(|_| how.is_partitioned).map(|it| cast(it, &DataType::Utf8)).transpose()?;
        let runs = match &folders {
            Some(folders) => partition(std::slice::from_ref(folders))?.ranges(),
            None => std::iter::once(0..batch.num_rows()).collect(),
        };
        let batch = batch.project(&own)?;
        for (start, end) in
            runs.into_iter().flat_map(|run| run.clone().step_by(ROWS_AT_ONCE).map(move |start| (start, run.end)))
        {
            let folder = folders.as_ref().filter(|it| it.is_valid(start)).map(|it| it.as_string::<i32>().value(start));
            let has_ended = |file: &mut File| {
                file.done.partition.as_deref() != folder || file.bytes + file.encoder.held() >= how.most_file_bytes
            };
            if let Some(file) = open.take_if(has_ended) {
                done.push(file.finish().await?);
            }
            let file = match &mut open {
                Some(file) => file,
                None => open.insert(File::create(&storage, &how, batch.schema_ref(), folder.map(str::to_owned))?),
            };
            file.write(&batch.slice(start, ROWS_AT_ONCE.min(end - start))).await?;
        }
    }
    if let Some(file) = open {
        done.push(file.finish().await?);
    }
    let locations = StringArray::from_iter_values(done.iter().map(|file| &file.location));
    let partitions: StringArray = done.iter().map(|file| file.partition.as_deref()).collect();
    let rows = UInt64Array::from_iter_values(done.iter().map(|file| file.rows));
    Ok(RecordBatch::try_new(Arc::clone(&SCHEMA), vec![Arc::new(locations), Arc::new(partitions), Arc::new(rows)])?)
}
