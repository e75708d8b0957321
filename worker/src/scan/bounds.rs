//! Skips a file unopened, where the bounds in its manifest rule out the keys of a join or the rows of a top-k.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use calve_iceberg::{ColumnStats, Datum, Field, PrimitiveType};
use calve_proto::plan::{Bounds, FileTask, TableFile, file_task::Kind};
use datafusion::common::pruning::PrunableStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue, Statistics};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{DynamicFilterTracking, conjunction};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;

use super::sieve::Sieve;
use super::{Scan, recorded_path};
use crate::integers::{is_integral, nearest, number};

/// What the manifests say of a scan's files. It is asked only for the columns that turn out to be keys.
pub trait Manifests: fmt::Debug + Send + Sync {
    /// By the files' recorded paths.
    fn column(&self, field: &Field) -> HashMap<&str, ColumnStats>;
}

fn dynamic(scan: &Scan) -> impl Iterator<Item = &Arc<dyn PhysicalExpr>> {
    scan.hints.iter().filter(|hint| DynamicFilterTracking::classify(hint).contains_dynamic_filter())
}

/// The scan's tasks with the bounds of the columns that its joins and top-ks will filter by.
pub(super) fn added(scan: &Scan) -> Option<Vec<FileTask>> {
    let has_order = |&index: &usize| {
        is_integral(scan.schema.field(index).data_type())
            || scan.columns[index].field_type.as_primitive() == Some(&PrimitiveType::String)
    };
    let keys = dynamic(scan).flat_map(collect_columns).map(|column| column.index()).unique().filter(has_order);
    let manifests = scan.manifests.as_ref()?;
    let columns = keys.map(|index| (index as u32, manifests.column(&scan.columns[index]))).collect_vec();
    let with_bounds = |task: &FileTask| {
        let bounds = columns.iter().filter_map(|(column, files)| {
            let ColumnStats { lower, upper, null_count, .. } = files.get(recorded_path(task))?;
            let (lower, upper) = (lower.as_ref()?.to_bytes(), upper.as_ref()?.to_bytes());
            Some(Bounds { column: *column, lower, upper, has_no_null: *null_count == Some(0) })
        });
        let mut own = task.clone();
        if let Some(Kind::Data(file)) = &mut own.kind {
            file.bounds = bounds.collect();
        }
        own
    };
    (!columns.is_empty()).then(|| scan.tasks.iter().map(with_bounds).collect())
}

pub(super) fn rule_out(file: &TableFile, scan: &Scan, sieve: &Sieve) -> Result<bool> {
    if file.bounds.is_empty() {
        return Ok(false);
    }
    let mut statistics = Statistics::new_unknown(&scan.schema);
    for Bounds { column, lower, upper, has_no_null } in &file.bounds {
        let index = *column as usize;
        let value = |bytes: &[u8]| {
            let primitive = scan.columns.get(index)?.field_type.as_primitive()?;
            let array: ArrayRef = Datum::from_bytes(bytes, primitive).ok()?.to_array(primitive).ok()?;
            ScalarValue::try_from_array(&cast(&array, scan.schema.field(index).data_type()).ok()?, 0).ok()
        };
        let Some((lower, upper)) = value(lower).zip(value(upper)) else { continue };
        if let Some((least, most)) = number(&lower).zip(number(&upper))
            && sieve.rules_out(index, (nearest(least), nearest(most)))?
        {
            return Ok(true);
        }
        let known = &mut statistics.column_statistics[index];
        (known.min_value, known.max_value) = (Precision::Exact(lower), Precision::Exact(upper));
        known.null_count = if *has_no_null { Precision::Exact(0) } else { Precision::Absent };
    }
    let predicate = PruningPredicateBuilder::new().with_file_schema(Arc::clone(&scan.schema));
    let Some(predicate) = predicate.build(conjunction(dynamic(scan).cloned())) else { return Ok(false) };
    let statistics = PrunableStatistics::new(vec![Arc::new(statistics)], Arc::clone(&scan.schema));
    Ok(predicate.prune(&statistics).is_ok_and(|kept| kept == [false]))
}
