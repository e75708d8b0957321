//! Keeps a sort within the memory limit, where DataFusion's would fail or spill without need.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;

use super::{Plan, RECOMPUTE, StandIn};
use crate::compact::trimmed;
use crate::{Limits, Runtime};

/// What is allowed for each row that a sort with a `LIMIT` keeps, with its key and the batches that it holds on to.
const KEPT_ROW_BYTES: usize = 2048;

pub(super) fn with_bounded_sorts(plan: Plan) -> Result<Plan> {
    StandIn::wherever(plan, |node| node.is::<SortExec>(), execute)
}

fn execute(this: &StandIn, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
    let sort = this.node.downcast_ref::<SortExec>().ok_or_else(|| internal_datafusion_err!("not a sort"))?;
    let &Limits { memory_limit, threads, .. } = Runtime::of(&context)?.limits();
    // Keeping only the first rows is far quicker than sorting all, but cannot spill.
    if sort.fetch().is_some_and(|rows| rows <= memory_limit / threads.max(1) / KEPT_ROW_BYTES) {
        return sort.execute(partition, context);
    }
    let input = StandIn::around(Arc::clone(sort.input()), |this, partition, context| {
        this.node.execute(partition, context).map(trimming)
    });
    let whole = Arc::new(sort.with_fetch(None)).replace_children(vec![input], RECOMPUTE)?;
    // Each sorted batch refers to the text of all rows, and the merge above would be charged that for each.
    let sorted = trimming(whole.execute(partition, context)?);
    let unshown = BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), partition);
    Ok(Box::pin(LimitStream::new(sorted, 0, sort.fetch(), unshown)))
}

fn trimming(batches: SendableRecordBatchStream) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(batches.schema(), batches.map(|batch| Ok(trimmed(batch?)?))))
}
