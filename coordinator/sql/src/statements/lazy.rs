//! A table of `information_schema` whose rows are made only when it is read.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use crate::Result;

type Batches = BoxStream<'static, Result<RecordBatch>>;

struct Lazy {
    schema: SchemaRef,
    read: Box<dyn Fn() -> Batches + Send + Sync>,
}

pub(crate) fn table(
    schema: SchemaRef,
    read: impl Fn() -> Batches + Send + Sync + 'static,
) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(StreamingTable::try_new(Arc::clone(&schema), vec![Arc::new(Lazy { schema, read: Box::new(read) })])?))
}

impl PartitionStream for Lazy {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), (self.read)().err_into()))
    }
}

impl fmt::Debug for Lazy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lazy").field(&self.schema).finish()
    }
}
