//! Where DataFusion departs from SQL's logic of nulls, duplicates and guards.

use std::sync::Arc;

use calve_worker::functions::divide;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, NullEquality, Result, ScalarValue};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprFunctionExt, Filter, Join, LogicalPlan, LogicalPlanBuilder, Operator, lit, when,
};

use super::rewrite_expressions;
use super::subqueries::{keep_empty_group, only_row, refuse_correlated_offset, test_by_count, with_null_aware_in};

pub(super) fn rewrite_node(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    refuse_correlated_offset(&plan)?;
    let plan = super::rows::rewrite_node(plan)?;
    let rewrite = |expr, schema: &DFSchema| {
        let expr = guard_divisions(expr)?.transform_data(keep_nulls)?;
        expr.transform_data(|expr| keep_empty_group(expr, schema))?.transform_data(|expr| only_row(expr, schema))
    };
    Ok(Transformed::yes(match rewrite_expressions(plan, rewrite)?.data {
        LogicalPlan::Filter(Filter { predicate, input, .. }) => {
            LogicalPlan::Filter(Filter::try_new(with_null_aware_in(predicate, true, input.schema())?, input)?)
        }
        select @ LogicalPlan::Projection(_) => rewrite_expressions(select, test_by_count)?.data,
        LogicalPlan::Join(join) if is_multiset_operation(&join) => count_duplicates(join)?,
        other => other,
    }))
}

/// Both sides of an AND or OR are computed for every row, so `n <> 0 AND x / n > 1` would fail where `n` is 0. The
/// divisor becomes null in the rows that a condition on it has already decided.
fn guard_divisions(expr: Expr) -> Result<Transformed<Expr>> {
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

/// The optimizer merges two IN lists on one value, and turns a pattern that always matches into IS NOT NULL, both as if
/// there were no nulls. These forms mean the same, and it leaves them alone.
fn keep_nulls(mut expr: Expr) -> Result<Transformed<Expr>> {
    let null = || lit(ScalarValue::Boolean(None));
    match &mut expr {
        Expr::InList(test) if test.list.len() > 1 && test.list.iter().any(is_null) => {
            test.list.retain(|item| !is_null(item));
            return Ok(Transformed::yes(match (test.list.is_empty(), test.negated) {
                (true, _) => null(),
                (false, true) => expr.and(null()),
                (false, false) => expr.or(null()),
            }));
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
            let Some(value) = listed(right)
                .filter(|&value| split_binary(left, *op).into_iter().any(|other| listed(other) == Some(value)))
            else {
                return Ok(Transformed::no(expr));
            };
            **right = when(value.clone().is_not_null(), right.as_ref().clone()).end()?;
        }
        Expr::BinaryExpr(BinaryExpr {
            op: Operator::RegexMatch | Operator::RegexIMatch | Operator::RegexNotMatch | Operator::RegexNotIMatch,
            right,
            ..
        }) if right.as_literal().and_then(|pattern| pattern.try_as_str()?) == Some(".*") => **right = lit(".?"),
        _ => return Ok(Transformed::no(expr)),
    }
    Ok(Transformed::yes(expr))
}

fn is_null(expr: &Expr) -> bool {
    expr.as_literal().is_some_and(ScalarValue::is_null)
}

/// The value that an IN list tests.
fn listed(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::InList(test) => Some(&test.expr),
        Expr::Not(inner) => listed(inner),
        _ => None,
    }
}

/// Before optimization, only `EXCEPT` and `INTERSECT` are joins in which null equals null.
fn is_multiset_operation(join: &Join) -> bool {
    let is_set_operation = matches!(join.join_type, JoinType::LeftAnti | JoinType::LeftSemi)
        && join.null_equality == NullEquality::NullEqualsNull;
    is_set_operation && !matches!(*join.left, LogicalPlan::Distinct(_))
}

/// `EXCEPT ALL` and `INTERSECT ALL` pair equal rows one to one, so each copy of a row gets a number to be joined by.
fn count_duplicates(join: Join) -> Result<LogicalPlan> {
    let numbered = |rows: &Arc<LogicalPlan>, keys: Vec<Expr>, name: &str| {
        LogicalPlanBuilder::from(Arc::clone(rows))
            .window([row_number().partition_by(keys).build()?.alias(name)])?
            .build()
            .map(Arc::new)
    };
    let [left_copy, right_copy] = ["$left copy", "$right copy"];
    let (left_keys, right_keys) = join.on.iter().cloned().unzip();
    let (left, right) = (numbered(&join.left, left_keys, left_copy)?, numbered(&join.right, right_keys, right_copy)?);
    let mut on = join.on;
    on.push((Expr::Column(Column::new_unqualified(left_copy)), Expr::Column(Column::new_unqualified(right_copy))));
    let paired = Join::try_new(left, right, on, None, join.join_type, join.join_constraint, join.null_equality, false)?;
    LogicalPlanBuilder::from(LogicalPlan::Join(paired))
        .project(join.schema.columns().into_iter().map(Expr::Column))?
        .build()
}
