//! `ANALYZE`, which sketches a table's columns, and `SHOW STATS`.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use calve_catalog::{Commit, Ident, Privileges, ScanFilter, Table, TablePath, TableState, Token, View};
use calve_iceberg::{Datum, Field, MAIN_BRANCH, Sketch, Snapshot, Version};
use calve_worker::functions::theta_sketch;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident};
use futures::TryStreamExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::listing::Listing;
use super::select;
use crate::change::Waits;
use crate::outcome::{counted, unchanged};
use crate::parse::{Analyze, Name, type_text};
use crate::query::Planner;
use crate::session::UTC;
use crate::table::{self, Estimates, ReadOptions};
use crate::{Engine, Error, Outcome, Result, Session};

pub(crate) fn run<'a>(
    engine: &'a Engine,
    session: &'a Session,
    analyze: &'a Analyze,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        let (planner, path) = (Planner::new(engine, session).await?, session.table(&analyze.table)?);
        let table = planner.view.writable_table(&path, Privileges::DATA).await?;
        let state = unrestricted(&planner, &table, "ANALYZE").await?;
        let columns = chosen(&state, analyze.columns.as_deref())?;
        if !analyze_columns(&planner, &table, &state, &columns).await? {
            return Ok(Outcome::done(unchanged(format!("table {} has nothing to analyze", state.name))));
        }
        Ok(Outcome::done(format!("{} of table {} analyzed", counted(columns.len(), "column"), state.name)))
    })
}

/// Says whether there was anything to sketch.
pub(crate) async fn analyze_columns(
    planner: &Planner<'_>,
    table: &Table,
    state: &TableState,
    columns: &[&Field],
) -> Result<bool> {
    let Some(source) = state.snapshot.as_ref().filter(|_| !columns.is_empty()) else { return Ok(false) };
    let (Planner { engine, session, .. }, path) = (planner, &table.path());
    let analyzed = Analyzed { path, table, source, sketches: &sketch(planner, state, columns).await? };
    engine
        .redo(session, std::slice::from_ref(path), Waits::AfterLosing, &|| Box::pin(analyzed.commit(engine, session)))
        .await
        .map(|()| true)
}

/// The table as the session reads it, unless a policy hides some of what its statistics tell.
pub(crate) async fn unrestricted(planner: &Planner<'_>, table: &Table, statement: &str) -> Result<TableState> {
    if planner.is_restricted(table).await? {
        let reason = format!("restricts this user, and {statement} would get around it");
        return Err(Error::Restricted(format!("a policy of table {} {reason}", table.path())));
    }
    let is_pinned = table.external.as_ref().is_some_and(|external| external.snapshot_id.is_some());
    let branch = Some(planner.session.branch(&table.metadata)).filter(|name| *name != MAIN_BRANCH && !is_pinned);
    Ok(table.located().state(branch.map(|name| Version::Ref(name.to_owned())))?)
}

pub(crate) fn can_be_sketched(field: &Field) -> bool {
    field.field_type.as_primitive().is_some_and(Sketch::takes)
}

fn chosen<'a>(table: &'a TableState, names: Option<&[Ident]>) -> Result<Vec<&'a Field>> {
    let fields = table.schema.fields();
    let Some(names) = names else { return Ok(fields.iter().filter(|field| can_be_sketched(field)).collect()) };
    let find = |name: &Ident| {
        let exact = fields.iter().find(|field| field.name == name.value);
        match name.pick(fields, |field| &field.name)?.or(exact) {
            None => Err(Error::NoColumn { table: table.name.clone(), column: name.to_string() }),
            Some(field) if can_be_sketched(field) => Ok(field),
            Some(field) => {
                Err(Error::Unsupported(format!("ANALYZE of column {name}, of type {},", type_text(&field.field_type))))
            }
        }
    };
    let columns: Vec<_> = names.iter().map(find).try_collect()?;
    match columns.iter().map(|field| &field.name).duplicates().next() {
        Some(name) => Err(Error::Repeated(format!("column {}", Ident::exact(name)))),
        None => Ok(columns),
    }
}

