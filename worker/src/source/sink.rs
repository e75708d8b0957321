//! Gives a file's rows the columns that tell where they come from. For a load, an error becomes a row too.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryViewArray, Int32Array, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
    new_null_array,
};
use arrow::compute::concat_batches;
use arrow::datatypes::{Schema, SchemaRef};
use calve_iceberg::arrow::storage_field;
use calve_iceberg::{Field, PrimitiveType};
use calve_proto::plan::fault::Reach;
use calve_proto::plan::{Fault, SourceFile};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use prost::Message;

use super::error::Place;
use super::{Error, Problem, Result};
use crate::sift::sift;

/// Below the ids that Iceberg reserves, and far above any table's.
const FILE_NAME: i32 = i32::MAX - 1000;
const ROW_NUMBER: i32 = FILE_NAME + 1;
const MODIFIED: i32 = FILE_NAME + 2;
const NUMBER: i32 = FILE_NAME + 3;
const LINE: i32 = FILE_NAME + 4;
const FAULT: i32 = FILE_NAME + 5;

/// The columns that a query on a stage may name beside those of its files.
pub fn file_columns() -> [Field; 3] {
    [
        Field::new(FILE_NAME, "metadata$filename", PrimitiveType::String, false),
        Field::new(ROW_NUMBER, "metadata$file_row_number", PrimitiveType::Long, false),
        Field::new(MODIFIED, "metadata$file_last_modified", PrimitiveType::Timestamptz, false),
    ]
}

/// Whether files must be read whole to fill these columns.
pub fn numbers_rows(columns: &[Field]) -> bool {
    columns.iter().any(|column| column.id == ROW_NUMBER)
}

/// The last columns of a scan that does not fail on bad input: the file's number, the line, and any [`Fault`].
pub fn load_columns() -> [Field; 3] {
    [
        Field::new(NUMBER, "$number", PrimitiveType::Int, false),
        Field::new(LINE, "$line", PrimitiveType::Long, false),
        Field::new(FAULT, "$fault", PrimitiveType::Binary, false),
    ]
}

/// Those that the file itself fills. They come first.
pub(super) fn own_columns(columns: &[Field]) -> &[Field] {
    &columns[..columns.iter().take_while(|column| !(FILE_NAME..=FAULT).contains(&column.id)).count()]
}

fn reports_faults(columns: &[Field]) -> bool {
    columns.last().is_some_and(|column| column.id == FAULT)
}

/// What a scan of users' files gives.
pub(crate) fn schema(columns: &[Field]) -> calve_iceberg::Result<SchemaRef> {
    let field = |column: &Field| {
        let mut field = storage_field(column)?.with_nullable(!column.required || reports_faults(columns));
        field.metadata_mut().remove(PARQUET_FIELD_ID_META_KEY);
        Ok(field)
    };
    Ok(Arc::new(Schema::new(columns.iter().map(field).collect::<calve_iceberg::Result<Vec<_>>>()?)))
}

#[derive(Clone)]
pub(super) struct Sink {
    file: Arc<SourceFile>,
    schema: SchemaRef,
    /// The ids of the columns after the file's own.
    more: Vec<i32>,
    reports_faults: bool,
    /// Whether the rows are a part of a text, whose lines are not known.
    pub(super) is_part: bool,
    /// Rows so far.
    rows: u64,
}

impl Sink {
    pub(super) fn new(columns: &[Field], file: &SourceFile) -> Result<Self> {
        Ok(Self {
            file: Arc::new(file.clone()),
            schema: schema(columns)?,
            more: columns[own_columns(columns).len()..].iter().map(|column| column.id).collect(),
            reports_faults: reports_faults(columns),
            is_part: false,
            rows: file.first_row,
        })
    }

    /// Whether reading goes on after a bad row.
    pub(super) fn is_tolerant(&self) -> bool {
        self.reports_faults && !self.is_part
    }

