//! Functions on variants, with Snowflake's meanings.

mod cast;
mod path;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, StringViewArray};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use calve_iceberg::arrow::{Scalars, Variants, is_variant, variant_array, variant_type};
use calve_iceberg::variant::{EMPTY_METADATA, Encoded, Value, Variant};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF};

use super::kernel::{Kernel, Types};
use crate::external;

pub use cast::is_cast_from_variant;
pub use path::check_path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VariantFunction {
    Get,
    GetPath,
    ToJson,
    TypeOf,
    IsNullValue,
    ParseJson,
    TryParseJson,
    ToVariant,
    /// Casts its first argument to the type of its second.
    Cast,
    TryCast,
    /// Bytes that compare as the variants do.
    Key,
    /// The same for a variant that has to be a number. JSON's null gives NULL.
    NumberKey,
}

use VariantFunction as F;

impl VariantFunction {
    pub const ALL: [Self; 12] = [
        F::Get,
        F::GetPath,
        F::ToJson,
        F::TypeOf,
        F::IsNullValue,
        F::ParseJson,
        F::TryParseJson,
        F::ToVariant,
        F::Cast,
        F::TryCast,
        F::Key,
        F::NumberKey,
    ];

    pub fn function(self) -> Arc<ScalarUDF> {
        self.kernel().function()
    }

    pub fn name(self) -> &'static str {
        self.kernel().name
    }

    fn kernel(self) -> Kernel {
        let unary = |name, types, run| Kernel { name, takes: "a variant", types, run };
        match self {
            F::Get => Kernel {
                name: "get",
                takes: "a variant, and a field's name or an index",
                types: |given| match given {
                    [_, index] if index.is_integer() => with_second(given, DataType::Int64),
                    [_, name] if is_text(name) => with_second(given, DataType::Utf8View),
                    _ => None,
                },
                run: get,
            },
            F::GetPath => Kernel {
                name: "get_path",
                takes: "a variant and a path",
                types: |given| {
                    with_second(given, given.get(1).filter(|path| is_text(path)).map(|_| DataType::Utf8View)?)
                },
                run: path::get_path,
            },
            F::ToJson => unary(
                "to_json",
                |given| of_variant(given, DataType::Utf8View),
                |arguments, _| each::<StringViewArray, _>(&arguments[0], |variant| variant.to_json()),
            ),
            F::TypeOf => unary(
                "typeof",
                |given| of_variant(given, DataType::Utf8View),
                |arguments, _| each::<StringViewArray, _>(&arguments[0], |variant| variant.decode().map(type_name)),
            ),
            F::IsNullValue => unary(
                "is_null_value",
                |given| of_variant(given, DataType::Boolean),
                |arguments, _| {
                    each::<BooleanArray, _>(&arguments[0], |variant| Ok(matches!(variant.decode()?, Value::Null)))
                },
            ),
            F::Key => unary(
                "variant_key",
                |given| of_variant(given, DataType::Binary),
                |arguments, _| each::<BinaryArray, _>(&arguments[0], key),
            ),
            F::NumberKey => unary("variant_number_key", |given| of_variant(given, DataType::Binary), number_keys),
            F::ParseJson => Kernel {
                name: "parse_json",
                takes: "a string",
                types: |given| {
                    matches!(given, [text] if is_text(text)).then(|| (vec![DataType::Utf8View], variant_type()))
                },
                run: |arguments, _| parse_json(&arguments[0], false),
            },
            F::TryParseJson => Kernel {
                name: "try_parse_json",
                run: |arguments, _| parse_json(&arguments[0], true),
                ..F::ParseJson.kernel()
            },
            F::ToVariant => Kernel {
                name: "to_variant",
                takes: "a number, a boolean, a string, a binary, a UUID, a date, a time or a timestamp",
                types: |given| match given {
                    [only] => Some((vec![held_as(only)?], variant_type())),
                    _ => None,
                },
                run: to_variant,
            },
            F::Cast => cast::CAST,
            F::TryCast => cast::TRY_CAST,
        }
    }
}

fn is_text(data_type: &DataType) -> bool {
    data_type.is_string() || data_type.is_null()
}

fn of_variant(given: &[DataType], result: DataType) -> Option<Types> {
    matches!(given, [only] if is_variant(only) || only.is_null()).then(|| (vec![variant_type()], result))
}

fn with_second(given: &[DataType], second: DataType) -> Option<Types> {
    let (_, first) = given.split_last()?;
    of_variant(first, variant_type()).map(|(_, variant)| (vec![variant.clone(), second], variant))
}

