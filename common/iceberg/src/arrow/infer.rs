//! The Iceberg schema for a table that is to hold some Arrow data.

use arrow::datatypes::{DataType, Field as ArrowField, Schema as ArrowSchema, TimeUnit};

use super::is_variant;
use super::schema::{EXTENSION_NAME, UUID_EXTENSION, VARIANT_EXTENSION};
use crate::geometry::Space;
use crate::{Error, Field, FormatVersion, PrimitiveType, Result, Schema, StructType, Type};

/// Every field is optional and has a fresh id. Timestamps have microseconds, so only variants and geometries need
/// format version 3.
pub fn schema_from_arrow(schema: &ArrowSchema) -> Result<Schema> {
    schema_in_version(schema, FormatVersion::V2)
}

/// As [`schema_from_arrow`], but format version 3 keeps nanoseconds, and has a type for a column of only nulls. Whether
/// the version has variants and geometries is checked when the table is made.
pub fn schema_in_version(schema: &ArrowSchema, version: FormatVersion) -> Result<Schema> {
    let column = |field: &ArrowField| Ok(Field::new(0, field.name(), infer(field, field.name(), 1, version)?, false));
    let fields = schema.fields().iter().map(|field| column(field)).collect::<Result<_>>()?;
    let schema = Schema::new(0, fields).with_fresh_ids();
    schema.validate(FormatVersion::V3)?;
    Ok(schema)
}

fn infer(field: &ArrowField, path: &str, depth: usize, version: FormatVersion) -> Result<Type> {
    use {DataType as D, PrimitiveType as P};
    if depth > Schema::MAX_DEPTH {
        return Err(Error::column(path, format!("types nest at most {} levels deep", Schema::MAX_DEPTH)));
    }
    let child = |child: &ArrowField, name: &str| infer(child, &format!("{path}.{name}"), depth + 1, version);
    let refuse = |reason: &str| Err(Error::column(path, format!("{reason}; cast it to a type that a table can hold")));
    let mut data_type = field.data_type();
    while let D::Dictionary(_, values) = data_type {
        data_type = values;
    }
    if is_variant(data_type) || field.extension_type_name() == Some(VARIANT_EXTENSION) {
        return Ok(P::Variant.into());
    }
    if let Some(primitive) = Space::of_field(field).map(|space| space.to_type()) {
        return match primitive.to_string().parse::<P>() {
            Ok(named) if !primitive.to_string().contains(['{', '[']) => Ok(named.into()),
            _ => Err(Error::column(path, "its CRS has no name such as EPSG:3857; create the table first, and name it")),
        };
    }
    let is_uuid = field.metadata().get(EXTENSION_NAME).is_some_and(|name| name == UUID_EXTENSION);
    Ok(Type::Primitive(match data_type {
        D::Boolean => P::Boolean,
        D::Int8 | D::Int16 | D::Int32 | D::UInt8 | D::UInt16 => P::Int,
        D::Int64 | D::UInt32 => P::Long,
        D::UInt64 => P::Decimal { precision: 20, scale: 0 },
        D::Float16 | D::Float32 => P::Float,
        D::Float64 => P::Double,
        D::Decimal32(digits, scale)
        | D::Decimal64(digits, scale)
        | D::Decimal128(digits, scale)
        | D::Decimal256(digits, scale) => {
            let (precision, scale) = match u8::try_from(*scale) {
                Ok(scale) => (scale.max(*digits), scale),
                Err(_) => (digits.saturating_add(scale.unsigned_abs()), 0),
            };
            if precision > 38 {
                return refuse(&format!("it has {precision} digits, and an Iceberg decimal at most 38"));
            }
            P::Decimal { precision, scale }
        }
        D::Date32 | D::Date64 => P::Date,
        D::Time32(_) | D::Time64(_) => P::Time,
        D::Timestamp(TimeUnit::Nanosecond, None) if version == FormatVersion::V3 => P::TimestampNs,
        D::Timestamp(TimeUnit::Nanosecond, Some(_)) if version == FormatVersion::V3 => P::TimestamptzNs,
        D::Timestamp(_, None) => P::Timestamp,
        D::Timestamp(_, Some(_)) => P::Timestamptz,
        D::Utf8 | D::LargeUtf8 | D::Utf8View => P::String,
        D::Binary | D::LargeBinary | D::BinaryView => P::Binary,
        D::FixedSizeBinary(16) if is_uuid => P::Uuid,
        D::FixedSizeBinary(length) => P::Fixed(length.unsigned_abs()),
        D::RunEndEncoded(_, values) => return infer(values, path, depth + 1, version),
        D::List(item) | D::LargeList(item) | D::ListView(item) | D::LargeListView(item) | D::FixedSizeList(item, _) => {
            return Ok(Type::list(0, child(item, "element")?, false));
        }
        D::Struct(fields) => {
            let fields = fields.iter().map(|field| Ok(Field::new(0, field.name(), child(field, field.name())?, false)));
            return Ok(Type::Struct(StructType { fields: fields.collect::<Result<_>>()? }));
        }
        D::Map(entries, _) => {
            return match entries.data_type() {
                D::Struct(pair) if pair.len() == 2 => {
                    Ok(Type::map(0, child(&pair[0], "key")?, 0, child(&pair[1], "value")?, false))
                }
                _ => refuse("its map entries are not pairs"),
            };
        }
        D::Null if version == FormatVersion::V3 => P::Unknown,
        D::Null => return refuse("it holds only nulls, so its type is unknown"),
        D::Interval(_) | D::Duration(_) => return refuse("Iceberg has no interval type"),
        D::Union(..) | D::Dictionary(..) => return refuse("Iceberg has no union type"),
    }))
}
