//! Comparisons with a variant, which go by its value.

use arrow::datatypes::DataType;
use calve_iceberg::arrow::{holds_variant, is_variant};
use calve_worker::functions::{VariantFunction as F, is_cast_from_variant};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::expr::{Between, InList, InSubquery, Placeholder, SetComparison};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit};

use super::{by_key, coerce, is, wrap};

/// Makes an operator's operands fit it, if one of them is a variant. In arithmetic that is a double, as in Snowflake.
///
/// JSON holds dates and times as strings, so a variant is cast to the type of a string or of one of those. A number or
/// a boolean is equal to the variant that holds it, and to no other.
pub(in crate::semantics) fn compare(
    left: &mut Expr,
    op: Operator,
    right: &mut Expr,
    schema: &DFSchema,
) -> Result<bool> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let (variant, other) = match is(left, schema, holds_variant) {
        true => (left, right),
        false if is(right, schema, holds_variant) => (right, left),
        false => return Ok(false),
    };
    let is_equality = match op {
        Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom => true,
        Lt | LtEq | Gt | GtEq => false,
        Operator::StringConcat if !is(variant, schema, is_variant) && is(other, schema, holds_variant) => {
            return Ok(false);
        }
        Operator::StringConcat if is(variant, schema, is_variant) && !is(other, schema, DataType::is_list) => {
            return Ok(coerce(variant, &DataType::Utf8View, schema)? | coerce(other, &DataType::Utf8View, schema)?);
        }
        Operator::Plus | Operator::Minus | Operator::Multiply | Operator::Divide | Operator::Modulo
            if is(variant, schema, is_variant) =>
        {
            return Ok(coerce(variant, &DataType::Float64, schema)? | coerce(other, &DataType::Float64, schema)?);
        }
        _ => return not_impl_err!("the operator {op} on a variant; cast it first, as in v:price::DOUBLE"),
    };
    let scalar = match other {
        Expr::Placeholder(Placeholder { field: None, .. }) => DataType::Utf8View,
        _ => other.get_type(schema)?,
    };
    if !is(variant, schema, is_variant) || holds_variant(&scalar) {
        return Ok(by_key(variant, schema, "comparing")? | by_key(other, schema, "comparing")?);
    }
    if scalar.is_null() {
        wrap(F::Key, variant);
    } else if scalar.is_numeric() || (scalar == DataType::Boolean && is_equality) {
        wrap(if is_equality { F::Key } else { F::NumberKey }, variant);
        wrap(F::ToVariant, other);
        wrap(F::Key, other);
    } else if is_cast_from_variant(&scalar) {
        *variant = F::Cast.function().call(vec![std::mem::take(variant), lit(ScalarValue::try_new_null(&scalar)?)]);
    } else {
        return not_impl_err!("comparing a variant with a value of that type; compare its parts one by one");
    }
    Ok(true)
}

/// BETWEEN and IN, as the comparisons that they stand for.
pub(super) fn spell_out(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (value, tests, joint, negated): (_, Vec<(_, &Expr)>, _, _) = match &expr {
        Expr::Between(Between { expr, negated, low, high }) => {
            (expr, vec![(Operator::GtEq, low), (Operator::LtEq, high)], Operator::And, negated)
        }
        Expr::InList(InList { expr, list, negated }) => {
            (expr, list.iter().map(|item| (Operator::Eq, item)).collect(), Operator::Or, negated)
        }
        _ => return Ok(Transformed::no(expr)),
    };
    if !is(value, schema, holds_variant) && !tests.iter().any(|(_, other)| is(other, schema, holds_variant)) {
        return Ok(Transformed::no(expr));
    }
    // The items that meet the value in one form stay in one list, however many they are.
    let (mut conditions, mut lists) = (Vec::new(), Vec::<(Expr, Vec<Expr>)>::new());
    for (op, other) in tests {
        let (mut value, mut other) = (Expr::clone(value), other.clone());
        compare(&mut value, op, &mut other, schema)?;
        match lists.iter_mut().find(|(listed, _)| *listed == value) {
            _ if op != Operator::Eq => conditions.push(binary_expr(value, op, other)),
            Some((_, items)) => items.push(other),
            None => lists.push((value, vec![other])),
        }
    }
    conditions.extend(lists.into_iter().map(|(value, items)| value.in_list(items, false)));
    let whole = conditions.into_iter().reduce(|left, right| binary_expr(left, joint, right)).unwrap_or(lit(false));
    Ok(Transformed::yes(if *negated { !whole } else { whole }))
}

/// Whether a condition compares what it takes from one of the subquery's own variants with the outer row.
pub(super) fn is_correlated_by_variant(subquery: &LogicalPlan) -> Result<bool> {
    subquery.exists(|node| {
        let LogicalPlan::Filter(filter) = node else { return Ok(false) };
        let is_variant = |column: &Column| is(&Expr::Column(column.clone()), filter.input.schema(), holds_variant);
        let conditions = split_conjunction(&filter.predicate);
        Ok(conditions.iter().any(|test| test.contains_outer() && test.column_refs().into_iter().any(is_variant)))
    })
}

pub(super) fn with_subquery(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::InSubquery(InSubquery { expr: value, subquery, .. })
    | Expr::SetComparison(SetComparison { expr: value, subquery, .. }) = &expr
        && (is(value, schema, holds_variant)
            || subquery.subquery.schema().fields().iter().any(|field| holds_variant(field.data_type())))
    {
        return not_impl_err!("IN, ANY or ALL with a subquery on a variant; cast it, or use EXISTS");
    }
    Ok(Transformed::no(expr))
}
