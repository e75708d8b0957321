//! Queries whose results stay on the workers, for the client to fetch there. They are statements like any other until
//! the last part has been read.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use calve_catalog::{Trace, View};
use calve_proto::plan::delivery::{Kind as Report, Part};
use calve_worker::cluster::{Deliver, DeliverExec};
use datafusion::common::internal_datafusion_err;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::sql::sqlparser::ast::Query;
use datafusion_distributed::DistributedExec;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tracing::Instrument;

use crate::engine::{INTERFACE, without_panics};
use crate::parse::Kind;
use crate::query::{Planned, Planner};
use crate::run::Attempt;
use crate::{Engine, Error, Result, Session, Statement, Stop};

pub struct Delivery {
    pub schema: SchemaRef,
    /// A result that has an order has one.
    pub parts: Vec<Part>,
    /// Runs the query to its end, and puts that in the history. Dropping it cancels the query.
    pub running: BoxFuture<'static, ()>,
}

/// A query of which every part has its first rows.
struct Started {
    schema: SchemaRef,
    parts: Vec<Part>,
    reports: BoxStream<'static, Result<Report>>,
}

impl Engine {
    /// Starts a query, if the session fetches from the workers and this one runs there. Otherwise the caller runs it,
    /// scalar subqueries included, though planning has run those once.
    pub fn deliver<'a>(
        &'a self,
        session: &'a Session,
        statement: &'a Statement,
        parameters: Option<&'a RecordBatch>,
    ) -> BoxFuture<'a, Result<Option<Delivery>>> {
        Box::pin(async move {
            let parameters = parameters.filter(|batch| batch.num_columns() > 0);
            let runs_once =
                parameters.map_or((0, 1), |it| (it.num_columns(), it.num_rows())) == (statement.parameters, 1);
            let patience = session.direct_fetch().filter(|_| runs_once && self.workers.is_some());
            let (Kind::Query(query), Some(patience)) = (&*statement.kind, patience) else { return Ok(None) };

            let mut session = session.clone();
            let recording = self.catalog.start_recording(&mut session.principal, INTERFACE, &statement.text);
            let listed = self.running.enter(&session, &statement.text);
            let span = tracing::warn_span!(parent: None, "statement", query_id = listed.activity.id());
            let started = async {
                let attendance = self.attend(&session).await?;
                Ok(start(self, &session, query, parameters).await?.map(|started| (started, attendance)))
            };
            let ((Started { schema, parts, reports }, view), attendance) =
                match without_panics(started).instrument(span.clone()).await {
                    Ok(Some(started)) => started,
                    Ok(None) => {
                        recording.discard();
                        return Ok(None);
                    }
                    Err(error) => {
                        recording.fail(error.kind(), &error);
                        return Err(error);
                    }
                };
            let running = async move {
                // The view keeps the files of its snapshots.
                let _held = (view, attendance, listed);
                match follow(reports, patience, recording.trace()).await {
                    Ok(()) => recording.succeed(),
                    Err(error) => recording.fail(error.kind(), &error),
                }
            };
            Ok(Some(Delivery { schema, parts, running: Box::pin(running.instrument(span)) }))
        })
    }
}

async fn start(
    engine: &Engine,
    session: &Session,
    query: &Query,
    parameters: Option<&RecordBatch>,
) -> Result<Option<(Started, View)>> {
    let planner = Planner::new(engine, session).await?;
    let planned = planner.plan(&planner.bind(query).await?, parameters.map(|batch| (batch, 0)))?;
    let mut attempt = Attempt::first(engine, session, planner.state).await?;
    loop {
        match try_to_start(&attempt, &planned).await {
            Ok(started) => return Ok(started.map(|started| (started, planner.view))),
            Err(error) => attempt = attempt.after(error).await?,
        }
    }
}

async fn try_to_start(attempt: &Attempt<'_>, planned: &Planned) -> Result<Option<Started>> {
    let schema = Arc::clone(&planned.schema);
    let delivering =
        DeliverExec::new(attempt.physical(&planned.plan).await?, Deliver { promised: Arc::clone(&schema) });
    // A stage ends beneath this node, so the delivery runs in each of the last stage's tasks.
    let placed = attempt.place(Arc::new(CoalescePartitionsExec::new(Arc::new(delivering)))).await?;
    if !placed.plan.is::<DistributedExec>() {
        return Ok(None);
    }
    let each =
        |batch: Result<RecordBatch>| Ok::<_, Error>(stream::iter(DeliverExec::reports(&batch?)?).map(Ok::<_, Error>));
    let mut reports = placed.start().await?.map(each).try_flatten().boxed();
    let (mut parts, mut early) = (Vec::<Part>::new(), 0);
    while parts.first().is_none_or(|first| parts.len() < first.parts as usize) {
        match reports.try_next().await? {
            Some(Report::Ready(part)) => parts.push(part),
            Some(Report::Rows(rows)) => early += rows,
            _ => return Err(internal_datafusion_err!("a query ended before all of its parts were ready").into()),
        }
    }
    Ok(Some(Started { schema, parts, reports: stream::iter([Ok(Report::Rows(early))]).chain(reports).boxed() }))
}

async fn follow(mut reports: BoxStream<'static, Result<Report>>, patience: Duration, trace: &Trace) -> Result<()> {
    loop {
        match tokio::time::timeout(patience, reports.try_next())
            .await
            .map_err(|_| Error::Unread(patience.as_secs()))??
        {
            Some(Report::Rows(rows)) => trace.note_rows(rows),
            Some(Report::Left(_)) => return Err(Error::Stopped(Stop::Cancelled)),
            Some(Report::Ready(_)) => return Err(internal_datafusion_err!("a result has a part too many").into()),
            None => return Ok(()),
        }
    }
}
