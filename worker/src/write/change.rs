//! Sorts the rows of a DELETE, UPDATE or MERGE into those that leave the table and those that are written.
//!
//! Each input row starts with the number of its action, its data file and its position there. The positions of rows
//! that leave are reported as bitmaps, and the values of those that are written go on to the writer.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array, RecordBatch, new_null_array};
use arrow::compute::FilterBuilder;
use arrow::compute::kernels::cmp::eq;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use calve_proto::plan::Action;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use roaring::RoaringTreemap;

use super::exec::{only_child, per_stream};
use super::{Layout, Report, Tally, report};

const ACTION: usize = 0;
const FILE: usize = 1;
const POSITION: usize = 2;

/// Bounds what a stream holds, and lets the coordinator stop a statement that changes one row again and again.
const ROWS_PER_REPORT: u64 = 1 << 18;

#[derive(Debug)]
pub struct ChangeExec {
    input: Arc<dyn ExecutionPlan>,
    layout: Arc<Layout>,
    actions: Arc<[Action]>,
    properties: Arc<PlanProperties>,
}

impl ChangeExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, layout: Arc<Layout>, actions: Arc<[Action]>) -> Self {
        let stored = layout.stored.fields().iter().filter(|_| actions.iter().any(writes));
        let fields = stored.map(|field| Field::clone(field).with_nullable(true)).chain([report::field()]);
        let properties = per_stream(&input, Arc::new(Schema::new(fields.collect_vec())));
        Self { input, layout, actions, properties }
    }

    /// Without rows to write, the node yields reports alone, and needs no writer above it.
    pub fn writes(&self) -> bool {
        self.actions.iter().any(writes)
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.layout
    }

    pub(crate) fn actions(&self) -> &[Action] {
        &self.actions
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
    /// Takes each batch of the input, and then `None`.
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

impl ExecutionPlan for ChangeExec {
    fn name(&self) -> &str {
        "ChangeExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(only_child(children)?, Arc::clone(&self.layout), Arc::clone(&self.actions))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut sorter = Sorter {
            layout: Arc::clone(&self.layout),
            actions: Arc::clone(&self.actions),
            schema: self.schema(),
            rows: vec![0; self.actions.len()],
            removed: HashMap::new(),
        };
        let input = self.input.execute(partition, context)?.map_ok(Some).chain(stream::iter([Ok(None)]));
        let steps = input.map(move |batch| sorter.step(batch?));
        let output = steps.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), output)))
    }
}

impl DisplayAs for ChangeExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let name = |action: &Action| match (action.removes, writes(action)) {
            (true, true) => "update",
            (true, false) => "delete",
            (false, _) => "insert",
        };
        write!(f, "ChangeExec: actions=[{}]", self.actions.iter().map(name).format(", "))
    }
}
