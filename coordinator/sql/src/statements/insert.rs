//! `INSERT` and `INSERT OVERWRITE`: rows go through the writer, and the files are committed once.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use calve_catalog::{Privileges, TableChange, TablePath, Target};
use calve_iceberg::DataFile;
use calve_iceberg::arrow::sql_field;
use calve_worker::write::Layout;
use datafusion::sql::sqlparser::ast::{self, Value};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::assignment::Assignment;
use super::values;
use crate::change::each::{Step, each_row};
use crate::change::statement::{self, rows_that_were};
use crate::change::{Changing, Operation, Waits};
use crate::parse::Insert;
use crate::query::{Bound, Planner, parameter_index, parameter_schema};
use crate::run::{Input, write};
use crate::{Counts, Engine, Load, Outcome, Replace, Result, Session};

pub(crate) async fn parameters(engine: &Engine, session: &Session, insert: &Insert, count: usize) -> Result<SchemaRef> {
    if count == 0 {
        return Ok(parameter_schema(Vec::new()));
    }
    let planner = Planner::new(engine, session).await?;
    let target =
        Target::Existing(planner.view.writable_table(&session.table(&insert.table)?, Privileges::INSERT).await?);
    let Some(source) = &insert.source else { return Ok(parameter_schema(Vec::new())) };
    let Some(rows) = values::rows_of(source) else {
        return Ok(parameter_schema(planner.parameter_types(&planner.bind(source).await?, count)?));
    };
    let (assignment, mut types) = (Assignment::of(&target, &insert.columns)?, vec![None; count]);
    for row in rows {
        for (field, position) in &assignment.fields {
            if let Some(ast::Expr::Value(value)) = position.and_then(|position| row.get(position))
                && let Value::Placeholder(id) = &value.value
                && let Some(slot) = parameter_index(id).and_then(|index| types.get_mut(index))
            {
                *slot = Some(Arc::new(sql_field(field)?));
            }
        }
    }
    Ok(parameter_schema(types))
}

pub(crate) async fn run(
    engine: &Engine,
    session: &Session,
    insert: &Insert,
    parameters: Option<&RecordBatch>,
) -> Result<Outcome> {
    let (path, overwrites) = (session.table(&insert.table)?, insert.replace != Replace::Nothing);
    let in_turn = match parameters.filter(|rows| rows.num_rows() > 1 && !overwrites) {
        Some(rows) if reads_own_table(engine, session, insert, &path).await? => Some(rows),
        _ => None,
    };
    let path = &path;
    let for_row = |session, row| -> BoxFuture<'_, _> {
        Box::pin(async move { once(engine, &session, insert, path, Some(&row)).await })
    };
    let attempt = || -> BoxFuture<'_, _> {
        match in_turn {
            Some(rows) => Box::pin(each_row(engine, session, rows, &for_row)),
            None => Box::pin(async move { Ok(once(engine, session, insert, path, parameters).await?.0) }),
        }
    };
    let waits = if overwrites { Waits::WhileOthersDo } else { Waits::AfterLosing };
    let Counts { inserted, deleted, .. } = engine.redo(session, std::slice::from_ref(path), waits, &attempt).await?;
    let counts = [Some(rows_that_were(inserted, "inserted")), overwrites.then(|| rows_that_were(deleted, "deleted"))];
    Ok(Outcome::Done { message: counts.into_iter().flatten().join(", "), rows: Some(inserted) })
}

/// What it inserts for one row of parameters may then depend on what it has inserted for those before.
async fn reads_own_table(engine: &Engine, session: &Session, insert: &Insert, path: &TablePath) -> Result<bool> {
    let Some(source) = &insert.source else { return Ok(false) };
    let planner = Planner::new(engine, session).await?;
    let own = planner.view.table_info(path).await?.id;
    Ok(planner.bind(source).await?.tables().iter().any(|table| table.id == own))
}

async fn once(
    engine: &Engine,
    session: &Session,
    insert: &Insert,
    path: &TablePath,
    parameters: Option<&RecordBatch>,
) -> Result<Step> {
    let planner = Planner::new(engine, session).await?;
    let table = planner.view.writable_table(path, insert.replace.privileges()).await?;
    let (branch, target) = (session.writable_branch(&table)?.to_owned(), Target::Existing(table.clone()));
    let assignment = Assignment::of(&target, &insert.columns)?;
    let files = match &insert.source {
        Some(source) => {
            write_rows(&planner, &statement::bind_source(&planner, source).await?, &assignment, &target, parameters)
                .await?
        }
        None => write_input(&planner, &target, Input::Values(values::defaults(&target)?)).await?,
    };
    let inserted = files.iter().map(|file| file.record_count as u64).sum();
    if insert.replace == Replace::Partitions && !files.is_empty() {
        let mut load = Load::new(session, target, Some(&branch), Replace::Partitions)?;
        load.files = files;
        let (change, deleted) = load.change(&planner, Some(table)).await?;
        return Ok((Counts { inserted, updated: 0, deleted }, statement::commit(&planner, change).await?));
    }
    let mut changing = Changing::new(&planner, table, &branch, Operation::Merge)?;
    changing.add(files);
    let deleted = if insert.replace == Replace::All { changing.delete_all().await? } else { 0 };
    Ok((Counts { inserted, updated: 0, deleted }, statement::commit(&planner, changing.finish().await?).await?))
}

pub(crate) async fn write_input(planner: &Planner<'_>, target: &Target, input: Input) -> Result<Vec<DataFile>> {
    let layout = Layout::of(target.metadata(), target.write_properties())?;
    write(planner.engine, planner.session, planner.state.clone(), &layout, &input, &|_| ()).await
}

pub(super) async fn write_rows(
    planner: &Planner<'_>,
    source: &Bound,
    assignment: &Assignment<'_>,
    target: &Target,
    parameters: Option<&RecordBatch>,
) -> Result<Vec<DataFile>> {
    let write = |input| write_input(planner, target, input);
    if let Some(rows) = values::rows_of(&source.query).map(Vec::from_iter) {
        return write(Input::Values(values::evaluate(planner, source, rows, assignment, parameters).await?)).await;
    }
    let mut files = Vec::new();
    for row in 0..parameters.map_or(1, RecordBatch::num_rows) {
        let query = planner.plan(source, parameters.map(|batch| (batch, row)))?.plan;
        files.extend(write(Input::Query(Box::new(assignment.project(planner, query)?))).await?);
    }
    Ok(files)
}

/// Returns the number of rows that the files hold.
pub(super) async fn commit(planner: &Planner<'_>, target: Target, files: Vec<DataFile>) -> Result<u64> {
    let committed = statement::commit_consuming(planner, vec![TableChange::append(target, files)]).await?;
    Ok(committed.tables.iter().map(|table| table.added_rows).sum())
}
