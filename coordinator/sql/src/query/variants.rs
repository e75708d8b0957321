//! Marks the places where a variant may stand and DataFusion's SQL planner would refuse one before any rule saw it.
//!
//! Each mark is an operator, since only there does that planner show its hooks the types. It leaves other values alone.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    JoinConstraint, JsonPathElem, Query, Select, UnaryOperator,
};
use itertools::Itertools;

use super::syntax::{arguments_of, call, name_of, null, number_of, operator, set_arguments, take, text, text_of};
use super::using::constraint;
use crate::semantics::{AS_BOOLEAN, AS_DOUBLE, AS_STRING, STEP, TYPED};
use crate::walk::{At, walk};

/// The functions that take each variant among their arguments as one type.
const ARGUMENTS: [(&str, &str); 2] = [
    (
        AS_DOUBLE,
        "abs avg ceil exp floor ln median pow power round sign sqrt stddev stddev_pop stddev_samp sum var_pop var_samp",
    ),
    (AS_STRING, "contains ends_with length lower ltrim md5 regexp_like replace rtrim starts_with upper"),
];

pub(super) fn mark(query: &mut Query) {
    walk(query, |at| match at {
        At::SelectEnd(select) => mark_conditions(select),
        At::ExprEnd(expr) => mark_operands(expr),
        _ => (),
    });
}

fn may_be_variant(expr: &Expr) -> bool {
    match expr {
        Expr::Nested(inner) => may_be_variant(inner),
        Expr::BinaryOp { op, .. } => matches!(op, BinaryOperator::Custom(_)),
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) | Expr::CompoundFieldAccess { .. } => true,
        Expr::JsonAccess { .. } | Expr::Function(_) | Expr::Cast { .. } | Expr::Case { .. } | Expr::Subquery(_) => true,
        _ => false,
    }
}

fn expect<'a>(mark: &str, values: impl IntoIterator<Item = &'a mut Expr>) {
    for value in values.into_iter().filter(|value| may_be_variant(value)) {
        *value = operator(take(value), mark, null());
    }
}

fn mark_arguments(call: &mut Function) {
    expect(AS_BOOLEAN, call.filter.as_deref_mut());
    let Some(name) = name_of(call) else { return };
    if matches!(name.as_str(), "unnest" | "array_length" | "cardinality") {
        keep_typed(call);
    }
    if let Some((mark, _)) = ARGUMENTS.iter().find(|(_, names)| names.split(' ').any(|own| own == name))
        && let FunctionArguments::List(list) = &mut call.args
    {
        // The second argument of these counts places.
        let count = if matches!(name.as_str(), "ceil" | "floor" | "round") { 1 } else { usize::MAX };
        for argument in list.args.iter_mut().take(count) {
            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument {
                expect(mark, [value]);
            }
        }
    }
}

/// The strings of `SPLIT` and `REGEXP_SUBSTR_ALL` stay a typed array for a function that takes no variant.
fn keep_typed(call: &mut Function) {
    let only_argument = |call: &Function| arguments_of(call)?.into_iter().exactly_one().ok();
    if let Some(Expr::Function(conversion)) = only_argument(call)
        && name_of(&conversion).as_deref() == Some("to_variant")
        && let Some(Expr::Function(parts)) = only_argument(&conversion)
        && matches!(name_of(&parts).as_deref(), Some("split" | "regexp_substr_all"))
    {
        set_arguments(call, vec![Expr::Function(parts)]);
    }
}

/// The planner hands a path over as text. So from the first computed subscript on, each step becomes an operator.
fn split_path(expr: &mut Expr) {
    let Expr::JsonAccess { value, path } = expr else { return };
    let is_computed = |step: &JsonPathElem| match step {
        JsonPathElem::Dot { .. } => false,
        JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => {
            number_of(key).is_none() && text_of(key).is_none()
        }
    };
    let Some(first) = path.path.iter().position(is_computed) else { return };
    let steps = path.path.split_off(first);
    let whole = if first == 0 { take(value) } else { take(expr) };
    *expr = steps.into_iter().fold(whole, |part, step| match step {
        JsonPathElem::Dot { key, .. } => operator(part, STEP, text(key)),
        JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => operator(part, STEP, key),
    });
}

/// The function that a cast to `ARRAY` or `OBJECT`, without the types of what it holds, stands for.
fn untyped_cast(kind: &CastKind, to: &DataType) -> Option<&'static str> {
    let DataType::Custom(name, _) = to else { return None };
    match name.to_string().to_uppercase().as_str() {
        "ARRAY" => Some("to_array"),
        "OBJECT" if matches!(kind, CastKind::TryCast | CastKind::SafeCast) => Some("as_object"),
        "OBJECT" => Some("to_object"),
        _ => None,
    }
}

fn mark_conditions(select: &mut Select) {
    expect(AS_BOOLEAN, [&mut select.selection, &mut select.having, &mut select.qualify].into_iter().flatten());
    for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
        if let Some((JoinConstraint::On(condition), _)) = constraint(join) {
            expect(AS_BOOLEAN, [condition]);
        }
    }
}

fn mark_operands(expr: &mut Expr) {
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
            expect(AS_BOOLEAN, [&mut **left, right]);
        }
        Expr::UnaryOp { op: UnaryOperator::Not, expr: value }
        | Expr::IsTrue(value)
        | Expr::IsNotTrue(value)
        | Expr::IsFalse(value)
        | Expr::IsNotFalse(value) => expect(AS_BOOLEAN, [&mut **value]),
        Expr::Case { operand: None, conditions, .. } => {
            expect(AS_BOOLEAN, conditions.iter_mut().map(|when| &mut when.condition));
        }
        Expr::UnaryOp { op: UnaryOperator::Minus | UnaryOperator::Plus, expr: value }
        | Expr::Ceil { expr: value, .. }
        | Expr::Floor { expr: value, .. } => expect(AS_DOUBLE, [&mut **value]),
        Expr::Like { expr: value, pattern, .. } | Expr::ILike { expr: value, pattern, .. } => {
            expect(AS_STRING, [&mut **value, pattern]);
        }
        // The planner takes no bare operator here, and a mark is one.
        Expr::AtTimeZone { timestamp, .. } => **timestamp = Expr::Nested(take(timestamp).into()),
        Expr::Trim { expr: value, .. } => expect(AS_STRING, [&mut **value]),
        Expr::Function(call) if name_of(call).as_deref() == Some("nullif") => {
            *expr = operator(take(expr), TYPED, null());
        }
        Expr::Function(call) => mark_arguments(call),
        Expr::Cast { kind, expr: value, data_type, .. } => {
            if let Some(function) = untyped_cast(kind, data_type) {
                *expr = call(function, vec![take(value)]);
            }
        }
        _ => split_path(expr),
    }
}
