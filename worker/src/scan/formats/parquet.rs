//! Reads a Parquet file through DataFusion's source, which skips row groups and pages.
//!
//! The source is given the file's own schema as the table's, because whatever it adapts it matches by name.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field as ArrowField, Fields, Schema};
use bytes::Bytes;
use calve_iceberg::{Field, PrimitiveType};
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    ParquetAccessPlan, ParquetFileMetrics, ParquetFileReaderFactory, RowGroupAccessPlanFilter,
};
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, FileSource, ParquetSource};
use datafusion::datasource::source::DataSource;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use itertools::Itertools;
use parquet::arrow::RowNumber;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, RowSelection};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};

use super::footer::in_microseconds;
use super::{Footer, Object};
use crate::scan::columns::POSITION;
use crate::scan::deletes::DeletedRows;
use crate::scan::disk::{DiskCache, FileId};
use crate::scan::meter::FileMeter;

#[derive(Clone)]
pub(in crate::scan) struct ParquetFile {
    pub(in crate::scan) object: Object,
    pub(in crate::scan) footer: Arc<Footer>,
    pub(in crate::scan) disk: Option<(Arc<DiskCache>, FileId)>,
}

#[derive(Debug, Clone)]
pub(in crate::scan) struct Group {
    pub(in crate::scan) index: usize,
    /// Counted from the file's first row.
    pub(in crate::scan) rows: Range<u64>,
}

/// Is told the index of each row group in which skipping pages saved less than half of the work.
pub(in crate::scan) type OnDecoded = Arc<dyn Fn(usize) + Send + Sync>;

/// What to take from a file. Columns are numbered as in the file, with the rows' positions after the last.
pub(in crate::scan) struct Selection {
    /// From [`ParquetFile::decoded_as`], for each of the file's columns.
    pub(in crate::scan) fields: Fields,
    /// The same, without the fields of structs that are not to be read.
    pub(in crate::scan) narrowed: Fields,
    pub(in crate::scan) columns: Vec<usize>,
    pub(in crate::scan) rows: ParquetAccessPlan,
    pub(in crate::scan) hint: Option<Arc<dyn PhysicalExpr>>,
    /// Whether the hint is applied row by row while decoding, and not only to statistics.
    pub(in crate::scan) is_late: bool,
    pub(in crate::scan) limit: Option<usize>,
    pub(in crate::scan) on_decoded: Option<OnDecoded>,
}

impl ParquetFile {
    pub(in crate::scan) fn fields(&self) -> &Fields {
        &self.footer.fields
    }

    pub(in crate::scan) fn rows(&self) -> u64 {
        self.footer.rows
    }

    /// Whether rows may be skipped by what the file says of a column.
    pub(in crate::scan) fn can_prune_by(&self, column: usize) -> bool {
        self.footer.columns.get(column).is_some_and(|traits| !traits.misleads)
    }

    /// The type in which to decode a column that is wanted as `field`.
    pub(in crate::scan) fn decoded_as(&self, column: usize, stored: &DataType, field: &Field) -> DataType {
        let has_int96 = self.footer.columns.get(column).is_some_and(|traits| traits.has_int96);
        match stored {
            DataType::Utf8 => DataType::Utf8View,
            DataType::Binary => DataType::BinaryView,
            _ if has_int96 && !has_nanoseconds(field) => in_microseconds(stored),
            _ => stored.clone(),
        }
    }

    /// The row groups whose middle lies in `bytes`.
    pub(in crate::scan) fn groups_in(&self, bytes: &Range<u64>) -> Vec<Group> {
        let (mut groups, mut next) = (Vec::new(), 0);
        for (index, group) in self.footer.metadata.row_groups().iter().enumerate() {
            let rows = next..next + group.num_rows() as u64;
            next = rows.end;
            if bytes.contains(&middle(group)) {
                groups.push(Group { index, rows });
            }
        }
        groups
    }

    /// Those of the groups whose statistics do not rule out `hint`, a condition on these `fields`.
    pub(in crate::scan) fn matching(
        &self,
        mut groups: Vec<Group>,
        fields: &Fields,
        hint: Arc<dyn PhysicalExpr>,
    ) -> Vec<Group> {
        let (metadata, schema) = (&self.footer.metadata, Arc::new(Schema::new(fields.clone())));
        let Some(predicate) = PruningPredicateBuilder::new().with_file_schema(Arc::clone(&schema)).build(hint) else {
            return groups;
        };
        let mut plan = ParquetAccessPlan::new_none(metadata.num_row_groups());
        groups.iter().for_each(|group| plan.scan(group.index));
        let mut filter = RowGroupAccessPlanFilter::new(plan);
        let (stored, unshown) = (metadata.file_metadata().schema_descr(), ExecutionPlanMetricsSet::new());
        let metrics = ParquetFileMetrics::new(0, "file", &unshown);
        filter.prune_by_statistics(&schema, stored, metadata.row_groups(), &predicate, &metrics);
        let plan = filter.build();
        groups.retain(|group| plan.should_scan(group.index));
        groups
    }

