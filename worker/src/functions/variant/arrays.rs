//! Snowflake's functions on arrays that are variants. The planner calls these where an argument is one.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use calve_iceberg::Error;
use calve_iceberg::arrow::{Variants, collect_variants, to_variants, variant_type};
use calve_iceberg::variant::{Builder, Encoded, Value, Variant};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::ScalarUDF;

use super::{is_held, key, kinds, with_variants};
use crate::external;
use crate::functions::kernel::{Kernel, Types};

type Elements<'a> = Vec<Variant<'a>>;
pub(super) type Row = calve_iceberg::Result<Option<Encoded>>;

/// What stands in for the function of this name where its array is a variant.
pub fn on_variant_array(function: &str) -> Option<Arc<ScalarUDF>> {
    KERNELS.into_iter().find(|kernel| kernel.name.strip_prefix("variant_") == Some(function)).map(Kernel::function)
}

const APPEND: Kernel = Kernel {
    name: "variant_array_append",
    takes: "an array and a value",
    types: |given| held(given, 2),
    run: |arguments, _| with_value(arguments, "ARRAY_APPEND", |old, value| build(some(old).chain([value]))),
};

pub(super) const DISTINCT: Kernel = Kernel {
    name: "variant_array_distinct",
    takes: "an array",
    types: |given| held(given, 1),
    run: |arguments, _| {
        from_elements(&arguments[0], "ARRAY_DISTINCT", |_, old| {
            let mut seen = HashSet::new();
            build(keyed(old)?.into_iter().filter_map(|(key, element)| seen.insert(key).then_some(Some(element))))
        })
    },
};

pub(super) const TO_ARRAY: Kernel = Kernel {
    name: "to_array",
    takes: "any value but an interval",
    types: |given| held(given, 1),
    run: |arguments, _| {
        each_value(&arguments[0], |_, whole, value| match value {
            Value::Array(_) => Encoded::build(|builder| builder.variant(whole)).map(Some),
            _ => build([Some(whole)]),
        })
    },
};

/// Passes on a computed subscript of a typed array.
pub(super) const SUBSCRIPT: Kernel = Kernel {
    name: "array_subscript",
    takes: "a number",
    types: |given| matches!(given, [_]).then(|| (vec![DataType::Int64], DataType::Int64)),
    run: |arguments, _| match arguments[0].as_primitive::<Int64Type>().iter().any(|index| index == Some(0)) {
        true => exec_err!("a subscript is 0, but the first element of an ARRAY is [1]; GET(a, i) counts from 0"),
        false => Ok(Arc::clone(&arguments[0])),
    },
};

pub(super) const KERNELS: [Kernel; 10] = [
    APPEND,
    DISTINCT,
    TO_ARRAY,
    SUBSCRIPT,
    Kernel {
        name: "variant_array_prepend",
        run: |arguments, _| {
            with_value(arguments, "ARRAY_PREPEND", |old, value| build([value].into_iter().chain(some(old))))
        },
        ..APPEND
    },
    Kernel {
        name: "variant_array_remove",
        run: |arguments, _| with_value(arguments, "ARRAY_REMOVE", remove),
        ..APPEND
    },
    Kernel {
        name: "variant_array_concat",
        takes: "two arrays",
        run: |arguments, _| with_value(arguments, "ARRAY_CAT", concatenate),
        ..APPEND
    },
    Kernel {
        name: "variant_array_reverse",
        run: |arguments, _| from_elements(&arguments[0], "ARRAY_REVERSE", |_, old| build(some(old).rev())),
        ..DISTINCT
    },
    Kernel {
        name: "variant_array_slice",
        takes: "an array and two positions",
        types: |given| match given {
            [array, _, _] if given[1..].iter().all(|bound| bound.is_numeric() || bound.is_null()) => {
                Some((vec![array.clone(), DataType::Int64, DataType::Int64], variant_type()))
            }
            _ => None,
        },
        run: |arguments, _| from_elements(&arguments[0], "ARRAY_SLICE", |row, old| slice(arguments, row, old)),
    },
    Kernel {
        name: "variant_array_sort",
        takes: "an array, and maybe whether to ascend and whether nulls come first",
        types: |given| match given {
            [array, flags @ ..]
                if flags.len() <= 2 && flags.iter().all(|of| *of == DataType::Boolean || of.is_null()) =>
            {
                Some(([vec![array.clone()], vec![DataType::Boolean; flags.len()]].concat(), variant_type()))
            }
            _ => None,
        },
        run: |arguments, _| from_elements(&arguments[0], "ARRAY_SORT", |row, old| sort(&arguments[1..], row, old)),
    },
];

