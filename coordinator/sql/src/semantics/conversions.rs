//! Conversions between types, where DataFusion's would lose values or fail on good ones.
//!
//! Its casts cut off fractions and forget the session's time zone. [`common`] has the rules for two types that meet.

use arrow::datatypes::{DataType, TimeUnit};
use calve_worker::functions::{convert_like, is_uuid, to_uuid, uuid_to_text, wall_clock, without_zone};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err};
use datafusion::functions::datetime::to_local_time;
use datafusion::functions::math::round;
use datafusion::logical_expr::expr::{
    Between, Case, Cast, InList, InSubquery, SetComparison, TryCast, WindowFunctionParams,
};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, WindowFrame, WindowFrameBound, WindowFrameUnits, cast, lit,
};

use super::common::{self, compare, unify};
use super::{rewrite_expressions, uuids};
use crate::session::UTC;

/// The functions whose result is one of their arguments.
pub(super) const CHOOSERS: &[&str] = &[
    "calve_coalesce",
    "coalesce",
    "greatest",
    "greatest_ignore_nulls",
    "least",
    "least_ignore_nulls",
    "nullif",
    "nvl",
];

pub(super) fn is_constant(expr: &Expr) -> bool {
    !expr.any_column_refs() && !expr.contains_outer() && !matches!(expr, Expr::ScalarSubquery(_))
}

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    super::mistakes::refuse(&expr, schema)?;
    let changed = match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
            keep_time_of_day(left, right, schema) || keep_time_of_day(right, left, schema)
        }
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => compare([&mut **left, right], schema),
        Expr::Between(Between { expr, low, high, .. }) => compare([&mut **expr, low, high], schema),
        Expr::InList(InList { expr, list, .. }) => {
            // A long list is a hash set, in which the two zeros differ.
            let is_zero = |item: &Expr| {
                item.as_literal().is_some_and(|value| {
                    value
                        .cast_to(&DataType::Float64)
                        .is_ok_and(|value| matches!(value, ScalarValue::Float64(Some(0.0))))
                })
            };
            let float = expr.get_type(schema).ok().filter(|float| float.is_floating() && list.iter().any(is_zero));
            list.extend(float.iter().flat_map(|float| [0.0_f64, -0.0].map(|zero| cast(lit(zero), float.clone()))));
            compare(list.iter_mut().chain([&mut **expr]), schema) || float.is_some()
        }
        Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
            common::compare_with_rows(expr, subquery, schema)?;
            true
        }
        Expr::Case(Case { expr, when_then_expr, else_expr }) => {
            let (whens, thens): (Vec<_>, Vec<_>) =
                when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            compare(whens.into_iter().chain(expr.as_deref_mut()), schema)
                | unify(thens.into_iter().chain(else_expr.as_deref_mut()), schema)
        }
        Expr::ScalarFunction(call) if CHOOSERS.contains(&call.name()) || call.name() == "make_array" => {
            unify(&mut call.args, schema)
        }
        Expr::ScalarFunction(call) if call.name() == "nvl2" => unify(call.args.iter_mut().skip(1), schema),
        // It would take the number for a local time.
        Expr::ScalarFunction(call) if call.name() == "to_timestamp" => {
            let seconds = call.args.first_mut().filter(|value| value.get_type(schema).is_ok_and(|of| of.is_integer()));
            let utc = DataType::Timestamp(TimeUnit::Second, Some(UTC.into()));
            seconds.map(|seconds| *seconds = cast(cast(std::mem::take(seconds), DataType::Int64), utc)).is_some()
        }
        Expr::WindowFunction(call) => range_over_groups(&mut call.params, schema)?,
        Expr::Cast(Cast { expr: operand, field }) if is_uuid(field) && operand.get_type(schema)?.is_string() => {
            return Ok(Transformed::yes(to_uuid().call(vec![std::mem::take(operand)])));
        }
        Expr::TryCast(TryCast { field, .. }) if is_uuid(field) => return not_impl_err!("TRY_CAST to UUID"),
        Expr::Cast(Cast { expr: operand, field }) | Expr::TryCast(TryCast { expr: operand, field }) => {
            prepare_cast(operand, field.data_type(), schema)
        }
        _ => false,
    };
    Transformed::new_transformed(expr, changed).transform_data(|expr| Ok(uuids::rewrite(expr, schema)))
}

/// DataFusion has RANGE frames for some types only. Without an offset, a GROUPS frame has the same rows.
fn range_over_groups(window: &mut WindowFunctionParams, schema: &DFSchema) -> Result<bool> {
    let frame = &mut window.window_frame;
    let Some(key) = window.order_by.first().filter(|_| frame.units == WindowFrameUnits::Range) else {
        return Ok(false);
    };
    let has_no_offset = |bound: &WindowFrameBound| bound.is_unbounded() || *bound == WindowFrameBound::CurrentRow;
    match key.expr.get_type(schema)? {
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) | DataType::Null => return Ok(false),
        key if key.is_numeric() || key.is_string() => return Ok(false),
        _ if [&frame.start_bound, &frame.end_bound].into_iter().all(has_no_offset) => (),
        _ => return not_impl_err!("RANGE with an offset, unless the order is by a number, a date or a timestamp"),
    }
    *frame = WindowFrame::new_bounds(WindowFrameUnits::Groups, frame.start_bound.clone(), frame.end_bound.clone());
    Ok(true)
}

