//! Skips the files of a table that a change's join cannot match, by reading the other side's keys first.
//!
//! The keys also become part of what the change is known to have read, so changes to other keys do not conflict.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result as DfResult, ScalarValue};
use datafusion::functions_aggregate::expr_fn::{max, min};
use datafusion::logical_expr::{Distinct, Expr, ExprSchemable, Filter, Join, LogicalPlan, LogicalPlanBuilder, lit};
use futures::TryStreamExt;
use itertools::Itertools;

use super::FILE;
use crate::run::Attempt;
use crate::{Result, table};

/// Past either of these, only the range of each key is used.
const MOST_ROWS: usize = 1 << 20;
const MOST_BYTES: usize = 16 << 20;

/// A key as the table's scan gives it, and as some `rows` do that hold every value that it can be matched with.
struct Key {
    own: Expr,
    theirs: Expr,
}

pub(super) fn is_target(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::TableScan(scan) if scan.fetch.is_none() && table::has_hidden(scan, FILE))
}

pub(super) async fn narrow(attempt: &Attempt<'_>, plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut joins = Vec::new();
    plan.apply(|node| {
        if let LogicalPlan::Join(join) = node {
            joins.extend(keys_of(join));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let (mut lists, mut ranges) = (Vec::new(), Vec::new());
    for (rows, keys) in joins {
        let named = keys.iter().enumerate().map(|(number, key)| key.theirs.clone().alias(format!("${number}")));
        let rows = LogicalPlanBuilder::from(rows).project(named)?.build()?;
        let (values, are_all) = match distinct(attempt, &rows).await? {
            Some(values) => (values, true),
            None => (extremes(attempt, rows).await?, false),
        };
        for (Key { own, .. }, values) in keys.into_iter().zip(values) {
            ranges.push(match values.first().zip(values.last()) {
                Some((low, high)) => own.clone().gt_eq(lit(low.clone())).and(own.clone().lt_eq(lit(high.clone()))),
                None => lit(false),
            });
            lists.extend(are_all.then(|| own.in_list(values.into_iter().map(lit).collect(), false)));
        }
    }
    let range = ranges.iter().cloned().reduce(Expr::and);
    let narrowed = plan.transform_up(|node| match node {
        LogicalPlan::TableScan(mut scan) if table::has_hidden(&scan, FILE) => {
            scan.filters.extend(ranges.drain(..).chain(lists.drain(..)));
            // The lists only prune files. As a filter, the range prunes row groups too.
            let range = range.clone().filter(|range| !may_fail(range, &scan.projected_schema));
            let Some(range) = range else { return Ok(Transformed::yes(LogicalPlan::TableScan(scan))) };
            let filter = Filter::try_new(range, Arc::new(LogicalPlan::TableScan(scan)))?;
            Ok(Transformed::yes(LogicalPlan::Filter(filter)))
        }
        other => Ok(Transformed::no(other)),
    });
    Ok(narrowed.data()?)
}

/// The range also sees the rows that the statement's own conditions keep from the join.
fn may_fail(range: &Expr, schema: &DFSchema) -> bool {
    let narrows = |part: &Expr| match part {
        Expr::Cast(cast) => {
            Ok((cast.expr.get_type(schema)?, cast.field.data_type()) != (DataType::Int32, &DataType::Int64))
        }
        _ => Ok(false),
    };
    range.exists(narrows).unwrap_or(true)
}

/// The keys of a join that drops the table's rows without a match, and the rows to read their values from.
fn keys_of(join: &Join) -> Option<(LogicalPlan, Vec<Key>)> {
    use JoinType::{Inner, Left, LeftSemi, Right, RightSemi};
    let is_left = join.left.exists(|node| Ok(is_target(node))).ok()?;
    let drops = matches!((join.join_type, is_left), (Inner | LeftSemi | RightSemi, _) | (Right, true) | (Left, false));
    if !drops || join.null_equality != NullEquality::NullEqualsNothing {
        return None;
    }
    let (own_side, mut rows) = if is_left { (&join.left, &*join.right) } else { (&join.right, &*join.left) };
    let key = |(left, right): &(Expr, Expr)| {
        let (own, theirs) = if is_left { (left, right) } else { (right, left) };
        let data_type = theirs.get_type(rows.schema()).ok()?;
        // A join's idea of equal floats is not that of an order.
        let is_ordered = !data_type.is_nested() && !data_type.is_floating() && !theirs.is_volatile();
        let own = at_scan(own_side, own.clone()).filter(|own| is_ordered && is_column(own))?;
        Some(Key { own, theirs: theirs.clone() })
    };
    let mut keys = join.on.iter().filter_map(key).collect_vec();
    // The statement will run these rows again. Where they may then differ, those that they are picked from are read.
    while !is_repeatable(rows).ok()? {
        let input = rows.inputs().into_iter().exactly_one().ok()?;
        keys = keys.into_iter().filter_map(|key| Some(Key { theirs: lower(rows, key.theirs)?, ..key })).collect();
        rows = input;
    }
    (!keys.is_empty()).then(|| (rows.clone(), keys))
}

fn is_column(key: &Expr) -> bool {
    match key {
        Expr::Cast(cast) => is_column(&cast.expr),
        Expr::ScalarFunction(call) => call.name() == "get_field" && call.args.first().is_some_and(is_column),
        other => matches!(other, Expr::Column(_)),
    }
}

/// An expression on a plan's rows as one on the table's scan, if leaving rows out there only leaves those out here.
fn at_scan(plan: &LogicalPlan, expr: Expr) -> Option<Expr> {
    match plan {
        _ if is_target(plan) => Some(expr),
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => {
            at_scan(plan.inputs().first()?, lower(plan, expr)?)
        }
        LogicalPlan::Join(join) if matches!(join.join_type, JoinType::Inner | JoinType::LeftSemi) => {
            let has_all = |side: &&Arc<LogicalPlan>| expr.column_refs().iter().all(|it| side.schema().has_column(it));
            at_scan([&join.left, &join.right].into_iter().find(has_all)?, expr.clone())
        }
        _ => None,
    }
}

/// An expression on a node's rows, as one on its input that takes at least the same values.
fn lower(node: &LogicalPlan, expr: Expr) -> Option<Expr> {
    let input = node.inputs().into_iter().exactly_one().ok()?.schema();
    let source = |column: &Column| {
        let index = node.schema().maybe_index_of_column(column)?;
        let passed = || (index < input.fields().len()).then(|| Expr::Column(input.qualified_field(index).into()));
        match node {
            LogicalPlan::Projection(node) => node.expr.get(index).cloned(),
            LogicalPlan::Aggregate(node) if !node.group_expr.iter().any(|it| matches!(it, Expr::GroupingSet(_))) => {
                node.group_expr.get(index).cloned()
            }
            LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Limit(_)
            | LogicalPlan::Distinct(Distinct::All(_)) => passed(),
            _ => None,
        }
    };
    let mut is_known = true;
    let lowered = expr.transform_up(|part| {
        let Expr::Column(column) = &part else { return Ok(Transformed::no(part)) };
        let source = source(column).map(|source| source.unalias_nested().data);
        is_known &= source.as_ref().is_some_and(|source| !source.is_volatile());
        Ok(Transformed::yes(source.unwrap_or(part)))
    });
    lowered.data().ok().filter(|_| is_known)
}

/// Whether the plan is sure to give the same rows each time, in whatever order its input comes.
fn is_repeatable(plan: &LogicalPlan) -> DfResult<bool> {
    let is_stable = |total: &Expr| match total.clone().unalias() {
        Expr::AggregateFunction(call) => ["min", "max", "count"].contains(&call.func.name()),
        _ => false,
    };
    let may_differ = |node: &LogicalPlan| {
        let is_safe = match node {
            LogicalPlan::TableScan(scan) => scan.fetch.is_none(),
            LogicalPlan::Sort(sort) => sort.fetch.is_none(),
            LogicalPlan::Aggregate(node) => node.aggr_expr.iter().all(is_stable),
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Join(_)
            | LogicalPlan::Union(_)
            | LogicalPlan::Values(_)
            | LogicalPlan::EmptyRelation(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Distinct(Distinct::All(_)) => true,
            _ => false,
        };
        Ok(!is_safe || node.expressions().iter().any(Expr::is_volatile))
    };
    Ok(!plan.exists(may_differ)?)
}

/// The values of each column, in order and without null, unless there are too many.
async fn distinct(attempt: &Attempt<'_>, rows: &LogicalPlan) -> Result<Option<Vec<Vec<ScalarValue>>>> {
    let mut batches = attempt.start(rows).await?;
    let (mut sets, mut count, mut bytes) = (vec![HashSet::new(); rows.schema().fields().len()], 0, 0);
    while let Some(batch) = batches.try_next().await? {
        count += batch.num_rows();
        for (set, column) in sets.iter_mut().zip(batch.columns()) {
            for row in 0..column.len() {
                let value = ScalarValue::try_from_array(column, row)?;
                let size = value.size();
                bytes += if !value.is_null() && set.insert(value) { size } else { 0 };
            }
        }
        if count > MOST_ROWS || bytes > MOST_BYTES {
            return Ok(None);
        }
    }
    let order = |a: &ScalarValue, b: &ScalarValue| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal);
    Ok(Some(sets.into_iter().map(|set| set.into_iter().sorted_unstable_by(order).collect()).collect()))
}

/// The least and the greatest value of each column, unless it has only nulls.
async fn extremes(attempt: &Attempt<'_>, rows: LogicalPlan) -> Result<Vec<Vec<ScalarValue>>> {
    let columns = rows.schema().columns().into_iter().map(Expr::Column);
    let totals = columns.flat_map(|column| [min(column.clone()), max(column)]).collect_vec();
    let totals = LogicalPlanBuilder::from(rows).aggregate(Vec::<Expr>::new(), totals)?.build()?;
    let batches: Vec<RecordBatch> = attempt.start(&totals).await?.try_collect().await?;
    let columns = batches.iter().filter(|batch| batch.num_rows() > 0).flat_map(RecordBatch::columns);
    let values: Vec<_> = columns.map(|column| ScalarValue::try_from_array(column, 0)).try_collect()?;
    Ok(values.chunks(2).map(|pair| pair.iter().filter(|value| !value.is_null()).cloned().collect()).collect())
}
