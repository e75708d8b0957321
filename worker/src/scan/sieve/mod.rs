//! Decides, from the rows that a scan has seen, which of its hints are worth applying row by row.
//!
//! A filter that drops most rows saves making the other columns, and every operator between the scan and its source.
//! One that drops few only costs, and which it is shows only as the query runs.

mod condition;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::physical_expr::{DynamicFilterTracking, conjunction_opt};
use datafusion::physical_expr_common::physical_expr::{snapshot_generation, snapshot_physical_expr};
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;
use parking_lot::Mutex;

pub(super) use self::condition::Piece;
use self::condition::{Cost, Test, tests_of};
use super::packed::Packed;
use crate::batch_of;
use crate::integers::Picked;

/// Shares of rows are kept in thousandths.
const ALL: usize = 1000;
/// One batch in so many has every test tried on it.
const SAMPLE_EVERY: usize = 32;
/// One task in so many is read whole, or a choice to filter while decoding would never be looked at again.
const RESAMPLE_EVERY: usize = 16;
/// Above this the rows that pass lie too close together for skipping between them to beat decoding all.
const WORTH_DECODING_LATE: usize = 10;

#[derive(Debug)]
pub(super) struct Sieve {
    schema: SchemaRef,
    hints: Vec<Hint>,
    batches: AtomicUsize,
    tasks: AtomicUsize,
}

#[derive(Debug)]
struct Hint {
    expr: Arc<dyn PhysicalExpr>,
    /// From a join or a top-k. Any other comes from the filter just above the scan, which will repeat the work.
    is_dynamic: bool,
    /// With the generation of the filter that they were made from.
    tests: Mutex<Option<(u64, Arc<[Test]>)>>,
}

impl Sieve {
    pub(super) fn new(hints: &[Arc<dyn PhysicalExpr>], schema: SchemaRef) -> Self {
        let is_dynamic = |hint: &_| DynamicFilterTracking::classify(hint).contains_dynamic_filter();
        let (dynamic, fixed): (Vec<_>, Vec<_>) = hints.iter().cloned().partition(is_dynamic);
        let hints = conjunction_opt(fixed).into_iter().chain(dynamic);
        let hints = hints.map(|expr| Hint { is_dynamic: is_dynamic(&expr), expr, tests: Mutex::default() });
        Self { schema, hints: hints.collect(), batches: 0.into(), tasks: 0.into() }
    }

    fn tests(&self) -> Result<Vec<Arc<[Test]>>> {
        let current = |hint: &Hint| {
            let generation = if hint.is_dynamic { snapshot_generation(&hint.expr) } else { 0 };
            let mut made = hint.tests.lock();
            if let Some((_, tests)) = made.as_ref().filter(|(from, _)| *from == generation) {
                return Ok(Arc::clone(tests));
            }
            let tests = tests_of(&snapshot_physical_expr(Arc::clone(&hint.expr))?, &self.schema, hint.is_dynamic)?;
            Ok(Arc::clone(&made.insert((generation, tests.into())).1))
        };
        self.hints.iter().map(current).collect()
    }

    /// The columns by which it leaves rows out.
    pub(super) fn columns(&self) -> Result<Vec<usize>> {
        Ok(self.tests()?.iter().flat_map(|tests| tests.iter()).flat_map(|it| it.columns.clone()).unique().collect())
    }

    /// Whether no row passes whose number in this column lies within these bounds.
    pub(super) fn rules_out(&self, column: usize, bounds: (i64, i64)) -> Result<bool> {
        Ok(self.tests()?.iter().flat_map(|tests| tests.iter()).any(|it| it.columns == [column] && !it.meets(bounds)))
    }

    /// The conditions by which the next task should filter while it decodes, the most selective first. That pays when
    /// few rows pass, and there are other columns whose decoding it saves.
    pub(super) fn while_decoding(&self) -> Result<Option<Vec<Arc<dyn PhysicalExpr>>>> {
        if self.tasks.fetch_add(1, Relaxed).is_multiple_of(RESAMPLE_EVERY) {
            return Ok(None);
        }
        let tests = self.tests()?;
        let tests = tests.iter().flat_map(|tests| tests.iter()).map(|test| (test.passed.load(Relaxed).min(ALL), test));
        let useful = tests.filter(|(passed, test)| !test.is_dynamic || *passed < ALL / 4).sorted_by_key(|it| it.0);
        let (shares, useful): (Vec<_>, Vec<_>) = useful.unzip();
        let pays = shares.into_iter().fold(ALL, |all, share| all * share / ALL) < WORTH_DECODING_LATE
            && useful.first().is_some_and(|test| test.columns.len() < self.schema.fields().len());
        Ok(pays.then(|| useful.into_iter().map(|test| Arc::clone(&test.expr)).collect()))
    }

    pub(super) fn sift(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.hints.is_empty() {
            return Ok(batch);
        }
        let (schema, columns, rows) = batch.into_parts();
        let columns = columns.into_iter().map(Packed::Plain).collect_vec();
        let picked = self.pick(&columns.iter().map(Some).collect_vec(), rows, false)?;
        let columns = columns.iter().map(|column| column.unpack(&picked)).try_collect()?;
        Ok(batch_of(schema, columns, picked.count())?)
    }

