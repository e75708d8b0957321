//! Plans whose last column is each row's weight. They are built with their types settled, and need no analysis.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::DataType;
use calve_worker::functions::fingerprint;
use datafusion::common::{DFSchema, NullEquality};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, Filter, Join, JoinConstraint, JoinType, LogicalPlan, Projection, Union, Window,
    WindowFunctionDefinition, cast, ident, lit,
};
use itertools::Itertools;

use crate::Result;
use crate::query::Planner;

pub(crate) const WEIGHT: &str = "$weight";

/// Plans are compared by the names of what they scan, so each scan of other rows needs its own.
pub(crate) fn fresh_name(what: &str) -> String {
    static NUMBER: AtomicU64 = AtomicU64::new(0);
    format!("{what}#{}", NUMBER.fetch_add(1, Ordering::Relaxed))
}

pub(crate) fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// All but the weight.
pub(crate) fn values(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().filter(|column| column.name != WEIGHT).map(Expr::Column).collect()
}

pub(crate) fn project(plan: LogicalPlan, values: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(values.into_iter().collect(), Arc::new(plan))?))
}

pub(crate) fn filter(plan: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Filter(Filter::try_new(condition, Arc::new(plan))?))
}

pub(crate) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    on: Vec<(Expr, Expr)>,
    kind: JoinType,
    nulls: NullEquality,
) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Join(Join::try_new(left.into(), right.into(), on, None, kind, JoinConstraint::On, nulls, false)?))
}

/// The values under the names of `like`, in its order.
pub(crate) fn renamed(values: Vec<Expr>, like: &DFSchema) -> impl Iterator<Item = Expr> {
    values.into_iter().zip(like.columns()).map(|(value, name)| value.alias_qualified(name.relation, name.name))
}

/// The plan's values under the names of `like`, and then `weight`.
pub(crate) fn weighed(plan: LogicalPlan, like: &DFSchema, weight: Expr) -> Result<LogicalPlan> {
    let values = renamed(values(&plan), like).chain([weight.alias(WEIGHT)]).collect_vec();
    project(plan, values)
}

/// The rows of all, under the names of the first. Nothing if there is none.
pub(crate) fn union(mut plans: Vec<LogicalPlan>) -> Result<Option<LogicalPlan>> {
    let [first, _, ..] = &plans[..] else { return Ok(plans.pop()) };
    let like = Arc::clone(first.schema());
    let numbered = |plan: LogicalPlan| {
        let values =
            columns(&plan).into_iter().enumerate().map(|(at, column)| column.alias(format!("${at}"))).collect_vec();
        project(plan, values).map(Arc::new)
    };
    let all = LogicalPlan::Union(Union::try_new_with_loose_types(plans.into_iter().map(numbered).try_collect()?)?);
    let values = renamed(columns(&all), &like).collect_vec();
    project(all, values).map(Some)
}

pub(crate) fn digest(values: Vec<Expr>) -> Expr {
    fingerprint().call(if values.is_empty() { vec![lit(0)] } else { values })
}

pub(crate) fn total(planner: &Planner<'_>, function: &str, value: Expr) -> Result<Expr> {
    Ok(planner.state.udaf(function)?.call(vec![value]))
}

/// Adds a column with the sum of the weights of the rows that equal each in `keys`.
pub(crate) fn with_sum(planner: &Planner<'_>, plan: LogicalPlan, keys: Vec<Expr>, name: &str) -> Result<LogicalPlan> {
    windowed(plan, WindowFunction::new(planner.state.udaf("sum")?, vec![ident(WEIGHT)]), keys, name)
}

/// Adds a column that counts those rows, from 1.
pub(crate) fn with_number(
    planner: &Planner<'_>,
    plan: LogicalPlan,
    keys: Vec<Expr>,
    name: &str,
) -> Result<LogicalPlan> {
    windowed(
        plan,
        WindowFunction::new(WindowFunctionDefinition::WindowUDF(planner.state.udwf("row_number")?), Vec::new()),
        keys,
        name,
    )
}

fn windowed(plan: LogicalPlan, function: WindowFunction, keys: Vec<Expr>, name: &str) -> Result<LogicalPlan> {
    let value = Expr::from(function).partition_by(keys).build()?.alias(name);
    Ok(LogicalPlan::Window(Window::try_new(vec![value], Arc::new(plan))?))
}

/// Without the rows that cancel each other.
pub(crate) fn netted(planner: &Planner<'_>, plan: LogicalPlan) -> Result<LogicalPlan> {
    let (own, row) = (columns(&plan), digest(values(&plan)).alias("$row"));
    let rows = project(plan, own.iter().cloned().chain([row]))?;
    let rows =
        filter(with_sum(planner, rows, vec![ident("$row")], "$sum")?, (ident("$sum") * ident(WEIGHT)).gt(lit(0_i64)))?;
    let rows = with_number(planner, rows, vec![ident("$row")], "$copy")?;
    project(filter(rows, cast(ident("$copy"), DataType::Int64).lt_eq(ident("$sum") * ident(WEIGHT)))?, own)
}
