//! Converts a primitive column to a table's type. A value that does not fit is an error, never a null.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryBuilder, Int64Array, StringViewArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, Decimal128Type, Float32Type, Float64Type, Int64Type, Time64MicrosecondType, TimeUnit,
};
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use uuid::Uuid;

use crate::error::excerpt;
use crate::{Error, PrimitiveType, Result};

const MICROS_PER_DAY: i64 = 86_400_000_000;

pub(super) fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// Undoes dictionary and run-end encoding.
pub(super) fn decoded(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    match array.data_type() {
        DataType::Dictionary(_, values) => decoded(&cast(array, values)?),
        DataType::RunEndEncoded(_, values) => decoded(&cast(array, values.data_type())?),
        _ => Ok(array.clone()),
    }
}

pub(super) fn is_bytes(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_))
}

pub(super) fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

pub(super) fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Time32(_) | DataType::Time64(_))
}

/// Whether values of one type mean something as the other. Arrow would also take a number for a date, or for bytes.
pub(super) fn is_convertible(from: &DataType, to: &DataType) -> bool {
    let is_number = |data_type: &DataType| data_type.is_numeric() || *data_type == DataType::Boolean;
    let both = |family: &dyn Fn(&DataType) -> bool| family(from) && family(to);
    let as_text = from.is_string() || (to.is_string() && !from.is_nested());
    as_text || both(&is_number) || both(&is_bytes) || both(&is_instant) || both(&is_time)
}

/// `to` is the Arrow type of `primitive`. The error names the first value that fails.
pub(super) fn convert(array: &ArrayRef, primitive: &PrimitiveType, to: &DataType, path: &str) -> Result<ArrayRef> {
    try_convert(array, primitive, to).map_err(|cause| {
        let mut suspects = array.clone();
        while suspects.len() > 1 {
            let half = suspects.len() / 2;
            let (first, second) = (suspects.slice(0, half), suspects.slice(half, suspects.len() - half));
            suspects = if try_convert(&first, primitive, to).is_err() { first } else { second };
        }
        let is_culprit = !suspects.is_empty() && try_convert(&suspects, primitive, to).is_err();
        match is_culprit.then(|| array_value_to_string(&suspects, 0)) {
            Some(Ok(value)) => Error::column(path, format!("cannot convert '{}' to {primitive}", excerpt(&value))),
            _ => Error::column(path, format!("cannot convert to {primitive}: {}", excerpt(&cause.to_string()))),
        }
    })
}

fn try_convert(array: &ArrayRef, primitive: &PrimitiveType, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let from = array.data_type();
    let converted = match to {
        _ if from == to => array.clone(),
        _ if from.is_string() && !to.is_string() && (*primitive == PrimitiveType::Uuid || !is_bytes(to)) => {
            parse(cast(array, &DataType::Utf8View)?.as_string_view(), to)?
        }
        DataType::Int32 | DataType::Int64 if from.is_floating() => {
            let floats = cast(array, &DataType::Float64)?;
            cast(&floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round), to)?
        }
        // Arrow cuts a fraction off on the way to an integer, but rounds it between decimals.
        DataType::Int32 | DataType::Int64 if from.is_decimal() => {
            cast(&cast(array, &DataType::Decimal128(38, 0))?, to)?
        }
        DataType::Float32 if from.is_numeric() => narrow(&cast(array, &DataType::Float64)?)?,
        DataType::Timestamp(..) | DataType::Date32 if is_instant(from) => rescale(array, to)?,
        DataType::Time64(_) if is_time(from) => rescale(array, to)?,
        DataType::FixedSizeBinary(_) => cast(&cast(array, &DataType::Binary)?, to)?,
        _ if to.is_string() && matches!(from, DataType::FixedSizeBinary(_)) => {
            cast(&cast(array, &DataType::Binary)?, to)?
        }
        _ => cast(array, to)?,
    };
    ensure(converted.null_count() == array.null_count())?;
    // An Arrow array may hold values that its type rules out.
    match to {
        DataType::Decimal128(digits, _) => {
            let (decimals, limit) = (converted.as_primitive::<Decimal128Type>(), 10_u128.pow((*digits).into()));
            // Arrow's check is much slower, but knows to pass over what lies beneath a null.
            if decimals.values().iter().any(|value| value.unsigned_abs() >= limit) {
                decimals.validate_decimal_precision(*digits)?;
            }
        }
        DataType::Time64(_) => {
            let mut times = converted.as_primitive::<Time64MicrosecondType>().iter().flatten();
            ensure(times.all(|micros| (0..MICROS_PER_DAY).contains(&micros)))?;
        }
        _ => {}
    }
    Ok(converted)
}