/// The type in which a variant holds a value of this one.
fn held_as(data_type: &DataType) -> Option<DataType> {
    use DataType as D;
    Some(match data_type {
        D::UInt64 => D::Decimal128(20, 0),
        D::FixedSizeBinary(length) if *length != 16 => D::Binary,
        D::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) => {
            D::Timestamp(TimeUnit::Microsecond, zone.clone())
        }
        D::Time32(_) | D::Time64(_) => D::Time64(TimeUnit::Microsecond),
        D::Interval(_) | D::Duration(_) => return None,
        integer if integer.is_integer() => D::Int64,
        nested if nested.is_nested() && !is_variant(nested) => return None,
        other => other.clone(),
    })
}

/// Applies a function to each variant that is not SQL's NULL.
fn each<A: Array + FromIterator<Option<T>> + 'static, T>(
    variants: &ArrayRef,
    apply: impl Fn(Variant<'_>) -> calve_iceberg::Result<T>,
) -> Result<ArrayRef> {
    let variants = Variants::new(variants).map_err(external)?;
    let results = variants.iter().map(|variant| variant?.map(&apply).transpose());
    Ok(Arc::new(results.collect::<Result<A, _>>().map_err(external)?))
}

fn key(variant: Variant<'_>) -> calve_iceberg::Result<Vec<u8>> {
    let mut key = Vec::new();
    variant.sort_key(&mut key).map(|()| key)
}

fn number_keys(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let number_key = |variant: Variant<'_>| match variant.decode().map_err(external)? {
        Value::Null => Ok(None),
        Value::Integer(_) | Value::Decimal { .. } | Value::Float(_) | Value::Double(_) => {
            key(variant).map(Some).map_err(external)
        }
        _ => exec_err!("the variant {} cannot be compared with a number; use TRY_CAST", cast::shown(variant)?),
    };
    let variants = Variants::new(&arguments[0]).map_err(external)?;
    let keys = variants.iter().map(|variant| variant.map_err(external)?.map_or(Ok(None), number_key));
    Ok(Arc::new(keys.collect::<Result<BinaryArray>>()?))
}

fn type_name(value: Value<'_>) -> &'static str {
    match value {
        Value::Null => "NULL_VALUE",
        Value::Boolean(_) => "BOOLEAN",
        Value::Integer(_) | Value::Decimal { scale: 0, .. } => "INTEGER",
        Value::Decimal { .. } => "DECIMAL",
        Value::Float(_) | Value::Double(_) => "DOUBLE",
        Value::String(_) => "VARCHAR",
        Value::Binary(_) => "BINARY",
        Value::Uuid(_) => "UUID",
        Value::Date(_) => "DATE",
        Value::Time(_) => "TIME",
        Value::Timestamp { is_utc: true, .. } => "TIMESTAMP_LTZ",
        Value::Timestamp { is_utc: false, .. } => "TIMESTAMP_NTZ",
        Value::Object(_) => "OBJECT",
        Value::Array(_) => "ARRAY",
    }
}

fn get(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let (variants, keys) = (Variants::new(&arguments[0]).map_err(external)?, &arguments[1]);
    let parts = variants.parts(|row, variant| match keys.as_string_view_opt() {
        _ if keys.is_null(row) => Ok(None),
        Some(names) => variant.field(names.value(row)),
        None => usize::try_from(keys.as_primitive::<Int64Type>().value(row)).map_or(Ok(None), |at| variant.element(at)),
    });
    parts.map_err(external)
}

/// A column of variants, from one encoded value or none for each row.
fn collect(rows: impl Iterator<Item = calve_iceberg::Result<Option<Encoded>>>) -> Result<ArrayRef> {
    let (mut metadata, mut values) = (BinaryBuilder::new(), BinaryBuilder::new());
    for row in rows {
        let row = row.map_err(external)?;
        metadata.append_option(row.as_ref().map(|row| &row.metadata));
        values.append_option(row.map(|row| row.value));
    }
    let values = values.finish();
    variant_array(metadata.finish(), values.clone(), values.nulls().cloned()).map_err(external)
}

/// A text of only white space gives NULL.
fn parse_json(texts: &ArrayRef, is_try: bool) -> Result<ArrayRef> {
    collect(texts.as_string_view().iter().map(|text| {
        let parsed = text.filter(|text| !text.trim().is_empty()).map(Encoded::from_json).transpose();
        if is_try { Ok(parsed.ok().flatten()) } else { parsed }
    }))
}

fn to_variant(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let column = &arguments[0];
    if is_variant(column.data_type()) {
        return Ok(Arc::clone(column));
    }
    let (scalars, nulls) = (Scalars::new(column).map_err(external)?, column.logical_nulls());
    let encode = |row| {
        let mut encoded = Encoded { metadata: EMPTY_METADATA.into(), value: Vec::new() };
        scalars.get(row).encode(&mut encoded.value).map(|()| encoded)
    };
    collect(
        (0..column.len())
            .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| encode(row)).transpose()),
    )
}
