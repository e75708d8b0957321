//! `DELETE`, `UPDATE`, `MERGE` and `TRUNCATE`.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use calve_catalog::{Commit, Committed, ObjectPath, Privileges, TableChange, Token};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast::Query;
use futures::future::BoxFuture;

use super::clauses::{Clauses, Effect};
use super::each::{Step, each_row};
use super::{Changing, DELETION, Operation, Repeats, deletion};
use crate::error::plural;
use crate::load::LOADS;
use crate::parse::{Action, Change, Rows};
use crate::query::{Bound, Planner, parameter_schema};
use crate::run::{Attempt, Reads, Writing};
use crate::{Engine, Error, Outcome, Result, Session};

/// How many rows a statement has changed.
#[derive(Debug, Default, Clone, Copy)]
pub struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

fn operation(change: &Change) -> Operation {
    match (&change.rows, change.clauses.first().map(|clause| &clause.action)) {
        (Rows::Merge { .. }, _) => Operation::Merge,
        (_, Some(Action::Delete)) => Operation::Delete,
        _ => Operation::Update,
    }
}

fn privileges(change: &Change) -> Privileges {
    let of = |action: &Action| match action {
        Action::Delete if change.truncates => Privileges::TRUNCATE,
        Action::Delete => Privileges::DELETE,
        Action::Update(_) | Action::UpdateAll => Privileges::UPDATE,
        Action::Insert(..) | Action::InsertAll | Action::InsertDefaults => Privileges::INSERT,
        Action::Nothing => Privileges::empty(),
    };
    let needed: Privileges = change.clauses.iter().map(|clause| of(&clause.action)).collect();
    // A MERGE that only inserts could otherwise ask of any row whether it is there.
    if needed.difference(Privileges::INSERT).is_empty() { needed | Privileges::SELECT } else { needed }
}

/// The rows that a change applies to.
pub(crate) async fn query(
    planner: &Planner<'_>,
    change: &Change,
    parameters: Option<(&RecordBatch, usize)>,
) -> Result<LogicalPlan> {
    Ok(planner.plan(&bind(planner, change).await?.1.bound, parameters)?.plan)
}

async fn bind<'a>(planner: &'a Planner<'a>, change: &Change) -> Result<(Changing<'a>, Clauses)> {
    let table = planner.view.writable_table(&planner.session.table(&change.table)?, privileges(change)).await?;
    let branch = planner.session.writable_branch(&table)?.to_owned();
    let changing = Changing::new(planner, table, &branch, operation(change))?;
    let clauses = Clauses::bind(&changing, change).await?;
    Ok((changing, clauses))
}

pub(crate) fn parameters<'a>(
    engine: &'a Engine,
    session: &'a Session,
    change: &'a Change,
    count: usize,
) -> BoxFuture<'a, Result<SchemaRef>> {
    Box::pin(async move {
        if count == 0 {
            return Ok(parameter_schema(Vec::new()));
        }
        let planner = Planner::new(engine, session).await?;
        let (_, mut clauses) = bind(&planner, change).await?;
        let suggested = planner.parameter_types(&clauses.bound, count)?.into_iter().enumerate();
        Ok(parameter_schema(suggested.map(|(index, field)| clauses.parameters.remove(&index).or(field)).collect()))
    })
}

pub(crate) fn run<'a>(
    engine: &'a Engine,
    session: &'a Session,
    change: &'a Change,
    parameters: Option<&'a RecordBatch>,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        let path = session.table(&change.table)?;
        let for_row = |session, row| -> BoxFuture<'a, _> {
            Box::pin(async move { once(engine, &session, change, Some(&row)).await })
        };
        let attempt = || -> BoxFuture<'_, _> {
            match parameters {
                Some(rows) if rows.num_rows() != 1 => Box::pin(each_row(engine, session, rows, &for_row)),
                _ => Box::pin(async move { Ok(once(engine, session, change, parameters).await?.0) }),
            }
        };
        match engine.until_committed(session, &path, &attempt).await {
            Err(Error::Catalog(calve_catalog::Error::NotFound(ObjectPath::Table(_)))) if change.if_exists => {
                Ok(Outcome::done(format!("table {path} does not exist; nothing was changed")))
            }
            counts => Ok(counts?.outcome(operation(change))),
        }
    })
}

