//! Turns one task into rows: a table's data file less its deletes, or a file that is being loaded.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use calve_iceberg::Field;
use calve_proto::plan::{FileTask, TableFile, file_task::Kind};
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::PhysicalExpr;
use futures::{StreamExt, TryStreamExt, stream};

use super::columns::Wanted;
use super::deletes::{DeletedRows, Deletes, KeyFilter};
use super::file::{self, Batches, Entry, Rows};
use super::meter::Meter;
use super::sieve::Sieve;
use super::{Scan, bounds, hot, tasks};
use crate::{Runtime, catch_panics, source};

/// What the tasks of one stream share.
#[derive(Clone)]
pub(super) struct Reader {
    pub(super) scan: Arc<Scan>,
    pub(super) sieve: Arc<Sieve>,
    pub(super) deletes: Arc<Deletes>,
    pub(super) context: Arc<TaskContext>,
    pub(super) meter: Meter,
    pub(super) reads_ahead: bool,
}

impl Reader {
    /// The rows of one task. Nothing is opened until the stream is polled.
    pub(super) fn read(self, task: FileTask) -> Batches {
        metrics::counter!("calve_scan_task_bytes_total").increment(tasks::weight(&task));
        let open = async move {
            match &task.kind {
                Some(Kind::Data(file)) => self.data(&task, file).await,
                Some(Kind::Source(file)) => {
                    self.meter.read(tasks::weight(&task));
                    let (runtime, batch_size) =
                        (Runtime::of(&self.context)?, self.context.session_config().batch_size());
                    source::open(runtime.storage(), &task, file, &self.scan.columns, batch_size).await
                }
                None => internal_err!("a file task of unknown kind"),
            }
        };
        catch_panics(stream::once(open).try_flatten()).boxed()
    }

    async fn data(self, task: &FileTask, file: &TableFile) -> Result<Batches> {
        if bounds::rule_out(file, &self.scan, &self.sieve)? {
            self.deletes.release(file);
            self.meter.task_skipped();
            return Ok(stream::empty().boxed());
        }
        let (deleted, keys) = self.deletes.of(task, file, &self.context, &self.meter).await?;
        // The keys of equality deletes are read too, whether or not the query asks for them.
        let (mut fields, output) = (self.scan.columns.clone(), (0..self.scan.columns.len()).collect::<Vec<_>>());
        let keys: Vec<_> = keys.into_iter().map(|filter| (filter.add_columns(&mut fields), filter)).collect();
        let schema =
            if fields.len() == output.len() { Arc::clone(&self.scan.schema) } else { self.scan.schema_of(&fields)? };
        let limit = self.scan.limit.filter(|_| keys.is_empty());
        let data = DataFile { reader: self, task: task.clone(), file: file.clone(), fields, schema, deleted, limit };
        let batches = stream::once(hot::read(data)).try_flatten();
        let batches = batches.map(move |batch| without_deleted_keys(batch?, &keys, &output));
        Ok(file::named("data", &task.location, batches).boxed())
    }
}

/// What one task reads of a table's file.
pub(super) struct DataFile {
    pub(super) reader: Reader,
    pub(super) task: FileTask,
    pub(super) file: TableFile,
    /// The scan's columns, and then any that only deletes need.
    pub(super) fields: Vec<Field>,
    pub(super) schema: SchemaRef,
    pub(super) deleted: DeletedRows,
    limit: Option<usize>,
}

impl DataFile {
    pub(super) fn entry(&self) -> Entry<'_> {
        // Counts are answered from manifests, so a file that disagrees with its own has no one right answer.
        let rows = self.file.rows.map_or(0..=u64::MAX, |rows| rows..=rows);
        Entry { location: &self.task.location, edition: self.file.edition, format: self.file.format(), rows }
    }

    /// The recorded size may be stale, so a file's last task has no end.
    pub(super) fn bytes(&self) -> Range<u64> {
        self.task.start..if self.task.end < self.task.size { self.task.end } else { u64::MAX }
    }

    pub(super) fn wanted(&self) -> Wanted<'_> {
        self.wanting(&self.fields, Arc::clone(&self.schema))
    }

    pub(super) fn wanting<'a>(&'a self, fields: &'a [Field], schema: SchemaRef) -> Wanted<'a> {
        let data = Some((tasks::recorded_path(&self.task), &self.file));
        Wanted {
            fields,
            parts: &self.reader.scan.parts,
            schema,
            mapping: self.reader.scan.name_mapping.as_deref(),
            data,
        }
    }

    /// Reads from storage those of `rows` that are the task's, not deleted by position, and not ruled out by hints.
    pub(super) async fn decode(&self, rows: Rows) -> Result<Batches> {
        let Reader { scan, sieve, context, meter, .. } = &self.reader;
        // Parquet's row filter sees only whole columns.
        let is_part = |index: usize| self.fields.get(index).is_some_and(|it| self.wanted().part(it).is_some());
        let on_parts = scan.hints.iter().flat_map(collect_columns).any(|column| is_part(column.index()));
        let (late, sieve) = (sieve.while_decoding()?.filter(|_| !on_parts), Arc::clone(sieve));
        let (hints, is_late) = (self.without_nans(late.as_ref().unwrap_or(&scan.hints)), late.is_some());
        let (bytes, deleted, limit) = (Some(self.bytes()), self.deleted.clone(), self.limit);
        let rows = Rows { bytes, deleted, hints, is_late, limit, ..rows };
        let batches = file::read(self.entry(), self.wanted(), rows, context, meter).await?;
        Ok(if is_late { batches } else { batches.map(move |batch| sieve.sift(batch?)).boxed() })
    }

    /// Parquet's bounds leave NaN out, and DataFusion's pruning does not allow for that, so a column that may hold one
    /// must not be pruned by.
    pub(super) fn without_nans(&self, hints: &[Arc<dyn PhysicalExpr>]) -> Vec<Arc<dyn PhysicalExpr>> {
        let maybe_nan = |index: usize| self.fields.get(index).is_none_or(|it| self.file.maybe_nan.contains(&it.id));
        let is_safe = |hint: &&_| !collect_columns(hint).iter().any(|column| maybe_nan(column.index()));
        hints.iter().filter(is_safe).cloned().collect()
    }
}

fn without_deleted_keys(batch: RecordBatch, keys: &[(Vec<usize>, KeyFilter)], output: &[usize]) -> Result<RecordBatch> {
    let masks = keys.iter().map(|(columns, filter)| filter.live(&batch, columns));
    match masks.reduce(|all, next| Ok(&all? & &next?)) {
        Some(live) => Ok(filter_record_batch(&batch.project(output)?, &BooleanArray::new(live?, None))?),
        None => Ok(batch),
    }
}
