//! What runs where the data is: the scan, the writer, SQL functions, and the worker's service.
//!
//! Embedded, these operators run in the coordinator's own process. Nothing here sees the catalog.

pub mod cluster;
mod codec;
pub mod compact;
pub mod expressions;
pub mod functions;
pub mod integers;
mod keys;
mod outage;
mod panic;
pub mod render;
mod runtime;
pub mod scan;
mod seal;
mod sift;
pub mod source;
mod stand_in;
pub mod trace;
mod unary;
pub mod unload;
pub mod write;

pub use cluster::{ClusterKey, Directory, Registration, Service};
pub use outage::Outage;
pub use panic::catch_panics;
pub use runtime::{Limits, Runtime};
pub use seal::SealExec;
pub use stand_in::{fail_when, has_integer_keys, ready_to_run};
pub use unary::{Operator, UnaryExec};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// Passes on an error of Calve's own. In one process its type survives; between two, its text does.
fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// A batch that has its `rows` even with no columns, as one for `COUNT(*)` does.
fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, ArrowError> {
    RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))
}
