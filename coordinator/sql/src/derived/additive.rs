//! Brings sums, counts and extremes up to date from their stored values and the change, without reading their groups.
//!
//! The table keeps no hidden count. Where the values at hand do not show whether a group is left, or what its extreme
//! has become, that group is computed again.

use std::sync::Arc;

use arrow::array::AsArray;
use datafusion::common::DFSchema;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{
    Aggregate, AggregateUDF, Expr, ExprSchemable, JoinType, LogicalPlan, cast, ident, lit, when,
};
use itertools::Itertools;

use super::delta::{Delta, Deltas};
use super::patch::Patch;
use super::scope::{self, Scope};
use super::types::widens;
use crate::change::{FILE, POSITION};
use crate::diff::keys::{Keys, is_key_type};
use crate::diff::weighted::{WEIGHT, filter, fresh_name, project, total, union};
use crate::diff::{held, weighted};
use crate::query::Planner;
use crate::{Result, semantics};

const KNOWN: &str = "$known";
const EXISTS: &str = "$exists";

enum Output {
    Key(Expr),
    Count(Expr),
    Sum(Arc<AggregateUDF>, Expr),
    Extreme { value: Expr, is_least: bool },
}

/// A plan that is one aggregate, each of whose keys and values is a column of the result.
pub(super) struct Additive<'a> {
    plan: &'a LogicalPlan,
    scope: Scope,
    outputs: Vec<Output>,
}

fn sent(key: &Expr, schema: &DFSchema) -> Option<usize> {
    match key {
        Expr::Column(column) => schema.maybe_index_of_column(column),
        Expr::Cast(cast) if widens(&cast.expr.get_type(schema).ok()?, cast.field.data_type()) => {
            sent(&cast.expr, schema)
        }
        _ => None,
    }
}

impl<'a> Additive<'a> {
    pub(super) fn of(plan: &'a LogicalPlan, stored: &DFSchema) -> Option<Self> {
        let (mut node, mut values, mut depth) = (plan, weighted::columns(plan), 0);
        while matches!(node, LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Sort(_)) {
            values = values.into_iter().map(|value| scope::lower(node, value)).collect::<Option<_>>()?;
            (node, depth) = (node.inputs().pop()?, depth + 1);
        }
        let LogicalPlan::Aggregate(aggregate) = node else { return None };
        let sources: Vec<usize> = values.iter().map(|value| sent(value, node.schema())).collect::<Option<_>>()?;
        let output = |(value, source): (Expr, &usize)| {
            let Some(total) = source.checked_sub(aggregate.group_expr.len()) else {
                return scope::lower(node, value).map(Output::Key);
            };
            let Expr::AggregateFunction(call) = aggregate.aggr_expr.get(total)?.clone().unalias() else { return None };
            let ([value], false, None) = (&call.params.args[..], call.params.distinct, &call.params.filter) else {
                return None;
            };
            match (call.func.name(), value.clone()) {
                ("count", value) => Some(Output::Count(value)),
                ("sum" | "checked_sum", value) => Some(Output::Sum(Arc::clone(&call.func), value)),
                (name @ ("min" | "max"), value) if is_key_type(&value.get_type(aggregate.input.schema()).ok()?) => {
                    Some(Output::Extreme { value, is_least: name == "min" })
                }
                _ => None,
            }
        };
        let outputs: Vec<_> = values.into_iter().zip(&sources).map(output).collect::<Option<_>>()?;
        let keys = outputs
            .iter()
            .enumerate()
            .filter_map(|(at, it)| if let Output::Key(key) = it { Some((at, key.clone())) } else { None });
        let (columns, keys): (Vec<_>, _) = keys.unzip();
        let has_all_keys = !columns.is_empty() && (0..aggregate.group_expr.len()).all(|key| sources.contains(&key));
        let has_same_types = plan
            .schema()
            .fields()
            .iter()
            .zip(stored.fields())
            .all(|(own, stored)| own.data_type() == stored.data_type());
        (has_all_keys && has_same_types).then_some(Self { plan, scope: Scope { depth, columns, keys }, outputs })
    }

    /// Nothing if too many groups have changed to hold them.
    pub(super) async fn patch(&self, deltas: &Deltas<'_>, stored: &LogicalPlan) -> Result<Option<Patch>> {
        let planner = deltas.planner;
        let Some(delta) = deltas.of(self.scope.input(self.plan)).await? else { return Ok(Some(Patch::default())) };
        let totals = self.totals(planner, delta)?;
        let Some(changes) = held::collect(planner, &totals).await? else { return Ok(None) };
        let (own, count) = (weighted::columns(stored), self.scope.keys.len());
        let own_keys = self.scope.columns.iter().map(|at| own[*at].clone()).collect_vec();
        let Some(keys) = Keys::held(&changes.project(&(0..count).collect_vec())?, totals.schema())? else {
            return Ok(Some(Patch::default()));
        };
        let on = weighted::columns(&totals).into_iter().zip(own_keys.clone()).collect();
        let both = keys.join(
            held::plan(&changes, totals.schema())?,
            keys.narrow(stored.clone(), &own_keys)?,
            on,
            JoinType::Left,
        )?;
        let combined = self.combine(planner, both, &own)?;
        let Some(rows) = held::collect(planner, &combined).await? else { return Ok(None) };

        let (results, all) = (weighted::columns(&combined), held::plan(&rows, combined.schema())?);
        let mut coming = vec![project(
            filter(all.clone(), ident(KNOWN).and(ident(EXISTS)))?,
            results[..self.outputs.len()].to_vec(),
        )?];
        let known = rows.column(rows.num_columns() - 1).as_boolean();
        let unknown =
            arrow::compute::filter_record_batch(&rows.project(&self.scope.columns)?, &arrow::compute::not(known)?)?;
        if let Some(keys) = Keys::held(&unknown, totals.schema())? {
            coming.push(self.scope.rows(self.plan, &keys)?);
        }
        Ok(Some(Patch {
            leaving: Some(filter(all, ident(FILE).is_not_null())?),
            expected: None,
            coming: union(coming)?,
        }))
    }

