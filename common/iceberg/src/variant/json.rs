//! Variants to and from JSON text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::Deserializer;
use serde::de::{Error as _, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Builder, Encoded, Value, Variant};
use crate::error::excerpt;
use crate::{Datum, Error, PrimitiveType, Result};

impl<'a> Value<'a> {
    /// A scalar as text, without quotes. Nothing for a null, an array or an object.
    pub fn text(self) -> Option<Cow<'a, str>> {
        use PrimitiveType as P;
        let (datum, primitive) = match self {
            Self::Null | Self::Object(_) | Self::Array(_) => return None,
            Self::String(text) => return Some(text.into()),
            Self::Double(value) if value.is_infinite() => {
                return Some(if value > 0.0 { "Infinity" } else { "-Infinity" }.into());
            }
            Self::Float(value) if value.is_infinite() => return Self::Double(value.into()).text(),
            Self::Boolean(value) => (Datum::Boolean(value), P::Boolean),
            Self::Integer(value) => (Datum::Long(value), P::Long),
            Self::Decimal { unscaled, scale } => (Datum::Decimal(unscaled), P::Decimal { precision: 38, scale }),
            Self::Float(value) => (Datum::Float(value), P::Float),
            Self::Double(value) => (Datum::Double(value), P::Double),
            Self::Binary(bytes) => (Datum::Bytes(bytes.into()), P::Binary),
            Self::Uuid(bytes) => (Datum::Bytes(bytes.into()), P::Uuid),
            Self::Date(days) => (Datum::Int(days), P::Date),
            Self::Time(micros) => (Datum::Long(micros), P::Time),
            Self::Timestamp { ticks, is_nanos, is_utc } => {
                let primitive = match (is_nanos, is_utc) {
                    (false, false) => P::Timestamp,
                    (false, true) => P::Timestamptz,
                    (true, false) => P::TimestampNs,
                    (true, true) => P::TimestamptzNs,
                };
                (Datum::Long(ticks), primitive)
            }
        };
        Some(datum.to_text(&primitive).into())
    }

    fn write_scalar(self, out: &mut String) {
        let is_bare = match self {
            Self::Float(value) => value.is_finite(),
            Self::Double(value) => value.is_finite(),
            other => matches!(other, Self::Boolean(_) | Self::Integer(_) | Self::Decimal { .. }),
        };
        match self.text() {
            None => out.push_str("null"),
            Some(text) if is_bare => out.push_str(&text),
            Some(text) => out.push_str(&serde_json::Value::from(text).to_string()),
        }
    }
}

impl Variant<'_> {
    /// Compact JSON, with fields in the order of their names. What JSON has no type for becomes a string.
    pub fn to_json(self) -> Result<String> {
        self.validate()?;
        let mut out = String::new();
        self.write_json(&mut out).map(|()| out)
    }

    fn write_json(self, out: &mut String) -> Result<()> {
        match self.decode()? {
            Value::Array(elements) => {
                out.push('[');
                for index in 0..elements.len() {
                    out.extend((index > 0).then_some(','));
                    elements.item(index)?.write_json(out)?;
                }
                out.push(']');
            }
            Value::Object(fields) => {
                out.push('{');
                for (position, (name, index)) in fields.sorted_names()?.into_iter().enumerate() {
                    out.extend((position > 0).then_some(','));
                    Value::String(name).write_scalar(out);
                    out.push(':');
                    fields.item(index)?.write_json(out)?;
                }
                out.push('}');
            }
            scalar => scalar.write_scalar(out),
        }
        Ok(())
    }
}

impl Encoded {
    /// A number of up to 38 digits is kept exactly, unless it has an exponent. Others become doubles.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::build(|builder| append(builder, serde_json::from_str(text).map_err(Error::Json)?))
    }
}

/// Takes the text apart one level at a time, since only its raw form still has a number's digits.
fn append(builder: &mut Builder, json: &RawValue) -> Result<()> {
    match json.get() {
        text if text.starts_with('[') => {
            builder.array(serde_json::from_str::<Vec<&RawValue>>(text).map_err(Error::Json)?, append)
        }
        text if text.starts_with('{') => {
            builder.object(json.deserialize_map(UniqueFields).map_err(Error::Json)?.into_iter().collect(), append)
        }
        text => append_scalar(builder, text),
    }
}

fn append_scalar(builder: &mut Builder, text: &str) -> Result<()> {
    match text {
        "null" => builder.scalar(Value::Null),
        "true" | "false" => builder.scalar(Value::Boolean(text == "true")),
        _ if text.starts_with('"') => {
            builder.scalar(Value::String(&serde_json::from_str::<String>(text).map_err(Error::Json)?))
        }
        _ => match text.parse().map(Value::Integer).ok().or_else(|| decimal(text)) {
            Some(exact) => builder.scalar(exact),
            None => builder.scalar(Value::Double(serde_json::from_str(text).map_err(Error::Json)?)),
        },
    }
}

fn decimal(text: &str) -> Option<Value<'static>> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let unscaled: i128 = [whole, fraction].concat().parse().ok()?;
    let fits = fraction.len() <= 38 && unscaled.unsigned_abs() < 10_u128.pow(38);
    fits.then_some(Value::Decimal { unscaled, scale: fraction.len() as u8 })
}

/// A map would keep only the last of two fields with one name.
struct UniqueFields;

impl<'de> Visitor<'de> for UniqueFields {
    type Value = BTreeMap<String, &'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut fields = BTreeMap::new();
        while let Some((name, value)) = entries.next_entry::<String, _>()? {
            if fields.contains_key(&name) {
                return Err(A::Error::custom(format_args!("an object has the field \"{}\" twice", excerpt(&name))));
            }
            fields.insert(name, value);
        }
        Ok(fields)
    }
}
