//! Leaves the fields of type unknown out of a data file.
//!
//! Parquet has no group without a field. Where nothing else would record a list's length or whether a struct is null,
//! the field stays, in Parquet's own type for nulls, which the specification tells readers to ignore.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray};
use arrow::datatypes::{DataType, FieldRef};

use crate::Result;

pub fn without_unknown(batch: &RecordBatch) -> Result<RecordBatch> {
    Ok(in_struct(&StructArray::from(batch.clone()), false)?.into())
}

fn in_struct(array: &StructArray, keeps_all: bool) -> Result<StructArray> {
    let keeps_all = keeps_all || array.fields().iter().all(|field| field.data_type().is_null());
    let kept =
        array.fields().iter().zip(array.columns()).filter(|(field, _)| keeps_all || !field.data_type().is_null());
    let (fields, columns): (Vec<_>, Vec<_>) =
        kept.map(|(field, column)| within(field, column)).collect::<Result<_>>()?;
    Ok(StructArray::try_new_with_length(fields.into(), columns, array.nulls().cloned(), array.len())?)
}

fn within(field: &FieldRef, array: &ArrayRef) -> Result<(FieldRef, ArrayRef)> {
    let array: ArrayRef = match array.data_type() {
        DataType::Struct(_) => Arc::new(in_struct(array.as_struct(), false)?),
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let (item, values) = within(item, list.values())?;
            Arc::new(ListArray::try_new(item, list.offsets().clone(), values, list.nulls().cloned())?)
        }
        DataType::Map(entries, is_sorted) => {
            let map = array.as_map();
            let pairs = in_struct(map.entries(), true)?;
            let entries = retyped(entries, &pairs);
            Arc::new(MapArray::try_new(entries, map.offsets().clone(), pairs, map.nulls().cloned(), *is_sorted)?)
        }
        _ => return Ok((field.clone(), array.clone())),
    };
    Ok((retyped(field, &array), array))
}

fn retyped(field: &FieldRef, array: &dyn Array) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(array.data_type().clone()))
}