pub(super) fn held(given: &[DataType], count: usize) -> Option<Types> {
    (given.len() == count && given.iter().all(is_held)).then(|| (given.to_vec(), variant_type()))
}

fn some(elements: Elements<'_>) -> impl DoubleEndedIterator<Item = Option<Variant<'_>>> {
    elements.into_iter().map(Some)
}

/// SQL's NULL becomes JSON's.
fn build<'a>(elements: impl IntoIterator<Item = Option<Variant<'a>>>) -> Row {
    let append = |builder: &mut Builder, element: Option<Variant<'a>>| match element {
        Some(element) => builder.variant(element),
        None => builder.scalar(Value::Null),
    };
    Encoded::build(|builder| builder.array(elements, append)).map(Some)
}

fn keyed(elements: Elements<'_>) -> calve_iceberg::Result<Vec<(Vec<u8>, Variant<'_>)>> {
    elements.into_iter().map(|element| Ok((key(element)?, element))).collect()
}

/// Either null gives NULL.
pub(super) fn each_value(column: &ArrayRef, make: impl Fn(usize, Variant<'_>, Value<'_>) -> Row) -> Result<ArrayRef> {
    with_variants(column, |variants| {
        collect_variants(variants.iter().enumerate().map(|(row, whole)| {
            let Some(whole) = whole? else { return Ok(None) };
            match whole.decode()? {
                Value::Null => Ok(None),
                value => make(row, whole, value),
            }
        }))
    })
}

fn elements<'a>(value: Value<'a>, function: &str) -> calve_iceberg::Result<Elements<'a>> {
    match value {
        Value::Array(elements) => elements.elements(),
        other => Err(Error::Variant(format!("{function} takes an array, and this one is {}", kinds::name(other)))),
    }
}

pub(super) fn from_elements(
    arrays: &ArrayRef,
    function: &str,
    make: impl Fn(usize, Elements<'_>) -> Row,
) -> Result<ArrayRef> {
    each_value(arrays, |row, _, value| make(row, elements(value, function)?))
}

fn with_value(
    arguments: &[ArrayRef],
    function: &str,
    make: impl for<'a> Fn(Elements<'a>, Option<Variant<'a>>) -> Row,
) -> Result<ArrayRef> {
    let values = to_variants(&arguments[1]).map_err(external)?;
    let values = Variants::new(&values).map_err(external)?;
    from_elements(&arguments[0], function, |row, old| make(old, values.get(row)?))
}

fn remove(old: Elements<'_>, value: Option<Variant<'_>>) -> Row {
    let Some(unwanted) = value.map(key).transpose()? else { return Ok(None) };
    build(keyed(old)?.into_iter().filter(|(key, _)| *key != unwanted).map(|(_, element)| Some(element)))
}

fn concatenate<'a>(first: Elements<'a>, second: Option<Variant<'a>>) -> Row {
    match second.map(Variant::decode).transpose()? {
        None | Some(Value::Null) => Ok(None),
        Some(second) => build(some(first).chain(some(elements(second, "ARRAY_CAT")?))),
    }
}

/// A negative position counts from the end.
fn slice(arguments: &[ArrayRef], row: usize, old: Elements<'_>) -> Row {
    let length = old.len() as i64;
    let bound = |bounds: &ArrayRef| {
        let at = bounds.is_valid(row).then(|| bounds.as_primitive::<Int64Type>().value(row))?;
        Some((if at < 0 { at + length } else { at }).clamp(0, length) as usize)
    };
    let Some((from, to)) = bound(&arguments[1]).zip(bound(&arguments[2])) else { return Ok(None) };
    build(some(old).take(to).skip(from))
}

fn sort(flags: &[ArrayRef], row: usize, old: Elements<'_>) -> Row {
    if flags.iter().any(|flag| flag.is_null(row)) {
        return Ok(None);
    }
    let flag = |at: usize| flags.get(at).map(|flag| flag.as_boolean().value(row));
    let ascends = flag(0).unwrap_or(true);
    let nulls_first = flag(1).unwrap_or(!ascends);
    let mut sorted = keyed(old)?;
    sorted.sort_by(|(a, _), (b, _)| if ascends { a.cmp(b) } else { b.cmp(a) });
    sorted.sort_by_key(|(_, element)| matches!(element.decode(), Ok(Value::Null)) != nulls_first);
    build(sorted.into_iter().map(|(_, element)| Some(element)))
}