    /// The rows of a piece that are to go on. Leaving one out saves more while the columns are still `packed`.
    pub(super) fn pick(&self, piece: &Piece, rows: usize, is_packed: bool) -> Result<Picked> {
        let (tests, mut picked) = (self.tests()?, Picked::all(rows));
        let tests = tests.iter().flat_map(|tests| tests.iter());
        let tests = tests.filter_map(|test| Some((test, test.inputs(piece)?))).collect_vec();
        if rows == 0 || tests.iter().any(|(test, inputs)| test.rules_out(inputs)) {
            picked.clear();
            return Ok(picked);
        }
        let is_sample = self.batches.fetch_add(1, Relaxed).is_multiple_of(SAMPLE_EVERY);
        let mut worthwhile = Vec::new();
        for (test, inputs) in &tests {
            if is_sample || test.passed.load(Relaxed) > ALL {
                let mut sample = Picked::all(rows);
                test.apply(inputs, &mut sample)?;
                test.passed.store(sample.count() * ALL / rows, Relaxed);
            }
            let (passed, cost) = (test.passed.load(Relaxed), test.cost(inputs));
            if passed < worth_applying(cost, test.is_dynamic, is_packed) {
                worthwhile.push((cost as usize * ALL * ALL / (ALL - passed), test, inputs));
            }
        }
        for (_, test, inputs) in
            worthwhile.into_iter().sorted_by_key(|&(cost_per_dropped_row, ..)| cost_per_dropped_row)
        {
            if picked.count() > 0 {
                test.apply(inputs, &mut picked)?;
            }
        }
        Ok(picked)
    }
}

/// A test is applied if it passes a smaller share than this.
fn worth_applying(cost: Cost, is_dynamic: bool, is_packed: bool) -> usize {
    match (cost, is_dynamic, is_packed) {
        (Cost::Low, false, true) => ALL,
        (Cost::Low, true, true) | (Cost::Middling, _, true) => 800,
        (Cost::Low, true, false) => 500,
        (Cost::Middling | Cost::High, false, false) => 0,
        _ => 250,
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, Decimal128Array, Int32Array, Int64Array, StringViewArray};
    use datafusion::common::ScalarValue;
    use datafusion::logical_expr::Operator::{self, Divide, Eq, Gt, GtEq, Lt, LtEq, NotEq};
    use datafusion::physical_expr::expressions::{BinaryExpr, Column, DynamicFilterPhysicalExpr, lit};

    use super::*;

    fn binary(left: Arc<dyn PhysicalExpr>, op: Operator, right: Arc<dyn PhysicalExpr>) -> Arc<dyn PhysicalExpr> {
        Arc::new(BinaryExpr::new(left, op, right))
    }

    #[test]
    fn only_a_selective_filter_that_cannot_fail_is_applied() {
        let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..1000));
        let batch = RecordBatch::try_from_iter([("k", Arc::clone(&numbers)), ("other", numbers)]).unwrap();
        let cases = [(900, false, 1000, false), (100, false, 100, false), (5, false, 5, true), (5, true, 1000, false)];
        for (below, divides, rows, is_late) in cases {
            let column: Arc<dyn PhysicalExpr> = Arc::new(Column::new("k", 0));
            let key = if divides { binary(lit(1), Divide, column) } else { column };
            let filter = DynamicFilterPhysicalExpr::new(vec![Arc::clone(&key)], binary(key, Lt, lit(below)));
            let sieve = Sieve::new(&[Arc::new(filter)], batch.schema());
            assert!(sieve.while_decoding().unwrap().is_none());
            assert_eq!(sieve.sift(batch.clone()).unwrap().num_rows(), rows);
            assert_eq!(sieve.while_decoding().unwrap().is_some(), is_late);
        }
    }

    #[test]
    fn no_row_that_meets_a_condition_is_left_out() {
        let edges = [i64::MIN, i64::MIN + 1, -1, 0, 1, 255, 256, i64::MAX - 1, i64::MAX];
        let wide = edges.map(i128::from).into_iter().chain([-(1 << 64), 1 << 63, 1 << 64]);
        let columns: [ArrayRef; 4] = [
            Arc::new(Int64Array::from_iter(edges.map(Some).into_iter().chain([None]))),
            Arc::new(Int64Array::from_iter(edges[2..7].iter().copied().map(Some).chain([None]))),
            Arc::new(Decimal128Array::from_iter(wide.map(Some).chain([None]))),
            Arc::new(StringViewArray::from_iter([Some("a"), None, Some("b"), Some("c")].repeat(5))),
        ];
        for array in columns {
            let batch = RecordBatch::try_from_iter([("k", Arc::clone(&array))]).unwrap();
            let packed = Packed::new(Arc::clone(&array)).unwrap();
            let compare = |(op, row)| {
                binary(Arc::new(Column::new("k", 0)), op, lit(ScalarValue::try_from_array(&array, row).unwrap()))
            };
            let conditions = [Eq, NotEq, Lt, LtEq, Gt, GtEq].into_iter().cartesian_product(0..array.len()).map(compare);
            let mut left_out = 0;
            for (first, second) in conditions.collect_vec().into_iter().tuple_combinations() {
                let both = binary(first, Operator::And, second);
                let expected = both.evaluate(&batch).unwrap().into_array(array.len()).unwrap();
                let picked = Sieve::new(&[both], batch.schema()).pick(&[Some(&packed)], array.len(), true).unwrap();
                let is_picked = |row| picked.rows().is_none_or(|rows| rows.contains(&(row as u32)));
                assert!(expected.as_boolean().iter().positions(|it| it == Some(true)).all(is_picked));
                left_out += array.len() - picked.count();
            }
            assert!(left_out > 0);
        }
    }
}
