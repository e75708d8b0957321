//! What an operator asks of a server: its workers, statements and jobs, and that one of those should stop.

use arrow::array::RecordBatch;
use calve_catalog::{Principal, Privileges, View};
use calve_proto::store::RunningStatement;
use calve_proto::v1::{Job, JobState};
use futures::future::BoxFuture;
use itertools::Itertools;

use super::listing::Listing;
use crate::parse::Cancel;
use crate::{Engine, Error, Outcome, Result, Session};

/// The ingest jobs, which are run above this crate. Both calls authorize the principal themselves.
pub trait JobDesk: Send + Sync {
    /// Newest first.
    fn recent<'a>(&'a self, principal: &'a Principal) -> BoxFuture<'a, Result<Vec<Job>>>;

    /// The job as it is afterwards.
    fn cancel<'a>(&'a self, principal: &'a Principal, id: &'a str) -> BoxFuture<'a, Result<Job>>;
}

pub(super) async fn workers(engine: &Engine, view: &View, wanted: impl Fn(&str) -> bool) -> Result<RecordBatch> {
    view.authorize(Privileges::MONITOR).await?;
    let workers = match &engine.workers {
        Some(directory) => directory.current_members().await?,
        None => Vec::new(),
    };
    Listing::of(&workers.into_iter().filter(|worker| wanted(&worker.address)).collect_vec())
        .text("id", |worker| &worker.id)
        .text("address", |worker| &worker.address)
        .number("threads", |worker| worker.threads.try_into().ok())
        .text("version", |worker| &worker.version)
        .text("state", |worker| if worker.is_compatible() { "ready" } else { "incompatible" })
        .finish()
}

/// Without the one that asks.
pub(crate) async fn running(engine: &Engine, view: &View, session: &Session) -> Result<Vec<RunningStatement>> {
    let (sees_all, asking) = (view.monitors_account().await?, view.trace().id());
    let mut statements = engine.running.list().await?;
    statements.retain(|it| (sees_all || it.user == session.principal.name()) && it.id != asking);
    Ok(statements)
}

pub(super) async fn queries(
    engine: &Engine,
    view: &View,
    session: &Session,
    wanted: impl Fn(&str) -> bool,
) -> Result<RecordBatch> {
    let (mut statements, now_ms) = (running(engine, view, session).await?, engine.catalog.now_ms());
    statements.retain(|it| wanted(&it.text));
    Listing::of(&statements)
        .text("query_id", |statement| &statement.id)
        .text("state", |statement| if statement.is_queued { "queued" } else { "running" })
        .text("user_name", |statement| &statement.user)
        .time("start_time", |statement| statement.started_ms)
        .number("elapsed_ms", |statement| Some(now_ms.saturating_sub(statement.started_ms).max(0)))
        .text("node", |statement| &statement.node)
        .text("query_text", |statement| &statement.text)
        .finish()
}

fn state_of(job: &Job) -> String {
    job.state().as_str_name().trim_start_matches("JOB_STATE_").to_lowercase()
}

pub(super) async fn jobs(engine: &Engine, session: &Session, wanted: impl Fn(&str) -> bool) -> Result<RecordBatch> {
    let mut jobs = engine.jobs.recent(&session.principal).await?;
    jobs.retain(|job| wanted(&job.job_id));
    Listing::of(&jobs)
        .text("job_id", |job| &job.job_id)
        .text("state", state_of)
        .text("user_name", |job| &job.user)
        .text("table_name", |job| &job.table)
        .time("start_time", |job| job.submitted_ms)
        .maybe_time("end_time", |job| job.finished_ms)
        .number("rows", |job| job.rows.try_into().ok())
        .number("files", |job| job.data_files.try_into().ok())
        .number("attempts", |job| Some(job.attempts.into()))
        .maybe_text("error", |job| Some(&job.error).filter(|error| !error.is_empty()))
        .finish()
}

pub(crate) async fn cancel(engine: &Engine, session: &Session, what: &Cancel) -> Result<Outcome> {
    Ok(Outcome::done(match what {
        Cancel::Query(id) => {
            let found = engine.running.list().await?.into_iter().find(|it| it.id.eq_ignore_ascii_case(id.trim()));
            let found = found.ok_or_else(|| Error::NotRunning(id.clone()))?;
            if found.user != session.principal.name() {
                engine.catalog.authorize(&session.principal, Privileges::ADMIN).await?;
            }
            engine.running.cancel(&found.id).await?;
            format!("query {} is cancelled, unless it is already committing", found.id)
        }
        Cancel::Job(id) => match engine.jobs.cancel(&session.principal, id).await? {
            job if job.state() == JobState::Cancelled => format!("job {id} is cancelled"),
            job => format!("job {id} had already {}", state_of(&job)),
        },
    }))
}
