//! Reads an Avro schema with Iceberg's attributes, which `arrow-avro` drops.

use std::collections::HashMap;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields, TimeUnit};
use datafusion::common::{DataFusionError, Result};
use serde_json::{Value, json};

use crate::scan::formats::input::{corrupt, deeper, field, map_of, timestamp, unsupported};

/// Counted with every reference to a named type written out.
const MAX_TYPES: usize = 100_000;
/// A null takes one byte in the file, and this many in memory.
const MAX_FIXED_BYTES: u64 = 1 << 16;

pub(super) struct Translation {
    pub(super) fields: Fields,
    /// A schema with the same encoding, for the decoder. It has no default, alias or reference, and made-up names, so
    /// nothing that a writer put in those can matter. Nested fields of type `null`, on which the decoder fails, take no
    /// bytes and are left out.
    pub(super) plain: String,
}

impl Translation {
    pub(super) fn of(json: &[u8]) -> Result<Self> {
        let schema: Value =
            serde_json::from_slice(json).map_err(|error| corrupt(format!("its Avro schema: {error}")))?;
        match Translator::default().translate(&schema, "", 0)? {
            (DataType::Struct(fields), plain) if plain.is_object() => Ok(Self { fields, plain: plain.to_string() }),
            _ => Err(unsupported("an Avro file whose rows are not records")),
        }
    }
}

#[derive(Default)]
struct Translator<'a> {
    /// By full name: each definition, and the namespace around it.
    named: HashMap<String, (&'a Value, &'a str)>,
    types: usize,
}

fn invalid(schema: &Value) -> DataFusionError {
    corrupt(format!("its Avro schema has the invalid type {schema}"))
}

fn id(schema: &Value, attribute: &str) -> Result<Option<i32>> {
    let id = |id: &Value| id.as_i64().and_then(|id| id.try_into().ok()).ok_or_else(|| invalid(schema));
    schema.get(attribute).map(id).transpose()
}

pub(super) fn plain_name(position: usize) -> String {
    format!("f{position}")
}

// `json!` would copy an inner type once for each level around it.
fn plain_field(position: usize, encoding: Value) -> Value {
    Value::from_iter([("name", plain_name(position).into()), ("type", encoding)])
}

fn plain_record(name: &str, fields: Vec<Value>) -> Value {
    Value::from_iter([("type", "record".into()), ("name", name.into()), ("fields", Value::Array(fields))])
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

impl<'a> Translator<'a> {
    /// A type as Arrow's, and as the decoder is told of it.
    fn translate(&mut self, schema: &'a Value, namespace: &'a str, depth: usize) -> Result<(DataType, Value)> {
        self.types += 1;
        if self.types > MAX_TYPES {
            return Err(unsupported(format!("an Avro schema of more than {MAX_TYPES} types")));
        }
        let kind = match (schema, &schema["type"]) {
            (Value::Array(branches), _) => return self.union(branches, namespace, depth),
            (Value::String(kind), _) | (_, Value::String(kind)) => kind.as_str(),
            (_, inner @ (Value::Array(_) | Value::Object(_))) => return self.translate(inner, namespace, depth),
            _ => return Err(invalid(schema)),
        };
        let name = format!("t{}", self.types);
        let logical = schema["logicalType"].as_str().unwrap_or_default();
        match kind {
            "record" => {
                let namespace = self.define(schema, namespace)?;
                self.record(schema, &name, namespace, deeper(depth)?)
            }
            "array" if logical == "map" => match self.translate(&schema["items"], namespace, depth)? {
                (DataType::Struct(ref pair), items @ Value::Object(_)) if let [key, value] = &pair[..] => {
                    let (key, value) = (Field::clone(key).with_name("key"), Field::clone(value).with_name("value"));
                    Ok((map_of(key, value), array_of(items)?))
                }
                _ => Err(invalid(schema)),
            },
            "array" => {
                let (element, items) = self.translate(&schema["items"], namespace, deeper(depth)?)?;
                Ok((DataType::List(field("element", element, id(schema, "element-id")?).into()), array_of(items)?))
            }
            // A map is encoded as an array of pairs is.
            "map" => {
                let (value, values) = self.translate(&schema["values"], namespace, deeper(depth)?)?;
                let key = field("key", DataType::Utf8, id(schema, "key-id")?);
                let mut pair = vec![plain_field(0, "string".into())];
                pair.extend((values != "null").then(|| plain_field(1, values)));
                let items = plain_record(&name, pair);
                Ok((map_of(key, field("value", value, id(schema, "value-id")?)), array_of(items)?))
            }
            "enum" => {
                self.define(schema, namespace)?;
                Ok((DataType::Utf8, json!({"type": "enum", "name": name, "symbols": schema["symbols"]})))
            }
            "fixed" => {
                self.define(schema, namespace)?;
                let size = schema["size"].as_u64().ok_or_else(|| invalid(schema))?;
                if !(1..=MAX_FIXED_BYTES).contains(&size) {
                    return Err(unsupported(format!("an Avro fixed of {size} bytes (the most is {MAX_FIXED_BYTES})")));
                }
                let plain = json!({"type": "fixed", "name": name, "size": size});
                if logical == "decimal" {
                    decimal(schema, plain)
                } else {
                    Ok((DataType::FixedSizeBinary(size as i32), plain))
                }
            }
            "bytes" if logical == "decimal" => decimal(schema, json!({"type": "bytes"})),
            "string" if logical == "uuid" => {
                Ok((DataType::FixedSizeBinary(16), json!({"type": "string", "logicalType": "uuid"})))
            }
            _ if let Some(primitive) = primitive(kind, logical, schema["adjust-to-utc"] == true) => {
                Ok((primitive, kind.into()))
            }
            // A type that contains itself ends at the limit of depth.
            reference => {
                let found = self.named.get(&full_name(reference, namespace)).or_else(|| self.named.get(reference));
                let &(definition, namespace) = found.ok_or_else(|| invalid(schema))?;
                self.translate(definition, namespace, depth)
            }
        }
    }

    /// Remembers a named type, and gives the namespace within it.
    fn define(&mut self, schema: &'a Value, outer: &'a str) -> Result<&'a str> {
        let name = schema["name"].as_str().ok_or_else(|| invalid(schema))?;
        let inner = name.rsplit_once('.').map(|(namespace, _)| namespace).or(schema["namespace"].as_str());
        self.named.insert(full_name(name, inner.unwrap_or(outer)), (schema, outer));
        Ok(inner.unwrap_or(outer))
    }

    fn record(&mut self, schema: &'a Value, name: &str, namespace: &'a str, depth: usize) -> Result<(DataType, Value)> {
        let (mut fields, mut plain) = (Vec::new(), Vec::new());
        for member in schema["fields"].as_array().ok_or_else(|| invalid(schema))? {
            // A name that Avro does not allow is escaped, and kept in an attribute.
            let name = member["iceberg-field-name"].as_str().or(member["name"].as_str());
            let (data_type, encoding) = self.translate(&member["type"], namespace, depth)?;
            if depth == 1 || encoding != "null" {
                plain.push(plain_field(fields.len(), encoding));
            }
            fields.push(field(name.ok_or_else(|| invalid(member))?, data_type, id(member, "field-id")?));
        }
        Ok((DataType::Struct(fields.into()), plain_record(name, plain)))
    }

    fn union(&mut self, branches: &'a [Value], namespace: &'a str, depth: usize) -> Result<(DataType, Value)> {
        let is_null = |branch: &Value| branch == "null" || branch["type"] == "null";
        let (branch, null_first) = match branches {
            [only] if is_null(only) => return Ok((DataType::Null, json!(["null", "boolean"]))),
            [null, branch] if is_null(null) => (branch, true),
            [branch, null] if is_null(null) => (branch, false),
            [only] => (only, false),
            _ => return Err(unsupported("an Avro union other than of one type with null")),
        };
        match self.translate(branch, namespace, depth)? {
            (_, plain) if plain.is_array() || plain == "null" => Err(invalid(branch)),
            (data_type, plain) => {
                Ok((data_type, if null_first { ["null".into(), plain] } else { [plain, "null".into()] }.into()))
            }
        }
    }
}

