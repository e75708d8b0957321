//! The entry point: hands each statement to the module of its family.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use calve_catalog::{Attendance, Catalog, Reach, Recording, Trace};
use calve_proto::store::{PlanStep, RunningStatement};
use calve_worker::{Directory, Runtime};
use datafusion::execution::SessionState;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use tracing::Instrument;

use crate::advice::{with_near_keyword, with_near_name};
use crate::change::statement as change;
use crate::parse::Kind;
use crate::running::{Headway, Running};
use crate::session::UTC;
use crate::stage::files;
use crate::statements::{
    access, alter, analyze, create_table, explain, functions, history, insert, lake, objects, operations, pipelines,
    rules, select, show, transaction, upkeep, views,
};
use crate::{Control, Error, JobDesk, Limits, Outcome, Result, Rows, Schedule, Session, Statement, semantics};

/// What the history calls this door.
pub(crate) const INTERFACE: &str = "sql";

type WithSteps = (RunningStatement, Vec<PlanStep>);

pub struct Engine {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) runtime: Runtime,
    pub(crate) workers: Option<Directory>,
    pub(crate) running: Arc<Running>,
    pub(crate) jobs: Box<dyn JobDesk>,
    pub(crate) schedule: Schedule,
    /// Copies a state that is built once, since most sessions stay in UTC. Behind a closure, or each future that holds
    /// the engine would have the compiler prove again that all of DataFusion's plans are `Sync`.
    utc_state: Box<dyn Fn() -> SessionState + Send + Sync>,
}

pub struct EngineOptions {
    /// Without a directory, statements run in this process.
    pub workers: Option<Directory>,
    pub jobs: Box<dyn JobDesk>,
    pub limits: Limits,
    /// What tells this process from the others that use the catalog.
    pub node: String,
}

#[derive(Debug, Clone)]
pub struct Description {
    /// Empty unless the statement returns rows.
    pub schema: SchemaRef,
    pub parameters: SchemaRef,
}

