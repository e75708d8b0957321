//! Calls of DataFusion's functions that its planner would refuse for a variant or a geometry before any rule saw them.

use arrow::datatypes::DataType;
use calve_iceberg::arrow::is_variant;
use calve_worker::functions::VariantFunction as F;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_fn::{coalesce, nullif};
use datafusion::logical_expr::{Expr, Operator, ScalarUDF, cast, lit, try_cast, when};

use super::{compare, is, unify};
use crate::semantics::geometries;

/// `TO_TIMESTAMP` of a variant, by the function that converts to the type of `like`.
///
/// A number counts seconds, whatever its digits look like. Only a large one is read as text is, in a smaller unit.
pub(in crate::semantics) fn to_timestamp(convert: &ScalarUDF, like: &Expr, variant: &Expr) -> Result<Expr> {
    let seconds = try_cast(variant.clone(), DataType::Decimal128(38, 9));
    let is_seconds =
        F::IsNumber.function().call(vec![variant.clone()]).and(seconds.clone().lt(lit(31_536_000_000_i64)));
    let text = when(is_seconds.clone().is_not_true(), cast(variant.clone(), DataType::Utf8View)).end()?;
    let from = |value| convert.call(vec![like.clone(), value]);
    Ok(coalesce(vec![from(when(is_seconds, seconds).end()?), from(text)]))
}

/// Nothing for a call that involves neither.
pub(in crate::semantics) fn settle(name: &str, arguments: &[Expr], schema: &DFSchema) -> Result<Option<Expr>> {
    let is_variant = |value: &Expr| is(value, schema, is_variant);
    let position = || F::Position.function().call(arguments.to_vec());
    Ok(Some(match (name, arguments) {
        ("array_has", [_, array]) if is_variant(array) => position().gt_eq(lit(0_i64)),
        ("array_position", [_, array]) if is_variant(array) => nullif(position(), lit(-1_i64)),
        ("nullif", [value, other]) if arguments.iter().any(is_variant) => {
            let (mut left, mut right) = (value.clone(), other.clone());
            compare(&mut left, Operator::Eq, &mut right, schema)?;
            when(left.eq(right).is_not_true(), value.clone()).end()?
        }
        ("coalesce" | "nvl", _) if arguments.iter().any(is_variant) => {
            let mut alternatives = arguments.to_vec();
            unify(&mut alternatives, schema);
            coalesce(alternatives)
        }
        ("coalesce" | "nvl", _) => return geometries::first_present(arguments, schema),
        _ => return Ok(None),
    }))
}
