//! Shows that every row fits a field that is to hold less: no nulls, or only the dates that nanoseconds reach.

use arrow::array::Array;
use calve_catalog::{Table, TableChange};
use calve_iceberg::arrow::conform;
use calve_iceberg::{Field, Predicate, PrimitiveType, RefKind, Schema, Type, Version};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlanBuilder, ident};
use futures::TryStreamExt;

use crate::query::Planner;
use crate::session::UTC;
use crate::statements::select;
use crate::table::{ReadOptions, provider};
use crate::{Error, Result};

/// Reads every branch, since all share the schema, and makes `change` conflict with a write to its own branch that
/// could bring a null. The commit lets no other branch move.
pub(super) async fn rule_out_nulls(
    planner: &Planner<'_>,
    table: &Table,
    schema: &Schema,
    required: &[i32],
    change: &mut TableChange,
) -> Result<()> {
    // Only for a top-level column does a file's count of nulls tell a null field from a null or empty parent.
    let suspect = |id: &i32| if schema.lineage(*id).len() == 1 { Predicate::IsNull(*id) } else { Predicate::True };
    change.read = Some(Predicate::or(required.iter().map(suspect)));
    for branch in branches(table) {
        for id in required {
            if let Some(column) = changed(table.metadata.current_schema(), *id, &|field| field.required = true)
                && has_misfit(planner, table, branch, &column, column.id == *id).await?
            {
                let column = schema.name_by_id(*id).unwrap_or_default();
                return Err(Error::HasNulls { column, branch: branch.clone() });
            }
        }
    }
    Ok(())
}

/// A date outside the years 1677 to 2262 would make its file unreadable, and the type cannot be changed back.
pub(super) async fn rule_out_far_dates(
    planner: &Planner<'_>,
    table: &Table,
    schema: &Schema,
    change: &mut TableChange,
) -> Result<()> {
    let (before, nanos) = (table.metadata.current_schema(), Type::from(PrimitiveType::TimestampNs));
    let is_promoted = |id: &i32| {
        let type_in = |schema: &Schema| schema.field_by_id(*id).map(|field| field.field_type.clone());
        type_in(before) == Some(PrimitiveType::Date.into()) && type_in(schema).as_ref() == Some(&nanos)
    };
    for id in (1..=table.metadata.last_column_id()).filter(is_promoted).collect::<Vec<_>>() {
        change.read = Some(Predicate::True);
        let Some(column) = changed(before, id, &|field| field.field_type = nanos.clone()) else { continue };
        for branch in branches(table) {
            if has_misfit(planner, table, branch, &column, false).await? {
                let what = format!("type for column {}", schema.name_by_id(id).unwrap_or_default());
                return Err(Error::option(what, format!("on branch {branch} it has dates outside 1677 to 2262")));
            }
        }
    }
    Ok(())
}

fn branches(table: &Table) -> Vec<&String> {
    table.metadata.refs().iter().filter(|(_, head)| head.kind == RefKind::Branch).map(|(name, _)| name).collect()
}

/// The top-level column that is or holds a field, as it would be with that field changed.
fn changed(schema: &Schema, id: i32, change: &dyn Fn(&mut Field)) -> Option<Field> {
    fn visit(field: &mut Field, id: i32, change: &dyn Fn(&mut Field)) {
        if field.id == id {
            change(field);
        }
        field.field_type.children_mut().into_iter().for_each(|child| visit(child, id, change));
    }
    let mut column = Field::clone(schema.lineage(id).first()?);
    visit(&mut column, id, change);
    Some(column)
}

/// Whether the writer would refuse a row's value for `column`. With `only_nulls`, no other value is looked at.
async fn has_misfit(
    planner: &Planner<'_>,
    table: &Table,
    branch: &str,
    column: &Field,
    only_nulls: bool,
) -> Result<bool> {
    let state = table.located().state(Some(Version::Ref(branch.to_owned())))?;
    let rows = provider(planner.engine.catalog.clone(), state, ReadOptions::default(), UTC)?;
    let scan = LogicalPlanBuilder::scan("t", provider_as_source(rows), None)?.project([ident(&column.name)])?;
    let plan = match only_nulls {
        true => scan.filter(ident(&column.name).is_null())?.limit(0, Some(1))?,
        false => scan,
    };
    let mut batches = select::start(planner.engine, planner.session, planner.state.clone(), &plan.build()?).await?;
    while let Some(batch) = batches.try_next().await? {
        if batch.columns().iter().any(|values| !values.is_empty() && conform(values, column).is_err()) {
            return Ok(true);
        }
    }
    Ok(false)
}
