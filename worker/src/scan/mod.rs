//! The one scan: file tasks become rows, on any number of threads and workers.

mod columns;
mod exec;
mod meter;
mod parquet;
mod reader;
mod sieve;
mod tasks;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use calve_iceberg::Field;
use calve_iceberg::arrow::{sql_field, storage_field};
use calve_proto::plan::{FileTask, Origin};
use datafusion::common::{Result, Statistics};
use datafusion::physical_plan::PhysicalExpr;

use crate::external;

pub use exec::ScanExec;
pub use tasks::{assign, split, task_size};

/// What a scan reads, and how.
#[derive(Debug, Clone)]
pub struct Scan {
    pub name: String,
    pub origin: Origin,
    pub columns: Vec<Field>,
    pub schema: SchemaRef,
    pub tasks: Arc<[FileTask]>,
    /// The streams that share the tasks.
    pub partitions: usize,
    /// Conditions by which rows may be left out. They save work and are never relied on: the filter or join that a
    /// hint comes from stays in the plan.
    pub hints: Vec<Arc<dyn PhysicalExpr>>,
    /// Each stream may stop after this many rows.
    pub limit: Option<usize>,
    /// Known to the planner only, as is `pruning`.
    pub statistics: Arc<Statistics>,
    pub pruning: Option<Pruning>,
}

/// What planning a table's scan kept and skipped.
#[derive(Debug, Clone, Copy)]
pub struct Pruning {
    pub manifests_kept: usize,
    pub manifests_skipped: usize,
    pub files_kept: usize,
    pub files_skipped: usize,
}

impl Scan {
    pub fn new(name: String, origin: Origin, columns: Vec<Field>, tasks: Vec<FileTask>) -> Result<Self> {
        let field = match origin {
            Origin::Table => sql_field,
            Origin::Source => storage_field,
        };
        let fields = columns.iter().map(field).collect::<Result<Vec<_>, _>>().map_err(external)?;
        let schema = Arc::new(Schema::new(fields));
        Ok(Self {
            name,
            origin,
            columns,
            statistics: Arc::new(Statistics::new_unknown(&schema)),
            schema,
            tasks: tasks.into(),
            partitions: 1,
            hints: Vec::new(),
            limit: None,
            pruning: None,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.tasks.iter().map(tasks::weight).sum()
    }

    /// How many threads the scan can keep usefully busy.
    pub fn parallelism(&self) -> usize {
        const BYTES_PER_THREAD: u64 = 256 << 10;
        (self.bytes().div_ceil(BYTES_PER_THREAD) as usize).min(self.tasks.len()).max(1)
    }
}
