//! The values that some rows have in some columns, as conditions that let scans skip other rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, NullEquality, ScalarValue};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, JoinType, LogicalPlan, lit};
use itertools::Itertools;

use super::held;
use super::weighted::{self, filter, fresh_name, project, total};
use crate::query::Planner;
use crate::{Error, Result};

/// More values than this are described by their range alone.
const MOST_LISTED: usize = 500;
/// So is text that is longer than this together.
const MOST_LISTED_BYTES: usize = 64 << 10;

/// Whether values of the type are equal just where their bytes are, as those of floats and variants are not.
pub(crate) fn is_key_type(data_type: &DataType) -> bool {
    use DataType::{Binary, BinaryView, Boolean, Date32, Decimal128, FixedSizeBinary, Time64, Timestamp};
    data_type.is_integer()
        || data_type.is_string()
        || matches!(
            data_type,
            Boolean | Decimal128(..) | Date32 | Time64(_) | Timestamp(..) | Binary | BinaryView | FixedSizeBinary(_)
        )
}

pub(crate) struct Keys {
    /// Each combination once.
    rows: LogicalPlan,
    summaries: Vec<Summary>,
}

struct Summary {
    /// The lowest and the highest, unless there are only nulls.
    range: Option<(ScalarValue, ScalarValue)>,
    list: Option<Vec<ScalarValue>>,
    has_null: bool,
}

impl Summary {
    fn of(values: &ArrayRef) -> Result<Self> {
        let order =
            arrow::compute::sort_to_indices(values, Some(SortOptions { descending: false, nulls_first: false }), None)?;
        let sorted = arrow::compute::take(values, &order.slice(0, values.len() - values.null_count()), None)?;
        let value = |row| ScalarValue::try_from_array(&sorted, row);
        let starts = arrow::compute::partition(std::slice::from_ref(&sorted))?;
        let list: Option<Vec<_>> = (starts.len() <= MOST_LISTED)
            .then(|| starts.ranges().iter().map(|run| value(run.start)).try_collect())
            .transpose()?;
        Ok(Self {
            range: if sorted.is_empty() { None } else { Some((value(0)?, value(sorted.len() - 1)?)) },
            list: list.filter(|list| ScalarValue::size_of_vec(list) <= MOST_LISTED_BYTES),
            has_null: values.null_count() > 0,
        })
    }

    fn condition(&self, key: &Expr, schema: &DFSchema) -> Result<Expr> {
        let or_null = |value: &Expr, test: Expr| if self.has_null { test.or(value.clone().is_null()) } else { test };
        let Some((low, high)) = self.range.clone() else { return Ok(or_null(key, lit(false))) };
        let mut tests = vec![or_null(key, key.clone().gt_eq(lit(low.clone())).and(key.clone().lt_eq(lit(high))))];
        tests.extend(
            self.list
                .iter()
                .map(|list| or_null(key, key.clone().in_list(list.iter().cloned().map(lit).collect(), false))),
        );
        // Files are skipped by a column, and not by its truncation, which is never later.
        if let Expr::ScalarFunction(call) = key
            && let ("date_trunc", [_, moment]) = (call.name(), &call.args[..])
            && moment.get_type(schema)? == low.data_type()
        {
            tests.push(or_null(moment, moment.clone().gt_eq(lit(low))));
        }
        Ok(tests.into_iter().reduce(Expr::and).unwrap_or(lit(true)))
    }
}

impl Keys {
    /// Nothing if there is no row. The keys must be of types for which [`is_key_type`].
    pub(crate) async fn of(planner: &Planner<'_>, rows: LogicalPlan, keys: &[Expr]) -> Result<Option<Self>> {
        let name = fresh_name("$key");
        let rows = project(
            rows,
            keys.iter().enumerate().map(|(at, key)| key.clone().unalias().alias(format!("{name}.{at}"))),
        )?;
        let rows =
            LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(rows.clone()), weighted::columns(&rows), Vec::new())?);
        if let Some(values) = held::collect(planner, &rows).await? {
            return Self::held(&values, rows.schema());
        }
        let extremes = weighted::columns(&rows)
            .into_iter()
            .flat_map(|key| ["min", "max"].map(|it| total(planner, it, key.clone())));
        let extremes = Aggregate::try_new(Arc::new(rows.clone()), Vec::new(), extremes.try_collect()?)?;
        let values = held::collect(planner, &LogicalPlan::Aggregate(extremes))
            .await?
            .ok_or_else(|| Error::TooLarge("its keys are too long".to_owned()))?;
        let summary = |pair: &[ArrayRef]| {
            let both = arrow::compute::concat(&pair.iter().map(AsRef::as_ref).collect_vec())?;
            Ok(Summary { list: None, has_null: true, ..Summary::of(&both)? })
        };
        Ok(Some(Self { rows, summaries: values.columns().chunks(2).map(summary).collect::<Result<_>>()? }))
    }

    /// Of rows that are at hand, and have only the keys.
    pub(crate) fn held(values: &RecordBatch, like: &DFSchema) -> Result<Option<Self>> {
        let summaries = values.columns().iter().map(Summary::of).try_collect()?;
        (values.num_rows() > 0).then(|| Ok(Self { rows: held::plan(values, like)?, summaries })).transpose()
    }

    /// For a join, in which a null matches nothing.
    pub(crate) fn without_nulls(mut self) -> Self {
        self.summaries.iter_mut().for_each(|summary| summary.has_null = false);
        self
    }

    /// The rows whose `keys` are among these, and maybe others. Rows with equal keys stay or go together.
    pub(crate) fn narrow(&self, plan: LogicalPlan, keys: &[Expr]) -> Result<LogicalPlan> {
        let tests = self
            .summaries
            .iter()
            .zip(keys)
            .map(|(summary, key)| summary.condition(&key.clone().unalias(), plan.schema()));
        match tests.process_results(|tests| tests.reduce(Expr::and))? {
            Some(test) => filter(plan, test),
            None => Ok(plan),
        }
    }

    /// Just those rows.
    pub(crate) fn restrict(&self, plan: LogicalPlan, keys: &[Expr]) -> Result<LogicalPlan> {
        let plan = self.narrow(plan, keys)?;
        if matches!(&self.summaries[..], [Summary { list: Some(_), .. }]) {
            return Ok(plan);
        }
        self.join(
            plan,
            self.rows.clone(),
            keys.iter().map(|key| key.clone().unalias()).zip(weighted::columns(&self.rows)).collect(),
            JoinType::LeftSemi,
        )
    }

    /// A join on such keys, in which two nulls are equal.
    pub(crate) fn join(
        &self,
        left: LogicalPlan,
        right: LogicalPlan,
        on: Vec<(Expr, Expr)>,
        kind: JoinType,
    ) -> Result<LogicalPlan> {
        let nulls = if self.summaries.iter().any(|it| it.has_null) {
            NullEquality::NullEqualsNull
        } else {
            NullEquality::NullEqualsNothing
        };
        weighted::join(left, right, on, kind, nulls)
    }
}