impl Engine {
    pub fn new(catalog: Arc<Catalog>, runtime: Runtime, options: EngineOptions) -> Arc<Self> {
        let EngineOptions { workers, jobs, limits, node } = options;
        let (utc_state, running) =
            (semantics::session_state(&runtime, UTC), Running::new(catalog.clone(), node, &limits));
        let (schedule, utc_state) = (limits.upkeep, Box::new(move || utc_state.clone()));
        Arc::new(Self { catalog, runtime, workers, running, jobs, schedule, utc_state })
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub fn workers(&self) -> Option<&Directory> {
        self.workers.as_ref()
    }

    /// Fails if the server is too busy to take on a job, which is never turned away once it has started.
    pub fn check_room(&self) -> Result<()> {
        self.running.check_room()
    }

    /// Waits until no statement runs. One whose client fetches from the workers outlasts its call.
    pub async fn idle(&self) {
        self.running.idle().await;
    }

    /// Of the newest statement with this [`Statement::text`] that this process runs for the session's user.
    pub fn headway(&self, session: &Session, text: &str) -> Headway {
        self.running.headway(session.principal.name(), text)
    }

    /// The running statements that the session may see, with the steps of those that this process runs.
    pub fn running_for<'a>(&'a self, session: &'a Session) -> BoxFuture<'a, Result<Vec<WithSteps>>> {
        Box::pin(async move {
            let view = self.catalog.view(&session.principal).await?;
            let statements = operations::running(self, &view, session).await?;
            Ok(statements.into_iter().map(|it| (it.clone(), self.running.steps(&it.id))).collect())
        })
    }

    /// Whether plans run on workers, which may not see this machine's files.
    pub fn is_distributed(&self) -> bool {
        self.workers.is_some()
    }

    /// DataFusion's state for one statement.
    pub(crate) fn state(&self, session: &Session) -> SessionState {
        let mut state = match session.time_zone() {
            UTC => (self.utc_state)(),
            zone => semantics::session_state(&self.runtime, zone),
        };
        state.mark_start_execution();
        state.config_mut().set_extension(Arc::new(crate::run::Reads::default()));
        state
    }

    /// Like [`Statement::parse`], and puts what fails in the history. Nothing tells where such a text has its secrets,
    /// so it is cut before the first that it might have.
    pub fn parse(&self, session: &Session, sql: &str) -> Result<Statement> {
        Statement::parse(sql).map_err(|error| {
            let start = &sql[..sql.find(['\'', '"', '$', '=']).unwrap_or(sql.len())];
            let start = &start[..start.to_ascii_lowercase().find("pass").unwrap_or(start.len())];
            let recording = self.catalog.start_recording(&mut session.principal.clone(), INTERFACE, start);
            recording.fail(error.kind(), &"it is not a statement that Calve supports");
            with_near_keyword(sql, error)
        })
    }

    /// The columns of a statement's result and of its parameters. It changes nothing.
    pub fn describe<'a>(
        &'a self,
        session: &'a Session,
        statement: &'a Statement,
        parameters: Option<&'a RecordBatch>,
    ) -> BoxFuture<'a, Result<Description>> {
        let empty = || Arc::new(Schema::empty());
        let count = statement.parameters;
        let parameters = parameters.filter(|batch| batch.num_columns() == count && count > 0);
        let mut traced = session.clone();
        let recording = self.catalog.start_recording(&mut traced.principal, INTERFACE, &statement.text);
        let describe = async move {
            let session = &traced;
            let _listed = self.running.enter(session, &statement.text);
            let _attendance = self.attend_to(session, statement).await?;
            let (schema, parameters) = match statement.kind.as_ref() {
                Kind::Query(query) => select::describe(self, session, query, count, parameters).await?,
                Kind::Explain { query, .. } => {
                    (explain::schema(), select::describe(self, session, query, count, parameters).await?.1)
                }
                Kind::Show(what) => (show::run(self, session, what).await?.schema(), empty()),
                Kind::Change(statement) => (empty(), change::parameters(self, session, statement, count).await?),
                Kind::ExplainChange(statement) => {
                    (explain::schema(), change::parameters(self, session, statement, count).await?)
                }
                Kind::Insert(statement) => (empty(), insert::parameters(self, session, statement, count).await?),
                Kind::CreateTable(statement) => {
                    (empty(), create_table::parameters(self, session, statement, count).await?)
                }
                Kind::Upkeep(upkeep) if upkeep.is_dry_run() => (upkeep::orphan_rows(&[])?.schema(), empty()),
                Kind::Lake(statement) if statement.conversion().is_some() => {
                    (lake::conversions(&[], true)?.schema(), empty())
                }
                Kind::Access(statement) => (access::result_schema(statement)?.unwrap_or_else(empty), empty()),
                Kind::Files(statement) => {
                    (files::describe(self, session, statement).await?.unwrap_or_else(empty), empty())
                }
                _ => (empty(), empty()),
            };
            Ok(Description { schema, parameters })
        };
        // A driver asks this first, so a statement that fails here is never run.
        Box::pin(async move {
            match without_panics(describe).await {
                Ok(description) => {
                    recording.discard();
                    Ok(description)
                }
                Err(error) => {
                    recording.fail(error.kind(), &error);
                    Err(with_near_name(self, session, error).await)
                }
            }
        })
    }

    /// Runs a statement. Dropping the future, or the rows, cancels it.
    ///
    /// With several rows of parameters a query runs once for each, and an INSERT commits all of them together.
    /// It may change the session even if it fails, as a COMMIT does.
    pub fn execute<'a>(
        self: &'a Arc<Self>,
        session: &'a mut Session,
        statement: &'a Statement,
        parameters: Option<&'a RecordBatch>,
    ) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let recording = self.catalog.start_recording(&mut session.principal, INTERFACE, &statement.text);
            let listed = self.running.enter(session, &statement.text);
            let span = tracing::warn_span!(parent: None, "statement", query_id = listed.activity.id());
            let outcome = async {
                let attendance = self.attend_to(session, statement).await?;
                Ok::<_, Error>((self.dispatch(session, statement, parameters).await?, attendance))
            };
            let outcome = outcome.instrument(span.clone()).await;
            session.principal.trace = Trace::default();
            match outcome {
                Ok((Outcome::Rows(rows), attendance)) => {
                    let rows = Rows { batches: listed.activity.send(rows.batches), ..rows };
                    Ok(Outcome::Rows(followed(rows, recording, (attendance, listed, span))))
                }
                Ok((done, _)) => {
                    recording.trace().note_rows(match &done {
                        Outcome::Done { rows, .. } => rows.unwrap_or(0),
                        Outcome::Merged(counts) => counts.total(),
                        Outcome::Report(_, rows) => *rows,
                        _ => 0,
                    });
                    recording.succeed();
                    Ok(done)
                }
                Err(error) => {
                    recording.fail(error.kind(), &error);
                    Err(with_near_name(self, session, error).await)
                }
            }
        })
    }

    /// A statement that touches no table neither starts a transaction nor needs it to be alive.
    async fn attend_to(&self, session: &Session, statement: &Statement) -> Result<Option<Attendance>> {
        match *statement.kind {
            Kind::Transaction(_) | Kind::Set(_) | Kind::Cancel(_) => Ok(None),
            _ => self.attend(session).await.map(Some),
        }
    }

    async fn dispatch(
        self: &Arc<Self>,
        session: &mut Session,
        statement: &Statement,
        parameters: Option<&RecordBatch>,
    ) -> Result<Outcome> {
        session.commit_failed &= statement.control() == Some(Control::Commit);
        let given = parameters.map_or(0, RecordBatch::num_columns);
        if given != statement.parameters {
            return Err(Error::Parameters { expected: statement.parameters, given });
        }
        let parameters = parameters.filter(|_| given > 0);
        let execute = async {
            match statement.kind.as_ref() {
                Kind::Query(query) => select::run(self, session, query, parameters).await.map(Outcome::Rows),
                Kind::Explain { query, analyze } => {
                    Ok(Outcome::Rows(explain::run(self, session, query, *analyze, parameters).await?.into()))
                }
                Kind::Show(what) => Ok(Outcome::Rows(show::run(self, session, what).await?.into())),
                Kind::Change(statement) => change::run(self, session, statement, parameters).await,
                Kind::ExplainChange(statement) => {
                    Ok(Outcome::Rows(explain::change(self, session, statement, parameters).await?.into()))
                }
                Kind::Insert(statement) => insert::run(self, session, statement, parameters).await,
                Kind::CreateTable(statement) if statement.temporary => {
                    let creating = self.for_temporary_tables(session, Reach::Create).await?;
                    create_table::run(self, &creating, statement, parameters).await
                }
                Kind::CreateTable(statement) => create_table::run(self, session, statement, parameters).await,
                Kind::Alter(statement) => alter::run(self, session, statement).await,
                Kind::Analyze(statement) => analyze::run(self, session, statement).await,
                Kind::Upkeep(statement) => upkeep::run(self, session, statement).await,
                Kind::Object(statement) => objects::run(self, session, statement).await,
                Kind::Function(statement) => functions::run(self, session, statement).await,
                Kind::History(statement) => history::run(self, session, statement).await,
                Kind::Access(statement) => access::run(self, session, statement).await,
                Kind::View(statement) => views::run(self, session, statement).await,
                Kind::Rule(statement) => rules::run(self, session, statement).await,
                Kind::Files(statement) => files::run(self, session, statement).await,
                Kind::Pipeline(statement) => pipelines::run(self, session, statement).await,
                Kind::Lake(statement) => lake::run(self, session, statement).await,
                Kind::Transaction(control) => transaction::run(self, session, *control).await,
                Kind::Cancel(what) => operations::cancel(self, session, what).await,
                Kind::Set(settings) => {
                    let mut changed = session.clone();
                    for (name, value) in settings {
                        match value {
                            Some(value) => changed.set(name, value)?,
                            None => changed.unset(name)?,
                        }
                    }
                    *session = changed;
                    Ok(Outcome::done("session changed"))
                }
            }
        };
        without_panics(execute).await
    }
}

