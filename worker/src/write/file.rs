//! One Parquet data file, from its first row to its manifest entry.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::row::{RowConverter, SortField};
use bytes::Bytes;
use calve_iceberg::arrow::without_unknown;
use calve_iceberg::metrics::{MetricsCollector, split_offsets};
use calve_iceberg::{DataFile, Datum, FileFormat, properties};
use calve_storage::{Storage, Upload};
use datafusion::common::{DataFusionError, Result};
use futures::future::BoxFuture;
use parquet::arrow::AsyncArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::async_writer::AsyncFileWriter;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;
use uuid::Uuid;

use super::Layout;
use crate::external;

/// Row groups are the unit of parallel reading and of skipping, so they end here even when their bytes are few.
const ROW_GROUP_ROWS: usize = 256 * 1024;

pub(super) struct OpenFile {
    writer: AsyncArrowWriter<Output>,
    metrics: MetricsCollector,
    entry: DataFile,
}

impl OpenFile {
    /// `sample` is the first rows that will be written, from which encodings are chosen.
    pub(super) fn create(
        layout: &Layout,
        storage: &Storage,
        partition: &[Option<Datum>],
        sample: &RecordBatch,
    ) -> Result<Self> {
        // The name is new on every attempt, so a task that is run again cannot touch the files of its first run.
        let name = format!("{}.parquet", Uuid::now_v7());
        let folder = layout.spec.partition_path(&layout.schema, partition);
        let parts = [layout.location.trim_end_matches('/'), "data", &folder, &name];
        let location = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
        let output = Output(storage.upload(location.clone()).map_err(external)?);

        let table = &layout.properties;
        let mut options = WriterProperties::builder()
            .set_compression(properties::parquet_compression(table).map_err(external)?)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(properties::row_group_size(table).map_err(external)?))
            .set_data_page_size_limit(properties::page_size(table).map_err(external)?);
        for (field, column) in layout.stored.fields().iter().zip(sample.columns()) {
            if is_mostly_distinct(column)? {
                options = options.set_column_dictionary_enabled(ColumnPath::new(vec![field.name().clone()]), false);
            }
        }
        // Arrow's own schema would make other readers produce view types, which some cannot handle.
        let options = ArrowWriterOptions::new().with_properties(options.build()).with_skip_arrow_metadata(true);
        let stored = without_unknown(&RecordBatch::new_empty(layout.stored.clone())).map_err(external)?.schema();
        Ok(Self {
            writer: AsyncArrowWriter::try_new_with_options(output, stored, options)?,
            metrics: MetricsCollector::new(&layout.schema, table).map_err(external)?,
            entry: DataFile {
                path: location,
                format: FileFormat::Parquet,
                spec_id: layout.spec.spec_id,
                partition: partition.to_vec(),
                sort_order_id: Some(layout.order.order_id),
                ..DataFile::default()
            },
        })
    }

    pub(super) async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.metrics.update(rows);
        let rows = without_unknown(rows).map_err(external)?;
        self.writer.write(&rows).await.map_err(|error| failed(&self.entry, error))
    }

    pub(super) async fn end_row_group(&mut self) -> Result<()> {
        self.writer.flush().await.map_err(|error| failed(&self.entry, error))
    }

    /// About the size that the file would have if it were finished now.
    pub(super) fn size(&self) -> usize {
        self.writer.bytes_written() + self.writer.in_progress_size()
    }

    pub(super) fn memory(&self) -> usize {
        self.writer.memory_size()
    }

    pub(super) async fn finish(mut self) -> Result<DataFile> {
        let footer = self.writer.finish().await.map_err(|error| failed(&self.entry, error))?;
        Ok(DataFile {
            record_count: footer.file_metadata().num_rows(),
            size: self.writer.bytes_written() as i64,
            metrics: self.metrics.finish(&footer),
            split_offsets: split_offsets(&footer),
            ..self.entry
        })
    }
}

struct Output(Upload);

impl AsyncFileWriter for Output {
    fn write(&mut self, bytes: Bytes) -> BoxFuture<'_, Result<(), ParquetError>> {
        Box::pin(async { self.0.write(bytes).await.map_err(|error| ParquetError::External(error.into())) })
    }

    fn complete(&mut self) -> BoxFuture<'_, Result<(), ParquetError>> {
        Box::pin(async { self.0.finish().await.map(drop).map_err(|error| ParquetError::External(error.into())) })
    }
}

fn failed(file: &DataFile, error: ParquetError) -> DataFusionError {
    DataFusionError::IoError(std::io::Error::other(error)).context(format!("cannot write data file {}", file.path))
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
