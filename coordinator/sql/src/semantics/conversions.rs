//! Conversions between types, where DataFusion's would lose values or fail on good ones.
//!
//! Where two types meet it prefers decimals to doubles, which have no NaN, and nanoseconds to microseconds, which
//! end in 2262. It knows no UUIDs, and its casts cut off fractions and forget the session's time zone.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use calve_worker::functions::{convert_like, is_uuid, to_uuid, uuid_to_text};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err};
use datafusion::functions::datetime::to_local_time;
use datafusion::functions::math::round;
use datafusion::logical_expr::expr::{Between, Case, Cast, InList, InSubquery, TryCast, WindowFunctionParams};
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Union, WindowFrame, WindowFrameBound,
    WindowFrameUnits, cast, lit,
};

use super::nanoseconds::{self, is_nanos};
use super::{rewrite_expressions, uuids};
use crate::session::UTC;

/// What values that meet are converted to.
#[derive(Clone, PartialEq)]
enum Common {
    Uuid,
    Type(DataType),
}

fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8)
}

/// For each of these fields, the conversion that it needs before DataFusion looks for their common type.
///
/// A constant adapts to the columns that it meets. A column is never narrowed.
fn conversions(fields: &[FieldRef], is_constant: impl Fn(usize) -> bool) -> Vec<Option<Common>> {
    let types = || fields.iter().map(|field| field.data_type());
    let float = types().filter(|data_type| data_type.is_floating()).max_by_key(|float| float.primitive_width());
    let has_nanos = types().enumerate().any(|(index, data_type)| is_nanos(data_type) && !is_constant(index));
    let micros = types()
        .filter(|data_type| !has_nanos && matches!(data_type, DataType::Timestamp(TimeUnit::Microsecond, _)))
        .max();
    let has_uuid = fields.iter().any(|field| uuids::may_be_uuid(field));
    let conversion = |(index, data_type): (usize, &DataType)| match data_type {
        text if is_text(text) && has_uuid => Some(Common::Uuid),
        DataType::Decimal128(..) | DataType::Decimal256(..) => {
            float.map(|float| Common::Type(if is_constant(index) { float.clone() } else { DataType::Float64 }))
        }
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            micros.map(|_| Common::Type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
        }
        other if is_text(other) || other == &DataType::Date32 => micros.cloned().map(Common::Type),
        _ => None,
    };
    types().enumerate().map(conversion).collect()
}

fn convert(mut expr: Expr, to: Common) -> Expr {
    add_seconds(&mut expr);
    match to {
        Common::Uuid => to_uuid().call(vec![expr]),
        Common::Type(data_type) => cast(expr, data_type),
    }
}

pub(super) fn is_constant(expr: &Expr) -> bool {
    !expr.any_column_refs() && !expr.contains_outer() && !matches!(expr, Expr::ScalarSubquery(_))
}

/// Converts expressions that are compared with each other.
pub(super) fn compare<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let mut exprs: Vec<_> = exprs.into_iter().collect();
    nanoseconds::compare(&mut exprs, schema) || unify(exprs, schema)
}

/// Converts expressions that are alternatives for one value.
fn unify<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    // An expression without a type is reported by whoever needs it.
    let typed = exprs.into_iter().filter_map(|expr| Some((expr.to_field(schema).ok()?.1, expr)));
    let (fields, exprs): (Vec<_>, Vec<_>) = typed.unzip();
    let asks_for_nanos = |expr: &Expr| matches!(expr, Expr::Cast(cast) if is_nanos(cast.field.data_type()));
    let needed = conversions(&fields, |index| is_constant(exprs[index]) && !asks_for_nanos(exprs[index]));
    let needed = exprs.into_iter().zip(needed).filter_map(|(expr, to)| Some((expr, to?)));
    needed.map(|(expr, to)| *expr = convert(std::mem::take(expr), to)).count() > 0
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
        Expr::InSubquery(InSubquery { expr, subquery, .. }) => {
            let inner = subquery.subquery.schema().fields().iter().take(1).cloned();
            let mut needed = conversions(&inner.chain([expr.to_field(schema)?.1]).collect::<Vec<_>>(), |_| false);
            if let Some(Some(to)) = needed.pop() {
                **expr = convert(std::mem::take(expr), to);
            }
            subquery.subquery = convert_columns(Arc::clone(&subquery.subquery), needed)?;
            true
        }
        Expr::Case(Case { expr, when_then_expr, else_expr }) => {
            let (whens, thens): (Vec<_>, Vec<_>) =
                when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            compare(whens.into_iter().chain(expr.as_deref_mut()), schema)
                | unify(thens.into_iter().chain(else_expr.as_deref_mut()), schema)
        }
        Expr::ScalarFunction(call)
            if matches!(call.name(), "coalesce" | "nvl" | "nullif" | "greatest" | "least" | "make_array") =>
        {
            unify(&mut call.args, schema)
        }
        // It would take the number for a local time.
        Expr::ScalarFunction(call) if call.name() == "to_timestamp" => {
            let seconds = call.args.first_mut().filter(|value| value.get_type(schema).is_ok_and(|of| of.is_integer()));
            let utc = DataType::Timestamp(TimeUnit::Second, Some(UTC.into()));
            seconds.map(|seconds| *seconds = cast(cast(std::mem::take(seconds), DataType::Int64), utc)).is_some()
        }
        Expr::WindowFunction(call) => range_over_groups(&mut call.params, schema)?,
        Expr::Cast(Cast { expr: operand, field }) if is_uuid(field) && is_text(&operand.get_type(schema)?) => {
            return Ok(Transformed::yes(convert(std::mem::take(operand), Common::Uuid)));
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
        (from, DataType::Timestamp(..)) if is_text(from) => return add_seconds(operand),
        (_, to) if is_uuid(&from) && is_text(to) => uuid_to_text(),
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

fn convert_columns(plan: Arc<LogicalPlan>, needed: Vec<Option<Common>>) -> Result<Arc<LogicalPlan>> {
    if needed.iter().all(Option::is_none) {
        return Ok(plan);
    }
    let columns = plan.schema().columns().into_iter().zip(needed).map(|(column, to)| match to {
        Some(to) => convert(Expr::Column(column.clone()), to).alias_qualified(column.relation, column.name),
        None => Expr::Column(column),
    });
    Ok(Arc::new(LogicalPlanBuilder::from(Arc::clone(&plan)).project(columns)?.build()?))
}

pub(super) fn rewrite_node(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let plan = match rewrite_expressions(plan, rewrite)?.data {
        LogicalPlan::Union(union) => {
            let mut needed = vec![Vec::new(); union.inputs.len()];
            for column in 0..union.schema.fields().len() {
                let fields: Vec<_> =
                    union.inputs.iter().filter_map(|input| input.schema().fields().get(column).cloned()).collect();
                needed.iter_mut().zip(conversions(&fields, |_| false)).for_each(|(input, to)| input.push(to));
            }
            if needed.iter().flatten().all(Option::is_none) {
                return Ok(Transformed::yes(LogicalPlan::Union(union)));
            }
            let inputs = union.inputs.into_iter().zip(needed).map(|(input, needed)| convert_columns(input, needed));
            LogicalPlan::Union(Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)?)
        }
        LogicalPlan::Join(mut join) => {
            let mut both = join.left.schema().as_ref().clone();
            both.merge(join.right.schema());
            join.on.iter_mut().for_each(|(left, right)| _ = unify([left, right], &both));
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
