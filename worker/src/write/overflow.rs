//! Sorts the rows that a writer cannot write yet, within the memory limit.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::{SortOptions, take_record_batch};
use arrow::datatypes::{Field, SchemaBuilder, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Layout;
use crate::external;
use crate::stand_in::StandIn;

pub(super) struct Overflow {
    layout: Arc<Layout>,
    context: Arc<TaskContext>,
    sort: Option<Sort>,
    rows: u64,
}

/// DataFusion's external sort, fed through a channel.
struct Sort {
    schema: SchemaRef,
    input: mpsc::Sender<RecordBatch>,
    /// Polls for the first sorted batch, which is what makes the sort take its input.
    output: SpawnedTask<(Option<Result<RecordBatch>>, SendableRecordBatchStream)>,
}

impl Overflow {
    pub(super) fn new(layout: Arc<Layout>, context: Arc<TaskContext>) -> Self {
        Self { layout, context, sort: None, rows: 0 }
    }

    /// Keeps these rows of a conformed batch.
    pub(super) async fn push(&mut self, batch: &RecordBatch, rows: Vec<u32>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let batch = take_record_batch(batch, &UInt32Array::from(rows))?;
        let mut keys = self.layout.sort_keys(&batch)?;
        // Rows that are otherwise equal stay in the order in which they came.
        let arrivals = self.rows..self.rows + batch.num_rows() as u64;
        self.rows = arrivals.end;
        keys.push((Arc::new(UInt64Array::from_iter_values(arrivals)), SortOptions::default()));
        let sort = match self.sort.take() {
            Some(sort) => sort,
            None => {
                let mut schema = SchemaBuilder::from(batch.schema_ref().fields());
                let ordering = keys.iter().zip(batch.num_columns()..).map(|((values, options), index)| {
                    let name = format!("$key{index}");
                    schema.push(Field::new(&name, values.data_type().clone(), true));
                    PhysicalSortExpr::new(Arc::new(Column::new(&name, index)), *options)
                });
                let ordering =
                    LexOrdering::new(ordering).ok_or_else(|| internal_datafusion_err!("nothing to sort by"))?;
                Sort::start(Arc::new(schema.finish()), ordering, Arc::clone(&self.context))?
            }
        };
        let columns = batch.columns().iter().cloned().chain(keys.into_iter().map(|(values, _)| values));
        if sort.input.send(RecordBatch::try_new(Arc::clone(&sort.schema), columns.collect())?).await.is_err() {
            sort.output.join().await.map_err(external)?.0.transpose()?;
            return internal_err!("the writer's sort ended before its input");
        }
        self.sort = Some(sort);
        Ok(())
    }

    /// The rows that were kept, by partition and then in the table's order.
    pub(super) async fn finish(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let Some(Sort { input, output, .. }) = self.sort else { return Ok(stream::empty().boxed()) };
        drop(input);
        let (first, rest) = output.join().await.map_err(external)?;
        Ok(stream::iter(first).chain(rest).map(move |batch| self.layout.conform(batch?.columns())).boxed())
    }
}

impl Sort {
    fn start(schema: SchemaRef, ordering: LexOrdering, context: Arc<TaskContext>) -> Result<Self> {
        let (input, batches) = mpsc::channel(1);
        let batches = RecordBatchStreamAdapter::new(Arc::clone(&schema), ReceiverStream::new(batches).map(Ok));
        let sorted = SortExec::new(ordering, StandIn::of_stream(Box::pin(batches))).execute(0, context)?;
        Ok(Self { schema, input, output: SpawnedTask::spawn(sorted.into_future()) })
    }
}
