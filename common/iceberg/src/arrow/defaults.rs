//! Columns filled with a field's default.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, MapArray, StructArray, UInt32Array, new_empty_array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;
use serde_json::Value;

use super::convert::cast;
use super::sql_field;
use crate::{Datum, Error, Field, Result, Type};

/// Picks one of a field's two defaults.
type Pick = fn(&Field) -> Option<&Value>;

/// What a top-level column holds in a file that lacks it, in the type of [`sql_field`]: its initial default, or null
/// if it may be.
pub fn initial_default(field: &Field, rows: usize) -> Result<ArrayRef> {
    missing_field(field, sql_field(field)?.data_type(), &field.name, rows)
}

pub(super) fn missing_field(field: &Field, to: &DataType, path: &str, rows: usize) -> Result<ArrayRef> {
    let values = repeat_default(field, |field| field.initial_default.as_ref(), to, rows)?;
    if field.required && values.logical_null_count() > 0 {
        return Err(Error::column(path, "it is required (NOT NULL), but the file lacks it and it has no default"));
    }
    Ok(values)
}

/// What a top-level column gets from a write that omits it, in the type of [`sql_field`]: its write default, or null.
pub fn write_default(field: &Field, rows: usize) -> Result<ArrayRef> {
    repeat_default(field, |field| field.write_default.as_ref(), sql_field(field)?.data_type(), rows)
}

pub(super) fn repeat_default(field: &Field, pick: Pick, to: &DataType, rows: usize) -> Result<ArrayRef> {
    let Some(json) = pick(field) else { return Ok(new_null_array(to, rows)) };
    let row =
        one_row(json, field, pick, to).map_err(|error| Error::column(&field.name, format!("default: {error}")))?;
    Ok(take(&row, &UInt32Array::from_value(0, rows), None)?)
}

fn one_row(json: &Value, field: &Field, pick: Pick, to: &DataType) -> Result<ArrayRef> {
    let invalid = || Error::value(json, &field.field_type);
    let items = |json: &Value, field: &Field, to: &DataType| -> Result<ArrayRef> {
        let rows = json.as_array().ok_or_else(invalid)?.iter().map(|item| one_row(item, field, pick, to));
        let rows = [Ok(new_empty_array(to))].into_iter().chain(rows).collect::<Result<Vec<_>>>()?;
        Ok(concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    };
    Ok(match (&field.field_type, to) {
        _ if json.is_null() => new_null_array(to, 1),
        (Type::Primitive(primitive), _) => cast(&Datum::from_json(json, primitive)?.to_array(primitive)?, to)?,
        (Type::Struct(inner), DataType::Struct(fields)) if json.is_object() => {
            let columns = inner.fields.iter().zip(fields).map(|(child, to)| {
                let value = json.get(child.id.to_string()).or(pick(child)).unwrap_or(&Value::Null);
                if child.required && value.is_null() {
                    return Err(Error::column(&child.name, "it is required (NOT NULL), and has no default"));
                }
                one_row(value, child, pick, to.data_type())
            });
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns.collect::<Result<_>>()?, None, 1)?)
        }
        (Type::List(list), DataType::List(item)) => {
            let values = items(json, &list.element, item.data_type())?;
            Arc::new(ListArray::try_new(item.clone(), OffsetBuffer::from_lengths([values.len()]), values, None)?)
        }
        (Type::Map(map), DataType::Map(entries, _)) if let DataType::Struct(pair) = entries.data_type() => {
            let keys = items(&json["keys"], &map.key, pair[0].data_type())?;
            let values = items(&json["values"], &map.value, pair[1].data_type())?;
            let pairs = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
            Arc::new(MapArray::try_new(entries.clone(), OffsetBuffer::from_lengths([pairs.len()]), pairs, None, false)?)
        }
        _ => return Err(invalid()),
    })
}
