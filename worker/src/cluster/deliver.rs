//! The node that ends a query whose client fetches from the workers. Each task's rows become one part of the result,
//! and the coordinator gets only reports, as it does from a writer. So the part lives exactly as long as the stage.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{AsArray, BinaryArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::convert::{IpcSchemaEncoder, fb_to_schema};
use calve_proto::plan::delivery::{Kind, Left, Part};
use calve_proto::plan::{self as pb, Delivery};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion_distributed::DistributedTaskContext;
use futures::TryStreamExt;
use prost::Message;
use tokio::sync::mpsc::Sender;

use super::outlets::{Outlet, Outlets};
use crate::{Operator, UnaryExec, external};

/// How often a part that is being computed says so. The coordinator takes silence for a client that does not read.
const HEARTBEAT: Duration = Duration::from_millis(250);

static REPORTS: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("delivery", DataType::Binary, false)])));

pub type DeliverExec = UnaryExec<Deliver>;

#[derive(Debug, Clone)]
pub struct Deliver {
    /// The columns as the client was told of them.
    pub promised: SchemaRef,
}

impl DeliverExec {
    /// What a batch of the node's output says.
    pub fn reports(batch: &RecordBatch) -> Result<Vec<Kind>> {
        let rows = batch.columns().iter().filter_map(|column| column.as_binary_opt::<i32>()).flatten().flatten();
        rows.filter_map(|row| Delivery::decode(row).map(|report| report.kind).map_err(external).transpose()).collect()
    }
}

impl Deliver {
    pub(crate) fn to_proto(&self) -> pb::Deliver {
        pb::Deliver { schema: IpcSchemaEncoder::new().schema_to_fb(&self.promised).finished_data().to_vec() }
    }

    pub(crate) fn from_proto(node: &pb::Deliver) -> Result<Self> {
        let schema = arrow::ipc::root_as_schema(&node.schema).map_err(|error| internal_datafusion_err!("{error}"))?;
        Ok(Self { promised: Arc::new(fb_to_schema(schema)) })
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

impl Operator for Deliver {
    const NAME: &str = "DeliverExec";

    fn schema(&self, _: &Schema) -> SchemaRef {
        Arc::clone(&REPORTS)
    }

    fn streams(_: usize) -> usize {
        1
    }

    fn execute(node: &DeliverExec, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let outlets = context.session_config().get_extension::<Outlets>();
        let outlets = outlets.ok_or_else(|| internal_datafusion_err!("only a worker can deliver a result"))?;
        let (parts, promised) =
            (DistributedTaskContext::from_ctx(&context).task_count as u32, Arc::clone(&node.operator.promised));
        let mut rows = execute_stream(Arc::clone(&node.input), context)?;
        let mut output = RecordBatchReceiverStreamBuilder::new(node.schema(), 16);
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
