//! Turns batches into the bytes of a Parquet file, a row group at a time.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use bytes::Bytes;
use datafusion::common::runtime::SpawnedTask;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Encoding, PageType, Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;

/// Row groups are the unit of parallel reading and of skipping, so they end here even when their bytes are few.
pub(super) const ROW_GROUP_ROWS: usize = 256 * 1024;

/// Numbers with a larger dictionary compress about as well without it, and read faster.
const NUMBER_DICTIONARY_BYTES: usize = 256 << 10;

/// Fewer rows are encoded sooner than they are handed to another thread.
const LEAST_SHARED_ROWS: usize = 1024;

pub(super) struct Encoder {
    file: SerializedFileWriter<Vec<u8>>,
    schema: SchemaRef,
    /// For the next row group.
    options: WriterProperties,
    group_bytes: usize,
    is_parallel: bool,
    /// The leaves of the open row group, and its rows.
    columns: Vec<ArrowColumnWriter>,
    rows: usize,
}

impl Encoder {
    /// Encodings are chosen from `sample`. If `is_parallel`, the columns are encoded on all threads.
    pub(super) fn new(
        sample: &RecordBatch,
        mut options: WriterPropertiesBuilder,
        group_bytes: usize,
        is_parallel: bool,
    ) -> Result<Self> {
        let schema = sample.schema();
        // Arrow's own schema is left out. It would make other readers produce view types, which some cannot handle.
        let stored = ArrowSchemaConverter::new().convert(&schema)?;
        for leaf in stored.columns() {
            if !matches!(leaf.physical_type(), Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY) {
                options = options.set_column_dictionary_page_size_limit(leaf.path().clone(), NUMBER_DICTIONARY_BYTES);
            }
        }
        for (field, column) in schema.fields().iter().zip(sample.columns()) {
            if is_mostly_distinct(column)? {
                options = options.set_column_dictionary_enabled(ColumnPath::new(vec![field.name().clone()]), false);
            }
        }
        let options = options.build();
        let file = SerializedFileWriter::new(Vec::new(), stored.root_schema_ptr(), Arc::new(options.clone()))?;
        Ok(Self { file, schema, options, group_bytes, is_parallel, columns: Vec::new(), rows: 0 })
    }

    pub(super) async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut done = 0;
        while done < batch.num_rows() {
            let rows = batch.slice(done, self.room().min(batch.num_rows() - done));
            if self.rows == 0 {
                self.columns = self.new_columns()?;
            }
            let mut leaves = Vec::new();
            for (field, column) in self.schema.fields().iter().zip(rows.columns()) {
                leaves.extend(compute_leaves(field, column)?);
            }
            (self.rows, done) = (self.rows + rows.num_rows(), done + rows.num_rows());
            let jobs = self.columns.drain(..).zip(leaves);
            let jobs = jobs.map(|(mut column, leaf)| move || column.write(&leaf).map(|()| column)).collect();
            self.columns = run(jobs, self.is_parallel && rows.num_rows() >= LEAST_SHARED_ROWS).await?;
            if self.room() == 0 {
                self.end_row_group().await?;
            }
        }
        Ok(())
    }

    /// How many more rows the row group takes, if they are like those that it has.
    fn room(&self) -> usize {
        let bytes = self.open_bytes();
        let by_size = bytes.checked_div(self.rows).map(|each| self.group_bytes.saturating_sub(bytes) / each.max(1));
        by_size.unwrap_or(usize::MAX).min(ROW_GROUP_ROWS - self.rows)
    }

    /// The library takes the options for columns only from a file, so one is opened that is never written.
    fn new_columns(&self) -> Result<Vec<ArrowColumnWriter>> {
        let (schema, options) = (self.file.schema_descr().root_schema_ptr(), Arc::new(self.options.clone()));
        let model = SerializedFileWriter::new(std::io::sink(), schema, options)?;
        let factory = ArrowRowGroupWriterFactory::new(&model, Arc::clone(&self.schema));
        factory.create_column_writers(self.file.flushed_row_groups().len())
    }

    pub(super) async fn end_row_group(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        if rows == 0 {
            return Ok(());
        }
        let jobs = self.columns.drain(..).map(|column| move || column.close()).collect();
        let chunks = run(jobs, self.is_parallel && rows >= LEAST_SHARED_ROWS).await?;
        let mut group = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        // A dictionary that overflowed would do so again.
        let mut options = self.options.clone().into_builder();
        for chunk in group.close()?.columns().iter().filter(|chunk| has_plain_pages(chunk)) {
            options = options.set_column_dictionary_enabled(chunk.column_path().clone(), false);
        }
        self.options = options.build();
        Ok(())
    }

    pub(super) async fn finish(&mut self) -> Result<ParquetMetaData> {
        self.end_row_group().await?;
        self.file.finish()
    }

    /// The bytes of the file that are ready and have not been taken.
    pub(super) fn take(&mut self) -> Bytes {
        std::mem::take(self.file.inner_mut()).into()
    }

    /// About the size that the file would have if it were finished now.
    pub(super) fn size(&self) -> usize {
        self.file.bytes_written() + self.open_bytes()
    }

    pub(super) fn memory(&self) -> usize {
        self.columns.iter().map(ArrowColumnWriter::memory_size).sum()
    }

    fn open_bytes(&self) -> usize {
        self.columns.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
    }
}

async fn run<T: Send + 'static>(
    jobs: Vec<impl FnOnce() -> Result<T> + Send + 'static>,
    is_parallel: bool,
) -> Result<Vec<T>> {
    if !is_parallel {
        return jobs.into_iter().map(|job| job()).collect();
    }
    let tasks: Vec<_> = jobs.into_iter().map(|job| SpawnedTask::spawn(async move { job() })).collect();
    let mut results = Vec::with_capacity(tasks.len());
    for task in tasks {
        results.push(task.await.map_err(|error| ParquetError::General(error.to_string()))??);
    }
    Ok(results)
}

fn has_plain_pages(chunk: &ColumnChunkMetaData) -> bool {
    let mut pages = chunk.page_encoding_stats().into_iter().flatten();
    pages.any(|pages| pages.page_type == PageType::DATA_PAGE && pages.encoding == Encoding::PLAIN)
}

/// A dictionary of such a column costs time to build, and makes the file no smaller.
fn is_mostly_distinct(column: &ArrayRef) -> Result<bool> {
    const SAMPLE: usize = 4096;
    if column.len() < SAMPLE || column.data_type().is_nested() {
        return Ok(false);
    }
    let converter = RowConverter::new(vec![SortField::new(column.data_type().clone())])?;
    let values = converter.convert_columns(&[column.slice(0, SAMPLE)])?;
    Ok(values.iter().collect::<HashSet<_>>().len() > SAMPLE * 95 / 100)
}
