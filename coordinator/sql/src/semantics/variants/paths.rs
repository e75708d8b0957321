//! Paths and subscripts. Those of a variant count from 0, and so does all that follows a colon.

use arrow::datatypes::DataType;
use calve_iceberg::arrow::is_variant;
use calve_worker::functions::{Step, VariantFunction as F, parse_path};
use datafusion::common::{DFSchema, Result, not_impl_err, plan_err};
use datafusion::functions::core::expr_fn::{coalesce, get_field};
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::planner::{PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, GetFieldAccess, Operator, cast, lit, try_cast, when};
use itertools::Itertools;

use super::is;

/// `v:a.b[0]`, whose path the planner hands over as text.
pub(in crate::semantics) fn plan_path(whole: Expr, path: Expr, schema: &DFSchema) -> Result<Expr> {
    let steps = path.as_literal().and_then(|path| path.try_as_str()?).map(parse_path).transpose()?;
    if !whole.get_type(schema).is_ok_and(|of| !is_variant(&of) && !of.is_null()) {
        return Ok(F::GetPath.function().call(vec![whole, path]));
    }
    let key = |step| match step {
        Step::Field(name) => lit(name),
        Step::Element(index) => lit(i64::try_from(index).unwrap_or(i64::MAX - 1)),
    };
    steps.into_iter().flatten().try_fold(whole, |part, step| plan_step(part, key(step), schema))
}

/// One step of a path. The part of a structured value keeps its type.
pub(super) fn plan_step(whole: Expr, key: Expr, schema: &DFSchema) -> Result<Expr> {
    let name = key.as_literal().and_then(|name| name.try_as_str()?);
    match (whole.get_type(schema)?, name) {
        (of, _) if is_variant(&of) || of.is_null() => Ok(get(whole, key, schema)),
        (DataType::Struct(fields), Some(name)) => {
            let alike = fields.iter().filter(|field| field.name().to_lowercase() == name.to_lowercase());
            Ok(get_field(whole, alike.exactly_one().map_or(name, |field| field.name().as_str())))
        }
        (DataType::Map(..), Some(name)) => Ok(get_field(whole, name)),
        (DataType::List(_), None) => {
            let index = cast(key, DataType::Int64);
            Ok(array_element(whole, when(index.clone().gt_eq(lit(0_i64)), index + lit(1_i64)).end()?))
        }
        (of, _) if of.is_nested() => Ok(get(whole, key, schema)),
        _ => plan_err!(
            "only a variant, an object, an array or a map has a path after a colon; use PARSE_JSON on a string"
        ),
    }
}

/// A key that is itself a variant may hold a name or an index.
fn get(whole: Expr, key: Expr, schema: &DFSchema) -> Expr {
    let at = |key| F::Get.function().call(vec![whole.clone(), key]);
    match is(&key, schema, is_variant) {
        true => coalesce(vec![at(cast(key.clone(), DataType::Utf8View)), at(try_cast(key, DataType::Int64))]),
        false => at(key),
    }
}

/// `v['a']` and `v[0]`.
pub(in crate::semantics) fn plan_subscript(
    mut access: RawFieldAccessExpr,
    schema: &DFSchema,
) -> Result<PlannerResult<RawFieldAccessExpr>> {
    let key = match &mut access.field_access {
        GetFieldAccess::ListIndex { key } if is(&access.expr, schema, DataType::is_list) => {
            guard_index(key)?;
            return Ok(PlannerResult::Original(access));
        }
        _ if !is(&access.expr, schema, is_variant) => return Ok(PlannerResult::Original(access)),
        GetFieldAccess::NamedStructField { name } => lit(name.clone()),
        GetFieldAccess::ListIndex { key } => Expr::clone(key),
        GetFieldAccess::ListRange { .. } => return not_impl_err!("a slice of a variant (write ARRAY_SLICE)"),
    };
    Ok(PlannerResult::Planned(get(access.expr, key, schema)))
}

/// A typed array counts from 1. An index that was meant to count from 0 must not quietly give another element.
fn guard_index(index: &mut Expr) -> Result<()> {
    if is_position_from_zero(index) {
        return plan_err!(
            "ARRAY_POSITION counts from 0, but the first element of an ARRAY is [1]; add 1, or write GET(a, position)"
        );
    }
    if index.as_literal().is_none() {
        *index = F::Subscript.function().call(vec![std::mem::take(index)]);
    }
    Ok(())
}

/// Whether it is what `ARRAY_POSITION(value, array)` is planned as.
fn is_position_from_zero(index: &Expr) -> bool {
    let calls = |expr: &Expr, name: &str| matches!(expr, Expr::ScalarFunction(call) if call.name() == name);
    match index {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right }) if **right == lit(1_i64) => {
            matches!(&**left, Expr::Cast(position) if calls(&position.expr, "array_position"))
        }
        Expr::ScalarFunction(call) if call.name() == "nullif" => {
            call.args.iter().any(|of| calls(of, F::Position.name()))
        }
        _ => false,
    }
}
