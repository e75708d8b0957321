//! One Parquet data file, from its first row to its manifest entry.

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_iceberg::arrow::{Shredding, without_unknown};
use calve_iceberg::metrics::{MetricsCollector, split_offsets};
use calve_iceberg::{DataFile, Datum, FileFormat, properties};
use calve_storage::{Storage, Upload};
use datafusion::common::{DataFusionError, Result};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;

use super::Layout;
use super::encoder::{Encoder, ROW_GROUP_ROWS};
use crate::compact::trimmed;
use crate::external;

/// Rows wait to be sampled only until they hold this much memory.
const SAMPLE_BYTES: usize = 16 << 20;

pub(super) struct OpenFile {
    layout: Arc<Layout>,
    is_parallel: bool,
    /// Rows that have yet to be encoded.
    waiting: Vec<RecordBatch>,
    /// Made from the first rows.
    begun: Option<(Shredding, Encoder)>,
    upload: Upload,
    metrics: MetricsCollector,
    entry: DataFile,
}

impl OpenFile {
    /// If `is_parallel`, its columns are encoded on all threads.
    pub(super) fn create(
        layout: &Arc<Layout>,
        storage: &Storage,
        partition: &[Option<Datum>],
        is_parallel: bool,
    ) -> Result<Self> {
        // The name is new on every attempt, so a task that is run again cannot touch the files of its first run.
        let name = layout.new_file_name();
        let folder = layout.spec.partition_path(&layout.schema, partition);
        let parts = [layout.location.trim_end_matches('/'), "data", &folder, &name];
        let location = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
        Ok(Self {
            layout: Arc::clone(layout),
            is_parallel,
            waiting: Vec::new(),
            begun: None,
            upload: storage.upload(location.clone()).map_err(external)?,
            metrics: MetricsCollector::new(&layout.schema, &layout.properties).map_err(external)?,
            entry: DataFile {
                path: location,
                format: FileFormat::Parquet,
                spec_id: layout.spec.spec_id,
                partition: partition.to_vec(),
                sort_order_id: layout.sort_order_id(),
                ..DataFile::default()
            },
        })
    }

    pub(super) async fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.metrics.update(rows);
        let rows = without_unknown(rows).map_err(external)?;
        let may_wait = self.begun.is_none() && rows.num_rows() < self.layout.sample_rows;
        self.waiting.push(if may_wait { trimmed(rows)? } else { rows });
        let waiting_rows: usize = self.waiting.iter().map(RecordBatch::num_rows).sum();
        if self.begun.is_some() || waiting_rows >= self.layout.sample_rows || self.memory() >= SAMPLE_BYTES {
            self.encode().await?;
            self.send().await?;
        }
        Ok(())
    }

    pub(super) async fn end_row_group(&mut self) -> Result<()> {
        self.encode().await?.end_row_group().await.map_err(|error| failed(&self.entry, error))?;
        self.send().await
    }

    /// About the size that the file would have if it were finished now.
    pub(super) fn size(&self) -> usize {
        self.begun.as_ref().map_or(0, |(_, encoder)| encoder.size())
    }

    pub(super) fn memory(&self) -> usize {
        let waiting: usize = self.waiting.iter().map(RecordBatch::get_array_memory_size).sum();
        waiting + self.begun.as_ref().map_or(0, |(_, encoder)| encoder.memory())
    }

    pub(super) async fn finish(mut self) -> Result<DataFile> {
        let footer = self.encode().await?.finish().await.map_err(|error| failed(&self.entry, error))?;
        self.send().await?;
        let (_, size) = self.upload.finish().await.map_err(|error| failed_to_store(&self.entry, error))?;
        Ok(DataFile {
            record_count: footer.file_metadata().num_rows(),
            size: size as i64,
            metrics: self.metrics.finish(&footer),
            split_offsets: split_offsets(&footer),
            ..self.entry
        })
    }

    /// Gives the waiting rows to the encoder.
    async fn encode(&mut self) -> Result<&mut Encoder> {
        let begun = self.begun.take().map_or_else(|| self.begin(), Ok)?;
        let (shredding, encoder) = self.begun.insert(begun);
        for rows in std::mem::take(&mut self.waiting) {
            let rows = shredding.apply(&rows).map_err(external)?;
            encoder.write(&rows).await.map_err(|error| failed(&self.entry, error))?;
        }
        Ok(encoder)
    }

    fn begin(&self) -> Result<(Shredding, Encoder)> {
        let table = &self.layout.properties;
        let mut options = WriterProperties::builder()
            .set_compression(properties::parquet_compression(table).map_err(external)?)
            .set_data_page_size_limit(properties::page_size(table).map_err(external)?);
        for &(id, false_positives) in &self.layout.filters {
            let column = ColumnPath::new(self.layout.schema.lineage(id).iter().map(|it| it.name.clone()).collect());
            // The library folds a filter down to the values that it got.
            options = options.set_column_bloom_filter_max_ndv(column.clone(), ROW_GROUP_ROWS as u64);
            options = options.set_column_bloom_filter_fpp(column, false_positives);
        }
        let group_bytes = properties::row_group_size(table).map_err(external)?;
        let shredding = Shredding::infer(&self.waiting, self.layout.sample_rows).map_err(external)?;
        let none = || without_unknown(&RecordBatch::new_empty(Arc::clone(&self.layout.stored)));
        let sample = self.waiting.first().cloned().map_or_else(none, Ok).and_then(|rows| shredding.apply(&rows));
        Ok((shredding, Encoder::new(&sample.map_err(external)?, options, group_bytes, self.is_parallel)?))
    }

    /// The upload takes the bytes that are ready, and sends them while more are encoded.
    async fn send(&mut self) -> Result<()> {
        match self.begun.as_mut().map(|(_, encoder)| encoder.take()).filter(|bytes| !bytes.is_empty()) {
            Some(bytes) => self.upload.write(bytes).await.map_err(|error| failed_to_store(&self.entry, error)),
            None => Ok(()),
        }
    }
}

fn failed(file: &DataFile, error: ParquetError) -> DataFusionError {
    DataFusionError::IoError(std::io::Error::other(error)).context(format!("cannot write data file {}", file.path))
}

fn failed_to_store(file: &DataFile, error: calve_storage::Error) -> DataFusionError {
    failed(file, ParquetError::External(error.into()))
}
