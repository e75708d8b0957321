//! Reads a materialized view: its stored rows, with what has changed since they were computed.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use calve_catalog::{ErrorKind, Table, View};
use calve_iceberg::{Field, FormatVersion};
use calve_proto::store as pb;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::patch::Patch;
use super::query::{Derived, converted};
use crate::change::{FILE, POSITION};
use crate::diff::weighted::{fresh_name, project, union};
use crate::diff::{held, weighted};
use crate::query::Planner;
use crate::session::UTC;
use crate::table::ReadOptions;
use crate::{Error, Result, change, present, stage, table};

/// Its query answers where the stored rows cannot be patched. That is also so within a transaction, whose reads must
/// be known, and within another derived table's query.
pub(crate) async fn read(
    planner: &Planner<'_>,
    table: &Table,
    derivation: &pb::Derivation,
) -> Result<Arc<dyn TableProvider>> {
    let (path, state, name) =
        (table.path(), table.located().state(None)?, format!("materialized view {}", table.path()));
    let derived = Derived { id: &table.id, path: &path, derivation, columns: &state.schema };
    let owners = planner.view.as_owner_of(&table.id, &name, false).await?;
    let mut session = planner.session.clone();
    session.set_time_zone(&derivation.time_zone)?;
    let rows = async {
        let planner = &planner.in_zone_of(&session)?;
        if planner.heads().is_none() && !planner.session.principal.in_transaction() {
            match patched(planner, table, derived, owners.clone()).await {
                Ok(Some(rows)) => return Ok(rows),
                Ok(None) => {}
                Err(error @ Error::Query(_)) => tracing::warn!(%error, name, "its query answers in place of its rows"),
                Err(error) => return Err(error),
            }
        }
        let plan = derived.unbound(planner, owners.clone(), planner.heads()).await?.plan;
        derived.exact_columns(&planner.analyzed(plan.clone())?)?;
        let stored = |(value, field): (Expr, &Field)| converted(value, field).map(|it| it.alias(&field.name));
        let values: Vec<_> =
            weighted::columns(&plan).into_iter().zip(state.schema.fields()).map(stored).try_collect()?;
        project(plan, values)
    };
    let rows = rows.await.map_err(|error| {
        if error.kind() == ErrorKind::Unavailable {
            error
        } else {
            Error::Within { name: name.clone(), source: error.into() }
        }
    })?;
    table::in_zone(
        Arc::new(ViewTable::new(rows, None)),
        &format!("{}#rows", state.name),
        planner.session.time_zone(),
        None,
    )
}

async fn patched(
    planner: &Planner<'_>,
    table: &Table,
    derived: Derived<'_>,
    owners: View,
) -> Result<Option<LogicalPlan>> {
    let state = table.located().state(None)?;
    let scan = |options: ReadOptions| {
        let options = ReadOptions { trace: planner.view.trace().clone(), ..options };
        let provider = table::provider(Arc::clone(&planner.engine.catalog), state.clone(), options, UTC)?;
        Ok::<_, Error>(
            LogicalPlanBuilder::scan(
                TableReference::bare(fresh_name(&state.name)),
                provider_as_source(provider),
                None,
            )?
            .build()?,
        )
    };
    let (query, stored) =
        (derived.plan(planner, owners, Arc::default()).await?, planner.view.marked(&table.id, "").await?.record);
    if planner.only_describes() || query.is_met_by(&stored) {
        return scan(ReadOptions::default()).map(Some);
    }
    let (Ok(earlier), None) = (query.earlier(&stored), &query.full_reason) else { return Ok(None) };
    let placed = scan(ReadOptions { hidden: change::hidden_columns(FormatVersion::V2), ..ReadOptions::default() })?;
    let Patch { leaving, expected, coming } = Patch::of(planner, &query, earlier, placed).await?;

    let (mut without, mut count) = (HashMap::<String, RoaringTreemap>::new(), 0);
    if let Some(leaving) = leaving {
        let Some(rows) = held::collect(planner, &project(leaving, [ident(FILE), ident(POSITION)])?).await? else {
            return Ok(None);
        };
        for (file, position) in
            rows.column(0).as_string_view().iter().flatten().zip(rows.column(1).as_primitive::<Int64Type>().values())
        {
            count += u64::from(without.entry(file.to_owned()).or_default().insert(position.unsigned_abs()));
        }
    }
    if expected.is_some_and(|expected| expected != count) {
        return Ok(None);
    }
    let mut parts = vec![scan(ReadOptions { without: Arc::new(without), ..ReadOptions::default() })?];
    if let Some(coming) = coming {
        let Some(rows) = held::collect(planner, &coming).await? else { return Ok(None) };
        // As the writer would have stored them, and a scan then give them.
        let schema = stage::query::schema(state.schema.fields())?;
        let column = |(values, field)| Ok::<_, Error>(calve_iceberg::arrow::conform(values, field)?);
        let columns: Vec<_> = rows.columns().iter().zip(state.schema.fields()).map(column).try_collect()?;
        let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect_vec();
        let rows = present(
            &RecordBatch::try_from_iter(columns.into_iter().map(|it| ("", it)))?,
            &Arc::new(arrow::datatypes::Schema::new(fields)),
        )?;
        parts.push(held::plan(&rows, parts[0].schema())?);
    }
    union(parts)
}
