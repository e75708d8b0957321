//! Variants in queries. To DataFusion one is a struct of two binaries, so each use that looks at a variant's value is
//! turned into a function here, or refused.

pub(super) mod arrays;
pub(super) mod calls;
mod comparisons;
mod groups;
pub(super) mod operators;
mod paths;
pub(super) mod sequence;

use arrow::datatypes::{DataType, FieldRef};
use calve_iceberg::arrow::{holds_variant, is_variant};
use calve_worker::functions::{VariantFunction as F, is_cast_from_variant, is_uuid, takes_variants};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, SortExpr, lit};

pub(super) use comparisons::compare;
pub(super) use groups::rewrite_node;
pub(super) use paths::{plan_path, plan_subscript};

/// The functions of DataFusion's that only move their arguments, or parts of them.
const CARRIERS: &[&str] = &[
    "any_value",
    "array_agg",
    "array_append",
    "array_concat",
    "array_element",
    "array_length",
    "array_prepend",
    "array_reverse",
    "array_slice",
    "arrow_typeof",
    "calve_append",
    "calve_coalesce",
    "calve_concat",
    "calve_prepend",
    "calve_slice",
    "cardinality",
    "coalesce",
    "count",
    "empty",
    "first_value",
    "flatten",
    "get_field",
    "lag",
    "last_value",
    "lead",
    "make_array",
    "map_entries",
    "map_extract",
    "map_keys",
    "map_values",
    "named_struct",
    "nth_value",
    "nvl",
    "nvl2",
    "struct",
    "with_metadata",
];

fn is(expr: &Expr, schema: &DFSchema, test: fn(&DataType) -> bool) -> bool {
    // Only `||` can give a nested value, and the type of a long chain of operators takes long to find.
    !matches!(expr, Expr::BinaryExpr(BinaryExpr { op, .. }) if *op != Operator::StringConcat)
        && expr.get_type(schema).is_ok_and(|data_type| test(&data_type))
}

fn wrap(function: F, expr: &mut Expr) {
    *expr = function.function().call(vec![std::mem::take(expr)]);
}

/// Replaces a variant by the key that orders it. `purpose` is what a value that only holds variants is refused for.
fn by_key(expr: &mut Expr, schema: &DFSchema, purpose: &str) -> Result<bool> {
    match expr.get_type(schema) {
        Ok(data_type) if is_variant(&data_type) => wrap(F::Key, expr),
        Ok(data_type) if holds_variant(&data_type) => {
            return not_impl_err!("{purpose} an array, map or object that holds a variant; take the variant out of it");
        }
        _ => return Ok(false),
    }
    Ok(true)
}

fn sort_by_keys(order: &mut [SortExpr], schema: &DFSchema) -> Result<bool> {
    order.iter_mut().try_fold(false, |changed, sort| Ok(by_key(&mut sort.expr, schema, "ordering by")? || changed))
}

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let is_try = matches!(expr, Expr::TryCast(_));
    let changed = match &mut expr {
        Expr::Cast(Cast { expr: operand, field }) | Expr::TryCast(TryCast { expr: operand, field }) => {
            return Ok(cast(operand, field, is_try, schema)?.map_or(Transformed::no(expr), Transformed::yes));
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => compare(left, *op, right, schema)?,
        Expr::Between(_) | Expr::InList(_) => return comparisons::spell_out(expr, schema),
        Expr::InSubquery(_) | Expr::SetComparison(_) => return comparisons::with_subquery(expr, schema),
        Expr::ScalarSubquery(subquery) if comparisons::is_correlated_by_variant(&subquery.subquery)? => {
            return not_impl_err!(
                "comparing a variant with the outer row in a subquery that gives a value; write it as a join"
            );
        }
        Expr::Case(case) => {
            if case
                .expr
                .iter()
                .chain(case.when_then_expr.iter().map(|(when, _)| when))
                .any(|e| is(e, schema, holds_variant))
            {
                return not_impl_err!("CASE on a variant; cast it, or write CASE WHEN v = ...");
            }
            unify(
                case.when_then_expr.iter_mut().map(|(_, then)| &mut **then).chain(case.else_expr.as_deref_mut()),
                schema,
            )
        }
        Expr::ScalarFunction(call) => {
            check_call(call.func.name(), &call.args, schema)?;
            matches!(call.name(), "coalesce" | "nvl" | "calve_coalesce" | "make_array") && unify(&mut call.args, schema)
        }
        Expr::AggregateFunction(call) => {
            let params = &mut call.params;
            aggregate_arguments(call.func.name(), params.distinct, &mut params.args, schema)?
                | sort_by_keys(&mut params.order_by, schema)?
        }
        Expr::WindowFunction(call) => {
            let params = &mut call.params;
            let mut changed = aggregate_arguments(call.fun.name(), params.distinct, &mut params.args, schema)?;
            for part in &mut params.partition_by {
                changed |= by_key(part, schema, "partitioning by")?;
            }
            changed | sort_by_keys(&mut params.order_by, schema)?
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, changed))
}

