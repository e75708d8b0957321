//! Cuts a plan into stages with `datafusion-distributed`, and says which worker runs each task.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use async_trait::async_trait;
use calve_proto::plan::Context;
use calve_worker::cluster::{Member, context_headers};
use calve_worker::scan::{ScanExec, assign};
use calve_worker::write::WriteExec;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result as DfResult, internal_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExec, DistributedExt, DistributedLeafExec,
    NetworkBoundary, NetworkBoundaryExt, NetworkCoalesceExec, RouteTasksEvent, RouteTasksEventResponse,
    ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, Stage, WorkerResolver,
};
use url::Url;
use uuid::Uuid;

use super::{Site, relayed};
use crate::Result;

type Plan = Arc<dyn ExecutionPlan>;

/// Adds to `config` what running the stages needs.
pub(super) async fn distribute(
    plan: Plan,
    config: &mut SessionConfig,
    site: &Arc<Site>,
    context: &Context,
    with_metrics: bool,
) -> Result<Plan> {
    if !plan.exists(|node| Ok(node.is::<ScanExec>() || node.is::<WriteExec>()))? {
        return Ok(plan);
    }
    site.check_has_workers()?;
    let state = SessionStateBuilder::new()
        .with_config(config.clone())
        .with_query_planner(Arc::new(Ready(plan)))
        .with_distributed_worker_resolver(Workers(Arc::clone(site)))
        .with_distributed_desired_task_count_handler(task_count)
        .with_distributed_scale_up_leaf_node_handler(share_scan)
        .with_distributed_route_tasks_handler(route_tasks)
        .with_distributed_metrics_collection(with_metrics)?
        .with_distributed_planner()
        .build();
    let staged = state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?;
    *config = state.config().clone();

    // The library runs the last stage in this process. It may gather results here, but real work goes to a worker.
    let head = match staged.children().first() {
        Some(&head) if staged.is::<DistributedExec>() => Arc::clone(head),
        _ => staged,
    };
    let head = if only_gathers(&head) { head } else { on_a_worker(head)? };
    if site.is_one_host() {
        config.set_distributed_compression(None)?;
    }
    let mut context = Context { relayed_filters: relayed::filters(&head)?, ..context.clone() };
    if !context.relayed_filters.is_empty() {
        context.attempt = Uuid::new_v4().to_string();
        context.workers = site.workers().iter().map(|it| Ok(Site::url(it)?.into())).collect::<DfResult<_>>()?;
    }
    config.set_distributed_passthrough_headers(context_headers(&context)?)?;
    Ok(Arc::new(DistributedExec::new(head).with_metrics_collection(with_metrics)))
}

fn only_gathers(plan: &Plan) -> bool {
    let is_light = plan.is::<CoalescePartitionsExec>()
        || plan.is::<SortPreservingMergeExec>()
        || plan.is::<GlobalLimitExec>()
        || plan.is::<ProjectionExec>();
    plan.is::<NetworkCoalesceExec>() || (is_light && plan.children().into_iter().all(only_gathers))
}

fn on_a_worker(plan: Plan) -> DfResult<Plan> {
    let mut stages = 0;
    plan.apply(|node| {
        stages += usize::from(node.is_network_boundary());
        Ok(TreeNodeRecursion::Continue)
    })?;
    let plan = if plan.output_partitioning().partition_count() > 1 {
        Arc::new(CoalescePartitionsExec::new(plan))
    } else {
        plan
    };
    let boundary = NetworkCoalesceExec::try_new(plan, 1, 1)?;
    let Stage::Local(mut stage) = boundary.input_stage().clone() else { return internal_err!("a new stage is remote") };
    (stage.query_id, stage.num) = (Uuid::new_v4(), stages + 1);
    Ok(boundary.with_input_stage(Stage::Local(stage))?)
}

fn task_count(event: DesiredTaskCountEvent) -> Option<DfResult<DesiredTaskCountEventResponse>> {
    let scan = event.plan.downcast_ref::<ScanExec>()?.scan();
    Some(Site::of(event.session_config).map(|site| match scan.partitions {
        // What is above a single stream counts on seeing all of its rows, with no exchange in between.
        1 => DesiredTaskCountEventResponse::maximum(1),
        _ => DesiredTaskCountEventResponse::desired(site.nodes(scan)),
    }))
}

fn share_scan(event: ScaleUpLeafNodeEvent) -> Option<DfResult<ScaleUpLeafNodeEventResponse>> {
    let exec = event.plan.downcast_ref::<ScanExec>().filter(|_| event.task_count > 1)?;
    let share = || {
        let site = Site::of(event.session_config)?;
        let workers: Vec<_> =
            route(&site, event.plan, event.task_count).map(|worker| worker.address.as_str()).collect();
        let shares =
            assign(&exec.scan().tasks, &workers).into_iter().map(|tasks| exec.with(|scan| scan.tasks = tasks.into()));
        Ok(ScaleUpLeafNodeEventResponse::new(Arc::new(DistributedLeafExec::try_new(Arc::clone(event.plan), shares)?)))
    };
    Some(share())
}

fn route_tasks(event: RouteTasksEvent) -> Option<DfResult<RouteTasksEventResponse>> {
    let urls = Site::of(event.task_ctx.session_config())
        .and_then(|site| route(&site, event.plan, event.task_count).map(Site::url).collect());
    Some(urls.map(RouteTasksEventResponse::new))
}

/// The worker of each of a stage's tasks. A stage that needs only some starts from one that its first file picks, so
/// that different tables go to different workers, and each to the same one as last time.
pub(crate) fn route<'a>(site: &'a Site, stage: &Plan, tasks: usize) -> impl Iterator<Item = &'a Member> + use<'a> {
    let workers = site.workers();
    let mut first = 0;
    if tasks < workers.len() {
        let mut leaf = stage;
        while let Some(&child) = leaf.children().last() {
            leaf = child;
        }
        let leaf = leaf.downcast_ref::<DistributedLeafExec>().map_or(leaf, DistributedLeafExec::original);
        first = match leaf.downcast_ref::<ScanExec>() {
            Some(exec) => {
                let mut hasher = DefaultHasher::new();
                exec.scan().tasks.first().map(|task| &task.location).hash(&mut hasher);
                hasher.finish() as usize
            }
            None => site.turn,
        } % workers.len();
    }
    workers.iter().cycle().skip(first).take(tasks)
}

/// The library distributes what the planner before it returns.
#[derive(Debug)]
struct Ready(Plan);

#[async_trait]
impl QueryPlanner for Ready {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> DfResult<Plan> {
        Ok(Arc::clone(&self.0))
    }
}

struct Workers(Arc<Site>);

impl WorkerResolver for Workers {
    fn get_urls(&self) -> DfResult<Vec<Url>> {
        self.0.workers().iter().map(Site::url).collect()
    }
}
