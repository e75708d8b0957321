//! The node that ends a query whose client fetches from the workers. Each task's rows become one part of the result,
//! and the coordinator gets only reports, as it does from a writer. So the part lives exactly as long as the stage.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::convert::{IpcSchemaEncoder, fb_to_schema};
use calve_proto::plan::delivery::{Kind, Left, Part};
use calve_proto::plan::{self as pb, Delivery};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties, execute_stream,
};
use datafusion_distributed::DistributedTaskContext;
use futures::TryStreamExt;
use prost::Message;
use tokio::sync::mpsc::Sender;

use super::outlets::{Outlet, Outlets};
use crate::external;

/// How often a part that is being computed says so. The coordinator takes silence for a client that does not read.
const HEARTBEAT: Duration = Duration::from_millis(250);

static REPORTS: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("delivery", DataType::Binary, false)])));

#[derive(Debug)]
pub struct DeliverExec {
    input: Arc<dyn ExecutionPlan>,
    promised: SchemaRef,
    properties: Arc<PlanProperties>,
}

impl DeliverExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, promised: SchemaRef) -> Self {
        let (columns, streams) =
            (EquivalenceProperties::new(Arc::clone(&REPORTS)), Partitioning::UnknownPartitioning(1));
        let properties = PlanProperties::new(columns, streams, EmissionType::Incremental, Boundedness::Bounded);
        Self { input, promised, properties: Arc::new(properties) }
    }

    /// What a batch of the node's output says.
    pub fn reports(batch: &RecordBatch) -> Result<Vec<Kind>> {
        let rows = batch.columns().iter().filter_map(|column| column.as_binary_opt::<i32>()).flatten().flatten();
        rows.filter_map(|row| Delivery::decode(row).map(|report| report.kind).map_err(external).transpose()).collect()
    }

    pub(crate) fn to_proto(&self) -> pb::Deliver {
        pb::Deliver { schema: IpcSchemaEncoder::new().schema_to_fb(&self.promised).finished_data().to_vec() }
    }

    pub(crate) fn from_proto(input: Arc<dyn ExecutionPlan>, node: &pb::Deliver) -> Result<Self> {
        let schema = arrow::ipc::root_as_schema(&node.schema).map_err(|error| internal_datafusion_err!("{error}"))?;
        Ok(Self::new(input, Arc::new(fb_to_schema(schema))))
    }
}

struct Reports(Sender<Result<RecordBatch>>);

impl Reports {
    async fn send(&self, kind: Kind) -> Result<()> {
        let row = BinaryArray::from_iter_values([Delivery { kind: Some(kind) }.encode_to_vec()]);
        let batch = RecordBatch::try_new(Arc::clone(&REPORTS), vec![Arc::new(row)])?;
        // Without a receiver this task is about to be ended.
        drop(self.0.send(Ok(batch)).await);
        Ok(())
    }
}

/// Whether the client took every row.
async fn pass_on(
    first: Option<RecordBatch>,
    mut rest: SendableRecordBatchStream,
    outlet: &Outlet,
    reports: &Reports,
) -> Result<bool> {
    let mut next = first;
    while let Some(batch) = next {
        let rows = batch.num_rows() as u64;
        if !outlet.send(batch).await {
            return Ok(false);
        }
        reports.send(Kind::Rows(rows)).await?;
        next = loop {
            tokio::select! {
                batch = rest.try_next() => break batch.map_err(|error| outlet.fail(error))?,
                () = outlet.abandoned() => return Ok(false),
                () = tokio::time::sleep(HEARTBEAT) => reports.send(Kind::Rows(0)).await?,
            }
        };
    }
    drop(rest);
    Ok(outlet.finish().await)
}

impl ExecutionPlan for DeliverExec {
    fn name(&self) -> &str {
        "DeliverExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let input = children.pop().ok_or_else(|| internal_datafusion_err!("a delivery needs an input"))?;
        Ok(Arc::new(Self::new(input, Arc::clone(&self.promised))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let outlets = context.session_config().get_extension::<Outlets>();
        let outlets = outlets.ok_or_else(|| internal_datafusion_err!("only a worker can deliver a result"))?;
        let (parts, promised) =
            (DistributedTaskContext::from_ctx(&context).task_count as u32, Arc::clone(&self.promised));
        let mut rows = execute_stream(Arc::clone(&self.input), context)?;
        let mut output = RecordBatchReceiverStreamBuilder::new(self.schema(), 16);
        let reports = Reports(output.tx());
        output.spawn(async move {
            // Until there is a ticket, a failure is reported whole, and the query can be run again.
            let first = rows.try_next().await?;
            let (outlet, location) = (outlets.open(promised), outlets.location.clone());
            let part = Part { location, ticket: outlet.ticket(), parts };
            reports.send(Kind::Ready(part)).await?;
            if pass_on(first, rows, &outlet, &reports).await? {
                Ok(())
            } else {
                reports.send(Kind::Left(Left {})).await
            }
        });
        Ok(output.build())
    }
}

impl DisplayAs for DeliverExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
