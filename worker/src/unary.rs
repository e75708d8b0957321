//! A plan node with one input, which tells the optimizer nothing of its rows and shows it no expression.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PhysicalExpr, PlanProperties,
};

use crate::stand_in::Plan;

/// What one kind of such a node does. It reaches workers only if the codec knows it.
pub trait Operator: Clone + fmt::Debug + Send + Sync + 'static {
    const NAME: &str;

    fn schema(&self, input: &Schema) -> SchemaRef;

    /// How many streams it makes of those of its input.
    fn streams(input: usize) -> usize {
        input
    }

    /// What `EXPLAIN` shows after the name.
    fn details(&self) -> Option<String> {
        None
    }

    fn execute(
        node: &UnaryExec<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream>;
}

#[derive(Debug)]
pub struct UnaryExec<O> {
    pub(crate) input: Plan,
    pub(crate) operator: O,
    pub(crate) metrics: ExecutionPlanMetricsSet,
    properties: Arc<PlanProperties>,
}

impl<O: Operator> UnaryExec<O> {
    pub fn new(input: Plan, operator: O) -> Self {
        let columns = EquivalenceProperties::new(operator.schema(&input.schema()));
        let streams = Partitioning::UnknownPartitioning(O::streams(input.output_partitioning().partition_count()));
        let properties = PlanProperties::new(columns, streams, EmissionType::Incremental, Boundedness::Bounded);
        Self { input, operator, metrics: ExecutionPlanMetricsSet::new(), properties: Arc::new(properties) }
    }
}

impl<O: Operator> ExecutionPlan for UnaryExec<O> {
    fn name(&self) -> &str {
        O::NAME
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let input = children.pop().ok_or_else(|| internal_datafusion_err!("{} needs an input", O::NAME))?;
        Ok(Arc::new(Self::new(input, self.operator.clone())))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        O::execute(self, partition, context)
    }
}

impl<O: Operator> DisplayAs for UnaryExec<O> {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(O::NAME)?;
        self.operator.details().map_or(Ok(()), |details| write!(f, ": {details}"))
    }
}
