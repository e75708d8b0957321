//! Functions that make, change and count the objects and arrays of variants.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::DataType;
use calve_iceberg::Error;
use calve_iceberg::arrow::{VariantSource, Variants, collect_variants, to_variants, variant_type};
use calve_iceberg::variant::{Builder, Encoded, Value, Variant};
use datafusion::common::Result;
use datafusion::logical_expr::ScalarFunctionArgs;

use super::arrays::{Row, each_value, from_elements, held};
use super::{is_held, is_semi_structured, is_text, key, kinds, of_variant, with_variants};
use crate::external;
use crate::functions::kernel::{Kernel, Types};

pub(super) const OBJECT: Kernel = Kernel {
    name: "object_construct",
    takes: "pairs of a name and a value, or *",
    types: |given| {
        let pairs = given.chunks(2).map(|pair| match pair {
            [name, value] if is_text(name) && is_held(value) => Some([DataType::Utf8View, value.clone()]),
            _ => None,
        });
        Some((pairs.collect::<Option<Vec<_>>>()?.concat(), variant_type()))
    },
    run: |arguments, _| construct(arguments, false),
};

pub(super) const OBJECT_WITH_NULLS: Kernel =
    Kernel { name: "object_construct_keep_null", run: |arguments, _| construct(arguments, true), ..OBJECT };

pub(super) const POSITION: Kernel = Kernel {
    name: "variant_position",
    takes: "a value and an array",
    types: |given| matches!(given, [_, _] if given.iter().all(is_held)).then(|| (given.to_vec(), DataType::Int64)),
    run: |arguments, _| position(&arguments[0], &arguments[1]).map_err(external),
};

const ARRAY: Kernel = Kernel {
    name: "array_construct",
    takes: "values that a variant can hold",
    types: |given| given.iter().all(is_held).then(|| (given.to_vec(), variant_type())),
    run: |arguments, _| array(arguments, true),
};

const DELETE: Kernel = Kernel {
    name: "object_delete",
    takes: "an object, and the names of fields",
    types: |given| match given {
        [object, names @ ..] if !names.is_empty() && names.iter().all(is_text) => {
            on_object(object, vec![DataType::Utf8View; names.len()])
        }
        _ => None,
    },
    run: |arguments, _| filter(arguments, "OBJECT_DELETE", false),
};

pub(super) const KERNELS: [Kernel; 12] = [
    OBJECT,
    OBJECT_WITH_NULLS,
    ARRAY,
    Kernel { name: "array_construct_compact", run: |arguments, _| array(arguments, false), ..ARRAY },
    DELETE,
    Kernel { name: "object_pick", run: |arguments, _| filter(arguments, "OBJECT_PICK", true), ..DELETE },
    Kernel {
        name: "object_insert",
        takes: "an object, a name, a value, and perhaps TRUE to replace a field",
        types: |given| match given {
            [object, name, value, flag @ ..]
                if is_text(name) && is_held(value) && matches!(flag, [] | [DataType::Boolean | DataType::Null]) =>
            {
                on_object(
                    object,
                    [vec![DataType::Utf8View, value.clone()], vec![DataType::Boolean; flag.len()]].concat(),
                )
            }
            _ => None,
        },
        run: insert,
    },
    Kernel {
        name: "to_object",
        takes: "an object",
        types: |given| of_variant(given, variant_type()),
        run: |arguments, _| {
            from_fields(&arguments[0], "TO_OBJECT", |_, fields, builder| builder.object(fields, Builder::variant))
        },
    },
    Kernel { name: "as_object", takes: "a variant", types: |given| of_variant(given, variant_type()), run: objects },
    Kernel { name: "variant_merge", takes: "an array of objects", types: |given| held(given, 1), run: merge },
    Kernel { name: "object_keys", takes: "an object", types: |given| of_variant(given, variant_type()), run: keys },
    Kernel { name: "array_size", takes: "an array", types: |given| of_variant(given, DataType::Int64), run: size },
];

fn on_object(object: &DataType, rest: Vec<DataType>) -> Option<Types> {
    is_semi_structured(object).then(|| ([vec![object.clone()], rest].concat(), variant_type()))
}

fn text_at(column: &ArrayRef, row: usize) -> Option<&str> {
    column.is_valid(row).then(|| column.as_string_view().value(row))
}

fn sources<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Vec<VariantSource>> {
    columns.into_iter().map(VariantSource::new).collect::<Result<_, _>>().map_err(external)
}

/// A call without arguments is a constant.
fn constructed(arguments: &[ArrayRef], row: impl FnMut(usize) -> Row) -> Result<ArrayRef> {
    let rows = arguments.first().map_or(1, |column| column.len());
    collect_variants((0..rows).map(row)).map_err(external)
}

