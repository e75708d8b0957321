//! Calls whose meaning depends on the types of their arguments.
//!
//! DataFusion shows a planner the schema only at an operator. So such a call is made the left side of [`TYPED`], and is
//! settled here before anything asks for its own type.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use calve_iceberg::arrow::is_variant;
use calve_worker::functions::{divide, is_uuid, prepend_to_list, since_epoch, to_moment};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFunctionDefinition, cast, lit, try_cast};

use super::needs_nanos;

pub(crate) const TYPED: &str = "$typed";

/// The functions that are marked as they are written.
pub(crate) const TYPED_FUNCTIONS: &str = "array_append array_cat array_distinct array_remove array_reverse array_slice \
    array_sort array_contains array_position array_prepend coalesce concat concat_ws \
    contains ends_with ifnull length lower lpad ltrim md5 nvl replace reverse rpad rtrim starts_with translate upper";

pub(super) fn settle(call: Expr, schema: &DFSchema) -> Result<Expr> {
    match call.unalias() {
        Expr::ScalarFunction(call) => scalar(call, schema),
        other => Ok(aggregate(other, schema)),
    }
}

/// DataFusion cuts off the mean and the median of decimals, the second at the scale of the values themselves.
fn aggregate(mut call: Expr, schema: &DFSchema) -> Expr {
    let (name, value) = match &mut call {
        Expr::AggregateFunction(call) => (call.func.name(), call.params.args.first_mut()),
        Expr::WindowFunction(call) => (call.fun.name(), call.params.args.first_mut()),
        _ => return call,
    };
    let Some(value) = value else { return call };
    let Ok(DataType::Decimal128(precision, scale)) = value.get_type(schema) else { return call };
    if name != "avg" {
        let wider = DataType::Decimal128((precision + 3).min(DECIMAL128_MAX_PRECISION), (scale + 3).min(12).max(scale));
        *value = cast(std::mem::take(value), wider);
        return call;
    }
    let with = |function| {
        let mut call = call.clone();
        match &mut call {
            Expr::AggregateFunction(call) => call.func = function,
            Expr::WindowFunction(call) => call.fun = WindowFunctionDefinition::AggregateUDF(function),
            _ => (),
        }
        call
    };
    divide().call(vec![with(sum_udaf()), with(count_udaf())])
}

fn is_moment(of: &DataType) -> bool {
    matches!(of, DataType::Timestamp(..) | DataType::Date32 | DataType::Time64(_))
}

/// DataFusion's `COALESCE` refuses text beside a date or a time, and its `NVL` makes text even of two dates.
fn first_moment(mut alternatives: Vec<Expr>, moment: &DataType, schema: &DFSchema) -> Expr {
    super::common::unify(&mut alternatives, schema);
    for text in alternatives.iter_mut().filter(|value| value.get_type(schema).is_ok_and(|of| of.is_string())) {
        *text = cast(std::mem::take(text), moment.clone());
    }
    coalesce(alternatives)
}

