//! Sorts the rows of a DELETE, UPDATE or MERGE into those that leave the table and those that are written.
//!
//! Each input row starts with the number of its action, its data file and its position there. The positions of rows
//! that leave are reported as bitmaps, and the values of those that are written go on to the writer.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array, RecordBatch, new_null_array};
use arrow::compute::FilterBuilder;
use arrow::compute::kernels::cmp::eq;
use arrow::datatypes::{DataType, Int64Type, Schema, SchemaRef};
use calve_proto::plan::Action;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::{Layout, Report, Tally, report};
use crate::{Operator, UnaryExec};

const ACTION: usize = 0;
const FILE: usize = 1;
const POSITION: usize = 2;

/// Bounds what a stream holds, and lets the coordinator stop a statement that changes one row again and again.
const ROWS_PER_REPORT: u64 = 1 << 18;

pub type ChangeExec = UnaryExec<Change>;

#[derive(Debug, Clone)]
pub struct Change {
    pub layout: Arc<Layout>,
    pub actions: Arc<[Action]>,
}

impl ChangeExec {
    /// Without rows to write, the node yields reports alone, and needs no writer above it.
    pub fn writes(&self) -> bool {
        self.operator.actions.iter().any(writes)
    }
}

impl Operator for Change {
    const NAME: &str = "ChangeExec";

    fn schema(&self, _: &Schema) -> SchemaRef {
        report::schema_with_rows(&self.layout, self.actions.iter().any(writes))
    }

    fn details(&self) -> Option<String> {
        let name = |action: &Action| match (action.removes, writes(action)) {
            (true, true) => "update",
            (true, false) => "delete",
            (false, _) => "insert",
        };
        Some(format!("actions=[{}]", self.actions.iter().map(name).format(", ")))
    }

    fn execute(node: &ChangeExec, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Self { layout, actions } = node.operator.clone();
        let rows = vec![0; actions.len()];
        let mut sorter = Sorter { layout, actions, schema: node.schema(), rows, removed: HashMap::new() };
        Ok(report::in_steps(node.input.execute(partition, context)?, node.schema(), move |batch| sorter.step(batch)))
    }
}

fn writes(action: &Action) -> bool {
    !action.values.is_empty()
}

struct Sorter {
    layout: Arc<Layout>,
    actions: Arc<[Action]>,
    schema: SchemaRef,
    rows: Vec<u64>,
    removed: HashMap<String, RoaringTreemap>,
}

impl Sorter {
    fn step(&mut self, batch: Option<RecordBatch>) -> Result<Vec<RecordBatch>> {
        let mut output = match &batch {
            Some(batch) => self.sort(batch)?,
            None => Vec::new(),
        };
        if batch.is_none() || self.rows.iter().sum::<u64>() >= ROWS_PER_REPORT {
            let rows = std::mem::replace(&mut self.rows, vec![0; self.actions.len()]);
            let tally = Tally { rows, removed: self.removed.drain().collect() };
            output.push(Report::Changed(tally).to_batch(&self.schema)?);
        }
        Ok(output)
    }

    fn sort(&mut self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let column = |index| batch.columns().get(index).ok_or_else(|| internal_datafusion_err!("no column {index}"));
        let mut written = Vec::new();
        for (number, action) in Arc::clone(&self.actions).iter().enumerate() {
            let taken: BooleanArray = eq(column(ACTION)?, &Int32Array::new_scalar(number as i32))?;
            let taken = FilterBuilder::new(&taken).optimize().build();
            if taken.count() == 0 {
                continue;
            }
            let taken_of = |index| -> Result<ArrayRef> { Ok(taken.filter(column(index)?)?) };
            self.rows[number] += taken.count() as u64;
            if action.removes {
                self.remove(&taken_of(FILE)?, &taken_of(POSITION)?)?;
            }
            if writes(action) {
                let values: Vec<_> = action.values.iter().map(|&index| taken_of(index as usize)).try_collect()?;
                let (_, mut columns, rows) = self.layout.conform(&values)?.into_parts();
                columns.push(new_null_array(&DataType::Binary, rows));
                written.push(RecordBatch::try_new(Arc::clone(&self.schema), columns)?);
            }
        }
        Ok(written)
    }

    fn remove(&mut self, files: &ArrayRef, positions: &ArrayRef) -> Result<()> {
        let (Some(files), Some(positions)) = (files.as_string_view_opt(), positions.as_primitive_opt::<Int64Type>())
        else {
            return internal_err!("rows are placed by {} and {}", files.data_type(), positions.data_type());
        };
        for (file, rows) in &files.iter().zip(positions).chunk_by(|(file, _)| *file) {
            let removed = match file {
                Some(file) if let Some(removed) = self.removed.get_mut(file) => removed,
                Some(file) => self.removed.entry(file.to_owned()).or_default(),
                None => return internal_err!("a row that is to be removed has no file"),
            };
            for (_, position) in rows {
                let position = position.and_then(|position| u64::try_from(position).ok());
                removed.insert(position.ok_or_else(|| internal_datafusion_err!("a row has no position"))?);
            }
        }
        Ok(())
    }
}
