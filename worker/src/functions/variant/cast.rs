//! Casts from a variant. JSON's null becomes SQL's, and a string is parsed.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    Array, ArrayRef, BinaryViewArray, BooleanArray, Decimal128Array, FixedSizeBinaryArray, Float64Array,
    StringViewArray,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, is_null, parse_string_to_decimal_native};
use arrow::datatypes::{DataType, Decimal128Type, DecimalType};
use calve_iceberg::arrow::{Variants, is_variant};
use calve_iceberg::variant::{Value, Variant};
use chrono::DateTime;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ScalarFunctionArgs;
use uuid::Uuid;

use super::structured::cast_container;
use crate::external;
use crate::functions::kernel::Kernel;

pub(super) const CAST: Kernel = Kernel {
    name: "variant_cast",
    takes: "a variant, and a value of the type to cast it to",
    types: |given| match given {
        [from, to] if is_variant(from) && is_cast_from_variant(to) => Some((given.to_vec(), to.clone())),
        _ => None,
    },
    run: |arguments, call| run(&arguments[0], call.return_type(), call, false),
};
pub(super) const TRY_CAST: Kernel = Kernel {
    name: "variant_try_cast",
    run: |arguments, call| run(&arguments[0], call.return_type(), call, true),
    ..CAST
};

pub(super) const TYPED_OR_CAST: Kernel = Kernel {
    name: "typed_or_cast",
    takes: "a value and a variant",
    types: |given| match given {
        [to, from] if is_variant(from) && is_cast_from_variant(to) => Some((given.to_vec(), to.clone())),
        _ => None,
    },
    run: |arguments, call| typed_or_cast(&arguments[0], &arguments[1], call, false),
};
pub(super) const TYPED_OR_TRY_CAST: Kernel = Kernel {
    name: "typed_or_try_cast",
    run: |arguments, call| typed_or_cast(&arguments[0], &arguments[1], call, true),
    ..TYPED_OR_CAST
};

fn typed_or_cast(typed: &ArrayRef, rest: &ArrayRef, call: &ScalarFunctionArgs, is_try: bool) -> Result<ArrayRef> {
    if rest.null_count() == rest.len() {
        return Ok(Arc::clone(typed));
    }
    let others = run(rest, typed.data_type(), call, is_try)?;
    Ok(if typed.null_count() == typed.len() { others } else { zip(&is_null(rest)?, typed, &others)? })
}

pub fn is_cast_from_variant(to: &DataType) -> bool {
    match to {
        DataType::Struct(fields) => {
            is_variant(to) || fields.iter().all(|field| is_cast_from_variant(field.data_type()))
        }
        DataType::List(item) | DataType::Map(item, _) => is_cast_from_variant(item.data_type()),
        _ => type_name(to).is_some(),
    }
}

fn type_name(data_type: &DataType) -> Option<Cow<'static, str>> {
    use DataType as D;
    Some(Cow::Borrowed(match data_type {
        D::Boolean => "BOOLEAN",
        D::Int32 => "INT",
        D::Int64 => "BIGINT",
        D::Float32 => "FLOAT",
        D::Float64 => "DOUBLE",
        D::Decimal128(precision, scale @ 0..) => return Some(format!("DECIMAL({precision},{scale})").into()),
        D::Utf8 | D::Utf8View | D::LargeUtf8 => "STRING",
        D::Binary | D::BinaryView | D::LargeBinary => "BINARY",
        D::FixedSizeBinary(16) => "UUID",
        D::Date32 => "DATE",
        D::Time64(_) => "TIME",
        D::Timestamp(..) => "TIMESTAMP",
        _ => return None,
    }))
}

/// The start of a variant's JSON, for a message.
pub(super) fn shown(variant: Variant<'_>) -> Result<String> {
    Ok(variant.to_json().map_err(external)?.chars().take(80).collect())
}

fn run(column: &ArrayRef, to: &DataType, call: &ScalarFunctionArgs, is_try: bool) -> Result<ArrayRef> {
    if is_variant(to) {
        return Ok(Arc::clone(column));
    }
    if to.is_nested() {
        return cast_container(column, to, &|parts, to| run(parts, to, call, is_try));
    }
    let variants = Variants::new(column).map_err(external)?;
    let decode = |variant: Option<_>| variant.map_or(Ok(Value::Null), Variant::decode);
    let values: Vec<_> = variants.iter().map(|variant| decode(variant?)).collect::<Result<_, _>>().map_err(external)?;
    if to.is_string() {
        let text = |(row, value): (usize, &Value<'_>)| match value {
            Value::Object(_) | Value::Array(_) => variants.get(row)?.map(Variant::to_json).transpose(),
            scalar => Ok(scalar.text().map(Cow::into_owned)),
        };
        let texts = values.iter().enumerate().map(text).collect::<Result<StringViewArray, _>>();
        return Ok(cast(&texts.map_err(external)?, to)?);
    }
    let zone = call.config_options.execution.time_zone.as_deref().unwrap_or("+00:00").parse()?;
    let converted = cast(&convert(&values, to, zone)?, to)?;
    let is_lost = |row: &usize| converted.is_null(*row) && !matches!(values[*row], Value::Null);
    match (0..values.len()).filter(|_| !is_try).find(is_lost) {
        Some(row) if let Some(variant) = variants.get(row).map_err(external)? => {
            exec_err!("the variant {} cannot be cast to {}", shown(variant)?, type_name(to).unwrap_or_default())
        }
        _ => Ok(converted),
    }
}