/// Each column's id and sketch, from one scan.
async fn sketch(planner: &Planner<'_>, table: &TableState, columns: &[&Field]) -> Result<Vec<(i32, Vec<u8>)>> {
    let options = ReadOptions { trace: planner.view.trace().clone(), ..ReadOptions::default() };
    let rows = table::provider(Arc::clone(&planner.engine.catalog), table.clone(), options, UTC)?;
    let calls = columns.iter().map(|field| theta_sketch().call(vec![ident(&field.name)]).alias(field.id.to_string()));
    let plan =
        LogicalPlanBuilder::scan("t", provider_as_source(rows), None)?.aggregate(None::<Expr>, calls)?.build()?;
    let batches = select::start(planner.engine, planner.session, planner.state.clone(), &plan).await?;
    let batches: Vec<RecordBatch> = batches.try_collect().await?;
    let sketches = batches.iter().flat_map(RecordBatch::columns).flat_map(|column| column.as_binary::<i32>()).flatten();
    Ok(columns.iter().zip(sketches).map(|(field, sketch)| (field.id, sketch.to_vec())).collect())
}

struct Analyzed<'a> {
    path: &'a TablePath,
    table: &'a Table,
    source: &'a Snapshot,
    sketches: &'a [(i32, Vec<u8>)],
}

impl Analyzed<'_> {
    /// A busy table may have lost the snapshot while it was scanned. The sketches then go to the branch's head.
    async fn commit(&self, engine: &Engine, session: &Session) -> Result<()> {
        let view = engine.catalog.view(&session.principal).await?;
        let table = view.writable_table(self.path, Privileges::DATA).await?;
        let (metadata, branch) = (&table.metadata, session.branch(&self.table.metadata));
        let kept = metadata.snapshot(self.source.snapshot_id).or(metadata.snapshot_of_ref(branch));
        let Some(snapshot) = kept.filter(|_| table.id == self.table.id) else {
            return Err(calve_catalog::Error::Dropped(calve_catalog::ObjectPath::Table(self.path.clone())).into());
        };
        let change = engine.catalog.write_statistics(&table, snapshot.snapshot_id, self.source, self.sketches).await?;
        engine.catalog.commit(&session.principal, Commit::new(Token::random(), vec![change])).await?;
        Ok(())
    }
}

/// Trino's columns: a row for each of the table's, and a last one with the count of rows.
pub(super) fn show<'a>(
    engine: &'a Engine,
    session: &'a Session,
    view: View,
    name: &'a Name,
) -> BoxFuture<'a, Result<RecordBatch>> {
    Box::pin(async move {
        let planner = Planner::at(engine, session, view, engine.state(session));
        let table = planner.view.table(&session.table(name)?).await?;
        let state = unrestricted(&planner, &table, "SHOW STATS").await?;
        let fields = table.located().projection(&state)?.unwrap_or_else(|| state.schema.fields().to_vec());
        let plan = engine.catalog.plan_scan(&state, ScanFilter::Unpruned).await?;
        let estimates = Estimates::new(&plan.files, &state);
        let mut columns = Vec::new();
        for field in &fields {
            columns.push(Some((field, estimates.column(field))));
            // Each column is a pass over all files.
            tokio::task::yield_now().await;
        }
        columns.push(None);

        let number = |count: Option<usize>| count?.try_into().ok();
        let text = |field: &Field, bound: Option<&Datum>| Some(bound?.to_text(field.field_type.as_primitive()?));
        let rows = estimates.rows;
        Listing::of(&columns)
            .maybe_text("column_name", |it| Some(&it.as_ref()?.0.name))
            .number("data_size", |it| number(it.as_ref()?.1.size))
            .number("distinct_values_count", |it| number(it.as_ref()?.1.distinct))
            .fraction("nulls_fraction", |it| Some(it.as_ref()?.1.nulls? as f64 / rows.max(1) as f64))
            .number("row_count", |it| number(it.is_none().then_some(rows)))
            .maybe_text("low_value", |it| it.as_ref().and_then(|(field, column)| text(field, column.lower.as_ref())))
            .maybe_text("high_value", |it| it.as_ref().and_then(|(field, column)| text(field, column.upper.as_ref())))
            .finish()
    })
}
