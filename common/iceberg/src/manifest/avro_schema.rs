//! The Avro schemas of the manifests and manifest lists that Calve writes. Encoders follow the order of these fields.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::value::decimal_length;
use crate::{Error, FormatVersion, PartitionSpec, PrimitiveType, Result};

fn required(id: i32, name: &str, avro_type: impl Into<Value>) -> Value {
    json!({"name": name, "type": avro_type.into(), "field-id": id})
}

fn optional(id: i32, name: &str, avro_type: impl Into<Value>) -> Value {
    json!({"name": name, "type": ["null", avro_type.into()], "default": null, "field-id": id})
}

fn record(name: &str, fields: Vec<Value>) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn list(element_id: i32, element: impl Into<Value>) -> Value {
    json!({"type": "array", "items": element.into(), "element-id": element_id})
}

/// Avro's own maps have only string keys, so a map by field id is an array of pairs.
fn by_field_id(key_id: i32, value: &str) -> Value {
    let pair = vec![required(key_id, "key", "int"), required(key_id + 1, "value", value)];
    json!({"type": "array", "logicalType": "map", "items": record(&format!("k{key_id}_v{}", key_id + 1), pair)})
}

pub(super) fn manifest_file(version: FormatVersion) -> Value {
    let mut fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
    ];
    if version > FormatVersion::V1 {
        fields.extend([
            required(517, "content", "int"),
            required(515, "sequence_number", "long"),
            required(516, "min_sequence_number", "long"),
        ]);
    }
    let count = if version == FormatVersion::V1 { optional } else { required };
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    fields.extend([
        required(503, "added_snapshot_id", "long"),
        count(504, "added_files_count", "int"),
        count(505, "existing_files_count", "int"),
        count(506, "deleted_files_count", "int"),
        count(512, "added_rows_count", "long"),
        count(513, "existing_rows_count", "long"),
        count(514, "deleted_rows_count", "long"),
        optional(507, "partitions", list(508, record("r508", summary))),
        optional(519, "key_metadata", "bytes"),
    ]);
    if version >= FormatVersion::V3 {
        fields.push(optional(520, "first_row_id", "long"));
    }
    record("manifest_file", fields)
}

pub(super) fn manifest_entry(version: FormatVersion, partition: Vec<Value>) -> Value {
    let mut fields = vec![required(0, "status", "int")];
    match version {
        FormatVersion::V1 => fields.push(required(1, "snapshot_id", "long")),
        _ => fields.extend([
            optional(1, "snapshot_id", "long"),
            optional(3, "sequence_number", "long"),
            optional(4, "file_sequence_number", "long"),
        ]),
    }
    fields.push(required(2, "data_file", data_file(version, partition)));
    record("manifest_entry", fields)
}

pub(super) fn data_file(version: FormatVersion, partition: Vec<Value>) -> Value {
    let (v1, v3) = (version == FormatVersion::V1, version >= FormatVersion::V3);
    let fields = [
        (!v1, required(134, "content", "int")),
        (true, required(100, "file_path", "string")),
        (true, required(101, "file_format", "string")),
        (true, required(102, "partition", record("r102", partition))),
        (true, required(103, "record_count", "long")),
        (true, required(104, "file_size_in_bytes", "long")),
        (v1, required(105, "block_size_in_bytes", "long")),
        (true, optional(108, "column_sizes", by_field_id(117, "long"))),
        (true, optional(109, "value_counts", by_field_id(119, "long"))),
        (true, optional(110, "null_value_counts", by_field_id(121, "long"))),
        (true, optional(137, "nan_value_counts", by_field_id(138, "long"))),
        (true, optional(125, "lower_bounds", by_field_id(126, "bytes"))),
        (true, optional(128, "upper_bounds", by_field_id(129, "bytes"))),
        (true, optional(131, "key_metadata", "bytes")),
        (true, optional(132, "split_offsets", list(133, "long"))),
        (!v1, optional(135, "equality_ids", list(136, "int"))),
        (true, optional(140, "sort_order_id", "int")),
        (v3, optional(142, "first_row_id", "long")),
        (!v1, optional(143, "referenced_data_file", "string")),
        (v3, optional(144, "content_offset", "long")),
        (v3, optional(145, "content_size_in_bytes", "long")),
    ];
    record("r2", fields.into_iter().filter_map(|(present, field)| present.then_some(field)).collect())
}

pub(super) fn partition_fields(spec: &PartitionSpec, types: &[PrimitiveType]) -> Result<Vec<Value>> {
    let (mut names, mut fields) = (HashSet::new(), Vec::new());
    for (field, primitive) in spec.fields.iter().zip(types) {
        let mut name = avro_name(&field.name);
        while !names.insert(name.clone()) {
            name.push('_');
        }
        let mut avro = optional(field.field_id, &name, avro_type(primitive, field.field_id)?);
        if name != field.name {
            avro["iceberg-field-name"] = field.name.as_str().into();
        }
        fields.push(avro);
    }
    Ok(fields)
}

/// Avro names are ASCII letters, digits and `_`, and start with no digit. The rest is escaped as Java's library does.
fn avro_name(name: &str) -> String {
    let escape = |(position, character): (usize, char)| match character {
        '0'..='9' if position == 0 => format!("_{character}"),
        'a'..='z' | 'A'..='Z' | '0'..='9' | '_' => character.into(),
        _ => format!("_x{:X}", u32::from(character)),
    };
    name.chars().enumerate().map(escape).collect()
}

/// The size of the `fixed` that holds any decimal of this precision.
pub(super) fn decimal_size(precision: u8) -> usize {
    decimal_length(10i128.saturating_pow(precision.into()) - 1)
}

/// A `fixed` is named after its field, since Avro refuses two definitions of one name.
fn avro_type(primitive: &PrimitiveType, id: i32) -> Result<Value> {
    use PrimitiveType as P;
    let name = format!("fixed_{}", id.unsigned_abs());
    let timestamp = |unit: &str, utc: bool| json!({"type": "long", "logicalType": unit, "adjust-to-utc": utc});
    Ok(match primitive {
        P::Boolean | P::Int | P::Long | P::Float | P::Double | P::String => primitive.to_string().into(),
        P::Decimal { precision, scale } => json!({
            "type": "fixed", "name": name, "size": decimal_size(*precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        P::Date => json!({"type": "int", "logicalType": "date"}),
        P::Time => json!({"type": "long", "logicalType": "time-micros"}),
        P::Timestamp => timestamp("timestamp-micros", false),
        P::Timestamptz => timestamp("timestamp-micros", true),
        P::TimestampNs => timestamp("timestamp-nanos", false),
        P::TimestamptzNs => timestamp("timestamp-nanos", true),
        P::Uuid => json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}),
        P::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
        P::Binary => "bytes".into(),
        P::Variant | P::Geometry { .. } | P::Geography { .. } | P::Unknown => {
            return Err(Error::Unsupported(format!("a partition field of type {primitive}")));
        }
    })
}