/// Arrow reads `2026-01-31 09:30:00`, but not the same without its seconds.
fn add_seconds(timestamp: &mut Expr) -> bool {
    let text = timestamp.as_literal().and_then(|value| value.try_as_str()?);
    let whole = text.filter(|text| text.len() == 16 && text.as_bytes()[13] == b':').map(|text| format!("{text}:00"));
    whole.map(|whole| *timestamp = lit(whole)).is_some()
}

pub(crate) fn with_seconds(mut timestamp: Expr) -> Expr {
    add_seconds(&mut timestamp);
    timestamp
}

/// A date plus an interval is a date, unless the interval may have hours, which DataFusion would drop.
fn keep_time_of_day(date: &mut Expr, interval: &Expr, schema: &DFSchema) -> bool {
    let is_whole_days = matches!(interval.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(interval))) if interval.nanoseconds == 0);
    let needs_time = !is_whole_days
        && matches!(interval.get_type(schema), Ok(DataType::Interval(_) | DataType::Duration(_)))
        && matches!(date.get_type(schema), Ok(DataType::Date32));
    needs_time.then(|| *date = cast(std::mem::take(date), DataType::Timestamp(TimeUnit::Microsecond, None))).is_some()
}

/// Changes a cast's operand so that Arrow's cast gives SQL's answer.
fn prepare_cast(operand: &mut Expr, to: &DataType, schema: &DFSchema) -> bool {
    let Ok((_, from)) = operand.to_field(schema) else { return false };
    let function = match (from.data_type(), to) {
        (from, DataType::Timestamp(..)) if from.is_string() => return add_seconds(operand),
        (_, to) if is_uuid(&from) && to.is_string() => uuid_to_text(),
        (DataType::Float32 | DataType::Float64 | DataType::Decimal128(_, 1..), to) if to.is_integer() => round(),
        (DataType::Timestamp(_, Some(zone)), DataType::Timestamp(_, None)) if zone.as_ref() != UTC => to_local_time(),
        (from, DataType::Timestamp(TimeUnit::Microsecond, zone)) if from.is_integer() => {
            *operand = cast(
                cast(std::mem::take(operand), DataType::Int64),
                DataType::Timestamp(TimeUnit::Second, zone.clone()),
            );
            return true;
        }
        _ => return false,
    };
    *operand = function.call(vec![std::mem::take(operand)]);
    true
}

/// The optimizer moves a cast from a column to the literal that it is compared with, also where the cast changes the
/// column's values. A function in the cast's place stays where it is.
pub(super) fn hide_lossy_cast(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (Expr::Cast(Cast { expr: operand, field }) | Expr::TryCast(TryCast { expr: operand, field })) = &mut expr
    else {
        return Ok(Transformed::no(expr));
    };
    let between = match (operand.get_type(schema), field.data_type()) {
        // The cast that stays above it checks the precision.
        (Ok(DataType::Decimal128(_, from)), &DataType::Decimal128(_, to)) if to < from => DataType::Decimal128(38, to),
        (Ok(DataType::Timestamp(from, from_zone)), DataType::Timestamp(to, zone))
            if *to < from || (from_zone.is_none() && zone.as_deref().is_some_and(|zone| zone != UTC)) =>
        {
            field.data_type().clone()
        }
        _ => return Ok(Transformed::no(expr)),
    };
    **operand = convert_like().call(vec![std::mem::take(operand), lit(ScalarValue::try_new_null(&between)?)]);
    Ok(Transformed::yes(expr))
}

/// Text for a date or a timestamp without a zone, which keeps the time that it shows whatever its offset.
pub(crate) fn as_wall_clock(text: Expr) -> Expr {
    match text.as_literal().map(|value| value.try_as_str().flatten()) {
        Some(Some(written)) => lit(without_zone(written).as_ref()),
        Some(None) => text,
        None => wall_clock().call(vec![text]),
    }
}

/// This comes after coercion, to reach the casts that DataFusion adds as well.
pub(super) fn keep_wall_clock(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::Cast(Cast { expr: operand, field }) | Expr::TryCast(TryCast { expr: operand, field }) = &mut expr
        && matches!(field.data_type(), DataType::Date32 | DataType::Timestamp(_, None))
        && operand.get_type(schema).is_ok_and(|from| from.is_string())
    {
        **operand = as_wall_clock(std::mem::take(operand));
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}

pub(super) fn rewrite_node(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let plan = match rewrite_expressions(plan, rewrite)?.data {
        LogicalPlan::Union(union) => LogicalPlan::Union(common::unify_inputs(union)?),
        LogicalPlan::Join(mut join) => {
            let mut both = join.left.schema().as_ref().clone();
            both.merge(join.right.schema());
            join.on.iter_mut().for_each(|(left, right)| _ = compare([left, right], &both));
            LogicalPlan::Join(join)
        }
        LogicalPlan::Unnest(unnest) if unnest.input.contains_outer_reference() => {
            return not_impl_err!("UNNEST of another table's column in FROM; write SELECT id, UNNEST(list) FROM t");
        }
        other => other,
    };
    // A conversion may have changed the type of a column, here or below.
    uuids::rewrite_node(plan.recompute_schema()?).map(Transformed::yes)
}