fn scalar(ScalarFunction { func, mut args }: ScalarFunction, schema: &DFSchema) -> Result<Expr> {
    if let Some(call) = super::variants::calls::settle(func.name(), &args, schema)? {
        return Ok(call);
    }
    if let Some(call) = super::variants::arrays::settle(&func, &args, schema)? {
        return Ok(call);
    }
    // `NVL(day, 'none')` gives text.
    let has_text = || args.iter().any(|value| value.get_type(schema).is_ok_and(|of| of.is_string()));
    if (func.name() == "coalesce" || (func.name() == "nvl" && args.len() == 2 && !has_text()))
        && let Some(moment) = args.iter().filter_map(|value| value.get_type(schema).ok()).filter(is_moment).min()
    {
        return Ok(first_moment(args, &moment, schema));
    }
    if matches!(func.name(), "nullif" | "coalesce" | "nvl") {
        return Ok(func.call(args));
    }
    let type_of =
        |argument: Option<&Expr>| argument.and_then(|value| value.get_type(schema).ok()).unwrap_or(DataType::Null);
    let (first, second) = (type_of(args.first()), type_of(args.get(1)));
    let to_text = |value: &mut Expr| *value = cast(std::mem::take(value), DataType::Utf8View);
    if let ("array_has" | "array_position", [value, _], DataType::List(element)) =
        (func.name(), args.as_mut_slice(), &second)
        && is_variant(&first)
    {
        *value = cast(std::mem::take(value), element.data_type().clone());
    }
    match (func.name(), args.as_mut_slice()) {
        // Snowflake has the value and the array the other way around, and counts from 0.
        ("array_has", [value, list]) if is_of_elements(&second, &first) => std::mem::swap(value, list),
        ("array_position", [value, list]) if is_of_elements(&second, &first) => {
            std::mem::swap(value, list);
            return Ok(cast(func.call(args), DataType::Int64) - lit(1_i64));
        }
        ("array_prepend", [list, value]) if is_of_elements(&first, &second) => {
            return Ok(prepend_to_list().call(vec![std::mem::take(value), std::mem::take(list)]));
        }
        ("array_has" | "array_position" | "array_prepend", _) => (),
        ("array_to_string", [list, ..]) if is_variant(&first) => {
            *list = cast(std::mem::take(list), DataType::new_list(DataType::Utf8View, true));
        }
        ("array_to_string", _) => (),
        ("date_part", [_, value]) if second.is_null() => {
            *value = cast(std::mem::take(value), DataType::Timestamp(TimeUnit::Microsecond, None))
        }
        // The seconds of an interval keep their fraction.
        ("date_part", [part, value])
            if *part == lit("epoch") && !matches!(second, DataType::Interval(_) | DataType::Duration(_)) =>
        {
            return Ok(since_epoch().call(vec![std::mem::take(value), lit(1_000_000_000_i64)]));
        }
        (name @ ("to_date" | "to_timestamp"), [value]) if !first.is_numeric() => {
            let like = if name == "to_date" {
                ScalarValue::Date32(None)
            } else {
                ScalarValue::TimestampMicrosecond(None, None)
            };
            return scalar(ScalarFunction::new_udf(to_moment(), vec![lit(like), std::mem::take(value)]), schema);
        }
        // A format describes the digits of a number, and a scale makes a count of text.
        ("to_date" | "to_time" | "to_timestamp", [value, _, ..]) if first.is_numeric() || is_variant(&first) => {
            to_text(value);
        }
        ("to_date_or_time" | "try_to_date_or_time", [_, value, format])
            if second.is_numeric() && type_of(Some(format)).is_string() =>
        {
            to_text(value);
        }
        (name @ ("to_date_or_time" | "try_to_date_or_time"), [_, value, scale])
            if (second.is_string() || is_variant(&second)) && type_of(Some(scale)).is_numeric() =>
        {
            let convert = if name.starts_with("try_") { try_cast } else { cast };
            *value = convert(std::mem::take(value), DataType::Decimal128(DECIMAL128_MAX_PRECISION, 9));
        }
        ("to_date_or_time" | "try_to_date_or_time", [like, value])
            if is_variant(&second) && matches!(first, DataType::Timestamp(..)) =>
        {
            return super::variants::calls::to_timestamp(&func, like, value);
        }
        ("date_part" | "to_date" | "to_time" | "to_timestamp", _) => (),
        ("to_date_or_time" | "try_to_date_or_time" | "to_number" | "try_to_number", [like, value, ..]) => {
            let has_nanos = value.as_literal().and_then(|text| text.try_as_str()?).is_some_and(needs_nanos);
            match first {
                DataType::Timestamp(_, zone) if has_nanos => {
                    *like = lit(ScalarValue::try_new_null(&DataType::Timestamp(TimeUnit::Nanosecond, zone))?);
                }
                _ if is_variant(&second) => to_text(value),
                _ => (),
            }
        }
        ("concat" | "concat_ws" | "to_varchar", values) => {
            let needs_cast = |value: &&mut Expr| {
                value.to_field(schema).is_ok_and(|(_, field)| is_uuid(&field) || is_variant(field.data_type()))
            };
            values.iter_mut().filter(needs_cast).for_each(to_text);
        }
        (_, [value, ..]) if value.to_field(schema).is_ok_and(|(_, field)| is_uuid(&field)) => to_text(value),
        ("character_length", [value]) if first.is_binary() => {
            let digits = datafusion::functions::encoding::encode().call(vec![std::mem::take(value), lit("hex")]);
            return Ok(func.call(vec![digits]) / lit(2));
        }
        (_, [value, ..]) if first.is_numeric() || first.is_temporal() || first == DataType::Boolean => to_text(value),
        _ => (),
    }
    Ok(func.call(args))
}

/// Whether the first is an array, and the second no array.
fn is_of_elements(list: &DataType, value: &DataType) -> bool {
    list.is_list() && !value.is_list()
}
