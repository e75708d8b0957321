//! Lets a hash join spill, which DataFusion's cannot.
//!
//! The build side is gathered first. If it fits, the join runs as planned. If not, both sides go to disk in
//! [`buckets`], and are joined in [`passes`] of as many buckets as fit. Either way DataFusion's join matches the rows.

mod buckets;
mod passes;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{DataFusionError, NullEquality, Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::try_join_all;
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::sync::oneshot;

use self::buckets::Buckets;
use super::{Plan, StandIn};
use crate::cluster::Outbox;
use crate::integers::is_integral;
use crate::runtime::memory::JOIN;
use crate::{Runtime, external, keys};

type Rows = SendableRecordBatchStream;
type Held = (Vec<RecordBatch>, MemoryReservation);

/// What a hash table takes for each row, when it is at its emptiest.
const TABLE_BYTES_PER_ROW: usize = 44;

pub(super) fn with_spilling_joins(plan: Plan) -> Result<Plan> {
    // NOT IN depends on a null anywhere on the other side, and so cannot be taken apart by key.
    StandIn::wherever(plan, |node| node.downcast_ref::<HashJoinExec>().is_some_and(|join| !join.null_aware), execute)
}

/// Whether the join's keys can be held as sets of numbers.
pub fn has_integer_keys(join: &HashJoinExec) -> bool {
    let (left, right) = (join.left().schema(), join.right().schema());
    let mut types = join.on().iter().map(|(one, other)| one.data_type(&left).ok().zip(other.data_type(&right).ok()));
    join.null_equality() == NullEquality::NullEqualsNothing
        && types.all(|types| types.is_some_and(|(one, other)| one == other && is_integral(&one)))
}

fn execute(this: &StandIn, partition: usize, context: Arc<TaskContext>) -> Result<Rows> {
    this.take(partition, || {
        let planned = this.node.downcast_ref::<HashJoinExec>().ok_or_else(|| internal_datafusion_err!("not a join"))?;
        let (planned, runtime) = (planned.builder().build()?, Runtime::of(&context)?);
        Arc::new(Join {
            planned,
            unaccounted: runtime.unaccounted(&context),
            runtime,
            context,
            metrics: this.metrics.clone(),
        })
        .start()
    })
}

struct Join {
    planned: HashJoinExec,
    runtime: Arc<Runtime>,
    context: Arc<TaskContext>,
    /// For DataFusion's join, whose memory is reserved here before it starts.
    unaccounted: Arc<TaskContext>,
    metrics: ExecutionPlanMetricsSet,
}

/// One partition of the build side.
enum Gathered {
    Held(Vec<RecordBatch>, MemoryReservation),
    Spilled(Buckets),
}

impl Join {
    /// The streams of all partitions. They share one decision to spill, since the dynamic filter needs every partition.
    fn start(self: Arc<Self>) -> Result<Vec<Rows>> {
        let all = |side: &Plan| {
            let partitions = 0..side.output_partitioning().partition_count();
            partitions.map(|partition| side.execute(partition, Arc::clone(&self.context))).collect::<Result<Vec<_>>>()
        };
        let (left, right) = (all(self.planned.left())?, all(self.planned.right())?);
        let (senders, receivers): (Vec<_>, Vec<_>) = right.iter().map(|_| oneshot::channel::<Rows>()).unzip();
        let schema = self.planned.schema();
        // A stream that nobody wants any more is dropped, which tells the other partitions not to wait for it.
        let hand_out = |streams: Vec<Rows>| senders.into_iter().zip(streams).for_each(|(to, it)| _ = to.send(it));
        let outbox = Outbox::of(&self.planned, &self.context);
        let built = self.build(left, right, outbox).map_ok(hand_out).map_err(Arc::new).boxed().shared();
        let once_built = |receiver: oneshot::Receiver<Rows>| {
            let stream = built.clone().map_err(DataFusionError::Shared).and_then(|()| receiver.map_err(external));
            rows(&schema, stream.try_flatten_stream())
        };
        Ok(receivers.into_iter().map(once_built).collect())
    }

    async fn build(self: Arc<Self>, left: Vec<Rows>, right: Vec<Rows>, outbox: Option<Outbox>) -> Result<Vec<Rows>> {
        let (memory, overflowed) = (self.reserve(JOIN), Arc::new(AtomicBool::new(false)));
        let gather = |input| {
            let task = SpawnedTask::spawn(Arc::clone(&self).gather(input, memory.new_empty(), Arc::clone(&overflowed)));
            async { task.join_unwind().await.map_err(external)? }
        };
        let (mut held, mut spilled) = (Vec::new(), Vec::new());
        for part in try_join_all(left.into_iter().map(gather)).await? {
            match part {
                Gathered::Held(batches, memory) if !overflowed.load(Ordering::Relaxed) => held.push((batches, memory)),
                Gathered::Held(batches, _memory) => spilled.push(self.spill_left(self.replay(batches), 0).await?),
                Gathered::Spilled(buckets) => spilled.push(buckets),
            }
        }
        if spilled.is_empty() { self.in_memory(held, right, outbox) } else { Ok(self.in_passes(spilled, right)) }
    }

