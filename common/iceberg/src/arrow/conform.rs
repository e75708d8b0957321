//! Turns incoming data into what the Parquet writer stores.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Fields};

use super::convert::{convert, decoded, is_bytes, is_convertible};
use super::defaults::repeat_default;
use super::lists::{list_item, list_parts, visible_items, visible_offsets};
use super::{admit, is_variant, storage_field};
use crate::error::excerpt;
use crate::geometry::Space;
use crate::{Error, Field, PrimitiveType, Result, Type};

/// Converts a column to the type of [`storage_field`], or says which value or field does not fit.
///
/// Struct fields are matched by name. Numbers are rounded half away from zero, and times down, where the column keeps
/// fewer digits. Text for a variant is JSON, and for a geometry WKT.
pub fn conform(array: &ArrayRef, table_field: &Field) -> Result<ArrayRef> {
    conform_to(array, None, table_field, storage_field(table_field)?.data_type(), &table_field.name)
}

/// Rows that are null in `parent` come out null, whatever lay hidden in them.
fn conform_to(
    array: &ArrayRef,
    parent: Option<&NullBuffer>,
    field: &Field,
    to: &DataType,
    path: &str,
) -> Result<ArrayRef> {
    let mut array = decoded(array)?;
    if let Some(parent) = parent.filter(|_| array.logical_null_count() < array.len()) {
        array = nullif(&array, &BooleanArray::new(!parent.inner(), None))?;
    }
    match field.field_type.as_primitive() {
        _ if array.logical_null_count() == array.len() => {}
        Some(PrimitiveType::Variant) => array = admit::variants(&array).map_err(|error| advised(error, path))?,
        Some(PrimitiveType::Unknown) => {
            return Err(Error::column(
                path,
                "it has type unknown, and holds only nulls; give it a type with ALTER TABLE",
            ));
        }
        _ if is_variant(array.data_type()) => {
            return Err(Error::column(path, "it cannot hold a variant; cast the value, or store its TO_JSON"));
        }
        _ => {}
    }
    if field.required && array.logical_null_count() > parent.map_or(0, NullBuffer::null_count) {
        return Err(Error::column(path, "it is required (NOT NULL), and a row has no value for it"));
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    let inner = |values: &ArrayRef, offsets: &OffsetBuffer<i32>, child: &Field, to| {
        let values = visible_items(values, offsets, array.nulls())?;
        conform_to(&values, None, child, to, &format!("{path}.{}", child.name))
    };
    use DataType as D;
    match (array.data_type(), &field.field_type, to) {
        (_, Type::Primitive(PrimitiveType::Variant), _) => Ok(array.clone()),
        (from, Type::Primitive(primitive), _)
            if let Some(space) = Space::of_type(primitive).filter(|_| from.is_string() || is_bytes(from)) =>
        {
            admit::geometries(&array, &space, to).map_err(|error| Error::column(path, error))
        }
        (from, Type::Primitive(primitive), _) if is_convertible(from, to) => convert(&array, primitive, to, path),
        (D::Struct(_), Type::Struct(wanted), D::Struct(to)) => {
            conform_struct(array.as_struct(), &wanted.fields, to, path)
        }
        (from, Type::List(wanted), D::List(to)) if let Some(item) = list_item(from) => {
            let (items, offsets) = list_parts(&array, item)?;
            let values = inner(&items, &offsets, &wanted.element, to.data_type())?;
            let offsets = visible_offsets(&offsets, array.nulls());
            Ok(Arc::new(ListArray::try_new(to.clone(), offsets, values, array.nulls().cloned())?))
        }
        (D::Map(..), Type::Map(wanted), D::Map(entries, _)) if let D::Struct(pair) = entries.data_type() => {
            let map = array.as_map();
            let keys = inner(map.keys(), map.offsets(), &wanted.key, pair[0].data_type())?;
            let values = inner(map.values(), map.offsets(), &wanted.value, pair[1].data_type())?;
            let pairs = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
            let offsets = visible_offsets(map.offsets(), map.nulls());
            Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, map.nulls().cloned(), false)?))
        }
        (from, wanted, _) => {
            let (from, wanted) = (excerpt(&from.to_string()), excerpt(&wanted.to_string()));
            Err(Error::column(path, format!("it has type {wanted}, and cannot hold values of type {from}")))
        }
    }
}

fn advised(error: Error, path: &str) -> Error {
    match error {
        Error::Json(_) => {
            Error::column(path, format!("{error}; text for a variant is JSON, and TO_VARIANT keeps a string"))
        }
        other => Error::column(path, other),
    }
}

fn conform_struct(array: &StructArray, wanted: &[Field], to: &Fields, path: &str) -> Result<ArrayRef> {
    let mut sources = vec![None; wanted.len()];
    for (given, column) in array.fields().iter().zip(array.columns()) {
        let name = given.name();
        let fail = |problem| Err(Error::column(&format!("{path}.{name}"), problem));
        let candidates: Vec<usize> = match wanted.iter().position(|field| field.name == *name) {
            Some(exact) => vec![exact],
            None => (0..wanted.len()).filter(|at| wanted[*at].name.to_lowercase() == name.to_lowercase()).collect(),
        };
        match candidates[..] {
            [] => return fail("the table has no such field"),
            [at] if sources[at].is_none() => sources[at] = Some(column.clone()),
            [_] => return fail("the data has this field more than once"),
            _ => return fail("it matches several fields that differ only in letter case; spell it exactly"),
        }
    }
    let mut columns = Vec::new();
    for ((field, to), source) in wanted.iter().zip(to).zip(sources) {
        let default = || repeat_default(field, |field| field.write_default.as_ref(), to.data_type(), array.len());
        let source = source.map_or_else(default, Ok)?;
        columns.push(conform_to(&source, array.nulls(), field, to.data_type(), &format!("{path}.{}", field.name))?);
    }
    Ok(Arc::new(StructArray::try_new_with_length(to.clone(), columns, array.nulls().cloned(), array.len())?))
}
