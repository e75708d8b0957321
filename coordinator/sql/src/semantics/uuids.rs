//! A function that gives one of its UUIDs gives a UUID. DataFusion keeps the sixteen bytes and drops their mark.

use arrow::datatypes::{DataType, Field};
use calve_worker::functions::is_uuid;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_fn::with_metadata;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Window, lit};

use super::conversions::CHOOSERS;

/// While a query is planned, a UUID may still lack its mark.
pub(super) fn may_be_uuid(field: &Field) -> bool {
    field.data_type() == &DataType::FixedSizeBinary(16)
}

pub(super) fn mark(bytes: Expr) -> Expr {
    with_metadata(vec![bytes, lit("ARROW:extension:name"), lit("arrow.uuid")])
}

fn loses_mark(expr: &Expr, schema: &DFSchema) -> bool {
    let is = |expr: &Expr, test: fn(&Field) -> bool| expr.to_field(schema).is_ok_and(|(_, field)| test(&field));
    let sources: Vec<&Expr> = match expr {
        Expr::Case(case) => {
            case.when_then_expr.iter().map(|(_, then)| &**then).chain(case.else_expr.as_deref()).collect()
        }
        Expr::ScalarFunction(call) if CHOOSERS.contains(&call.name()) || call.name() == "nvl2" => {
            call.args.iter().collect()
        }
        Expr::AggregateFunction(call) => call.params.args.iter().take(1).collect(),
        Expr::WindowFunction(call) => call.params.args.iter().take(1).collect(),
        _ => return false,
    };
    sources.into_iter().any(|source| is(source, is_uuid)) && is(expr, |field| may_be_uuid(field) && !is_uuid(field))
}

pub(super) fn rewrite(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    match matches!(expr, Expr::Case(_) | Expr::ScalarFunction(_)) && loses_mark(&expr, schema) {
        true => Transformed::yes(mark(expr)),
        false => Transformed::no(expr),
    }
}

/// The results of aggregates and window functions, which are a node's last columns, are marked above the node.
pub(super) fn rewrite_node(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (LogicalPlan::Aggregate(Aggregate { input, aggr_expr: calls, .. })
    | LogicalPlan::Window(Window { input, window_expr: calls, .. })) = &plan
    else {
        return Ok(plan);
    };
    let mut lost: Vec<_> =
        calls.iter().map(|call| loses_mark(&call.clone().unalias_nested().data, input.schema())).collect();
    if !lost.contains(&true) {
        return Ok(plan);
    }
    // Resolving `GROUPING`, which comes later, removes that column.
    let columns = plan.schema().columns().into_iter().filter(|column| column.name != Aggregate::INTERNAL_GROUPING_ID);
    let columns = columns.rev().map(|column| match lost.pop() {
        Some(true) => mark(Expr::Column(column.clone())).alias_qualified(column.relation, column.name),
        _ => Expr::Column(column),
    });
    let columns: Vec<_> = columns.collect();
    LogicalPlanBuilder::from(plan).project(columns.into_iter().rev())?.build()
}
