//! Decides, from the rows that a scan has seen, which of its hints are worth applying row by row.
//!
//! A join's or a top-k's filter that drops most rows saves every operator between the scan and its source. One that
//! drops few only costs, and which it is shows only as the query runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, NegativeExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{DynamicFilterTracking, ScalarFunctionExpr};
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;

/// Shares of rows are kept in thousandths.
const ALL: usize = 1000;
/// One batch in so many has every hint tried on it.
const SAMPLE_EVERY: usize = 32;
/// One task in so many is read whole, or a choice to filter while decoding would never be looked at again.
const RESAMPLE_EVERY: usize = 16;
/// A join's filter is applied to decoded rows if it passes fewer than this.
const WORTH_APPLYING: usize = 250;
/// Above this the rows that pass lie too close together for skipping between them to beat decoding all.
const WORTH_DECODING_LATE: usize = 10;

#[derive(Debug)]
pub(super) struct Sieve {
    hints: Vec<Hint>,
    /// The share of the last sample that passed all hints together.
    passed: AtomicUsize,
    batches: AtomicUsize,
    tasks: AtomicUsize,
}

#[derive(Debug)]
struct Hint {
    expr: Arc<dyn PhysicalExpr>,
    /// Any other hint comes from the filter just above the scan, which would only repeat the work.
    is_dynamic: bool,
    passed: AtomicUsize,
}

impl Sieve {
    pub(super) fn new(hints: &[Arc<dyn PhysicalExpr>]) -> Self {
        // A hint sees rows that its source might never get to, so it must not be able to fail on them.
        let hints = hints.iter().filter(|hint| !may_fail(hint)).map(|expr| Hint {
            expr: Arc::clone(expr),
            is_dynamic: DynamicFilterTracking::classify(expr).contains_dynamic_filter(),
            passed: AtomicUsize::new(ALL),
        });
        Self { hints: hints.collect(), passed: ALL.into(), batches: 0.into(), tasks: 0.into() }
    }

    /// The hints by which the next task should filter while it decodes, the most selective first. That pays when few
    /// rows pass, and there are other columns whose decoding it saves.
    pub(super) fn while_decoding(&self, columns: usize) -> Option<Vec<Arc<dyn PhysicalExpr>>> {
        if self.tasks.fetch_add(1, Relaxed).is_multiple_of(RESAMPLE_EVERY)
            || self.passed.load(Relaxed) >= WORTH_DECODING_LATE
        {
            return None;
        }
        let useful = self.hints.iter().filter(|hint| !hint.is_dynamic || hint.passed.load(Relaxed) < WORTH_APPLYING);
        let hints = useful
            .sorted_by_cached_key(|hint| hint.passed.load(Relaxed))
            .map(|hint| Arc::clone(&hint.expr))
            .collect_vec();
        (collect_columns(hints.first()?).len() < columns).then_some(hints)
    }

    pub(super) fn sift(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.hints.is_empty() || batch.num_rows() == 0 {
            return Ok(batch);
        }
        if self.batches.fetch_add(1, Relaxed).is_multiple_of(SAMPLE_EVERY) {
            self.sample(&batch)?;
        }
        let worthwhile = self.hints.iter().filter(|hint| hint.is_dynamic && hint.passed.load(Relaxed) < WORTH_APPLYING);
        worthwhile.sorted_by_cached_key(|hint| hint.passed.load(Relaxed)).try_fold(batch, |batch, hint| {
            Ok(filter_record_batch(&batch, &BooleanArray::new(passing(&hint.expr, &batch)?, None))?)
        })
    }

    fn sample(&self, batch: &RecordBatch) -> Result<()> {
        let share = |rows: &BooleanBuffer| rows.count_set_bits() * ALL / rows.len();
        let mut all = BooleanBuffer::new_set(batch.num_rows());
        for hint in &self.hints {
            let rows = passing(&hint.expr, batch)?;
            hint.passed.store(share(&rows), Relaxed);
            all = &all & &rows;
        }
        self.passed.store(share(&all), Relaxed);
        Ok(())
    }
}

fn passing(hint: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<BooleanBuffer> {
    let answers = hint.evaluate(batch)?.into_array(batch.num_rows())?;
    Ok(match (answers.as_boolean_opt(), answers.nulls()) {
        (Some(answers), Some(known)) => answers.values() & known.inner(),
        (Some(answers), None) => answers.values().clone(),
        (None, _) => BooleanBuffer::new_set(batch.num_rows()),
    })
}

fn may_fail(hint: &Arc<dyn PhysicalExpr>) -> bool {
    let fails = |expr: &Arc<dyn PhysicalExpr>| {
        let converts = expr.downcast_ref::<CastExpr>().is_some() || expr.downcast_ref::<NegativeExpr>().is_some();
        let computes = expr
            .downcast_ref::<BinaryExpr>()
            .is_some_and(|binary| !binary.op().is_logic_operator() && binary.op().negate().is_none());
        Ok(converts || computes || expr.downcast_ref::<ScalarFunctionExpr>().is_some())
    };
    hint.exists(fails).unwrap_or(true)
}

#[cfg(test)]
mod tests {
    use arrow::array::Int32Array;
    use datafusion::logical_expr::Operator;
    use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr, lit};

    use super::*;

    fn sieve(below: i32, divides: bool) -> Sieve {
        let column: Arc<dyn PhysicalExpr> = Arc::new(Column::new("k", 0));
        let key = if divides { Arc::new(BinaryExpr::new(lit(1), Operator::Divide, column)) } else { column };
        let filter = Arc::new(BinaryExpr::new(Arc::clone(&key), Operator::Lt, lit(below)));
        Sieve::new(&[Arc::new(DynamicFilterPhysicalExpr::new(vec![key], filter))])
    }

    #[test]
    fn only_a_selective_filter_that_cannot_fail_is_applied() {
        let batch = RecordBatch::try_from_iter([("k", Arc::new(Int32Array::from_iter_values(0..1000)) as _)]).unwrap();
        let cases = [(900, false, 1000, false), (100, false, 100, false), (5, false, 5, true), (5, true, 1000, false)];
        for (below, divides, rows, is_late) in cases {
            let sieve = sieve(below, divides);
            assert!(sieve.while_decoding(2).is_none());
            assert_eq!(sieve.sift(batch.clone()).unwrap().num_rows(), rows);
            assert_eq!(sieve.while_decoding(2).is_some(), is_late);
        }
    }
}
