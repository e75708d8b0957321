//! Turns one task into rows: a table's data file less its deletes, or a file that is being loaded.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use calve_proto::plan::{FileTask, TableFile, file_task::Kind};
use datafusion::common::{Result, internal_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::PhysicalExpr;
use futures::{StreamExt, TryStreamExt, stream};

use super::columns::Wanted;
use super::deletes::{Deletes, KeyFilter};
use super::file::{self, Batches, Entry, Rows};
use super::meter::Meter;
use super::sieve::Sieve;
use super::{Scan, sql_schema, tasks};
use crate::{Runtime, catch_panics, source};

/// What the tasks of one stream share.
#[derive(Clone)]
pub(super) struct Reader {
    pub(super) scan: Arc<Scan>,
    pub(super) sieve: Arc<Sieve>,
    pub(super) deletes: Arc<Deletes>,
    pub(super) context: Arc<TaskContext>,
    pub(super) meter: Meter,
}

impl Reader {
    /// The rows of one task. Nothing is opened until the stream is polled.
    pub(super) fn read(self, task: FileTask) -> Batches {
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
        let (deleted, keys) = self.deletes.of(task, file, &self.context, &self.meter).await?;
        let late = self.sieve.while_decoding(self.scan.columns.len());
        let rows = Rows {
            // The recorded size may be stale, so a file's last task has no end.
            bytes: Some(task.start..if task.end < task.size { task.end } else { u64::MAX }),
            deleted,
            hints: without_nans(late.as_ref().unwrap_or(&self.scan.hints), &self.scan, file),
            is_late: late.is_some(),
            limit: self.scan.limit.filter(|_| keys.is_empty()),
        };
        let (task, file) = (task.clone(), file.clone());
        let location = task.location.clone();
        let open = async move { self.live_rows(&task, &file, rows, keys).await };
        Ok(file::named("data", &location, stream::once(open).try_flatten()).boxed())
    }

    async fn live_rows(self, task: &FileTask, file: &TableFile, rows: Rows, keys: Vec<KeyFilter>) -> Result<Batches> {
        let Self { scan, sieve, context, meter, .. } = self;
        // The keys of equality deletes are read too, whether or not the query asks for them.
        let mut fields = scan.columns.clone();
        let keys: Vec<_> = keys.into_iter().map(|filter| (filter.add_columns(&mut fields), filter)).collect();
        let schema = if fields.len() == scan.columns.len() { Arc::clone(&scan.schema) } else { sql_schema(&fields)? };
        let data = Some((tasks::path(task, file), file));
        let wanted = Wanted { fields: &fields, schema, mapping: scan.name_mapping.as_deref(), data };
        // Counts are answered from manifests, so a file that disagrees with its own has no one right answer.
        let recorded = file.rows.map_or(0..=u64::MAX, |rows| rows..=rows);
        let entry = Entry { location: &task.location, edition: file.edition, format: file.format(), rows: recorded };

        let is_late = rows.is_late;
        let output: Vec<usize> = (0..scan.columns.len()).collect();
        let batches = file::read(entry, wanted, rows, &context, &meter).await?.map(move |batch| {
            let batch = if is_late { batch? } else { sieve.sift(batch?)? };
            without_deleted_keys(batch, &keys, &output)
        });
        Ok(batches.boxed())
    }
}

fn without_deleted_keys(batch: RecordBatch, keys: &[(Vec<usize>, KeyFilter)], output: &[usize]) -> Result<RecordBatch> {
    let masks = keys.iter().map(|(columns, filter)| filter.live(&batch, columns));
    match masks.reduce(|all, next| Ok(&all? & &next?)) {
        Some(live) => Ok(filter_record_batch(&batch.project(output)?, &BooleanArray::new(live?, None))?),
        None => Ok(batch),
    }
}

/// Parquet's bounds leave NaN out, and DataFusion's pruning does not allow for that, so a column that may hold one
/// must not be pruned by.
fn without_nans(hints: &[Arc<dyn PhysicalExpr>], scan: &Scan, file: &TableFile) -> Vec<Arc<dyn PhysicalExpr>> {
    let maybe_nan = |index: usize| scan.columns.get(index).is_none_or(|field| file.maybe_nan.contains(&field.id));
    hints.iter().filter(|hint| !collect_columns(hint).iter().any(|column| maybe_nan(column.index()))).cloned().collect()
}
