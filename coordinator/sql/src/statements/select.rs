//! Queries.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Query;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::query::{Planner, parameter_schema};
use crate::result::present;
use crate::run::Attempt;
use crate::{Engine, Result, Rows, Session};

/// The columns of the result, and of the parameters.
pub(crate) async fn describe(
    engine: &Engine,
    session: &Session,
    query: &Query,
    count: usize,
    parameters: Option<&RecordBatch>,
) -> Result<(SchemaRef, SchemaRef)> {
    let planner = Planner::new(engine, session).await?.describing();
    let bound = planner.bind(query).await?;
    let types = match parameters {
        Some(batch) => batch.schema().fields().iter().cloned().map(Some).collect(),
        None => planner.parameter_types(&bound, count)?,
    };
    Ok((planner.plan(&bound, parameters.map(|batch| (batch, 0)))?.schema, parameter_schema(types)))
}

pub(crate) async fn run(
    engine: &Arc<Engine>,
    session: &Session,
    query: &Query,
    parameters: Option<&RecordBatch>,
) -> Result<Rows> {
    let planner = Planner::new(engine, session).await?;
    let bound = planner.bind(query).await?;
    let first = planner.plan(&bound, parameters.map(|batch| (batch, 0)))?;
    let runs = parameters.map_or(1, RecordBatch::num_rows);
    let Planner { view, state, .. } = planner;
    let batches =
        if runs == 0 { stream::empty().boxed() } else { start(engine, session, state.clone(), &first.plan).await? };

    // The view lives as long as the rows do, so that the files of its snapshots are kept.
    let shared = Arc::new((Arc::clone(engine), session.clone(), view, state, bound, parameters.cloned()));
    let later = stream::iter(1..runs).then(move |row| {
        let shared = Arc::clone(&shared);
        async move {
            let (engine, session, view, state, bound, parameters) = shared.as_ref();
            let planner = Planner::at(engine, session, view.clone(), state.clone());
            let plan = planner.plan(bound, parameters.as_ref().map(|batch| (batch, row)))?.plan;
            start(engine, session, planner.state, &plan).await
        }
    });
    let schema = Arc::clone(&first.schema);
    let batches = batches.chain(later.try_flatten()).map(move |batch| present(&batch?, &schema));
    Ok(Rows { schema: first.schema, batches: batches.boxed() })
}

/// Waits for the first rows. Until then the query can be run again; after that a failure is the stream's.
pub(crate) async fn start(
    engine: &Engine,
    session: &Session,
    state: SessionState,
    plan: &LogicalPlan,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let mut attempt = Attempt::first(engine, session, state).await?;
    loop {
        let started = async {
            let mut batches = attempt.start(plan).await?;
            Ok(match batches.try_next().await? {
                Some(first) => stream::iter([Ok(first)]).chain(batches).boxed(),
                None => stream::empty().boxed(),
            })
        };
        match started.await {
            Ok(batches) => return Ok(batches),
            Err(error) => attempt = attempt.after(error).await?,
        }
    }
}
