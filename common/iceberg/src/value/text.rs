//! Values as text and as JSON.

use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{Decimal128Type, DecimalType};
use arrow::temporal_conversions::{date32_to_datetime, time64us_to_time};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use serde_json::Value;
use uuid::Uuid;

use crate::{Datum, Error, PrimitiveType, Result};

impl Datum {
    /// The text of the JSON single-value form. A date or time beyond the calendar shows as its number.
    pub fn to_text(&self, primitive: &PrimitiveType) -> String {
        use PrimitiveType as P;
        match (self, primitive) {
            (Self::Boolean(v), _) => v.to_string(),
            (Self::Int(v), P::Date) => date32_to_datetime(*v).map_or_else(|| v.to_string(), |t| t.date().to_string()),
            (Self::Int(v), _) => v.to_string(),
            (Self::Long(v), _) => temporal_text(*v, primitive).unwrap_or_else(|| v.to_string()),
            (Self::Float(v), _) => format!("{v:?}"),
            (Self::Double(v), _) => format!("{v:?}"),
            (Self::Decimal(v), P::Decimal { scale, .. }) => Decimal128Type::format_decimal(*v, 39, *scale as i8),
            (Self::Decimal(v), _) => v.to_string(),
            (Self::String(v), _) => v.clone(),
            (Self::Bytes(v), P::Uuid) => {
                Uuid::from_slice(v).map_or_else(|_| hex::encode_upper(v), |uuid| uuid.to_string())
            }
            (Self::Bytes(v), _) => hex::encode_upper(v),
        }
    }

    /// The specification's JSON single-value form, which defaults use.
    pub fn to_json(&self, primitive: &PrimitiveType) -> Value {
        let value = self.clone().promote(primitive).unwrap_or_else(|| self.clone());
        match (&value, primitive) {
            (Self::Boolean(v), _) => (*v).into(),
            (Self::Int(v), PrimitiveType::Int) => (*v).into(),
            (Self::Long(v), PrimitiveType::Long) => (*v).into(),
            (Self::Float(v), _) if v.is_finite() => (*v).into(),
            (Self::Double(v), _) if v.is_finite() => (*v).into(),
            _ => value.to_text(primitive).into(),
        }
    }

    pub fn from_json(json: &Value, primitive: &PrimitiveType) -> Result<Self> {
        use PrimitiveType as P;
        let datum = match (json, primitive) {
            (Value::Bool(v), P::Boolean) => Some(Self::Boolean(*v)),
            (Value::Number(v), P::Int) => v.as_i64().and_then(|v| v.try_into().ok()).map(Self::Int),
            (Value::Number(v), P::Long) => v.as_i64().map(Self::Long),
            (Value::Number(v), P::Float) => v.as_f64().map(|v| Self::Float(v as f32)),
            (Value::Number(v), P::Double) => v.as_f64().map(Self::Double),
            (Value::Number(v), P::Decimal { .. }) => parse(&v.to_string(), primitive),
            (Value::String(text), _) => parse(text, primitive).or_else(|| parse_count(text, primitive)),
            _ => None,
        };
        datum.ok_or_else(|| Error::value(json, primitive))
    }
}

fn temporal_text(value: i64, primitive: &PrimitiveType) -> Option<String> {
    use PrimitiveType as P;
    let micros = || DateTime::from_timestamp_micros(value);
    let nanos = || DateTime::from_timestamp_nanos(value);
    let formatted = match primitive {
        P::Time => time64us_to_time(value)?.format("%H:%M:%S%.6f"),
        P::Timestamp => micros()?.format("%Y-%m-%dT%H:%M:%S%.6f"),
        P::Timestamptz => micros()?.format("%Y-%m-%dT%H:%M:%S%.6f+00:00"),
        P::TimestampNs => nanos().format("%Y-%m-%dT%H:%M:%S%.9f"),
        P::TimestamptzNs => nanos().format("%Y-%m-%dT%H:%M:%S%.9f+00:00"),
        _ => return None,
    };
    Some(formatted.to_string())
}

fn parse(text: &str, primitive: &PrimitiveType) -> Option<Datum> {
    use PrimitiveType as P;
    // The default of a date column stays a date when the column is promoted.
    let midnight = || text.parse::<NaiveDate>().ok().map(NaiveDateTime::from);
    let local = || text.parse::<NaiveDateTime>().ok().or_else(midnight).map(|time| time.and_utc());
    let zoned = || text.parse::<DateTime<chrono::Utc>>().ok();
    Some(match primitive {
        P::Float => Datum::Float(text.parse().ok()?),
        P::Double => Datum::Double(text.parse().ok()?),
        P::Decimal { precision, scale } => {
            Datum::Decimal(parse_decimal::<Decimal128Type>(text, *precision, *scale as i8).ok()?)
        }
        P::Date => Datum::Int(text.parse::<NaiveDate>().ok()?.to_epoch_days()),
        P::Time => Datum::Long((text.parse::<NaiveTime>().ok()? - NaiveTime::MIN).num_microseconds()?),
        P::Timestamp => Datum::Long(local()?.timestamp_micros()),
        P::Timestamptz => Datum::Long(zoned()?.timestamp_micros()),
        P::TimestampNs => Datum::Long(local()?.timestamp_nanos_opt()?),
        P::TimestamptzNs => Datum::Long(zoned()?.timestamp_nanos_opt()?),
        P::String => Datum::String(text.into()),
        P::Uuid => Datum::Bytes(Uuid::try_parse(text).ok()?.as_bytes().into()),
        P::Fixed(length) => Datum::Bytes(hex::decode(text).ok().filter(|bytes| bytes.len() == *length as usize)?),
        P::Binary => Datum::Bytes(hex::decode(text).ok()?),
        _ => return None,
    })
}

/// Reads the number that [`Datum::to_text`] gives for a date or time beyond the calendar.
fn parse_count(text: &str, primitive: &PrimitiveType) -> Option<Datum> {
    use PrimitiveType as P;
    let count = match primitive {
        P::Date => Datum::Int(text.parse().ok()?),
        P::Time | P::Timestamp | P::Timestamptz => Datum::Long(text.parse().ok()?),
        _ => return None,
    };
    (count.to_text(primitive) == text).then_some(count)
}