fn ensure(fits: bool) -> Result<(), ArrowError> {
    if fits { Ok(()) } else { Err(out_of_range()) }
}

fn out_of_range() -> ArrowError {
    ArrowError::CastError("a value is out of range".into())
}

/// Spaces around a value do not count.
fn parse(text: &StringViewArray, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let trimmed = || text.iter().map(|value| value.map(str::trim));
    let has_digit = |value: &str| value.bytes().any(|byte| byte.is_ascii_digit());
    if let DataType::FixedSizeBinary(_) = to {
        let mut uuids = FixedSizeBinaryBuilder::with_capacity(text.len(), 16);
        for value in trimmed() {
            match value.map(Uuid::try_parse) {
                Some(uuid) => uuids.append_value(uuid.map_err(|error| ArrowError::ParseError(error.to_string()))?)?,
                None => uuids.append_null(),
            }
        }
        return Ok(Arc::new(uuids.finish()));
    }
    let parsed = match text.iter().eq(trimmed()) {
        true => cast(text, to)?,
        false => cast(&StringViewArray::from_iter(trimmed()), to)?,
    };
    // Arrow reads "" and "-" as the decimal 0, and a number that is too large as infinity.
    if to.is_decimal() {
        ensure(text.iter().flatten().all(has_digit))?;
    } else if to.is_floating() {
        let doubles = cast(&parsed, &DataType::Float64)?;
        let mut pairs = doubles.as_primitive::<Float64Type>().iter().zip(text).filter_map(|(v, text)| v.zip(text));
        ensure(!pairs.any(|(value, text)| value.is_infinite() && has_digit(text)))?;
    }
    Ok(parsed)
}

fn narrow(doubles: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let narrow = |double: f64| ensure((double as f32).is_finite() || !double.is_finite()).map(|()| double as f32);
    Ok(Arc::new(doubles.as_primitive::<Float64Type>().try_unary::<_, Float32Type, _>(narrow)?))
}

/// Changes the unit of dates, times or timestamps, rounding down. Zones are only labels: every count is in UTC.
fn rescale(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let per_day = |data_type: &DataType| match data_type {
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => match unit {
            TimeUnit::Second => MICROS_PER_DAY / 1_000_000,
            TimeUnit::Millisecond => MICROS_PER_DAY / 1_000,
            TimeUnit::Microsecond => MICROS_PER_DAY,
            TimeUnit::Nanosecond => MICROS_PER_DAY * 1_000,
        },
        DataType::Date64 => MICROS_PER_DAY / 1_000,
        _ => 1,
    };
    let integer = |t: &DataType| if t.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 };
    let counts = cast(&cast(array, &integer(array.data_type()))?, &DataType::Int64)?;
    let counts = counts.as_primitive::<Int64Type>();
    let rescaled: Int64Array = match (per_day(array.data_type()), per_day(to)) {
        (old, new) if old == new => counts.clone(),
        (old, new) if old > new => counts.unary(|count| count.div_euclid(old / new)),
        (old, new) => counts.try_unary(|count| count.checked_mul(new / old).ok_or_else(out_of_range))?,
    };
    cast(&cast(&rescaled, &integer(to))?, to)
}
