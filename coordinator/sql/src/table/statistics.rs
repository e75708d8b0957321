//! What a table's manifests and sketches say of some of its files, for choosing how to join.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use calve_catalog::{ScanFile, ScanPlan, TableState};
use calve_iceberg::{ColumnStats, Datum, DistinctCount, Field, PrimitiveType};
use calve_worker::scan::Scan;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};

/// Reading the bounds of more files than this would cost more than a better plan saves.
const MOST_FILES: usize = 20_000;
/// A column with more distinct values than this share of the rows is taken to gain values as the table gains rows.
const GROWING_SHARE: f64 = 0.1;

/// Only the row count is exact, and that only without deletes. DataFusion would take answers from whatever is.
pub(super) fn of(plan: &ScanPlan, table: &TableState, scan: &Scan) -> Statistics {
    let mut estimates = Estimates::new(&plan.files, table);
    if plan.files.len() > MOST_FILES {
        estimates.files = &[];
    }
    let rows = estimates.rows;
    let columns = scan.columns.iter().zip(scan.schema.fields());
    let columns = columns.map(|(field, arrow)| estimates.column(field).for_planner(field, arrow.data_type(), rows));
    let column_statistics: Vec<_> = columns.collect();
    let bytes = column_statistics.iter().fold(Precision::Inexact(0), |sum, column| sum.add(&column.byte_size));
    let is_exact = plan.deletes.is_empty() && plan.files.iter().all(|file| file.file().record_count >= 0);
    let num_rows = if is_exact { Precision::Exact(rows) } else { Precision::Inexact(rows) };
    Statistics { num_rows, total_byte_size: bytes, column_statistics }
}

pub(crate) struct Estimates<'a> {
    table: &'a TableState,
    files: &'a [ScanFile],
    /// Deleted ones included.
    pub(crate) rows: usize,
    sketched: HashMap<i32, DistinctCount>,
}

/// `None` where some file does not say.
pub(crate) struct Column {
    /// Bytes in the files.
    pub(crate) size: Option<usize>,
    pub(crate) nulls: Option<usize>,
    pub(crate) distinct: Option<usize>,
    pub(crate) lower: Option<Datum>,
    pub(crate) upper: Option<Datum>,
}

impl<'a> Estimates<'a> {
    pub(crate) fn new(files: &'a [ScanFile], table: &'a TableState) -> Self {
        let counts = files.iter().filter_map(|file| usize::try_from(file.file().record_count).ok());
        let sketched = table.snapshot.as_ref().map(|snapshot| table.metadata.distinct_counts(snapshot.snapshot_id));
        Self { table, files, rows: counts.fold(0, usize::saturating_add), sketched: sketched.unwrap_or_default() }
    }

    pub(crate) fn column(&self, field: &Field) -> Column {
        let stats = |file: &ScanFile| Some(file.index.column(&self.table.schema, field.id)?.stats(file.position));
        let files = self.files.iter().map(stats).collect::<Option<Vec<_>>>().unwrap_or_default();
        let sum = |count: fn(&ColumnStats) -> Option<i64>| {
            let total = files.iter().try_fold(0_usize, |sum, it| sum.checked_add(usize::try_from(count(it)?).ok()?));
            total.filter(|_| !files.is_empty())
        };
        // Those of text and bytes are cut.
        let has_range = !matches!(field.field_type.as_primitive(), Some(PrimitiveType::String | PrimitiveType::Binary));
        let bound = |of: fn(&ColumnStats) -> Option<&Datum>, beats: fn(&Datum, &Datum) -> bool| {
            let has_values = |file: &&ColumnStats| file.null_count.is_none() || file.null_count != file.value_count;
            let bounds =
                files.iter().filter(|file| has_range && has_values(file)).map(of).collect::<Option<Vec<_>>>()?;
            bounds.into_iter().reduce(|best, next| if beats(next, best) { next } else { best }).cloned()
        };
        let nulls = sum(|file| file.null_count);
        let (lower, upper) = (bound(|it| it.lower.as_ref(), Datum::lt), bound(|it| it.upper.as_ref(), Datum::gt));
        let values = self.rows.saturating_sub(nulls.unwrap_or(0));
        let room = lower.as_ref().zip(upper.as_ref()).and_then(|(lower, upper)| width(lower, upper));
        let most = room.map_or(values, |room| room.min(values));
        let distinct = self.sketched.get(&field.id).map(|count| self.grown(count).max(1).min(most));
        Column { size: sum(|file| file.size), nulls, distinct, lower, upper }
    }

    /// A sketch's estimate, for the rows that the table has by now.
    fn grown(&self, count: &DistinctCount) -> usize {
        let now = self.table.snapshot.as_ref().and_then(|snapshot| snapshot.summary_count("total-records"));
        let values = count.values as f64;
        match count.rows.zip(now).map(|(then, now)| (then as f64, now as f64)) {
            Some((then, now)) if now > then && values > then * GROWING_SHARE => (values * now / then) as usize,
            _ => values as usize,
        }
    }
}

/// How many values lie between two bounds, of the types that can count them.
fn width(lower: &Datum, upper: &Datum) -> Option<usize> {
    let whole = |value: &Datum| match *value {
        Datum::Int(value) => Some(i128::from(value)),
        Datum::Long(value) => Some(value.into()),
        Datum::Decimal(unscaled) => Some(unscaled),
        _ => None,
    };
    whole(upper)?.checked_sub(whole(lower)?)?.checked_add(1)?.try_into().ok()
}

impl Column {
    fn for_planner(self, field: &Field, data_type: &DataType, rows: usize) -> ColumnStatistics {
        fn estimate<T: Clone + std::fmt::Debug + Eq + PartialOrd>(value: Option<T>) -> Precision<T> {
            value.map_or(Precision::Absent, Precision::Inexact)
        }
        // In memory a string is a view of 16 bytes, and some three times its compressed text.
        let text = || rows.saturating_mul(16).saturating_add(self.size.unwrap_or(0).saturating_mul(3));
        let bytes = data_type.primitive_width().map_or_else(text, |width| rows.saturating_mul(width));
        // Text takes about the bits for each row that it needs to tell its values apart, or fewer where it is sorted.
        let guess = |stored: usize| ((8.0 * stored as f64 / rows.max(1) as f64).exp2().max(3.0) as usize).min(rows);
        let distinct = self.distinct.or(self.size.filter(|_| data_type.is_string()).map(guess));
        // The planner reasons from bounds, and those of floats leave NaN out.
        let primitive =
            field.field_type.as_primitive().filter(|_| data_type.is_primitive() && !data_type.is_floating());
        let scalar = |bound: Option<Datum>| ScalarValue::try_from_array(&bound?.to_array(primitive?).ok()?, 0).ok();
        ColumnStatistics {
            null_count: estimate(self.nulls),
            distinct_count: estimate(distinct),
            min_value: estimate(scalar(self.lower)),
            max_value: estimate(scalar(self.upper)),
            byte_size: Precision::Inexact(bytes),
            ..ColumnStatistics::new_unknown()
        }
    }
}
