//! A plan's steps with what each has done, for the history and for those who watch it run.
//!
//! A step names no expression, and so holds no value of the statement's.

use std::sync::Arc;
use std::time::Duration;

use calve_catalog::Trace;
use calve_proto::store::PlanStep;
use calve_worker::SealExec;
use calve_worker::scan::{Gauge, ScanExec};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion_distributed::{
    DistributedExec, DistributedLeafExec, DistributedMetricsFormat, NetworkBoundaryExt,
    rewrite_distributed_plan_with_metrics,
};
use futures::{FutureExt, Stream, StreamExt, stream};
use parking_lot::Mutex;

type Plan = Arc<dyn ExecutionPlan>;

/// Workers' metrics have arrived when the rows end, and need only be sorted in. But a task that nobody asked for rows
/// sends none, and the library would wait for it forever.
const METRICS_PATIENCE: Duration = Duration::from_millis(20);

/// Whether it scans, and has nothing whose size a policy or a secure view hides.
pub(crate) fn may_be_shown(plan: &Plan) -> bool {
    let has = |is_it: fn(&Plan) -> bool| plan.exists(|node| Ok(is_it(node))).unwrap_or(true);
    has(|node| node.is::<ScanExec>()) && !has(|node| node.is::<SealExec>())
}

/// Whether workers with so many threads in all should report their metrics. A shuffle has one for each pair of threads,
/// so they take the coordinator a time that only a small cluster or a long scan makes up for.
pub(crate) fn is_worth_measuring(plan: &Plan, threads: usize) -> bool {
    fn scanned(node: &Plan) -> u64 {
        let own = node.downcast_ref::<ScanExec>().map_or(0, |exec| exec.scan().bytes());
        node.children().into_iter().map(scanned).fold(own, u64::saturating_add)
    }
    may_be_shown(plan) && (threads <= 16 || (threads <= 128 && scanned(plan) / threads as u64 >= 256 << 20))
}

/// Puts a plan's steps in the history when it is dropped, which is when the plan has ended.
pub(crate) struct Followed {
    /// From the top down.
    steps: Mutex<Vec<(PlanStep, Source)>>,
    /// Of the scans that run in this process.
    pub(super) gauges: Vec<Arc<Gauge>>,
    /// The plan, if it has stages on workers. It holds no rows itself.
    staged: Option<Plan>,
    trace: Trace,
}

/// A node gains metrics whenever one of its streams starts. Those that it has go on counting without it.
enum Source {
    Node(Plan),
    Metrics(Option<MetricsSet>),
}

impl Followed {
    pub(super) fn new(plan: &Plan, trace: Trace) -> Self {
        let (mut steps, mut gauges, mut waiting) = (Vec::new(), Vec::new(), vec![(plan, 0, true)]);
        while let Some((node, depth, is_here)) = waiting.pop() {
            let node = node.downcast_ref::<DistributedLeafExec>().map_or(node, DistributedLeafExec::original);
            let (scan, boundary) = (node.downcast_ref::<ScanExec>(), node.as_network_boundary());
            let files = scan.and_then(|scan| scan.scan().kept.iter().find(|kept| kept.what == "files"));
            let step = PlanStep {
                depth,
                operator: node.name().trim_end_matches("Exec").to_owned(),
                table: scan.map(|scan| scan.scan().name.clone()),
                tasks: boundary.map(|boundary| boundary.input_stage().task_count() as u32),
                files_kept: files.map(|files| files.kept as u64),
                files_skipped: files.map(|files| files.skipped as u64),
                ..PlanStep::default()
            };
            steps.push((step, if is_here { Source::Node(Arc::clone(node)) } else { Source::Metrics(None) }));
            gauges.extend(scan.filter(|_| is_here).map(ScanExec::gauge));
            let below = node.children().into_iter().rev();
            waiting.extend(below.map(|child| (child, depth + 1, is_here && boundary.is_none())));
        }
        let staged = plan.is::<DistributedExec>().then(|| Arc::clone(plan));
        Self { steps: Mutex::new(steps), gauges, staged, trace }
    }

    /// An empty stream to follow the plan's rows. It keeps the plan followed until then, and takes the workers' metrics.
    pub(crate) fn ending<T>(self: Arc<Self>) -> impl Stream<Item = T> {
        async move {
            let Some(staged) = self.staged.clone() else { return };
            let measured = rewrite_distributed_plan_with_metrics(staged, DistributedMetricsFormat::Aggregated);
            let Ok(Ok(measured)) = tokio::time::timeout(METRICS_PATIENCE, measured).await else { return };
            let mut steps = self.steps.lock();
            let mut steps = steps.iter_mut();
            let _ = measured.apply(|node| {
                steps.next().into_iter().for_each(|(_, source)| *source = Source::Metrics(node.metrics()));
                Ok(TreeNodeRecursion::Continue)
            });
        }
        .into_stream()
        .flat_map(|()| stream::empty())
    }

    /// Lets go of the nodes that nothing can start any more, since one may hold a join's table or a scan's deletes.
    pub(super) fn release(&self) {
        for (_, source) in self.steps.lock().iter_mut() {
            if let Source::Node(node) = source
                && Arc::strong_count(node) == 1
            {
                *source = Source::Metrics(node.metrics());
            }
        }
    }

    pub(super) fn steps(&self) -> Vec<PlanStep> {
        let measured = |(step, source): &(PlanStep, Source)| {
            let metrics = match source {
                Source::Node(node) => node.metrics(),
                Source::Metrics(metrics) => metrics.clone(),
            };
            PlanStep {
                rows: metrics.as_ref().and_then(|metrics| Some(metrics.output_rows()? as u64)),
                compute_us: metrics.and_then(|metrics| Some(metrics.elapsed_compute()? as u64 / 1000)),
                ..step.clone()
            }
        };
        self.steps.lock().iter().map(measured).collect()
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.trace.note_plan(|| self.steps());
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Schema;
    use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
    use datafusion::physical_plan::empty::EmptyExec;

    use super::*;

    #[test]
    fn a_node_is_kept_only_while_something_else_has_it() {
        let leaf: Plan = Arc::new(EmptyExec::new(Arc::new(Schema::empty())));
        let root: Plan = Arc::new(CoalescePartitionsExec::new(Arc::clone(&leaf)));
        let (followed, weak_root, weak_leaf) =
            (Followed::new(&root, Trace::default()), Arc::downgrade(&root), Arc::downgrade(&leaf));
        drop(root);
        followed.release();
        assert!(weak_root.upgrade().is_none());
        drop(leaf);
        assert!(weak_leaf.upgrade().is_some());
        followed.release();
        assert!(weak_leaf.upgrade().is_none());
        assert_eq!(
            followed.steps().iter().map(|step| &step.operator).collect::<Vec<_>>(),
            ["CoalescePartitions", "Empty"]
        );
    }
}