/// The values in a type that Arrow casts to `to`. Both steps give null for a value that has no such form.
fn convert(values: &[Value<'_>], to: &DataType, zone: Tz) -> Result<ArrayRef> {
    let values = values.iter().copied();
    Ok(match *to {
        DataType::Boolean => Arc::new(values.map(boolean).collect::<BooleanArray>()),
        DataType::Float64 => Arc::new(values.map(double).collect::<Float64Array>()),
        DataType::Float32 => {
            let fits = |value: &f64| (*value as f32).is_finite() || !value.is_finite();
            Arc::new(values.map(|value| double(value).filter(fits)).collect::<Float64Array>())
        }
        DataType::Int32 | DataType::Int64 | DataType::Decimal128(..) => {
            let (precision, scale) =
                if let DataType::Decimal128(precision, scale) = *to { (precision, scale) } else { (38, 0) };
            let fits = |unscaled: &i128| Decimal128Type::is_valid_decimal_precision(*unscaled, precision);
            let decimals: Decimal128Array =
                values.map(|value| decimal(value, scale.unsigned_abs()).filter(fits)).collect();
            Arc::new(decimals.with_precision_and_scale(precision, scale)?)
        }
        DataType::FixedSizeBinary(_) => {
            Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values.map(uuid), 16)?)
        }
        DataType::Date32 | DataType::Time64(_) | DataType::Timestamp(..) => {
            Arc::new(values.map(|value| temporal(value, to, zone)).collect::<StringViewArray>())
        }
        _ => {
            let bytes = |value| if let Value::Binary(bytes) = value { Some(bytes) } else { None };
            Arc::new(values.map(bytes).collect::<BinaryViewArray>())
        }
    })
}

fn boolean(value: Value<'_>) -> Option<bool> {
    match value {
        Value::Boolean(value) => Some(value),
        Value::String(text) => arrow::compute::cast_single_string_to_boolean_default(text),
        _ => None,
    }
}

fn double(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Boolean(value) => Some(u8::from(value).into()),
        Value::Integer(value) => Some(value as f64),
        Value::Float(value) => Some(value.into()),
        Value::Double(value) => Some(value),
        Value::Decimal { .. } | Value::String(_) => {
            let text = value.text()?;
            // Digits that come out as infinity are too large.
            text.trim().parse().ok().filter(|value: &f64| value.is_finite() || !text.contains(char::is_numeric))
        }
        _ => None,
    }
}

/// Rounds half away from zero.
fn decimal(value: Value<'_>, scale: u8) -> Option<i128> {
    let text = match value {
        Value::Boolean(value) => return decimal(Value::Integer(value.into()), scale),
        Value::Integer(value) => return i128::from(value).checked_mul(10_i128.checked_pow(scale.into())?),
        Value::Float(value) => value.to_string().into(),
        Value::Double(value) => value.to_string().into(),
        Value::String(text) if text.contains(['e', 'E']) => double(value)?.to_string().into(),
        Value::Decimal { .. } | Value::String(_) => value.text()?,
        _ => return None,
    };
    // Arrow's parser fails on a long fraction, and wraps around on a long whole part. One more digit decides rounding.
    let text = text.trim();
    let point = text.find('.').unwrap_or(text.len());
    let (kept, dropped) = text.split_at_checked(text.len().min(point + 2 + usize::from(scale)))?;
    let is_plain = point <= 39 && dropped.bytes().all(|byte| byte.is_ascii_digit()) && kept.contains(char::is_numeric);
    is_plain.then(|| parse_string_to_decimal_native::<Decimal128Type>(kept, scale.into()).ok())?
}

fn uuid(value: Value<'_>) -> Option<[u8; 16]> {
    match value {
        Value::Uuid(bytes) => Some(bytes),
        Value::String(text) => Uuid::try_parse(text.trim()).ok().map(Uuid::into_bytes),
        _ => None,
    }
}

/// The text of a date, a time or a timestamp. A whole number counts seconds since 1970.
fn temporal<'a>(value: Value<'a>, to: &DataType, zone: Tz) -> Option<Cow<'a, str>> {
    let (instant, is_utc) = match (value, to) {
        (Value::String(text), DataType::Date32 | DataType::Timestamp(_, None)) => {
            return text.contains(['-', ':']).then(|| crate::functions::without_zone(text.trim()));
        }
        (Value::String(text), _) => {
            return Some(text.trim().into()).filter(|text: &Cow<'_, str>| text.contains(['-', ':']));
        }
        (Value::Time(micros), DataType::Time64(_)) if (0..86_400_000_000).contains(&micros) => return value.text(),
        (Value::Date(_), DataType::Time64(_)) => return None,
        (Value::Date(days), _) => (DateTime::from_timestamp(i64::from(days) * 86_400, 0)?, false),
        (Value::Integer(seconds), DataType::Timestamp(_, zone)) => {
            (DateTime::from_timestamp(seconds, 0)?, zone.is_some())
        }
        (Value::Timestamp { ticks, is_nanos: true, is_utc }, _) => (DateTime::from_timestamp_nanos(ticks), is_utc),
        (Value::Timestamp { ticks, is_utc, .. }, _) => (DateTime::from_timestamp_micros(ticks)?, is_utc),
        _ => return None,
    };
    let local = || if is_utc { instant.with_timezone(&zone).fixed_offset() } else { instant.fixed_offset() };
    let text = match to {
        DataType::Date32 => local().format("%Y-%m-%d"),
        DataType::Time64(_) => local().format("%H:%M:%S%.f"),
        DataType::Timestamp(_, Some(_)) if is_utc => instant.format("%Y-%m-%dT%H:%M:%S%.fZ"),
        _ => local().format("%Y-%m-%dT%H:%M:%S%.f"),
    };
    Some(text.to_string().into())
}
