//! The one scan: file tasks become rows, on any number of threads and workers.

mod adapt;
mod ahead;
mod bounds;
mod columns;
mod deletes;
mod disk;
mod exec;
mod file;
mod formats;
mod hot;
mod meter;
mod nan;
mod packed;
mod parts;
mod reader;
mod sieve;
mod tasks;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use calve_iceberg::arrow::sql_field;
use calve_iceberg::{Field, NameMapping};
use calve_proto::plan::{DeleteSet, FileTask, Origin};
use datafusion::common::{Result, Statistics};
use datafusion::physical_plan::PhysicalExpr;
use itertools::Itertools;

use crate::external;

pub use bounds::Manifests;
pub use deletes::deleted_positions;
pub(crate) use disk::DiskCache;
pub use exec::{Gauge, ScanExec};
pub(crate) use formats::{Footers, read_avro};
pub(crate) use hot::ColumnCache;
pub use parts::{Form, Part, typed_values};
pub use tasks::{assign, recorded_path, split, task_size};

/// What a scan reads, and how.
#[derive(Debug, Clone)]
pub struct Scan {
    pub name: String,
    pub origin: Origin,
    pub columns: Vec<Field>,
    /// What those of the columns stand for that are not the table's own.
    pub parts: Arc<[Part]>,
    pub schema: SchemaRef,
    pub tasks: Arc<[FileTask]>,
    /// What the tasks refer to by index.
    pub deletes: Arc<[DeleteSet]>,
    pub name_mapping: Option<Arc<NameMapping>>,
    /// The streams that share the tasks.
    pub partitions: usize,
    /// Conditions by which rows may be left out. They save work and are never relied on: the filter or join that a
    /// hint comes from stays in the plan.
    pub hints: Vec<Arc<dyn PhysicalExpr>>,
    /// Each stream may stop after this many rows.
    pub limit: Option<usize>,
    /// Known to the planner only, as are the rest.
    pub statistics: Arc<Statistics>,
    pub takes_hints: bool,
    pub kept: Vec<Kept>,
    pub manifests: Option<Arc<dyn Manifests>>,
}

/// How many manifests, or files of one kind, planning kept and skipped.
#[derive(Debug, Clone, Copy)]
pub struct Kept {
    pub what: &'static str,
    pub kept: usize,
    pub skipped: usize,
}

impl Scan {
    pub fn new(name: String, origin: Origin, columns: Vec<Field>, tasks: Vec<FileTask>) -> Result<Self> {
        let schema = match origin {
            Origin::Table => sql_schema(&columns)?,
            Origin::Source => crate::source::schema(&columns).map_err(external)?,
        };
        Ok(Self {
            name,
            origin,
            columns,
            parts: Arc::default(),
            statistics: Arc::new(Statistics::new_unknown(&schema)),
            schema,
            tasks: tasks.into(),
            deletes: Arc::default(),
            name_mapping: None,
            partitions: 1,
            hints: Vec::new(),
            limit: None,
            takes_hints: true,
            kept: Vec::new(),
            manifests: None,
        })
    }

    pub fn with_parts(mut self, parts: Vec<Part>) -> Result<Self> {
        if !parts.is_empty() {
            self.parts = parts.into();
            self.schema = self.schema_of(&self.columns)?;
        }
        Ok(self)
    }

    /// Some of the scan's columns or the table's, as queries see them.
    fn schema_of(&self, columns: &[Field]) -> Result<SchemaRef> {
        let field = |column| match Part::behind(column, &self.parts) {
            Some(part) => part.arrow_field(),
            None => sql_field(column).map_err(external),
        };
        Ok(Arc::new(Schema::new(columns.iter().map(field).collect::<Result<Vec<_>>>()?)))
    }

    /// The delete sets, with those that none of the tasks lists left empty.
    pub(crate) fn deletes_in_use(&self) -> Vec<DeleteSet> {
        let mut sets = vec![DeleteSet::default(); self.deletes.len()];
        for index in self.tasks.iter().flat_map(tasks::deletes).unique().map(|&index| index as usize) {
            if let Some((set, whole)) = sets.get_mut(index).zip(self.deletes.get(index)) {
                set.clone_from(whole);
            }
        }
        sets
    }

    pub fn bytes(&self) -> u64 {
        self.tasks.iter().map(tasks::weight).sum()
    }

    /// How many tasks a stream may have begun. Each holds a row group of its file, and so does its next.
    fn tasks_ahead(&self, memory_limit: usize) -> usize {
        const MOST: u64 = 6;
        let is_remote = self.tasks.first().is_some_and(|task| calve_storage::local_path(&task.location).is_none());
        if !is_remote || self.origin == Origin::Source || self.limit.is_some() {
            return 1;
        }
        let largest = self.tasks.iter().map(tasks::weight).fold(tasks::PACK_BYTES, u64::max);
        (memory_limit as u64 / 16 / self.partitions.max(1) as u64 / largest).clamp(1, MOST) as usize
    }

    /// How many threads the scan can keep usefully busy.
    pub fn parallelism(&self) -> usize {
        const BYTES_PER_THREAD: u64 = 256 << 10;
        (self.bytes().div_ceil(BYTES_PER_THREAD) as usize).min(self.tasks.len()).max(1)
    }
}

fn sql_schema(columns: &[Field]) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::new(columns.iter().map(sql_field).collect::<Result<Vec<_>, _>>().map_err(external)?)))
}