/// The decoder would follow any count of elements that use up no input.
fn array_of(items: Value) -> Result<Value> {
    fn is_empty(plain: &Value) -> bool {
        plain == "null"
            || plain["fields"].as_array().is_some_and(|all| all.iter().all(|field| is_empty(&field["type"])))
    }
    if is_empty(&items) {
        return Err(unsupported("an Avro array whose elements take no bytes"));
    }
    Ok(Value::from_iter([("type", "array".into()), ("items", items)]))
}

fn decimal(schema: &Value, mut plain: Value) -> Result<(DataType, Value)> {
    let (precision, scale) = (schema["precision"].as_u64().unwrap_or(0), schema["scale"].as_u64().unwrap_or(0));
    if !(1..=DECIMAL128_MAX_PRECISION.into()).contains(&precision) || scale > precision {
        return Err(unsupported(format!("the Avro type decimal({precision}, {scale})")));
    }
    (plain["logicalType"], plain["precision"], plain["scale"]) = ("decimal".into(), precision.into(), scale.into());
    Ok((DataType::Decimal128(precision as u8, scale as i8), plain))
}

/// Avro has a reader ignore a logical type that it does not know.
fn primitive(kind: &str, logical: &str, is_instant: bool) -> Option<DataType> {
    Some(match (kind, logical.trim_start_matches("local-")) {
        ("null", _) => DataType::Null,
        ("boolean", _) => DataType::Boolean,
        ("int", "date") => DataType::Date32,
        ("int", "time-millis") => DataType::Time32(TimeUnit::Millisecond),
        ("int", _) => DataType::Int32,
        ("long", "time-micros") => DataType::Time64(TimeUnit::Microsecond),
        ("long", "timestamp-millis") => timestamp(TimeUnit::Millisecond, is_instant),
        ("long", "timestamp-micros") => timestamp(TimeUnit::Microsecond, is_instant),
        ("long", "timestamp-nanos") => timestamp(TimeUnit::Nanosecond, is_instant),
        ("long", _) => DataType::Int64,
        ("float", _) => DataType::Float32,
        ("double", _) => DataType::Float64,
        ("string", _) => DataType::Utf8,
        ("bytes", _) => DataType::Binary,
        _ => return None,
    })
}
