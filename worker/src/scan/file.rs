//! Reads a table's columns from one of its data or delete files, whatever the format.

use std::error::Error;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Field as ArrowField, SchemaBuilder};
use calve_proto::plan::TableFormat;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::TaskContext;
use datafusion::physical_expr::conjunction_opt;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::PhysicalExpr;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use itertools::Itertools;

use super::columns::{FileColumns, POSITION, Wanted};
use super::deletes::DeletedRows;
use super::formats::{self, Group, Object, OnDecoded, ParquetFile, Run, Selection, Sequential};
use super::meter::Meter;
use crate::{Runtime, batch_of, catch_panics, external};

pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A file as its manifest describes it.
pub(super) struct Entry<'a> {
    pub(super) location: &'a str,
    pub(super) edition: u64,
    pub(super) format: TableFormat,
    /// How many rows it may have.
    pub(super) rows: RangeInclusive<u64>,
}

/// Which of a file's rows to read. By default, all.
#[derive(Default)]
pub(super) struct Rows {
    /// The row groups or stripes in this range.
    pub(super) bytes: Option<Range<u64>>,
    /// Or these row groups of a Parquet file.
    pub(super) groups: Option<Vec<Group>>,
    pub(super) on_decoded: Option<OnDecoded>,
    pub(super) deleted: DeletedRows,
    /// Conditions on the wanted columns, by which rows may be left out.
    pub(super) hints: Vec<Arc<dyn PhysicalExpr>>,
    /// Whether the hints are applied row by row while decoding.
    pub(super) is_late: bool,
    /// Reading may stop after so many.
    pub(super) limit: Option<usize>,
}

pub(super) fn object(context: &TaskContext, location: &str, meter: &Meter) -> Result<Object> {
    let (store, path) = Runtime::of(context)?.storage().resolve(location).map_err(external)?;
    Ok(Object { store, path, meter: meter.clone() })
}

pub(super) async fn read(
    entry: Entry<'_>,
    wanted: Wanted<'_>,
    rows: Rows,
    context: &Arc<TaskContext>,
    meter: &Meter,
) -> Result<Batches> {
    let object = || object(context, entry.location, meter);
    let file = match entry.format {
        TableFormat::Parquet => {
            let file = open_parquet(&entry, !rows.hints.is_empty(), context, meter).await?;
            return parquet(file, &wanted, rows, context);
        }
        TableFormat::Avro => formats::avro::open(object()?).await?,
        TableFormat::Orc => formats::orc::open(object()?).await?,
        TableFormat::Puffin => return exec_err!("its manifest gives Puffin as its format, which holds no rows"),
    };
    sequential(file, &entry, &wanted, rows, context)
}

pub(super) async fn open_parquet(
    entry: &Entry<'_>,
    skips_pages: bool,
    context: &TaskContext,
    meter: &Meter,
) -> Result<ParquetFile> {
    let object = object(context, entry.location, meter)?;
    let runtime = Runtime::of(context)?;
    let footer = runtime.footers().get(entry.location, entry.edition, &object, skips_pages).await?;
    let disk = runtime.disk_cache.clone().filter(|_| calve_storage::local_path(entry.location).is_none());
    let file = ParquetFile { object, footer, disk: disk.map(|disk| (disk, (entry.location.into(), entry.edition))) };
    agree(file.rows(), &entry.rows)?;
    Ok(file)
}

/// Those of the row groups in which the statistics leave room for a row that meets the hints.
pub(super) fn matching_groups(
    file: &ParquetFile,
    wanted: &Wanted,
    hints: Vec<Arc<dyn PhysicalExpr>>,
    groups: Vec<Group>,
) -> Result<Vec<Group>> {
    if hints.is_empty() {
        return Ok(groups);
    }
    let (columns, [own, on_parts]) = in_file_terms(file, wanted, hints)?;
    let groups = matching_parts(file, wanted, &columns, on_parts, groups)?;
    Ok(match own {
        Some(hint) => file.matching(groups, columns.decoded(), hint),
        None => groups,
    })
}

fn matching_parts(
    file: &ParquetFile,
    wanted: &Wanted,
    columns: &FileColumns,
    hint: Hint,
    groups: Vec<Group>,
) -> Result<Vec<Group>> {
    match hint.filter(|_| !columns.leaves().is_empty()) {
        Some(hint) => file.matching_parts(groups, hint, &wanted.schema, columns.leaves()),
        None => Ok(groups),
    }
}

type Hint = Option<Arc<dyn PhysicalExpr>>;

/// With the hints that the file's own columns can be pruned by, as one condition on those, and the hints on parts of
/// nested columns, as they were.
fn in_file_terms(
    file: &ParquetFile,
    wanted: &Wanted,
    hints: Vec<Arc<dyn PhysicalExpr>>,
) -> Result<(FileColumns, [Hint; 2])> {
    let decoded_as = |column, stored: &_, field: &_| file.decoded_as(column, stored, field);
    let columns = FileColumns::new(file.fields(), wanted, decoded_as, Some(&|route| file.is_empty_at(route)))?;
    let is_part = |index: usize| wanted.fields.get(index).is_some_and(|field| wanted.part(field).is_some());
    let (on_parts, own): (Vec<_>, Vec<_>) =
        hints.into_iter().partition(|hint| collect_columns(hint).iter().any(|column| is_part(column.index())));
    let own: Vec<_> = own.into_iter().map(|hint| columns.in_file_terms(hint)).try_collect()?;
    let is_usable = |hint: &_| collect_columns(hint).iter().all(|column| file.can_prune_by(column.index()));
    Ok((columns, [conjunction_opt(own.into_iter().filter(is_usable)), conjunction_opt(on_parts)]))
}

