//! Calls of DataFusion's functions that its planner would refuse for a variant or a geometry before any rule saw them.

use calve_iceberg::arrow::is_variant;
use calve_worker::functions::VariantFunction as F;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_fn::{coalesce, nullif};
use datafusion::logical_expr::{Expr, lit};

use super::{is, unify};
use crate::semantics::geometries;

/// Nothing for a call that involves neither.
pub(in crate::semantics) fn settle(name: &str, arguments: &[Expr], schema: &DFSchema) -> Result<Option<Expr>> {
    let is_variant = |value: &Expr| is(value, schema, is_variant);
    let position = || F::Position.function().call(arguments.to_vec());
    Ok(Some(match (name, arguments) {
        ("array_has", [_, array]) if is_variant(array) => position().gt_eq(lit(0_i64)),
        ("array_position", [_, array]) if is_variant(array) => nullif(position(), lit(-1_i64)),
        ("coalesce" | "nvl", _) if arguments.iter().any(is_variant) => {
            let mut alternatives = arguments.to_vec();
            unify(&mut alternatives, schema);
            coalesce(alternatives)
        }
        ("coalesce" | "nvl", _) => return geometries::first_present(arguments, schema),
        _ => return Ok(None),
    }))
}