    /// The rows of these groups that are not deleted, and how many they are.
    pub(in crate::scan) fn live_rows(&self, groups: &[Group], deleted: &DeletedRows) -> (ParquetAccessPlan, u64) {
        let (mut plan, mut total) = (ParquetAccessPlan::new_none(self.footer.metadata.num_row_groups()), 0);
        for Group { index, rows } in groups.iter().cloned() {
            let live = deleted.live(&rows);
            let count = live.as_ref().map_or(rows.end - rows.start, |live| live.count_set_bits() as u64);
            total += count;
            if count > 0 {
                plan.scan(index);
                live.into_iter().for_each(|live| plan.scan_selection(index, RowSelection::from_boolean_buffer(live)));
            }
        }
        (plan, total)
    }

    pub(in crate::scan) fn read(
        self,
        selection: Selection,
        context: Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let Selection { fields, narrowed, columns, rows, hint, is_late, limit, on_decoded } = selection;
        let groups = rows.row_group_indexes();
        let has_positions = columns.last() == Some(&fields.len());
        let positions = has_positions.then(|| ArrowField::new(POSITION, DataType::Int64, false));
        let positions: Fields = positions.into_iter().map(|field| field.with_extension_type(RowNumber)).collect();
        let schema = Arc::new(Schema::new(narrowed));

        let mut file = PartitionedFile::new("file", self.footer.size).with_extension(rows);
        file.arrow_schema = Some(Arc::new(Schema::new(fields.clone())));
        let meter = self.object.meter.clone();
        let mut source = ParquetSource::new(TableSchema::builder(schema).with_virtual_columns(positions).build())
            .with_parquet_file_reader_factory(Arc::new(Fetcher { file: self, groups, on_decoded }));
        if let Some(hint) = hint {
            // A Bloom filter tells -0.0 from 0.0, which are equal.
            let is_float = |column: &Column| fields.get(column.index()).is_some_and(|it| it.data_type().is_floating());
            let uses_blooms = !collect_columns(&hint).iter().any(is_float);
            source = source.with_predicate(hint).with_pushdown_filters(is_late).with_bloom_filter_on_read(uses_blooms);
        }
        let meter = FileMeter { file: source.metrics().clone(), stream: meter };

        // The reader factory brings its own store; the one named here only has to exist.
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file(file)
            .with_projection_indices(Some(columns))?
            .with_limit(limit)
            .build();
        let batches = config.open(0, context)?.inspect(move |_| {
            let _metered_until_dropped = &meter;
        });
        Ok(batches.boxed())
    }
}

pub(in crate::scan) fn has_nanoseconds(field: &Field) -> bool {
    matches!(field.field_type.as_primitive(), Some(PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs))
        || field.field_type.children().into_iter().any(has_nanoseconds)
}

fn middle(group: &RowGroupMetaData) -> u64 {
    let ranges = group.columns().iter().map(|chunk| chunk.byte_range());
    let edges = ranges.flat_map(|(start, length)| [start, start + length]).minmax().into_option();
    edges.map_or(0, |(first, last)| first.midpoint(last))
}

/// Brings the reader the bytes that it asks for.
#[derive(Clone)]
struct Fetcher {
    file: ParquetFile,
    groups: Vec<usize>,
    on_decoded: Option<OnDecoded>,
}

impl Fetcher {
    /// The reader asks for one row group at a time.
    fn note(&self, ranges: &[Range<u64>]) {
        let Some(on_decoded) = &self.on_decoded else { return };
        let asked: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let is_asked =
            |&(start, length): &(u64, u64)| ranges.iter().any(|it| (start..start + length).contains(&it.start));
        for &group in &self.groups {
            let chunks = self.file.footer.metadata.row_group(group).columns().iter().map(|chunk| chunk.byte_range());
            if (1..=2 * asked).contains(&chunks.filter(is_asked).map(|(_, length)| length).sum()) {
                return on_decoded(group);
            }
        }
    }
}

impl ParquetFileReaderFactory for Fetcher {
    fn create_reader(
        &self,
        _: usize,
        _: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(self.clone()))
    }
}

impl AsyncFileReader for Fetcher {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes, ParquetError>> {
        self.get_byte_ranges(vec![range]).map(|parts| Ok(parts?.pop().unwrap_or_default())).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>, ParquetError>> {
        async move {
            self.note(&ranges);
            let object = self.file.object.clone();
            match &self.file.disk {
                Some((disk, file)) => disk.get(file, &ranges, move |missing| fetch(object, missing)).await,
                None => fetch(object, ranges).await,
            }
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>, ParquetError>> {
        futures::future::ok(Arc::clone(&self.file.footer.metadata)).boxed()
    }
}

async fn fetch(object: Object, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>, ParquetError> {
    let parts = object.store.get_ranges(&object.path, &ranges).await?;
    object.meter.read(parts.iter().map(|part| part.len() as u64).sum());
    if parts.iter().zip(&ranges).any(|(part, range)| range.start + part.len() as u64 != range.end) {
        return Err(ParquetError::EOF("the file ends before the data that its footer lists".into()));
    }
    Ok(parts)
}

impl fmt::Debug for Fetcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fetcher").field(&self.file.object.path).finish()
    }
}
