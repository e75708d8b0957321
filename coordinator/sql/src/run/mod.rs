//! Runs a plan, in this process or on the workers, and again on those that are left when one dies.

mod distribute;
mod lending;
mod portable;
mod reads;
mod relayed;
mod site;
mod subqueries;
mod write;

use std::sync::Arc;

use arrow::array::RecordBatch;
use calve_catalog::Principal;
use calve_proto::plan::Context;
use calve_worker::{Outage, Runtime, catch_panics, fail_when, ready_to_run};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion_distributed::DistributedConfig;
use futures::future::{BoxFuture, join_all};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use itertools::Itertools;

use self::lending::Lending;
use crate::running::plan::{is_worth_measuring, may_be_shown};
use crate::running::{Activity, Lane};
use crate::{Engine, Error, Result, Session};

pub(crate) use distribute::route;
pub(crate) use reads::Reads;
pub(crate) use site::{Share, Site};
pub use write::Progress;
pub(crate) use write::{Input, Writing, write};

const MOST_ATTEMPTS: usize = 5;

async fn site_for(engine: &Engine, session: &Session) -> Result<Site> {
    let workers = match &engine.workers {
        Some(directory) => Some(directory.members().await?),
        None => None,
    };
    Ok(Site::new(workers, engine.runtime.limits().threads, session.always_distributes()))
}

/// One attempt at running a plan, on the workers that are live when it begins.
pub(crate) struct Attempt<'a> {
    engine: &'a Engine,
    session: &'a Session,
    state: SessionState,
    pub(crate) site: Arc<Site>,
    activity: Arc<Activity>,
    number: usize,
    /// The ids of the workers that stopped answering in earlier attempts.
    lost: Vec<String>,
    /// Whether workers report their metrics whatever that costs.
    pub(crate) is_analyzed: bool,
}

impl<'a> Attempt<'a> {
    pub(crate) async fn first(engine: &'a Engine, session: &'a Session, state: SessionState) -> Result<Self> {
        Ok(Self::at(engine, session, state, site_for(engine, session).await?))
    }

    fn at(engine: &'a Engine, session: &'a Session, mut state: SessionState, site: Site) -> Self {
        let site = Arc::new(match state.config().get_extension::<Share>() {
            Some(share) => site.narrowed_to(*share),
            None => site,
        });
        state.config_mut().set_extension(Arc::clone(&site));
        let options = state.config_mut().options_mut();
        options.execution.target_partitions = site.streams_per_node();
        if let Ok(distributed) = DistributedConfig::from_config_options_mut(options) {
            distributed.max_tasks_per_stage = site.workers().len();
        }
        let activity = engine.running.activity(session);
        Self { engine, session, state, site, activity, number: 1, lost: Vec::new(), is_analyzed: false }
    }

    /// The next attempt, if this one failed because a worker died or a connection broke. Otherwise the error.
    pub(crate) async fn after(self, error: Error) -> Result<Self> {
        let Some(directory) = &self.engine.workers else { return Err(error) };
        if matches!(error, Error::Stopped(_) | Error::Busy(_)) {
            return Err(error);
        }
        let used = self.site.workers();
        let urls = used.iter().map(Site::url).collect::<Result<Vec<_>, _>>()?;
        let answers = join_all(urls.iter().map(|url| self.engine.runtime.channels().answers(url))).await;
        let (answering, silent): (Vec<_>, Vec<_>) = used.iter().zip(answers).partition(|(_, answers)| *answers);
        if silent.is_empty() && error.outage() != Some(Outage::Link) {
            return Err(error);
        }

        // Others may have joined or left meanwhile. One that died is listed until its lease lapses.
        let mut lost = self.lost.clone();
        lost.extend(silent.iter().map(|(worker, _)| worker.id.clone()));
        let mut live = directory.members().await.unwrap_or_default();
        live.retain(|worker| !lost.contains(&worker.id));
        if live.is_empty() {
            live = answering.into_iter().map(|(worker, _)| worker.clone()).collect();
        }
        if live.is_empty() || self.number == MOST_ATTEMPTS {
            return Err(match silent.last() {
                Some((worker, _)) => Error::WorkerLost { address: worker.address.clone(), source: Box::new(error) },
                None => error,
            });
        }
        let silent = silent.iter().map(|(worker, _)| &worker.address).join(", ");
        tracing::warn!(silent, %error, "lost touch with a worker; running the statement again");
        metrics::counter!("calve_statement_retries_total").increment(1);
        let site = Site::new(Some(live), self.engine.runtime.limits().threads, self.session.always_distributes());
        Ok(Self { number: self.number + 1, lost, ..Self::at(self.engine, self.session, self.state, site) })
    }

