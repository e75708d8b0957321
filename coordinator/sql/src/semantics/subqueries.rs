//! Conditions on subqueries, where DataFusion's joins would lose a null or an empty group.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DataFusionError, ExprSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, exists, ident, lit,
    scalar_subquery, when,
};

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

fn is_correlated_total(subquery: &Subquery) -> bool {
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
        doubts.push(any(LogicalPlanBuilder::from(Arc::clone(rows)).filter(member.clone().is_null())?)?);
    }
    if test.expr.nullable(schema)? {
        doubts.push(test.expr.clone().is_null().and(any(LogicalPlanBuilder::from(Arc::clone(rows)))?));
    }
    let Some(unknown) = doubts.into_iter().reduce(Expr::or) else { return Ok(Transformed::no(expr)) };
    // As an IN it could become the null-aware anti join again, which cannot be correlated.
    let outer = Expr::clone(&test.expr).transform_up(|part| match part {
        Expr::Column(column) => {
            Ok(Transformed::yes(Expr::OuterReferenceColumn(Arc::clone(schema.field_from_column(&column)?), column)))
        }
        other => Ok(Transformed::no(other)),
    });
    let members = LogicalPlanBuilder::from(Arc::clone(rows)).project([member.alias(MEMBER)])?;
    let mut equal = ident(MEMBER).eq(outer.data()?);
    equal = super::conversions::rewrite(equal, members.schema())?.data;
    let found = exists(Arc::new(members.filter(equal)?.build()?));
    let answer = found.or(unknown.and(lit(ScalarValue::Boolean(None))));
    Ok(Transformed::yes(if test.negated { !answer } else { answer }))
}
