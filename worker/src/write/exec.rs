//! The writer as a plan node: one writer for each stream of its input.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;
use futures::future::OptionFuture;

use super::files::Files;
use super::overflow::Overflow;
use super::{Layout, report};
use crate::runtime::pace::Pace;
use crate::{Operator, Runtime, UnaryExec};

pub type WriteExec = UnaryExec<Write>;

#[derive(Debug, Clone)]
pub struct Write(pub(crate) Arc<Layout>);

impl Operator for Write {
    const NAME: &str = "WriteExec";

    fn schema(&self, _: &Schema) -> SchemaRef {
        Arc::clone(&report::SCHEMA)
    }

    fn details(&self) -> Option<String> {
        Some(self.0.location.clone())
    }

    fn execute(node: &WriteExec, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (Self(layout), runtime) = (&node.operator, Runtime::of(&context)?);
        let reading = if layout.rewriting.is_some() { runtime.forgetful(&context) } else { Arc::clone(&context) };
        let mut input = node.input.execute(partition, reading)?;
        let is_parallel =
            node.input.output_partitioning().partition_count() < runtime.limits().threads && !layout.is_paced();
        if is_parallel {
            // The next batch is made while this one is encoded.
            input = spawn_buffered(input, 1);
        }
        let mut reports = RecordBatchReceiverStreamBuilder::new(node.schema(), 16);
        let files = Files::new(Arc::clone(layout), &context, reports.tx(), &node.metrics, partition, is_parallel)?;
        reports.spawn(write(input, Arc::clone(layout), files, context));
        Ok(reports.build())
    }
}

/// Rows of the first few partitions go straight to their files. The others are sorted, on disk if need be, and then
/// written one partition at a time. So does every row of a table with a sort order.
async fn write(
    mut input: SendableRecordBatchStream,
    layout: Arc<Layout>,
    mut files: Files,
    context: Arc<TaskContext>,
) -> Result<()> {
    let scans = Arc::clone(&Runtime::of(&context)?.scans);
    let mut pace = layout.is_paced().then(|| Pace::new(scans));
    let mut overflow = Overflow::new(Arc::clone(&layout), context);
    while let Some(batch) = input.try_next().await? {
        let (batch, reports) = report::split(batch, layout.stored.fields().len())?;
        if let Some(reports) = reports {
            files.pass_on(reports).await?;
        }
        let batch = layout.conform(batch.columns())?;
        files.received(batch.num_rows()).await?;
        let mut later = Vec::new();
        for group in layout.groups(&batch)? {
            if layout.order.is_unsorted() && files.has_room_for(&group) {
                files.write(&group, &batch).await?;
            } else {
                later.extend(group.rows);
            }
        }
        overflow.push(&batch, later).await?;
        OptionFuture::from(pace.as_mut().map(Pace::rest)).await;
    }
    // Releases the input's memory, for the sort.
    drop(input);
    pace.iter_mut().for_each(Pace::end_scan);
    files.close_all().await?;

    let mut sorted = overflow.finish().await?;
    while let Some(batch) = sorted.try_next().await? {
        for group in layout.groups(&batch)? {
            if !files.is_open(&group) {
                files.close_all().await?;
            }
            files.write(&group, &batch).await?;
        }
        OptionFuture::from(pace.as_mut().map(Pace::rest)).await;
    }
    files.finish().await
}
