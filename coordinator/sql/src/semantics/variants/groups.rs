//! Sorts, groups and joins on variants, which go by their keys.

use std::sync::Arc;

use calve_iceberg::arrow::holds_variant;
use datafusion::common::{Column, DFSchema, Result, not_impl_err};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, Operator, Projection};

use super::{by_key, compare, is, sort_by_keys};

pub(in crate::semantics) fn rewrite_node(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    let has_variant = |schema: &DFSchema| schema.fields().iter().any(|field| holds_variant(field.data_type()));
    match &mut plan {
        LogicalPlan::Sort(sort) => _ = sort_by_keys(&mut sort.expr, sort.input.schema())?,
        LogicalPlan::Distinct(Distinct::All(input)) if has_variant(input.schema()) => {
            let columns = input.schema().columns().into_iter().map(Expr::Column).collect();
            return group_by_keys(&Aggregate::try_new(Arc::clone(input), columns, Vec::new())?);
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            let schema = distinct.input.schema();
            distinct.on_expr.iter_mut().try_for_each(|value| by_key(value, schema, "DISTINCT on").map(drop))?;
            sort_by_keys(distinct.sort_expr.as_deref_mut().unwrap_or_default(), schema)?;
        }
        LogicalPlan::Aggregate(aggregate) => {
            let holds = |value: &Expr| is(value, aggregate.input.schema(), holds_variant);
            if let [Expr::GroupingSet(sets)] = &aggregate.group_expr[..]
                && sets.distinct_expr().into_iter().any(holds)
            {
                return not_impl_err!("ROLLUP, CUBE or GROUPING SETS of a variant; cast it first");
            }
            if aggregate.group_expr.iter().any(holds) {
                return group_by_keys(aggregate);
            }
        }
        LogicalPlan::Join(join) if !join.on.is_empty() => {
            let mut both = join.left.schema().as_ref().clone();
            both.merge(join.right.schema());
            join.on.iter_mut().try_for_each(|(left, right)| compare(left, Operator::Eq, right, &both).map(drop))?;
        }
        LogicalPlan::RecursiveQuery(query) if query.is_distinct && has_variant(query.static_term.schema()) => {
            return not_impl_err!("a recursive UNION of variants; write UNION ALL");
        }
        _ => (),
    }
    Ok(plan)
}

/// One of a group's equal variants stands for it.
fn group_by_keys(aggregate: &Aggregate) -> Result<LogicalPlan> {
    let (mut groups, mut results) = (aggregate.group_expr.clone(), aggregate.aggr_expr.clone());
    let mut columns: Vec<_> = aggregate.schema.columns().into_iter().map(Expr::Column).collect();
    for (index, (group, column)) in groups.iter_mut().zip(aggregate.schema.columns()).enumerate() {
        let (variant, name) = (group.clone().unalias(), format!("$variant {index}"));
        let mut key = variant.clone();
        if by_key(&mut key, aggregate.input.schema(), "grouping or DISTINCT on")? {
            *group = key.alias(format!("$key {index}"));
            results.push(first_value_udaf().call(vec![variant]).alias(&name));
            columns[index] = Expr::Column(Column::new_unqualified(name)).alias_qualified(column.relation, column.name);
        }
    }
    let grouped = LogicalPlan::Aggregate(Aggregate::try_new(Arc::clone(&aggregate.input), groups, results)?);
    Projection::try_new(columns, Arc::new(grouped)).map(LogicalPlan::Projection)
}
