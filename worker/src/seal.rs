//! The edge of a policy or a secure view. A filter that got past it would see the rows that are hidden, and could tell
//! of them by failing.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayData, MutableArrayData, make_array};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use futures::StreamExt;

use crate::batch_of;

/// Passes its input on. What makes it a seal is what it leaves out: by default a node lets no filter or projection by.
#[derive(Debug)]
pub struct SealExec(pub Arc<dyn ExecutionPlan>);

impl ExecutionPlan for SealExec {
    fn name(&self) -> &str {
        "SealExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        children.pop().map_or_else(|| internal_err!("a seal has one input"), |input| Ok(Arc::new(Self(input)) as _))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        inputs.first().cloned().map_or_else(|| internal_err!("a seal has one input"), Ok)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = self.0.execute(partition, context)?.map(|batch| {
            let (schema, columns, rows) = batch?.into_parts();
            let columns = columns.into_iter().map(|it| Ok(blanked(&it.to_data())?.map_or(it, make_array)));
            Ok(batch_of(schema, columns.collect::<Result<_>>()?, rows)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}

/// A copy with nothing beneath its nulls, if it has any. A mask may only mark a value as null, and clients are sent
/// whole buffers.
fn blanked(data: &ArrayData) -> Result<Option<ArrayData>> {
    let children = data.child_data().iter().map(blanked).collect::<Result<Vec<_>>>()?;
    let mut changed = None;
    if children.iter().any(Option::is_some) {
        let children = children.into_iter().zip(data.child_data()).map(|(new, old)| new.unwrap_or_else(|| old.clone()));
        changed = Some(data.clone().into_builder().child_data(children.collect()).build()?);
    }
    let Some(nulls) = data.nulls().filter(|nulls| nulls.null_count() > 0) else { return Ok(changed) };
    let mut copy = MutableArrayData::new(vec![changed.as_ref().unwrap_or(data)], true, data.len());
    for (start, end) in nulls.valid_slices() {
        copy.try_extend_nulls(start - copy.len())?;
        copy.try_extend(0, start, end)?;
    }
    copy.try_extend_nulls(data.len() - copy.len())?;
    Ok(Some(copy.freeze()))
}

impl DisplayAs for SealExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
