//! Makes a table's rows of the rows of users' files, and reports how many of each file were loaded or rejected.
//!
//! Its input ends in [`crate::source::load_columns`]. A row is rejected if it comes with a fault, or if one of its values
//! cannot be computed or does not fit its column.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::{filter_record_batch, is_null};
use arrow::datatypes::{DataType, Int32Type, Int64Type, Schema, SchemaRef};
use calve_iceberg::arrow::conform;
use calve_proto::plan::fault::Reach;
use calve_proto::plan::{Fault, FileTally};
use calve_proto::store::LoadError;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use prost::Message;

use super::{Layout, Report, report};
use crate::render::Values;
use crate::{Operator, UnaryExec, external, sift};

/// Of further rejected rows, only the first of each file is described.
pub const MOST_FAULTS: usize = 10_000;
const MOST_VALUE_CHARS: usize = 80;

pub type LoadExec = UnaryExec<Load>;

#[derive(Debug, Clone)]
pub struct Load {
    pub layout: Arc<Layout>,
    /// One for each of the table's columns.
    pub values: Vec<Arc<dyn PhysicalExpr>>,
    pub only_validates: bool,
}

impl Operator for Load {
    const NAME: &str = "LoadExec";

    fn schema(&self, _: &Schema) -> SchemaRef {
        report::schema_with_rows(&self.layout, !self.only_validates)
    }

    fn execute(node: &LoadExec, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let load = node.operator.clone();
        let mut sorter = Sorter { load, schema: node.schema(), tallies: BTreeMap::new(), described: 0 };
        Ok(report::in_steps(node.input.execute(partition, context)?, node.schema(), move |batch| sorter.step(batch)))
    }
}

impl Load {
    fn convert(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>, LoadError> {
        let column = |(value, field): (&Arc<dyn PhysicalExpr>, &calve_iceberg::Field)| {
            let computed = value.evaluate(rows).and_then(|it| it.into_array(rows.num_rows()));
            let computed =
                computed.map_err(|error| format!("column '{}': {}", field.name, error.find_root().message()));
            computed.and_then(|array| conform(&array, field).map_err(|error| error.to_string())).map_err(|message| {
                LoadError {
                    message,
                    line: None,
                    column: Some(field.name.clone()),
                    value: collect_columns(value)
                        .iter()
                        .map(|column| column.index())
                        .min()
                        .and_then(|at| first_value(rows, at)),
                }
            })
        };
        self.values.iter().zip(self.layout.columns()).map(column).collect()
    }
}

fn first_value(rows: &RecordBatch, column: usize) -> Option<String> {
    let (values, mut text) = (Values::new(rows.schema_ref().field(column), rows.column(column)).ok()?, String::new());
    (!values.is_null(0)).then(|| values.text(0, &mut text))?.ok()?;
    Some(text.chars().take(MOST_VALUE_CHARS).collect())
}

struct Sorter {
    load: Load,
    schema: SchemaRef,
    /// Since the last report.
    tallies: BTreeMap<u32, FileTally>,
    described: usize,
}

impl Sorter {
    fn step(&mut self, batch: Option<RecordBatch>) -> Result<Vec<RecordBatch>> {
        let described = self.described;
        let mut output = batch.as_ref().map_or(Ok(Vec::new()), |batch| self.sort(batch))?;
        // The coordinator may stop at the first fault.
        if batch.is_none() || self.described > described {
            for tally in std::mem::take(&mut self.tallies).into_values() {
                output.push(Report::Loaded(tally).to_batch(&self.schema)?);
            }
        }
        Ok(output)
    }

    fn tally(&mut self, number: i32) -> &mut FileTally {
        self.tallies.entry(number as u32).or_insert_with(|| FileTally { number: number as u32, ..FileTally::default() })
    }

    fn reject(&mut self, number: i32, fault: Fault) {
        let has_room = self.described < MOST_FAULTS;
        let tally = self.tally(number);
        tally.rejected += u64::from(fault.reach() == Reach::Row);
        if has_room || tally.faults.is_empty() || fault.reach() != Reach::Row {
            tally.faults.push(fault);
            self.described += usize::from(has_room);
        }
    }

    fn sort(&mut self, batch: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let [.., numbers, _, faults] = batch.columns() else { return internal_err!("a load has no column of faults") };
        let mut sound = batch.clone();
        if faults.null_count() < faults.len() {
            for (number, fault) in numbers.as_primitive::<Int32Type>().values().iter().zip(faults.as_binary_view()) {
                if let Some(fault) = fault {
                    self.reject(*number, Fault::decode(fault).map_err(external)?);
                }
            }
            sound = filter_record_batch(batch, &is_null(faults)?)?;
        }
        let width = sound.num_columns();
        let (numbers, lines) =
            (sound.column(width - 3).as_primitive::<Int32Type>(), sound.column(width - 2).as_primitive::<Int64Type>());
        let convert = |rows| {
            let part = sift::part(&sound, rows)
                .map_err(|error| LoadError { message: error.to_string(), ..Default::default() })?;
            self.load.convert(&part)
        };
        let mut output = Vec::new();
        for (rows, outcome) in
            sift::sift(0..sound.num_rows(), &convert).into_iter().filter(|(rows, _)| !rows.is_empty())
        {
            match outcome {
                Ok(mut columns) => {
                    for (count, number) in numbers.values()[rows.clone()].iter().dedup_with_count() {
                        self.tally(*number).loaded += count as u64;
                    }
                    columns.push(new_null_array(&DataType::Binary, rows.len()));
                    if !self.load.only_validates {
                        output.push(RecordBatch::try_new(Arc::clone(&self.schema), columns)?);
                    }
                }
                Err(error) => {
                    let line = lines.is_valid(rows.start).then(|| lines.value(rows.start) as u64);
                    let reach = if line.is_some() { Reach::Row } else { Reach::Part };
                    self.reject(
                        numbers.value(rows.start),
                        Fault { reach: reach.into(), error: Some(LoadError { line, ..error }) },
                    );
                }
            }
        }
        Ok(output)
    }
}
