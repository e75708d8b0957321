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
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr};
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

fn knob(name: &str, default: usize) -> usize {
    std::env::var(name).ok().and_then(|v| v.parse().ok()).unwrap_or(default)
}
static WORTH_APPLYING: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| knob("X_APPLY", 400));
static WORTH_DECODING_LATE: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| knob("X_LATE", 50));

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
            || self.passed.load(Relaxed) >= *WORTH_DECODING_LATE
        {
            return None;
        }
        let useful = self.hints.iter().filter(|hint| !hint.is_dynamic || hint.passed.load(Relaxed) < *WORTH_APPLYING);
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
        let worthwhile =
            self.hints.iter().filter(|hint| hint.is_dynamic && hint.passed.load(Relaxed) < *WORTH_APPLYING);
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
        let converts = expr.downcast_ref::<CastExpr>().is_some();
        let computes = expr
            .downcast_ref::<BinaryExpr>()
            .is_some_and(|binary| !binary.op().is_logic_operator() && binary.op().negate().is_none());
        Ok(converts || computes || expr.downcast_ref::<ScalarFunctionExpr>().is_some())
    };
    hint.exists(fails).unwrap_or(true)
}
