//! The writer as a plan node: one writer for each stream of its input.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PhysicalExpr, PlanProperties,
};
use futures::TryStreamExt;
use futures::future::OptionFuture;

use super::files::Files;
use super::overflow::Overflow;
use super::{Layout, report};
use crate::Runtime;
use crate::pace::Pace;

#[derive(Debug)]
pub struct WriteExec {
    input: Arc<dyn ExecutionPlan>,
    layout: Arc<Layout>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl WriteExec {
    pub(crate) fn new(input: Arc<dyn ExecutionPlan>, layout: Arc<Layout>) -> Self {
        let properties = per_stream(&input, Arc::clone(&report::SCHEMA));
        Self { input, layout, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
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

/// The properties of a node that maps each stream of `input` to one of its own.
pub(crate) fn per_stream(input: &Arc<dyn ExecutionPlan>, schema: SchemaRef) -> Arc<PlanProperties> {
    let streams = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
    let equivalences = EquivalenceProperties::new(schema);
    Arc::new(PlanProperties::new(equivalences, streams, EmissionType::Incremental, Boundedness::Bounded))
}

pub(crate) fn only_child(mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
    children.pop().ok_or_else(|| internal_datafusion_err!("a writer needs an input"))
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "WriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(only_child(children)?, Arc::clone(&self.layout))))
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
        let reading = if self.layout.rewriting.is_some() {
            Runtime::of(&context)?.forgetful(&context)
        } else {
            Arc::clone(&context)
        };
        let mut input = self.input.execute(partition, reading)?;
        let is_parallel = self.input.output_partitioning().partition_count() < Runtime::of(&context)?.limits().threads
            && !self.layout.is_paced();
        if is_parallel {
            // The next batch is made while this one is encoded.
            input = spawn_buffered(input, 1);
        }
        let mut reports = RecordBatchReceiverStreamBuilder::new(self.schema(), 16);
        let files =
            Files::new(Arc::clone(&self.layout), &context, reports.tx(), &self.metrics, partition, is_parallel)?;
        reports.spawn(write(input, Arc::clone(&self.layout), files, context));
        Ok(reports.build())
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "WriteExec: {}", self.layout.location)
    }
}
