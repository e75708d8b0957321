//! Keys whose bytes compare as variants' values do, however those are encoded.

use super::{Value, Variant};
use crate::Result;

/// The first byte of a key. Values of different kinds are never equal, and are ordered as these are.
enum Rank {
    /// Closes an object or an array, which thus comes before any that goes on.
    End,
    Boolean,
    Number,
    String,
    Binary,
    Uuid,
    Date,
    Time,
    LocalTimestamp,
    UtcTimestamp,
    Object,
    Array,
    Null,
}

/// The byte that follows [`Rank::Number`].
enum Sign {
    MinusInfinity,
    Minus,
    Zero,
    Plus,
    PlusInfinity,
    NotANumber,
}

impl Variant<'_> {
    /// Appends the key. Numbers of all types compare with each other, a float as the decimal that it prints as.
    pub fn sort_key(self, out: &mut Vec<u8>) -> Result<()> {
        self.validate()?;
        self.write_key(out)
    }

    fn write_key(self, out: &mut Vec<u8>) -> Result<()> {
        match self.decode()? {
            Value::Object(fields) => {
                out.push(Rank::Object as u8);
                for (name, index) in fields.sorted_names()? {
                    scalar(Value::String(name), out);
                    fields.item(index)?.write_key(out)?;
                }
                out.push(Rank::End as u8);
            }
            Value::Array(elements) => {
                out.push(Rank::Array as u8);
                for index in 0..elements.len() {
                    elements.item(index)?.write_key(out)?;
                }
                out.push(Rank::End as u8);
            }
            other => scalar(other, out),
        }
        Ok(())
    }
}

fn scalar(value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Boolean(value) => out.extend([Rank::Boolean as u8, value.into()]),
        Value::Integer(value) => number(&format!("{value:e}"), 0, out),
        Value::Decimal { unscaled, scale } => number(&format!("{unscaled:e}"), scale, out),
        Value::Float(value) => number(&format!("{value:e}"), 0, out),
        Value::Double(value) => number(&format!("{value:e}"), 0, out),
        Value::String(text) => bytes(Rank::String, text.as_bytes(), out),
        Value::Binary(value) => bytes(Rank::Binary, value, out),
        Value::Uuid(value) => bytes(Rank::Uuid, &value, out),
        Value::Date(days) => count(Rank::Date, days.into(), out),
        Value::Time(micros) => count(Rank::Time, micros.into(), out),
        Value::Timestamp { ticks, is_nanos, is_utc } => {
            let rank = if is_utc { Rank::UtcTimestamp } else { Rank::LocalTimestamp };
            count(rank, i128::from(ticks) * if is_nanos { 1 } else { 1000 }, out);
        }
        Value::Null | Value::Object(_) | Value::Array(_) => out.push(Rank::Null as u8),
    }
}

fn count(rank: Rank, count: i128, out: &mut Vec<u8>) {
    out.push(rank as u8);
    out.extend((count ^ i128::MIN).to_be_bytes());
}

/// Two zeros end the bytes, so a zero within them is followed by a one.
fn bytes(rank: Rank, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(rank as u8);
    for byte in bytes {
        out.push(*byte);
        out.extend((*byte == 0).then_some(1));
    }
    out.extend([0, 0]);
}

/// `scientific` is such as `-1.25e3`, and is divided by ten `scale` times. The key is the sign, the exponent and the
/// digits, of which the last two are inverted below zero.
fn number(scientific: &str, scale: u8, out: &mut Vec<u8>) {
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((scientific, ""));
    let digits = mantissa.trim_start_matches('-').trim_end_matches(['0', '.']);
    let sign = match mantissa {
        "NaN" => Sign::NotANumber,
        "inf" => Sign::PlusInfinity,
        "-inf" => Sign::MinusInfinity,
        _ if digits.is_empty() => Sign::Zero,
        _ if mantissa.starts_with('-') => Sign::Minus,
        _ => Sign::Plus,
    };
    let inversion = match sign {
        Sign::Minus => Some(0xff),
        Sign::Plus => Some(0),
        _ => None,
    };
    out.extend([Rank::Number as u8, sign as u8]);
    if let Some((inversion, exponent)) = inversion.zip(exponent.parse::<i16>().ok()) {
        let exponent = ((exponent - i16::from(scale)) ^ i16::MIN).to_be_bytes();
        let key = exponent.into_iter().chain(digits.bytes().filter(u8::is_ascii_digit)).chain([0]);
        out.extend(key.map(|byte| byte ^ inversion));
    }
}
