//! A literal such as `0.05` is exact. One with an exponent is a double, or `1e300` could not be written.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{CastKind, DataType, ExactNumberInfo, Expr, Query, Value, visit_expressions_mut};

pub(super) fn type_exponents(query: &mut Query) {
    let _: ControlFlow<()> = visit_expressions_mut(query, |expr| {
        if let Expr::Value(value) = expr
            && let Value::Number(digits, _) = &value.value
            && digits.contains(['e', 'E'])
        {
            let text = Box::new(Expr::value(Value::SingleQuotedString(digits.clone())));
            let data_type = DataType::Double(ExactNumberInfo::None);
            *expr = Expr::Cast { kind: CastKind::Cast, expr: text, data_type, array: false, format: None };
        }
        ControlFlow::Continue(())
    });
}
