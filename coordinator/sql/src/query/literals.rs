//! Types that follow from how an expression is written.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, ExactNumberInfo, Expr, FunctionArg, FunctionArguments, TypedString, Value, VisitMut,
    visit_expressions_mut,
};

use crate::semantics::needs_nanos;
use crate::session::UTC;

pub(super) fn settle_types(syntax: &mut impl VisitMut, time_zone: &str) {
    let text = |text: &str| Expr::value(Value::SingleQuotedString(text.to_owned()));
    let _: ControlFlow<()> = visit_expressions_mut(syntax, |expr| {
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
        ControlFlow::Continue(())
    });
}
