//! `(a, b) IN (subquery)`. It is planned as an IN on structs, and then becomes tests with EXISTS, value by value.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err, not_impl_err, plan_err};
use datafusion::functions::core::r#struct;
use datafusion::functions::math::random;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, exists, ident, lit,
};
use itertools::Itertools;

use super::subqueries::{as_outer, is_correlated_total};
use super::{common, rewrite_expressions};

/// An operator with a struct of the values on its left, and the subquery on its right, after `[NOT] EXISTS`.
pub(crate) const IN_ROWS: &str = "$in_rows";
const ROW: &str = "$whole row";
const KEY: &str = "$key";

pub(super) fn plan(row: Expr, members: Expr) -> Result<Expr> {
    let (Expr::ScalarFunction(values), Expr::Exists(Exists { subquery, negated })) = (&row, members) else {
        return internal_err!("{IN_ROWS} takes a struct and a subquery");
    };
    let (given, columns) = (values.args.len(), subquery.subquery.schema().columns());
    if given != columns.len() {
        return plan_err!("the row before IN has {given} values, and those of the subquery have {}", columns.len());
    }
    let whole = r#struct().call(columns.into_iter().map(Expr::Column).collect()).alias(ROW);
    let rows = LogicalPlanBuilder::from(Arc::clone(&subquery.subquery)).project([whole])?.build()?;
    Ok(Expr::InSubquery(InSubquery::new(row.into(), Subquery { subquery: rows.into(), ..subquery }, negated)))
}

pub(super) fn rewrite_node(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = match plan {
        LogicalPlan::Filter(Filter { predicate, input, .. }) => {
            LogicalPlan::Filter(Filter::try_new(filter(predicate, input.schema())?, input)?)
        }
        other => other,
    };
    rewrite_expressions(plan, three_valued).data()
}

/// In a filter null and false both drop the row, which allows for plain joins.
fn filter(condition: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(match (Membership::of(&condition, schema)?, condition) {
        (Some(Membership { found, negated: false, .. }), _) => found,
        (Some(Membership { found, doubts, .. }), _) => doubts.into_iter().fold(!found, |all, doubt| all.and(!doubt)),
        (None, Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right })) => {
            Expr::BinaryExpr(BinaryExpr::new(filter(*left, schema)?.into(), op, filter(*right, schema)?.into()))
        }
        (None, other) => other,
    })
}

fn three_valued(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Some(Membership { found, doubts, negated }) = Membership::of(&expr, schema)? else {
        return Ok(Transformed::no(expr));
    };
    let answer = doubts.into_iter().fold(found, |found, doubt| found.or(doubt.and(lit(ScalarValue::Boolean(None)))));
    Ok(Transformed::yes(if negated { !answer } else { answer }))
}

struct Membership {
    found: Expr,
    /// The ways for a member to differ from the row only where one of the two has a null.
    doubts: Vec<Expr>,
    negated: bool,
}

impl Membership {
    fn of(expr: &Expr, schema: &DFSchema) -> Result<Option<Self>> {
        let Expr::InSubquery(InSubquery { expr: row, subquery, negated }) = expr else { return Ok(None) };
        let (Expr::ScalarFunction(row), LogicalPlan::Projection(whole)) = (&**row, &*subquery.subquery) else {
            return Ok(None);
        };
        if !whole.schema.has_column_with_unqualified_name(ROW) {
            return Ok(None);
        }
        // DataFusion would lose the empty group, or drop the limit.
        let is_limit =
            |node: &LogicalPlan| matches!(node, LogicalPlan::Limit(_)) && !node.all_out_ref_exprs().is_empty();
        if is_correlated_total(subquery) || whole.input.exists(|node| Ok(is_limit(node)))? {
            return not_impl_err!("a row IN a subquery that refers to the outer row, and has a LIMIT or is one total");
        }

        let names = (1..=row.args.len()).map(|number| format!("$member{number}")).collect_vec();
        let columns = whole.input.schema().columns().into_iter().zip(&names);
        let columns = columns.map(|(column, name)| Expr::Column(column).alias(name)).collect_vec();
        let rows = || LogicalPlanBuilder::from(Arc::clone(&whole.input));
        let members = rows().project(columns.clone())?;
        let (mut equal, mut our_nulls, mut their_nulls) = (Vec::new(), Vec::new(), Vec::new());
        for (value, name) in row.args.iter().zip(names) {
            let (mut ours, mut theirs) = (as_outer(value.clone(), schema)?, ident(name));
            our_nulls.extend(value.nullable(schema)?.then(|| ours.clone().is_null()));
            their_nulls.extend(theirs.nullable(members.schema())?.then(|| theirs.clone().is_null()));
            common::compare([&mut ours, &mut theirs], members.schema());
            equal.push(theirs.eq(ours));
        }
        let equal = equal.into_iter().tree_reduce(Expr::and).unwrap_or(lit(true));
        let any = |rows: LogicalPlanBuilder, test: Expr| rows.filter(test)?.build().map(|rows| exists(rows.into()));

        // Neither pairs all rows with all members: the first reads only members with a null, and the second has a key
        // that only rows with one match. That key is computed, since the optimizer would fold a constant away.
        let mut doubts = Vec::new();
        if let Some(has_null) = their_nulls.into_iter().tree_reduce(Expr::or) {
            doubts.push(any(members.clone(), has_null.and(equal.clone().is_not_false()))?);
        }
        if let Some(has_null) = our_nulls.into_iter().tree_reduce(Expr::or) {
            let keyed =
                rows().project(columns.into_iter().chain([random().call(Vec::new()).lt(lit(2.0)).alias(KEY)]))?;
            doubts.push(any(keyed, ident(KEY).eq(has_null).and(equal.clone().is_not_false()))?);
        }
        Ok(Some(Self { found: any(members, equal)?, doubts, negated: *negated }))
    }
}
