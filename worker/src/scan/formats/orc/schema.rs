//! Reads an ORC file's types, with Iceberg's attributes.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, TimeUnit};
use datafusion::common::Result;
use orc_rust::proto::Type;
use orc_rust::proto::r#type::Kind;

use crate::scan::formats::input::{corrupt, deeper, field, map_of, timestamp, unsupported};

pub(super) struct Column {
    /// ORC's number for it, followed by those of everything within it.
    pub(super) ids: Range<usize>,
    pub(super) kind: Kind,
    pub(super) field: FieldRef,
    pub(super) children: Vec<Column>,
}

/// The top-level columns.
pub(super) fn columns(types: &[Type]) -> Result<Vec<Column>> {
    match column(types, 0, "", 0)? {
        Column { kind: Kind::Struct, children, .. } => Ok(children),
        _ => Err(unsupported("an ORC file whose rows are not structs")),
    }
}

fn column(types: &[Type], id: usize, name: &str, depth: usize) -> Result<Column> {
    let invalid = || corrupt(format!("its ORC type number {id} is invalid"));
    let stored = types.get(id).ok_or_else(invalid)?;
    let kind = Kind::try_from(stored.kind.unwrap_or_default());
    let kind = kind.map_err(|_| unsupported(format!("the ORC type of column \"{name}\"")))?;
    let names = match kind {
        Kind::Struct => stored.field_names.iter().map(String::as_str).collect(),
        Kind::List => vec!["element"],
        Kind::Map => vec!["key", "value"],
        Kind::Union => return Err(unsupported(format!("the ORC union in column \"{name}\""))),
        _ => Vec::new(),
    };
    if names.len() != stored.subtypes.len() {
        return Err(invalid());
    }
    let (mut ids, mut children) = (id..id + 1, Vec::new());
    for (name, &child) in names.into_iter().zip(&stored.subtypes) {
        // Types are numbered in pre-order, which rules out a cycle.
        if child as usize != ids.end {
            return Err(invalid());
        }
        let child = column(types, ids.end, name, deeper(depth)?)?;
        ids.end = child.ids.end;
        children.push(child);
    }
    let field_id = attribute(stored, "iceberg.id").map(str::parse).transpose().map_err(|_| invalid())?;
    let data_type = data_type(stored, kind, &children).ok_or_else(invalid)?;
    Ok(Column { ids, kind, field: Arc::new(field(name, data_type, field_id)), children })
}

fn attribute<'a>(stored: &'a Type, key: &str) -> Option<&'a str> {
    stored.attributes.iter().find(|pair| pair.key() == key).map(|pair| pair.value())
}

fn data_type(stored: &Type, kind: Kind, children: &[Column]) -> Option<DataType> {
    Some(match (kind, children) {
        (Kind::Boolean, _) => DataType::Boolean,
        (Kind::Byte | Kind::Short | Kind::Int, _) => DataType::Int32,
        (Kind::Long, _) if attribute(stored, "iceberg.long-type") == Some("TIME") => {
            DataType::Time64(TimeUnit::Microsecond)
        }
        (Kind::Long, _) => DataType::Int64,
        (Kind::Float, _) => DataType::Float32,
        (Kind::Double, _) => DataType::Float64,
        (Kind::String | Kind::Varchar | Kind::Char, _) => DataType::Utf8,
        // Also uuid and fixed, whose length is checked when they become the table's type.
        (Kind::Binary, _) => DataType::Binary,
        (Kind::Date, _) => DataType::Date32,
        (Kind::Timestamp | Kind::TimestampInstant, _) => {
            let is_nanos = attribute(stored, "iceberg.timestamp-unit") == Some("NANOS");
            timestamp(if is_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond }, kind != Kind::Timestamp)
        }
        // The defaults are those of ORC's own reader.
        (Kind::Decimal, _) => {
            let (precision, scale) = (stored.precision.unwrap_or(38), stored.scale.unwrap_or(10));
            let is_valid = (1..=DECIMAL128_MAX_PRECISION.into()).contains(&precision) && scale <= precision;
            is_valid.then_some(DataType::Decimal128(precision as u8, scale as i8))?
        }
        (Kind::Struct, _) => DataType::Struct(children.iter().map(|child| Arc::clone(&child.field)).collect()),
        (Kind::List, [element]) => DataType::List(Arc::clone(&element.field)),
        (Kind::Map, [key, value]) => map_of(Field::clone(&key.field), Field::clone(&value.field)),
        (Kind::List | Kind::Map | Kind::Union, _) => return None,
    })
}
