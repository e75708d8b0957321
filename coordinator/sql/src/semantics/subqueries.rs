//! Conditions on subqueries, where DataFusion's joins would lose a null or an empty group.

use std::sync::Arc;

use calve_worker::functions::at_most_one;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DataFusionError, ExprSchema, Result, ScalarValue, not_impl_err, plan_err};
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, SkipType, Subquery, exists, ident, lit,
    scalar_subquery, when,
};
use itertools::Itertools;

const MEMBER: &str = "$member";

/// An aggregate without groups has a row also when nothing matches the outer row. DataFusion allows for that only in a
/// subquery that is used as a value, and has no HAVING.
pub(super) fn keep_empty_group(expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let has_row = |subquery| Ok::<_, DataFusionError>(value_of(subquery, Some(lit(1)))?.is_not_null());
    let (answer, negated) = match &expr {
        Expr::ScalarSubquery(subquery) if is_correlated_total(subquery) => (value_of(subquery, None)?, false),
        Expr::Exists(test) if is_correlated_total(&test.subquery) => (has_row(&test.subquery)?, test.negated),
        Expr::InSubquery(test) if is_correlated_total(&test.subquery) => {
            let is_equal = Expr::clone(&test.expr).eq(value_of(&test.subquery, None)?);
            (has_row(&test.subquery)?.and(is_equal), test.negated)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    Ok(Transformed::yes(if negated { !answer } else { answer }))
}

/// DataFusion drops the limit of a correlated EXISTS, and with it the offset.
pub(super) fn refuse_correlated_offset(plan: &LogicalPlan) -> Result<()> {
    match plan {
        LogicalPlan::Limit(limit) if !matches!(limit.get_skip_type()?, SkipType::Literal(0)) => {
            match limit.input.all_out_ref_exprs().is_empty() {
                true => Ok(()),
                false => not_impl_err!("OFFSET in a subquery that refers to the outer row; compare a COUNT instead"),
            }
        }
        _ => Ok(()),
    }
}

/// DataFusion takes a value from a correlated subquery only if that is an aggregate.
pub(super) fn only_row(expr: Expr, _: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::ScalarSubquery(Subquery { subquery: rows, outer_ref_columns, .. }) = &expr else {
        return Ok(Transformed::no(expr));
    };
    let is_single = rows.max_rows().is_some_and(|rows| rows <= 1);
    let is_grouped = rows.exists(|node| Ok(matches!(node, LogicalPlan::Aggregate(_))))?;
    let ([column], false) = (&rows.schema().columns()[..], outer_ref_columns.is_empty() || is_single || is_grouped)
    else {
        return Ok(Transformed::no(expr));
    };
    let value = total(rows, first_value(Expr::Column(column.clone()), Vec::new()))?;
    Ok(Transformed::yes(when(at_most_one().call(vec![total(rows, count(lit(1)))?]), value).end()?))
}

/// DataFusion has IN and EXISTS only in filters. In a select list they become counts.
pub(super) fn test_by_count(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let by_count = |expr: Expr| {
        let Expr::Exists(test) = &expr else { return Ok(Transformed::no(expr)) };
        let mut rows = LogicalPlanBuilder::from(Arc::clone(&test.subquery.subquery));
        if test.subquery.outer_ref_columns.is_empty() {
            rows = rows.limit(0, Some(1))?;
        }
        let count = total(&Arc::new(rows.build()?), count(lit(1)))?;
        Ok(Transformed::yes(if test.negated { count.eq(lit(0_i64)) } else { count.gt(lit(0_i64)) }))
    };
    match &expr {
        Expr::InSubquery(test) => by_exists(test, doubt(test, schema)?, schema)?.transform_up(by_count),
        _ => by_count(expr),
    }
}

fn total(rows: &Arc<LogicalPlan>, total: Expr) -> Result<Expr> {
    let rows = LogicalPlanBuilder::from(Arc::clone(rows)).aggregate(Vec::<Expr>::new(), [total])?;
    let column = rows.schema().columns().into_iter().map(|column| Expr::Column(column).alias("$total"));
    Ok(scalar_subquery(Arc::new(rows.project(column)?.build()?)))
}

/// The subquery's column, or `instead` of it, which is null where its HAVING fails.
fn value_of(subquery: &Subquery, instead: Option<Expr>) -> Result<Expr> {
    let rows = match subquery.subquery.as_ref() {
        LogicalPlan::Projection(select)
            if let (LogicalPlan::Filter(having), [value, ..]) = (&*select.input, &*select.expr) =>
        {
            let value = when(having.predicate.clone(), instead.unwrap_or_else(|| value.clone().unalias())).end()?;
            LogicalPlanBuilder::from(Arc::clone(&having.input)).project([value.alias(MEMBER)])?.build()?
        }
        rows => match instead {
            Some(value) => LogicalPlanBuilder::from(rows.clone()).project([value])?.build()?,
            None => return Ok(Expr::ScalarSubquery(subquery.clone())),
        },
    };
    Ok(scalar_subquery(Arc::new(rows)))
}

pub(super) fn is_correlated_total(subquery: &Subquery) -> bool {
    let mut node = subquery.subquery.as_ref();
    while let LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) = node {
        node = node.inputs()[0];
    }
    !subquery.outer_ref_columns.is_empty()
        && matches!(node, LogicalPlan::Aggregate(total) if total.group_expr.is_empty())
}

/// DataFusion answers `IN (subquery)` with true or false, never null, except in a `NOT IN` that the whole filter
/// requires. That is harmless only where null and false both drop the row.
pub(super) fn with_null_aware_in(condition: Expr, is_required: bool, schema: &DFSchema) -> Result<Expr> {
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
    Ok(match doubt(test, schema)? {
        None => Transformed::no(expr),
        unknown => Transformed::yes(by_exists(test, unknown, schema)?),
    })
}

fn member(test: &InSubquery) -> Result<Expr> {
    let column = test.subquery.subquery.schema().columns().into_iter().exactly_one();
    column.map(Expr::Column).or_else(|_| plan_err!("the subquery after IN must have one column"))
}

/// The condition under which an IN that finds no equal value is null, if it can be.
fn doubt(test: &InSubquery, schema: &DFSchema) -> Result<Option<Expr>> {
    let (rows, member) = (&test.subquery.subquery, member(test)?);
    let any = |rows: LogicalPlanBuilder| -> Result<Expr> {
        let rows = if test.subquery.outer_ref_columns.is_empty() { rows.limit(0, Some(1))? } else { rows };
        Ok(exists(Arc::new(rows.build()?)))
    };
    let mut doubts = Vec::new();
    if member.nullable(rows.schema())? {
        doubts.push(any(LogicalPlanBuilder::from(Arc::clone(rows)).filter(member.clone().is_null())?)?);
    }
    if test.expr.nullable(schema)? {
        doubts.push(test.expr.clone().is_null().and(any(LogicalPlanBuilder::from(Arc::clone(rows)))?));
    }
    Ok(doubts.into_iter().reduce(Expr::or))
}

/// A value of the row, as a subquery refers to it.
pub(super) fn as_outer(value: Expr, schema: &DFSchema) -> Result<Expr> {
    let outer = value.transform_up(|part| match part {
        Expr::Column(column) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(Arc::clone(schema.field_from_column(&column)?), column)))
        }
        other => Ok(Transformed::no(other)),
    });
    outer.data()
}

/// As an IN it could become the null-aware anti join again, which cannot be correlated.
fn by_exists(test: &InSubquery, unknown: Option<Expr>, schema: &DFSchema) -> Result<Expr> {
    let (rows, member) = (&test.subquery.subquery, member(test)?);
    let members = LogicalPlanBuilder::from(Arc::clone(rows)).project([member.alias(MEMBER)])?;
    let mut equal = ident(MEMBER).eq(as_outer(Expr::clone(&test.expr), schema)?);
    equal = super::conversions::rewrite(equal, members.schema())?.data;
    let found = exists(Arc::new(members.filter(equal)?.build()?));
    let answer =
        unknown.into_iter().fold(found, |found, unknown| found.or(unknown.and(lit(ScalarValue::Boolean(None)))));
    Ok(if test.negated { !answer } else { answer })
}