    async fn gather(
        self: Arc<Self>,
        mut input: Rows,
        memory: MemoryReservation,
        overflowed: Arc<AtomicBool>,
    ) -> Result<Gathered> {
        let (mut batches, mut counter) = (Vec::new(), RecordBatchMemoryCounter::new());
        while let Some(batch) = input.try_next().await? {
            let bytes = counter.count_batch(&batch) + batch.num_rows() * TABLE_BYTES_PER_ROW;
            batches.push(batch);
            if overflowed.load(Ordering::Relaxed) || memory.try_grow(bytes).is_err() {
                overflowed.store(true, Ordering::Relaxed);
                let all = stream::iter([holding(self.replay(batches), memory), input]).flatten();
                return self.spill_left(rows(&self.planned.left().schema(), all), 0).await.map(Gathered::Spilled);
            }
        }
        Ok(Gathered::Held(batches, memory))
    }

    fn in_memory(&self, left: Vec<Held>, right: Vec<Rows>, outbox: Option<Outbox>) -> Result<Vec<Rows>> {
        let dynamic = self.planned.dynamic_expressions_produced().pop();
        let dynamic = dynamic.and_then(|it| (it as Arc<dyn Any + Send + Sync>).downcast().ok());
        let dynamic = match dynamic {
            Some(filter) if !self.publish_keys(&filter, &left, outbox)? => Some(filter),
            _ => None,
        };
        let replay = |(batches, memory)| (self.replay(batches), Arc::new(memory));
        let (left, memory): (Vec<_>, Vec<_>) = left.into_iter().map(replay).unzip();
        let partitions = 0..right.len();
        let sides = [(self.planned.left(), left), (self.planned.right(), right)];
        let sides = sides.map(|(side, streams)| StandIn::giving(Arc::clone(side), streams));
        // With a state of its own, the hash table goes with the streams, though a worker may keep the plan longer.
        let mut join = self.planned.builder().reset_state().with_new_children(sides.into())?.build()?;
        if let Some(filter) = dynamic {
            join = join.with_dynamic_filter_expr(filter)?;
        }
        let run = |(partition, memory)| Ok(holding(join.execute(partition, Arc::clone(&self.unaccounted))?, memory));
        let streams = partitions.zip(memory.into_iter().cycle()).map(run).collect();
        self.show_metrics_of(&join);
        streams
    }

    /// Tells the scans beneath the probe side which keys have a match. Says whether it could.
    fn publish_keys(
        &self,
        dynamic: &Arc<DynamicFilterPhysicalExpr>,
        left: &[Held],
        outbox: Option<Outbox>,
    ) -> Result<bool> {
        if !has_integer_keys(&self.planned) {
            return Ok(false);
        }
        let batches = || left.iter().flat_map(|(batches, _)| batches);
        let (built, probed): (Vec<_>, Vec<_>) = self.planned.on().iter().cloned().unzip();
        let columns = built.iter().map(|key| batches().map(|it| key.evaluate(it)?.into_array(it.num_rows())).collect());
        let columns = columns.collect::<Result<Vec<_>>>()?;
        outbox.into_iter().for_each(|outbox| outbox.send(&columns));
        let Some((condition, bytes)) = keys::condition(&probed, &self.planned.right().schema(), &columns)? else {
            return Ok(false);
        };
        left.iter().take(1).for_each(|(_, memory)| memory.grow(bytes));
        dynamic.update(condition)?;
        dynamic.mark_complete();
        Ok(true)
    }

    fn show_metrics_of(&self, join: &HashJoinExec) {
        join.metrics().unwrap_or_default().iter().for_each(|metric| self.metrics.register(Arc::clone(metric)));
    }

    fn replay(&self, batches: Vec<RecordBatch>) -> Rows {
        rows(&self.planned.left().schema(), stream::iter(batches).map(Ok))
    }

    fn reserve(&self, name: &str) -> MemoryReservation {
        MemoryConsumer::new(name).register(self.context.memory_pool())
    }
}

fn rows(schema: &SchemaRef, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Rows {
    Box::pin(RecordBatchStreamAdapter::new(Arc::clone(schema), batches))
}

/// Keeps `held` for as long as the stream.
fn holding(stream: Rows, held: impl Send + 'static) -> Rows {
    rows(&stream.schema(), stream.inspect(move |_| _ = &held))
}
