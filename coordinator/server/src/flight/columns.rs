//! Columns and parameters as each client is told of them: with Flight SQL's metadata, and in types that it can handle.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use calve_catalog::TablePath;
use calve_sql::{TableColumn, type_name, variants_as_json};
use futures::{Stream, StreamExt};
use uuid::Uuid;

use super::client::Client;
use super::encode::{self, Message};
use super::{Replies, Result};
use crate::status::OrStatus;

/// The type in which a column is sent, where its own would not do.
fn substitute(client: Client, field: &Field) -> Option<DataType> {
    match (client, type_name(field), field.data_type()) {
        // Both would show a variant's two binaries.
        (Client::Jdbc | Client::Odbc, "VARIANT", _) => Some(DataType::Utf8),
        (Client::Odbc, "UUID" | "INTERVAL" | "UNKNOWN", _) => Some(DataType::Utf8),
        (Client::Odbc, _, DataType::FixedSizeBinary(_)) => Some(DataType::Binary),
        // Asked for a time as a timestamp, as pyodbc does, it takes any time of 64 bits for nanoseconds.
        (Client::Odbc, _, DataType::Time64(TimeUnit::Microsecond)) => Some(DataType::Time64(TimeUnit::Nanosecond)),
        _ => None,
    }
}

fn convert(column: &ArrayRef, field: &Field, to: &DataType) -> Result<ArrayRef> {
    match (type_name(field), column.as_fixed_size_binary_opt()) {
        ("VARIANT", _) => variants_as_json(column).or_status(),
        ("UUID", Some(uuids)) => {
            let text = |bytes| Uuid::from_slice(bytes).ok().map(|uuid| uuid.to_string());
            Ok(Arc::new(uuids.iter().map(|bytes| bytes.and_then(text)).collect::<StringArray>()))
        }
        _ => cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() }).or_status(),
    }
}

/// The precision and the scale, as JDBC and ODBC count them. Neither reads a result's from its Arrow type.
fn size(data_type: &DataType) -> (Option<i32>, Option<i32>) {
    let clock = |whole: i32, unit: &TimeUnit| {
        let digits = match unit {
            TimeUnit::Second => 0,
            TimeUnit::Millisecond => 3,
            TimeUnit::Microsecond => 6,
            TimeUnit::Nanosecond => 9,
        };
        (Some(whole + digits + digits.signum()), Some(digits))
    };
    match data_type {
        DataType::Boolean => (Some(1), None),
        DataType::UInt64 => (Some(20), Some(0)),
        DataType::Int64 => (Some(19), Some(0)),
        integer if integer.is_integer() => (Some(10), Some(0)),
        DataType::Float32 => (Some(7), None),
        DataType::Float64 => (Some(15), None),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            (Some((*precision).into()), Some((*scale).into()))
        }
        DataType::FixedSizeBinary(length) => (Some(*length), None),
        DataType::Date32 | DataType::Date64 => (Some(10), Some(0)),
        DataType::Time32(unit) | DataType::Time64(unit) => clock(8, unit),
        DataType::Timestamp(unit, _) => clock(19, unit),
        _ => (None, None),
    }
}

/// ODBC crashes on a listed column that has no metadata at all.
fn describe(client: Client, field: &Field, more: &[(&str, Option<&str>)]) -> Field {
    let mut sent = match substitute(client, field) {
        Some(other) => field.clone().with_data_type(other).with_metadata(HashMap::new()),
        None => field.clone(),
    };
    let (name, flag) = (type_name(field), |is_set| Some(if is_set { "1" } else { "0" }));
    let (precision, scale) = match (name, sent.data_type()) {
        ("UUID", DataType::Utf8) => (Some(36), None),
        _ => size(field.data_type()),
    };
    let (precision, scale) = (precision.map(|it| it.to_string()), scale.map(|it| it.to_string()));
    let own = [
        ("TYPE_NAME", Some(name)),
        ("PRECISION", precision.as_deref()),
        ("SCALE", scale.as_deref()),
        ("IS_AUTO_INCREMENT", flag(false)),
        ("IS_CASE_SENSITIVE", flag(name == "STRING")),
        ("IS_SEARCHABLE", flag(!field.data_type().is_nested() && !matches!(name, "GEOMETRY" | "GEOGRAPHY"))),
    ];
    let entry = |(key, value): &(&str, Option<&str>)| Some((format!("ARROW:FLIGHT:SQL:{key}"), (*value)?.to_owned()));
    sent.metadata_mut().extend(own.iter().chain(more).filter_map(entry));
    sent
}

/// A result's columns have no remarks, which JDBC would give as their labels.
pub(super) fn of_result(client: Client, schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().map(|field| describe(client, field, &[])).collect::<Vec<_>>()))
}

pub(super) fn of_table(client: Client, path: &TablePath, columns: &[TableColumn]) -> Schema {
    let listed = |TableColumn { field, comment }: &TableColumn| {
        let more = [
            ("CATALOG_NAME", Some(path.database.value.as_str())),
            ("SCHEMA_NAME", Some(&path.schema.value)),
            ("TABLE_NAME", Some(&path.table.value)),
            ("REMARKS", comment.as_deref()),
        ];
        describe(client, field, &more)
    };
    Schema::new(columns.iter().map(listed).collect::<Vec<_>>())
}

/// JDBC puts a value into the type that it is told without converting it, so it is told the types that its values have.
pub(super) fn of_parameters(client: Client, schema: &SchemaRef) -> SchemaRef {
    if client != Client::Jdbc {
        return Arc::clone(schema);
    }
    let bindable = |field: &Field| {
        let data_type = match field.data_type() {
            // It has milliseconds, of the time on the clock, and would store today as a day in January 1970.
            DataType::Timestamp(..) => DataType::Timestamp(TimeUnit::Millisecond, None),
            DataType::Time32(_) | DataType::Time64(_) => DataType::Time32(TimeUnit::Millisecond),
            // It would keep the low bits of a long.
            DataType::Int8 | DataType::Int16 | DataType::Int32 => DataType::Int64,
            // It binds no struct, and nothing but null to a column of nulls.
            _ if matches!(type_name(field), "VARIANT" | "UNKNOWN") => DataType::Utf8,
            _ => return field.clone(),
        };
        Field::new(field.name(), data_type, true)
    };
    Arc::new(Schema::new(schema.fields().iter().map(|field| bindable(field)).collect::<Vec<_>>()))
}

/// The rows of a query, under the schema that [`of_result`] gives.
pub(super) fn rows(
    client: Client,
    schema: SchemaRef,
    batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
) -> Result<Replies<Message>> {
    let sent = of_result(client, &schema);
    if schema.fields().iter().all(|field| substitute(client, field).is_none()) {
        return encode::batches(sent, batches);
    }
    let target = Arc::clone(&sent);
    let converted = batches.map(move |batch| {
        let batch = batch?;
        let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
            substitute(client, field).map_or_else(|| Ok(Arc::clone(column)), |to| convert(column, field, &to))
        });
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(Arc::clone(&target), columns.collect::<Result<_>>()?, &rows).or_status()
    });
    encode::batches(sent, converted)
}
