//! What writers tell the coordinator, as rows of the plan's result.

use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, BinaryArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use calve_iceberg::DataFile;
use datafusion::common::{Result, internal_err};

use crate::external;

pub(super) static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![Field::new("rows", DataType::UInt64, true), Field::new("file", DataType::Binary, true)]))
});

#[derive(Debug)]
pub enum Report {
    /// This many more rows have gone to the writer. Its files must add up to them.
    Rows(u64),
    /// A file is complete and durable.
    File(Box<DataFile>),
}

impl Report {
    pub(super) fn to_batch(&self) -> Result<RecordBatch> {
        let (rows, file) = match self {
            Self::Rows(rows) => (Some(*rows), None),
            Self::File(file) => (None, Some(file.to_bytes())),
        };
        let (rows, file) = (UInt64Array::from(vec![rows]), BinaryArray::from(vec![file.as_deref()]));
        Ok(RecordBatch::try_new(Arc::clone(&SCHEMA), vec![Arc::new(rows), Arc::new(file)])?)
    }

    pub fn from_batch(batch: &RecordBatch) -> Result<Vec<Self>> {
        if batch.schema_ref() != &*SCHEMA {
            return internal_err!("a writer's report has the columns {}", batch.schema());
        }
        let reports = batch.column(0).as_primitive::<UInt64Type>().iter().zip(batch.column(1).as_binary::<i32>());
        reports
            .map(|(rows, file)| match file {
                Some(file) => Ok(Self::File(Box::new(DataFile::from_bytes(file).map_err(external)?))),
                None => Ok(Self::Rows(rows.unwrap_or(0))),
            })
            .collect()
    }
}
