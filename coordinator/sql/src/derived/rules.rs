//! Which plans can be refreshed incrementally.
//!
//! A row that leaves is found in the table by its values. So every operator below the [`Scope`] must give the very same
//! values when it is run again on the same rows, in whatever order they come.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, Sort, Window, WindowFrame, WindowFrameBound, WindowFrameUnits,
    WindowFunctionDefinition,
};

use super::scope::Scope;
use crate::Result;
use crate::diff::keys::is_key_type;
use crate::diff::weighted::{self, digest};

/// These go by the order of the rows alone.
const COUNTING: [&str; 4] = ["row_number", "lag", "lead", "ntile"];
const RANKING: [&str; 4] = ["rank", "dense_rank", "percent_rank", "cume_dist"];
const ORDERLESS: [&str; 11] = [
    "count",
    "min",
    "max",
    "bool_and",
    "bool_or",
    "bit_and",
    "bit_or",
    "bit_xor",
    "median",
    "approx_distinct",
    "percentile_cont",
];

fn window_function(expr: &Expr) -> Option<&WindowFunction> {
    match expr {
        Expr::Alias(alias) => window_function(&alias.expr),
        Expr::WindowFunction(call) => Some(call),
        _ => None,
    }
}

/// Whether a further sort key only settles what the function leaves open.
fn takes_tie_break(call: &WindowFunction) -> bool {
    let frame = &call.params.window_frame;
    let skips_rows = call.params.null_treatment == Some(NullTreatment::IgnoreNulls) || call.params.filter.is_some();
    let is_from_start = frame.start_bound.is_unbounded()
        && (frame.end_bound.is_unbounded() || (frame.end_bound == WindowFrameBound::CurrentRow && !skips_rows));
    !RANKING.contains(&call.fun.name())
        && (COUNTING.contains(&call.fun.name())
            || frame.units == WindowFrameUnits::Rows
            || (call.fun.name() == "first_value" && is_from_start))
}

/// Orders the rows that a window leaves tied by a digest of their values, so that each refresh picks the same.
pub(super) fn break_ties(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| {
        let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
        let (row, names) = (digest(weighted::columns(&window.input)), NamePreserver::new(&node));
        let settled = node.map_expressions(|expr| {
            let Some(mut call) = window_function(&expr).filter(|call| takes_tie_break(call)).cloned() else {
                return Ok(Transformed::no(expr));
            };
            let is_counting =
                COUNTING.contains(&call.fun.name()) || call.params.window_frame.units != WindowFrameUnits::Rows;
            // Without an order, a frame of all rows gives an aggregate nothing to settle.
            if !is_counting
                && call.params.order_by.is_empty()
                && matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_))
                && call.params.window_frame.start_bound.is_unbounded()
                && call.params.window_frame.end_bound.is_unbounded()
            {
                return Ok(Transformed::no(expr));
            }
            call.params.order_by.push(row.clone().sort(true, false));
            if is_counting {
                call.params.window_frame =
                    WindowFrame::new((!call.params.window_frame.end_bound.is_unbounded()).then_some(true));
            }
            Ok(Transformed::yes(names.save(&expr).restore(call.into())))
        })?;
        settled.map_data(one_order_each)
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

/// The functions of one window node must all have the same order.
fn one_order_each(node: LogicalPlan) -> DfResult<LogicalPlan> {
    let LogicalPlan::Window(window) = &node else { return Ok(node) };
    let length = |expr: &Expr| window_function(expr).map_or(0, |call| call.params.order_by.len());
    let shortest = window.window_expr.iter().map(length).min();
    let (plain, settled): (Vec<_>, Vec<_>) =
        window.window_expr.iter().cloned().partition(|expr| Some(length(expr)) == shortest);
    if settled.is_empty() {
        return Ok(node);
    }
    let lower = LogicalPlan::Window(Window::try_new(plain, Arc::clone(&window.input))?);
    Ok(weighted::project(LogicalPlan::Window(Window::try_new(settled, Arc::new(lower))?), weighted::columns(&node))?)
}

