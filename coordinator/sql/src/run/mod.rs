//! Runs a plan, in this process or on the workers, and again on those that are left when one dies.

mod distribute;
mod portable;
mod reads;
mod site;
mod subqueries;
mod write;

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_proto::plan::Context;
use calve_worker::catch_panics;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::future::{BoxFuture, join_all};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::{Engine, Error, Result, Session};

pub(crate) use distribute::route;
pub(crate) use reads::Reads;
pub(crate) use site::Site;
pub use write::Progress;
pub(crate) use write::{Input, Writing, write};

const MOST_ATTEMPTS: usize = 3;

/// One attempt at running a plan, on the workers that are live when it begins.
pub(crate) struct Attempt<'a> {
    engine: &'a Engine,
    session: &'a Session,
    state: SessionState,
    pub(crate) site: Arc<Site>,
    number: usize,
}

impl<'a> Attempt<'a> {
    pub(crate) async fn first(engine: &'a Engine, session: &'a Session, state: SessionState) -> Result<Self> {
        let workers = match &engine.workers {
            Some(directory) => Some(directory.members().await?),
            None => None,
        };
        let site = Site::new(workers, engine.runtime.limits().threads, session.always_distributes());
        Ok(Self::at(engine, session, state, site, 1))
    }

    fn at(engine: &'a Engine, session: &'a Session, mut state: SessionState, site: Site, number: usize) -> Self {
        let site = Arc::new(site);
        state.config_mut().set_extension(Arc::clone(&site));
        state.config_mut().options_mut().execution.target_partitions = site.streams_per_node();
        Self { engine, session, state, site, number }
    }

    /// The next attempt, if this one failed because a worker died. Otherwise the error.
    ///
    /// By the time that it arrives, a broken connection between two workers is only text. So the workers are asked.
    pub(crate) async fn after(self, error: Error) -> Result<Self> {
        let workers = self.site.workers();
        let urls = workers.iter().map(Site::url).collect::<Result<Vec<_>, _>>()?;
        let answers = join_all(urls.iter().map(|url| self.engine.runtime.channels().answers(url))).await;
        let (mut live, mut lost) = (Vec::new(), None);
        for (worker, answers) in workers.iter().zip(answers) {
            if answers { live.push(worker.clone()) } else { lost = Some(worker.address.clone()) }
        }
        match lost {
            None => Err(error),
            Some(address) if live.is_empty() || self.number == MOST_ATTEMPTS => {
                Err(Error::WorkerLost { address, source: Box::new(error) })
            }
            Some(address) => {
                tracing::warn!("worker {address} does not answer; running the statement again without it");
                let site =
                    Site::new(Some(live), self.engine.runtime.limits().threads, self.session.always_distributes());
                Ok(Self::at(self.engine, self.session, self.state, site, self.number + 1))
            }
        }
    }

    /// Optimizes an analyzed plan, and plans its scans, as for one node.
    pub(crate) fn physical<'b>(&'b self, plan: &'b LogicalPlan) -> BoxFuture<'b, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move { self.planned(&self.optimized(plan).await?).await })
    }

    pub(crate) async fn optimized(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.state.optimizer().optimize(self.with_subquery_values(plan).await?, &self.state, |_, _| ())?)
    }

    /// An open transaction learns here what is about to be read.
    pub(crate) async fn planned(&self, optimized: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.state.query_planner().create_physical_plan(optimized, &self.state).await?;
        if self.session.principal.in_transaction() {
            self.engine.note_reads(self.session, Reads::of(self.state.config())?.untold()).await?;
        }
        Ok(plan)
    }

    /// The rows of an analyzed plan.
    pub(crate) async fn start(&self, plan: &LogicalPlan) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        self.place(self.physical(plan).await?, false).await?.start()
    }

    /// Cuts a plan into stages for the workers, if there are any, it needs them, and it can be sent to them.
    pub(crate) async fn place(&self, plan: Arc<dyn ExecutionPlan>, with_metrics: bool) -> Result<Placed> {
        let here = Placed { plan, context: self.state.task_ctx() };
        if self.engine.workers.is_none() {
            return Ok(here);
        }
        let (catalog, marker) = (&self.engine.catalog, self.engine.catalog.marker());
        let context = Context {
            version: calve_worker::cluster::PLAN_VERSION,
            warehouse: catalog.warehouse().to_owned(),
            catalog_id: marker.catalog_id.clone(),
            epoch: marker.epoch,
            time_zone: self.session.time_zone().to_owned(),
        };
        let mut config = self.state.config().clone();
        let plan =
            distribute::distribute(Arc::clone(&here.plan), &mut config, &self.site, &context, with_metrics).await?;
        let context = Arc::new(TaskContext::from(&self.state).with_session_config(config));
        Ok(if portable::is_portable(&plan, &context)? { Placed { plan, context } } else { here })
    }
}

/// A plan that is ready to run.
pub(crate) struct Placed {
    pub(crate) plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
}

impl Placed {
    pub(crate) fn start(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        Ok(catch_panics(execute_stream(Arc::clone(&self.plan), Arc::clone(&self.context))?).err_into().boxed())
    }
}
