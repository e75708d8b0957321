//! Where DataFusion departs from SQL's logic of nulls, duplicates and guards.

use std::sync::Arc;

use calve_worker::functions::divide;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result, ScalarValue};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprFunctionExt, ExprSchemable, Filter, Join, LogicalPlan, LogicalPlanBuilder, Operator, exists,
    lit, when,
};

use super::rewrite_expressions;

pub(super) fn rewrite_node(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(Transformed::yes(match rewrite_expressions(plan, guard_divisions)?.data {
        LogicalPlan::Filter(Filter { predicate, input, .. }) => {
            LogicalPlan::Filter(Filter::try_new(with_null_aware_in(predicate, true, input.schema())?, input)?)
        }
        LogicalPlan::Join(join) if is_multiset_operation(&join) => count_duplicates(join)?,
        other => other,
    }))
}

/// Both sides of an AND or OR are computed for every row, so `n <> 0 AND x / n > 1` would fail where `n` is 0. The
/// divisor becomes null in the rows that a condition on it has already decided.
fn guard_divisions(expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) = expr else {
        return Ok(Transformed::no(expr));
    };
    let right = right.transform_up(|mut expr| {
        let Expr::ScalarFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
        let Some(divisor) = call.args.get_mut(1).filter(|_| call.func == divide()) else {
            return Ok(Transformed::no(expr));
        };
        let columns = divisor.column_refs();
        let is_guard = |condition: &&Expr| {
            let has_subquery = condition
                .exists(|part| Ok(matches!(part, Expr::InSubquery(_) | Expr::Exists(_) | Expr::ScalarSubquery(_))));
            condition.any_column_refs()
                && condition.column_refs().is_subset(&columns)
                && !condition.is_volatile()
                && matches!(has_subquery, Ok(false))
        };
        let undecided =
            |guard: &Expr| if op == Operator::And { guard.clone().is_not_false() } else { guard.clone().is_not_true() };
        let Some(needed) = split_binary(&left, op).into_iter().filter(is_guard).map(undecided).reduce(Expr::and) else {
            return Ok(Transformed::no(expr));
        };
        *divisor = when(needed, std::mem::take(divisor)).end()?;
        Ok(Transformed::yes(expr))
    })?;
    Ok(right.update_data(|right| Expr::BinaryExpr(BinaryExpr::new(left, op, Box::new(right)))))
}

/// DataFusion answers `IN (subquery)` with true or false, never null, except in a `NOT IN` that the whole filter
/// requires. That is harmless only where null and false both drop the row.
fn with_null_aware_in(condition: Expr, is_required: bool, schema: &DFSchema) -> Result<Expr> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let side =
                |side: Box<Expr>| with_null_aware_in(*side, is_required && op == Operator::And, schema).map(Box::new);
            Ok(Expr::BinaryExpr(BinaryExpr::new(side(left)?, op, side(right)?)))
        }
        Expr::InSubquery(test) if !test.negated || (is_required && test.subquery.outer_ref_columns.is_empty()) => {
            Ok(Expr::InSubquery(test))
        }
        other => other.transform_up(|expr| three_valued(expr, schema)).data(),
    }
}

fn three_valued(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::InSubquery(test) = &expr else { return Ok(Transformed::no(expr)) };
    let rows = &test.subquery.subquery;
    let Some(member) = rows.schema().columns().into_iter().next().map(Expr::Column) else {
        return Ok(Transformed::no(expr));
    };
    let any = |rows: LogicalPlanBuilder| -> Result<Expr> {
        let rows = if test.subquery.outer_ref_columns.is_empty() { rows.limit(0, Some(1))? } else { rows };
        Ok(exists(Arc::new(rows.build()?)))
    };
    let mut doubts = Vec::new();
    if member.nullable(rows.schema())? {
        doubts.push(any(LogicalPlanBuilder::from(Arc::clone(rows)).filter(member.is_null())?)?);
    }
    if test.expr.nullable(schema)? {
        doubts.push(test.expr.clone().is_null().and(any(LogicalPlanBuilder::from(Arc::clone(rows)))?));
    }
    let Some(unknown) = doubts.into_iter().reduce(Expr::or) else { return Ok(Transformed::no(expr)) };
    let found = Expr::InSubquery(InSubquery { negated: false, ..test.clone() });
    let answer = found.or(unknown.and(lit(ScalarValue::Boolean(None))));
    Ok(Transformed::yes(if test.negated { !answer } else { answer }))
}

/// Before optimization, only `EXCEPT` and `INTERSECT` are joins in which null equals null.
fn is_multiset_operation(join: &Join) -> bool {
    let is_set_operation = matches!(join.join_type, JoinType::LeftAnti | JoinType::LeftSemi)
        && join.null_equality == NullEquality::NullEqualsNull;
    is_set_operation && !matches!(*join.left, LogicalPlan::Distinct(_))
}

/// `EXCEPT ALL` and `INTERSECT ALL` pair equal rows one to one, so each copy of a row gets a number to be joined by.
fn count_duplicates(join: Join) -> Result<LogicalPlan> {
    let numbered = |rows: &Arc<LogicalPlan>, name: &str| {
        let columns: Vec<_> = rows.schema().columns().into_iter().map(Expr::Column).collect();
        LogicalPlanBuilder::from(Arc::clone(rows))
            .window([row_number().partition_by(columns).build()?.alias(name)])?
            .build()
            .map(Arc::new)
    };
    let [left_copy, right_copy] = ["$left copy", "$right copy"];
    let (left, right) = (numbered(&join.left, left_copy)?, numbered(&join.right, right_copy)?);
    let mut on = join.on;
    on.push((Expr::Column(Column::new_unqualified(left_copy)), Expr::Column(Column::new_unqualified(right_copy))));
    let paired = Join::try_new(left, right, on, None, join.join_type, join.join_constraint, join.null_equality, false)?;
    LogicalPlanBuilder::from(LogicalPlan::Join(paired))
        .project(join.schema.columns().into_iter().map(Expr::Column))?
        .build()
}
