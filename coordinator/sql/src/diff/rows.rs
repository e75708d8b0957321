//! The rows that a stream or a `CHANGES` clause shows: the table's columns, and what happened to each row.

use std::sync::Arc;

use arrow::datatypes::DataType;
use calve_catalog::{ScanPlan, TableState, Trace};
use calve_iceberg::{Field, FormatVersion, PrimitiveType, reserved};
use calve_proto::store::stream::Mode;
use datafusion::catalog::TableProvider;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlanBuilder, cast, ident, lit, when};
use itertools::Itertools;

use super::sides::Side;
use super::weighted::{self, WEIGHT, digest, filter, fresh_name, netted, project, union, with_sum};
use crate::query::{Planner, Shield};
use crate::session::UTC;
use crate::table::ReadOptions;
use crate::{Error, Result, table};

const ROW_ID: &str = "$row_id";
const ID: &str = "$id";
const STEP: &str = "$step";

pub(crate) fn metadata_columns() -> [Field; 3] {
    let columns = [
        ("metadata$action", PrimitiveType::String),
        ("metadata$isupdate", PrimitiveType::Boolean),
        ("metadata$row_id", PrimitiveType::String),
    ];
    columns.map(|(name, of_type)| Field::new(0, name, of_type, false))
}

/// Policies come before the netting, so a change that they hide does not show at all.
pub(crate) fn provider(
    planner: &Planner<'_>,
    after: &TableState,
    mut sides: Vec<Side>,
    mode: Mode,
    shield: Option<&Shield>,
) -> Result<Arc<dyn TableProvider>> {
    if sides.is_empty() {
        let chosen = Arc::new(ScanPlan::default().into());
        sides.push(Side { state: after.clone(), chosen, weight: 1, step: 0 });
    }
    let (schema, mut files) = (&after.schema, sides.iter().flat_map(|side| &side.chosen.plan.files));
    let has_lineage = after.metadata.format_version() >= FormatVersion::V3
        && shield.is_none()
        && files.all(|it| it.file().first_row_id.is_some());
    let own = schema.fields().iter().map(|field| ident(&field.name)).collect_vec();
    let key = schema
        .identifier_field_ids()
        .iter()
        .map(|id| schema.fields().iter().find(|field| field.id == *id).map(|it| ident(&it.name)));
    let key = key.collect::<Option<Vec<_>>>().filter(|key| !key.is_empty());
    let hex = |values| {
        datafusion::functions::encoding::encode().call(vec![cast(digest(values), DataType::Binary), lit("hex")])
    };
    let id = if has_lineage { Some(ident(ROW_ID)) } else { key.map(hex) };

    let side = |side: &Side| {
        let hidden =
            Vec::from_iter(has_lineage.then(|| Field::new(reserved::ROW_ID, ROW_ID, PrimitiveType::Long, false)));
        let trace = if shield.is_some() { Trace::default() } else { planner.view.trace().clone() };
        let options = ReadOptions { hidden, chosen: Some(Arc::clone(&side.chosen)), trace, ..ReadOptions::default() };
        let mut stored = table::provider(Arc::clone(&planner.engine.catalog), side.state.clone(), options, UTC)?;
        stored = table::in_zone(stored, &fresh_name(&after.name), planner.session.time_zone(), None)?;
        if let Some(shield) = shield {
            stored = shield.cover(stored, &fresh_name(&after.name), None)?;
        }
        let rows =
            LogicalPlanBuilder::scan(TableReference::bare(fresh_name(&after.name)), provider_as_source(stored), None)?;
        let id = id.clone().unwrap_or(lit(ScalarValue::Int64(None))).alias(ID);
        let own = schema.fields().iter().map(|field| ident(&field.name).alias(&field.name));
        Ok::<_, Error>(
            rows.project(own.chain([id, lit(side.step).alias(STEP), lit(side.weight).alias(WEIGHT)]))?.build()?,
        )
    };
    let mut rows =
        union(sides.iter().map(side).try_collect()?)?.ok_or_else(|| Error::unsupported("changes without a table"))?;
    let mut is_update = lit(false);
    if !sides.iter().map(|side| side.weight).all_equal() {
        rows = netted(planner, rows)?;
        if id.is_some() && mode != Mode::InsertOnly {
            let keyed = weighted::columns(&rows)
                .into_iter()
                .chain([digest(vec![ident(ID), ident(STEP)]).alias("$key")])
                .collect_vec();
            rows = with_sum(planner, project(rows, keyed)?, vec![ident("$key")], "$pair")?;
            is_update = ident("$pair").eq(lit(0_i64));
        }
    }
    let has_come = ident(WEIGHT).gt(lit(0_i64));
    if mode != Mode::Default {
        rows = filter(rows, has_come.clone().and(!std::mem::replace(&mut is_update, lit(false))))?;
    }
    let action = when(has_come, lit("INSERT")).otherwise(lit("DELETE"))?;
    let row_id = if id.is_some() { ident(ID) } else { hex(own.clone()) };
    let about = [cast(action, DataType::Utf8View), is_update, cast(row_id, DataType::Utf8View)];
    let about = about.into_iter().zip(metadata_columns()).map(|(value, column)| value.alias(column.name));
    Ok(Arc::new(ViewTable::new(project(rows, own.into_iter().chain(about))?, None)))
}
