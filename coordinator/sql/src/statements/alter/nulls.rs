//! Shows that no row has a null in a field that is to be required.

use arrow::array::Array;
use calve_catalog::{Table, TableChange};
use calve_iceberg::arrow::conform;
use calve_iceberg::{Field, Predicate, RefKind, Schema, Version};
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
pub(super) async fn rule_out(
    planner: &Planner<'_>,
    table: &Table,
    schema: &Schema,
    required: &[i32],
    change: &mut TableChange,
) -> Result<()> {
    // Only for a top-level column does a file's count of nulls tell a null field from a null or empty parent.
    let suspect = |id: &i32| if schema.lineage(*id).len() == 1 { Predicate::IsNull(*id) } else { Predicate::True };
    change.read = Some(Predicate::or(required.iter().map(suspect)));
    for (branch, _) in table.metadata.refs().iter().filter(|(_, head)| head.kind == RefKind::Branch) {
        for id in required {
            if let Some(column) = with_required(table.metadata.current_schema(), *id)
                && has_null(planner, table, branch, &column, column.id == *id).await?
            {
                let column = schema.name_by_id(*id).unwrap_or_default();
                return Err(Error::HasNulls { column, branch: branch.clone() });
            }
        }
    }
    Ok(())
}

/// The top-level column that is or holds a field, as it would be with that field required.
fn with_required(schema: &Schema, id: i32) -> Option<Field> {
    fn require(field: &mut Field, id: i32) {
        field.required |= field.id == id;
        field.field_type.children_mut().into_iter().for_each(|child| require(child, id));
    }
    let mut column = Field::clone(schema.lineage(id).first()?);
    require(&mut column, id);
    Some(column)
}

async fn has_null(planner: &Planner<'_>, table: &Table, branch: &str, column: &Field, whole: bool) -> Result<bool> {
    let state = table.located().state(Some(Version::Ref(branch.to_owned())))?;
    let rows = provider(planner.engine.catalog.clone(), state, ReadOptions::default(), UTC)?;
    let scan = LogicalPlanBuilder::scan("t", provider_as_source(rows), None)?.project([ident(&column.name)])?;
    let plan = match whole {
        true => scan.filter(ident(&column.name).is_null())?.limit(0, Some(1))?,
        false => scan,
    };
    let mut batches = select::start(planner.engine, planner.session, planner.state.clone(), &plan.build()?).await?;
    while let Some(batch) = batches.try_next().await? {
        // The values have the column's own type, so a null is all that the writer's check can find wrong.
        if batch.columns().iter().any(|values| !values.is_empty() && conform(values, column).is_err()) {
            return Ok(true);
        }
    }
    Ok(false)
}
