//! Types that follow from how an expression is written.

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, ExactNumberInfo, Expr, FunctionArg, FunctionArguments, Query, SetExpr, TypedString,
    UnaryOperator, Value, VisitMut,
};
use itertools::Itertools;

use super::syntax::{text, text_of};
use crate::semantics::needs_nanos;
use crate::session::UTC;
use crate::walk::{At, rewrite_exprs, walk};

pub(super) fn settle_types(syntax: &mut impl VisitMut, time_zone: &str) {
    rewrite_exprs(syntax, |expr| {
        match expr {
            // A literal such as `0.05` is exact. One with an exponent is a double, or `1e300` could not be written.
            Expr::Value(value)
                if let Value::Number(digits, _) = &value.value
                    && digits.contains(['e', 'E']) =>
            {
                let (digits, data_type) = (Box::new(text(digits)), DataType::Double(ExactNumberInfo::None));
                *expr = Expr::Cast { kind: CastKind::Cast, expr: digits, data_type, array: false, format: None };
            }
            Expr::TypedString(TypedString {
                data_type: DataType::Timestamp(digits, _) | DataType::TimestampNtz(digits) | DataType::Datetime(digits),
                value,
                ..
            }) if value.value.clone().into_string().is_some_and(|time| needs_nanos(&time)) => {
                _ = digits.get_or_insert(9)
            }
            // Arrow reads `1 month 2 days`, but not the same with a comma after a unit.
            Expr::Interval(interval) if let Some(written) = text_of(&interval.value) => {
                let parts = written.split_inclusive(',').map(|part| {
                    let unit = part.strip_suffix(',').filter(|part| part.trim_end().ends_with(char::is_alphabetic));
                    unit.map_or_else(|| part.to_owned(), |unit| format!("{unit} "))
                });
                *interval.value = text(parts.collect::<String>().split_whitespace().join(" "));
            }
            // Without a zone it gives the time in UTC, which would then pass for a local one.
            Expr::Function(call) if time_zone != UTC && call.name.to_string().eq_ignore_ascii_case("from_unixtime") => {
                if let FunctionArguments::List(list) = &mut call.args
                    && list.args.len() == 1
                {
                    list.args.push(FunctionArg::Unnamed(text(time_zone).into()));
                }
            }
            _ => (),
        }
    });
}

/// In a column of `VALUES` that has numbers, DataFusion would round a number in quotes to their scale. The outermost
/// list stays as it is, since `INSERT` converts each of its values by itself.
pub(super) fn unquote_numbers(query: &mut Query) {
    fn in_lists(at: At<'_>) {
        let At::Query(query) = at else { return };
        let SetExpr::Values(values) = &mut *query.body else { return };
        for column in 0..values.rows.first().map_or(0, |row| row.len()) {
            if values.rows.iter().filter_map(|row| row.get(column)).any(is_number) {
                values.rows.iter_mut().filter_map(|row| row.get_mut(column)).for_each(unquote);
            }
        }
    }
    walk(&mut query.with, in_lists);
    walk(&mut query.body, in_lists);
}

fn is_number(expr: &Expr) -> bool {
    match expr {
        Expr::Value(value) => matches!(value.value, Value::Number(..)),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => is_number(expr),
        Expr::Cast { data_type, .. } => matches!(data_type, DataType::Decimal(_) | DataType::Numeric(_)),
        _ => false,
    }
}

fn unquote(value: &mut Expr) {
    let is_plain = |text: &String| text.parse::<f64>().is_ok() && !text.contains(char::is_alphabetic);
    if let Some(digits) = text_of(value).filter(is_plain) {
        *value = Expr::value(Value::Number(digits, false));
    }
}
