//! Casts from a variant to a structured array, object or map, a level at a time.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Fields};
use calve_iceberg::arrow::{Variants, collect_variants};
use calve_iceberg::variant::{Container, Encoded, Value, Variant};
use datafusion::common::{Result, exec_err, internal_err};

use super::cast::shown;
use super::collect_parts;
use crate::external;

type Cast<'a> = &'a dyn Fn(&ArrayRef, &DataType) -> Result<ArrayRef>;

/// `cast` converts the parts, as a column of variants.
pub(super) fn cast_container(column: &ArrayRef, to: &DataType, cast: Cast<'_>) -> Result<ArrayRef> {
    let (variants, is_list) = (Variants::new(column).map_err(external)?, matches!(to, DataType::List(_)));
    let mut containers: Vec<Option<Container<'_>>> = Vec::new();
    for variant in variants.iter() {
        let variant = variant.map_err(external)?;
        containers.push(match (variant, variant.map(Variant::decode).transpose().map_err(external)?) {
            (_, Some(Value::Array(items))) if is_list => Some(items),
            (_, Some(Value::Object(items))) if !is_list => Some(items),
            (None, _) | (_, Some(Value::Null)) => None,
            (Some(other), _) => {
                return exec_err!(
                    "the variant {} is not an {}",
                    shown(other)?,
                    if is_list { "array" } else { "object" }
                );
            }
        });
    }
    let nulls = Some(containers.iter().map(Option::is_some).collect::<NullBuffer>());
    let offsets = OffsetBuffer::from_lengths(containers.iter().map(|items| items.map_or(0, |items| items.len())));
    if let DataType::List(item) = to {
        let elements = containers.iter().flatten().map(Container::elements).collect::<Result<Vec<_>, _>>();
        let elements = collect_parts(elements.map_err(external)?.into_iter().flatten().map(Some))?;
        return Ok(Arc::new(ListArray::try_new(item.clone(), offsets, cast(&elements, item.data_type())?, nulls)?));
    }
    let objects = containers.iter().map(|items| items.map_or(Ok(Vec::new()), |items| items.fields()));
    let objects = objects.collect::<Result<Vec<_>, _>>().map_err(external)?;
    match to {
        DataType::Struct(fields) => {
            let columns = struct_columns(&objects, fields, cast)?;
            Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, column.len())?))
        }
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            let name = |(name, _): &(&str, _)| Encoded::build(|builder| builder.scalar(Value::String(name))).map(Some);
            let keys = collect_variants(objects.iter().flatten().map(name)).map_err(external)?;
            let values = collect_parts(objects.iter().flatten().map(|(_, value)| Some(*value)))?;
            let columns = [keys, values].into_iter().zip(pair).map(|(parts, field)| cast(&parts, field.data_type()));
            let pairs = StructArray::try_new(pair.clone(), columns.collect::<Result<_>>()?, None)?;
            Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, false)?))
        }
        _ => internal_err!("{to} is no array, object or map"),
    }
}

/// A field that an object lacks is null. One that the type lacks would be lost, and is an error.
fn struct_columns(objects: &[Vec<(&str, Variant<'_>)>], fields: &Fields, cast: Cast<'_>) -> Result<Vec<ArrayRef>> {
    let mut columns = vec![vec![None; objects.len()]; fields.len()];
    for (row, object) in objects.iter().enumerate() {
        for (name, value) in object {
            let exact = fields.iter().position(|field| field.name() == name);
            let at =
                exact.or_else(|| fields.iter().position(|field| field.name().to_lowercase() == name.to_lowercase()));
            if at.is_none_or(|at| columns[at][row].replace(*value).is_some()) {
                let name: String = name.chars().take(80).collect();
                return exec_err!("the type has no field for the object's \"{name}\"; drop it with OBJECT_DELETE");
            }
        }
    }
    columns
        .into_iter()
        .zip(fields)
        .map(|(column, field)| cast(&collect_parts(column.into_iter())?, field.data_type()))
        .collect()
}
