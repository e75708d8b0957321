//! An Avro schema, reduced to what decoding by field id needs.

use std::collections::HashMap;

use serde_json::Value;

use crate::error::excerpt;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    Null,
    Boolean,
    /// Also an enum.
    Int,
    Long,
    Float,
    Double,
    String,
    UuidString,
    /// `fixed` if it has a size, else `bytes`.
    Bytes {
        size: Option<usize>,
        decimal: bool,
    },
    Array(Box<Shape>),
    Map(Box<Shape>),
    Union(Vec<Shape>),
    /// Each field with its `field-id`, or -1.
    Record(Vec<(i32, Shape)>),
}

impl Shape {
    /// The JSON parser limits the depth, and with it the recursion of every decoder.
    pub(crate) fn parse(schema: &Value) -> Result<Self> {
        parse(schema, &mut HashMap::new())
    }
}

/// Only `fixed` types can be referred to by name: records differ in their field ids, so Iceberg never reuses one.
fn parse<'a>(schema: &'a Value, named: &mut HashMap<&'a str, Shape>) -> Result<Shape> {
    let invalid = || Error::manifest(format!("unexpected Avro type {}", excerpt(&schema.to_string())));
    let name = match schema {
        Value::Array(branches) => {
            return branches.iter().map(|branch| parse(branch, named)).collect::<Result<_>>().map(Shape::Union);
        }
        Value::String(name) => name,
        _ => match &schema["type"] {
            Value::String(name) => name,
            Value::Null => return Err(invalid()),
            inner => return parse(inner, named),
        },
    };
    let simple_name = |name: &'a str| name.rsplit('.').next().unwrap_or(name);
    let decimal = schema["logicalType"] == "decimal";
    Ok(match name.as_str() {
        "null" => Shape::Null,
        "boolean" => Shape::Boolean,
        "int" | "enum" => Shape::Int,
        "long" => Shape::Long,
        "float" => Shape::Float,
        "double" => Shape::Double,
        "string" if schema["logicalType"] == "uuid" => Shape::UuidString,
        "string" => Shape::String,
        "bytes" => Shape::Bytes { size: None, decimal },
        "fixed" => {
            let size = schema["size"].as_u64().and_then(|size| size.try_into().ok()).ok_or_else(invalid)?;
            let shape = Shape::Bytes { size: Some(size), decimal };
            named.insert(simple_name(schema["name"].as_str().ok_or_else(invalid)?), shape.clone());
            shape
        }
        "array" => Shape::Array(Box::new(parse(&schema["items"], named)?)),
        "map" => Shape::Map(Box::new(parse(&schema["values"], named)?)),
        "record" => {
            let field = |field: &'a Value| {
                let id = field["field-id"].as_i64().and_then(|id| id.try_into().ok()).unwrap_or(-1);
                Ok((id, parse(&field["type"], named)?))
            };
            Shape::Record(schema["fields"].as_array().ok_or_else(invalid)?.iter().map(field).collect::<Result<_>>()?)
        }
        reference => named.get(simple_name(reference)).cloned().ok_or_else(invalid)?,
    })
}
