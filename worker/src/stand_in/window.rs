//! Bounds the memory of window functions that need a whole partition.
//!
//! DataFusion's operator for them holds all of its input, and reserves nothing. That input is sorted by partition, so
//! here the operator is given a few whole partitions at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{concat_batches, partition};
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Plan, RECOMPUTE, StandIn};

/// A slice ends at the first change of partition after so many rows.
const SLICE_ROWS: usize = 8192;

pub(super) fn with_sliced_windows(plan: Plan) -> Result<Plan> {
    StandIn::wherever(plan, |node| node.is::<WindowAggExec>(), execute)
}

fn execute(this: &StandIn, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
    let window = this.node.downcast_ref::<WindowAggExec>().ok_or_else(|| internal_datafusion_err!("not a window"))?;
    let (node, input) = (Arc::clone(&this.node), Arc::clone(window.input()));
    let slices = Slices {
        keys: window.window_expr().first().map(|first| first.partition_by().to_vec()).unwrap_or_default(),
        input: Some(input.execute(partition, Arc::clone(&context))?),
        carried: None,
        memory: MemoryConsumer::new("a window function's partition").register(context.memory_pool()),
    };
    let slices =
        stream::try_unfold(slices, async |mut slices| Result::<_>::Ok(slices.next().await?.map(|it| (it, slices))));
    let evaluate = move |batches: Vec<RecordBatch>| {
        let batches = RecordBatchStreamAdapter::new(input.schema(), stream::iter(batches).map(Ok));
        let slice = StandIn::giving(Arc::clone(&input), vec![Box::pin(batches)]);
        Arc::clone(&node).replace_children(vec![slice], RECOMPUTE)?.execute(0, Arc::clone(&context))
    };
    let shown = MetricBuilder::new(&this.metrics).output_rows(partition);
    let rows =
        slices.map(move |slice| slice.and_then(&evaluate)).try_flatten().inspect_ok(move |it| shown.add(it.num_rows()));
    Ok(Box::pin(RecordBatchStreamAdapter::new(this.node.schema(), rows)))
}

struct Slices {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    input: Option<SendableRecordBatchStream>,
    /// The start of the next slice.
    carried: Option<RecordBatch>,
    /// For the newest slice, until the next is asked for.
    memory: MemoryReservation,
}

impl Slices {
    async fn next(&mut self) -> Result<Option<Vec<RecordBatch>>> {
        self.memory.free();
        let (mut batches, mut counter) = (Vec::from_iter(self.carried.take()), RecordBatchMemoryCounter::new());
        let mut rows = 0;
        while let Some(input) = &mut self.input {
            let Some(batch) = input.try_next().await? else {
                self.input = None;
                break;
            };
            self.memory.try_grow(counter.count_batch(&batch))?;
            if batch.num_rows() == 0 {
                continue;
            }
            rows += batch.num_rows();
            let cut = if rows >= SLICE_ROWS { self.last_partition(batches.last(), &batch)? } else { None };
            if let Some(cut) = cut {
                self.carried = Some(batch.slice(cut, batch.num_rows() - cut));
                batches.push(batch.slice(0, cut));
                break;
            }
            batches.push(batch);
        }
        Ok((!batches.is_empty()).then_some(batches))
    }

    /// The row at which the batch's last partition starts, unless that began before it.
    fn last_partition(&self, previous: Option<&RecordBatch>, batch: &RecordBatch) -> Result<Option<usize>> {
        let start = |rows: &RecordBatch| {
            let keys = self.keys.iter().map(|key| key.evaluate(rows)?.into_array(rows.num_rows()));
            Result::<_>::Ok(partition(&keys.collect::<Result<Vec<_>>>()?)?.ranges().last().map_or(0, |rows| rows.start))
        };
        if self.keys.is_empty() {
            return Ok(None);
        }
        Ok(match (start(batch)?, previous) {
            (0, None) => None,
            (0, Some(previous)) => {
                let seam = [previous.slice(previous.num_rows() - 1, 1), batch.slice(0, 1)];
                (start(&concat_batches(batch.schema_ref(), &seam)?)? > 0).then_some(0)
            }
            (start, _) => Some(start),
        })
    }
}
