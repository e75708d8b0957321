//! Joins sides that went to disk, as many buckets at a time as fit in memory.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{JoinType, NullEquality, Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::joins::PartitionMode;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PhysicalExpr};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use super::buckets::{BUCKETS, Buckets, Division};
use super::{Join, Rows, holding, rows};
use crate::runtime::memory::{JOIN, least_join_share};
use crate::stand_in::{Plan, StandIn};

/// A bucket that is still too large after this many divisions has few keys, and no division will help.
const MOST_DEPTH: u64 = 3;
/// The column that numbers the probe side's rows, where their order matters.
const PLACE: &str = "$place";

type Batches = BoxStream<'static, Result<RecordBatch>>;

impl Join {
    pub(super) async fn spill_left(&self, input: Rows, depth: u64) -> Result<Buckets> {
        self.spill(input, self.planned.on().iter().map(|(key, _)| Arc::clone(key)).collect(), depth).await
    }

    async fn spill(&self, input: Rows, keys: Vec<Arc<dyn PhysicalExpr>>, depth: u64) -> Result<Buckets> {
        let limits = self.runtime.limits();
        let division = Division {
            keys,
            depth,
            spreads_nulls: self.planned.null_equality() == NullEquality::NullEqualsNothing,
            folder: self.runtime.spill_dir(),
            buffer_bytes: (limits.memory_limit / 16 / limits.threads.max(2)).min(32 << 20),
            memory: self.reserve("a join's rows on their way to disk"),
            spilled_bytes: MetricBuilder::new(&self.metrics).spilled_bytes(0),
        };
        let spilled = division.spilled_bytes.clone();
        let buckets = Buckets::write(input, division).await;
        metrics::counter!("calve_join_spilled_bytes_total").increment(spilled.value() as u64);
        buckets
    }

    /// One stream for each partition of the probe side.
    pub(super) fn in_passes(self: Arc<Self>, left: Vec<Buckets>, mut right: Vec<Rows>) -> Vec<Rows> {
        let (count, schema) = (right.len(), self.planned.schema());
        // Whether a row of the build side has a match is known only to whoever has seen all of the probe side.
        let sees_all = !self.follows_probe() && *self.planned.join_type() != JoinType::Inner;
        if self.planned.mode == PartitionMode::CollectLeft && sees_all {
            right = vec![rows(&self.planned.right().schema(), stream::select_all(right))];
        }
        let left: Vec<_> = left.into_iter().map(Arc::new).collect();
        let start =
            |(right, left)| rows(&schema, stream::once(std::future::ready(self.partition(left, right))).try_flatten());
        let mut streams: Vec<_> = right.into_iter().zip(left.into_iter().cycle()).map(start).collect();
        streams.resize_with(count, || rows(&schema, stream::empty()));
        streams
    }

    /// Whether the join's rows come in the order of the probe side's.
    fn follows_probe(&self) -> bool {
        self.planned.maintains_input_order().last() == Some(&true)
    }

    /// The optimizer may have put a sort beneath the join, on a column that the join does not even pass on.
    fn keeps_order(&self) -> bool {
        fn is_ordered(plan: &Plan) -> bool {
            let mut children = plan.children().into_iter().zip(plan.maintains_input_order());
            plan.output_ordering().is_some() || children.any(|(child, is_kept)| is_kept && is_ordered(child))
        }
        self.follows_probe() && is_ordered(self.planned.right())
    }

    fn partition(self: &Arc<Self>, left: Arc<Buckets>, right: Rows) -> Result<Rows> {
        let schema = self.planned.schema();
        let joined = if self.keeps_order() {
            let columns: Vec<_> = (0..schema.fields().len()).collect();
            // The matches of one row stay in the order of the build side, which the optimizer counts on too.
            let order =
                [0, 1].map(|at| PhysicalSortExpr::new_default(Arc::new(Column::new(PLACE, columns.len() + at))));
            let unsorted = rows(&with_place(&schema), Arc::clone(self).passes(left, numbered(right)));
            let sorted = SortExec::new(order.into(), StandIn::of_stream(numbered(unsorted)));
            let sorted = sorted.execute(0, Arc::clone(&self.context))?;
            rows(&schema, sorted.map(move |batch| Ok(batch?.project(&columns)?)))
        } else {
            rows(&schema, Arc::clone(self).passes(left, right))
        };
        match self.planned.fetch() {
            Some(most) => LocalLimitExec::new(StandIn::of_stream(joined), most).execute(0, Arc::clone(&self.context)),
            None => Ok(joined),
        }
    }

