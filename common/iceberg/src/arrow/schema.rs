//! Arrow schemas for an Iceberg schema.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField, Schema as ArrowSchema, TimeUnit};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use super::variant::{variant_field, variant_type};
use crate::geometry::Space;
use crate::{Error, Field, PrimitiveType, Result, Schema, Type};

pub(crate) const EXTENSION_NAME: &str = "ARROW:extension:name";
pub(crate) const EXTENSION_METADATA: &str = "ARROW:extension:metadata";
pub(super) const UUID_EXTENSION: &str = "arrow.uuid";
pub(super) const VARIANT_EXTENSION: &str = "arrow.parquet.variant";
pub(crate) const GEOMETRY_EXTENSION: &str = "geoarrow.wkb";

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Sql,
    Storage,
}

/// The schema of the table's Parquet files, before [`super::without_unknown`].
pub fn storage_schema(schema: &Schema) -> Result<ArrowSchema> {
    Ok(ArrowSchema::new(schema.fields().iter().map(storage_field).collect::<Result<Vec<_>>>()?))
}

/// The schema that queries see.
pub fn sql_schema(schema: &Schema) -> Result<ArrowSchema> {
    Ok(ArrowSchema::new(schema.fields().iter().map(sql_field).collect::<Result<Vec<_>>>()?))
}

/// A top-level column of [`storage_schema`].
pub fn storage_field(field: &Field) -> Result<ArrowField> {
    arrow_field(field, Form::Storage, None)
}

/// A top-level column of [`sql_schema`].
pub fn sql_field(field: &Field) -> Result<ArrowField> {
    arrow_field(field, Form::Sql, None)
}

/// The field id that a Parquet file gives a field.
pub fn field_id(field: &ArrowField) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

/// Whether a field holds geometries or geographies, as WKB.
pub fn is_geometry(field: &ArrowField) -> bool {
    field.extension_type_name() == Some(GEOMETRY_EXTENSION)
}

/// The type of a top-level column, if Arrow has one.
pub(crate) fn primitive_data_type(primitive: &PrimitiveType) -> Option<DataType> {
    use PrimitiveType as P;
    let utc = || Some("+00:00".into());
    Some(match primitive {
        P::Boolean => DataType::Boolean,
        P::Int => DataType::Int32,
        P::Long => DataType::Int64,
        P::Float => DataType::Float32,
        P::Double => DataType::Float64,
        P::Decimal { precision, scale } => DataType::Decimal128(*precision, (*scale).try_into().ok()?),
        P::Date => DataType::Date32,
        P::Time => DataType::Time64(TimeUnit::Microsecond),
        P::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        P::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, utc()),
        P::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        P::TimestamptzNs => DataType::Timestamp(TimeUnit::Nanosecond, utc()),
        P::String => DataType::Utf8View,
        P::Uuid => DataType::FixedSizeBinary(16),
        P::Fixed(length) => DataType::FixedSizeBinary((*length).try_into().ok()?),
        P::Binary | P::Geometry { .. } | P::Geography { .. } => DataType::BinaryView,
        P::Unknown => DataType::Null,
        P::Variant => variant_type(),
    })
}

/// `parent` is the dotted name of the field that holds this one.
fn arrow_field(field: &Field, form: Form, parent: Option<&str>) -> Result<ArrowField> {
    let path = parent.map_or_else(|| field.name.clone(), |parent| format!("{parent}.{}", field.name));
    let child = |child| arrow_field(child, form, Some(&path));
    let name = |sql, storage| if form == Form::Sql { sql } else { storage };
    let data_type = match &field.field_type {
        Type::Primitive(primitive) => match primitive_data_type(primitive) {
            Some(DataType::Utf8View) if parent.is_some() => DataType::Utf8,
            Some(DataType::BinaryView) if parent.is_some() => DataType::Binary,
            Some(data_type) => data_type,
            None => return Err(Error::Unsupported(format!("column \"{path}\" of type {primitive}"))),
        },
        Type::Struct(inner) => DataType::Struct(inner.fields.iter().map(child).collect::<Result<_>>()?),
        Type::List(list) => DataType::List(Arc::new(child(&list.element)?.with_name(name("item", "element")))),
        Type::Map(map) => {
            let key = child(&map.key)?.with_name("key").with_nullable(false);
            let pair = vec![key, child(&map.value)?.with_name("value")];
            DataType::Map(Arc::new(ArrowField::new_struct(name("entries", "key_value"), pair, false)), false)
        }
    };
    let mut arrow = ArrowField::new(&field.name, data_type, !field.required || (form == Form::Sql && parent.is_some()));
    if form == Form::Storage {
        arrow.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.into(), field.id.to_string());
    }
    arrow.metadata_mut().extend(field.field_type.as_primitive().into_iter().flat_map(|of| extension(of, form)));
    Ok(arrow)
}

/// The metadata that names a type which Arrow has only as an extension.
fn extension(primitive: &PrimitiveType, form: Form) -> HashMap<String, String> {
    match (primitive, Space::of_type(primitive)) {
        (PrimitiveType::Uuid, _) => [(EXTENSION_NAME.into(), UUID_EXTENSION.into())].into(),
        (PrimitiveType::Variant, _) => variant_field("").metadata().clone(),
        (_, Some(space)) if form == Form::Storage => space.stored_metadata(),
        (_, Some(space)) => space.metadata(),
        (_, None) => HashMap::new(),
    }
}