    /// For each group: its keys, the rows that it gains less those that it loses, and what each value needs.
    fn totals(&self, planner: &Planner<'_>, delta: Delta) -> Result<LogicalPlan> {
        let (weight, comes) = (|| ident(WEIGHT), || ident(WEIGHT).gt(lit(0_i64)));
        let mut totals =
            vec![total(planner, "sum", weight())?.alias("$rows"), total(planner, "min", weight())?.alias("$lowest")];
        for (at, output) in self.outputs.iter().enumerate() {
            let (function, value) = match output {
                Output::Key(_) => continue,
                Output::Count(value) => (None, value),
                Output::Sum(function, value) => (Some(Arc::clone(function)), value),
                Output::Extreme { value, is_least } => {
                    (Some(planner.state.udaf(if *is_least { "min" } else { "max" })?), value)
                }
            };
            let counted = when(value.clone().is_not_null(), weight()).otherwise(lit(0_i64))?;
            totals.push(total(planner, "sum", counted)?.alias(format!("$values{at}")));
            for (function, (name, test)) in
                function.into_iter().cartesian_product([("came", comes()), ("went", !comes())])
            {
                totals.push(function.call(vec![when(test, value.clone()).end()?]).alias(format!("${name}{at}")));
            }
        }
        let name = fresh_name("$group");
        let keys =
            self.scope.keys.iter().enumerate().map(|(at, key)| key.clone().alias(format!("{name}.{at}"))).collect();
        Ok(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(delta.plan), keys, totals)?))
    }

    /// The new values, where the old row is, whether the group has rows, and whether all that is certain.
    fn combine(&self, planner: &Planner<'_>, both: LogicalPlan, own: &[Expr]) -> Result<LogicalPlan> {
        let (schema, zero) = (Arc::clone(both.schema()), || lit(0_i64));
        let or_zero =
            |value: Expr| when(value.clone().is_null(), cast(zero(), value.get_type(&schema)?)).otherwise(value);
        let mut keys = weighted::columns(&both).into_iter();
        // A group that loses no more rows than it gains stays. So does one with any value left.
        let mut has_rows =
            when(ident(FILE).is_null(), ident("$rows").gt(zero())).otherwise(ident("$rows").gt_eq(zero()))?;
        let (mut is_empty, mut are_known, mut values) =
            (ident(FILE).is_null().and(ident("$rows").eq(zero())), lit(true), Vec::new());
        for ((at, output), old) in self.outputs.iter().enumerate().zip(own.iter().cloned()) {
            let [gained, came, went] = ["values", "came", "went"].map(|name| ident(format!("${name}{at}")));
            let data_type = old.get_type(&schema)?;
            let value = match output {
                Output::Key(_) => keys.next().unwrap_or(old),
                Output::Count(counted) => {
                    let count = or_zero(old)? + gained;
                    has_rows = has_rows.or(count.clone().gt(zero()));
                    if counted.as_literal().is_some_and(|it| !it.is_null()) {
                        is_empty = count.clone().eq(zero());
                    }
                    count
                }
                // Taking a float off again would not give the sum without it.
                Output::Sum(..) if data_type.is_floating() => {
                    are_known = are_known.and(ident("$lowest").gt(zero()));
                    when(old.clone().is_null(), came.clone()).otherwise(old + or_zero(came)?)?
                }
                Output::Sum(..) => {
                    let sum = or_zero(old.clone())? + or_zero(came)? - or_zero(went)?;
                    has_rows = has_rows.or(sum.clone().not_eq(zero()));
                    are_known = are_known.and(gained.clone().gt_eq(zero()).or(sum.clone().not_eq(zero())));
                    when(old.is_not_null().or(gained.gt(zero())), sum).end()?
                }
                Output::Extreme { is_least, .. } => {
                    let beats =
                        |a: &Expr, b: &Expr| if *is_least { a.clone().lt(b.clone()) } else { a.clone().gt(b.clone()) };
                    let stays = beats(&old, &went).is_true();
                    (has_rows, are_known) = (has_rows.or(stays.clone()), are_known.and(went.is_null().or(stays)));
                    when(old.clone().is_null().or(beats(&came, &old)), came).otherwise(old)?
                }
            };
            values.push(cast(value, data_type));
        }
        let is_known = is_empty.or(has_rows.clone().and(are_known));
        let settle = |value| semantics::settle(&planner.state, value, &schema);
        let mut all: Vec<_> = values
            .into_iter()
            .enumerate()
            .map(|(at, value)| settle(value).map(|it| it.alias(format!("$new{at}"))))
            .try_collect()?;
        all.extend([ident(FILE), ident(POSITION), settle(has_rows)?.alias(EXISTS), settle(is_known)?.alias(KNOWN)]);
        project(both, all)
    }
}