    fn passes(self: Arc<Self>, left: Arc<Buckets>, right: Rows) -> Batches {
        let passes = async move {
            let keys = self.planned.on().iter().map(|(_, key)| Arc::clone(key)).collect();
            let right = self.spill(right, keys, left.depth).await?;
            let next = async |(first, join, left, right): (usize, Arc<Self>, Arc<Buckets>, Buckets)| {
                if first == BUCKETS {
                    return Ok(None);
                }
                let (end, batches) = join.pass_from(first, &left, &right).await?;
                Result::<_>::Ok(Some((batches, (end, join, left, right))))
            };
            Result::<_>::Ok(stream::try_unfold((0, self, left, right), next).try_flatten())
        };
        passes.try_flatten_stream().boxed()
    }

    /// Joins the buckets from `first` on that fit, and at least that one. Says where the next pass starts.
    async fn pass_from(self: &Arc<Self>, first: usize, left: &Buckets, right: &Buckets) -> Result<(usize, Batches)> {
        let memory = self.reserve(JOIN);
        let end = (first..BUCKETS).find(|&bucket| memory.try_grow(left.cost(bucket)).is_err()).unwrap_or(BUCKETS);
        if end > first {
            return Ok((end, self.pass(first..end, left, right, memory)?));
        }
        let (bucket, cost) = (first..first + 1, left.cost(first));
        if left.depth < MOST_DEPTH && left.used() > 1 && cost > least_join_share(self.runtime.limits().memory_limit) {
            let divided = self.spill_left(left.read(bucket.clone()), left.depth + 1).await?;
            return Ok((bucket.end, Arc::clone(self).passes(Arc::new(divided), right.read(bucket))));
        }
        let memory = self.reserve("a join, for rows that have the same key,");
        memory.try_grow(cost)?;
        Ok((bucket.end, self.pass(bucket, left, right, memory)?))
    }

    fn pass(
        &self,
        buckets: Range<usize>,
        left: &Buckets,
        right: &Buckets,
        memory: MemoryReservation,
    ) -> Result<Batches> {
        let sides = [left, right].map(|side| StandIn::of_stream(side.read(buckets.clone())));
        let join = self.planned.builder().reset_state().with_partition_mode(PartitionMode::CollectLeft);
        let mut join = join.with_fetch(None).with_new_children(sides.into())?;
        if self.keeps_order() {
            join = join.with_projection(Some(self.projection_with_place()?));
        }
        let join = join.build()?;
        let batches = holding(join.execute(0, Arc::clone(&self.unaccounted))?, memory);
        self.show_metrics_of(&join);
        Ok(batches.boxed())
    }

    /// The planned columns, and then the probe side's last.
    fn projection_with_place(&self) -> Result<Vec<usize>> {
        let width = self.planned.join_schema().fields().len();
        let marks = usize::from(*self.planned.join_type() == JoinType::RightMark);
        let place = width.checked_sub(marks).ok_or_else(|| internal_datafusion_err!("a mark join has no mark"))?;
        let planned = self.planned.projection.as_deref().map_or_else(|| (0..width).collect(), <[usize]>::to_vec);
        Ok(planned.into_iter().map(|column| column + usize::from(column >= place)).chain([place]).collect())
    }
}

fn with_place(schema: &Schema) -> SchemaRef {
    let place = Arc::new(Field::new(PLACE, DataType::UInt64, false));
    let fields: Vec<_> = schema.fields().iter().cloned().chain([place]).collect();
    Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

fn numbered(input: Rows) -> Rows {
    let (schema, mut count) = (with_place(&input.schema()), 0);
    let numbered = Arc::clone(&schema);
    let number = move |batch: Result<RecordBatch>| {
        let (_, mut columns, length) = batch?.into_parts();
        columns.push(Arc::new(UInt64Array::from_iter_values(count..count + length as u64)));
        count += length as u64;
        Ok(RecordBatch::try_new(Arc::clone(&numbered), columns)?)
    };
    rows(&schema, input.map(number))
}