fn cast(operand: &Expr, to: &FieldRef, is_try: bool, schema: &DFSchema) -> Result<Option<Expr>> {
    let Ok(from) = operand.get_type(schema) else { return Ok(None) };
    Ok(Some(match to.data_type() {
        to if is_variant(to) => F::ToVariant.function().call(vec![operand.clone()]),
        to if !(holds_variant(&from) || holds_variant(to)) || from.is_null() => return Ok(None),
        to if !is_variant(&from) && holds_variant(&from) == holds_variant(to) && to.equals_datatype(&from) => {
            return Ok(None);
        }
        to if to.is_nested() && is_try => {
            return not_impl_err!("TRY_CAST of a variant to an array, a map or an object");
        }
        target if is_variant(&from) && is_cast_from_variant(target) => {
            let function = if is_try { F::TryCast } else { F::Cast }.function();
            let cast = function.call(vec![operand.clone(), lit(ScalarValue::try_new_null(target)?)]);
            if is_uuid(to) { super::uuids::mark(cast) } else { cast }
        }
        _ if is_variant(&from) => return not_impl_err!("casting a variant to that type; cast its parts one by one"),
        to if is_cast_from_variant(to) => cast_to(F::ToVariant.function().call(vec![operand.clone()]), to)?,
        _ => return not_impl_err!("casting an array, map or object that holds a variant to that type"),
    }))
}

pub(crate) fn cast_to(variant: Expr, to: &DataType) -> Result<Expr> {
    Ok(F::Cast.function().call(vec![variant, lit(ScalarValue::try_new_null(to)?)]))
}

/// Casts a variant to the type that its place calls for, and leaves any other value as it is.
fn coerce(value: &mut Expr, to: &DataType, schema: &DFSchema) -> Result<bool> {
    let needs_cast = is(value, schema, is_variant);
    if needs_cast {
        *value = cast_to(std::mem::take(value), to)?;
    }
    Ok(needs_cast)
}

/// Where one of the alternatives for a value is a variant, all become variants.
fn unify<'a>(alternatives: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let (variants, others): (Vec<_>, Vec<_>) = alternatives.into_iter().partition(|expr| is(expr, schema, is_variant));
    !variants.is_empty() && others.into_iter().map(|other| wrap(F::ToVariant, other)).count() > 0
}

fn check_call(name: &str, arguments: &[Expr], schema: &DFSchema) -> Result<()> {
    let Some(first) = arguments.iter().position(|argument| is(argument, schema, holds_variant)) else { return Ok(()) };
    if name == "get_field" && first == 0 && is(&arguments[0], schema, is_variant) {
        return plan_err!("a variant's field follows a colon, as in v:name");
    }
    // The values of a map are only carried, but its keys are compared.
    if CARRIERS.contains(&name) || (name, first) == ("map", 1) || takes_variants(name) {
        return Ok(());
    }
    not_impl_err!("{} of a variant; cast it first, as in v:name::STRING", name.to_uppercase())
}

fn aggregate_arguments(name: &str, is_distinct: bool, arguments: &mut [Expr], schema: &DFSchema) -> Result<bool> {
    if !is_distinct {
        return check_call(name, arguments, schema).map(|()| false);
    }
    if name != "count" {
        return check_call(&format!("{name}(DISTINCT ...)"), arguments, schema).map(|()| false);
    }
    arguments.iter_mut().try_fold(false, |changed, value| Ok(by_key(value, schema, "DISTINCT on")? || changed))
}
