//! Snowflake's functions on arrays, which take variants as well as typed arrays.

use arrow::datatypes::DataType;
use calve_iceberg::arrow::{holds_variant, is_variant};
use calve_worker::functions::{append_to_list, join_lists, on_variant_array, slice_list};
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err};
use datafusion::functions_nested::expr_fn::array_remove_all;
use datafusion::logical_expr::{Expr, ScalarUDF, lit};

use super::is;

/// Nothing for another function.
pub(in crate::semantics) fn settle(
    function: &ScalarUDF,
    arguments: &[Expr],
    schema: &DFSchema,
) -> Result<Option<Expr>> {
    let name = function.name();
    let Some(on_variants) = on_variant_array(name) else { return Ok(None) };
    let is_variant = |value: &Expr| is(value, schema, is_variant);
    let lists_variants = |value: &Expr| is(value, schema, |of| of.is_list() && holds_variant(of));
    Ok(Some(match (name, arguments) {
        // DataFusion's has the value first.
        ("array_prepend", [_, list]) if lists_variants(list) => return Ok(None),
        ("array_append", [list, _]) if lists_variants(list) => append_to_list().call(arguments.to_vec()),
        ("array_append" | "array_concat" | "array_prepend" | "array_remove", [_, second]) if is_variant(second) => {
            on_variants.call(arguments.to_vec())
        }
        ("array_sort" | "array_distinct" | "array_remove", [list, ..]) if lists_variants(list) => {
            on_variants.call(arguments.to_vec())
        }
        (_, [array, ..]) if is_variant(array) => on_variants.call(arguments.to_vec()),
        ("array_prepend", _) => return Ok(None),
        ("array_append", [_, _]) => append_to_list().call(arguments.to_vec()),
        ("array_concat", [_, _]) if arguments.iter().any(|list| is(list, schema, DataType::is_null)) => {
            lit(ScalarValue::Null)
        }
        ("array_concat", [_, _]) => join_lists().call(arguments.to_vec()),
        ("array_remove", [list, value]) => array_remove_all(list.clone(), value.clone()),
        ("array_slice", [_, _, _]) => slice_list().call(arguments.to_vec()),
        ("array_sort", [list, flags @ ..]) if flags.iter().all(|flag| !is(flag, schema, DataType::is_string)) => {
            function.call([vec![list.clone()], sort_options(flags)?].concat())
        }
        _ => function.call(arguments.to_vec()),
    }))
}

/// DataFusion reads its options from the first row only.
fn sort_options(flags: &[Expr]) -> Result<Vec<Expr>> {
    let written = |flag: &Expr| if let Some(ScalarValue::Boolean(flag)) = flag.as_literal() { *flag } else { None };
    let (ascends, nulls_first) = match flags.iter().map(written).collect::<Option<Vec<_>>>().as_deref() {
        Some([]) => (true, false),
        Some(&[ascends]) => (ascends, !ascends),
        Some(&[ascends, nulls_first]) => (ascends, nulls_first),
        _ => return not_impl_err!("ARRAY_SORT of a typed array with options other than one or two of TRUE and FALSE"),
    };
    Ok(vec![lit(if ascends { "ASC" } else { "DESC" }), lit(if nulls_first { "NULLS FIRST" } else { "NULLS LAST" })])
}