/// The rows, which keep `held` until they end, and then go to the history.
fn followed<H: Send + 'static>(rows: Rows, recording: Recording, held: H) -> Rows {
    // `held` goes before the recording, in which the plan that it keeps notes its steps.
    let next = async |state: Option<(BoxStream<'static, Result<RecordBatch>>, H, Recording)>| {
        let mut state = state?;
        let last = match state.0.next().await {
            Some(Ok(batch)) => {
                state.2.trace().note_rows(batch.num_rows() as u64);
                return Some((Ok(batch), Some(state)));
            }
            last => last,
        };
        let (batches, held, recording) = state;
        drop((batches, held));
        match &last {
            Some(Err(error)) => recording.fail(error.kind(), error),
            _ => recording.succeed(),
        }
        last.map(|failure| (failure, None))
    };
    Rows { batches: stream::unfold(Some((rows.batches, held, recording)), next).fuse().boxed(), ..rows }
}

/// DataFusion's planner and kernels panic on some statements. That must fail the statement, and nothing else.
///
/// The future's type is erased, or every caller would have the compiler prove again that all of it is `Send`.
pub(crate) fn without_panics<'a, T: Send + 'a>(
    work: impl Future<Output = Result<T>> + Send + 'a,
) -> BoxFuture<'a, Result<T>> {
    Box::pin(async move {
        let outcome = calve_worker::catch_panics(stream::once(Box::pin(work)).map(Ok)).into_future().await.0;
        outcome.unwrap_or_else(|| datafusion::common::internal_err!("a statement ended without an outcome"))?
    })
}