async fn once(engine: &Engine, session: &Session, change: &Change, parameters: Option<&RecordBatch>) -> Result<Step> {
    let planner = Planner::new(engine, session).await?;
    let (mut changing, clauses) = bind(&planner, change).await?;
    hold_streams(&planner).await?;
    if change.truncates
        && changing.branch == calve_iceberg::MAIN_BRANCH
        && let Some(mark) = planner.view.ledger(&changing.table.id, LOADS).await?.cleared()
    {
        Reads::of(planner.state.config())?.consume(mark);
    }
    let (query, mut counts) = (planner.plan(&clauses.bound, parameters.map(|row| (row, 0)))?.plan, Counts::default());
    if changing.operation == Operation::Delete {
        counts.deleted += changing.delete(query).await?;
    } else if clauses.effects().next().is_some() {
        let (rows, actions) = clauses.plan(&changing, query)?;
        for (effect, rows) in clauses.effects().zip(changing.run(&rows, actions, Repeats::Fail).await?) {
            *match effect {
                Effect::Insert => &mut counts.inserted,
                Effect::Update => &mut counts.updated,
                Effect::Delete | Effect::Nothing => &mut counts.deleted,
            } += rows;
        }
    }
    commit(&planner, changing.finish().await?).await.map(|committed| (counts, committed))
}

/// A change of no rows makes no snapshot, and since it only read, it cannot conflict. It still consumes its streams.
pub(crate) async fn commit(planner: &Planner<'_>, change: TableChange) -> Result<Option<Committed>> {
    if change.branch != calve_iceberg::MAIN_BRANCH && !Reads::of(planner.state.config())?.consumed().is_empty() {
        return Err(Error::unsupported("consuming a stream into a branch, which main would then miss,"));
    } else if !change.has_files() {
        return commit_marks(planner).await.map(|()| None);
    }
    commit_consuming(planner, vec![change]).await.map(Some)
}

pub(crate) async fn commit_marks(planner: &Planner<'_>) -> Result<()> {
    if !Reads::of(planner.state.config())?.consumed().is_empty() {
        commit_consuming(planner, Vec::new()).await?;
    }
    Ok(())
}

pub(crate) async fn commit_consuming(planner: &Planner<'_>, changes: Vec<TableChange>) -> Result<Committed> {
    let commit =
        Commit { marks: Reads::of(planner.state.config())?.consumed(), ..Commit::new(Token::random(), changes) };
    Ok(planner.engine.catalog.commit(&planner.session.principal, commit).await?)
}

/// Binds the source of a write. The snapshots up to which it reads any streams are kept until it commits.
pub(crate) async fn bind_source(planner: &Planner<'_>, query: &Query) -> Result<Bound> {
    let bound = planner.bind(query).await?;
    hold_streams(planner).await.map(|()| bound)
}

async fn hold_streams(planner: &Planner<'_>) -> Result<()> {
    for mark in Reads::of(planner.state.config())?.consumed() {
        planner.engine.catalog.hold_ahead(&mark).await?;
    }
    Ok(())
}

/// The plan that finds the rows and writes the new ones. Only the source's keys are read for it.
pub(crate) async fn plan(
    planner: &Planner<'_>,
    attempt: &Attempt<'_>,
    change: &Change,
    parameters: Option<(&RecordBatch, usize)>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (changing, clauses) = bind(planner, change).await?;
    let query = planner.plan(&clauses.bound, parameters)?.plan;
    let ((rows, actions), repeats) = match changing.operation {
        Operation::Delete => ((deletion(query)?, vec![DELETION]), Repeats::CountOnce),
        _ => (clauses.plan(&changing, query)?, Repeats::Fail),
    };
    let rows = changing.prepare(attempt, &rows, repeats).await?.rows;
    Ok(Writing::of_change(attempt, rows, changing.layout()?, actions.into())?.plan)
}

impl Counts {
    pub fn total(self) -> u64 {
        self.inserted + self.updated + self.deleted
    }

    fn outcome(self, operation: Operation) -> Outcome {
        let verb = match operation {
            Operation::Merge => return Outcome::Merged(self),
            Operation::Update => "updated",
            Operation::Delete => "deleted",
        };
        Outcome::Done { message: rows_that_were(self.total(), verb), rows: Some(self.total()) }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [(self.inserted, "inserted"), (self.updated, "updated"), (self.deleted, "deleted")];
        f.write_str(&all.map(|(rows, verb)| rows_that_were(rows, verb)).join(", "))
    }
}

pub(crate) fn rows_that_were(rows: u64, verb: &str) -> String {
    format!("{rows} {} {verb}", plural(rows, "row", "rows"))
}
