//! Turns a column of a data file, written under any earlier schema, into what queries see.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Field as ArrowField, Fields};

use super::convert::{cast, convert, decoded, is_bytes, is_instant, is_time};
use super::defaults::repeat_default;
use super::{field_id, sql_field};
use crate::error::excerpt;
use crate::{Error, Field, Result, Type};

/// Converts a column to the type of [`sql_field`]. `file_field` describes `array`, with the file's field ids.
///
/// Nested fields are matched by id. One that the file lacks takes its initial default, or null. Buffers are shared
/// with `array` wherever the types are the same.
pub fn evolve(array: &ArrayRef, file_field: &ArrowField, table_field: &Field) -> Result<ArrayRef> {
    evolve_to(array, file_field.data_type(), table_field, sql_field(table_field)?.data_type(), &table_field.name)
}

fn evolve_to(array: &ArrayRef, stored: &DataType, field: &Field, to: &DataType, path: &str) -> Result<ArrayRef> {
    use DataType as D;
    let array = decoded(array)?;
    let child = |array: &ArrayRef, stored: &ArrowField, field: &Field, to: &ArrowField| {
        evolve_to(array, stored.data_type(), field, to.data_type(), &format!("{path}.{}", field.name))
    };
    match (array.data_type(), &field.field_type, to) {
        (D::Null, ..) => Ok(new_null_array(to, array.len())),
        (from, Type::Primitive(_), _) if from == to => Ok(array),
        (from, Type::Primitive(primitive), _) if is_stored_form(from, to) => convert(&array, primitive, to, path),
        (D::Struct(given), Type::Struct(wanted), D::Struct(to))
            if let D::Struct(stored) = stored
                && stored.len() == given.len() =>
        {
            evolve_struct(array.as_struct(), stored, &wanted.fields, to, path)
        }
        (from, Type::List(wanted), D::List(to)) if let Some((item, stored)) = item_of(from).zip(item_of(stored)) => {
            let plain = cast(&array, &D::List(item.clone()))?;
            let list = plain.as_list::<i32>();
            let values = child(list.values(), stored, &wanted.element, to)?;
            Ok(Arc::new(ListArray::try_new(to.clone(), list.offsets().clone(), values, list.nulls().cloned())?))
        }
        (D::Map(..), Type::Map(wanted), D::Map(entries, _))
            if let Some((stored, pair)) = pair_of(stored).zip(pair_of(to)) =>
        {
            let map = array.as_map();
            let keys = child(map.keys(), &stored[0], &wanted.key, &pair[0])?;
            let values = child(map.values(), &stored[1], &wanted.value, &pair[1])?;
            let pairs = StructArray::try_new(pair.clone(), vec![keys, values], None)?;
            Ok(Arc::new(MapArray::try_new(entries.clone(), map.offsets().clone(), pairs, map.nulls().cloned(), false)?))
        }
        (from, wanted, _) => {
            let (from, wanted) = (excerpt(&from.to_string()), excerpt(&wanted.to_string()));
            Err(Error::column(path, format!("the file holds type {from}, which cannot be read as {wanted}")))
        }
    }
}

fn evolve_struct(array: &StructArray, stored: &Fields, wanted: &[Field], to: &Fields, path: &str) -> Result<ArrayRef> {
    // Taking such fields for dropped ones would give nulls in place of their values.
    if !stored.is_empty() && stored.iter().all(|field| field_id(field).is_none()) {
        return Err(Error::Unsupported(format!("reading column \"{path}\" from a file without field ids")));
    }
    let column = |(field, to): (&Field, &Arc<ArrowField>)| {
        let path = format!("{path}.{}", field.name);
        match stored.iter().zip(array.columns()).find(|(stored, _)| field_id(stored) == Some(field.id)) {
            Some((stored, column)) => evolve_to(column, stored.data_type(), field, to.data_type(), &path),
            None => repeat_default(field, |field| field.initial_default.as_ref(), to.data_type(), array.len()),
        }
    };
    // Beneath a null struct a required field holds an arbitrary value, and DataFusion reads a field without looking
    // at its parent.
    let absent = (array.null_count() > 0).then(|| is_null(array)).transpose()?;
    let masked = |column: Result<ArrayRef>| absent.iter().try_fold(column?, |column, absent| mask(&column, absent));
    let columns = wanted.iter().zip(to).map(column).map(masked).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(to.clone(), columns, array.nulls().cloned(), array.len())?))
}

/// Makes a field null, with all the fields within it, in the rows where its parent is.
fn mask(column: &ArrayRef, absent: &BooleanArray) -> Result<ArrayRef> {
    let column = if column.data_type().is_null() { Arc::clone(column) } else { nullif(column, absent)? };
    let Some(inner) = column.as_struct_opt() else { return Ok(column) };
    let fields = inner.columns().iter().map(|field| mask(field, absent)).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(inner.fields().clone(), fields, inner.nulls().cloned(), inner.len())?))
}

fn item_of(list: &DataType) -> Option<&Arc<ArrowField>> {
    match list {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

fn pair_of(map: &DataType) -> Option<&Fields> {
    let DataType::Map(entries, _) = map else { return None };
    match entries.data_type() {
        DataType::Struct(pair) if pair.len() == 2 => Some(pair),
        _ => None,
    }
}

/// Whether a file may hold a column this way: before a type promotion, or by another writer's choice of encoding.
fn is_stored_form(from: &DataType, to: &DataType) -> bool {
    use DataType as D;
    match (from, to) {
        (_, D::Int32 | D::Int64) => from.is_integer(),
        (D::Float16 | D::Float32, D::Float32 | D::Float64) => true,
        (
            D::Decimal32(_, old) | D::Decimal64(_, old) | D::Decimal128(_, old) | D::Decimal256(_, old),
            D::Decimal128(_, new),
        ) => old == new,
        (_, D::Timestamp(..)) => is_instant(from),
        (D::Date64, D::Date32) => true,
        (_, D::Time64(_)) => is_time(from),
        _ => [from, to].into_iter().all(|data_type| data_type.is_string() || is_bytes(data_type)),
    }
}
