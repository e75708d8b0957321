//! The one writer: rows become finished Parquet data files, with their metrics. It commits nothing.

mod change;
mod curve;
mod deletes;
mod encoder;
mod exec;
mod file;
mod files;
mod layout;
mod load;
mod overflow;
mod report;
mod route;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

pub use change::{Change, ChangeExec};
pub use deletes::{Deleted, position_files, vectors};
pub use exec::{Write, WriteExec};
pub use layout::Layout;
pub use load::{Load, LoadExec, MOST_FAULTS};
pub use report::{Report, Tally};
pub(crate) use route::{Route, RouteExec};

/// How many writers share a write.
#[derive(Debug, Clone, Copy)]
pub enum Writers {
    /// For few rows, which more writers would only scatter over more small files.
    One,
    /// One for each stream of the input or, after a shuffle by partition, this many on each node.
    PerNode(usize),
}

/// A plan that writes the rows of `input`, and yields [`Report`]s.
///
/// The input has the table's columns in order, of any types that convert. Sorted input stays sorted in the files.
pub fn plan(input: Arc<dyn ExecutionPlan>, layout: Arc<Layout>, writers: Writers) -> Result<Arc<dyn ExecutionPlan>> {
    let streams = input.output_partitioning().partition_count();
    let is_sorted = streams == 1 && input.output_ordering().is_some();
    let rows: Arc<dyn ExecutionPlan> = match writers {
        Writers::One if streams > 1 => Arc::new(CoalescePartitionsExec::new(input)),
        Writers::PerNode(count) if !layout.spec.is_unpartitioned() && !is_sorted => {
            let route = RouteExec::new(input, Route(Arc::clone(&layout)));
            let by_key = Partitioning::Hash(vec![route.key()], count);
            Arc::new(RepartitionExec::try_new(Arc::new(route), by_key)?)
        }
        _ => input,
    };
    Ok(Arc::new(WriteExec::new(rows, Write(layout))))
}

#[cfg(test)]
mod tests;
