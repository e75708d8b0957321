//! Reads a task of a table's Parquet file through DataFusion's source, which skips row groups and pages.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use calve_proto::plan::{FileTask, TableFile};
use chrono::DateTime;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, FileSource, ParquetSource};
use datafusion::datasource::source::DataSource;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::PhysicalExpr;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::ObjectMeta;

use super::Scan;
use super::columns::ByFieldId;
use super::meter::FileMeter;
use super::reader::Reader;
use crate::{Runtime, external};

/// Most footers fit, so one request fetches the footer's length and the footer.
const FOOTER_GUESS: usize = 128 << 10;

pub(super) fn open(
    reader: Reader,
    task: &FileTask,
    file: &TableFile,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let Reader { scan, sieve, context, meter } = reader;
    let (store, path) = Runtime::of(&context)?.storage().resolve(&task.location).map_err(external)?;
    let footers = context.runtime_env().cache_manager.get_file_metadata_cache();
    let mut source = ParquetSource::new(Arc::clone(&scan.schema))
        .with_parquet_file_reader_factory(Arc::new(CachedParquetFileReaderFactory::new(store, footers)))
        .with_metadata_size_hint(FOOTER_GUESS);
    let late = sieve.while_decoding(scan.columns.len());
    let is_late = late.is_some();
    if let Some(predicate) = conjunction_opt(usable(late.as_ref().unwrap_or(&scan.hints), &scan, file)) {
        source = source.with_predicate(predicate).with_pushdown_filters(is_late);
    }
    let meter = FileMeter { file: source.metrics().clone(), stream: meter };

    // The footer cache knows a file by path, size and time, but not by bucket. Data files never change, so the time
    // is free to stand for the whole location.
    let mut identity = DefaultHasher::new();
    task.location.hash(&mut identity);
    let last_modified = DateTime::from_timestamp_nanos(identity.finish() as i64);
    let object = ObjectMeta { location: path, last_modified, size: task.size, e_tag: None, version: None };
    let part = PartitionedFile::new_from_meta(object).with_range(task.start as i64, task.end as i64);

    // The reader factory brings its own store; the one named here only has to exist.
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file(part)
        .with_expr_adapter(Some(Arc::new(ByFieldId::new(&scan.columns))))
        .with_limit(scan.limit)
        .build();
    let schema = Arc::clone(&scan.schema);
    let batches = config.open(0, context)?.map(move |batch| {
        let _metered_until_dropped = &meter;
        let (_, columns, rows) = batch?.into_parts();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?;
        if is_late { Ok(batch) } else { sieve.sift(batch) }
    });
    Ok(batches.boxed())
}

/// The hints that this file's statistics can answer. Parquet's bounds leave NaN out, and DataFusion's pruning does
/// not allow for that, so a column that may hold one must not be pruned by.
fn usable<'a>(
    hints: &'a [Arc<dyn PhysicalExpr>],
    scan: &'a Scan,
    file: &'a TableFile,
) -> impl Iterator<Item = Arc<dyn PhysicalExpr>> + 'a {
    let maybe_nan = |index: usize| scan.columns.get(index).is_none_or(|field| file.maybe_nan.contains(&field.id));
    let usable = move |hint: &&Arc<dyn PhysicalExpr>| !collect_columns(hint).iter().any(|c| maybe_nan(c.index()));
    hints.iter().filter(usable).cloned()
}
