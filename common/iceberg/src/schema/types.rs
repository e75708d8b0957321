//! Column types and fields.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Error, FormatVersion, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Primitive(PrimitiveType),
    Struct(StructType),
    List(ListType),
    Map(MapType),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StructType {
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListType {
    pub element: Box<Field>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MapType {
    pub key: Box<Field>,
    pub value: Box<Field>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PrimitiveType {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    Time,
    Timestamp,
    Timestamptz,
    TimestampNs,
    TimestamptzNs,
    String,
    Uuid,
    Fixed(u32),
    Binary,
    Variant,
    Geometry { crs: Option<String> },
    Geography { crs: Option<String>, algorithm: Option<String> },
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Field {
    pub id: i32,
    pub name: String,
    pub required: bool,
    #[serde(rename = "type")]
    pub field_type: Type,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
    /// The value of rows written before the field existed, in Iceberg's JSON form (see [`crate::Datum::to_json`]).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub initial_default: Option<serde_json::Value>,
    /// The value of new rows that do not give one, in the same form.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub write_default: Option<serde_json::Value>,
}

impl Field {
    pub fn new(id: i32, name: impl Into<String>, field_type: impl Into<Type>, required: bool) -> Self {
        let (name, field_type) = (name.into(), field_type.into());
        Self { id, name, required, field_type, doc: None, initial_default: None, write_default: None }
    }
}

impl Type {
    pub fn list(element_id: i32, element: impl Into<Type>, required: bool) -> Self {
        Self::List(ListType { element: Box::new(Field::new(element_id, "element", element, required)) })
    }

    pub fn map(key_id: i32, key: impl Into<Type>, value_id: i32, value: impl Into<Type>, required: bool) -> Self {
        Self::Map(MapType {
            key: Box::new(Field::new(key_id, "key", key, true)),
            value: Box::new(Field::new(value_id, "value", value, required)),
        })
    }

    pub fn as_primitive(&self) -> Option<&PrimitiveType> {
        match self {
            Self::Primitive(primitive) => Some(primitive),
            _ => None,
        }
    }

    /// The fields directly inside this type.
    pub fn children(&self) -> Vec<&Field> {
        match self {
            Self::Primitive(_) => Vec::new(),
            Self::Struct(inner) => inner.fields.iter().collect(),
            Self::List(list) => vec![&list.element],
            Self::Map(map) => vec![&map.key, &map.value],
        }
    }

    pub fn children_mut(&mut self) -> Vec<&mut Field> {
        match self {
            Self::Primitive(_) => Vec::new(),
            Self::Struct(inner) => inner.fields.iter_mut().collect(),
            Self::List(list) => vec![&mut list.element],
            Self::Map(map) => vec![&mut map.key, &mut map.value],
        }
    }
}

impl From<PrimitiveType> for Type {
    fn from(primitive: PrimitiveType) -> Self {
        Self::Primitive(primitive)
    }
}

impl From<StructType> for Type {
    fn from(inner: StructType) -> Self {
        Self::Struct(inner)
    }
}

impl PrimitiveType {
    pub fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    /// Whether a field of this type may default to anything but null.
    pub fn takes_default(&self) -> bool {
        !matches!(self, Self::Variant | Self::Geometry { .. } | Self::Geography { .. } | Self::Unknown)
    }

    /// The first format version that has this type.
    pub fn since(&self) -> FormatVersion {
        match self {
            Self::TimestampNs
            | Self::TimestamptzNs
            | Self::Variant
            | Self::Geometry { .. }
            | Self::Geography { .. }
            | Self::Unknown => FormatVersion::V3,
            _ => FormatVersion::V1,
        }
    }

    /// How many of a timestamp type's units make a second.
    pub(crate) fn ticks_per_second(&self) -> Option<i64> {
        match self {
            Self::Timestamp | Self::Timestamptz => Some(1_000_000),
            Self::TimestampNs | Self::TimestamptzNs => Some(1_000_000_000),
            _ => None,
        }
    }
}

impl fmt::Display for PrimitiveType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision}, {scale})"),
            Self::Date => "date",
            Self::Time => "time",
            Self::Timestamp => "timestamp",
            Self::Timestamptz => "timestamptz",
            Self::TimestampNs => "timestamp_ns",
            Self::TimestamptzNs => "timestamptz_ns",
            Self::String => "string",
            Self::Uuid => "uuid",
            Self::Fixed(length) => return write!(f, "fixed[{length}]"),
            Self::Binary => "binary",
            Self::Variant => "variant",
            Self::Geometry { crs: None } => "geometry",
            Self::Geometry { crs: Some(crs) } => return write!(f, "geometry({crs})"),
            Self::Geography { crs: None, algorithm: None } => "geography",
            Self::Geography { crs, algorithm } => {
                let crs = crs.as_deref().unwrap_or("OGC:CRS84");
                return write!(f, "geography({})", [crs].into_iter().chain(algorithm.as_deref()).join(", "));
            }
            Self::Unknown => "unknown",
        })
    }
}

impl FromStr for PrimitiveType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || Error::value(format!("'{text}'"), "Iceberg type");
        let (name, arguments) = match text.split_once(['(', '[']) {
            Some((name, rest)) => {
                (name, rest.strip_suffix([')', ']']).ok_or_else(invalid)?.split(',').map(str::trim).collect())
            }
            None => (text, Vec::new()),
        };
        Ok(match (name.trim().to_ascii_lowercase().as_str(), arguments.as_slice()) {
            ("boolean", []) => Self::Boolean,
            ("int", []) => Self::Int,
            ("long", []) => Self::Long,
            ("float", []) => Self::Float,
            ("double", []) => Self::Double,
            ("decimal", [precision, scale]) => match (precision.parse(), scale.parse()) {
                (Ok(precision @ 1..=38), Ok(scale @ 0..=38)) => Self::Decimal { precision, scale },
                _ => return Err(invalid()),
            },
            ("date", []) => Self::Date,
            ("time", []) => Self::Time,
            ("timestamp", []) => Self::Timestamp,
            ("timestamptz", []) => Self::Timestamptz,
            ("timestamp_ns", []) => Self::TimestampNs,
            ("timestamptz_ns", []) => Self::TimestamptzNs,
            ("string", []) => Self::String,
            ("uuid", []) => Self::Uuid,
            ("fixed", [length]) => match length.parse::<i32>() {
                Ok(length @ 0..) => Self::Fixed(length.cast_unsigned()),
                _ => return Err(invalid()),
            },
            ("binary", []) => Self::Binary,
            ("variant", []) => Self::Variant,
            ("geometry", [] | [_]) => Self::Geometry { crs: arguments.first().map(ToString::to_string) },
            ("geography", [] | [_] | [_, _]) => Self::Geography {
                crs: arguments.first().map(ToString::to_string),
                algorithm: arguments.get(1).map(ToString::to_string),
            },
            ("unknown", []) => Self::Unknown,
            _ => return Err(invalid()),
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Primitive(primitive) => primitive.fmt(f),
            Self::Struct(inner) => write!(f, "struct<{}>", inner.fields.iter().format(", ")),
            Self::List(list) => write!(f, "list<{}>", list.element.field_type),
            Self::Map(map) => write!(f, "map<{}, {}>", map.key.field_type, map.value.field_type),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{}", self.name, self.field_type, if self.required { " not null" } else { "" })
    }
}
