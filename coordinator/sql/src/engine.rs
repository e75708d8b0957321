//! The entry point: hands each statement to the module of its family.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use calve_catalog::Catalog;
use calve_worker::{Directory, Runtime};
use datafusion::execution::SessionState;
use futures::future::BoxFuture;
use futures::{StreamExt, stream};

use crate::parse::Kind;
use crate::session::UTC;
use crate::statements::{create_table, explain, insert, objects, select, show};
use crate::{Error, Result, Rows, Session, Statement, semantics};

pub struct Engine {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) runtime: Runtime,
    /// Without a directory, statements run in this process.
    pub(crate) workers: Option<Directory>,
    /// Built once, since most sessions stay in UTC.
    utc_state: SessionState,
}

#[derive(Debug, Clone)]
pub struct Description {
    /// Empty unless the statement returns rows.
    pub schema: SchemaRef,
    pub parameters: SchemaRef,
}

pub enum Outcome {
    Rows(Rows),
    /// `rows` counts the rows written, for statements that write.
    Done {
        message: String,
        rows: Option<u64>,
    },
}

impl Outcome {
    pub(crate) fn done(message: impl Into<String>) -> Self {
        Self::Done { message: message.into(), rows: None }
    }
}

impl Engine {
    pub fn new(catalog: Arc<Catalog>, runtime: Runtime, workers: Option<Directory>) -> Arc<Self> {
        let utc_state = semantics::session_state(&runtime, UTC);
        Arc::new(Self { catalog, runtime, workers, utc_state })
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    /// Whether plans run on workers, which may not see this machine's files.
    pub fn is_distributed(&self) -> bool {
        self.workers.is_some()
    }

    /// DataFusion's state for one statement.
    pub(crate) fn state(&self, session: &Session) -> SessionState {
        let mut state = match session.time_zone() {
            UTC => self.utc_state.clone(),
            zone => semantics::session_state(&self.runtime, zone),
        };
        state.mark_start_execution();
        state
    }

    /// The columns of a statement's result and of its parameters. It changes nothing.
    pub async fn describe(
        &self,
        session: &Session,
        statement: &Statement,
        parameters: Option<&RecordBatch>,
    ) -> Result<Description> {
        let empty = || Arc::new(Schema::empty());
        let count = statement.parameters;
        let parameters = parameters.filter(|batch| batch.num_columns() == count && count > 0);
        let describe = async {
            let (schema, parameters) = match statement.kind.as_ref() {
                Kind::Query(query) => select::describe(self, session, query, count, parameters).await?,
                Kind::Explain { query, .. } => {
                    (explain::schema(), select::describe(self, session, query, count, parameters).await?.1)
                }
                Kind::Show(what) => (show::run(self, session, what).await?.schema(), empty()),
                Kind::Insert(statement) => (empty(), insert::parameters(self, session, statement, count).await?),
                Kind::CreateTable(statement) => {
                    (empty(), create_table::parameters(self, session, statement, count).await?)
                }
                _ => (empty(), empty()),
            };
            Ok(Description { schema, parameters })
        };
        without_panics(describe).await
    }

    /// Runs a statement. Dropping the future, or the rows, cancels it.
    ///
    /// With several rows of parameters a query runs once for each, and an INSERT commits all of them together.
    pub async fn execute(
        self: &Arc<Self>,
        session: &mut Session,
        statement: &Statement,
        parameters: Option<&RecordBatch>,
    ) -> Result<Outcome> {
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
                Kind::Insert(statement) => insert::run(self, session, statement, parameters).await,
                Kind::CreateTable(statement) => create_table::run(self, session, statement, parameters).await,
                Kind::Object(statement) => objects::run(self, session, statement).await,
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

/// DataFusion's planner and kernels panic on some statements. That must fail the statement, and nothing else.
///
/// The future's type is erased, or every caller would have the compiler prove again that all of it is `Send`.
fn without_panics<'a, T: Send + 'a>(work: impl Future<Output = Result<T>> + Send + 'a) -> BoxFuture<'a, Result<T>> {
    Box::pin(async move {
        let outcome = calve_worker::catch_panics(stream::once(Box::pin(work)).map(Ok)).into_future().await.0;
        outcome.unwrap_or_else(|| datafusion::common::internal_err!("a statement ended without an outcome"))?
    })
}
