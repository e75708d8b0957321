//! Rows as clients get them: in plain Arrow types, under a schema that is known before the statement runs.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ByteView, MAX_INLINE_VIEW_LEN, RecordBatch, RecordBatchOptions, StringArray,
    StringViewArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use arrow::error::ArrowError;
use calve_catalog::{TablePath, View};
use calve_iceberg::PrimitiveType;
use calve_iceberg::arrow::{Variants, is_variant, sql_field, variant_field};
use calve_iceberg::geometry::Space;
use calve_worker::functions::{is_uuid, uuid_field};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use crate::statements::listing;
use crate::{Outcome, Result};

pub struct Rows {
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: stream::iter([Ok(batch)]).boxed() }
    }
}

/// An outcome as a person is shown it.
pub enum Answer {
    Rows(Rows),
    Message(String),
}

impl Outcome {
    pub fn answer(self) -> Result<Answer> {
        Ok(match self {
            Self::Rows(rows) => Answer::Rows(rows),
            Self::Report(report, _) => Answer::Rows(report.into()),
            Self::Token(token) => Answer::Rows(token.to_row()?.into()),
            Self::Done { message, .. } => Answer::Message(message),
            Self::Merged(counts) => Answer::Message(counts.to_string()),
        })
    }
}

/// A column as clients see it in a listing.
pub struct TableColumn {
    pub field: Field,
    pub comment: Option<String>,
}

pub async fn table_columns(view: &View, path: &TablePath) -> Result<Vec<TableColumn>> {
    let column = |own: calve_iceberg::Field| {
        Ok(TableColumn { field: plain_field(&Arc::new(sql_field(&own)?)), comment: own.doc })
    };
    listing::columns(view, path).await?.into_iter().map(column).collect()
}

/// The name of a plain column's type, without its size or what it holds.
pub fn type_name(field: &Field) -> &'static str {
    match field.data_type() {
        _ if is_uuid(field) => "UUID",
        variant if is_variant(variant) => "VARIANT",
        DataType::Binary if let Some(space) = Space::of_field(field) => match space.to_type() {
            PrimitiveType::Geography { .. } => "GEOGRAPHY",
            _ => "GEOMETRY",
        },
        DataType::Boolean => "BOOLEAN",
        DataType::Int64 | DataType::UInt32 | DataType::UInt64 => "BIGINT",
        integer if integer.is_integer() => "INT",
        DataType::Float16 | DataType::Float32 => "FLOAT",
        DataType::Float64 => "DOUBLE",
        decimal if decimal.is_numeric() => "DECIMAL",
        DataType::Utf8 | DataType::LargeUtf8 => "STRING",
        DataType::Binary | DataType::LargeBinary => "BINARY",
        DataType::FixedSizeBinary(_) => "FIXED",
        DataType::Date32 | DataType::Date64 => "DATE",
        DataType::Time32(_) | DataType::Time64(_) => "TIME",
        DataType::Timestamp(_, None) => "TIMESTAMP",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMPTZ",
        DataType::Interval(_) | DataType::Duration(_) => "INTERVAL",
        DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..) => "ARRAY",
        DataType::Map(..) => "MAP",
        DataType::Null => "UNKNOWN",
        _ => "OBJECT",
    }
}

pub fn variants_as_json(column: &ArrayRef) -> Result<ArrayRef> {
    let variants = Variants::new(column)?;
    let texts = variants.iter().map(|variant| variant?.map(|variant| variant.to_json()).transpose());
    Ok(Arc::new(texts.collect::<Result<StringArray, _>>()?))
}

/// A column of a result. It is always nullable: the optimizer may prove otherwise for one run and not for the next,
/// and drivers reject a stream whose schema is not the one announced.
pub(crate) fn column(name: &str, field: &FieldRef) -> Field {
    plain_field(field).with_name(name).with_nullable(true)
}

/// JDBC drivers in use fail on views and dictionaries.
fn plain_field(field: &FieldRef) -> Field {
    let plain = Field::new(field.name(), plain_type(field.data_type()), true);
    let plain = match field.data_type() {
        _ if is_uuid(field) => uuid_field(field.name()),
        variant if is_variant(variant) => variant_field(field.name()),
        DataType::Binary | DataType::BinaryView if let Some(space) = Space::of_field(field) => {
            plain.with_metadata(space.settled().metadata())
        }
        _ => plain,
    };
    plain.with_nullable(field.is_nullable())
}

fn plain_type(data_type: &DataType) -> DataType {
    let child = |field| Arc::new(plain_field(field));
    match data_type {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::RunEndEncoded(_, values) => plain_type(values.data_type()),
        DataType::List(item) | DataType::ListView(item) => DataType::List(child(item)),
        DataType::LargeList(item) | DataType::LargeListView(item) => DataType::LargeList(child(item)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(child(item), *length),
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        other => other.clone(),
    }
}

/// A plan's batch, in the types of the schema that its client was promised.
pub fn present(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| match (column.as_string_view_opt(), field.data_type()) {
        (Some(views), DataType::Utf8) => without_views(views),
        (_, plain) => cast_with_options(column, plain, &strict),
    });
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_, _>>()?, &rows)?)
}

/// Arrow's cast calls `memcpy` for each value, which for short text is most of the work of sending it. This copies a
/// fixed number of bytes, and lets the next value overwrite what was too much.
fn without_views(text: &StringViewArray) -> Result<ArrayRef, ArrowError> {
    const SHORT: usize = 64;
    let lengths = text.views().iter().map(|view| *view as u32 as usize);
    let most = lengths.sum::<usize>();
    if i32::try_from(most).is_err() {
        return Err(ArrowError::OffsetOverflowError(most));
    }
    let (mut bytes, mut offsets, mut at) = (vec![0; most + SHORT], vec![0; text.len() + 1], 0);
    let (buffers, nulls) = (text.data_buffers(), text.nulls());
    for ((row, &view), end) in text.views().iter().enumerate().zip(&mut offsets[1..]) {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            let ByteView { length, buffer_index, offset, .. } = ByteView::from(view);
            let (room, length) = (&mut bytes[at..], length as usize);
            if length <= MAX_INLINE_VIEW_LEN as usize {
                room[..size_of::<u128>()].copy_from_slice(&(view >> u32::BITS).to_le_bytes());
            } else {
                let stored = &buffers[buffer_index as usize][offset as usize..];
                match stored.first_chunk::<SHORT>().zip(room.first_chunk_mut()) {
                    Some((chunk, room)) if length <= SHORT => *room = *chunk,
                    _ => room[..length].copy_from_slice(&stored[..length]),
                }
            }
            at += length;
        }
        *end = at as i32;
    }
    bytes.truncate(at);
    Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), text.nulls().cloned())?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_of_every_length_is_copied_whole() {
        let text = |length: usize| (length % 7 != 3).then(|| "é".repeat(length / 2) + &"x".repeat(length % 2));
        let values = || (0..140).chain((0..140).rev()).map(text);
        let plain = without_views(&values().collect()).unwrap();
        assert_eq!(plain.as_string::<i32>(), &values().collect::<StringArray>());
    }
}
