//! The scan as a plan node.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::task::Poll;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties, StatisticsArgs,
    apply_expression_roots,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::ahead::{read_ahead, resumed};
use super::deletes::Deletes;
use super::meter::Meter;
use super::reader::Reader;
use super::sieve::Sieve;
use super::{Kept, Scan, bounds, tasks};
use crate::Runtime;
use crate::expressions::casts_keep_order;

#[derive(Debug)]
pub struct ScanExec {
    scan: Arc<Scan>,
    properties: Arc<PlanProperties>,
    queue: Arc<Queue>,
    sieve: Arc<Sieve>,
    deletes: Arc<Deletes>,
    metrics: ExecutionPlanMetricsSet,
    gauge: Arc<Gauge>,
}

/// The size of a scan's tasks, and of those that are done.
#[derive(Debug)]
pub struct Gauge {
    pub bytes: u64,
    pub bytes_read: AtomicU64,
}

/// The packs of tasks not yet begun. Every stream takes the next one, so none idles while work is left.
#[derive(Debug)]
struct Queue {
    packs: Vec<Range<usize>>,
    next: AtomicUsize,
    started: Vec<AtomicBool>,
}

impl ScanExec {
    pub fn new(scan: Scan) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::clone(&scan.schema)),
            Partitioning::UnknownPartitioning(scan.partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let queue = Queue {
            packs: tasks::pack(&scan.tasks, scan.partitions),
            next: AtomicUsize::new(0),
            started: (0..scan.partitions).map(|_| AtomicBool::new(false)).collect(),
        };
        let scan = Arc::new(scan);
        Self {
            gauge: Arc::new(Gauge { bytes: scan.bytes(), bytes_read: 0.into() }),
            deletes: Arc::new(Deletes::new(Arc::clone(&scan))),
            sieve: Arc::new(Sieve::new(&scan.hints, Arc::clone(&scan.schema))),
            scan,
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            queue: Arc::new(queue),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn scan(&self) -> &Scan {
        &self.scan
    }

    pub fn gauge(&self) -> Arc<Gauge> {
        Arc::clone(&self.gauge)
    }

    /// A new node, for a changed copy of this scan.
    pub fn with(&self, change: impl FnOnce(&mut Scan)) -> Arc<dyn ExecutionPlan> {
        let mut scan = Scan::clone(&self.scan);
        change(&mut scan);
        Arc::new(Self::new(scan))
    }

    /// A new node, if the scan can use any of these conditions.
    pub fn with_hints(&self, hints: Vec<Arc<dyn PhysicalExpr>>) -> Option<Arc<dyn ExecutionPlan>> {
        let hints = hints.into_iter().filter(|hint| casts_keep_order(hint, &self.scan.schema)).unique().collect_vec();
        // A filter above a limit may not change which rows the limit lets through.
        let is_usable = !hints.is_empty() && self.scan.limit.is_none() && self.scan.takes_hints;
        let add = |scan: &mut Scan| {
            scan.hints = hints;
            scan.tasks = bounds::added(scan).map_or_else(|| Arc::clone(&scan.tasks), Arc::from);
        };
        is_usable.then(|| self.with(add))
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.with(|_| ()))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.scan.hints, f)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::clone(&self.scan.statistics);
        if args.partition().is_some() && self.scan.partitions > 1 {
            // Which stream takes which task is decided as they run.
            let share = 1.0 / self.scan.partitions as f64;
            statistics.num_rows = statistics.num_rows.with_estimated_selectivity(share);
            statistics.total_byte_size = statistics.total_byte_size.with_estimated_selectivity(share);
        }
        let whole = self.scan.hints.is_empty() && self.scan.limit.is_none();
        Ok(Arc::new(if whole { statistics } else { statistics.to_inexact() }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // A second run would find the queue empty, and so give too few rows.
        if self.queue.started.get(partition).is_none_or(|started| started.swap(true, Ordering::Relaxed)) {
            return internal_err!("stream {partition} of the scan of {} cannot be run again", self.scan.name);
        }
        let meter = Meter::new(&self.metrics, partition);
        let (scan, sieve, output) = (Arc::clone(&self.scan), Arc::clone(&self.sieve), meter.clone());
        let runtime = Runtime::of(&context)?;
        let (ahead, open) = (scan.tasks_ahead(runtime.limits().memory_limit), runtime.scans.open());
        let reader = Reader { scan, sieve, deletes: Arc::clone(&self.deletes), context, meter, reads_ahead: ahead > 1 };
        let (queue, gauge) = (Arc::clone(&self.queue), self.gauge());
        let packs = std::iter::from_fn(move || queue.packs.get(queue.next.fetch_add(1, Ordering::Relaxed)).cloned());
        let packs = stream::iter(packs).map(move |pack| {
            let (tasks, gauge) = (&reader.scan.tasks[pack], Arc::clone(&gauge));
            let bytes = tasks.iter().map(tasks::weight).sum();
            let done = stream::poll_fn(move |_| {
                gauge.bytes_read.fetch_add(bytes, Ordering::Relaxed);
                Poll::Ready(None)
            });
            let files = tasks.iter().map(|task| reader.clone().read(task.clone()).into_future());
            // Waiting for the first batch of each file at once hides the store's latency.
            files.collect::<stream::FuturesOrdered<_>>().flat_map(resumed).chain(done.fuse()).boxed()
        });
        let busy = MetricBuilder::new(&self.metrics).elapsed_compute(partition);
        let mut batches = Box::pin(read_ahead(packs, ahead).inspect_ok(move |batch| {
            let _counted_until_dropped = &open;
            output.produced(batch);
        }));
        let batches = stream::poll_fn(move |context| {
            let _timer = busy.timer();
            batches.poll_next_unpin(context)
        });
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), batches))))
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let scan = &self.scan;
        write!(f, "ScanExec: {}, columns=[{}]", scan.name, scan.columns.iter().map(|field| &field.name).format(", "))?;
        for Kept { what, kept, skipped } in &scan.kept {
            write!(f, ", {what}={kept} kept/{skipped} skipped")?;
        }
        write!(f, ", tasks={}, streams={}", scan.tasks.len(), scan.partitions)?;
        if !scan.hints.is_empty() {
            write!(f, ", hints=[{}]", scan.hints.iter().format(", "))?;
        }
        scan.limit.map_or(Ok(()), |limit| write!(f, ", limit={limit}"))
    }
}
