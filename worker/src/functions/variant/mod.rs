//! Functions on variants, with Snowflake's meanings.

mod arrays;
mod cast;
mod containers;
mod flatten;
mod hash;
mod kinds;
mod path;
mod structured;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StringViewArray};
use arrow::datatypes::{DataType, Int64Type};
use calve_iceberg::arrow::{Variants, collect_variants, to_variants, variant_type};
use calve_iceberg::variant::{Encoded, Value, Variant};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ScalarFunctionArgs, ScalarUDF};

use super::kernel::{Kernel, Types};
use crate::external;

pub use arrays::on_variant_array;
pub use cast::is_cast_from_variant;
pub(crate) use path::follow;
pub use path::{Step, parse_path};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VariantFunction {
    Get,
    GetPath,
    ToJson,
    ParseJson,
    TryParseJson,
    ToVariant,
    /// Casts its first argument to the type of its second.
    Cast,
    TryCast,
    /// Its first argument, which a scan gave in its type, or else the cast of its second.
    TypedOrCast,
    TypedOrTryCast,
    /// Bytes that compare as the variants do.
    Key,
    /// The same for a variant that has to be a number. JSON's null gives NULL.
    NumberKey,
    Object,
    ObjectWithNulls,
    FlattenRows,
    /// Where its second argument, an array, first has its first.
    Position,
    /// Like `GetPath`, but the empty path gives the whole.
    At,
    /// A computed subscript of a typed array, unless it is 0.
    Subscript,
    /// An array without its repeated elements.
    Distinct,
    IsNumber,
    Hash,
}

use VariantFunction as F;

fn kernels() -> impl Iterator<Item = Kernel> {
    let users = [F::Get, F::GetPath, F::ToJson, F::ParseJson, F::TryParseJson, F::ToVariant];
    let planner = [
        F::Cast,
        F::TryCast,
        F::TypedOrCast,
        F::TypedOrTryCast,
        F::Key,
        F::NumberKey,
        F::FlattenRows,
        F::At,
        F::Position,
    ];
    users
        .into_iter()
        .chain(planner)
        .map(F::kernel)
        .chain(kinds::KERNELS)
        .chain(containers::KERNELS)
        .chain(arrays::KERNELS)
        .chain([hash::HASH])
}

pub(super) fn functions() -> impl Iterator<Item = Arc<ScalarUDF>> {
    kernels().map(Kernel::function)
}

/// Whether a function is one of these, which know what a variant is.
pub fn takes_variants(function: &str) -> bool {
    kernels().any(|kernel| kernel.name == function)
}

impl VariantFunction {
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
                    [_, index] if index.is_numeric() => with_second(given, DataType::Int64),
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
                run: |arguments, _| path::get_path(arguments, false),
            },
            F::At => Kernel {
                name: "variant_at",
                run: |arguments, _| path::get_path(arguments, true),
                ..F::GetPath.kernel()
            },
            F::Object => containers::OBJECT,
            F::ObjectWithNulls => containers::OBJECT_WITH_NULLS,
            F::FlattenRows => flatten::ROWS,
            F::Position => containers::POSITION,
            F::IsNumber => kinds::IS_NUMBER,
            F::Hash => hash::HASH,
            F::Subscript => arrays::SUBSCRIPT,
            F::Distinct => arrays::DISTINCT,
            F::ToJson => unary(
                "to_json",
                |given| of_variant(given, DataType::Utf8View),
                |arguments, _| each::<StringViewArray, _>(&arguments[0], |variant| variant.to_json()),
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
                takes: "any value but an interval",
                types: |given| matches!(given, [only] if is_held(only)).then(|| (given.to_vec(), variant_type())),
                run: |arguments, _| to_variants(&arguments[0]).map_err(external),
            },
            F::Cast => cast::CAST,
            F::TryCast => cast::TRY_CAST,
            F::TypedOrCast => cast::TYPED_OR_CAST,
            F::TypedOrTryCast => cast::TYPED_OR_TRY_CAST,
        }
    }
}

fn is_text(data_type: &DataType) -> bool {
    data_type.is_string() || data_type.is_null()
}

/// Whether a variant can hold values of a type.
fn is_held(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Interval(_) | DataType::Duration(_) | DataType::Union(..))
}

fn is_semi_structured(data_type: &DataType) -> bool {
    is_held(data_type) && (data_type.is_nested() || data_type.is_null())
}

/// A string is not taken for a variant: it is more likely JSON that has yet to be parsed.
fn of_variant(given: &[DataType], result: DataType) -> Option<Types> {
    matches!(given, [only] if is_held(only) && !only.is_string()).then(|| (given.to_vec(), result))
}

fn with_second(given: &[DataType], second: DataType) -> Option<Types> {
    let [first, _] = given else { return None };
    is_semi_structured(first).then(|| (vec![first.clone(), second], variant_type()))
}

/// Reads a column of any type that a variant can hold.
fn with_variants(
    column: &ArrayRef,
    read: impl FnOnce(Variants<'_>) -> calve_iceberg::Result<ArrayRef>,
) -> Result<ArrayRef> {
    to_variants(column).and_then(|variants| read(Variants::new(&variants)?)).map_err(external)
}

/// A column of variants that lay within others. Each gets its own names, or every row would repeat those of the whole.
fn collect_parts<'a>(parts: impl Iterator<Item = Option<Variant<'a>>>) -> Result<ArrayRef> {
    let encoded = parts.map(|part| part.map(|part| Encoded::build(|builder| builder.variant(part))).transpose());
    collect_variants(encoded).map_err(external)
}

/// Applies a function to each variant that is not SQL's NULL.
fn each<A: Array + FromIterator<Option<T>> + 'static, T>(
    variants: &ArrayRef,
    apply: impl Fn(Variant<'_>) -> calve_iceberg::Result<T>,
) -> Result<ArrayRef> {
    with_variants(variants, |variants| {
        let results = variants.iter().map(|variant| variant?.map(&apply).transpose());
        Ok(Arc::new(results.collect::<Result<A, _>>()?))
    })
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
    let variants = to_variants(&arguments[0]).map_err(external)?;
    let variants = Variants::new(&variants).map_err(external)?;
    let keys = variants.iter().map(|variant| variant.map_err(external)?.map_or(Ok(None), number_key));
    Ok(Arc::new(keys.collect::<Result<BinaryArray>>()?))
}

fn get(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let keys = &arguments[1];
    with_variants(&arguments[0], |variants| {
        variants.parts(|row, variant| match keys.as_string_view_opt() {
            _ if keys.is_null(row) => Ok(None),
            Some(names) => variant.field(names.value(row)),
            None => {
                usize::try_from(keys.as_primitive::<Int64Type>().value(row)).map_or(Ok(None), |at| variant.element(at))
            }
        })
    })
}

/// A text of only white space gives NULL.
fn parse_json(texts: &ArrayRef, is_try: bool) -> Result<ArrayRef> {
    let rows = texts.as_string_view().iter().map(|text| {
        let parsed = text.filter(|text| !text.trim().is_empty()).map(Encoded::from_json).transpose();
        if is_try { Ok(parsed.ok().flatten()) } else { parsed }
    });
    collect_variants(rows).map_err(external)
}