fn construct(arguments: &[ArrayRef], keeps_nulls: bool) -> Result<ArrayRef> {
    let values = sources(arguments.iter().skip(1).step_by(2))?;
    constructed(arguments, |row| {
        let fields = arguments.iter().step_by(2).zip(&values).filter(|(_, value)| keeps_nulls || !value.is_null(row));
        let fields = fields.filter_map(|(name, value)| Some((text_at(name, row)?, value))).collect();
        Encoded::build(|builder| builder.object(fields, |builder, value: &VariantSource| value.append(row, builder)))
            .map(Some)
    })
}

fn array(arguments: &[ArrayRef], keeps_nulls: bool) -> Result<ArrayRef> {
    let values = sources(arguments)?;
    constructed(arguments, |row| {
        let elements = values.iter().filter(|value| keeps_nulls || !value.is_null(row));
        Encoded::build(|builder| builder.array(elements, |builder, value| value.append(row, builder))).map(Some)
    })
}

/// Makes a variant from the fields of each object. Either null gives NULL.
fn from_fields(
    objects: &ArrayRef,
    function: &str,
    make: impl Fn(usize, Vec<(&str, Variant<'_>)>, &mut Builder) -> calve_iceberg::Result<()>,
) -> Result<ArrayRef> {
    each_value(objects, |row, _, value| match value {
        Value::Object(fields) => Encoded::build(|builder| make(row, fields.fields()?, builder)).map(Some),
        other => Err(Error::Variant(format!("{function} takes an object, and this one is {}", kinds::name(other)))),
    })
}

fn filter(arguments: &[ArrayRef], function: &str, keeps_named: bool) -> Result<ArrayRef> {
    from_fields(&arguments[0], function, |row, mut fields, builder| {
        fields.retain(|(name, _)| arguments[1..].iter().any(|names| text_at(names, row) == Some(name)) == keeps_named);
        builder.object(fields, Builder::variant)
    })
}

/// A name or a value that is NULL adds nothing, though it removes a field that is to be replaced.
fn insert(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let values = VariantSource::new(&arguments[2]).map_err(external)?;
    from_fields(&arguments[0], "OBJECT_INSERT", |row, fields, builder| {
        let name = text_at(&arguments[1], row);
        let replaces = arguments.get(3).is_some_and(|flags| flags.is_valid(row) && flags.as_boolean().value(row));
        let kept = fields.into_iter().filter(|(old, _)| !replaces || Some(*old) != name);
        let added = name.filter(|_| !values.is_null(row)).map(|name| (name, None));
        let fields = kept.map(|(name, old)| (name, Some(old))).chain(added).collect();
        builder.object(fields, |builder, old: Option<Variant<'_>>| match old {
            Some(old) => builder.variant(old),
            None => values.append(row, builder),
        })
    })
}

fn keys(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    from_fields(&arguments[0], "OBJECT_KEYS", |_, fields, builder| {
        builder.array(fields, |builder, (name, _)| builder.scalar(Value::String(name)))
    })
}

/// NULL for what is no object.
fn objects(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    with_variants(&arguments[0], |variants| {
        variants.parts(|_, whole| Ok(matches!(whole.decode()?, Value::Object(_)).then_some(whole)))
    })
}

/// One object with the fields of all.
fn merge(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    from_elements(&arguments[0], "OBJECT_AGG", |_, objects| {
        let mut fields = Vec::new();
        for object in objects {
            if let Value::Object(own) = object.decode()? {
                fields.extend(own.fields()?);
            }
        }
        Encoded::build(|builder| builder.object(fields, Builder::variant)).map(Some)
    })
}

/// From 0, or -1 for an array without the value.
fn position(values: &ArrayRef, arrays: &ArrayRef) -> calve_iceberg::Result<ArrayRef> {
    let (values, arrays) = (to_variants(values)?, to_variants(arrays)?);
    let (values, arrays) = (Variants::new(&values)?, Variants::new(&arrays)?);
    let positions = values.iter().zip(arrays.iter()).map(|(value, array)| {
        let (Some(value), Some(Value::Array(elements))) = (value?, array?.map(Variant::decode).transpose()?) else {
            return Ok(None);
        };
        let (wanted, keys) = (key(value)?, elements.elements()?.into_iter().map(key).collect::<Result<Vec<_>, _>>()?);
        Ok(Some(keys.iter().position(|key| *key == wanted).map_or(-1, |at| at as i64)))
    });
    Ok(Arc::new(positions.collect::<calve_iceberg::Result<Int64Array>>()?))
}

fn size(arguments: &[ArrayRef], _: &ScalarFunctionArgs) -> Result<ArrayRef> {
    if let Some(lists) = arguments[0].as_list_opt::<i32>() {
        let lengths = lists.offsets().lengths().map(|length| length as i64).collect();
        return Ok(Arc::new(Int64Array::new(lengths, lists.nulls().cloned())));
    }
    with_variants(&arguments[0], |variants| {
        let sizes = variants.iter().map(|variant| match variant?.map(Variant::decode).transpose()? {
            Some(Value::Array(elements)) => Ok(Some(elements.len() as i64)),
            _ => Ok(None),
        });
        Ok(Arc::new(sizes.collect::<calve_iceberg::Result<Int64Array>>()?))
    })
}
