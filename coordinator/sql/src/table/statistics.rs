//! What the manifests say of a scan's rows, for choosing how to join.

use arrow::datatypes::DataType;
use calve_catalog::ScanPlan;
use calve_iceberg::{ColumnStats, Datum, Field, Schema};
use calve_worker::scan::Scan;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};

/// Reading the bounds of more files than this would cost more than a better plan saves.
const MOST_FILES: usize = 20_000;

/// Only the row count is exact, and that only without deletes. A bound may be wider than the values, so no answer may
/// be taken from one.
pub(super) fn of(plan: &ScanPlan, schema: &Schema, scan: &Scan) -> Statistics {
    let files = &plan.files[..];
    let counts = || files.iter().map(|file| usize::try_from(file.file().record_count).ok());
    let rows = counts().flatten().fold(0, usize::saturating_add);
    let known = if files.len() <= MOST_FILES { files } else { &[] };
    let columns = scan.columns.iter().zip(scan.schema.fields()).map(|(field, arrow)| {
        let stats = known.iter().map(|file| Some(file.index.column(schema, field.id)?.stats(file.position)));
        column(&stats.collect::<Option<Vec<_>>>().unwrap_or_default(), field, arrow.data_type(), rows)
    });
    let column_statistics: Vec<_> = columns.collect();
    let bytes = column_statistics.iter().fold(Precision::Inexact(0), |sum, column| sum.add(&column.byte_size));
    let is_exact = plan.deletes.is_empty() && counts().all(|count| count.is_some());
    let num_rows = if is_exact { Precision::Exact(rows) } else { Precision::Inexact(rows) };
    Statistics { num_rows, total_byte_size: bytes, column_statistics }
}

fn column(files: &[ColumnStats], field: &Field, data_type: &DataType, rows: usize) -> ColumnStatistics {
    let sum = |count: fn(&ColumnStats) -> Option<i64>| {
        let total = files.iter().try_fold(0_usize, |sum, file| sum.checked_add(usize::try_from(count(file)?).ok()?));
        total.filter(|_| !files.is_empty())
    };
    // In memory a string is a view of 16 bytes, and some three times its compressed text.
    let text = || rows.saturating_mul(16).saturating_add(sum(|file| file.size).unwrap_or(0).saturating_mul(3));
    let bytes = data_type.primitive_width().map_or_else(text, |width| rows.saturating_mul(width));

    // Text takes about the bits for each row that it needs to tell its values apart, or fewer where it is sorted.
    let distinct = |stored: usize| {
        let values = (8.0 * stored as f64 / rows.max(1) as f64).exp2().max(3.0);
        Precision::Inexact((values as usize).min(rows))
    };

    // The planner reasons from bounds, and those of floats leave NaN out.
    let has_range = data_type.is_primitive() && !data_type.is_floating();
    let bound = |of: fn(&ColumnStats) -> Option<&Datum>, beats: fn(&Datum, &Datum) -> bool| {
        let bounds = files.iter().filter(|_| has_range).map(of).collect::<Option<Vec<_>>>()?;
        let outermost = bounds.into_iter().reduce(|best, next| if beats(next, best) { next } else { best })?;
        ScalarValue::try_from_array(&outermost.to_array(field.field_type.as_primitive()?).ok()?, 0).ok()
    };
    ColumnStatistics {
        null_count: sum(|file| file.null_count).map_or(Precision::Absent, Precision::Inexact),
        min_value: bound(|file| file.lower.as_ref(), Datum::lt).map_or(Precision::Absent, Precision::Inexact),
        max_value: bound(|file| file.upper.as_ref(), Datum::gt).map_or(Precision::Absent, Precision::Inexact),
        byte_size: Precision::Inexact(bytes),
        distinct_count: sum(|file| file.size).filter(|_| data_type.is_string()).map_or(Precision::Absent, distinct),
        ..ColumnStatistics::new_unknown()
    }
}
