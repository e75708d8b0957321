//! Changes how a node of a plan runs, without adding a node: metrics return to the coordinator by position in the plan.

mod interrupt;
mod join;
mod sort;
mod window;

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
    ReplaceChildrenOptions,
};
use parking_lot::Mutex;

pub use interrupt::fail_when;
pub use join::has_integer_keys;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(crate) const RECOMPUTE: ReplaceChildrenOptions = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);

type Run = dyn Fn(&StandIn, usize, Arc<TaskContext>) -> Result<SendableRecordBatchStream> + Send + Sync;

/// The last step for a plan that is about to run in this process. It can no longer be sent to another.
pub fn ready_to_run(plan: Plan) -> Result<Plan> {
    let plan = sort::with_bounded_sorts(plan)?;
    interrupt::with_pauses(window::with_sliced_windows(join::with_spilling_joins(plan)?)?)
}

pub(crate) struct StandIn {
    pub(crate) node: Plan,
    /// Shown with the node's own.
    metrics: ExecutionPlanMetricsSet,
    run: Arc<Run>,
    /// Streams that were made before their partitions were asked for.
    ready: Mutex<Vec<Option<SendableRecordBatchStream>>>,
}

impl StandIn {
    pub(crate) fn around(
        node: Plan,
        run: impl Fn(&Self, usize, Arc<TaskContext>) -> Result<SendableRecordBatchStream> + Send + Sync + 'static,
    ) -> Plan {
        Arc::new(Self { node, metrics: ExecutionPlanMetricsSet::new(), run: Arc::new(run), ready: Mutex::default() })
    }

    /// Stands in for each of the plan's nodes that `applies` picks.
    fn wherever(
        plan: Plan,
        applies: impl Fn(&Plan) -> bool,
        run: fn(&Self, usize, Arc<TaskContext>) -> Result<SendableRecordBatchStream>,
    ) -> Result<Plan> {
        let wrap =
            |node| Ok(if applies(&node) { Transformed::yes(Self::around(node, run)) } else { Transformed::no(node) });
        plan.transform_up(wrap).data()
    }

    /// Gives `streams` as the node's partitions, once.
    fn giving(node: Plan, streams: Vec<SendableRecordBatchStream>) -> Plan {
        let streams = Mutex::new(streams);
        Self::around(node, move |this, partition, _| this.take(partition, || Ok(std::mem::take(&mut streams.lock()))))
    }

    /// A plan whose one partition is `stream`.
    pub(crate) fn of_stream(stream: SendableRecordBatchStream) -> Plan {
        Self::giving(Arc::new(EmptyExec::new(stream.schema())), vec![stream])
    }

    /// One of the streams that `start` makes for all partitions together.
    fn take(
        &self,
        partition: usize,
        start: impl FnOnce() -> Result<Vec<SendableRecordBatchStream>>,
    ) -> Result<SendableRecordBatchStream> {
        let mut ready = self.ready.lock();
        if ready.get(partition).is_none_or(Option::is_none) {
            *ready = start()?.into_iter().map(Some).collect();
        }
        let stream = ready.get_mut(partition).and_then(Option::take);
        stream.ok_or_else(|| internal_datafusion_err!("{} has no stream for partition {partition}", self.node.name()))
    }

    fn with(&self, node: Plan) -> Plan {
        let (metrics, run) = (ExecutionPlanMetricsSet::new(), Arc::clone(&self.run));
        Arc::new(Self { node, metrics, run, ready: Mutex::default() })
    }
}

impl ExecutionPlan for StandIn {
    fn name(&self) -> &str {
        self.node.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.node.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.node.properties()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.node.maintains_input_order()
    }

    fn children(&self) -> Vec<&Plan> {
        self.node.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(self.with(Arc::clone(&self.node).replace_children(children, RECOMPUTE)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.with(Arc::clone(&self.node).reset_state()?))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.node.apply_expressions(f)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut all = self.node.metrics()?;
        self.metrics.clone_inner().iter().for_each(|metric| all.push(Arc::clone(metric)));
        Some(all)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        (self.run)(self, partition, context)
    }
}

impl DisplayAs for StandIn {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.node.fmt_as(format, f)
    }
}

impl fmt::Debug for StandIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.node.fmt(f)
    }
}
