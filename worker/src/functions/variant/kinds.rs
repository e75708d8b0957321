//! What kind of value a variant holds: `TYPEOF`, and the functions whose names start with `IS_`.

use arrow::array::{BooleanArray, StringViewArray};
use arrow::datatypes::DataType;
use calve_iceberg::variant::Value;

use super::{each, of_variant};
use crate::functions::kernel::Kernel;

pub(super) fn name(value: Value<'_>) -> &'static str {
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

macro_rules! is {
    ($function:literal, $kinds:pat) => {
        Kernel {
            name: $function,
            takes: "a variant",
            types: |given| of_variant(given, DataType::Boolean),
            run: |arguments, _| {
                each::<BooleanArray, _>(&arguments[0], |variant| Ok(matches!(name(variant.decode()?), $kinds)))
            },
        }
    };
}

pub(super) const IS_NUMBER: Kernel = is!("is_double", "DOUBLE" | "DECIMAL" | "INTEGER");

/// As in Snowflake, an integer is a decimal too, and either is a double too.
pub(super) const KERNELS: [Kernel; 18] = [
    Kernel {
        name: "typeof",
        takes: "a variant",
        types: |given| of_variant(given, DataType::Utf8View),
        run: |arguments, _| each::<StringViewArray, _>(&arguments[0], |variant| variant.decode().map(name)),
    },
    is!("is_array", "ARRAY"),
    is!("is_binary", "BINARY"),
    is!("is_boolean", "BOOLEAN"),
    is!("is_char", "VARCHAR"),
    is!("is_date", "DATE"),
    is!("is_date_value", "DATE"),
    is!("is_decimal", "DECIMAL" | "INTEGER"),
    IS_NUMBER,
    is!("is_integer", "INTEGER"),
    is!("is_null_value", "NULL_VALUE"),
    is!("is_object", "OBJECT"),
    is!("is_real", "DOUBLE" | "DECIMAL" | "INTEGER"),
    is!("is_time", "TIME"),
    is!("is_timestamp_ltz", "TIMESTAMP_LTZ"),
    is!("is_timestamp_ntz", "TIMESTAMP_NTZ"),
    is!("is_timestamp_tz", "TIMESTAMP_LTZ"),
    is!("is_varchar", "VARCHAR"),
];
