//! Single primitive values, and their binary form.

mod array;
mod text;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use crate::{Error, PrimitiveType, Result};

/// A primitive value by its representation. A [`PrimitiveType`] says what it means: a date is an `Int` of days, a time
/// or a timestamp a `Long`, a decimal its unscaled value, and uuid, fixed and binary are `Bytes`.
///
/// Equality and order are those of partition values and bounds, not of SQL: all NaNs are one value, above every other,
/// and -0.0 is below 0.0. Values of different representations have no order.
#[derive(Clone, Debug)]
pub enum Datum {
    Boolean(bool),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal(i128),
    String(String),
    Bytes(Vec<u8>),
}

impl Datum {
    pub fn is_nan(&self) -> bool {
        matches!(self, Self::Float(v) if v.is_nan()) || matches!(self, Self::Double(v) if v.is_nan())
    }

    /// The specification's binary single-value form.
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Boolean(v) => vec![u8::from(*v)],
            Self::Int(v) => v.to_le_bytes().into(),
            Self::Long(v) => v.to_le_bytes().into(),
            Self::Float(v) => v.to_le_bytes().into(),
            Self::Double(v) => v.to_le_bytes().into(),
            Self::Decimal(v) => v.to_be_bytes()[16 - decimal_length(*v)..].into(),
            Self::String(v) => v.as_bytes().into(),
            Self::Bytes(v) => v.clone(),
        }
    }

    /// Reads the binary single-value form, which may date from before the column was promoted to `primitive`.
    pub fn from_bytes(bytes: &[u8], primitive: &PrimitiveType) -> Result<Self> {
        use PrimitiveType as P;
        let (four, eight) = (<[u8; 4]>::try_from(bytes).ok(), <[u8; 8]>::try_from(bytes).ok());
        let datum = match primitive {
            P::Boolean => <[u8; 1]>::try_from(bytes).ok().map(|[byte]| Self::Boolean(byte != 0)),
            P::Int | P::Date => four.map(|v| Self::Int(i32::from_le_bytes(v))),
            P::Long | P::Time | P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs => eight
                .map(|v| Self::Long(i64::from_le_bytes(v)))
                .or_else(|| Self::Int(i32::from_le_bytes(four?)).promote(primitive)),
            P::Float => four.map(|v| Self::Float(f32::from_le_bytes(v))),
            P::Double => eight
                .map(|v| Self::Double(f64::from_le_bytes(v)))
                .or_else(|| Self::Float(f32::from_le_bytes(four?)).promote(primitive)),
            P::Decimal { .. } => decimal_from_bytes(bytes).map(Self::Decimal),
            P::String => str::from_utf8(bytes).ok().map(|text| Self::String(text.into())),
            P::Uuid | P::Fixed(_) | P::Binary => Some(Self::Bytes(bytes.into())),
            P::Variant | P::Geometry { .. } | P::Geography { .. } | P::Unknown => None,
        };
        datum.ok_or_else(|| Error::value(format!("0x{}", hex::encode_upper(bytes)), primitive))
    }

    /// The value in the representation of `primitive`, if it has it already or Iceberg's type promotions lead there.
    pub fn promote(self, primitive: &PrimitiveType) -> Option<Self> {
        use PrimitiveType as P;
        match (&self, primitive) {
            (Self::Int(v), P::Long) => Some(Self::Long((*v).into())),
            (Self::Int(days), P::Timestamp | P::TimestampNs) => {
                i64::from(*days).checked_mul(86_400 * primitive.ticks_per_second()?).map(Self::Long)
            }
            (Self::Float(v), P::Double) => Some(Self::Double((*v).into())),
            (Self::Boolean(_), P::Boolean)
            | (Self::Int(_), P::Int | P::Date)
            | (Self::Long(_), P::Long | P::Time | P::Timestamp | P::Timestamptz | P::TimestampNs | P::TimestamptzNs)
            | (Self::Float(_), P::Float)
            | (Self::Double(_), P::Double)
            | (Self::Decimal(_), P::Decimal { .. })
            | (Self::String(_), P::String)
            | (Self::Bytes(_), P::Uuid | P::Fixed(_) | P::Binary) => Some(self),
            _ => None,
        }
    }

    /// The form in which a number equals itself from before its column was promoted.
    pub(crate) fn widened(self) -> Self {
        match self {
            Self::Int(narrow) => Self::Long(narrow.into()),
            Self::Float(narrow) => Self::Double(narrow.into()),
            other => other,
        }
    }
}

/// A partition's values, each [widened](Datum::widened).
pub(crate) fn widest(partition: &[Option<Datum>]) -> Vec<Option<Datum>> {
    partition.iter().map(|value| value.clone().map(Datum::widened)).collect()
}

/// The fewest bytes that hold a value in two's complement.
pub(crate) fn decimal_length(unscaled: i128) -> usize {
    let sign_bits = if unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
    (129 - sign_bits as usize).div_ceil(8)
}

/// Reads big-endian two's complement of 1 to 16 bytes.
pub(crate) fn decimal_from_bytes(bytes: &[u8]) -> Option<i128> {
    let mut extended = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 16];
    extended[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(extended))
}

fn one_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN.abs() } else { value }
}

impl PartialOrd for Datum {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(match (self, other) {
            (Self::Boolean(a), Self::Boolean(b)) => a.cmp(b),
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Long(a), Self::Long(b)) => a.cmp(b),
            (Self::Float(a), Self::Float(b)) => one_nan((*a).into()).total_cmp(&one_nan((*b).into())),
            (Self::Double(a), Self::Double(b)) => one_nan(*a).total_cmp(&one_nan(*b)),
            (Self::Decimal(a), Self::Decimal(b)) => a.cmp(b),
            (Self::String(a), Self::String(b)) => a.cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            _ => return None,
        })
    }
}

impl PartialEq for Datum {
    fn eq(&self, other: &Self) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl Eq for Datum {}

impl Hash for Datum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Boolean(v) => v.hash(state),
            Self::Int(v) => v.hash(state),
            Self::Long(v) => v.hash(state),
            Self::Float(v) => one_nan((*v).into()).to_bits().hash(state),
            Self::Double(v) => one_nan(*v).to_bits().hash(state),
            Self::Decimal(v) => v.hash(state),
            Self::String(v) => v.hash(state),
            Self::Bytes(v) => v.hash(state),
        }
    }
}