/// The expressions by which a window's functions all divide their rows, or an aggregate's groups, of the usable types.
pub(super) fn keys(node: &LogicalPlan) -> Vec<Expr> {
    let mut keys = match node {
        LogicalPlan::Aggregate(node) if node.group_expr.iter().all(|it| !matches!(it, Expr::GroupingSet(_))) => {
            node.group_expr.clone()
        }
        LogicalPlan::Window(node) => {
            let mut each = node
                .window_expr
                .iter()
                .map(|it| window_function(it).map_or(Vec::new(), |call| call.params.partition_by.clone()));
            let first = each.next().unwrap_or_default();
            each.fold(first, |common, own| common.into_iter().filter(|key| own.contains(key)).collect())
        }
        _ => Vec::new(),
    };
    keys.retain(|key| node.inputs().iter().all(|input| key.get_type(input.schema()).is_ok_and(|it| is_key_type(&it))));
    keys
}

/// Whether an aggregate's value depends neither on the order of its rows, nor on how floats were added up.
fn is_repeatable(name: &str, arguments: &[Expr], schema: &DFSchema) -> bool {
    let is_exact = |value: &Expr| match value {
        // Sums of whole numbers are exact in a double, as far as 2^53.
        Expr::Cast(cast) if name == "avg" => cast.expr.get_type(schema).is_ok_and(|it| !it.is_floating()),
        other => other.get_type(schema).is_ok_and(|it| !it.is_floating()),
    };
    ORDERLESS.contains(&name) || (["sum", "checked_sum", "avg"].contains(&name) && arguments.iter().all(is_exact))
}

/// Why the optimized plan needs a full refresh.
pub(super) fn obstacle(plan: &LogicalPlan, scope: Option<&Scope>) -> Result<Option<String>> {
    let (mut found, mut visited) = (None, 0);
    plan.apply(|node| {
        // The nodes down to the scope have one input each, and so come first.
        found = of_node(node, scope.is_some_and(|scope| visited <= scope.depth))?;
        visited += 1;
        Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    Ok(found)
}

fn of_node(node: &LogicalPlan, is_in_scope: bool) -> DfResult<Option<String>> {
    let is_subquery = |it: &Expr| {
        Ok(matches!(it, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::SetComparison(_)))
    };
    for expr in node.expressions() {
        if expr.exists(is_subquery)? {
            return Ok(Some("it has a subquery that is not a join".to_owned()));
        }
    }
    let unrepeatable = |name: &str| {
        format!(
            "{}() can give another value for the same rows, and the keys of its rows are not columns of the result",
            name.to_uppercase()
        )
    };
    Ok(match node {
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) if is_in_scope => None,
        LogicalPlan::Aggregate(_) if keys(node).is_empty() => Some(
            "it has an aggregate without GROUP BY, with grouping sets, or grouped only by floats or nested values"
                .to_owned(),
        ),
        LogicalPlan::Window(_) if keys(node).is_empty() => {
            Some("it has a window without PARTITION BY, or partitioned only by floats or nested values".to_owned())
        }
        LogicalPlan::Aggregate(node) => node.aggr_expr.iter().find_map(|total| match total.clone().unalias() {
            Expr::AggregateFunction(call)
                if is_repeatable(call.func.name(), &call.params.args, node.input.schema()) =>
            {
                None
            }
            Expr::AggregateFunction(call) => Some(unrepeatable(call.func.name())),
            _ => Some(unrepeatable("an aggregate")),
        }),
        LogicalPlan::Window(node) => node.window_expr.iter().filter_map(window_function).find_map(|call| {
            let (name, is_aggregate) = (call.fun.name(), matches!(call.fun, WindowFunctionDefinition::AggregateUDF(_)));
            let is_settled = if is_aggregate {
                is_repeatable(name, &call.params.args, node.input.schema())
            } else {
                RANKING.contains(&name) || takes_tie_break(call)
            };
            (!is_settled).then(|| unrepeatable(name))
        }),
        LogicalPlan::Join(join) if join.null_aware => {
            Some("it has NOT IN over a subquery; write NOT EXISTS".to_owned())
        }
        LogicalPlan::Limit(_) | LogicalPlan::Sort(Sort { fetch: Some(_), .. }) => Some("it has a LIMIT".to_owned()),
        LogicalPlan::Extension(_) => Some("it reads through a policy or a secure view".to_owned()),
        LogicalPlan::TableScan(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Unnest(_)
        | LogicalPlan::Values(_)
        | LogicalPlan::EmptyRelation(_) => None,
        _ => Some("it has a recursive or lateral query".to_owned()),
    })
}
