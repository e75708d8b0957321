//! What writers tell the coordinator, as rows of the plan's result.
//!
//! A node beneath the writer reports through it: in one more column, on rows that hold nothing else.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, BinaryArray, RecordBatch, new_null_array};
use arrow::compute::{filter_record_batch, is_null};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use calve_iceberg::DataFile;
use calve_proto::plan::{self as pb, report::Kind};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use roaring::RoaringTreemap;

use super::Layout;
use crate::external;

const COLUMN: &str = "$report";

pub(super) static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| Arc::new(Schema::new(vec![field()])));

fn field() -> Field {
    Field::new(COLUMN, DataType::Binary, true)
}

#[derive(Debug)]
pub enum Report {
    /// This many more rows have gone to the writer. Its files must add up to them.
    Rows(u64),
    /// A file is complete and durable.
    File(Box<DataFile>),
    /// More rows have been dealt with by a change.
    Changed(Tally),
    /// More rows of a user's file have been read.
    Loaded(pb::FileTally),
}

#[derive(Debug, Default)]
pub struct Tally {
    /// How many rows took each of the change's actions.
    pub rows: Vec<u64>,
    /// The positions that those rows leave, by the path of their data file.
    pub removed: Vec<(String, RoaringTreemap)>,
}

impl Report {
    /// One row, with nulls in the columns before the last.
    pub(super) fn to_batch(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let kind = match self {
            Self::Rows(rows) => Kind::Rows(*rows),
            Self::File(file) => Kind::File(file.to_bytes()),
            Self::Loaded(tally) => Kind::Loaded(tally.clone()),
            Self::Changed(Tally { rows, removed }) => Kind::Changed(pb::Tally {
                rows: rows.clone(),
                removed: removed.iter().map(|(path, at)| Ok((path.clone(), to_bytes(at)?))).collect::<Result<_>>()?,
            }),
        };
        let others = schema.fields().iter().take(schema.fields().len() - 1);
        let mut columns: Vec<_> = others.map(|field| new_null_array(field.data_type(), 1)).collect();
        columns.push(Arc::new(BinaryArray::from_iter_values([pb::Report { kind: Some(kind) }.encode_to_vec()])));
        Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
    }

    /// The rows of a batch that has not passed a writer, and the reports among them.
    pub fn among(batch: RecordBatch) -> Result<(RecordBatch, Vec<Self>)> {
        let columns = batch.num_columns().saturating_sub(1);
        let (rows, reports) = split(batch, columns)?;
        Ok((rows.project(&Vec::from_iter(0..columns))?, reports.as_ref().map_or(Ok(Vec::new()), Self::from_batch)?))
    }

    pub fn from_batch(batch: &RecordBatch) -> Result<Vec<Self>> {
        if batch.schema_ref() != &*SCHEMA {
            return internal_err!("a writer's report has the columns {}", batch.schema());
        }
        let decode = |bytes| {
            let kind = pb::Report::decode(bytes).map_err(external)?.kind;
            Ok(match kind.ok_or_else(|| internal_datafusion_err!("a writer's report is of an unknown kind"))? {
                Kind::Rows(rows) => Self::Rows(rows),
                Kind::Loaded(tally) => Self::Loaded(tally),
                Kind::File(file) => Self::File(Box::new(DataFile::from_bytes(&file).map_err(external)?)),
                Kind::Changed(pb::Tally { rows, removed }) => {
                    let positions = |(path, at): (_, Vec<u8>)| Ok((path, RoaringTreemap::deserialize_from(&at[..])?));
                    Self::Changed(Tally { rows, removed: removed.into_iter().map(positions).collect::<Result<_>>()? })
                }
            })
        };
        batch.column(0).as_binary::<i32>().iter().flatten().map(decode).collect()
    }
}

fn to_bytes(positions: &RoaringTreemap) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(positions.serialized_size());
    positions.serialize_into(&mut bytes)?;
    Ok(bytes)
}

/// The columns of a node beneath the writer: the table's if it `has_rows` to write, and then the reports.
pub(super) fn schema_with_rows(layout: &Layout, has_rows: bool) -> SchemaRef {
    let stored = layout.stored.fields().iter().filter(|_| has_rows);
    let fields: Vec<_> = stored.map(|column| Field::clone(column).with_nullable(true)).chain([field()]).collect();
    Arc::new(Schema::new(fields))
}

/// The rows and reports of such a node. `step` takes each batch of the input, and then `None`.
pub(super) fn in_steps(
    input: SendableRecordBatchStream,
    schema: SchemaRef,
    mut step: impl FnMut(Option<RecordBatch>) -> Result<Vec<RecordBatch>> + Send + 'static,
) -> SendableRecordBatchStream {
    let steps = input.map_ok(Some).chain(stream::iter([Ok(None)])).map(move |batch| step(batch?));
    let batches = steps.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten();
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

/// Whether rows that start with a table's `columns` have reports after them.
pub(super) fn is_carried(schema: &Schema, columns: usize) -> bool {
    schema.fields().get(columns).is_some_and(|field| field.name() == COLUMN)
}

/// Whether some rows of the batch are reports.
pub(super) fn any_in(batch: &RecordBatch, columns: usize) -> bool {
    is_carried(batch.schema_ref(), columns) && batch.column(columns).null_count() < batch.num_rows()
}

/// The rows that are to be written, and the reports among them.
pub(super) fn split(batch: RecordBatch, columns: usize) -> Result<(RecordBatch, Option<RecordBatch>)> {
    if !any_in(&batch, columns) {
        return Ok((batch, None));
    }
    let reports = Arc::clone(batch.column(columns));
    let rows = filter_record_batch(&batch, &is_null(&reports)?)?;
    Ok((rows, Some(RecordBatch::try_new(Arc::clone(&SCHEMA), vec![reports])?)))
}