fn parquet(file: ParquetFile, wanted: &Wanted, rows: Rows, context: &Arc<TaskContext>) -> Result<Batches> {
    let (columns, [hint, on_parts]) = in_file_terms(&file, wanted, rows.hints)?;
    let groups = rows.groups.unwrap_or_else(|| file.groups_in(&rows.bytes.unwrap_or(0..u64::MAX)));
    let before = groups.len();
    let groups = matching_parts(&file, wanted, &columns, on_parts, groups)?;
    file.object.meter.row_groups_skipped(before - groups.len());
    let (live, count) = file.live_rows(&groups, &rows.deleted);
    let expected = (hint.is_none() && rows.limit.is_none()).then_some(count..=count);
    let selection = Selection {
        fields: columns.decoded().clone(),
        narrowed: columns.narrowed().clone(),
        columns: columns.needed().to_vec(),
        rows: live,
        hint,
        is_late: rows.is_late,
        limit: rows.limit,
        on_decoded: rows.on_decoded,
    };
    let batches = counted(file.read(selection, Arc::clone(context))?, expected, RecordBatch::num_rows);
    Ok(batches.map(move |batch| columns.assemble(&batch?)).boxed())
}

fn sequential(
    file: Box<dyn Sequential>,
    entry: &Entry,
    wanted: &Wanted,
    rows: Rows,
    context: &TaskContext,
) -> Result<Batches> {
    // A file that does not say how many rows it has is never split.
    let expected = match file.rows() {
        Some(rows) => agree(rows, &entry.rows).map(|()| None)?,
        None => Some(entry.rows.clone()),
    };
    let columns = FileColumns::new(file.fields(), wanted, |_, stored, _| stored.clone(), None)?;
    let (stored, has_positions) = match columns.needed().split_last() {
        Some((&last, stored)) if last == file.fields().len() => (stored, true),
        _ => (columns.needed(), false),
    };
    let runs = file.read(stored, rows.bytes.unwrap_or(0..u64::MAX), context.session_config().batch_size());
    let batches = counted(runs, expected, |run| run.batch.num_rows()).map(move |run| {
        let Run { position, mut batch } = run?;
        let positions = position..position + batch.num_rows() as u64;
        if has_positions {
            batch = with_positions(batch, &positions)?;
        }
        if let Some(live) = rows.deleted.live(&positions) {
            batch = filter_record_batch(&batch, &BooleanArray::new(live, None))?;
        }
        columns.assemble(&batch)
    });
    Ok(batches.boxed())
}

fn with_positions(batch: RecordBatch, positions: &Range<u64>) -> Result<RecordBatch> {
    let (schema, mut columns, rows) = batch.into_parts();
    let mut schema = SchemaBuilder::from(schema.fields());
    schema.push(ArrowField::new(POSITION, DataType::Int64, false));
    columns.push(Arc::new(Int64Array::from_iter_values(positions.clone().map(|position| position as i64))));
    Ok(batch_of(Arc::new(schema.finish()), columns, rows)?)
}

fn agree(found: u64, recorded: &RangeInclusive<u64>) -> Result<()> {
    match recorded.contains(&found) {
        true => Ok(()),
        false => exec_err!("it holds {found} rows, and its manifest says {}", recorded.start()),
    }
}

/// Fails at the end if rows are missing. An Avro file cut between two blocks shows in no other way.
fn counted<T: Send + 'static>(
    parts: BoxStream<'static, Result<T>>,
    expected: Option<RangeInclusive<u64>>,
    rows: fn(&T) -> usize,
) -> BoxStream<'static, Result<T>> {
    let Some((least, most)) = expected.map(RangeInclusive::into_inner) else { return parts };
    let step = move |(mut parts, before): (BoxStream<'static, Result<T>>, u64)| async move {
        let part = parts.try_next().await?;
        let seen = before + part.as_ref().map_or(0, rows) as u64;
        match part {
            _ if seen > most => exec_err!("it gave more than the {most} rows recorded, so it is corrupt"),
            None if seen < least => exec_err!("it gave {seen} of {least} rows, so it is cut short or corrupt"),
            part => Ok(part.map(|part| (part, (parts, seen)))),
        }
    };
    stream::try_unfold((parts, 0), step).boxed()
}

/// Makes whatever goes wrong in a `kind` of file, a decoder's panic too, an error that names the file.
pub(super) fn named<T, S: Stream<Item = Result<T>>>(
    kind: &'static str,
    location: &str,
    reading: S,
) -> impl Stream<Item = Result<T>> + use<T, S> {
    let location = location.to_owned();
    catch_panics(reading).map_err(move |error| {
        let context = format!("cannot read {kind} file {}", calve_storage::redact(&location));
        let mut causes = std::iter::successors(Some(&error as &dyn Error), |cause| (*cause).source());
        match causes.find_map(|cause| cause.downcast_ref()) {
            Some(object_store::Error::NotFound { .. }) => exec_datafusion_err!("it does not exist").context(context),
            _ => error.context(context),
        }
    })
}