    /// Optimizes an analyzed plan, and plans its scans, as for one node.
    pub(crate) fn physical<'b>(&'b self, plan: &'b LogicalPlan) -> BoxFuture<'b, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move { self.planned(&self.optimized(plan).await?).await })
    }

    pub(crate) async fn optimized(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let plan = self.state.optimizer().optimize(self.with_subquery_values(plan).await?, &self.state, |_, _| ())?;
        Ok(crate::semantics::with_null_keys(plan, &self.state)?)
    }

    /// An open transaction learns here what is about to be read.
    pub(crate) async fn planned(&self, optimized: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let (planner, optimized) = (self.state.query_planner(), &crate::table::read_parts(optimized, &self.state)?);
        let plan =
            self.activity.unless_stopped(planner.create_physical_plan(optimized, &self.state).err_into()).await?;
        if self.session.principal.in_transaction() {
            self.engine.note_reads(self.session, Reads::of(self.state.config())?.untold()).await?;
        }
        Ok(plan)
    }

    /// The rows of an analyzed plan.
    pub(crate) async fn start(&self, plan: &LogicalPlan) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        self.place(self.physical(plan).await?).await?.start().await
    }

    /// Cuts a plan into stages for the workers, if there are any, it needs them, and it can be sent to them.
    pub(crate) async fn place(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Placed> {
        if self.engine.workers.is_none() {
            return self.here(plan);
        }
        let (catalog, marker) = (&self.engine.catalog, self.engine.catalog.marker());
        let context = Context {
            version: calve_worker::cluster::PLAN_VERSION,
            warehouse: catalog.warehouse().to_owned(),
            catalog_id: marker.catalog_id.clone(),
            epoch: marker.epoch,
            time_zone: self.session.time_zone().to_owned(),
            query_id: self.activity.id().to_owned(),
            trace: calve_worker::trace::context_of(&tracing::Span::current()),
            ..Context::default()
        };
        let mut config = self.state.config().clone();
        let with_metrics = self.is_analyzed || is_worth_measuring(&plan, self.site.total_threads());
        let staged = distribute::distribute(Arc::clone(&plan), &mut config, &self.site, &context, with_metrics).await?;
        let context = Arc::new(TaskContext::from(&self.state).with_session_config(config));
        let is_sent = !Arc::ptr_eq(&staged, &plan) && portable::is_portable(&staged, &context)?;
        if !is_sent {
            return self.here(plan);
        }
        let (storage, channels) = (catalog.storage().clone(), self.engine.runtime.channels().clone());
        let loan = calve_worker::cluster::loan_for(&plan, &storage)?;
        let workers = self.site.workers().iter().map(Site::url).collect::<Result<_, _>>()?;
        let lending = (!loan.is_empty()).then(|| Arc::new(Lending { loan, storage, channels, workers }));
        let (lane, activity, watcher) = (self.lane(&plan), Arc::clone(&self.activity), self.watcher(&plan));
        Ok(Placed { plan: staged, context, lending, lane, activity, watcher })
    }

    fn lane(&self, plan: &Arc<dyn ExecutionPlan>) -> Option<Lane> {
        Lane::of(plan).filter(|_| !self.site.share.is_some_and(|share| share.is_background))
    }

    fn watcher(&self, plan: &Arc<dyn ExecutionPlan>) -> Option<Principal> {
        may_be_shown(plan).then(|| self.session.principal.clone())
    }

    fn here(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Placed> {
        let (lane, activity, watcher) = (self.lane(&plan), Arc::clone(&self.activity), self.watcher(&plan));
        Ok(Placed { plan: ready_to_run(plan)?, context: self.state.task_ctx(), lane, activity, lending: None, watcher })
    }
}

/// A plan that is ready to run.
pub(crate) struct Placed {
    pub(crate) plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    lane: Option<Lane>,
    activity: Arc<Activity>,
    lending: Option<Arc<Lending>>,
    /// Who it runs for, if its steps may be shown.
    watcher: Option<Principal>,
}

impl Placed {
    /// Waits for its turn first.
    pub(crate) async fn start(&self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        if let Some(lane) = self.lane {
            self.activity.admit(lane).await?;
        }
        let renewal = match &self.lending {
            Some(lending) => Some(self.activity.unless_stopped(Arc::clone(lending).start()).await?),
            None => None,
        };
        let (runtime, plan) = (Runtime::of(&self.context)?, Arc::clone(&self.plan));
        let batches = catch_panics(execute_stream(plan, Arc::clone(&self.context))?);
        let followed = self.watcher.as_ref().and_then(|principal| self.activity.follow(&self.plan, principal));
        let batches = batches.map_err(move |error| {
            let _held = &renewal;
            runtime.explain(error).into()
        });
        let batches = fail_when(batches, self.activity.stopped());
        Ok(match followed {
            Some(followed) => batches.chain(followed.ending()).boxed(),
            None => batches.boxed(),
        })
    }
}
