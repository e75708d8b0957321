//! Keeps a panic on a worker from becoming a short result.
//!
//! `datafusion-distributed` polls each stream of a stage in a task whose panic it takes for the stream's normal end.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
    ReplaceChildrenOptions,
};
use datafusion_distributed::BroadcastExec;

use crate::catch_panics;

const RECOMPUTE: ReplaceChildrenOptions = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);

/// Guards the top of a stage. A shuffle's or broadcast's head is replaced when the consumers call, so there the guard
/// goes just beneath it.
pub(super) fn guard(stage: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    if stage.is::<RepartitionExec>() || stage.is::<BroadcastExec>() {
        let guarded = stage.children().into_iter().map(|input| Arc::new(Guard(Arc::clone(input))) as _).collect();
        return stage.replace_children(guarded, RECOMPUTE);
    }
    Ok(Arc::new(Guard(stage)))
}

/// Stands in for a node without adding one, since metrics return to the coordinator by position in the plan.
#[derive(Debug)]
struct Guard(Arc<dyn ExecutionPlan>);

impl ExecutionPlan for Guard {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.0.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.0.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(Arc::clone(&self.0).replace_children(children, RECOMPUTE)?)))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(f)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.0.metrics()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), catch_panics(self.0.execute(partition, context)?))))
    }
}

impl DisplayAs for Guard {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Schema};
    use datafusion::logical_expr::{Volatility, create_udf};
    use datafusion::physical_expr::ScalarFunctionExpr;
    use datafusion::physical_plan::collect;
    use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
    use datafusion::physical_plan::projection::ProjectionExec;

    use super::*;

    #[tokio::test]
    async fn a_panic_in_a_stage_is_its_error() {
        let udf = create_udf("boom", vec![], DataType::Int32, Volatility::Volatile, Arc::new(|_| panic!("boom")));
        let call = ScalarFunctionExpr::try_new(Arc::new(udf), vec![], &Schema::empty(), Arc::default()).unwrap();
        let row = Arc::new(PlaceholderRowExec::new(Arc::new(Schema::empty())));
        let stage = ProjectionExec::try_new([(Arc::new(call) as Arc<dyn PhysicalExpr>, "x".to_owned())], row).unwrap();
        let error = collect(guard(Arc::new(stage)).unwrap(), Arc::default()).await.unwrap_err();
        assert!(error.to_string().contains("stopped unexpectedly: boom"), "{error}");
    }
}