    pub(super) fn reports_faults(&self) -> bool {
        self.reports_faults
    }

    /// The next `count` rows. `convert` places an error by its position in the range. A text has `lines`.
    pub(super) fn take(
        &mut self,
        count: usize,
        lines: Option<&dyn Fn(usize) -> u64>,
        convert: &impl Fn(Range<usize>) -> Result<RecordBatch>,
    ) -> Result<RecordBatch> {
        let first = self.rows;
        let line = |row: usize| lines.map_or(first + row as u64 + 1, |line| line(row));
        let place = |row: usize| if lines.is_some() { Place::Line(line(row)) } else { Place::Row(line(row)) };
        let pieces = if self.is_tolerant() { sift(0..count, convert) } else { vec![(0..count, convert(0..count))] };
        let mut batches = Vec::new();
        for (rows, outcome) in pieces {
            batches.push(match outcome {
                Ok(batch) => self.complete(batch.columns().to_vec(), rows.map(line).collect(), None)?,
                Err(error) if self.is_tolerant() => self.reject(error.at(place(rows.start)))?,
                Err(error) => return Err(error.locate(|row| (row < count).then(|| place(row)))),
            });
        }
        match <[_; 1]>::try_from(batches) {
            Ok([only]) => Ok(only),
            Err(batches) => {
                concat_batches(&self.schema, &batches).map_err(|error| Error::malformed("the table", error))
            }
        }
    }

    /// Stands for a row that could not be read.
    pub(super) fn reject(&mut self, error: Error) -> Result<RecordBatch> {
        if self.is_tolerant() { self.fault(Reach::Row, error) } else { Err(error) }
    }

    /// Stands for the rest of a file that could not be read, unless it is the storage that failed.
    pub(super) fn give_up(&mut self, error: Error) -> Result<RecordBatch> {
        match error.problem() {
            _ if !self.reports_faults || error.is_of_storage() => Err(error),
            Problem::Cut => self.fault(Reach::Part, error),
            _ => self.fault(Reach::File, error),
        }
    }

    pub(super) fn empty(&self) -> RecordBatch {
        RecordBatch::new_empty(Arc::clone(&self.schema))
    }

    fn fault(&mut self, reach: Reach, error: Error) -> Result<RecordBatch> {
        let own = self.schema.fields().iter().take(self.schema.fields().len() - self.more.len());
        let nulls = own.map(|field| new_null_array(field.data_type(), 1)).collect();
        self.complete(nulls, vec![0], Some(Fault { reach: reach.into(), error: Some(error.report()) }))
    }

    fn complete(&mut self, mut columns: Vec<ArrayRef>, lines: Vec<u64>, fault: Option<Fault>) -> Result<RecordBatch> {
        let (count, first) = (lines.len(), self.rows as i64 + 1);
        let fault = fault.map(|fault| fault.encode_to_vec());
        columns.extend(self.more.iter().map(|id| -> ArrayRef {
            match *id {
                FILE_NAME => Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(&self.file.name, count))),
                ROW_NUMBER => Arc::new(Int64Array::from_iter_values((first..).take(count))),
                MODIFIED => {
                    let micros = self.file.modified_ms.map(|ms| ms.saturating_mul(1000));
                    Arc::new(TimestampMicrosecondArray::from(vec![micros; count]).with_timezone("+00:00"))
                }
                NUMBER => Arc::new(Int32Array::from_value(self.file.number as i32, count)),
                LINE if self.is_part => Arc::new(Int64Array::new_null(count)),
                LINE => Arc::new(Int64Array::from_iter_values(lines.iter().map(|line| *line as i64))),
                _ if let Some(fault) = &fault => Arc::new(BinaryViewArray::from_iter_values([fault])),
                _ => Arc::new(BinaryViewArray::new_null(count)),
            }
        }));
        self.rows += count as u64;
        RecordBatch::try_new(Arc::clone(&self.schema), columns).map_err(|error| Error::malformed("the table", error))
    }
}
